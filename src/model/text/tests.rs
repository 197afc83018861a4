use std::sync::Arc;

use jiff::tz::TimeZone;
use proptest::prelude::*;

use super::moment::Tense;
use super::{dependency, *};
use crate::model::*;

fn expanded(text: &str) -> String {
    hostlist::expand(text).unwrap().join(" ")
}

#[test]
fn host_lists_expand_in_order() {
    assert_eq!(expanded("n[3],n[08-10],a,b-c"), "n3 n08 n09 n10 a b-c");
    assert_eq!(expanded("r[1-2]n[1,3].x login"), "r1n1.x r1n3.x r2n1.x r2n3.x login");
    assert_eq!(expanded("10.0.0.[9-10]"), "10.0.0.9 10.0.0.10");
    for bad in ["n[3-1]", "n[1", "n1]", "n[]", "n[a]", "n[0-99999999999]", "a[1-999]b[1-999]", "n[1-65536],m"] {
        assert!(hostlist::expand(bad).is_err(), "{bad}");
    }
}

#[test]
fn host_lists_fold_as_slurm_does() {
    let cases = [
        ("n5", "n5"),
        ("n1,n2,n4,m1,n5", "n[1-2,4],m1,n5"),
        ("n09,n10,n9,n10", "n[09-10,9-10]"),
        ("n1,n02,n03", "n[1,02-03]"),
        ("n,n1,n2,a1b", "n,n[1-2],a1b"),
        ("n10,n9,n01", "n[10,9,01]"),
    ];
    for (names, folded) in cases {
        assert_eq!(hostlist::fold(names.split(',')), folded);
    }
    let mut names = ["n10", "n9", "n01", "n", "a5"];
    names.sort_by(|left, right| hostlist::compare(left, right));
    assert_eq!(names, ["a5", "n", "n9", "n01", "n10"]);
}

#[test]
fn time_limits_in_every_spelling() {
    let minutes = [("20", 20), ("5:00", 5), ("0:01", 1), ("6:0:0", 360), ("00:60:00", 60), ("96:00:00", 5760)];
    let with_days = [("2-0", 2880), ("0-8:00", 480), ("02-00:00:00", 2880), ("3-0:00:75", 4322)];
    for (text, minutes) in minutes.into_iter().chain(with_days) {
        assert_eq!(duration::parse_limit(text), Ok(TimeLimit::Seconds(minutes * 60)), "{text}");
    }
    for text in ["0", "00:00:00", "UNLIMITED", "infinite", "-1"] {
        assert_eq!(duration::parse_limit(text), Ok(TimeLimit::Unlimited));
    }
    for bad in ["", "1h", "1.5", "-5", "5:", "1:2:3:4", "1-2-3", "4000000000-0"] {
        assert!(duration::parse_limit(bad).is_err(), "{bad}");
    }
    assert_eq!([300, 3720, 86_400].map(duration::short), ["5:00", "1:02:00", "1-00:00:00"]);
    assert_eq!(duration::long(300), "00:05:00");
}

#[test]
fn sizes_in_every_spelling() {
    let cases = [("4000", 4000), ("4G", 4096), ("4g", 4096), ("4Gb", 4096), ("900MB", 900), ("1025K", 2), ("0", 0)];
    for (text, megabytes) in cases {
        assert_eq!(size::parse_mb(text), Ok(megabytes), "{text}");
    }
    assert!(size::parse_mb("1.5G").unwrap_err().to_string().ends_with("1536M"));
    assert!(["", "-1", "10B", "99999999999999999T"].iter().all(|bad| size::parse_mb(bad).is_err()));
    assert_eq!(
        [0, 512, 1536, 4000, 64_000, 1 << 20].map(size::format_mb),
        ["0", "512M", "1.50G", "4000M", "62.50G", "1T"]
    );
}

/// In a zone where the clocks go forward that night.
fn moment_from_saturday_afternoon(text: &str, tense: Tense) -> Option<String> {
    let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    let now = zone.to_timestamp(jiff::civil::date(2030, 3, 30).at(14, 30, 0, 0)).unwrap();
    let read = moment::parse_in(&zone, text, Timestamp(now.as_second()), tense).ok()?;
    Some(zone.to_datetime(jiff::Timestamp::from_second(read.0).unwrap()).to_string())
}

