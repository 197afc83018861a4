//! The timeline that a pass works on: what running jobs, advance reservations and bookings leave free.

use std::cell::RefCell;
use std::sync::Arc;

use foldhash::HashMap;

use super::queue::QueueKey;
use super::reach::Reach;
use crate::model::{Job, JobId, Name, Timestamp};
use crate::scheduler::accounting::Accounting;
use crate::scheduler::nodes::{CPU, Footprint, Tenant};
use crate::scheduler::plan::{Booking, Earmark, Plan};
use crate::scheduler::reservations::reservation_spans;
use crate::scheduler::state::State;
use crate::scheduler::timeline::{Profile, Resources, Span};

/// Kept between passes for as long as nothing happens but arrivals.
#[derive(Clone)]
pub struct Board {
    /// Tells this plan's refusals from an earlier one's.
    pub number: u64,
    pub laid: Timestamp,
    /// When it was laid, or a job last started on it. A job cannot be preempted before its own start.
    updated: Timestamp,
    /// The plan before this one.
    pub previous: Arc<Plan>,
    /// For each of its bookings, whether this plan has made the very same.
    repeated: Vec<bool>,
    pub nodes: Vec<Arc<Profile>>,
    pub licenses: Profile,
    /// The CPUs, memory and GPUs free on each node now; nothing on one that cannot start a job.
    pub free: Vec<Footprint>,
    /// The most of each that any node has free.
    pub ceiling: Footprint,
    /// For each node, whether some tenant `restricts_sharing`.
    pub has_rivals: Vec<bool>,
    /// For a forecast in a hurry: a job that starts takes the best of the first few nodes with room, and not of all.
    pub is_rough: bool,
    /// The last job that booked, or became the head of its partition. An arrival ahead of it needs a new plan.
    pub last_claim: Option<QueueKey>,
    /// The accounts as if the booked jobs ran, so that no job books that a limit would then keep from starting.
    pub booked_accounts: Option<Accounting>,
    /// By partition and QOS, once a job has asked.
    reaches: RefCell<Reaches>,
    /// Those that may be out of date for some nodes.
    earlier_reaches: Reaches,
}

type Reaches = HashMap<(usize, Name), Arc<Reach>>;

impl Board {
    pub fn new(state: &State, number: u64, now: Timestamp) -> Self {
        let free: Vec<_> = (0..state.nodes.len()).map(|node| free_now(state, node)).collect();
        let mut board = Self {
            number,
            laid: now,
            updated: now,
            previous: state.plan.clone(),
            repeated: vec![false; state.plan.bookings.len()],
            nodes: state.nodes.iter().map(|node| node.profile.clone()).collect(),
            licenses: Profile::clone(&state.licenses),
            ceiling: ceiling(&free),
            free,
            has_rivals: state.nodes.iter().map(|node| node.tenants.iter().any(restricts_sharing)).collect(),
            is_rough: false,
            last_claim: None,
            booked_accounts: None,
            reaches: RefCell::default(),
            earlier_reaches: Reaches::default(),
        };
        for reservation in state.reservations.iter() {
            let licenses = state.set_aside_licenses(reservation);
            let spans = reservation_spans(reservation, now);
            for span in spans.clone() {
                board.licenses.take(span, &licenses);
            }
            for reserved in &reservation.nodes {
                let Some(node) = state.topology.find(&reserved.node) else { continue };
                let amounts = state.set_aside(reservation, reserved, node);
                for span in spans.clone() {
                    Arc::make_mut(&mut board.nodes[node]).take(span, &amounts);
                }
            }
        }
        board
    }

    /// A start never adds to it, so it holds as a bound until a job is preempted. The end of an exemption calls for
    /// a new board.
    pub fn reach(&self, state: &State, partition: usize, qos: &Name) -> Arc<Reach> {
        let mut reaches = self.reaches.borrow_mut();
        let known = reaches.entry((partition, qos.clone()));
        let earlier = |key: &_| self.earlier_reaches.get(key).map(|earlier| &**earlier);
        known.or_insert_with_key(|key| Arc::new(Reach::of(state, partition, qos, self.updated, earlier(key)))).clone()
    }

    pub fn inherit_reaches(&mut self, earlier: Self) {
        self.earlier_reaches = earlier.reaches.into_inner();
    }

    pub fn take(&mut self, earmark: &Earmark) {
        Arc::make_mut(&mut self.nodes[earmark.node]).take(earmark.span, &earmark.amounts);
    }

    pub fn give(&mut self, earmark: &Earmark) {
        Arc::make_mut(&mut self.nodes[earmark.node]).give(earmark.span, &earmark.amounts);
    }

