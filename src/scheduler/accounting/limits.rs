//! Checking jobs against limits. The partition's QOS comes first, then the job's, then its associations from the user
//! upwards; a limit that a QOS sets replaces the same limit further on.

use smallvec::SmallVec;

use super::books::Accounting;
use super::holding::{Holding, Who, counted_seconds};
use super::limit_hit::{Excess, LimitHit, Owner};
use super::meter::Meter;
use super::tally::{Holder, Tally};
use crate::model::accounts::*;
use crate::model::{Failure, FailureKind, Grant, Job, Name, Partition, TimeLimit, Timestamp, Tres};

/// A limit that applies to a job.
#[derive(Clone, Copy)]
struct Rule<'a> {
    source: Source<'a>,
    bound: &'a Bound,
    /// The bound's value, after `LimitFactor` or `Relative`.
    allowed: u64,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Qos(&'a Name, &'a Qos),
    Branch(usize),
}

/// The limits on one user's jobs under one account and QOS in one partition.
struct Rules<'a> {
    accounting: &'a Accounting,
    account: &'a Option<Name>,
    user: &'a Name,
    /// The job's own QOS.
    qos: Option<&'a Qos>,
    all: SmallVec<[Rule<'a>; 8]>,
}

/// What a job would take.
struct Consumption<'a> {
    tres: &'a Tres,
    /// Empty until it is placed.
    nodes: &'a [Grant],
    minutes: u64,
    usage_factor: f64,
}

impl Accounting {
    /// The longest time limit that `MaxWall` and `MaxTRESMins` leave the job.
    pub fn max_wall(&self, job: &Job, partition: &Partition) -> TimeLimit {
        let rules = Rules::of_job(self, job, partition);
        let minutes = rules.all.iter().find(|rule| rule.bound.limit == Limit::MaxWall).map(|rule| rule.allowed);
        let in_a_minute = rules.consumption(&job.terms.requested, TimeLimit::Seconds(60));
        let of_each_job = rules.all.iter().filter(|rule| rule.bound.limit == Limit::MaxMinutes);
        let minutes =
            of_each_job.filter_map(|rule| rule.allowed.checked_div(in_a_minute.of(rule))).chain(minutes).min();
        let seconds = minutes.and_then(|minutes| u32::try_from(minutes.max(1).saturating_mul(60)).ok());
        seconds.map_or(TimeLimit::Unlimited, TimeLimit::Seconds)
    }

    /// `replacing` is the job as it was before an update.
    pub fn check_submit(&self, job: &Job, partition: &Partition, replacing: Option<&Job>) -> Result<(), Failure> {
        let rules = Rules::of_job(self, job, partition);
        if rules.qos.is_some_and(|qos| qos.has(QosFlag::RequiresReservation)) && job.spec.reservation.is_none() {
            let why = format!("QOS {} is for jobs in a reservation: add --reservation", job.terms.qos);
            return Err(FailureKind::BadQos.because(why));
        }
        let denies = self.qos_in_force(&job.terms.qos, Some(partition)).any(|(_, qos)| qos.has(QosFlag::DenyOnLimit));
        let counted_in = replacing.map(|old| self.holders(&Who::of(old))).unwrap_or_default();
        let consumption = rules.consumption(&job.terms.requested, job.terms.time_limit);
        let excesses = rules.all.iter().filter_map(|rule| match rule.bound.limit.measure() {
            Measure::Submitted if counted_in.contains(&rules.holder(rule)) => None,
            Measure::Submitted => rules.excess(rule, rules.total(rule, |tally| tally.submitted), job.count()),
            Measure::Running | Measure::Accruing | Measure::Threshold => None,
            _ if denies => rules.excess(rule, 0, consumption.of(rule)),
            _ => None,
        });
        excesses.min_by_key(rank_at_submission).map_or(Ok(()), |excess| Err(LimitHit::from(excess).into_refusal()))
    }

