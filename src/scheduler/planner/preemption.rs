//! Who may preempt whom, and the least that makes room.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Booking;
use super::placement::{Offer, Placement, Score, place};
use super::search::{Fate, Search};
use crate::config::PreemptType;
use crate::model::{Job, JobId, Partition, PreemptMode, Seconds, Timestamp};
use crate::scheduler::State;
use crate::scheduler::tenancy::Tenant;
use crate::scheduler::timeline::{Amounts, Span, covers};
use crate::scheduler::topology::CPU;

impl State {
    /// What would be done to the job to make room; `None` if it cannot be preempted.
    pub fn preempt_mode(&self, job: &Job, partition: &Partition) -> Option<PreemptMode> {
        let own = match self.config.scheduling.preempt_type {
            PreemptType::None => return None,
            PreemptType::PartitionTier => partition.preempt_mode,
            PreemptType::Qos => self.accounting.preemption(&job.terms.qos).mode,
        };
        Some(own.unwrap_or(self.config.scheduling.preempt_mode)).filter(|&mode| mode != PreemptMode::Off)
    }

    /// Whether `job`, in `partition`, stands above `other` in the order of preemption.
    pub fn outranks(&self, job: &Job, partition: &Partition, other: &Job) -> bool {
        match self.config.scheduling.preempt_type {
            PreemptType::None => false,
            PreemptType::PartitionTier => {
                self.partitions_of(other).all(|its| its.priority_tier < partition.priority_tier)
            }
            PreemptType::Qos => self.accounting.may_preempt(&job.terms.qos, &other.terms.qos),
        }
    }

    pub fn grace_time(&self, job: &Job) -> Seconds {
        match self.config.scheduling.preempt_type {
            PreemptType::Qos => self.accounting.preemption(&job.terms.qos).grace_time,
            _ => self.partitions_of(job).next().map_or(0, |partition| partition.grace_time),
        }
    }

    /// Until then a running job is neither requeued nor cancelled to make room.
    pub fn exempt_until(&self, job: &Job) -> Option<Timestamp> {
        let settings = &self.config.scheduling;
        let run = job.active().filter(|_| settings.preempt_type != PreemptType::None)?;
        Some(
            run.started
                + self.accounting.preemption(&job.terms.qos).exempt_time.unwrap_or(settings.preempt_exempt_time),
        )
    }

