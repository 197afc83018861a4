//! What keeps a job from starting, however many nodes are free.

use super::demand::Demand;
use crate::model::accounts::QosFlag;
use crate::model::{Job, Memory, Name, Partition, PartitionState, TimeLimit, Timestamp};
use crate::scheduler::jobs::Wait;
use crate::scheduler::nodes::licensed;
use crate::scheduler::state::State;

impl State {
    /// What keeps a job from starting or booking in a partition, however much is free.
    pub fn bar(&self, job: &Job, demand: &Demand, now: Timestamp) -> Option<Wait> {
        self.bar_in(job, demand.partition, demand.time_limit, demand.min_nodes, now)
    }

    pub fn bar_in(&self, job: &Job, partition: usize, limit: TimeLimit, nodes: u32, now: Timestamp) -> Option<Wait> {
        let partition = &self.config.partitions[partition];
        match partition.state {
            PartitionState::Down => return Some(Wait::PartitionDown),
            PartitionState::Inactive => return Some(Wait::PartitionInactive),
            PartitionState::Up | PartitionState::Drain => {}
        }
        if let Some(wait) = self.partition_limit(job, partition, limit, nodes) {
            return Some(wait);
        }
        if let Some(reservation) = job.spec.reservation.as_ref().map(|name| self.reservation(name))
            && !reservation.is_some_and(|reservation| reservation.bounding().is_none_or(|bounds| bounds.is_active(now)))
        {
            return Some(Wait::Reservation { begins: reservation.map(|reservation| reservation.start) });
        }
        let needs = &job.spec.needs.licenses;
        let is_beyond = |name: &Name| licensed(needs, name) > licensed(&self.config.licenses, name);
        if let Some((name, _)) = needs.iter().find(|(name, _)| is_beyond(name)) {
            return Some(Wait::LicenseGone(name.clone()));
        }
        self.accounting.check_start(job, partition, &job.terms.requested, limit, now).err().map(Wait::Limit)
    }

    pub fn partition_limit(&self, job: &Job, partition: &Partition, limit: TimeLimit, nodes: u32) -> Option<Wait> {
        let most_asked = job.spec.needs.nodes.map_or(nodes, |count| count.max.max(nodes));
        let binds = |exemption| !self.accounting.qos_has(&job.terms.qos, exemption);
        if limit > partition.max_time && binds(QosFlag::PartitionTimeLimit) {
            Some(Wait::PartitionTime { most: partition.max_time })
        } else if (partition.max_nodes.is_some_and(|most| nodes > most) && binds(QosFlag::PartitionMaxNodes))
            || (most_asked < partition.min_nodes && binds(QosFlag::PartitionMinNodes))
        {
            Some(Wait::PartitionNodes { least: partition.min_nodes, most: partition.max_nodes })
        } else {
            match (job.spec.needs.memory, partition.max_memory.or(self.config.jobs.max_memory)) {
                (Some(Memory::PerNode(mb)), Some(Memory::PerNode(most_mb @ 1..))) if mb > most_mb => {
                    Some(Wait::PartitionMemory { most_mb })
                }
                _ => None,
            }
        }
    }

    /// A licence of which running jobs, and other people's advance reservations, leave too few.
    pub fn short_license(&self, job: &Job, now: Timestamp) -> Option<Name> {
        let wanted = Some(&job.spec.needs.licenses).filter(|wanted| !wanted.is_empty())?;
        let mut needed = self.license_amounts(wanted);
        let others = self
            .reservations
            .iter()
            .filter(|each| each.is_active(now) && Some(&each.name) != job.spec.reservation.as_ref());
        for kept in others.map(|reservation| self.set_aside_licenses(reservation)) {
            for (needed, kept) in needed.iter_mut().zip(kept).filter(|(needed, _)| **needed > 0) {
                *needed += kept;
            }
        }
        self.free_licenses()
            .zip(needed)
            .find(|((_, free), needed)| *needed > 0 && free < needed)
            .map(|((name, _), _)| name.clone())
    }
}