    /// Whether the job may start now with `tres` for `time_limit`, if it is placed as well as can be.
    pub fn check_start(
        &self,
        job: &Job,
        partition: &Partition,
        tres: &Tres,
        time_limit: TimeLimit,
        now: Timestamp,
    ) -> Result<(), LimitHit> {
        self.check_placed(job, partition, (tres, &[]), time_limit, now)
    }

    /// The last word on a start: a node counts once against a limit, however many jobs share it.
    pub fn check_placed(
        &self,
        job: &Job,
        partition: &Partition,
        (tres, nodes): (&Tres, &[Grant]),
        time_limit: TimeLimit,
        now: Timestamp,
    ) -> Result<(), LimitHit> {
        self.check_standing(job, partition)?;
        if !self.config.accounting.enforce_limits {
            return Ok(());
        }
        let rules = Rules::of_job(self, job, partition);
        let consumption = Consumption { nodes, ..rules.consumption(tres, time_limit) };
        // Limits on jobs and time are reported before any on resources.
        let (by_resource, plain): (SmallVec<[&Rule; 8]>, SmallVec<[&Rule; 8]>) =
            rules.all.iter().partition(|rule| rule.bound.limit.measure().is_by_resource());
        let excess =
            plain.into_iter().chain(by_resource).find_map(|rule| rules.excess_at_start(rule, &consumption, now));
        excess.map_or(Ok(()), |excess| Err(excess.into()))
    }

    /// Whether a running job has used up a budget, and must end. With `safe`, a job that started may finish.
    pub fn exhausted(&self, job: &Job, now: Timestamp) -> bool {
        if !self.config.accounting.enforce_limits || self.config.accounting.enforce_safe {
            return false;
        }
        let Some(run) = job.active() else { return false };
        let Some(partition) = self.config.partition(&run.partition) else { return false };
        let rules = Rules::of_job(self, job, partition);
        let factor = rules.qos.map_or(1.0, |qos| qos.usage_factor);
        rules.all.iter().any(|rule| {
            let rate =
                factor * if rule.bound.resource.is_empty() { 1.0 } else { run.tres.get(&rule.bound.resource) as f64 };
            match rule.bound.limit {
                _ if rate == 0.0 => false,
                Limit::GrpMinutes | Limit::GrpWall => rules.minutes_used(rule, now) >= rule.allowed,
                Limit::MaxMinutes => rate * job.elapsed(now) as f64 / 60.0 > rule.allowed as f64,
                _ => false,
            }
        })
    }

    /// False under `NoReserve`, or below `MinPrioThreshold`.
    pub fn may_reserve(&self, job: &Job, partition: &Partition, priority: u32) -> bool {
        let too_low = |rule: &Rule| rule.bound.limit == Limit::MinPriority && u64::from(priority) < rule.allowed;
        !self.qos_has(&job.terms.qos, QosFlag::NoReserve)
            && !Rules::of_job(self, job, partition).all.iter().any(too_low)
    }

    /// Whether one more such job may age. `None` if there is no limit on that.
    pub(super) fn accrual_room(&self, who: &Who) -> Option<bool> {
        let partition = self.config.partition(who.partitions.first()?).filter(|_| !self.weights.accrue_always)?;
        let rules = Rules::new(self, &who.account, &who.user, &who.qos, partition);
        let on_accrual = rules.all.iter().filter(|rule| rule.bound.limit.measure() == Measure::Accruing);
        on_accrual.map(|rule| rules.total(rule, |tally| tally.accruing) < rule.allowed).reduce(|all, each| all && each)
    }
}

