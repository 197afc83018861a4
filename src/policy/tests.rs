use super::interpreter::Interpreter;
use super::*;
use crate::model::edits::JobEdit;
use crate::model::{Memory, TimeLimit};

const MODIFY: &str = "\nfunction slurm_job_modify() return 0 end";

fn judge(body: &str) -> Verdict {
    let source = format!("function slurm_job_submit(job, parts, uid) {body} end{MODIFY}");
    let interpreter = Interpreter::load(source.as_bytes(), &Site::default()).unwrap();
    interpreter.judge(Question { description: Description::default(), record: None }, &Site::default())
}

#[test]
fn each_field_that_is_written_reads_back() {
    let values = [
        ("time_limit", "90"),
        ("time_min", "5"),
        ("min_nodes", "2"),
        ("max_nodes", "3"),
        ("num_tasks", "6"),
        ("nice", "slurm.NICE_OFFSET + 7"),
        ("shared", "2"),
        ("requeue", "0"),
        ("priority", "0"),
        ("mail_type", "slurm.MAIL_JOB_END + slurm.MAIL_JOB_TIME80"),
        ("min_mem_per_cpu", "500"),
        ("pn_min_memory", "8000"),
        ("mem_per_tres", "'gres/gpu:900'"),
        ("partition", "'a,b'"),
        ("tres_per_job", "'gres/gpu:a100:2'"),
        ("features", "'a|b'"),
        ("exc_nodes", "'c[1-3]'"),
        ("array_inx", "'1-9:2%3'"),
        ("dependency", "'afterok:4'"),
        ("licenses", "'matlab:2'"),
        ("begin_time", "1900000000"),
        ("req_switch", "2"),
    ];
    for (field, value) in values {
        let verdict = judge(&format!("job.{field} = {value}; return job.{field} == {value} and 0 or -1"));
        assert_eq!(verdict.refusal, None, "{field}");
        let untouched = judge(&format!("return job.{field} == {value} and 0 or -1"));
        assert!(untouched.refusal.is_some(), "{field}");
    }
}

#[test]
fn writing_back_what_was_read_changes_nothing() {
    for (field, _) in field_names().filter(|(name, writable)| *writable && !["script", "environment"].contains(name)) {
        let Verdict { description, refusal, .. } = judge(&format!("job.{field} = job.{field}; return 0"));
        assert_eq!((refusal, rewrite(&[], &NewJob::default(), &description.job)), (None, vec![]), "{field}");
    }
}

#[test]
fn scripts_for_lua_5_1_work() {
    let verdict = judge(
        "slurm.log_user('%d of %s, 100%%', 7 / 2, unpack({ 'x' })); job.time_limit = 7 / 2; return table.getn({})",
    );
    assert_eq!((verdict.messages, verdict.refusal), (vec!["3 of x, 100%".to_owned()], None));
    assert_eq!(verdict.description.job.spec.time_limit, Some(TimeLimit::of(180)));
    assert!(
        Interpreter::load(
            format!("\u{feff}#!/usr/bin/lua\r\nfunction slurm_job_submit() end{MODIFY}").as_bytes(),
            &Site::default()
        )
        .is_ok()
    );
}

#[test]
fn an_error_lets_the_job_through_and_a_limit_does_not() {
    let verdict = judge("job.min_mem_per_node = 64; return job.comment:upper()");
    assert_eq!((verdict.refusal, verdict.description.job.spec.needs.memory), (None, Some(Memory::PerNode(64))));
    assert!(judge("return #string.rep('x', 1 << 29)").refusal.unwrap().detail.contains("256 MB"));
    assert!(judge("job.features = 'a&('; return 0").refusal.unwrap().detail.starts_with("job_desc.features"));
}

#[test]
fn an_update_keeps_what_the_script_leaves_alone() {
    let edits = [JobEdit::Comment(None), JobEdit::TimeLimitBy(60), JobEdit::Qos("high".into())];
    let mut before = NewJob::default();
    (before.spec.time_limit, before.spec.qos) = (Some(TimeLimit::of(120)), Some("high".into()));
    let mut after = before.clone();
    assert_eq!(rewrite(&edits, &before, &after), edits);
    (after.spec.time_limit, after.spec.qos) = (Some(TimeLimit::of(600)), None);
    assert_eq!(rewrite(&edits, &before, &after), [JobEdit::Comment(None), JobEdit::TimeLimit(TimeLimit::of(600))]);
}

#[test]
fn the_check_names_each_line() {
    assert!(matches!(&check(b"x = 1\nif then")[..], [Flaw::Broken(cause)] if cause.starts_with("job_submit.lua:2:")));
    let source = "function slurm_job_submit(j, p, u)\n  j.qos = j['cpu_freq_min'] -- j.gone\n  j.user_id = #slurm.jobs\n  slurm.log_info('slurm.conf')\nend";
    let flaws = check(format!("{source}{MODIFY}").as_bytes());
    let named = flaws
        .iter()
        .map(|(Flaw::Broken(text) | Flaw::Lacking(text))| text.rsplit_once(": ").unwrap().0)
        .collect::<Vec<_>>();
    assert_eq!(
        named,
        ["job_submit.lua:2: j.cpu_freq_min", "job_submit.lua:3: j.user_id", "job_submit.lua:3: slurm.jobs"]
    );
}
