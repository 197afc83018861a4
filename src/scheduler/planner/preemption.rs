//! Who may preempt whom, and the least that makes room.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::placement::{Offer, Score, place};
use super::search::{Displacement, Search};
use crate::config::PreemptType;
use crate::model::{Job, JobId, Name, Partition, PreemptMode, Seconds, Timestamp};
use crate::scheduler::nodes::{CPU, Tenant};
use crate::scheduler::plan::{Booking, Placement};
use crate::scheduler::state::State;
use crate::scheduler::timeline::{Resources, Span, covers};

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

    /// Whether a job of this QOS and partition stands above `other` in the order of preemption.
    pub fn outranks(&self, qos: &Name, partition: &Partition, other: &Job) -> bool {
        match self.config.scheduling.preempt_type {
            PreemptType::None => false,
            PreemptType::PartitionTier => {
                self.partitions_of(other).all(|its| its.priority_tier < partition.priority_tier)
            }
            PreemptType::Qos => self.accounting.may_preempt(qos, &other.terms.qos),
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
        if settings.preempt_type == PreemptType::None {
            return None;
        }
        let run = job.active()?;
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

/// A tenant that could give way.
#[derive(Clone, Copy)]
struct Preemptee {
    worth: Worth,
    job: JobId,
    displacement: Displacement,
}

/// The jobs that have to give way, and how. Some may be on their way out already.
pub type Victims = BTreeMap<JobId, Displacement>;

impl Search<'_> {
    /// Where the job could start if jobs below it gave way, and the fewest that have to. Their bookings give way too.
    pub fn make_room(&self, bookings: &[Booking]) -> Option<(Placement, Victims)> {
        let (state, demand) = (self.nodes.state, self.nodes.demand);
        let outranked = |booking: &&Booking| state.job(booking.job).is_some_and(|job| self.outranks(job));
        let yielding: Vec<_> = bookings.iter().filter(outranked).collect();
        let reach = self.board.reach(state, demand.partition, &self.job.terms.qos);
        let nodes = reach.nodes_with(demand.floor()).filter(|&node| self.nodes.threshold(node).is_some());
        let preemptees: Vec<_> = nodes.map(|node| (node, self.preemptees(node))).collect();

        let has_preempted = |job| state.job(job).is_some_and(|job| was_preempted(job) && self.outranks(job));
        let is_no_use = preemptees
            .iter()
            .flat_map(|(_, preemptees)| preemptees)
            .all(|each| !each.worth.stays && !has_preempted(each.job));
        if (is_no_use && yielding.is_empty()) || !self.has_licenses(self.now) {
            return None;
        }

        let offer = |(node, preemptees): &(usize, Vec<Preemptee>)| {
            let mut victims: Victims = preemptees.iter().map(|each| (each.job, each.displacement)).collect();
            let offer = self.nodes.offer(*node, self.free_without(*node, &victims, &yielding)?)?;
            let wanted = demand.amounts(self.nodes.machine(*node), offer.room, &offer.free).ok();
            let wanted = wanted.unwrap_or_else(|| offer.free.clone());
            let fits = |victims: &Victims| {
                self.free_without(*node, victims, &yielding).is_some_and(|free| covers(&free, &wanted))
            };
            spare(preemptees, &mut victims, fits);
            let (mut rank, mut cpus) = (0, 0);
            for lost in preemptees.iter().filter(|each| each.worth.stays && victims.contains_key(&each.job)) {
                rank = lost.worth.rank.max(rank);
                cpus += lost.worth.cpus;
            }
            // The highest rank among the victims decides, and then their CPUs.
            Some(Offer { cost: (i64::from(rank) << 30) + cpus.min(1 << 29) as i64, ..offer })
        };
        let offers: Vec<_> = preemptees.iter().filter_map(offer).collect();
        let placement = place(demand, &state.topology, &offers, |_, _| Score::default())?;

        let chosen = preemptees.iter().filter(|(node, _)| placement.iter().any(|portion| portion.node == *node));
        let mut preemptees: Vec<_> = chosen.flat_map(|(_, preemptees)| preemptees).copied().collect();
        preemptees.sort_unstable_by_key(|each| Reverse((each.worth, each.job)));
        preemptees.dedup_by_key(|each| each.job);
        let mut victims: Victims = preemptees.iter().map(|each| (each.job, each.displacement)).collect();
        spare(&preemptees, &mut victims, |victims| {
            let free = |node| self.free_without(node, victims, &yielding);
            placement.iter().all(|portion| free(portion.node).is_some_and(|free| covers(&free, &portion.amounts)))
        });
        Some((placement, victims))
    }

    pub fn outranks(&self, other: &Job) -> bool {
        self.displacement_by_rank(other).is_some()
    }

    /// What the job may do to another, by their partitions or QOS alone.
    fn displacement_by_rank(&self, other: &Job) -> Option<Displacement> {
        let state = self.nodes.state;
        let mode = state.preempt_mode(other, state.partitions_of(other).next()?)?;
        let displacement = if mode == PreemptMode::Suspend { Displacement::IsSuspended } else { Displacement::Leaves };
        state.outranks(&self.job.terms.qos, self.partition(), other).then_some(displacement)
    }

    /// The tenants of a node that could give way, the dearest first.
    fn preemptees(&self, node: usize) -> Vec<Preemptee> {
        let state = self.nodes.state;
        let displacement = |tenant: &Tenant| match tenant.run() {
            run if run.stop.is_some() || run.preemption.is_some() => Some(Displacement::Leaves),
            run => self.displacement_by_rank(&tenant.job).filter(|displacement| match displacement {
                Displacement::IsSuspended => {
                    run.suspension.is_none() && !run.configuring && !self.is_awaited(node, tenant)
                }
                _ => state.exempt_until(&tenant.job).is_none_or(|until| until <= self.now),
            }),
        };
        let tenants = state.nodes[node].tenants.iter();
        let mut preemptees: Vec<_> = tenants
            .filter_map(|each| {
                Some(Preemptee { displacement: displacement(each)?, worth: state.worth(each), job: each.job.id })
            })
            .collect();
        preemptees.sort_unstable_by_key(|each| Reverse((each.worth, each.job)));
        preemptees
    }

    /// Whether a job ahead has booked the tenant's memory or GPUs. Suspending the tenant would keep them for longer.
    fn is_awaited(&self, node: usize, tenant: &Tenant) -> bool {
        let state = self.nodes.state;
        let longer = Span { start: tenant.end.at, end: tenant.end.at + (self.span(self.now).end - self.now) };
        let is_ahead =
            |booking: &&Booking| state.job(booking.job).is_some_and(|job| self.displacement_by_rank(job).is_none());
        let mut earmarks = state.plan.bookings.iter().filter(is_ahead).flat_map(|booking| &booking.earmarks);
        earmarks.any(|earmark| earmark.node == node && earmark.span.overlaps(longer))
            && !covers(&self.profile(node).during(longer)[CPU + 1..], &tenant.amounts[CPU + 1..])
    }

    fn free_without(&self, node: usize, victims: &Victims, yielding: &[&Booking]) -> Option<Resources> {
        let displacement = |tenant: &Tenant| victims.get(&tenant.job.id).copied().unwrap_or(Displacement::Stays);
        let mut profile = self.profile(node).clone();
        for tenant in &self.nodes.state.nodes[node].tenants {
            match displacement(tenant) {
                Displacement::Stays => {}
                Displacement::IsSuspended => profile.give(Span::until(tenant.end.at), &tenant.amounts[..=CPU]),
                Displacement::Leaves => profile.give(Span::until(tenant.end.at), &tenant.amounts),
            }
        }
        for earmark in yielding.iter().flat_map(|booking| &booking.earmarks).filter(|earmark| earmark.node == node) {
            profile.give(earmark.span, &earmark.amounts);
        }
        self.usable_now(node, profile.during(self.window(self.now)), &displacement)
    }
}

fn was_preempted(job: &Job) -> bool {
    job.active().is_some_and(|run| run.preemption.is_some())
}

/// Spares each victim, the dearest first, if there is enough room with it left in place.
fn spare(preemptees: &[Preemptee], victims: &mut Victims, fits: impl Fn(&Victims) -> bool) {
    for &Preemptee { job, displacement, .. } in preemptees {
        victims.remove(&job);
        if !fits(victims) {
            victims.insert(job, displacement);
        }
    }
}
