//! What a script reads and cannot change: the job that is being updated, and the partitions.

use super::values::Datum::{self, Integer};
use super::values::{INFINITE, NO_VAL};
use super::{Description, fields};
use crate::model::edits::NewJob;
use crate::model::text::{hostlist, tres};
use crate::model::{Job, JobState, Memory, Name, Oversubscribe, Partition, PartitionState};

type OfJob = fn(&Job) -> Datum;

/// Those of `job_rec` that `job_desc` lacks. `priority` apart, it has all of those too.
#[rustfmt::skip]
pub const OF_JOB: &[(&str, OfJob)] = &[
    ("job_id", |job| Integer(job.id.0.into())),
    ("job_state", |job| Datum::count(JobState::ALL.iter().position(|it| *it == job.recorded_state()).map(|code| code as i64), 0)),
    ("array_job_id", |job| Datum::count(job.array.as_ref().map(|array| array.id.0), 0)),
    ("array_task_id", |job| Datum::count(job.task(), NO_VAL)),
    ("array_task_cnt", |job| Integer(job.waiting_tasks().map_or(0, |tasks| tasks.len() as i64))),
    ("het_job_id", |job| Datum::count(job.component().map(|it| it.leader.0), 0)),
    ("het_job_offset", |job| Datum::count(job.component().map(|it| it.offset), 0)),
    ("submit_time", |job| Integer(job.submitted.0)),
    ("start_time", |job| Datum::count(job.run().map(|run| run.started.0), 0)),
    ("end_time", |job| Datum::count(job.run().zip(job.terms.time_limit.seconds()).map(|(run, limit)| run.started.0 + limit), 0)),
    ("restart_cnt", |job| Integer(job.restarts.into())),
    ("direct_set_prio", |job| Integer((job.pinned_priority.is_some() || job.hold.is_some()).into())),
    ("resv_name", |job| Datum::name(job.spec.reservation.as_ref())),
    ("nodes", |job| Datum::text(job.run().map(|run| hostlist::fold(run.nodes.iter().map(|grant| &grant.node))))),
    ("total_cpus", |job| Integer(job.run().map_or(&job.terms.requested, |run| &run.tres).cpus as i64)),
    ("total_nodes", |job| Integer(job.run().map_or(0, |run| run.nodes.len() as i64))),
    ("tres_req_str", |job| Datum::text(Some(tres::format(&job.terms.requested)))),
    ("tres_alloc_str", |job| Datum::text(job.run().map(|run| tres::format(&run.tres)))),
];

/// A job's record, with its blanks filled as the job has them.
pub struct Record {
    job: std::sync::Arc<Job>,
    description: Description,
}

impl Record {
    pub fn new(job: std::sync::Arc<Job>, priority: u32) -> Self {
        let (mut spec, terms) = ((*job.spec).clone(), &job.terms);
        (spec.account, spec.qos, spec.time_limit) =
            (terms.account.clone(), Some(terms.qos.clone()), Some(terms.time_limit));
        (spec.partitions, spec.requeue, spec.needs.memory) =
            (job.partitions().into(), Some(terms.requeue), terms.memory);
        let (begin, dependency) = (job.begin, job.dependency.clone());
        let new = NewJob { spec, begin, dependency, priority: Some(priority), ..NewJob::default() };
        Self { description: Description { job: new, user: (*job.owner).clone(), ..Description::default() }, job }
    }

    pub fn read(&self, name: &str) -> Option<Datum> {
        let own = OF_JOB.iter().find(|(own, _)| *own == name).map(|(_, read)| read(&self.job));
        own.or_else(|| Some((fields::find(name)?.read)(&self.description)))
    }
}

type OfPartition = fn(&Partition) -> Datum;

#[rustfmt::skip]
pub const OF_PARTITION: &[(&str, OfPartition)] = &[
    ("name", |it| Datum::name(Some(&it.name))),
    ("nodes", |it| Datum::text(Some(hostlist::fold(&it.nodes)))),
    ("total_nodes", |it| Integer(it.nodes.len() as i64)),
    ("flag_default", |it| Integer(it.is_default.into())),
    ("flags", |it| Integer(i64::from(it.is_default) | i64::from(it.hidden) << 1 | i64::from(it.disable_root_jobs) << 2
        | i64::from(it.root_only) << 3 | i64::from(it.requires_reservation) << 4 | i64::from(it.least_loaded) << 5
        | i64::from(it.exclusive_user) << 6)),
    ("max_time", |it| Datum::minutes(Some(it.max_time))),
    ("default_time", |it| Datum::minutes(it.default_time)),
    ("min_nodes", |it| Integer(it.min_nodes.into())),
    ("min_nodes_orig", |it| Integer(it.min_nodes.into())),
    ("max_nodes", |it| Datum::count(it.max_nodes, INFINITE)),
    ("max_nodes_orig", |it| Datum::count(it.max_nodes, INFINITE)),
    ("max_cpus_per_node", |it| Datum::count(it.max_cpus_per_node, INFINITE)),
    ("def_mem_per_cpu", |it| if let Some(Memory::PerCpu(mb)) = it.default_memory { Integer(mb as i64) } else { Datum::Nil }),
    ("def_mem_per_node", |it| if let Some(Memory::PerNode(mb)) = it.default_memory { Integer(mb as i64) } else { Datum::Nil }),
    ("max_mem_per_cpu", |it| if let Some(Memory::PerCpu(mb)) = it.max_memory { Integer(mb as i64) } else { Datum::Nil }),
    ("max_mem_per_node", |it| if let Some(Memory::PerNode(mb)) = it.max_memory { Integer(mb as i64) } else { Datum::Nil }),
    ("max_share", share),
    ("max_oversubscribe", share),
    ("priority_job_factor", |it| Integer(it.priority_job_factor.into())),
    ("priority_tier", |it| Integer(it.priority_tier.into())),
    ("qos", |it| Datum::name(it.qos.as_ref())),
    ("alternate", |it| Datum::name(it.alternate.as_ref())),
    ("allow_accounts", |it| list(&it.allow_accounts)),
    ("allow_alloc_nodes", |it| list(&it.submit_hosts)),
    ("allow_groups", |it| list(&it.allow_groups)),
    ("allow_qos", |it| list(&it.allow_qos)),
    ("deny_accounts", |it| list(&it.deny_accounts)),
    ("deny_qos", |it| list(&it.deny_qos)),
    ("billing_weights_str", |it| Datum::name(it.billing.as_ref().map(|weights| &weights.text))),
    ("state_up", |it| Integer(match it.state {
        PartitionState::Inactive => 0,
        PartitionState::Down => 1,
        PartitionState::Drain => 2,
        PartitionState::Up => 3,
    })),
];

fn list(names: &[Name]) -> Datum {
    Datum::text(Some(names.join(",")))
}

fn share(partition: &Partition) -> Datum {
    const FORCED: i64 = 0x8000;
    Integer(match partition.oversubscribe {
        Oversubscribe::Exclusive => 0,
        Oversubscribe::No => 1,
        Oversubscribe::Yes(jobs) => jobs.into(),
        Oversubscribe::Force(jobs) => FORCED | i64::from(jobs),
    })
}