impl Consumption<'_> {
    fn nodes_shared_with(&self, tally: &Tally) -> u64 {
        let shared = self.nodes.iter().filter(|grant| tally.nodes.contains_key(&grant.node));
        (if self.nodes.is_empty() { tally.nodes.len() } else { shared.count() }) as u64
    }

    /// How much the job counts against a rule.
    fn of(&self, rule: &Rule) -> u64 {
        let held = self.tres.get(&rule.bound.resource);
        match rule.bound.limit.measure() {
            Measure::Running | Measure::Submitted | Measure::Accruing => 1,
            Measure::Wall => self.minutes,
            Measure::Held | Measure::Least | Measure::Threshold => held,
            Measure::HeldPerNode => held.div_ceil(self.tres.nodes.max(1)),
            Measure::Minutes | Measure::RunMinutes => {
                (held as f64 * self.minutes as f64 * self.usage_factor).ceil() as u64
            }
        }
    }
}

/// Which of several broken limits a refusal names. Slurm's order here is not that of its pending reasons.
fn rank_at_submission(excess: &Excess) -> (bool, usize) {
    use Limit::*;
    let is_association = matches!(excess.owner, Owner::Association(_));
    let order: &[Limit] = if is_association {
        &[GrpTres, GrpSubmit, GrpWall, MaxTres, MaxPerNode, MaxSubmit]
    } else {
        &[AccountTres, UserTres, GrpTres, GrpSubmit, MaxMinutes, GrpMinutes, GrpRunMinutes, MaxWall, GrpWall, MaxTres]
    };
    (is_association, order.iter().position(|limit| *limit == excess.bound.limit).unwrap_or(order.len()))
}

/// Whether a QOS's limits replace `bound` on an association or, if not `is_association`, on another QOS.
fn replaces(qos: &Qos, bound: &Bound, is_association: bool) -> bool {
    let per_account = match bound.limit {
        Limit::MaxJobs if is_association => Limit::AccountJobs,
        Limit::MaxSubmit if is_association => Limit::AccountSubmit,
        limit => limit,
    };
    qos.limits
        .iter()
        .any(|own| (own.limit == bound.limit || own.limit == per_account) && own.resource == bound.resource)
}

impl<'a> Rules<'a> {
    fn of_job(accounting: &'a Accounting, job: &'a Job, partition: &'a Partition) -> Self {
        Self::new(accounting, &job.terms.account, &job.owner.name, &job.terms.qos, partition)
    }

    fn new(
        accounting: &'a Accounting,
        account: &'a Option<Name>,
        user: &'a Name,
        qos: &str,
        partition: &'a Partition,
    ) -> Self {
        let tree = &*accounting.tree;
        let mut rules = Self { accounting, account, user, qos: tree.qos.get(qos), all: SmallVec::new() };
        if !accounting.config.accounting.enforce_limits {
            return rules;
        }
        let in_force: SmallVec<[_; 2]> = accounting.qos_in_force(qos, Some(partition)).collect();
        for (position, &(name, qos)) in in_force.iter().enumerate() {
            let stands = |bound: &&Bound| !in_force[..position].iter().any(|(_, first)| replaces(first, bound, false));
            let is_partitions = partition.qos.as_ref() == Some(name);
            let whole = if is_partitions {
                accounting.capacity.partition(&partition.name)
            } else {
                &accounting.capacity.cluster
            };
            rules.all.extend(qos.limits.iter().filter(stands).map(|bound| {
                let is_relative =
                    qos.has(QosFlag::Relative) && matches!(bound.limit.measure(), Measure::Held | Measure::Least);
                let allowed = if is_relative {
                    whole.get(&bound.resource).saturating_mul(bound.value) / 100
                } else {
                    bound.value
                };
                Rule { source: Source::Qos(name, qos), bound, allowed }
            }));
        }
        let factor = in_force.iter().find_map(|(_, qos)| qos.limit_factor);
        for branch in tree.upwards(tree.association(account.as_ref(), user, &partition.name)) {
            let stands = |bound: &&Bound| !in_force.iter().any(|(_, qos)| replaces(qos, bound, true));
            rules.all.extend(tree.enforced[branch].iter().filter(stands).map(|bound| {
                let factor = factor.filter(|_| bound.limit.measure().is_by_resource());
                let allowed = factor.map_or(bound.value, |factor| (bound.value as f64 * factor) as u64);
                Rule { source: Source::Branch(branch), bound, allowed }
            }));
        }
        rules
    }

