//! A waiting job in a tenth of the bytes. A long queue is nearly all such jobs, and most listings show little of each.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::JobView;
use crate::model::*;

/// `Summaries` cannot be split between frames, so each must be small.
const MOST_GRES: usize = 8;

#[derive(Debug, Serialize, Deserialize)]
pub enum Queued {
    Whole(JobView),
    Waiting(Summaries),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Summaries {
    pub groups: Vec<Group>,
    /// Jobs in a row that have one name share an entry.
    pub names: Vec<Name>,
    pub jobs: Vec<Summary>,
}

/// What many jobs of a listing have in common.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Group {
    pub owner: Arc<User>,
    pub partition: Name,
    pub account: Option<Name>,
    pub qos: Name,
    pub reason: Name,
    /// Empty unless they were asked for.
    pub gres: Vec<GresNeed>,
}

/// A job that is no array, waits in one partition, and has no start to show.
#[derive(Debug, Serialize, Deserialize)]
pub struct Summary {
    /// A position in `Summaries::groups`.
    pub group: u32,
    pub id: JobId,
    /// A position in `Summaries::names`.
    pub name: u32,
    pub priority: u32,
    pub nodes: u32,
    pub cpus: u64,
    /// For each node, CPU or GPU, as it was asked for.
    pub memory_mb: u64,
    /// `None` is no limit.
    pub time_limit: Option<Seconds>,
    pub submitted: Timestamp,
}

impl Summary {
    /// Whether the job is one that a summary can stand for, if no start has been planned for it.
    pub fn suits(job: &Job) -> bool {
        job.state() == JobState::Pending
            && !job.has_relatives()
            && job.partitions().len() == 1
            && job.begin.is_none()
            && job.spec.needs.gres.len() <= MOST_GRES
    }
}

pub struct Summariser {
    with_gres: bool,
    summaries: Summaries,
    groups_of_user: HashMap<u32, Vec<u32>>,
}

impl Summariser {
    pub fn new(with_gres: bool) -> Self {
        Self { with_gres, summaries: Summaries::default(), groups_of_user: HashMap::default() }
    }

    pub fn add(&mut self, job: &Job, priority: u32, reason: Name, nodes: u32) {
        let group = self.group(job, reason);
        let names = &mut self.summaries.names;
        if names.last() != Some(&job.spec.name) {
            names.push(job.spec.name.clone());
        }
        self.summaries.jobs.push(Summary {
            group,
            id: job.id,
            name: names.len() as u32 - 1,
            priority,
            nodes,
            cpus: job.terms.requested.cpus,
            memory_mb: job.terms.memory.map_or(0, Memory::megabytes),
            time_limit: job.terms.time_limit.seconds(),
            submitted: job.submitted,
        });
    }

    fn group(&mut self, job: &Job, reason: Name) -> u32 {
        let (groups, known) = (&mut self.summaries.groups, self.groups_of_user.entry(job.owner.uid).or_default());
        let (owner, partition, Terms { account, qos, .. }) = (&job.owner, &job.partitions()[0], &job.terms);
        let gres = if self.with_gres { &job.spec.needs.gres[..] } else { &[] };
        let has_job = |group: &Group| {
            // Counts are the quickest to compare, and the likeliest to differ.
            group.gres.iter().map(|need| need.count).eq(gres.iter().map(|need| need.count))
                && (&group.reason, &group.partition, &group.account, &group.qos) == (&reason, partition, account, qos)
                && (&group.owner, &group.gres[..]) == (owner, gres)
        };
        if let Some(&found) = known.iter().rfind(|&&position| has_job(&groups[position as usize])) {
            return found;
        }
        let (owner, partition, account, qos) = (owner.clone(), partition.clone(), account.clone(), qos.clone());
        let position = groups.len() as u32;
        groups.push(Group { owner, partition, account, qos, reason, gres: gres.to_vec() });
        known.push(position);
        position
    }

    pub fn finish(self) -> Summaries {
        self.summaries
    }
}
