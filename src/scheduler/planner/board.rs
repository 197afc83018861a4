//! The timeline that a pass works on: what running jobs, advance reservations and bookings leave free.

use std::sync::Arc;

use super::job_mix::summary;
use super::queue::Turn;
use super::{Booking, Plan};
use crate::model::{JobId, Reservation, ReservedNode, Timestamp};
use crate::scheduler::State;
use crate::scheduler::accounting::Accounting;
use crate::scheduler::tenancy::Tenant;
use crate::scheduler::timeline::{Amounts, Profile, Span};
use crate::scheduler::topology::{CPU, WHOLE_CPU};

/// Kept between passes for as long as nothing happens but arrivals.
#[derive(Clone)]
pub struct Board {
    /// Tells this plan's refusals from an earlier one's.
    pub number: u64,
    pub laid: Timestamp,
    /// The plan before this one.
    pub previous: Arc<Plan>,
    /// For each of its bookings, whether this plan has made the very same.
    repeated: Vec<bool>,
    pub nodes: Vec<Arc<Profile>>,
    pub licenses: Profile,
    /// The CPUs, memory and GPUs free on each node now; nothing on one that cannot start a job.
    pub free: Vec<[i64; 3]>,
    /// The most of each that any node has free.
    pub ceiling: [i64; 3],
    /// Some job keeps other users off its nodes, or lends its cores to only some jobs.
    pub has_rivals: bool,
    /// A job has started on a guess of its run time, and its limit may reach into a booking.
    pub has_guessed: bool,
    /// The last turn that booked, or was first to wait in its partition. An arrival ahead of it needs a new plan.
    pub last_claim: Option<Turn>,
    /// The accounts as they will be when the booked jobs run, so that no more book than their limits will let start.
    pub booked_accounts: Option<Accounting>,
}

impl Board {
    pub fn new(state: &State, number: u64, now: Timestamp) -> Self {
        let free: Vec<_> = (0..state.nodes.len()).map(|node| free_now(state, node)).collect();
        let mut board = Self {
            number,
            laid: now,
            previous: state.plan.clone(),
            repeated: vec![false; state.plan.bookings.len()],
            nodes: state.nodes.iter().map(|node| node.profile.clone()).collect(),
            licenses: Profile::clone(&state.licenses),
            ceiling: ceiling(&free),
            free,
            has_rivals: state.nodes.iter().any(|node| node.tenants.iter().any(is_choosy)),
            has_guessed: false,
            last_claim: None,
            booked_accounts: None,
        };
        for reservation in state.reservations.iter() {
            let licenses = set_aside_licenses(state, reservation);
            for span in reservation_spans(reservation, now) {
                board.licenses.take(span, &licenses);
            }
            for reserved in &reservation.nodes {
                let Some(node) = state.topology.find(&reserved.node) else { continue };
                let amounts = set_aside(state, reservation, reserved, node);
                for span in reservation_spans(reservation, now) {
                    Arc::make_mut(&mut board.nodes[node]).take(span, &amounts);
                }
            }
        }
        board
    }

    pub fn hold(&mut self, hold: &Hold) {
        Arc::make_mut(&mut self.nodes[hold.node]).take(hold.span, &hold.amounts);
    }

    pub fn note(&mut self, booking: &Booking) {
        let mut before = self.previous.bookings.iter();
        if let Some(same) = before.position(|each| each.job == booking.job && each.holds == booking.holds) {
            self.repeated[same] = true;
        }
    }

    /// For each node, whether it may have room sooner than a booking of the previous plan: it had then, or it has
    /// changed, or something that was booked on it first is not now.
    pub fn may_open_sooner(&self, state: &State, before: &Booking) -> Option<Vec<bool>> {
        let (known, then) = (before.open_sooner.as_ref()?, &self.previous.nodes);
        let mut may: Vec<_> = state.nodes.iter().zip(then.iter()).map(|(now, then)| !Arc::ptr_eq(now, then)).collect();
        let earlier = self.previous.bookings.iter().zip(&self.repeated).take_while(|(each, _)| each.job != before.job);
        let lifted = earlier.filter(|(_, repeated)| !**repeated).flat_map(|(booking, _)| &booking.holds);
        lifted.map(|hold| hold.node).chain(known.iter().copied()).for_each(|node| may[node] = true);
        Some(may)
    }

