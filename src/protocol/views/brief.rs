//! A waiting job in a tenth of the bytes. A long queue is nearly all such jobs, and most listings show little of each.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::JobView;
use crate::model::*;

#[derive(Debug, Serialize, Deserialize)]
pub enum Listed {
    Whole(JobView),
    /// Whose the briefs are that follow, and why they wait.
    Heading(Box<Heading>),
    Brief(Brief),
}

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heading {
    owner: User,
    partitions: Vec<Name>,
    account: Option<Name>,
    qos: Name,
    reason: Name,
}

/// A job that is no array, waits in one partition, and has no start to show.
#[derive(Debug, Serialize, Deserialize)]
pub struct Brief {
    id: JobId,
    name: Name,
    priority: u32,
    nodes: u32,
    cpus: u64,
    time_limit: TimeLimit,
    submitted: Timestamp,
    #[serde(default)]
    memory: Option<Memory>,
    #[serde(default)]
    gres: Vec<GresNeed>,
}

/// How much of a `Brief` is filled in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Least,
    /// Also `memory` and `gres`.
    Sizes,
}

/// Shortens the views that can be shortened.
pub fn abridge(views: impl Iterator<Item = JobView>, detail: Detail) -> Vec<Listed> {
    let (mut listed, mut heading) = (Vec::with_capacity(views.size_hint().1.unwrap_or(0) + 1), None);
    for view in views {
        let (job, terms) = (&*view.job, &view.job.terms);
        let has_start = view.planned.is_some() || job.begin.is_some();
        if job.state() != JobState::Pending || job.has_relatives() || job.partitions().len() != 1 || has_start {
            listed.push(Listed::Whole(view));
            continue;
        }
        let last = heading.and_then(|position| listed.get(position));
        if !matches!(last, Some(Listed::Heading(last)) if last.covers(&view)) {
            heading = Some(listed.len());
            listed.push(Listed::Heading(Box::new(Heading::of(&view))));
        }
        listed.push(Listed::Brief(Brief {
            id: job.id,
            name: job.spec.name.clone(),
            priority: view.priority,
            nodes: view.nodes,
            cpus: terms.requested.cpus,
            time_limit: terms.time_limit,
            submitted: job.submitted,
            memory: terms.memory.filter(|_| detail == Detail::Sizes),
            gres: if detail == Detail::Sizes { job.spec.needs.gres.clone() } else { Vec::new() },
        }));
    }
    listed
}

impl Heading {
    fn of(JobView { job, reason, .. }: &JobView) -> Self {
        Self {
            owner: job.owner.clone(),
            partitions: job.spec.partitions.clone(),
            account: job.terms.account.clone(),
            qos: job.terms.qos.clone(),
            reason: reason.clone(),
        }
    }

    fn covers(&self, JobView { job, reason, .. }: &JobView) -> bool {
        (&self.owner, &self.partitions, &self.account, &self.qos, &self.reason)
            == (&job.owner, &job.spec.partitions, &job.terms.account, &job.terms.qos, reason)
    }
}

/// Turns briefs into views again, in which all else is blank. Each part is written over the one before.
#[derive(Default)]
pub struct Outlines {
    views: Vec<JobView>,
    /// A large part comes in several frames, and its heading is not repeated.
    heading: Box<Heading>,
}

impl Outlines {
    /// The views that came whole, and the outlines of the others.
    pub fn read(&mut self, part: Vec<Listed>) -> (Vec<JobView>, &[JobView]) {
        let (mut whole, mut count) = (Vec::new(), 0);
        for listed in part {
            match listed {
                Listed::Whole(view) => whole.push(view),
                Listed::Heading(next) => self.heading = next,
                Listed::Brief(brief) => {
                    self.views.extend((count == self.views.len()).then(blank));
                    brief.write_over(&self.heading, &mut self.views[count]);
                    count += 1;
                }
            }
        }
        (whole, &self.views[..count])
    }
}

impl Brief {
    fn write_over(self, heading: &Heading, view: &mut JobView) {
        let is_same = heading.covers(view);
        let job = Arc::make_mut(&mut view.job);
        let (spec, terms) = (Arc::make_mut(&mut job.spec), &mut job.terms);
        (job.id, job.submitted, spec.name) = (self.id, self.submitted, self.name);
        (view.priority, view.nodes) = (self.priority, self.nodes);
        (terms.requested.cpus, terms.time_limit) = (self.cpus, self.time_limit);
        (terms.memory, spec.needs.gres) = (self.memory, self.gres);
        if !is_same {
            (job.owner, view.reason) = (heading.owner.clone(), heading.reason.clone());
            (terms.account, terms.qos) = (heading.account.clone(), heading.qos.clone());
            spec.partitions.clone_from(&heading.partitions);
        }
    }
}

fn blank() -> JobView {
    let job = Job {
        id: JobId(0),
        restarts: 0,
        array: None,
        owner: User::default(),
        spec: Arc::default(),
        terms: Terms::default(),
        payload: None,
        receipt: 0,
        submitted: Timestamp(0),
        eligible: None,
        begin: None,
        hold: None,
        pinned_priority: None,
        imposed: Vec::new(),
        dependency: Dependency::default(),
        phase: Phase::Pending,
    };
    JobView { job: Arc::new(job), priority: 0, reason: Name::default(), nodes: 0, planned: None }
}
