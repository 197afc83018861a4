//! The plan as people are shown it: who has each node when, and what is left between them.

use super::board::Board;
use crate::model::{Job, Reservation, Seconds, Timestamp};
use crate::scheduler::jobs::HORIZON;
use crate::scheduler::nodes::{Footprint, Machine, WHOLE_CPU};
use crate::scheduler::reservations::reservation_spans;
use crate::scheduler::state::State;
use crate::scheduler::timeline::{Profile, Span};

/// Resources in the units that people are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub cpus: u64,
    pub memory_mb: u64,
    pub gpus: u64,
}

impl Extent {
    fn least_of_each(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.min(other.cpus),
            memory_mb: self.memory_mb.min(other.memory_mb),
            gpus: self.gpus.min(other.gpus),
        }
    }
}

pub struct NodePicture<'a> {
    pub capacity: Extent,
    pub claims: Vec<Claim<'a>>,
    /// What a job could start with now, and the longest time limit that it could have. The largest comes first.
    pub gaps: Vec<(Extent, Option<Seconds>)>,
}

pub struct Claim<'a> {
    pub claimant: Claimant<'a>,
    pub start: Timestamp,
    /// Without the padding that the planner adds.
    pub end: Option<Timestamp>,
    pub extent: Extent,
}

#[derive(Clone, Copy)]
pub enum Claimant<'a> {
    Running(&'a Job),
    Booked(&'a Job),
    Reservation(&'a Reservation),
}

impl State {
    /// In the order of the nodes.
    pub fn picture(&self, now: Timestamp) -> Vec<NodePicture<'_>> {
        let mut board = Board::new(self, 0, now);
        for earmark in self.plan.bookings.iter().flat_map(|booking| &booking.earmarks) {
            board.take(earmark);
        }
        let picture = |(node, machine): (usize, &Machine)| NodePicture {
            capacity: extent(machine, &machine.capacity),
            claims: Vec::new(),
            gaps: if self.nodes[node].is_ready() { self.gaps(node, &board.nodes[node], now) } else { Vec::new() },
        };
        let mut pictures: Vec<_> = self.topology.nodes.iter().enumerate().map(picture).collect();
        self.each_claim(now, |node, claimant, span, amounts| {
            let padding =
                if let Claimant::Reservation(_) = claimant { 0 } else { self.config.scheduling.duration_offset };
            let end = (span.end < HORIZON).then(|| (span.end - padding).max(span.start));
            let extent = extent(&self.topology.nodes[node], amounts);
            pictures[node].claims.push(Claim { claimant, start: span.start, end, extent });
        });
        pictures
    }

    fn each_claim<'a>(&'a self, now: Timestamp, mut found: impl FnMut(usize, Claimant<'a>, Span, &[i64])) {
        for (node, held) in self.nodes.iter().enumerate() {
            for tenant in &held.tenants {
                let span = Span { start: tenant.run().started, end: tenant.end.at };
                found(node, Claimant::Running(&tenant.job), span, &tenant.amounts);
            }
        }
        for booking in self.plan.bookings.iter().filter(|booking| booking.start().is_some()) {
            let Some(job) = self.job(booking.job) else { continue };
            // A node's first earmark is the job's own share. A second is a guard, which is not shown.
            for earmarks in booking.earmarks.chunk_by(|a, b| a.node == b.node) {
                found(earmarks[0].node, Claimant::Booked(job), booking.span, &earmarks[0].amounts);
            }
        }
        for reservation in self.reservations.iter() {
            for reserved in &reservation.nodes {
                let Some(node) = self.topology.find(&reserved.node) else { continue };
                let amounts = self.set_aside(reservation, reserved, node);
                for span in reservation_spans(reservation, now) {
                    found(node, Claimant::Reservation(reservation), span, &amounts);
                }
            }
        }
    }

    /// A gap ends wherever less is free than at any moment before.
    fn gaps(&self, node: usize, profile: &Profile, now: Timestamp) -> Vec<(Extent, Option<Seconds>)> {
        let (machine, mut gaps) = (&self.topology.nodes[node], Vec::new());
        let mut room = extent(machine, profile.at(now));
        if let Some(whole) = machine.whole_gpus_left(self.nodes[node].tenants.iter().map(|tenant| tenant.grant())) {
            room.gpus = room.gpus.min(whole as u64);
        }
        let mut changes = std::iter::successors(profile.next_change(now), |&at| profile.next_change(at));
        while room.cpus > 0 && (room.memory_mb > 0 || !self.config.scheduling.memory_is_consumable) {
            let least = |at| room.least_of_each(extent(machine, profile.at(at)));
            let Some(at) = changes.find(|&at| least(at) != room) else {
                gaps.push((room, None));
                break;
            };
            let longest = (at - now - self.config.scheduling.duration_offset) / 60 * 60;
            // A booking behind jobs without a limit has no real start, so it puts no limit on the gap.
            if longest > 0 {
                gaps.push((room, (at < HORIZON).then_some(longest)));
            }
            if at >= HORIZON {
                break;
            }
            room = least(at);
        }
        gaps
    }
}

fn extent(machine: &Machine, amounts: &[i64]) -> Extent {
    let Footprint { cpu_parts, memory_mb, gpus } = Footprint::of(machine, amounts);
    let shown = |amount: i64| amount.max(0).unsigned_abs();
    Extent { cpus: shown(cpu_parts / WHOLE_CPU), memory_mb: shown(memory_mb), gpus: shown(gpus) }
}
