//! History is read before a command enters the loop, and jobs go on ending meanwhile.
//!
//! So the reader first takes a lease. While it holds that, the engine keeps every attempt that ends, and adds those to
//! what was read. However long the read takes, and however busy the array, it need not be repeated.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;

use crate::model::{BlobId, Condition, Dependency, Job, JobRef, Parent};
use crate::scheduler::State;

/// The number of a commit that the store is known to hold.
#[derive(Clone, Debug, Default)]
pub struct Lease(Arc<u64>);

#[derive(Debug)]
pub struct History {
    /// Taken before `jobs` were read.
    pub lease: Lease,
    pub references: Vec<JobRef>,
    /// Every ended attempt of the records that `references` touch.
    pub jobs: Vec<Job>,
}

impl History {
    fn covers(&self, wanted: &[JobRef]) -> bool {
        let fetched = JobRef::merge(self.references.iter().cloned());
        wanted.iter().all(|wanted| {
            let Ok(position) = fetched.binary_search_by_key(&wanted.id, |fetched| fetched.id) else { return false };
            match (&wanted.tasks, &fetched[position].tasks) {
                (_, None) => true,
                (None, Some(_)) => false,
                (Some(wanted), Some(fetched)) => wanted.without(fetched).is_empty(),
            }
        })
    }
}

/// The parents, each once. Tasks stay apart, since the store finds one task without reading the rest of its array.
pub fn dependency_references<'a>(dependencies: impl IntoIterator<Item = &'a Dependency>) -> Vec<JobRef> {
    let mut parents = Vec::new();
    for clause in dependencies.into_iter().flat_map(|dependency| &dependency.clauses) {
        match clause.condition {
            // The child is split up by every task of the array that has ended.
            Condition::AfterCorresponding(parent) => parents.push(Parent { task: None, ..parent }),
            condition => parents.extend(condition.parent()),
        }
    }
    parents.sort_unstable_by_key(|parent| (parent.job, parent.task));
    parents.dedup_by(|later, earlier| later == earlier || (later.job == earlier.job && earlier.task.is_none()));
    parents.into_iter().map(JobRef::from).collect()
}

/// Whether a part of this parent may have ended. The queue tells all about one job or task that is still in it.
pub fn needs_history(state: &State, parent: &JobRef) -> bool {
    match state.named(parent).next() {
        None => true,
        Some(job) => parent.tasks.is_none() && job.has_relatives() && job.family() == parent.id,
    }
}

/// The attempts that one commit ends.
struct Ends {
    /// The last lease whose holder may not have read them.
    lease: Lease,
    jobs: Vec<Arc<Job>>,
}

#[derive(Default)]
pub struct RecentEnds {
    /// The oldest first.
    commits: VecDeque<Ends>,
    current: Lease,
    /// Leases before this one are from before a recovery.
    first_lease: u64,
}

impl RecentEnds {
    pub fn after(commit: u64) -> Self {
        Self { commits: VecDeque::new(), current: Lease(Arc::new(commit)), first_lease: commit }
    }

    pub fn lease(&self) -> Lease {
        self.current.clone()
    }

    pub fn honours(&self, lease: &Lease) -> bool {
        *lease.0 >= self.first_lease
    }

    /// Notes the ends of a commit that is about to be stored.
    pub fn record(&mut self, ended: &[Arc<Job>]) {
        if !ended.is_empty() {
            self.commits.push_back(Ends { lease: self.lease(), jobs: ended.to_vec() });
        }
    }

    pub fn stored(&mut self, commit: u64) {
        // Until a job ends, the old lease is as good as a new one.
        if self.commits.back().is_some_and(|ends| ends.lease.0 == self.current.0) {
            self.current = Lease(Arc::new(commit));
        }
    }

    /// Forgets the ends that no holder of a lease can have missed.
    pub fn trim(&mut self) {
        while self.commits.front().is_some_and(|ends| Arc::strong_count(&ends.lease.0) == 1) {
            self.commits.pop_front();
        }
    }

    fn since(&self, lease: &Lease) -> impl Iterator<Item = &Arc<Job>> {
        let first = self.commits.partition_point(|ends| ends.lease.0 < lease.0);
        self.commits.range(first..).flat_map(|ends| &ends.jobs)
    }

    /// What history has on `wanted` as of the last pass. `None` if that cannot be told from what was fetched.
    pub fn complete(&self, fetched: Option<History>, wanted: &[JobRef]) -> Option<Vec<Job>> {
        if wanted.is_empty() {
            return Some(Vec::new());
        }
        let History { lease, mut jobs, .. } =
            fetched.filter(|fetched| self.honours(&fetched.lease) && fetched.covers(wanted))?;
        let ids: HashSet<_> = wanted.iter().map(|reference| reference.id).collect();
        for job in self.since(&lease) {
            if ids.contains(&job.id) || ids.contains(&job.family()) {
                jobs.push(Job::clone(job));
            }
        }
        Some(jobs)
    }

    /// Leaves out the blobs of live jobs, and those of jobs that have ended since the list was made.
    pub fn still_unused(&self, lists: &[(Lease, Vec<BlobId>)], state: &State) -> Vec<BlobId> {
        let mut all = Vec::new();
        for (lease, ids) in lists {
            let mut unused: HashSet<_> = ids.iter().copied().collect();
            for payload in state.jobs().chain(self.since(lease)).filter_map(|job| job.payload.as_deref()) {
                unused.remove(&payload.script);
                unused.remove(&payload.context);
            }
            all.extend(ids.iter().filter(|id| unused.contains(id)));
        }
        all
    }
}
