//! Where one job can run: now, at the earliest, or ever.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;

use super::Booking;
use super::binding::{cpus_of, cpus_with_room, device_range, shards_in_use};
use super::board::{Board, reservation_spans, set_aside, set_aside_licenses};
use super::demand::{Demand, Share};
use super::job_mix::summary;
use super::placement::{Offer, Placement, Portion, Score, could_suffice, place};
use crate::model::{GPU, Job, Reservation, ReservationFlag, SHARD, Seconds, TimeLimit, Timestamp};
use crate::scheduler::State;
use crate::scheduler::tenancy::{HORIZON, Tenant};
use crate::scheduler::timeline::{Amounts, Profile, Span, covers};
use crate::scheduler::topology::{CPU, Machine, WHOLE_CPU};

/// The nodes that could ever take a share of a job.
pub struct Candidates<'a> {
    pub state: &'a State,
    pub demand: &'a Demand,
    pub reservation: Option<&'a Reservation>,
    /// `Demand::threshold` of each class of node.
    thresholds: Vec<Option<Amounts>>,
}

impl<'a> Candidates<'a> {
    pub fn new(state: &'a State, demand: &'a Demand) -> Self {
        let topology = &state.topology;
        let thresholds = topology.classes.iter().map(|&node| demand.threshold(&topology.nodes[node])).collect();
        let reservation = demand.spec.reservation.as_ref().and_then(|name| state.reservation(name));
        Self { state, demand, reservation, thresholds }
    }

    /// Only those that also have the features that the job prefers.
    pub fn preferred(mut self) -> Option<Self> {
        let (preference, topology) = (self.demand.needs().preference.as_ref()?, &self.state.topology);
        for (threshold, &node) in self.thresholds.iter_mut().zip(&topology.classes) {
            threshold.take_if(|_| !preference.each.accepts(&topology.nodes[node].spec.features));
        }
        Some(self)
    }

    pub fn machine(&self, node: usize) -> &'a Machine {
        &self.state.topology.nodes[node]
    }

    pub fn partition_nodes(&self) -> impl Iterator<Item = usize> + use<'a> {
        self.state.topology.partitions[self.demand.partition].iter().copied()
    }

    /// Whether the job's own lists of nodes, and its reservation, leave it this node.
    pub fn is_allowed(&self, node: usize) -> bool {
        let (needs, name) = (self.demand.needs(), &self.machine(node).spec.name);
        let is_full = needs.required_nodes.len() >= self.demand.max_nodes as usize;
        let reserved = self.reservation.filter(|each| !each.nodes.is_empty() && !each.has(ReservationFlag::AnyNodes));
        !needs.excluded_nodes.contains(name)
            && (!is_full || needs.required_nodes.contains(name))
            && reserved.is_none_or(|reservation| reservation.nodes.iter().any(|each| each.node == *name))
    }

    pub fn threshold(&self, node: usize) -> Option<&Amounts> {
        self.thresholds[self.machine(node).class].as_ref().filter(|_| self.is_allowed(node))
    }

    pub fn offer(&self, node: usize, free: Amounts) -> Option<Offer> {
        let room = self.demand.room(self.machine(node), &free)?;
        Some(Offer { node, free, room, cost: 0 })
    }

    /// Where the job would run if the nodes that `usable` picks were empty.
    pub fn on_empty(&self, usable: impl Fn(usize) -> bool) -> Option<Placement> {
        let mut rooms: Vec<Option<Offer>> = vec![None; self.thresholds.len()];
        let nodes = self.partition_nodes().filter(|&node| self.threshold(node).is_some() && usable(node));
        let offers = nodes.filter_map(|node| {
            let machine = self.machine(node);
            let alike = &mut rooms[machine.class];
            if alike.is_none() {
                *alike = self.offer(node, machine.capacity.clone());
            }
            Some(Offer { node, ..alike.clone()? })
        });
        let needs = self.demand.needs();
        let any_will_do = self.demand.max_nodes == 1 && needs.constraint.is_none();
        let offers: Vec<_> = match any_will_do {
            true => offers.filter(|offer| could_suffice(self.demand, 1, [offer.room].into_iter())).take(1).collect(),
            false => offers.collect(),
        };
        place(self.demand, &self.state.topology, &offers, |_, _| Score::default())
    }
}

