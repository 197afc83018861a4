//! One run of a trace under one configuration.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::cluster::VirtualCluster;
use super::figures::Summary;
use super::trace::Trace;
use crate::config::Config;
use crate::model::edits::NewJob;

/// At each moment come first the ends, then the arrivals, then the scheduler's pass. `progress` counts the jobs that
/// are done with.
pub fn replay(trace: &Trace, config: Config, progress: &AtomicUsize) -> Summary {
    let mut summary = Summary::new(config.nodes.iter().map(|node| u64::from(node.cpus)).sum());
    let mut arrivals = trace.jobs.iter().peekable();
    let start = arrivals.peek().map(|job| job.arrives).unwrap_or_default();
    let mut cluster = VirtualCluster::new(config, trace.directory.clone(), start);
    while let Some(now) = arrivals.peek().map(|job| job.arrives).into_iter().chain(cluster.next_event()).min() {
        cluster.advance(now);
        while let Some(job) = arrivals.next_if(|job| job.arrives <= now) {
            let new = NewJob { spec: job.spec.clone(), ..NewJob::default() };
            if let Err(failure) = cluster.submit(&job.owner, new, job.length) {
                summary.refused += 1;
                summary.first_refusal.get_or_insert(failure);
            }
        }
        cluster.settle();
        for job in cluster.take_finished().iter() {
            summary.count(job);
        }
        progress.store(summary.all.jobs + summary.refused, Ordering::Relaxed);
    }
    summary.never_started += cluster.state().jobs().count();
    summary
}