    /// How much it would cost to lose the job. The dearest are spared first.
    fn worth(&self, tenant: &Tenant) -> Worth {
        let (job, run) = (&tenant.job, tenant.run());
        let rank = match self.config.scheduling.preempt_type {
            PreemptType::Qos => self.accounting.preemption(&job.terms.qos).priority,
            _ => self.partitions_of(job).next().map_or(0, |partition| partition.priority_tier),
        };
        let is_leaving = run.stop.is_some() || run.preemption.is_some();
        Worth { stays: !is_leaving, rank, cpus: run.tres.cpus, age: Reverse(run.serial) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Worth {
    stays: bool,
    rank: u32,
    cpus: u64,
    age: Reverse<u64>,
}

/// The jobs that have to give way, and how. Some may be on their way out already.
pub type Victims = BTreeMap<JobId, Fate>;

impl Search<'_> {
    /// Where the job could start if jobs below it gave way, and the fewest that have to. Their bookings give way too.
    pub fn make_room(&self, bookings: &[Booking]) -> Option<(Placement, Victims)> {
        let (state, demand) = (self.nodes.state, self.nodes.demand);
        let outranked = |booking: &&Booking| state.job(booking.job).is_some_and(|job| self.outranks(job));
        let yielding: Vec<_> = bookings.iter().filter(outranked).collect();
        let nodes = self.nodes.partition_nodes().filter(|&node| self.nodes.threshold(node).is_some());
        let prey: Vec<_> = nodes.map(|node| (node, self.prey(node))).collect();
        let is_leaving = |(worth, ..): &(Worth, JobId, Fate)| !worth.stays;
        let has_preempted = |job| state.job(job).is_some_and(|job| was_preempted(job) && self.outranks(job));
        let is_no_use = prey.iter().flat_map(|(_, prey)| prey).all(|each| is_leaving(each) && !has_preempted(each.1));
        if (is_no_use && yielding.is_empty()) || !self.has_licenses(self.now) {
            return None;
        }

        let offer = |(node, prey): &(usize, Vec<(Worth, JobId, Fate)>)| {
            let mut victims: Victims = prey.iter().map(|&(_, job, fate)| (job, fate)).collect();
            let offer = self.nodes.offer(*node, self.free_without(*node, &victims, &yielding)?)?;
            let wanted = demand.amounts(self.nodes.machine(*node), offer.room, &offer.free).ok();
            let wanted = wanted.unwrap_or_else(|| offer.free.clone());
            let fits = |victims: &Victims| {
                self.free_without(*node, victims, &yielding).is_some_and(|free| covers(&free, &wanted))
            };
            spare(prey, &mut victims, fits);
            let lost = prey.iter().filter(|(worth, job, _)| worth.stays && victims.contains_key(job));
            let cost = lost.fold((0, 0), |(rank, cpus), (worth, ..)| (worth.rank.max(rank), cpus + worth.cpus));
            Some(Offer { cost: (i64::from(cost.0) << 30) + cost.1.min(1 << 29) as i64, ..offer })
        };
        let offers: Vec<_> = prey.iter().filter_map(offer).collect();
        let placement = place(demand, &state.topology, &offers, |_, _| Score::default())?;

        let chosen = prey.iter().filter(|(node, _)| placement.iter().any(|portion| portion.node == *node));
        let mut prey: Vec<_> = chosen.flat_map(|(_, prey)| prey).copied().collect();
        prey.sort_unstable_by_key(|&(worth, job, _)| Reverse((worth, job)));
        prey.dedup_by_key(|&mut (_, job, _)| job);
        let mut victims: Victims = prey.iter().map(|&(_, job, fate)| (job, fate)).collect();
        spare(&prey, &mut victims, |victims| {
            let free = |node| self.free_without(node, victims, &yielding);
            placement.iter().all(|portion| free(portion.node).is_some_and(|free| covers(&free, &portion.amounts)))
        });
        Some((placement, victims))
    }

    pub fn outranks(&self, other: &Job) -> bool {
        self.fate_by_rank(other).is_some()
    }

    /// What the job may do to another, by their partitions or QOS alone.
    fn fate_by_rank(&self, other: &Job) -> Option<Fate> {
        let state = self.nodes.state;
        let mode = state.preempt_mode(other, state.partitions_of(other).next()?)?;
        let fate = if mode == PreemptMode::Suspend { Fate::IsSuspended } else { Fate::Leaves };
        state.outranks(self.job, self.partition(), other).then_some(fate)
    }

    /// The tenants of a node that could give way, the dearest first.
    fn prey(&self, node: usize) -> Vec<(Worth, JobId, Fate)> {
        let state = self.nodes.state;
        let fate = |tenant: &Tenant| match tenant.run() {
            run if run.stop.is_some() || run.preemption.is_some() => Some(Fate::Leaves),
            run => self.fate_by_rank(&tenant.job).filter(|fate| match fate {
                Fate::IsSuspended => run.suspension.is_none() && !run.configuring && !self.is_awaited(node, tenant),
                _ => state.exempt_until(&tenant.job).is_none_or(|until| until <= self.now),
            }),
        };
        let tenants = state.nodes[node].tenants.iter();
        let mut prey: Vec<_> =
            tenants.filter_map(|each| fate(each).map(|fate| (state.worth(each), each.job.id, fate))).collect();
        prey.sort_unstable_by_key(|&(worth, job, _)| Reverse((worth, job)));
        prey
    }

    /// A suspended job keeps its memory and GPUs for longer, which delays a job ahead that has booked them.
    fn is_awaited(&self, node: usize, tenant: &Tenant) -> bool {
        let state = self.nodes.state;
        let longer = Span { start: tenant.tenure.end, end: tenant.tenure.end + (self.span(self.now).end - self.now) };
        let is_ahead = |booking: &&Booking| state.job(booking.job).is_some_and(|job| self.fate_by_rank(job).is_none());
        let mut holds = state.plan.bookings.iter().filter(is_ahead).flat_map(|booking| &booking.holds);
        holds.any(|hold| hold.node == node && hold.span.overlaps(longer))
            && !covers(&self.profile(node).during(longer)[CPU + 1..], &tenant.amounts[CPU + 1..])
    }

    fn free_without(&self, node: usize, victims: &Victims, yielding: &[&Booking]) -> Option<Amounts> {
        let fate = |tenant: &Tenant| victims.get(&tenant.job.id).copied().unwrap_or(Fate::Stays);
        let mut profile = self.profile(node).clone();
        for tenant in &self.nodes.state.nodes[node].tenants {
            match fate(tenant) {
                Fate::Stays => {}
                Fate::IsSuspended => profile.give(Span::until(tenant.tenure.end), &tenant.amounts[..=CPU]),
                Fate::Leaves => profile.give(Span::until(tenant.tenure.end), &tenant.amounts),
            }
        }
        for hold in yielding.iter().flat_map(|booking| &booking.holds).filter(|hold| hold.node == node) {
            profile.give(hold.span, &hold.amounts);
        }
        self.usable_now(node, profile.during(self.window(self.now)), &fate)
    }
}

fn was_preempted(job: &Job) -> bool {
    job.active().is_some_and(|run| run.preemption.is_some())
}

/// Lets off each victim in turn without whom there is still room.
fn spare(prey: &[(Worth, JobId, Fate)], victims: &mut Victims, fits: impl Fn(&Victims) -> bool) {
    for &(_, job, fate) in prey {
        victims.remove(&job);
        if !fits(victims) {
            victims.insert(job, fate);
        }
    }
}
