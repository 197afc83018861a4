//! The earliest start of a job that cannot start now.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;

use super::board::restricts_sharing;
use super::demand::Demand;
use super::placement::{Offer, Score, could_suffice, place};
use super::search::Search;
use crate::model::Timestamp;
use crate::scheduler::jobs::{HORIZON, last_start};
use crate::scheduler::nodes::{CPU, Footprint, Tenant};
use crate::scheduler::plan::{Booking, Placement, Portion, Share};
use crate::scheduler::reservations::reservation_spans;
use crate::scheduler::timeline::covers;

/// When and where a job is to start.
pub struct Slot {
    pub start: Timestamp,
    pub placement: Placement,
    /// Every node that has room for a share before then, if they are known. The next plan need look at few others.
    pub open_sooner: Option<Vec<usize>>,
}

impl Search<'_> {
    /// The earliest start on the board, and where. Of equally soon places it keeps the one that it had `before`, since
    /// other jobs were planned and started around that.
    pub fn earliest(&self, before: Option<&Booking>) -> Option<Slot> {
        let kept = self.as_before(before);
        let too_late = kept.as_ref().map_or(Timestamp::NEVER, |kept| kept.start).min(self.last_chance());
        let first = self.licensed(self.nodes.bounds().map_or(self.now, |each| each.start).max(self.now + 1));
        let known = before.filter(|before| too_late <= before.span.start && self.follows_nodes_alone());
        let hopeful = known.and_then(|before| self.board.may_open_sooner(self.nodes.state, before));
        let openings = first.map_or(Vec::new(), |first| self.openings(first, too_late, hopeful.as_deref()));
        let (start, placement) = match self.fit_or_give_in(first, &openings, too_late) {
            Some((start, placement)) => self.nearest_to_free(start, placement, None),
            // The nodes that have not changed lost to the job's own in the last plan.
            None => kept.map(|kept| self.nearest_to_free(kept.start, kept.placement, hopeful.as_deref()))?,
        };
        let sooner = || openings.iter().filter(|(opens, _)| *opens < start).map(|(_, node)| *node).collect();
        Some(Slot { start, placement, open_sooner: (start <= too_late && self.follows_nodes_alone()).then(sooner) })
    }

    /// The earliest start from `from` and before `too_late`, whatever was planned before.
    pub fn earliest_from(&self, from: Timestamp, too_late: Timestamp) -> Option<(Timestamp, Placement)> {
        let too_late = too_late.min(self.last_chance());
        let first = self.licensed(self.nodes.bounds().map_or(from, |each| each.start.max(from)))?;
        self.fit_or_give_in(Some(first), &self.openings(first, too_late, None), too_late)
    }

    /// No node gains room when the wait for few switches ends, so the sweep has to begin again there.
    fn fit_or_give_in(
        &self,
        first: Option<Timestamp>,
        openings: &[(Timestamp, usize)],
        too_late: Timestamp,
    ) -> Option<(Timestamp, Placement)> {
        match self.nodes.state.switch_wait(self.job).map(|(_, until)| until).filter(|&until| Some(until) > first) {
            Some(until) => self
                .first_fit(openings, too_late.min(until))
                .or_else(|| self.first_fit(&self.openings(first.and(self.licensed(until))?, too_late, None), too_late)),
            None => self.first_fit(openings, too_late),
        }
    }

    /// When each node first has room for a share, if that is before `too_late`. Only those that are `hopeful` can.
    fn openings(&self, first: Timestamp, too_late: Timestamp, hopeful: Option<&[bool]>) -> Vec<(Timestamp, usize)> {
        let nodes = self.nodes.partition_nodes().filter(|&node| hopeful.is_none_or(|hopeful| hopeful[node]));
        let opening = |node| Some((self.opens(node, first).filter(|&opens| opens < too_late)?, node));
        let openings: Vec<_> = nodes.filter_map(opening).collect();
        debug_assert!(hopeful.is_none() || openings == self.openings(first, too_late, None));
        openings
    }

    /// Whether a node's opening depends only on its tenants, bookings and reservations, so that the last plan's findings
    /// can be reused.
    fn follows_nodes_alone(&self) -> bool {
        let (state, spec) = (self.nodes.state, &self.job.spec);
        let may_use_reservation = self.nodes.reservation.is_some() || spec.warning.is_some();
        (state.reservations.is_empty() || !may_use_reservation)
            && spec.needs.licenses.is_empty()
            && !state.config.scheduling.is_responsive()
    }

    /// Where the start rests on assumed ends, moves the job to the nodes that lack the least for it now. It looks at its
    /// own nodes and the `others`, or at all.
    fn nearest_to_free(
        &self,
        start: Timestamp,
        placement: Placement,
        others: Option<&[bool]>,
    ) -> (Timestamp, Placement) {
        let state = self.nodes.state;
        // A suspended job's end is assumed too, but with a time limit it does come.
        let will_end = |tenant: &Tenant| tenant.is_suspended() && tenant.job.terms.time_limit.seconds().is_some();
        let is_assumed_gone = |tenant: &Tenant| tenant.end.assumed && tenant.end.at <= start && !will_end(tenant);
        if !placement.iter().any(|each| state.nodes[each.node].tenants.iter().any(is_assumed_gone)) {
            return (start, placement);
        }
        // Assumed ends that differ by less than the offset tell nothing.
        let latest = if start < HORIZON { start + state.config.scheduling.duration_offset } else { start };
        // Most nodes are ruled out by a look at that one moment.
        let has_room =
            |node| self.nodes.threshold(node).is_some_and(|least| covers(self.profile(node).at(latest), least));
        let mut wanted = others.map_or_else(|| vec![true; state.nodes.len()], Vec::from);
        for portion in &placement {
            wanted[portion.node] = true;
        }
        let is_open = |&node: &usize| wanted[node] && has_room(node) && self.opens(node, latest) == Some(latest);
        let nodes = self.nodes.partition_nodes().filter(is_open);
        let offers: Vec<_> = nodes.filter_map(|node| self.offer_at(node, latest)).collect();
        let nearer = match self.place_later(&offers) {
            Some(nearer) if self.has_licenses(latest) && self.is_close_enough(&nearer, start) => nearer,
            _ => return (start, placement),
        };
        let fits_from = |from| {
            let each = nearer.iter().map(|each| self.profile(each.node).earliest(from, &each.amounts, self.end_of()));
            each.map(|start| start.unwrap_or(latest)).fold(from, Timestamp::max).min(latest)
        };
        let soonest = fits_from(start);
        let is_stable = fits_from(soonest) == soonest && self.has_licenses(soonest);
        (if is_stable { soonest } else { latest }, nearer)
    }

    /// From here on there is no use in planning: the job's reservation or deadline is past, or the board has run out of
    /// the occurrences of a repeating reservation.
    fn last_chance(&self) -> Timestamp {
        let repeating = self.nodes.state.reservations.iter().filter(|each| each.period().is_some());
        let on_its_nodes = repeating.filter(|each| {
            let nodes = each.nodes.iter().filter_map(|reserved| self.nodes.state.topology.find(&reserved.node));
            let too_long = each
                .period()
                .is_some_and(|period| self.span(self.now).end - self.now > period - (each.end - each.start));
            too_long
                && nodes.filter(|&node| self.nodes.threshold(node).is_some()).count()
                    >= self.nodes.partition_nodes().count()
        });
        let planned_until = on_its_nodes.filter_map(|each| Some(reservation_spans(each, self.now).last()?.start));
        let own = [self.nodes.bounds().map(|each| each.end), last_start(self.job).map(|last| last + 1)];
        own.into_iter().flatten().chain(planned_until).min().unwrap_or(Timestamp::NEVER)
    }

    pub fn as_before(&self, before: Option<&Booking>) -> Option<Slot> {
        let booking = before.filter(|booking| self.fits_at(booking.span.start, &booking.placement))?;
        Some(Slot { start: booking.span.start, placement: booking.placement.clone(), open_sooner: None })
    }

    pub fn fits_at(&self, start: Timestamp, placement: &Placement) -> bool {
        let fits = |portion: &Portion| {
            self.opens(portion.node, start) == Some(start)
                && self.offer_at(portion.node, start).is_some_and(|offer| covers(&offer.free, &portion.amounts))
        };
        start > self.now && self.has_licenses(start) && placement.iter().all(fits)
    }

    fn licensed(&self, from: Timestamp) -> Option<Timestamp> {
        self.license_profile().earliest(from, &self.licenses, self.end_of())
    }

    fn end_of(&self) -> impl Fn(Timestamp) -> Timestamp {
        |start| self.window(start).end
    }

    /// The first moment from `from` at which the node might take the smallest share.
    fn opens(&self, node: usize, from: Timestamp) -> Option<Timestamp> {
        let (threshold, held) = (self.nodes.threshold(node)?, &self.nodes.state.nodes[node]);
        if !held.is_in_service() {
            return None;
        }
        let mut from = from.max(held.up_at(self.nodes.machine(node), self.now));
        if self.board.has_rivals[node] || self.nodes.demand.excludes_some() {
            let suspects =
                held.tenants.iter().filter(|each| self.nodes.demand.excludes_some() || restricts_sharing(each));
            for rival in suspects.filter(|each| self.is_rival(each) || self.may_not_borrow_from(each)) {
                from = from.max(rival.end.at);
            }
        }
        let from = self.reserved_until(node).map_or(from, |end| end.max(from));
        self.profile(node).earliest(from, threshold, self.end_of())
    }

    fn offer_at(&self, node: usize, start: Timestamp) -> Option<Offer> {
        let mut free = self.within_reservation(node, self.profile(node).during(self.window(start)));
        free[CPU] = free[CPU].min(self.partition_cpus(node, start, |_| true));
        let tenants = self.nodes.state.nodes[node].tenants.iter();
        self.narrow_to_gpus(node, &mut free, tenants.filter(|tenant| tenant.end.at > start));
        self.nodes.offer(node, free)
    }

    /// Sweeps forward through the moments at which some node gains room, until the job fits or it is too late.
    fn first_fit(&self, openings: &[(Timestamp, usize)], too_late: Timestamp) -> Option<(Timestamp, Placement)> {
        let demand = self.nodes.demand;
        let opening = |node, from| Some(Reverse((self.opens(node, from)?, node)));
        let mut gains: BinaryHeap<_> = openings.iter().copied().map(Reverse).collect();
        let mut open = Open::default();
        let mut start = self.now;
        while let Some(&Reverse((next, _))) = gains.peek() {
            start = self.licensed(start.max(next)).filter(|&start| start < too_late)?;
            let mut due = Vec::new();
            while let Some(Reverse((_, node))) = gains.peek().copied().filter(|gain| gain.0.0 <= start) {
                gains.pop();
                due.push(node);
            }
            // A node's room can shrink unseen, as the window slides into a booking. So what `open` holds is an upper
            // bound, and is looked at anew before it is relied on.
            for again in [false, true] {
                for node in due.drain(..) {
                    let offer = self.offer_at(node, start);
                    let next = self.profile(node).next_change(start);
                    let may_grow = offer.as_ref().is_none_or(|offer| offer.room != demand.most);
                    if open.set(node, start, offer, may_grow) {
                        gains.extend(next.and_then(|next| opening(node, next)));
                    }
                }
                if again || !open.could_suffice(demand) {
                    break;
                }
                due.extend(open.older_than(start));
            }
            if open.could_suffice(demand)
                && let Some(placement) = self.place_later(&open.offers())
                && self.is_close_enough(&placement, start)
            {
                return Some((start, placement));
            }
        }
        None
    }

    fn place_later(&self, offers: &[Offer]) -> Option<Placement> {
        let state = self.nodes.state;
        place(self.nodes.demand, &state.topology, offers, |offer, taken| {
            let (machine, free) = (self.nodes.machine(offer.node), state.nodes[offer.node].free());
            let lacking = taken.iter().zip(free).filter(|(taken, _)| **taken > 0);
            let shortfall = lacking.map(|(taken, free)| (taken - free).max(0) * 1000 / taken).max().unwrap_or(0);
            Score::new(shortfall, Footprint::of(machine, &offer.free))
        })
    }
}

