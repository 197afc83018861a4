use proptest::prelude::*;
use serde_json::{Value, json};

use super::body::{self, Fields};
use super::routes::{Offer, Plugin};
use super::{account_edits, description, jobs, openapi};
use crate::commands::inspect::scontrol::job_edit;
use crate::commands::submit::options::{self, Environment, Options, Tool};
use crate::commands::table::json::Parser;
use crate::model::edits::{JobEdit, NewJob};
use crate::protocol::requests::Submit;

fn everything() -> Offer {
    Offer { plugins: Plugin::ALL.into(), parsers: Parser::ALL.into() }
}

fn submitted(fields: Value) -> Result<(Submit, Vec<String>), String> {
    let mut job = json!({"script": "#!/bin/sh\n", "environment": ["A=b c"], "current_working_directory": "/work"});
    job.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let mut warnings = Vec::new();
    let described = description::submission(&mut [Fields::of(job, "job").unwrap()], None, &mut warnings);
    let (request, remarks) = described.map_err(|it| it.description)?.request().map_err(|it| it.lines.concat())?;
    Ok((request, [warnings, remarks].concat()))
}

fn as_sbatch(line: &str) -> NewJob {
    let words: Vec<_> = format!("-D /work {line}").split(' ').map(Into::into).collect();
    let parts = options::split_parts(Tool::Sbatch, &words).unwrap();
    let mut options = Options::gather_all(Tool::Sbatch, parts, Environment::default()).unwrap();
    options.record_line("slurmrestd", &[]);
    options.new_job()
}

#[test]
fn fields_ask_for_what_sbatchs_options_do() {
    let cases = [
        (json!({"time_limit": {"set": true, "number": 90}, "memory_per_node": "4G"}), "-t 90 --mem=4G"),
        (json!({"time_limit": {"set": false, "infinite": true}, "priority": {"set": false}, "qos": null}), "-t 0"),
        (json!({"minimum_nodes": 2, "maximum_nodes": 4, "shared": ["none"]}), "-N 2-4 --exclusive"),
        (json!({"tres_per_job": "gres/gpu:a100=2", "memory_per_tres": "gres/gpu:100"}), "-G a100:2 --mem-per-gpu=100"),
        (json!({"tasks": 2, "tres_per_task": "cpu=4,gres/gpu=1"}), "-n 2 -c 4 --gpus-per-task=1"),
        (json!({"minimum_cpus": 7, "cpus_per_task": 2, "requeue": false}), "-n 4 -c 2 --no-requeue"),
        (json!({"mail_type": ["END", "TIME=80%"], "hold": false}), "--mail-type=END,TIME_LIMIT_80"),
        (
            json!({"kill_warning_signal": "USR1", "kill_warning_flags": ["BATCH_JOB"], "kill_warning_delay": 5}),
            "--signal=B:USR1@5",
        ),
        (json!({"begin_time": {"number": 4_000_000_000_u64}, "required_nodes": ["a", "b"]}), "-b uts4000000000 -w a,b"),
    ];
    for (fields, line) in cases {
        let (request, warnings) = submitted(fields).unwrap();
        assert_eq!((request.job, warnings), (as_sbatch(line), Vec::new()), "{line}");
    }
}

#[test]
fn every_field_names_an_option_and_a_key_that_exist() {
    for &(field, _, option, key) in description::FIELDS {
        let is_sbatchs = options::all().any(|each| each.long == option && each.tools.contains(&Tool::Sbatch));
        assert!(option.is_empty() || is_sbatchs, "{field}");
        let said = job_edit(key, "1").err().map(|error| error.to_string()).unwrap_or_default();
        assert!(key.is_empty() || !said.contains("not supported"), "{field}");
    }
}

#[test]
fn a_job_gets_nothing_of_the_servers() {
    let (_, context) = submitted(json!({"argv": ["name", "first"]})).unwrap().0.batch.unwrap();
    let variables: Vec<_> = context.variables.iter().map(|each| String::from_utf8_lossy(each)).collect();
    let foreign: Vec<_> = variables.iter().filter(|each| !each.starts_with("SLURM_SUBMIT_HOST=")).collect();
    assert_eq!(foreign, ["A=b c", "SLURM_SUBMIT_DIR=/work"]);
    assert_eq!(
        (context.limits.len(), context.umask, context.arguments),
        (0, 0o022, vec![crate::model::Bytes::from("first")])
    );
    assert_eq!(submitted(json!({"required_nodes": "/etc/hosts"})).unwrap_err(), "required_nodes takes names of nodes");
    assert!(submitted(json!({"current_working_directory": "work"})).is_err());
}