/// What becomes of a tenant if the job starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Stays,
    IsSuspended,
    Leaves,
}

/// One job against a board.
pub struct Search<'a> {
    pub nodes: Candidates<'a>,
    pub job: &'a Job,
    pub now: Timestamp,
    pub limit: TimeLimit,
    /// A run time below the limit, which is all that has to fit before the bookings.
    pub guess: Option<Seconds>,
    pub licenses: Amounts,
    board: &'a Board,
    /// For a job in an advance reservation: the profiles with that given back, and the most CPUs it may take.
    inside: HashMap<usize, (Profile, i64)>,
    inside_licenses: Option<Profile>,
}

impl<'a> Search<'a> {
    pub fn new(nodes: Candidates<'a>, job: &'a Job, board: &'a Board, now: Timestamp) -> Self {
        let (limit, licenses) = (nodes.demand.time_limit, nodes.state.license_amounts(&job.spec.needs.licenses));
        let mut search = Self {
            nodes,
            job,
            now,
            limit,
            licenses,
            board,
            guess: None,
            inside: HashMap::default(),
            inside_licenses: None,
        };
        if let Some(own) = search.nodes.reservation {
            search.enter(own);
        }
        search
    }

    fn enter(&mut self, own: &Reservation) {
        let state = self.nodes.state;
        let overlaps = |each: &Reservation| each.has(ReservationFlag::Overlap);
        let yields = |other: &&Reservation| {
            other.name == own.name
                || own.has(ReservationFlag::Maint)
                || (!other.has(ReservationFlag::Maint) && (overlaps(own) || overlaps(other)))
        };
        for reservation in state.reservations.iter().filter(yields) {
            for reserved in &reservation.nodes {
                let Some(node) = state.topology.find(&reserved.node) else { continue };
                let amounts = set_aside(state, reservation, reserved, node);
                let copy = || (Profile::clone(&self.board.nodes[node]), i64::MAX);
                let (profile, most_cpus) = self.inside.entry(node).or_insert_with(copy);
                reservation_spans(reservation, self.now).for_each(|span| profile.give(span, &amounts));
                if reservation.name == own.name {
                    *most_cpus = amounts[CPU];
                }
            }
        }
        let (licenses, amounts) =
            (self.inside_licenses.insert(self.board.licenses.clone()), set_aside_licenses(state, own));
        reservation_spans(own, self.now).for_each(|span| licenses.give(span, &amounts));
    }

    pub fn profile(&self, node: usize) -> &Profile {
        let inside = if self.inside.is_empty() { None } else { self.inside.get(&node) };
        inside.map_or(&self.board.nodes[node], |(profile, _)| profile)
    }

    pub fn license_profile(&self) -> &Profile {
        self.inside_licenses.as_ref().unwrap_or(&self.board.licenses)
    }

    /// What the job is planned to occupy if it starts at `start`.
    pub fn span(&self, start: Timestamp) -> Span {
        let settings = &self.nodes.state.config.scheduling;
        let end = match self.guess.or(self.limit.seconds()).or(settings.default_duration.seconds()) {
            Some(duration) => start + duration + settings.duration_offset,
            None => Timestamp::NEVER,
        };
        let last = self.nodes.reservation.map_or(Timestamp::NEVER, |reservation| reservation.end);
        Span { start, end: end.min(last).max(start + 1) }
    }

    /// What has to be free for it. An assumed end has to come strictly before whatever is planned next.
    pub fn window(&self, start: Timestamp) -> Span {
        let span = self.span(start);
        let is_assumed = self.limit == TimeLimit::Unlimited && self.nodes.reservation.is_none();
        Span { start, end: span.end + Seconds::from(is_assumed) }
    }

    pub fn has_licenses(&self, start: Timestamp) -> bool {
        covers(&self.license_profile().during(self.window(start)), &self.licenses)
    }