#[test]
fn moments_in_every_spelling() {
    let cases = [
        ("16:00", "2030-03-30T16:00:00"),
        ("4:00 PM", "2030-03-30T16:00:00"),
        ("12:00am", "2030-03-31T00:00:00"),
        ("noon", "2030-03-31T12:00:00"),
        ("tomorrow 10:00:05", "2030-03-31T10:00:05"),
        ("noon tomorrow", "2030-03-31T12:00:00"),
        ("now+90", "2030-03-30T14:31:30"),
        ("now+1day", "2030-03-31T15:30:00"),
        ("2035-06-01T08:30", "2035-06-01T08:30:00"),
        ("1970-01-01-00:00:01", "1970-01-01T00:00:01"),
        ("06/01/35-03:04", "2035-06-01T03:04:00"),
        ("0102", "2031-01-02T00:00:00"),
    ];
    for (text, moment) in cases {
        assert_eq!(moment_from_saturday_afternoon(text, Tense::Future).as_deref(), Some(moment), "{text}");
    }
    assert_eq!(moment_from_saturday_afternoon("10:00", Tense::Past).unwrap(), "2030-03-30T10:00:00");
    assert_eq!(moment_from_saturday_afternoon("12/24", Tense::Past).unwrap(), "2029-12-24T00:00:00");
    for bad in ["", "someday", "25:00", "2030-02-31", "now+1year", "now+4000000000weeks"] {
        assert_eq!(moment_from_saturday_afternoon(bad, Tense::Future), None, "{bad}");
    }
}

#[test]
fn constraints_apply_from_left_to_right() {
    let accepts = |text: &str, features: &str| {
        constraint::parse(text).unwrap().each.accepts(&features.split(',').map(Name::from).collect::<Vec<_>>())
    };
    assert!(accepts("(intel|amd)&ssd", "amd,ssd") && !accepts("(intel|amd)&ssd", "amd"));
    assert!(!accepts("a|b&c", "a") && accepts("a|(b&c)", "a") && accepts("a&b|c", "c"));
    let bracketed = constraint::parse("ib,[rack1|rack2]&gpu*2").unwrap();
    assert_eq!(
        (bracketed.text.as_str(), bracketed.same.len(), bracketed.counted[0].1),
        ("ib&[rack1|rack2]&gpu*2", 2, 2)
    );
    assert_eq!(constraint::parse("[(a&b)*4&c*1]").unwrap().counted.len(), 2);
    for bad in ["a&", "(a", "a b", "a*0", "a|b*2", "[a|b]&[c|d]", &"(".repeat(9999), &["(a|b)"; 40].join("&")] {
        assert!(constraint::parse(bad).is_err(), "{bad}");
    }
}

#[test]
fn dependencies_read_back_as_they_print() {
    let shown = |text| dependency::format(&dependency::parse(text).unwrap()).replace("(unfulfilled)", "");
    assert_eq!(shown("AFTEROK:1:2_3,4,afterok:1"), "afterok:1,afterok:2_3,afterany:4");
    assert_eq!(shown("after:1+5?singleton(unfulfilled)"), "after:1+5?singleton");
    assert_eq!(shown(""), "");
    for bad in ["afterok", "afterok:", "afterok:1,", "before:1", "afterok:1+5", "afterok:0"] {
        assert!(dependency::parse(bad).is_err(), "{bad}");
    }
}

#[test]
fn generic_resources_and_gpus() {
    let shown = |text| gres::format(&gres::parse(text, Per::Node).unwrap(), Per::Node).unwrap_or_default();
    assert_eq!(shown("gpu"), "gres/gpu:1");
    assert_eq!(shown("gpu:RTX_a-1.5g:2,gres/scratch=2k"), "gres/gpu:RTX_a-1.5g:2,gres/scratch:2048");
    assert_eq!(shown("gpu:1,gpu:0"), "");
    assert_eq!(gres::format(&gres::parse_gpus("a100", Per::Task).unwrap(), Per::Task).unwrap(), "gres/gpu:a100=1");
    assert!(["gpu:", "gpu:a:b", "gpu:-1", ":1"].iter().all(|bad| gres::parse(bad, Per::Node).is_err()));
}

#[test]
fn arrays_signals_mail_and_job_ids() {
    let array = array::parse("0-9:4,20-22%5").unwrap();
    assert_eq!((array.tasks.to_string().as_str(), array.throttle), ("0,4,8,20-22", Some(5)));
    assert!(["5-1", "1-3:0", "", "1%x", "0-4000000000:2"].iter().all(|bad| array::parse(bad).is_err()));
    assert_eq!(["USR1", "sigusr1", "10"].map(|name| signal::parse(name).unwrap()), [libc::SIGUSR1, libc::SIGUSR1, 10]);
    assert_eq!(
        signal::parse_warning("B:2@90"),
        Ok(Warning { signal: 2, seconds_before: 90, batch_only: true, yields_to_reservation: false })
    );
    assert_eq!(mail::format(&mail::parse("all").unwrap()), "INVALID_DEPEND,BEGIN,END,FAIL,REQUEUE,STAGE_OUT");
    let jobs = job_ref::parse_list("7,8_[1-2,5%2].batch 9_3.0").unwrap();
    let shown: Vec<_> = jobs.iter().map(|(job, step)| format!("{job} {step:?}")).collect();
    assert_eq!(shown, ["7 None", "8_[1-2,5] Some(Batch)", "9_3 Some(Numbered(0))"]);
    assert_eq!(licenses::format(&licenses::parse("a,b:2,a*3").unwrap()), "a:4,b:2");
}