#[test]
fn what_has_no_effect_is_warned_of_or_refused() {
    let (_, warnings) = submitted(json!({"colour": "red", "script": "#!/bin/sh\n#SBATCH -n 2\n"})).unwrap();
    assert!(warnings[0].contains("colour") && warnings[1].contains("#SBATCH"), "{warnings:?}");
    let edits =
        |fields| description::edits(&mut Fields::of(fields, "").unwrap(), &mut Vec::new()).map_err(|it| it.description);
    assert_eq!(edits(json!({"requeue": false})), Ok(vec![JobEdit::Requeue(false)]));
    assert_eq!(edits(json!({"array": "1-2"})), Err("the array of a job cannot be changed".into()));
    for fields in [json!({}), json!({"jobs": []}), json!({"user_name": "ada", "job_nmae": "x"})] {
        assert!(jobs::selection(&mut Fields::of(fields, "").unwrap(), &mut Vec::new()).is_err());
    }
}

#[test]
fn a_blank_id_or_name_does_not_choose_all_jobs() {
    let is_taken = |key: &str, value: Value| {
        let mut fields = Fields::of(json!({"user_name": "ada", key: value}), "").unwrap();
        jobs::selection(&mut fields, &mut Vec::new()).is_ok()
    };
    for key in ["jobs", "nodes", "job_state", "partition"] {
        assert!(!is_taken(key, json!([""])) && !is_taken(key, json!(",")) && is_taken(key, json!([])), "{key}");
    }
    assert!(
        !is_taken("jobs", json!("")) && is_taken("jobs", json!([1, "2_[1,3]"])) && is_taken("partition", json!(""))
    );
}

#[test]
fn a_body_has_limits_that_strings_do_not_count_towards() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(body::parse(nested(32).as_bytes()).is_ok() && body::parse(nested(33).as_bytes()).is_err());
    assert!(body::parse(json!([format!("\\\"{}", nested(99))]).to_string().as_bytes()).is_ok());
    assert!(body::parse(json!(vec![0; 200_001]).to_string().as_bytes()).is_err());
}

#[test]
fn a_path_finds_its_route() {
    let find = |method, path| everything().find(method, path).map(|it| (it.route.operation_id(it.parser), it.name));
    assert_eq!(find("POST", "/slurm/v0.0.41/job/submit"), Some(("slurm_v0041_post_job_submit".into(), String::new())));
    assert_eq!(find("GET", "/slurmdb/v0.0.42/job/7%2B1"), Some(("slurmdb_v0042_get_job".into(), "7+1".into())));
    for path in ["/slurm/v0.0.43/ping", "/slurm/v0.0.42/job", "/slurm/v0.0.42/job/1/2", "/slurm", ""] {
        assert_eq!(find("GET", path), None, "{path}");
    }
}

#[test]
fn the_document_defines_all_that_it_refers_to() {
    let document = openapi::document(&everything());
    let text = document.to_string();
    let references: Vec<_> = text.split("\"$ref\":\"#").skip(1).filter_map(|rest| rest.split('"').next()).collect();
    assert!(references.len() > 500);
    references
        .iter()
        .for_each(|path| assert!(document.pointer(path).is_some_and(|it| it["type"] == "object"), "{path}"));
}

fn values() -> impl Strategy<Value = Value> {
    let text = prop_oneof!["[-0-9a-z:=/,%_\\[\\]@]{0,12}", "(gres/)?gpu[:=][0-9]{1,21}", "\\PC{0,4}"];
    let leaf =
        prop_oneof![text.prop_map(Value::from), any::<i64>().prop_map(Value::from), (0..3).prop_map(Value::from)];
    let leaf =
        prop_oneof![8 => leaf, 1 => any::<bool>().prop_map(Value::from), 1 => any::<f64>().prop_map(Value::from)];
    leaf.prop_recursive(2, 6, 3, |inner| {
        let object = prop::collection::vec(("set|infinite|number|type|count", inner.clone()), 0..3);
        prop_oneof![prop::collection::vec(inner, 0..3).prop_map(Value::from), object.prop_map(Value::from_iter)]
    })
}

fn bodies() -> impl Strategy<Value = Value> {
    let members = super::schemas::all(Parser::V42)
        .filter(|(name, _)| ["job_desc_msg", "kill_jobs_msg", "qos"].contains(&name.as_str()));
    let keys: Vec<_> = members.flat_map(|(_, members)| members).map(|(path, _)| path).collect();
    prop::collection::vec((prop::sample::select(keys), values()), 0..4).prop_map(Value::from_iter)
}

proptest! {
    #![proptest_config(crate::model::seeded(2048))]

    #[test]
    fn any_body_is_read_or_refused_with_a_reason(body in bodies()) {
        let fields = || Fields::of(body.clone(), "").unwrap();
        let refusals = [
            submitted(body.clone()).err(),
            description::edits(&mut fields(), &mut Vec::new()).err().map(|it| it.description),
            jobs::selection(&mut fields(), &mut Vec::new()).err().map(|it| it.description),
            account_edits::qos(&mut fields()).err().map(|it| it.description),
        ];
        prop_assert!(refusals.iter().flatten().all(|reason| !reason.is_empty()));
    }
}
