//! A wait in a sentence, and what to do about it.

use crate::model::text::{duration, hostlist, size};
use crate::model::{
    Caller, Clause, Condition, Hold, Job, JobId, JobRef, Parent, Progress, Restriction, TimeLimit, Timestamp,
};
use crate::scheduler::jobs::Wait;
use crate::scheduler::rules::LONGEST_BACK_OFF;
use crate::scheduler::state::State;

impl State {
    /// What a pending job waits for. It names no other user, and is cheap enough for every row of a list.
    pub fn headline(&self, caller: &Caller, job: &Job, now: Timestamp) -> String {
        let partition = job.partitions().join(" or ");
        match self.wait(job, now) {
            Wait::Held(Hold::User) => "it is held by its owner".into(),
            Wait::Held(Hold::Admin) => "it is held by an administrator".into(),
            Wait::Held(Hold::Requeued | Hold::SpecialExit) => {
                "it was requeued, and is held until it is released".into()
            }
            Wait::Held(Hold::LaunchFailed) => "it could not be launched, and is held until it is released".into(),
            Wait::Held(Hold::ReservationDeleted) => {
                "its reservation is gone, and it is held until it is released".into()
            }
            Wait::Dependency => format!("it waits for {}", clauses(job, |each| each.progress != Progress::Failed, now)),
            Wait::DependencyNeverSatisfied => {
                format!(
                    "it waits for {}, which can no longer happen",
                    clauses(job, |each| each.progress == Progress::Failed, now)
                )
            }
            Wait::Begin(begin) if job.put_off_until() == Some(begin) => {
                format!("an administrator has put it off for another {}", duration::short(begin - now))
            }
            Wait::Begin(begin) if job.restarts > 1 && begin - job.submitted <= LONGEST_BACK_OFF => {
                let pause = duration::short(begin - now);
                format!("it has been requeued {} times, and pauses for another {pause}", job.restarts)
            }
            Wait::Begin(begin) => {
                format!("it was asked to begin no sooner than {} from now", duration::short(begin - now))
            }
            Wait::Throttle => {
                let most = job.array.as_ref().and_then(|array| array.throttle).unwrap_or(0);
                format!("its array may run {most} tasks at a time, and does")
            }
            Wait::PartitionGone => format!("partition {partition} no longer exists"),
            Wait::PartitionDown => format!("partition {partition} is down"),
            Wait::PartitionInactive => format!("partition {partition} is inactive"),
            Wait::PartitionTime { most } => {
                let text = |limit: TimeLimit| limit.seconds().map_or("no limit".into(), duration::short);
                format!("it asks for {}, and partition {partition} allows {}", text(job.terms.time_limit), text(most))
            }
            Wait::PartitionNodes { least, most } => {
                let range = most.map_or(format!("at least {least}"), |most| format!("{} to {most}", least.max(1)));
                format!("it asks for {} nodes, and partition {partition} allows {range}", job.terms.requested.nodes)
            }
            Wait::PartitionMemory { most_mb } => format!(
                "it asks for more than the {} of memory on each node that partition {partition} allows",
                size::format_mb(most_mb)
            ),
            Wait::Reservation { begins: Some(start) } => {
                format!("its reservation begins in {}", duration::short(start - now))
            }
            Wait::Reservation { begins: None } => "its reservation no longer exists".into(),
            Wait::Limit(hit) => format!("a limit holds it: {hit}"),
            Wait::NodesUnavailable(nodes) if nodes.is_empty() => {
                self.never_fits(job).unwrap_or_else(|| format!("no nodes of partition {partition} can run it"))
            }
            Wait::NodesUnavailable(_) if !self.may_see_nodes(caller) => {
                "it needs nodes that are down or drained".into()
            }
            Wait::NodesUnavailable(nodes) if nodes.iter().all(|name| self.is_in_service(name)) => {
                format!("it needs GPUs of {} that are out of service", hostlist::fold(nodes))
            }
            Wait::NodesUnavailable(nodes) => {
                format!("it needs some of {}, which are down or drained", hostlist::fold(nodes))
            }
            Wait::NodesReserved { reservation, maintenance } => {
                let purpose = if maintenance { " for maintenance" } else { "" };
                let name = self.name_for(caller, &reservation);
                let which = name.map_or("a reservation".into(), |name| format!("the reservation {name}"));
                format!("it would run into {which}, which takes its nodes{purpose}")
            }
            Wait::License(name) => format!("running jobs and reservations leave too few of the licence {name}"),
            Wait::LicenseGone(name) => format!("it asks for more of the licence {name} than the cluster now has"),
            Wait::Component(label, cause) => {
                format!("it starts only together with {label}, which waits for {}", cause.reason())
            }
            Wait::ComponentsClash => {
                "each of its components needs nodes and licences of its own, and there are too few".into()
            }
            Wait::Resources | Wait::Priority if self.switch_wait(job).is_some_and(|(_, until)| until > now) => {
                let (most, until) = self.switch_wait(job).unwrap_or_default();
                let left = duration::short(until - now);
                format!("it waits for room under at most {most} of the leaf switches, and in {left} for any room")
            }
            Wait::Resources if job.component().is_some() => {
                format!("job {} is next, and waits for room for all its components at once", job.family())
            }
            Wait::Resources => format!("it is next in partition {partition}, and waits for room"),
            Wait::Priority => {
                format!("jobs ahead of it in partition {partition} wait too, and it cannot start without delaying them")
            }
        }
    }