    fn consumption(&self, tres: &'a Tres, time_limit: TimeLimit) -> Consumption<'a> {
        let minutes = counted_seconds(time_limit).unsigned_abs().div_ceil(60);
        Consumption { tres, nodes: &[], minutes, usage_factor: self.qos.map_or(1.0, |qos| qos.usage_factor) }
    }

    fn holder(&self, rule: &Rule) -> Holder {
        match rule.source {
            Source::Qos(_, qos) => Holder::in_qos(qos, rule.bound.limit.scope(), self.account, self.user),
            Source::Branch(branch) => Holder::Branch(branch),
        }
    }

    fn total(&self, rule: &Rule, figure: impl FnOnce(&Tally) -> u64) -> u64 {
        self.accounting.tallies.totals.get(&self.holder(rule)).map_or(0, |tally| figure(tally))
    }

    fn minutes_used(&self, rule: &Rule, now: Timestamp) -> u64 {
        let meter: Option<&Meter> = match rule.source {
            Source::Qos(name, _) => self.accounting.ledger.get(&Spender::Qos(name.clone())),
            Source::Branch(branch) => self.accounting.tallies.budgets.get(&branch).map(|meter| &**meter),
        };
        let resource = if rule.bound.limit == Limit::GrpWall { WALL } else { &rule.bound.resource };
        meter.map_or(0, |meter| (meter.decayed(now, |amounts| amounts.get(resource).counted) / 60.0) as u64)
    }

    fn minutes_left(&self, rule: &Rule, now: Timestamp) -> u64 {
        let resource = if rule.bound.limit == Limit::GrpWall { WALL } else { &rule.bound.resource };
        let left = |job: &Holding| job.rate.get(resource).counted * job.seconds_left(now) as f64;
        self.total(rule, |tally| (tally.running.values().map(|job| left(job)).sum::<f64>() / 60.0).ceil() as u64)
    }

    fn excess_at_start(&self, rule: &Rule, consumption: &Consumption, now: Timestamp) -> Option<Excess> {
        let (limit, wanted) = (rule.bound.limit, consumption.of(rule));
        match limit.measure() {
            Measure::Submitted | Measure::Accruing | Measure::Threshold => None,
            _ if limit.scope() == Scope::Job => self.excess(rule, 0, wanted),
            Measure::Running => self.excess(rule, self.total(rule, |tally| tally.running.len() as u64), wanted),
            Measure::RunMinutes => self.excess(rule, self.minutes_left(rule, now), wanted),
            Measure::Wall | Measure::Minutes if self.accounting.config.accounting.enforce_safe => {
                self.excess(rule, self.minutes_used(rule, now).saturating_add(self.minutes_left(rule, now)), wanted)
            }
            Measure::Wall | Measure::Minutes => self.excess(rule, self.minutes_used(rule, now), wanted.min(1)),
            _ if rule.bound.resource == "node" => {
                let shared = self.total(rule, |tally| consumption.nodes_shared_with(tally));
                self.excess(rule, self.total(rule, |tally| tally.held("node")), wanted.saturating_sub(shared))
            }
            _ => self.excess(rule, self.total(rule, |tally| tally.held(&rule.bound.resource)), wanted),
        }
    }

    fn excess(&self, rule: &Rule, used: u64, wanted: u64) -> Option<Excess> {
        let is_past = match rule.bound.limit.measure() {
            Measure::Least => wanted < rule.allowed,
            _ => wanted > 0 && used.saturating_add(wanted) > rule.allowed,
        };
        is_past.then(|| {
            let owner = match rule.source {
                Source::Qos(name, _) => Owner::Qos(name.clone()),
                Source::Branch(branch) => Owner::Association(self.accounting.tree.branches[branch].key.clone()),
            };
            Excess { owner, bound: Bound { value: rule.allowed, ..rule.bound.clone() }, used, wanted }
        })
    }
}
