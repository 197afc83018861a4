//! One job against a board: what is free for it, and whether it can start now.

use foldhash::HashMap;

use super::binding::{cpus_of, cpus_with_room, within_socket_limit};
use super::board::Board;
use super::candidates::Candidates;
use super::placement::{Offer, Score, place};
use crate::model::{GPU, Job, Partition, Reservation, ReservationFlag, Seconds, TimeLimit, Timestamp};
use crate::scheduler::nodes::{CPU, FIRST_GRES, Footprint, Tenant, WHOLE_CPU};
use crate::scheduler::plan::{Placement, Share};
use crate::scheduler::reservations::reservation_spans;
use crate::scheduler::timeline::{Profile, Resources, Span, covers};

/// How many more nodes than it needs a job chooses from on a rough board.
const ROUGH_CHOICE: usize = 4;

/// What becomes of a tenant if the job starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Displacement {
    Stays,
    IsSuspended,
    Leaves,
}

/// Where a job can start now, and with what time limit.
pub struct Fit {
    pub placement: Placement,
    pub limit: TimeLimit,
}

pub struct Search<'a> {
    pub nodes: Candidates<'a>,
    pub job: &'a Job,
    pub now: Timestamp,
    pub limit: TimeLimit,
    pub licenses: Resources,
    pub board: &'a Board,
    /// For a job in an advance reservation: the profiles with that given back, and the most that it may take of some resources.
    inside: HashMap<usize, (Profile, Vec<(usize, i64)>)>,
    /// How long the nodes that it may be given take to boot. With `None`, it gets only those that are on.
    boot: Option<Seconds>,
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
            inside: HashMap::default(),
            inside_licenses: None,
            boot: None,
        };
        if let Some(own) = search.nodes.reservation {
            search.enter(own);
        } else if job.spec.warning.is_some() {
            let state = search.nodes.state;
            state.reservations.iter().filter(|each| each.tolerates(job)).for_each(|each| search.give_back(each, false));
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
            self.give_back(reservation, reservation.name == own.name && own.bounding().is_some());
        }
        let (licenses, amounts) =
            (self.inside_licenses.insert(self.board.licenses.clone()), state.set_aside_licenses(own));
        for span in reservation_spans(own, self.now) {
            licenses.give(span, &amounts);
        }
    }

    /// Lets the job have what the reservation keeps of its nodes. With `is_bound`, it may have no more of them.
    fn give_back(&mut self, reservation: &Reservation, is_bound: bool) {
        let (state, spans) = (self.nodes.state, reservation_spans(reservation, self.now));
        for reserved in &reservation.nodes {
            let Some(node) = state.topology.find(&reserved.node) else { continue };
            let amounts = state.set_aside(reservation, reserved, node);
            let copy = || (Profile::clone(&self.board.nodes[node]), Vec::new());
            let (profile, most) = self.inside.entry(node).or_insert_with(copy);
            spans.clone().for_each(|span| profile.give(span, &amounts));
            if is_bound {
                *most =
                    state.topology.nodes[node].reserved_amounts(reserved).map(|(at, _)| (at, amounts[at])).collect();
            }
        }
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
        let end = match self.limit.seconds().or(settings.default_duration.seconds()) {
            Some(duration) => start + self.boot.unwrap_or(0) + duration + settings.duration_offset,
            None => Timestamp::NEVER,
        };
        let last = self.nodes.bounds().map_or(Timestamp::NEVER, |reservation| reservation.end);
        Span { start, end: end.min(last).max(start + 1) }
    }

    /// The time in which its resources have to be free. An assumed end has to come strictly before whatever is planned next.
    pub fn window(&self, start: Timestamp) -> Span {
        let span = self.span(start);
        let is_assumed = self.limit == TimeLimit::Unlimited && self.nodes.bounds().is_none();
        Span { start, end: span.end + Seconds::from(is_assumed) }
    }

    pub fn has_licenses(&self, start: Timestamp) -> bool {
        covers(&self.license_profile().during(self.window(start)), &self.licenses)
    }

    /// Where the job can start now without delaying anything on the board.
    pub fn start_now(&self) -> Option<Placement> {
        let (floor, window) = (self.nodes.demand.floor(), self.window(self.now));
        let roomy = self.nodes.partition_nodes().filter(|&node| self.board.free[node].covers(floor));
        let is_usable = |&node: &usize| self.boot.is_some() || !self.nodes.state.nodes[node].is_asleep();
        let mut all = roomy.filter(is_usable).filter_map(|node| {
            let threshold = self.nodes.threshold(node)?;
            let free = Some(self.profile(node).during(window)).filter(|free| covers(free, threshold))?;
            self.nodes.offer(node, self.usable_now(node, free, &|_| Displacement::Stays)?)
        });
        let mut offers = Vec::new();
        if self.board.is_rough {
            offers.extend(all.by_ref().take(self.nodes.demand.min_nodes as usize + ROUGH_CHOICE));
            if let Some(placement) = self.place_now(&offers) {
                return Some(placement);
            }
        }
        offers.extend(all);
        self.place_now(&offers)
    }

    fn place_now(&self, offers: &[Offer]) -> Option<Placement> {
        if offers.is_empty() || !self.has_licenses(self.now) {
            return None;
        }
        let state = self.nodes.state;
        let least_loaded = state.config.scheduling.least_loaded || self.partition().least_loaded;
        place(self.nodes.demand, &state.topology, offers, |offer, taken| {
            let (machine, free) = (self.nodes.machine(offer.node), state.nodes[offer.node].free());
            let before = Footprint::of(machine, free);
            if least_loaded {
                Score::new(-before.cpu_parts, Footprint::default())
            } else {
                Score::new(state.mix.stranding(machine, free, taken), before.minus(Footprint::of(machine, taken)))
            }
        })
        .filter(|placement| self.is_close_enough(placement, self.now))
    }

    /// Whether `--switches` lets the job start there at that time.
    pub fn is_close_enough(&self, placement: &Placement, start: Timestamp) -> bool {
        let spanned = || self.nodes.state.topology.network.spanned_by(placement.iter().map(|portion| portion.node));
        self.nodes.state.switch_wait(self.job).is_none_or(|(most, until)| start >= until || spanned() <= most)
    }

    /// A start now with the job's time limit, or with as much of it above `--time-min` as the board allows.
    pub fn longest_start(mut self) -> Option<Fit> {
        let (state, asked) = (self.nodes.state, self.limit);
        self.longest_fit().or_else(|| {
            let all = self.nodes.partition_nodes().filter(|_| state.config.power.is_on());
            let asleep = all.filter(|&node| state.nodes[node].is_asleep() && self.nodes.threshold(node).is_some());
            let up = asleep.map(|node| state.nodes[node].up_at(self.nodes.machine(node), self.now)).max()?;
            (self.boot, self.limit) = (Some(up - self.now), asked);
            self.longest_fit()
        })
    }

    fn longest_fit(&mut self) -> Option<Fit> {
        let spec = &self.job.spec;
        if let Some(deadline) = spec.deadline {
            self.limit = self.limit.min(TimeLimit::of((deadline - self.now) / 60 * 60).max(TimeLimit::Seconds(60)));
        }
        let asked = self.limit;
        if let Some(placement) = self.start_now() {
            return Some(Fit { placement, limit: asked });
        }
        self.limit = Some(TimeLimit::of(spec.time_min?)).filter(|&least| least < asked)?;
        let placement = self.start_now()?;
        let shortages = placement.iter().map(|each| self.profile(each.node).first_shortage(self.now, &each.amounts));
        let gap_ends = shortages.fold(self.license_profile().first_shortage(self.now, &self.licenses), Ord::min);
        let gap = gap_ends - self.now - self.boot.unwrap_or(0) - self.nodes.state.config.scheduling.duration_offset;
        Some(Fit { placement, limit: TimeLimit::of(gap / 60 * 60).clamp(self.limit, asked) })
    }

    /// Whether the job would start now if nothing were booked.
    pub fn fits_beside_tenants(&self) -> bool {
        let state = self.nodes.state;
        let nodes = self.nodes.partition_nodes().filter(|&node| self.nodes.threshold(node).is_some());
        let free = |node: usize| self.usable_now(node, state.nodes[node].free().into(), &|_| Displacement::Stays);
        let offers: Vec<_> = nodes.filter_map(|node| self.nodes.offer(node, free(node)?)).collect();
        place(self.nodes.demand, &state.topology, &offers, |_, _| Score::default()).is_some()
    }

    pub fn partition(&self) -> &'a Partition {
        &self.nodes.state.config.partitions[self.nodes.demand.partition]
    }

    /// Narrows what the timeline shows free to what the job may really take now, beside the tenants that stay.
    pub fn usable_now(
        &self,
        node: usize,
        mut free: Resources,
        displacement: &dyn Fn(&Tenant) -> Displacement,
    ) -> Option<Resources> {
        let (state, demand, machine) = (self.nodes.state, self.nodes.demand, self.nodes.machine(node));
        let tenants = state.nodes[node].tenants.iter().filter(|tenant| displacement(tenant) != Displacement::Leaves);
        if !state.nodes[node].is_ready()
            || self.reserved_until(node).is_some()
            || tenants.clone().any(|tenant| self.is_rival(tenant))
        {
            return None;
        }
        let running =
            tenants.clone().filter(|tenant| !tenant.is_suspended() && displacement(tenant) == Displacement::Stays);
        if demand.sharers > 1 || tenants.clone().any(|tenant| tenant.shares_cpus) {
            let with_room = cpus_with_room(machine, running.clone(), demand.sharers);
            free[CPU] = free[CPU].min(demand.cpu_parts(with_room.iter().map(|cpus| cpus.len()).sum()));
        }
        let mut lenders = tenants.clone().filter(|tenant| self.may_not_borrow_from(tenant)).peekable();
        if lenders.peek().is_some() {
            free[CPU] -= cpus_of(lenders).without(&cpus_of(running)).len() as i64 * WHOLE_CPU;
        }
        free[CPU] =
            free[CPU].min(self.partition_cpus(node, self.now, |tenant| displacement(tenant) == Displacement::Stays));
        self.narrow_to_gpus(node, &mut free, tenants);
        Some(self.within_reservation(node, free))
    }

    /// The timeline counts the parts of all GPUs together, but a job's parts are those of one.
    pub fn narrow_to_gpus<'t>(&self, node: usize, free: &mut Resources, tenants: impl Iterator<Item = &'t Tenant>) {
        let (demand, machine) = (self.nodes.demand, self.nodes.machine(node));
        if machine.divisions.is_empty() {
            return;
        }
        let occupancy = machine.occupancy(tenants.map(Tenant::grant));
        for (position, _) in machine.pools(GPU) {
            free[position] = free[position].min(occupancy.whole_gpus(position));
        }
        let is_asked = |at: usize| demand.gres.iter().any(|need| need.name == machine.spec.gres[at - FIRST_GRES].name);
        for division in machine.divisions.iter().filter(|division| is_asked(division.position)) {
            free[division.position] = free[division.position].min(occupancy.most_parts(division));
        }
    }

    pub fn room_now(&self, node: usize, free: Resources) -> Option<Share> {
        self.nodes.demand.room(self.nodes.machine(node), &self.usable_now(node, free, &|_| Displacement::Stays)?)
    }

    /// What `MaxCPUsPerNode` and `MaxCPUsPerSocket` leave of a node from `start`, beside the partition's running and booked jobs.
    pub fn partition_cpus(&self, node: usize, start: Timestamp, stays: impl Fn(&Tenant) -> bool) -> i64 {
        let (state, partition) = (self.nodes.state, self.partition());
        let machine = self.nodes.machine(node);
        let Some(most) = partition.most_cpus(machine.spec.sockets) else { return i64::MAX };
        let there = state.nodes[node].tenants.iter().filter(|tenant| tenant.end.at > start && stays(tenant));
        let own = there.clone().filter(|tenant| tenant.run().partition == partition.name);
        let mut left = i64::from(most) * WHOLE_CPU - own.map(|tenant| tenant.amounts[CPU]).sum::<i64>();
        if let Some(within) = within_socket_limit(self.nodes.demand, machine, there) {
            left = left.min(within.len() as i64 * WHOLE_CPU);
        }
        let bookings = state.plan.bookings.iter().filter(|booking| {
            booking.partition == self.nodes.demand.partition
                && booking.job != self.job.id
                && booking.span.overlaps(self.window(start))
        });
        let booked = bookings.flat_map(|booking| &booking.placement).filter(|portion| portion.node == node);
        left - booked.map(|portion| portion.amounts[CPU]).sum::<i64>()
    }

    /// A job without a time limit may not start before an advance reservation, unless that repeats: it would never start.
    pub fn would_outlast(&self, reservation: &Reservation) -> bool {
        self.limit == TimeLimit::Unlimited
            && self.nodes.reservation.is_none()
            && reservation.period().is_none()
            && !reservation.tolerates(self.job)
    }

    /// The end of the last advance reservation of the whole node that the job would outlast.
    pub fn reserved_until(&self, node: usize) -> Option<Timestamp> {
        let name = &self.nodes.machine(node).spec.name;
        let has_node =
            |each: &&Reservation| each.nodes.iter().any(|reserved| reserved.cpus.is_none() && reserved.node == *name);
        self.nodes
            .state
            .reservations
            .iter()
            .filter(|each| self.would_outlast(each))
            .filter(has_node)
            .map(|each| each.end)
            .max()
    }

    /// A tenant that the job may not share a node with.
    pub fn is_rival(&self, tenant: &Tenant) -> bool {
        let demand = self.nodes.demand;
        let by_user = demand.excludes_users || tenant.excludes_users;
        let by_label = tenant.excludes_labels || demand.needs().excludes_other_labels();
        (by_user && tenant.job.owner.uid != demand.owner)
            || (by_label && tenant.job.spec.needs.mcs_label() != demand.needs().mcs_label())
    }

    /// A job that the scheduler suspended lends its cores only to jobs that can be made to give them back.
    pub fn may_not_borrow_from(&self, tenant: &Tenant) -> bool {
        let state = self.nodes.state;
        // The amounts are at hand, and the job's record would be a cache miss.
        tenant.amounts[CPU] == 0
            && tenant.run().suspension.is_some_and(|suspension| suspension.preemptor.is_some())
            && state.preempt_mode(self.job, self.partition()).is_none()
            && !state.outranks(&self.job.terms.qos, self.partition(), &tenant.job)
    }

    pub fn within_reservation(&self, node: usize, mut free: Resources) -> Resources {
        for &(position, most) in self.inside.get(&node).into_iter().flat_map(|(_, most)| most) {
            free[position] = free[position].min(most);
        }
        free
    }
}
