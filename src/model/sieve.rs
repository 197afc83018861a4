//! Telling the jobs that a filter matches, in a time that hardly grows with the filter.

use super::edits::JobFilter;
use super::{Job, JobId, JobRef, Name};

/// A filter whose lists are sorted, and whose references are merged.
pub struct Sieve {
    filter: JobFilter,
    uids: Vec<u32>,
    gids: Vec<u32>,
}

impl Sieve {
    pub fn new(mut filter: JobFilter) -> Self {
        filter.jobs = JobRef::merge(filter.jobs);
        let JobFilter {
            users, groups, names, partitions, accounts, qos, reservations, wckeys, licenses, nodes, ..
        } = &mut filter;
        for list in [users, groups, names, partitions, accounts, qos, reservations, wckeys, licenses, nodes] {
            list.sort_unstable();
        }
        filter.states.sort_unstable();
        filter.states.dedup();
        let [uids, gids] = [&filter.users, &filter.groups].map(|names| {
            let mut ids: Vec<u32> = names.iter().filter_map(|name| name.parse().ok()).collect();
            ids.sort_unstable();
            ids
        });
        Self { filter, uids, gids }
    }

    pub fn accepts(&self, job: &Job) -> bool {
        (self.states.is_empty() || self.states.contains(&job.state())) && self.accepts_in_any_state(job)
    }

    pub fn accepts_in_any_state(&self, job: &Job) -> bool {
        fn shares<'a>(wanted: &[Name], held: impl IntoIterator<Item = &'a Name>) -> bool {
            wanted.is_empty() || held.into_iter().any(|name| wanted.binary_search(name).is_ok())
        }
        let is_named_as =
            |id: JobId| self.jobs.binary_search_by_key(&id, |each| each.id).is_ok_and(|at| self.jobs[at].touches(job));
        let (spec, owner) = (&job.spec, &job.owner);
        (self.jobs.is_empty() || is_named_as(job.id) || is_named_as(job.family()))
            && (shares(&self.users, [&owner.name]) || self.uids.binary_search(&owner.uid).is_ok())
            && (shares(&self.groups, [&owner.group]) || self.gids.binary_search(&owner.gid).is_ok())
            && shares(&self.names, [&spec.name])
            && shares(&self.partitions, job.partitions())
            && shares(&self.accounts, &job.terms.account)
            && shares(&self.qos, [&job.terms.qos])
            && shares(&self.reservations, &spec.reservation)
            && shares(&self.wckeys, &spec.wckey)
            && shares(&self.licenses, spec.needs.licenses.iter().map(|(name, _)| name))
            && shares(&self.nodes, job.run().iter().flat_map(|run| &run.nodes).map(|grant| &grant.node))
    }
}

impl std::ops::Deref for Sieve {
    type Target = JobFilter;

    fn deref(&self) -> &JobFilter {
        &self.filter
    }
}
