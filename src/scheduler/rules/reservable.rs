//! What of a node an advance reservation can have, beside other reservations and running jobs.

use crate::model::edits::ReservationSettings;
use crate::model::{Failure, FailureKind, GresGrant, GresNeed, Per, Reservation, ReservationFlag, ReservedNode};
use crate::scheduler::nodes::{CPU, FIRST_GRES, Tenant, WHOLE_CPU};
use crate::scheduler::state::State;

impl State {
    /// The reservations that may not share anything with this one, and that meet it in time.
    pub(super) fn rivals<'a>(&'a self, new: &'a Reservation) -> impl Iterator<Item = &'a Reservation> {
        let may_overlap = |each: &Reservation| each.has(ReservationFlag::Maint) || each.has(ReservationFlag::Overlap);
        self.reservations
            .iter()
            .filter(move |other| other.name != new.name && !may_overlap(new) && !may_overlap(other) && new.meets(other))
    }

    fn rivals_on<'a>(&'a self, new: &'a Reservation, node: usize) -> impl Iterator<Item = &'a ReservedNode> {
        let name = self.topology.name(node);
        self.rivals(new).flat_map(|other| &other.nodes).filter(move |each| each.node == *name)
    }

    /// The outsiders' jobs that may still run on the node when the reservation starts.
    fn in_the_way<'a>(&'a self, new: &'a Reservation, node: usize) -> impl Iterator<Item = &'a Tenant> {
        let padding = self.config.scheduling.duration_offset;
        self.nodes[node].tenants.iter().filter(move |tenant| {
            let ends_before = !tenant.end.assumed && tenant.end.at - padding <= new.start;
            !ends_before
                && !new.has(ReservationFlag::IgnoreJobs)
                && !new.tolerates(&tenant.job)
                && tenant.job.spec.reservation.as_ref() != Some(&new.name)
        })
    }

    /// The CPUs of a node that no rival has reserved, and those of them that no job will hold either.
    pub(super) fn reservable(&self, new: &Reservation, node: usize) -> (u32, u32) {
        let all = self.topology.nodes[node].cpu_count();
        let unreserved =
            self.rivals_on(new, node).fold(all, |left, each| left.saturating_sub(each.cpus.unwrap_or(u32::MAX)));
        let held = (self.in_the_way(new, node).map(|tenant| tenant.amounts[CPU].max(1)).sum::<i64>() + WHOLE_CPU - 1)
            / WHOLE_CPU;
        (unreserved, unreserved.saturating_sub(held as u32))
    }

    /// What is left of each of a node's generic resources, beside rivals and perhaps beside jobs.
    fn reservable_gres(&self, new: &Reservation, node: usize, minds_jobs: bool) -> Vec<GresGrant> {
        let machine = &self.topology.nodes[node];
        let mut left = machine.capacity.clone();
        for (position, amount) in self.rivals_on(new, node).flat_map(|each| machine.reserved_amounts(each)) {
            left[position] -= amount;
        }
        for tenant in self.in_the_way(new, node).filter(|_| minds_jobs) {
            left.iter_mut().zip(&tenant.amounts).for_each(|(left, held)| *left -= held);
        }
        let pools = machine.spec.gres.iter().zip(&left[FIRST_GRES..]);
        let grant = |(pool, &left): (&crate::model::GresSpec, &i64)| GresGrant {
            name: pool.name.clone(),
            kind: pool.kind.clone(),
            count: left.max(0) as u64,
            ..GresGrant::default()
        };
        pools.map(grant).collect()
    }

    pub(super) fn has_gres_for(&self, new: &Reservation, node: usize, wanted: &[GresGrant], minds_jobs: bool) -> bool {
        wanted.iter().all(|wanted| {
            let left = self.reservable_gres(new, node, minds_jobs);
            left.iter()
                .any(|left| (&left.name, &left.kind) == (&wanted.name, &wanted.kind) && left.count >= wanted.count)
        })
    }