    /// Where the job can start now without delaying anything on the board.
    pub fn start_now(&self) -> Option<Placement> {
        let (floor, window) = (self.nodes.demand.floor(), self.window(self.now));
        let roomy = self.nodes.partition_nodes().filter(|&node| covers(&self.board.free[node], &floor));
        let offers = roomy.filter_map(|node| {
            let threshold = self.nodes.threshold(node)?;
            let free = Some(self.profile(node).during(window)).filter(|free| covers(free, threshold))?;
            self.nodes.offer(node, self.usable_now(node, free, &|_| Fate::Stays)?)
        });
        let offers: Vec<_> = offers.collect();
        if offers.is_empty() || !self.has_licenses(self.now) {
            return None;
        }
        let state = self.nodes.state;
        let least_loaded = state.config.scheduling.least_loaded || self.partition().least_loaded;
        place(self.nodes.demand, &state.topology, &offers, |offer, taken| {
            let (machine, free) = (self.nodes.machine(offer.node), state.nodes[offer.node].free());
            let ([cpus, memory, gpus], taken_sum) = (summary(machine, free), summary(machine, taken));
            match least_loaded {
                true => [-cpus, 0, 0, 0],
                false => {
                    let stranding = state.mix.stranding(machine, free, taken);
                    [stranding, gpus - taken_sum[2], cpus - taken_sum[0], memory - taken_sum[1]]
                }
            }
        })
    }