    /// What keeps the resources that are free now for a booking at `start`: the amounts of the jobs whose ends are
    /// only assumed, held for that one second. Whatever would still run then has to fit beside them and the booking.
    pub fn doubt(&self, state: &State, node: usize, start: Timestamp) -> Option<Hold> {
        let mut amounts = Amounts::from_elem(0, state.topology.nodes[node].capacity.len());
        for tenant in state.nodes[node].tenants.iter().filter(|each| each.tenure.assumed && each.tenure.end <= start) {
            amounts.iter_mut().zip(&tenant.amounts).for_each(|(sum, amount)| *sum += amount);
        }
        amounts.iter_mut().zip(self.nodes[node].at(start)).for_each(|(sum, free)| *sum = (*sum).min(*free).max(0));
        amounts.iter().any(|&amount| amount > 0).then_some(Hold { node, span: Span { start, end: start + 1 }, amounts })
    }

    /// Takes a job that holds resources off the board, before its record changes.
    pub fn lift(&mut self, state: &State, job: JobId) {
        for (node, tenant) in state.tenancies(job) {
            Arc::make_mut(&mut self.nodes[node]).give(Span::until(tenant.tenure.end), &tenant.amounts);
        }
    }

    /// Puts a job that holds resources on the board.
    pub fn settle(&mut self, state: &State, job: JobId) {
        for (node, tenant) in state.tenancies(job) {
            Arc::make_mut(&mut self.nodes[node]).take(Span::until(tenant.tenure.end), &tenant.amounts);
            self.free[node] = free_now(state, node);
            self.has_rivals |= is_choosy(tenant);
        }
        self.ceiling = ceiling(&self.free);
    }
}

/// Something taken from one node's timeline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub node: usize,
    pub span: Span,
    pub amounts: Amounts,
}

fn is_choosy(tenant: &Tenant) -> bool {
    // Only a suspended job holds no CPU, and asking the job itself would be a cache miss for each.
    tenant.excludes_users || tenant.amounts[CPU] == 0
}

fn ceiling(free: &[[i64; 3]]) -> [i64; 3] {
    free.iter().fold([0; 3], |most, free| [0, 1, 2].map(|resource| most[resource].max(free[resource])))
}

fn free_now(state: &State, node: usize) -> [i64; 3] {
    let is_ready = state.nodes[node].is_ready();
    if is_ready { summary(&state.topology.nodes[node], state.nodes[node].free()) } else { [0; 3] }
}

/// How many occurrences of a repeating reservation are planned around.
const OCCURRENCES: i64 = 32;

pub fn reservation_spans(reservation: &Reservation, now: Timestamp) -> impl Iterator<Item = Span> + use<> {
    let (start, end) = (reservation.start, reservation.end);
    let (period, count) = reservation.period().map_or((0, 1), |period| (period, OCCURRENCES));
    let spans = (0..count).map(move |index| Span { start: start + index * period, end: end + index * period });
    spans.filter(move |span| span.end > now)
}

/// What a reservation keeps from outsiders on one node, beyond what its own jobs hold there.
pub fn set_aside(state: &State, reservation: &Reservation, reserved: &ReservedNode, node: usize) -> Amounts {
    let capacity = &state.topology.nodes[node].capacity;
    let mut amounts = Amounts::from_elem(0, capacity.len());
    amounts[CPU] = match reserved.cpus {
        None => capacity[CPU],
        Some(cpus) => {
            let tenants = state.nodes[node].tenants.iter();
            let inside = tenants.filter(|tenant| tenant.job.spec.reservation.as_ref() == Some(&reservation.name));
            (i64::from(cpus) * WHOLE_CPU - inside.map(|tenant| tenant.amounts[CPU]).sum::<i64>()).max(0)
        }
    };
    amounts
}

/// Likewise for its licences.
pub fn set_aside_licenses(state: &State, reservation: &Reservation) -> Amounts {
    let mut amounts = state.license_amounts(&reservation.licenses);
    let jobs = state.active_jobs().take_while(|_| !reservation.licenses.is_empty());
    for job in jobs.filter(|job| job.spec.reservation.as_ref() == Some(&reservation.name)) {
        let held = state.license_amounts(&job.spec.needs.licenses);
        amounts.iter_mut().zip(held).for_each(|(left, held)| *left = (*left - held).max(0));
    }
    amounts
}
