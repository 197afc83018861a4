//! What the partitions of a node allow of the gaps in its plan.

use crate::model::accounts::Limit;
use crate::model::{Memory, NodeSpec, Partition, PartitionState, Seconds};
use crate::protocol::views::{Gap, Room};
use crate::scheduler::State;

/// What an ordinary job in the partition could start with.
pub fn gaps_in(state: &State, partition: &Partition, node: &NodeSpec, gaps: &[Gap]) -> Vec<Gap> {
    if !is_open(partition) {
        return Vec::new();
    }
    let fit = |Room { cpus, memory_mb, gpus }| {
        let cpus = cpus.min(partition.most_cpus(node.sockets).map_or(u64::MAX, u64::from));
        let most_memory = match partition.max_memory {
            Some(Memory::PerNode(most @ 1..)) => most,
            Some(Memory::PerCpu(each @ 1..)) => each.saturating_mul(cpus),
            _ => u64::MAX,
        };
        Room { cpus, memory_mb: memory_mb.min(most_memory), gpus }
    };
    let fitted: Vec<_> = gaps.iter().map(|gap| Gap { room: fit(gap.room), ..*gap }).collect();
    within(&fitted, longest(state, partition))
}

/// What a job in any of these partitions could start with, as far as time goes.
pub fn gaps_in_any<'a>(state: &State, partitions: impl Iterator<Item = &'a Partition>, gaps: &[Gap]) -> Vec<Gap> {
    let limits = partitions.filter(|partition| is_open(partition)).map(|partition| longest(state, partition));
    limits.max_by_key(|limit| limit.unwrap_or(Seconds::MAX)).map(|limit| within(gaps, limit)).unwrap_or_default()
}

fn is_open(partition: &Partition) -> bool {
    partition.state == PartitionState::Up && !partition.root_only && !partition.requires_reservation
}

fn longest(state: &State, partition: &Partition) -> Option<Seconds> {
    let qos = partition.qos.as_ref().and_then(|name| state.accounting.directory().qos.get(name));
    let minutes =
        qos.and_then(|qos| qos.limits.get(Limit::MaxWall, "")).and_then(|minutes| i64::try_from(minutes).ok());
    partition.max_time.seconds().into_iter().chain(minutes.map(|minutes| minutes.saturating_mul(60))).min()
}

/// Gaps get smaller and longer, so those after the first that reaches the limit add nothing.
fn within(gaps: &[Gap], limit: Option<Seconds>) -> Vec<Gap> {
    let capped = |gap: &Gap| Gap { longest: gap.longest.into_iter().chain(limit).min(), ..*gap };
    let mut gaps: Vec<_> = gaps.iter().map(capped).collect();
    gaps.dedup_by_key(|gap| gap.longest);
    gaps
}