fn running_job(dialect: Dialect) -> Job {
    let grant = |node: &str| Grant { node: node.into(), tasks: 2, ..Grant::default() };
    let mut spec = JobSpec { name: "a/b%j".into(), ..JobSpec::default() };
    (Arc::make_mut(&mut spec.files).work_dir, spec.origin.dialect, spec.origin.host) =
        (Bytes::from("/w%j"), dialect, "login.example".into());
    let extent = ArrayExtent { min: 1, max: 13, step: 12, count: 2 };
    Job {
        id: JobId(8),
        receipt: 0,
        restarts: 0,
        array: Some(Box::new(ArrayPart { id: JobId(7), tasks: Tasks::One(13), throttle: None, extent })),
        owner: User { name: "ada".into(), ..User::default() }.into(),
        spec: Arc::new(spec),
        terms: Terms::default(),
        payload: None,
        submitted: Timestamp(0),
        eligible: None,
        begin: None,
        hold: None,
        pinned_priority: None,
        imposed: Vec::new(),
        dependency: Dependency::default(),
        phase: Phase::Active(Box::new(Run {
            partition: "q".into(),
            nodes: vec![grant("n1"), grant("n2")],
            ..Run::default()
        })),
    }
}

#[test]
fn file_name_patterns() {
    let mut job = running_job(Dialect::Slurm);
    let place = filename::Place { step: StepId::Numbered(2), node: "n2", node_index: 1, task: 5 };
    let name = |pattern: &str, job: &Job| String::from_utf8(filename::expand(pattern.as_bytes(), job, &place)).unwrap();
    assert_eq!(name("%j %4J %A_%3a %b %N %n %s %2t %u %x", &job), "8 0008.2 7_013 3 n2 1 2 05 ada a/b%j");
    assert_eq!(name("%%j %z %99j ~/$X %", &job), "%j %z 0000000008 ~/$X %");
    assert_eq!(name(r"a\%j-%j", &job), "a%j-%j");
    assert_eq!(
        filename::batch_streams(&job).map(|path| path.display().to_string()),
        ["/dev/null", "/w%j/slurm-7_13.out", "/w%j/slurm-7_13.out"]
    );
    job.array = None;
    assert_eq!(name("%A_%a", &job), "8_4294967294");
}

#[test]
fn each_dialect_has_its_variables_and_host_file() {
    let variable = |job: &Job, name: &str| {
        dialect::variables(job, "/hosts".as_ref()).into_iter().find(|each| each.0 == name).unwrap().1
    };
    let (pbs, engine) = (running_job(Dialect::Pbs), running_job(Dialect::GridEngine));
    assert_eq!(dialect::host_file(&pbs).unwrap(), "n1\nn1\nn2\nn2\n");
    assert_eq!(["PBS_JOBID", "PBS_NP", "PBS_ARRAYID"].map(|name| variable(&pbs, name)), ["7[13].login", "4", "13"]);
    assert_eq!(dialect::host_file(&engine).unwrap(), "n1 2 q@n1 UNDEFINED\nn2 2 q@n2 UNDEFINED\n");
    assert_eq!(["JOB_ID", "NSLOTS", "SGE_TASK_ID"].map(|name| variable(&engine, name)), ["7", "4", "13"]);
    assert_eq!(dialect::host_file(&running_job(Dialect::Slurm)), None);
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn folding_loses_no_name(names in prop::collection::vec("[ab]{1,2}[019]{0,3}", 0..12)) {
        prop_assert_eq!(hostlist::expand(&hostlist::fold(&names)).unwrap(), names);
    }

    #[test]
    fn printed_durations_read_back(seconds in 0..99_999_999i64) {
        prop_assert_eq!(duration::parse_seconds(&duration::short(seconds)), Ok(seconds));
        prop_assert_eq!(duration::parse_seconds(&duration::long(seconds)), Ok(seconds));
    }

    #[test]
    fn no_text_panics_a_parser(text in r"([-\[\]():,%_.*&|+@/ éTG]|now|pm|gpu|after|[0-9]{1,2}|4294967295|18446744073709551615){0,9}") {
        let _ = (hostlist::expand(&text), duration::parse_limit(&text), size::parse_mb(&text), constraint::parse(&text));
        let _ = (moment::parse(&text, Timestamp(0)), dependency::parse(&text), gres::parse(&text, Per::Job));
        let _ = (array::parse(&text), job_ref::parse_list(&text), signal::parse_warning(&text), nodes::parse_count(&text));
        let _ = (hostlist::fold([&text, &text]), licenses::parse(&text), moment::strftime(Timestamp(0), &text));
    }
}
