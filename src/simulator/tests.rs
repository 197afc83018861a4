use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use proptest::prelude::*;

use super::{Replay, Summary, Trace, swf};
use crate::config;
use crate::model::Cron;
use crate::model::accounts::Directory;
use crate::scheduler::rig::{self, Rig};

const EASY: &str = "SchedulerParameters=max_reservation=1,duration_offset=0";

/// Submit time, run time, processors and requested time.
type Logged = (i64, i64, i64, i64);

fn log(jobs: &[Logged]) -> String {
    let line = |(submit, run, width, request): &Logged| {
        format!("1 {submit} -1 {run} {width} -1 -1 {width} {request} -1 1 {width} 1 -1 -1 -1 -1 -1\n")
    };
    jobs.iter().map(line).fold("; MaxProcs: 8\n".into(), |text, line| text + &line)
}

fn run(jobs: &[Logged], lines: &str) -> Summary {
    let text = format!("ClusterName=t\nSelectTypeParameters=CR_CPU\nPartitionName=all Nodes=ALL Default=YES\n{lines}");
    let trace = swf::read(log(jobs).as_bytes()).unwrap();
    let mut replay = Replay::new(&trace, config::from_text(&text, "").unwrap().config);
    replay.askers = 3;
    replay.run(&AtomicUsize::new(0), |_| {})
}

/// The wait of each job under EASY backfilling on eight processors, written as plainly as can be.
fn easy(jobs: &[Logged]) -> Vec<i64> {
    let mut starts: Vec<Option<i64>> = vec![None; jobs.len()];
    for now in 0.. {
        let is_event = jobs
            .iter()
            .zip(&starts)
            .any(|(job, start)| job.0 == now || start.is_some_and(|start| start + job.1 == now));
        let mut promise: Option<(i64, i64)> = None;
        for (index, &(_, _, width, request)) in jobs.iter().enumerate().filter(|(_, job)| is_event && job.0 <= now) {
            let running = jobs
                .iter()
                .zip(&starts)
                .filter_map(|(job, start)| Some((job, (*start)?)))
                .filter(|(job, start)| start + job.1 > now);
            let free_at =
                |at| 8 - running.clone().filter(|(job, start)| start + job.3 > at).map(|(job, _)| job.2).sum::<i64>();
            let is_harmless = promise.is_none_or(|(at, needed)| now + request <= at || free_at(at) - width >= needed);
            if starts[index].is_none() && free_at(now) >= width && is_harmless {
                starts[index] = Some(now);
            } else if starts[index].is_none() && promise.is_none() {
                promise = (now..).find(|at| free_at(*at) >= width).map(|at| (at, width));
            }
        }
        if starts.iter().all(Option::is_some) {
            break;
        }
    }
    jobs.iter().zip(starts).map(|(job, start)| start.unwrap() - job.0).collect()
}

proptest! {
    #![proptest_config(crate::model::seeded(48))]

    #[test]
    fn one_reservation_is_easy_backfilling(jobs in prop::collection::vec((0..60i64, 1..40i64, 1..=8i64, 0..40i64), 1..25)) {
        let mut jobs: Vec<Logged> = jobs.into_iter().map(|(submit, run, width, spare)| (submit, run, width, run + spare)).collect();
        jobs.sort_by_key(|job| job.0);
        let (waits, summary) = (easy(&jobs), run(&jobs, &format!("NodeName=pool CPUs=8\n{EASY}")));
        prop_assert_eq!(summary.all.jobs, jobs.len());
        prop_assert_eq!(Some(summary.all.max_wait), waits.iter().copied().max());
        prop_assert_eq!(summary.all.mean_wait(), waits.iter().sum::<i64>() as f64 / jobs.len() as f64);
    }
}

#[test]
fn figures_follow_their_definitions_across_nodes() {
    let summary =
        run(&[(0, 100, 8, 100), (10, 5, 2, 60), (20, 900, 4, 300)], &format!("NodeName=n[1-4] CPUs=2\n{EASY}"));
    assert_eq!((summary.all.jobs, summary.all.max_wait, summary.wide.jobs, summary.wide.mean_wait()), (3, 90, 2, 40.0));
    assert_eq!(summary.all.slowdown(), (1.0 + 9.5 + 380.0 / 300.0) / 3.0);
    assert_eq!(summary.utilisation(), 2010.0 / 3200.0);
    assert_eq!(summary.widths.keys().copied().collect::<Vec<_>>(), [(2, 4), (5, 16)]);
}

#[test]
fn forecasts_are_compared_with_the_starts_of_the_jobs_that_waited() {
    let jobs = [(0, 100, 8, 1000), (200, 120, 8, 1000), (210, 50, 8, 1000)];
    let summary = run(&jobs, &format!("NodeName=pool CPUs=8\n{EASY}"));
    assert_eq!(summary.errors_by_limits.count(), 1);
    assert_eq!(
        (summary.errors_by_limits.percentile(50), summary.errors_by_guesses.percentile(50)),
        (Some(880), Some(20))
    );
}

#[test]
fn jobs_that_cannot_run_are_counted_and_the_replay_ends() {
    let summary = run(
        &[(0, 9, 8, 60), (0, 9, 1, 600), (0, 9, 1, 60)],
        "NodeName=n CPUs=4\nPartitionName=short Nodes=n MaxTime=5 Default=YES",
    );
    assert_eq!((summary.refused, summary.never_started, summary.all.jobs), (1, 1, 1));
}

#[test]
fn a_log_is_filtered_and_a_bad_line_is_named() {
    let text = log(&[(0, 0, 1, 60), (0, 9, 9, 60), (-1, 9, 1, 60), (0, 9, 1, -1), (5, 99, 2, 60)]);
    let trace = swf::read(format!("\u{feff}{}", text.replace('\n', "\r\n\r\n")).as_bytes()).unwrap();
    assert_eq!((trace.skipped, trace.jobs.len(), trace.jobs[0].length, trace.processors), (4, 1, 60, Some(8)));
    for (line, wanted) in
        [("1 2 3", "line 7: it has 3 fields"), (&"1e99 ".repeat(18), "line 7: field 2 is not a number")]
    {
        let message = format!("{:#}", swf::read(format!("{text}{line}").as_bytes()).err().unwrap());
        assert!(message.starts_with(wanted), "{message}");
    }
}

#[test]
fn a_run_of_a_scrontabs_entry_is_replayed_once() {
    let text = "ClusterName=t\nSelectTypeParameters=CR_CPU\nScronParameters=enable
NodeName=n CPUs=4\nPartitionName=all Nodes=ALL Default=YES";
    let mut cluster = Rig::new(text, "");
    let id = cluster.enqueue(1, rig::job("minutes=5")).unwrap();
    cluster.settle();
    cluster.exit(id, 0);
    cluster.settle();
    let cron = Cron { times: "* * * * *".into(), line: 1 };
    Arc::make_mut(&mut cluster.history[0].spec).annotations.get_or_insert_default().cron = Some(cron);

    let trace = Trace::from_history(&cluster.history, Directory::initial());
    assert!(trace.jobs[0].spec.cron().is_none());
    let summary = Replay::new(&trace, config::from_text(text, "").unwrap().config).run(&AtomicUsize::new(0), |_| {});
    assert_eq!((summary.all.jobs, summary.refused), (1, 0));
}
