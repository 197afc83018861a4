//! The last reading of each running job's GPUs. None is stored: the nodes keep the sums, and report them at the end.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::locks::lock;
use crate::model::{Attempt, GpuProgress, Job, Name, Seconds};
use crate::scheduler::State;

/// An older reading says nothing of how the GPUs are now. Nodes read theirs three times as often.
const FRESH: Duration = Duration::from_secs(30);

type ByNode = HashMap<Name, HashMap<Attempt, (Instant, GpuProgress)>>;

#[derive(Default)]
pub struct GpuReadings(Mutex<ByNode>);

impl GpuReadings {
    /// Returns the job, if the attempt still runs.
    pub fn note(&self, state: &State, node: Name, attempt: Attempt, progress: GpuProgress) -> Option<Arc<Job>> {
        let mut all = lock(&self.0);
        let of_node = all.entry(node).or_default();
        if of_node.insert(attempt, (Instant::now(), progress)).is_none() {
            of_node.retain(|attempt, _| state.active_attempt(*attempt).is_some());
        }
        state.active_attempt(attempt)
    }

    /// Of all its nodes together, those on which it has ended included. `None` if nothing has been read.
    pub fn of(&self, job: &Job) -> Option<GpuProgress> {
        let ended = job.gpu_record().and_then(|record| record.usage);
        let mut total = ended.map(|so_far| GpuProgress { so_far, ..GpuProgress::default() });
        let mut idle_for: Option<Seconds> = None;
        let grants = job.active().into_iter().flat_map(|run| &run.nodes);
        for grant in grants.filter(|grant| !grant.finished && !grant.gpus().is_empty()) {
            let reading = lock(&self.0).get(&grant.node).and_then(|of_node| of_node.get(&job.attempt()).copied());
            let fresh = reading.filter(|(at, _)| at.elapsed() < FRESH).map(|(_, fresh)| fresh).unwrap_or_default();
            idle_for = Some(idle_for.map_or(fresh.idle_for, |others| others.min(fresh.idle_for)));
            if let Some((_, reading)) = reading {
                let total = total.get_or_insert_default();
                total.so_far.merge(&reading.so_far);
                total.lately.merge(&fresh.lately);
            }
        }
        total.map(|total| GpuProgress { idle_for: idle_for.unwrap_or(0), ..total })
    }
}