    /// Starts nothing more on the node in this plan.
    pub fn close(&mut self, node: usize) {
        self.free[node] = Footprint::default();
    }

    /// Notes whether the previous plan had the very same booking.
    pub fn note_repeat(&mut self, booking: &Booking) {
        let mut before = self.previous.bookings.iter();
        if let Some(same) = before.position(|each| each.job == booking.job && each.earmarks == booking.earmarks) {
            self.repeated[same] = true;
        }
    }

    /// For each node, whether it may have room sooner than the job's booking in the previous plan. It may if it had
    /// room sooner then, if it has changed since, or if an earlier booking on it has not been made again.
    pub fn may_open_sooner(&self, state: &State, before: &Booking) -> Option<Vec<bool>> {
        let (known, then) = (before.open_sooner.as_ref()?, &self.previous.nodes);
        if !self.previous.reservations.is_same(&state.reservations) {
            return None;
        }
        let mut may: Vec<_> = state.nodes.iter().zip(then.iter()).map(|(now, then)| !Arc::ptr_eq(now, then)).collect();
        let earlier = self.previous.bookings.iter().zip(&self.repeated).take_while(|(each, _)| each.job != before.job);
        let lifted = earlier.filter(|(_, repeated)| !**repeated).flat_map(|(booking, _)| &booking.earmarks);
        for node in lifted.map(|earmark| earmark.node).chain(known.iter().copied()) {
            may[node] = true;
        }
        Some(may)
    }

    /// Jobs whose ends are only assumed may still run at a booking's `start`. The guard takes what they hold for that
    /// one second, so that a job may backfill across it only if it fits beside both them and the booking.
    pub fn guard_earmark(&self, state: &State, node: usize, start: Timestamp) -> Option<Earmark> {
        let mut amounts = Resources::from_elem(0, state.topology.nodes[node].capacity.len());
        for tenant in state.nodes[node].tenants.iter().filter(|each| each.end.assumed && each.end.at <= start) {
            for (sum, amount) in amounts.iter_mut().zip(&tenant.amounts) {
                *sum += amount;
            }
        }
        for (sum, free) in amounts.iter_mut().zip(self.nodes[node].at(start)) {
            *sum = (*sum).min(*free).max(0);
        }
        amounts.iter().any(|&amount| amount > 0).then_some(Earmark {
            node,
            span: Span { start, end: start + 1 },
            amounts,
        })
    }

    /// Takes a job that holds resources off the board, before its record changes.
    pub fn lift(&mut self, state: &State, job: JobId) {
        self.earlier_reaches.extend(self.reaches.get_mut().drain());
        for (node, tenant) in state.tenancies(job) {
            Arc::make_mut(&mut self.nodes[node]).give(Span::until(tenant.end.at), &tenant.amounts);
        }
    }

    /// Puts a job that has just started on the board, with its licences and its use of limits.
    pub fn add_started(&mut self, state: &State, job: &Job, now: Timestamp) {
        self.updated = self.updated.max(now);
        self.settle(state, job.id);
        if let Some(end) = state.jobs.expected_end(job.id) {
            self.licenses.take(Span::until(end.at), &state.license_amounts(&job.spec.needs.licenses));
        }
        if let Some(accounts) = &mut self.booked_accounts {
            accounts.observe(None, Some(job), now);
        }
    }

    /// Puts what a job holds of its nodes on the board.
    pub fn settle(&mut self, state: &State, job: JobId) {
        for (node, tenant) in state.tenancies(job) {
            Arc::make_mut(&mut self.nodes[node]).take(Span::until(tenant.end.at), &tenant.amounts);
            self.free[node] = free_now(state, node);
            self.has_rivals[node] |= restricts_sharing(tenant);
        }
        self.ceiling = ceiling(&self.free);
    }
}

/// Whether the tenant keeps other users off its node, or is suspended and lends its cores to only some jobs.
pub fn restricts_sharing(tenant: &Tenant) -> bool {
    // Only a suspended job holds no CPU, and asking the job itself would be a cache miss for each.
    tenant.excludes_users || tenant.excludes_labels || tenant.amounts[CPU] == 0
}

fn ceiling(free: &[Footprint]) -> Footprint {
    free.iter().copied().fold(Footprint::default(), Footprint::most_of_each)
}

fn free_now(state: &State, node: usize) -> Footprint {
    let is_ready = state.nodes[node].is_ready();
    if is_ready { Footprint::of(&state.topology.nodes[node], state.nodes[node].free()) } else { Footprint::default() }
}
