//! One run of a trace under one configuration.

use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashMap;

use super::cluster::VirtualCluster;
use super::figures::Summary;
use super::trace::Trace;
use crate::config::Config;
use crate::model::Job;
use crate::model::edits::NewJob;

pub struct Replay<'a> {
    trace: &'a Trace,
    pub cluster: VirtualCluster,
    /// About so many of the jobs, evenly spread, ask for forecasts when they are submitted.
    pub askers: usize,
}

impl<'a> Replay<'a> {
    pub fn new(trace: &'a Trace, config: Config) -> Self {
        let start = trace.jobs.first().map(|job| job.arrives).unwrap_or_default();
        Self { trace, cluster: VirtualCluster::new(config, trace.directory.clone(), start), askers: 0 }
    }

    /// At each moment come first the ends, then the arrivals, then the scheduler's pass. `progress` counts the jobs
    /// that are done with, and `each` is shown them.
    pub fn run(self, progress: &AtomicUsize, mut each: impl FnMut(&Job)) -> Summary {
        let Self { trace, mut cluster, askers } = self;
        let mut summary = Summary::new(cluster.state().config.nodes.iter().map(|node| u64::from(node.cpus)).sum());
        let mut arrivals = trace.jobs.iter().enumerate().peekable();
        let mut forecasts = HashMap::default();
        while let Some(now) = arrivals.peek().map(|(_, job)| job.arrives).into_iter().chain(cluster.next_event()).min()
        {
            cluster.advance(now);
            let mut asking = Vec::new();
            while let Some((number, job)) = arrivals.next_if(|(_, job)| job.arrives <= now) {
                let new = NewJob { spec: job.spec.clone(), ..NewJob::default() };
                match cluster.submit(&job.owner, new, job.length) {
                    Ok(id) if askers > 0 && number % trace.jobs.len().div_ceil(askers) == 0 => asking.push(id),
                    Ok(_) => {}
                    Err(failure) => {
                        summary.refused += 1;
                        summary.first_refusal.get_or_insert(failure);
                    }
                }
            }
            cluster.settle();
            forecasts.extend(asking.into_iter().filter_map(|id| Some((id, cluster.forecasts(id)?))));
            for job in cluster.take_finished().iter() {
                summary.count(job);
                if let (Some((by_limits, likely)), Some(run), 0) = (forecasts.remove(&job.id), job.run(), job.restarts)
                {
                    summary.errors_by_limits.add(by_limits - run.started);
                    summary.errors_by_guesses.add(likely - run.started);
                }
                each(job);
            }
            progress.store(summary.all.jobs + summary.refused, Ordering::Relaxed);
        }
        summary.never_started += cluster.state().jobs().count();
        summary
    }
}