    /// Takes the generic resources from the front of `nodes`. They are of no use without CPUs, so each node also gives
    /// its part of `CoreCnt`, or else as large a share of its cores as of those resources.
    pub(super) fn take_gres(
        &self,
        new: &Reservation,
        nodes: Vec<usize>,
        wanted: &[GresNeed],
        settings: &ReservationSettings,
    ) -> Result<Vec<ReservedNode>, Failure> {
        let is_per_node = wanted.iter().any(|need| need.per == Per::Node);
        let named = settings.nodes.as_ref().map(|_| nodes.len() as u32);
        let mut nodes_left = settings.node_count.or(named.filter(|_| is_per_node)).or(is_per_node.then_some(1));
        let mut left: Vec<u64> = wanted.iter().map(|need| if need.per == Per::Node { 0 } else { need.count }).collect();
        let (total, mut chosen) = (left.iter().fold(0_u64, |sum, count| sum.saturating_add(*count)), Vec::new());
        for node in nodes {
            if nodes_left == Some(0) || (nodes_left.is_none() && left.iter().all(|&count| count == 0)) {
                break;
            }
            let shares: Vec<u64> = (wanted.iter().zip(&left))
                .map(
                    |(need, left)| {
                        if need.per == Per::Node { need.count } else { left.div_ceil(nodes_left.unwrap_or(1).into()) }
                    },
                )
                .collect();
            let mut free = self.reservable_gres(new, node, true);
            let taken: Vec<_> = wanted.iter().zip(&shares).map(|(need, &share)| take(&mut free, need, share)).collect();
            let counts: Vec<u64> = taken.iter().map(|grants| grants.iter().map(|grant| grant.count).sum()).collect();
            let (machine, here) = (&self.topology.nodes[node], counts.iter().sum::<u64>());
            let of_kind = machine.spec.gres.iter().filter(|pool| wanted.iter().any(|need| need.name == pool.name));
            let (cores, all) =
                (u64::from(machine.cpu_count() / machine.threads), of_kind.map(|pool| pool.count).sum::<u64>());
            let cores = match settings.core_count {
                Some(asked) if is_per_node => asked.div_ceil(settings.node_count.or(named).unwrap_or(1).max(1)).into(),
                Some(asked) => u64::from(asked).saturating_mul(here).div_ceil(total.max(1)),
                None => (cores.saturating_mul(here) / all.max(1))
                    .min((self.reservable(new, node).1 / machine.threads).into()),
            };
            let cpus = u32::try_from(cores.max(1)).unwrap_or(u32::MAX).saturating_mul(machine.threads);
            if here > 0 && (nodes_left.is_none() || counts == shares) && cpus <= self.reservable(new, node).1 {
                left.iter_mut().zip(&counts).for_each(|(left, count)| *left = left.saturating_sub(*count));
                nodes_left = nodes_left.map(|count| count - 1);
                chosen.push(ReservedNode { node: machine.spec.name.clone(), cpus: Some(cpus), gres: taken.concat() });
            }
        }
        if nodes_left.is_some_and(|count| count > 0) || left.iter().any(|&count| count > 0) {
            let cause = "too few of those resources are free of jobs and reservations for all of that time";
            return Err(FailureKind::Busy
                .because(format!("{cause}; `scontrol show reservation` and `rota plan` show who has them")));
        }
        Ok(chosen)
    }
}

/// Up to `most` of what the need accepts.
fn take(free: &mut [GresGrant], need: &GresNeed, mut most: u64) -> Vec<GresGrant> {
    let accepted =
        free.iter_mut().filter(|pool| pool.name == need.name && (need.kind.is_none() || pool.kind == need.kind));
    let taken = accepted.map(|pool| {
        let count = pool.count.min(most);
        (pool.count, most) = (pool.count - count, most - count);
        GresGrant { count, ..pool.clone() }
    });
    taken.filter(|grant| grant.count > 0).collect()
}
