//! The plan: what each node is given to over time.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::model::text::{duration, size};
use crate::model::{Name, Seconds, Timestamp};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PlanView {
    pub now: Timestamp,
    pub nodes: Vec<NodePlan>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodePlan {
    pub name: Name,
    pub partitions: Vec<Name>,
    pub capacity: Room,
    /// It can start jobs.
    pub open: bool,
    pub slots: Vec<Slot>,
    /// What a job could start with now and delay nothing: the largest and shortest first.
    pub gaps: Vec<Gap>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Room {
    pub cpus: u64,
    pub memory_mb: u64,
    pub gpus: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub kind: SlotKind,
    /// `None` where `PrivateData` keeps it from the caller.
    pub holder: Option<Holder>,
    pub start: Timestamp,
    /// `None` if it has no end.
    pub end: Option<Timestamp>,
    pub room: Room,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum SlotKind {
    Running,
    /// Kept for a waiting job.
    Booked,
    /// An advance reservation.
    Reserved,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Holder {
    /// A job's id, or a reservation's name.
    pub label: Name,
    /// Empty for a reservation.
    pub user: Name,
    pub job_name: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub room: Room,
    /// The longest time limit that fits; `None` if any does.
    pub longest: Option<Seconds>,
}

/// A rectangle in a picture of one node's plan.
pub struct Block<'a> {
    pub slot: &'a Slot,
    pub columns: Range<usize>,
    pub cpus: Range<u64>,
}

/// The spans that a picture of the plan may cover.
const SPANS: [Seconds; 10] = [3600, 7200, 14_400, 28_800, 43_200, 86_400, 172_800, 345_600, 691_200, 1_382_400];

impl PlanView {
    /// The shortest round span that takes in the end of every job, or else the longest.
    pub fn natural_span(&self) -> Seconds {
        let slots = self.nodes.iter().flat_map(|node| &node.slots);
        let jobs =
            slots.filter(|slot| slot.kind != SlotKind::Reserved && slot.start - self.now < SPANS[SPANS.len() - 1]);
        let needed = jobs.map(|slot| slot.end.unwrap_or(slot.start) - self.now).max().unwrap_or(SPANS[5]);
        SPANS.into_iter().find(|span| *span >= needed).unwrap_or(SPANS[SPANS.len() - 1])
    }

    /// Runs of neighbouring nodes whose plans are the same.
    pub fn alike(&self) -> impl Iterator<Item = &[NodePlan]> {
        self.nodes.chunk_by(|a, b| (a.capacity, a.open, &a.slots, &a.gaps) == (b.capacity, b.open, &b.slots, &b.gaps))
    }
}

impl NodePlan {
    /// The slots as a picture of `columns` moments across `span`, stacked by CPUs with the longest jobs first.
    pub fn blocks(&self, now: Timestamp, span: Seconds, columns: usize) -> Vec<Block<'_>> {
        let mut slots: Vec<_> = self.slots.iter().collect();
        slots.sort_by_key(|slot| (slot.kind, std::cmp::Reverse(slot.end.unwrap_or(Timestamp::NEVER))));
        let mut blocks: Vec<Block> = Vec::new();
        let mut latest_blocks: Vec<Option<usize>> = vec![None; slots.len()];
        for column in 0..columns {
            // The middle of a column, so that the moments between two jobs do not show as a gap.
            let moment =
                now + if column == 0 { 0 } else { span.saturating_mul(2 * column as i64 + 1) / (2 * columns as i64) };
            let mut used: u64 = 0;
            for (slot, latest) in slots.iter().zip(&mut latest_blocks).filter(|(slot, _)| slot.holds_at(moment, now)) {
                let cpus = used..used.saturating_add(slot.room.cpus).min(self.capacity.cpus);
                used = cpus.end;
                match latest.map(|index| &mut blocks[index]).filter(|it| it.cpus == cpus && it.columns.end == column) {
                    Some(block) => block.columns.end += 1,
                    None => {
                        *latest = Some(blocks.len());
                        blocks.push(Block { slot, columns: column..column + 1, cpus });
                    }
                }
            }
        }
        blocks.retain(|block| !block.cpus.is_empty());
        blocks
    }
}

impl Slot {
    /// A running job holds its room now even if its time is up.
    fn holds_at(&self, moment: Timestamp, now: Timestamp) -> bool {
        (self.start <= moment && self.end.is_none_or(|end| moment < end))
            || (self.kind == SlotKind::Running && moment == now)
    }
}

impl std::fmt::Display for Gap {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let plural = |count| if count == 1 { "" } else { "s" };
        let Room { cpus, memory_mb, gpus } = self.room;
        write!(f, "{cpus} CPU{}, {}", plural(cpus), size::format_mb(memory_mb))?;
        if gpus > 0 {
            write!(f, ", {gpus} GPU{}", plural(gpus))?;
        }
        match self.longest {
            Some(longest) => write!(f, " for up to {}", duration::short(longest)),
            None => f.write_str(" for any time"),
        }
    }
}

impl SlotKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Booked => "planned",
            Self::Reserved => "reserved",
        }
    }
}

/// `+90m`, `+6h` or `+2d`: how far ahead a mark on the axis of time is.
pub fn offset_label(seconds: Seconds) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds % length == 0).unwrap_or((1, 's'));
    if seconds == 0 { "now".into() } else { format!("+{}{unit}", seconds / length) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_stack_beneath_the_longest_and_close_up_as_jobs_end() {
        let slot = |kind, start, end, cpus| Slot {
            kind,
            holder: None,
            start: Timestamp(start),
            end: Some(Timestamp(end)),
            room: Room { cpus, ..Room::default() },
        };
        let slots = vec![
            slot(SlotKind::Reserved, 30, 99, 8),
            slot(SlotKind::Running, -5, 10, 4),
            slot(SlotKind::Booked, 10, 40, 6),
            slot(SlotKind::Running, 0, 20, 2),
        ];
        let node = NodePlan { capacity: Room { cpus: 8, ..Room::default() }, slots, ..NodePlan::default() };
        let blocks = node.blocks(Timestamp(0), 40, 4);
        let shapes: Vec<_> =
            blocks.into_iter().map(|block| (block.slot.room.cpus, block.columns, block.cpus)).collect();
        assert_eq!(shapes, [(2, 0..2, 0..2), (4, 0..1, 2..6), (6, 1..2, 2..8), (6, 2..4, 0..6), (8, 3..4, 6..8)]);
    }
}