/// The nodes that a sweep has found room on.
#[derive(Default)]
struct Open {
    /// With the moment at which each was looked at.
    offers: HashMap<usize, (Timestamp, Offer)>,
    sum: Share,
    /// The moment from which each node's next gain was last sought, so that it is not awaited twice.
    sought: HashMap<usize, Timestamp>,
}

impl Open {
    /// Says whether the node's next gain has to be awaited.
    fn set(&mut self, node: usize, at: Timestamp, offer: Option<Offer>, may_grow: bool) -> bool {
        if let Some((_, old)) = self.offers.remove(&node) {
            self.sum = Share { tasks: self.sum.tasks - old.room.tasks, gres: self.sum.gres - old.room.gres };
        }
        if let Some(offer) = offer {
            self.sum = Share { tasks: self.sum.tasks + offer.room.tasks, gres: self.sum.gres + offer.room.gres };
            self.offers.insert(node, (at, offer));
        }
        may_grow && self.sought.insert(node, at) != Some(at)
    }

    fn could_suffice(&self, demand: &Demand) -> bool {
        could_suffice(demand, self.offers.len(), [self.sum].into_iter())
    }

    fn older_than(&self, moment: Timestamp) -> Vec<usize> {
        self.offers.iter().filter(|(_, (at, _))| *at < moment).map(|(node, _)| *node).collect()
    }

    fn offers(&self) -> Vec<Offer> {
        self.offers.values().map(|(_, offer)| offer.clone()).collect()
    }
}