    pub fn partition(&self) -> &'a crate::model::Partition {
        &self.nodes.state.config.partitions[self.nodes.demand.partition]
    }

    /// Narrows what the timeline shows free to what the job may really take now, beside the tenants that stay.
    pub fn usable_now(&self, node: usize, mut free: Amounts, fate: &dyn Fn(&Tenant) -> Fate) -> Option<Amounts> {
        let (state, demand, machine) = (self.nodes.state, self.nodes.demand, self.nodes.machine(node));
        let tenants = state.nodes[node].tenants.iter().filter(|tenant| fate(tenant) != Fate::Leaves);
        if !state.nodes[node].is_ready() || tenants.clone().any(|tenant| self.is_rival(tenant)) {
            return None;
        }
        let running = tenants.clone().filter(|tenant| !tenant.is_suspended() && fate(tenant) == Fate::Stays);
        if demand.sharers > 1 || tenants.clone().any(|tenant| tenant.shares_cpus) {
            let with_room = cpus_with_room(machine, running.clone(), demand.sharers);
            free[CPU] = free[CPU].min(demand.cpu_parts(with_room.iter().map(|cpus| cpus.len()).sum()));
        }
        let mut lenders = tenants.clone().filter(|tenant| self.may_not_borrow_from(tenant)).peekable();
        if lenders.peek().is_some() {
            free[CPU] -= cpus_of(lenders).without(&cpus_of(running.clone())).len() as i64 * WHOLE_CPU;
        }
        if let Some(most) = self.partition().max_cpus_per_node {
            let ours = running.filter(|tenant| tenant.run().partition == self.partition().name);
            free[CPU] = free[CPU].min(i64::from(most) * WHOLE_CPU - ours.map(|each| each.amounts[CPU]).sum::<i64>());
        }
        if let Some((shards, _)) = machine.pools(SHARD).next() {
            let used = shards_in_use(machine, tenants);
            for (position, pool) in machine.pools(GPU) {
                let whole = device_range(machine, position, pool).filter(|&gpu| used.get(gpu as usize) == Some(&0));
                free[position] = free[position].min(whole.count() as i64);
            }
            if demand.gres.iter().any(|need| need.name == SHARD) {
                free[shards] = free[shards].min(machine.shards_per_gpu() - used.iter().min().unwrap_or(&0));
            }
        }
        Some(self.within_reservation(node, free))
    }

    pub fn room_now(&self, node: usize, free: Amounts) -> Option<Share> {
        self.nodes.demand.room(self.nodes.machine(node), &self.usable_now(node, free, &|_| Fate::Stays)?)
    }

    /// A tenant that the job may not share a node with.
    pub fn is_rival(&self, tenant: &Tenant) -> bool {
        let demand = self.nodes.demand;
        (demand.excludes_users || tenant.excludes_users) && tenant.job.owner.uid != demand.owner
    }

    /// A job that the scheduler suspended lends its cores only to jobs that can be made to give them back.
    fn may_not_borrow_from(&self, tenant: &Tenant) -> bool {
        let state = self.nodes.state;
        tenant.run().suspension.is_some_and(|suspension| suspension.preemptor.is_some())
            && state.preempt_mode(self.job, self.partition()).is_none()
            && !state.outranks(self.job, self.partition(), &tenant.job)
    }

    fn within_reservation(&self, node: usize, mut free: Amounts) -> Amounts {
        if let Some((_, most_cpus)) = self.inside.get(&node) {
            free[CPU] = free[CPU].min(*most_cpus);
        }
        free
    }

    /// The earliest start on the board, and where. Among places equally soon, the one that it had `before`, since
    /// others were planned and started around that; but the one nearest to free where the ends are only assumed.
    pub fn earliest(&self, before: Option<&Booking>) -> Option<(Timestamp, Placement)> {
        let kept =
            before.filter(|booking| self.still_fits(booking)).map(|each| (each.span.start, each.placement.clone()));
        let sooner = self.first_fit(kept.as_ref().map_or(Timestamp::NEVER, |(start, _)| *start));
        let (start, placement) = sooner.or(kept)?;
        let state = self.nodes.state;
        let is_doubtful = |tenant: &Tenant| tenant.tenure.assumed && tenant.tenure.end <= start;
        if !placement.iter().any(|each| state.nodes[each.node].tenants.iter().any(is_doubtful)) {
            return Some((start, placement));
        }
        // Assumed ends that differ by less than the offset tell nothing.
        let latest = if start < HORIZON { start + state.config.scheduling.duration_offset } else { start };
        let nodes = self.nodes.partition_nodes().filter(|&node| self.opens(node, latest) == Some(latest));
        let offers: Vec<_> = nodes.filter_map(|node| self.offer_at(node, latest)).collect();
        let Some(nearer) = self.place_later(&offers).filter(|_| self.has_licenses(latest)) else {
            return Some((start, placement));
        };
        let fits_from = |from| {
            let each = nearer.iter().map(|each| self.profile(each.node).earliest(from, &each.amounts, self.end_of()));
            each.map(|start| start.unwrap_or(latest)).fold(from, Timestamp::max).min(latest)
        };
        let soonest = fits_from(start);
        let holds = fits_from(soonest) == soonest && self.has_licenses(soonest);
        Some((if holds { soonest } else { latest }, nearer))
    }

    fn still_fits(&self, booking: &Booking) -> bool {
        let start = booking.span.start;
        let fits = |portion: &Portion| {
            self.opens(portion.node, start) == Some(start)
                && self.offer_at(portion.node, start).is_some_and(|offer| covers(&offer.free, &portion.amounts))
        };
        start > self.now && self.has_licenses(start) && booking.placement.iter().all(fits)
    }

    fn end_of(&self) -> impl Fn(Timestamp) -> Timestamp {
        |start| self.window(start).end
    }

    /// The first moment from `from` at which the node might take the smallest share.
    fn opens(&self, node: usize, from: Timestamp) -> Option<Timestamp> {
        let (threshold, held) = (self.nodes.threshold(node)?, &self.nodes.state.nodes[node]);
        let rivals = held.tenants.iter().take_while(|_| self.board.has_rivals || self.nodes.demand.excludes_users);
        let from = rivals
            .filter(|each| self.is_rival(each) || self.may_not_borrow_from(each))
            .map(|each| each.tenure.end)
            .fold(from, Timestamp::max);
        self.profile(node).earliest(from, threshold, self.end_of()).filter(|_| held.is_in_service())
    }

    fn offer_at(&self, node: usize, start: Timestamp) -> Option<Offer> {
        self.nodes.offer(node, self.within_reservation(node, self.profile(node).during(self.window(start))))
    }

    /// Sweeps forward through the moments at which some node gains room, until the job fits or it is too late.
    fn first_fit(&self, too_late: Timestamp) -> Option<(Timestamp, Placement)> {
        let demand = self.nodes.demand;
        let licensed = |from| self.license_profile().earliest(from, &self.licenses, self.end_of());
        let first = licensed(self.nodes.reservation.map_or(self.now, |each| each.start).max(self.now + 1))?;
        let opening = |node, from| Some(Reverse((self.opens(node, from)?, node)));
        let mut gains: BinaryHeap<_> = self.nodes.partition_nodes().filter_map(|node| opening(node, first)).collect();
        let mut open = Open::default();
        let mut start = first;
        let last = self.nodes.reservation.map_or(too_late, |reservation| reservation.end.min(too_late));
        while let Some(&Reverse((next, _))) = gains.peek() {
            start = licensed(start.max(next)).filter(|&start| start < last)?;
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
            let [cpus, memory, gpus] = summary(machine, &offer.free);
            [shortfall, gpus, cpus, memory]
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
