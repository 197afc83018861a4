//! GPUs that are out of service, in parts, or left idle.

use super::{Rig, job, user};
use crate::model::link::Report;
use crate::model::{Cron, GpuFault, GpuRecord, GpuUsage, JobId, Run, TaskGpuUsage, Timestamp, Usage, codec};
use crate::scheduler::Submission;

fn node_with(gres: &str, gres_conf: &str, more: &str) -> Rig {
    let text =
        format!("GresTypes=gpu,shard,mps\nNodeName=g CPUs=8 Gres={gres}\nPartitionName=p Nodes=g Default=YES\n{more}");
    Rig::new(&format!("SelectTypeParameters=CR_Core\n{text}"), gres_conf)
}

impl Rig {
    fn withhold(&mut self, gpus: &[u32]) {
        let faults = gpus.iter().map(|&gpu| GpuFault { gpu, cause: "is broken".into(), is_damage: true });
        self.scheduler.report(&"g".into(), Report::GpuFaults(faults.collect()));
        self.settle();
    }

    fn gpus(&self, id: JobId) -> String {
        self.record(id).run().map_or("none".into(), |run| run.nodes[0].gpus().to_string())
    }

    fn idle(&mut self, id: JobId, minutes: i64) -> (bool, String) {
        self.scheduler.gpus_idle(self.record(id).attempt(), minutes * 60);
        self.settle();
        let warned_now = self.record(id).gpu_record().is_some_and(|record| record.warned_at == Some(self.now));
        (warned_now, self.status(id))
    }
}

#[test]
fn a_gpu_that_breaks_under_a_job_is_not_given_out_when_that_ends() {
    let mut rig = node_with("gpu:2,shard:4", "", "");
    let holder = rig.submit("gpus=1");
    rig.withhold(&[0]);
    let (other, waiting) = (rig.submit("gpus=1"), [rig.submit("gpus=1"), rig.submit("shards=1")]);
    rig.finish(holder, 1);
    assert_eq!([other, waiting[0], waiting[1]].map(|id| rig.gpus(id)), ["1", "none", "none"]);
    assert_eq!(rig.record(holder).gpu_record().unwrap().faults.len(), 1);
    rig.withhold(&[]);
    assert_eq!(rig.gpus(waiting[0]), "0");
}

#[test]
fn a_job_that_needs_a_withheld_gpu_is_taken_and_blocks_nobody() {
    let mut rig = node_with("gpu:2", "", "");
    rig.withhold(&[1]);
    let (wide, narrow) = (rig.submit("gpus=2"), rig.submit("exclusive"));
    assert_eq!((rig.status(wide).as_str(), rig.gpus(narrow).as_str()), ("ReqNodeNotAvail, UnavailableNodes:g", "0"));
}

#[test]
fn parts_lie_on_the_gpus_that_their_type_or_their_files_name() {
    let by_files = "Name=gpu File=/d[0-1]\nName=shard Count=2 File=/d0\nName=shard Count=6 File=/d1";
    for (gres, gres_conf) in [("gpu:a:1,gpu:b:1,shard:a:2,shard:b:6", ""), ("gpu:2,shard:8", by_files)] {
        let mut rig = node_with(gres, gres_conf, "");
        let jobs = ["shards=5", "shards=2", "shards=1", "shards=1"].map(|words| rig.submit(words));
        assert_eq!(jobs.map(|id| rig.gpus(id)), ["1", "0", "1", "none"], "{gres}");
        let refusal = rig.enqueue(1, job("shards=7")).unwrap_err();
        assert!(
            refusal.detail.ends_with("7 shard of one GPU, and the most that a GPU it may use in partition p has is 6")
        );
    }
}

#[test]
fn mps_divides_one_gpu_at_a_time_unless_told_otherwise() {
    for (gres_conf, second) in [("", "none"), ("Name=mps Flags=all_sharing", "1")] {
        let mut rig = node_with("gpu:2,mps:200", gres_conf, "");
        let jobs = ["mps=60", "mps=60"].map(|words| rig.submit(words));
        assert_eq!(jobs.map(|id| rig.gpus(id)), ["0", second]);
    }
}

#[test]
fn an_idle_job_has_all_the_time_between_warning_and_end_and_each_spell_is_warned_of() {
    let mut rig = node_with("gpu:1", "", "SchedulerParameters=gpu_idle_warn=10,gpu_idle_end=30");
    let id = rig.submit("gpus=1");
    let mut after = |minutes: i64, idle| {
        rig.wait(minutes * 60);
        rig.idle(id, idle)
    };
    let (warned, left) = ((true, "RUNNING".to_owned()), (false, "RUNNING".to_owned()));
    assert_eq!([after(9, 9), after(1, 10), after(5, 15)], [left.clone(), warned.clone(), left.clone()]);
    // It works for a while, and the controller then hears of the next spell late.
    assert_eq!([after(100, 50), after(19, 69)], [warned, left]);
    assert_eq!(after(1, 70).1, "CANCELLED");
    assert_eq!(rig.record(id).ended_idle(), Some(70 * 60));
}

#[test]
fn an_entry_of_a_scrontab_that_is_ended_as_idle_is_marked() {
    let mut rig = node_with("gpu:1", "", "SchedulerParameters=gpu_idle_end=30\nScronParameters=enable");
    let mut entry = job("gpus=1");
    entry.spec.annotations.get_or_insert_default().cron = Some(Cron { times: "* * * * *".into(), line: 1 });
    let jobs = vec![Submission { token: 1, job: entry, payload: None }];
    rig.scheduler.set_crontab(&user(1), Some("* * * * * train".into()), jobs).unwrap();
    rig.wait(60);
    assert_eq!(rig.idle(JobId(1), 30).1, "CANCELLED");
    assert_eq!(rig.scheduler.state().crontab(1), Some("#DISABLED: * * * * * train"));
}

#[test]
fn without_a_policy_an_idle_job_is_left_alone() {
    let mut rig = node_with("gpu:1", "", "");
    let id = rig.submit("gpus=1");
    assert_eq!(rig.idle(id, 10_000), (false, "RUNNING".into()));
}

#[test]
fn a_week_on_a_thousand_gpus_adds_under_a_hundred_bytes_to_a_record() {
    let (ms, joules, peak_memory_mb) = (1000 * 7 * 86_400_000, 1000 * 7 * 86_400 * 700, 141_000);
    let usage =
        GpuUsage { watched_ms: ms, busy_ms: ms, peak_memory_mb, memory_mb: peak_memory_mb, joules, used_gpus: 1000 };
    let record = GpuRecord {
        usage: Some(usage),
        warned_at: Some(Timestamp(1 << 31)),
        ended_idle: Some(3600),
        faults: Vec::new(),
    };
    let percent = Some(800);
    let tasks = TaskGpuUsage {
        summed_percent: percent,
        peak_percent: percent,
        summed_memory_mb: 1 << 20,
        peak_memory_mb,
        joules,
    };
    let run = Run {
        gpus: Some(record.into()),
        batch_usage: Usage { gpus: Some(tasks), ..Usage::default() },
        ..Run::default()
    };
    assert_eq!(codec::encode(&run).len() - codec::encode(&Run::default()).len(), 75);
}
