//! The plan as people are shown it: who has each node when, and what is left between them.

use super::board::{Board, reservation_spans, set_aside};
use super::job_mix::summary;
use crate::model::{Job, Reservation, Seconds, Timestamp};
use crate::scheduler::State;
use crate::scheduler::tenancy::HORIZON;
use crate::scheduler::timeline::{Profile, Span};
use crate::scheduler::topology::{Machine, WHOLE_CPU};

/// CPUs, megabytes and GPUs.
pub type Extent = [u64; 3];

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
        self.plan.bookings.iter().flat_map(|booking| &booking.holds).for_each(|hold| board.hold(hold));
        let picture = |(node, machine): (usize, &Machine)| NodePicture {
            capacity: extent(machine, &machine.capacity),
            claims: Vec::new(),
            gaps: if self.nodes[node].is_ready() { self.gaps(machine, &board.nodes[node], now) } else { Vec::new() },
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
                let span = Span { start: tenant.run().started, end: tenant.tenure.end };
                found(node, Claimant::Running(&tenant.job), span, &tenant.amounts);
            }
        }
        for booking in self.plan.bookings.iter().filter(|booking| booking.start().is_some()) {
            let Some(job) = self.job(booking.job) else { continue };
            // A node's first hold is the job's own share, and any other only guards it.
            for holds in booking.holds.chunk_by(|a, b| a.node == b.node) {
                found(holds[0].node, Claimant::Booked(job), booking.span, &holds[0].amounts);
            }
        }
        for reservation in self.reservations.iter() {
            for reserved in &reservation.nodes {
                let Some(node) = self.topology.find(&reserved.node) else { continue };
                let amounts = set_aside(self, reservation, reserved, node);
                reservation_spans(reservation, now)
                    .for_each(|span| found(node, Claimant::Reservation(reservation), span, &amounts));
            }
        }
    }

    /// A gap ends wherever less is free than at any moment before.
    fn gaps(&self, machine: &Machine, profile: &Profile, now: Timestamp) -> Vec<(Extent, Option<Seconds>)> {
        let mut gaps = Vec::new();
        let mut room = extent(machine, profile.at(now));
        let mut changes = std::iter::successors(profile.next_change(now), |&at| profile.next_change(at));
        while room[0] > 0 && (room[1] > 0 || !self.config.scheduling.memory_is_consumable) {
            let least = |at| std::array::from_fn(|kind| room[kind].min(extent(machine, profile.at(at))[kind]));
            let Some(at) = changes.find(|&at| least(at) != room) else {
                gaps.push((room, None));
                break;
            };
            let longest = (at - now - self.config.scheduling.duration_offset) / 60 * 60;
            // What is kept for a job that waits on endless ones is still free for every job that has an end.
            gaps.extend((longest > 0).then_some((room, (at < HORIZON).then_some(longest))));
            if at >= HORIZON {
                break;
            }
            room = least(at);
        }
        gaps
    }
}

fn extent(machine: &Machine, amounts: &[i64]) -> Extent {
    let [cpus, memory, gpus] = summary(machine, amounts);
    [cpus / WHOLE_CPU, memory, gpus].map(|amount| amount.max(0).unsigned_abs())
}