    fn is_in_service(&self, node: &str) -> bool {
        self.topology.find(node).is_some_and(|index| self.nodes[index].is_in_service())
    }

    pub fn advice(&self, caller: &Caller, job: &Job, wait: &Wait) -> Vec<String> {
        let id = job.id;
        let only_an_administrator = || vec!["An administrator has set that, and only one can change it.".to_owned()];
        match wait {
            Wait::Held(hold) if *hold == Hold::Admin || job.imposed.contains(&Restriction::Hold) => {
                vec![format!("An administrator can let it go with `scontrol release {id}`.")]
            }
            Wait::Component(label, _) => vec![format!("`rota why {label}` says more.")],
            Wait::Held(_) => vec![format!("`scontrol release {id}` lets it go.")],
            Wait::Begin(begin) if job.put_off_until() == Some(*begin) => only_an_administrator(),
            Wait::Throttle if job.imposed.iter().any(|each| matches!(each, Restriction::Throttle(_))) => {
                only_an_administrator()
            }
            Wait::LicenseGone(_) => vec![format!("`scontrol update job {id} Licenses=...` has it ask for others.")],
            Wait::Begin(_) => vec![format!("`scontrol update job {id} StartTime=now` lets it go sooner.")],
            Wait::Throttle => vec![format!("`scontrol update job {} ArrayTaskThrottle=N` changes that.", job.family())],
            Wait::PartitionGone => vec![format!("`scontrol update job {id} Partition=NAME` moves it.")],
            Wait::Dependency => self
                .doomed_ancestor(job)
                .filter(|root| self.may_see(caller, root))
                .map(|root| format!("That will not happen either: `rota why {}` says why.", root.id))
                .into_iter()
                .collect(),
            Wait::DependencyNeverSatisfied => {
                let chain = self.chain_from(job).iter().map(ToString::to_string).collect::<Vec<_>>();
                let whom = if chain.len() > 1 { "it and the jobs that wait behind it" } else { "it" };
                vec![
                    format!("`scontrol update job {id} Dependency=` lets it run anyway."),
                    format!("`scancel {}` cancels {whom}.", chain.join(" ")),
                ]
            }
            _ => Vec::new(),
        }
    }

    /// A job further up the chain of dependencies that will never start.
    fn doomed_ancestor<'a>(&'a self, job: &'a Job) -> Option<&'a Job> {
        let (mut seen, mut ahead) = (foldhash::HashSet::default(), vec![job]);
        while let Some(job) = ahead.pop() {
            if job.dependency.is_hopeless() {
                return Some(job);
            }
            let parents = job.dependency.clauses.iter().filter_map(|clause| self.job(clause.condition.parent()?.job));
            ahead
                .extend(parents.filter(|parent| !job.dependency.any && seen.insert(parent.id)).map(|parent| &**parent));
        }
        None
    }

    /// The job, and its owner's jobs that wait on it however indirectly. Parents are submitted before their children.
    fn chain_from(&self, job: &Job) -> Vec<JobId> {
        let mut chain = std::collections::BTreeSet::from([job.id]);
        for other in self.jobs().filter(|other| other.owner.uid == job.owner.uid) {
            if other
                .dependency
                .clauses
                .iter()
                .filter_map(|clause| clause.condition.parent())
                .any(|each| chain.contains(&each.job))
            {
                chain.insert(other.id);
            }
        }
        chain.into_iter().collect()
    }
}

fn clauses(job: &Job, wanted: impl Fn(&&Clause) -> bool, now: Timestamp) -> String {
    const NAMED: usize = 5;
    let name = |parent: Parent| JobRef::from(parent);
    let describe = |clause: &Clause| match (clause.condition, clause.progress) {
        (Condition::After(parent, _), Progress::Due(time)) => {
            format!("{} more to pass since job {} started", duration::short(time - now), name(parent))
        }
        (Condition::After(parent, _), _) => format!("job {} to start", name(parent)),
        (Condition::AfterAny(parent), _) => format!("job {} to end", name(parent)),
        (Condition::AfterOk(parent), _) => format!("job {} to succeed", name(parent)),
        (Condition::AfterNotOk(parent), _) => format!("job {} to fail", name(parent)),
        (Condition::AfterCorresponding(parent), _) => format!("the same task of job {} to succeed", name(parent)),
        (Condition::Singleton, _) => "its owner's earlier jobs of the same name to end".into(),
    };
    let all = || job.dependency.clauses.iter().filter(&wanted);
    let mut parts: Vec<_> = all().take(NAMED).map(describe).collect();
    parts.extend(all().nth(NAMED).map(|_| format!("{} more", all().count() - NAMED)));
    parts.join(if job.dependency.any { " or " } else { " and " })
}
