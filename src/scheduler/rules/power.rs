//! When each node is to be switched off or on.

use crate::config::KeptState;
use crate::model::{Power, PowerRequest, ReservationFlag, Seconds, Timestamp};
use crate::scheduler::nodes::{Link, Node};
use crate::scheduler::state::State;

const AT_ONCE: Timestamp = Timestamp(i64::MIN);

/// `SuspendRate` or `ResumeRate`, as far as it is used up.
#[derive(Clone, Copy, Default)]
pub struct Rate {
    since: Timestamp,
    used: usize,
}

impl Rate {
    const WINDOW: Seconds = 60;

    /// Says how many of those that are wanted may go now, and counts them.
    pub fn take(&mut self, wanted: usize, most: u32, now: Timestamp) -> usize {
        if wanted > 0 && !(self.since..self.reopens_at()).contains(&now) {
            *self = Self { since: now, used: 0 };
        }
        let granted = if most == 0 { wanted } else { wanted.min((most as usize).saturating_sub(self.used)) };
        self.used += granted;
        granted
    }

    pub fn reopens_at(&self) -> Timestamp {
        self.since + Self::WINDOW
    }
}

/// For each node, the start of the first job that is booked on it.
fn booked_from(state: &State) -> Vec<Timestamp> {
    let mut first = vec![Timestamp::NEVER; state.nodes.len()];
    for (booking, start) in state.plan.bookings.iter().filter_map(|each| Some((each, each.start()?))) {
        for &(node, _) in &booking.nodes {
            first[node] = first[node].min(start);
        }
    }
    first
}

/// The nodes that are off and are needed, each with when. One that is booked is started a boot ahead of time.
pub fn due_to_start(state: &State) -> Vec<(usize, Timestamp)> {
    let booked = booked_from(state);
    let off = state.nodes.iter().enumerate().filter(|(_, node)| node.status.power == Some(Power::Off));
    let due = |(index, node): (usize, &std::sync::Arc<Node>)| match booked[index] {
        _ if !node.tenants.is_empty() || node.status.power_request == Some(PowerRequest::Up) => Some((index, AT_ONCE)),
        Timestamp::NEVER => None,
        start => Some((index, start - state.topology.nodes[index].power.resume_timeout)),
    };
    let mut all: Vec<_> = off.filter_map(due).collect();
    all.sort_by_key(|&(_, at)| at);
    all
}

/// The idle nodes that nothing keeps on, each with when it has been idle for long enough.
pub fn due_to_stop(state: &State, now: Timestamp) -> Vec<(usize, Timestamp)> {
    let (booked, settings) = (booked_from(state), &state.config.power);
    let is_idle = |node: &Node| node.tenants.is_empty() && !node.status.is_excused() && node.status.reboot.is_none();
    let mut is_kept = vec![false; state.nodes.len()];
    for kept in &settings.kept_nodes {
        let usable = kept.nodes.iter().filter_map(|name| state.topology.find(name));
        let usable = usable.filter(|&index| is_idle(&state.nodes[index]) && state.nodes[index].is_ready());
        usable.take(kept.count.unwrap_or(0) as usize).for_each(|index| is_kept[index] = true);
    }
    let due = |(index, node): (usize, &std::sync::Arc<Node>)| {
        let times = state.topology.nodes[index].power;
        let at = node.last_busy.map_or(node.up_since, |last| last.max(node.up_since)) + times.suspend_time?;
        // It would not be off and on again in time for its booking.
        let is_needed = booked[index] <= at.max(now) + times.suspend_timeout + times.resume_timeout;
        let is_in = |kept: &KeptState| is_in_state(state, index, *kept, booked[index], now);
        (is_idle(node) && !is_kept[index] && !is_needed && !settings.kept_states.iter().any(is_in))
            .then_some((index, at))
    };
    let is_real = |(index, _): &(usize, _)| {
        !matches!(state.topology.nodes[*index].spec.initial, Some((crate::model::InitialState::Future, _)))
    };
    state.nodes.iter().enumerate().filter(is_real).filter_map(due).collect()
}

fn is_in_state(state: &State, index: usize, kept: KeptState, booked: Timestamp, now: Timestamp) -> bool {
    let (node, spec) = (&state.nodes[index], &state.topology.nodes[index].spec);
    let active = state.reservations.iter().filter(|each| each.is_active(now));
    let mut reservations = active.filter(|each| each.nodes.iter().any(|reserved| reserved.node == spec.name));
    match kept {
        KeptState::Cloud => spec.is_cloud,
        KeptState::Dynamic => spec.is_dynamic,
        KeptState::Down => node.status.down.is_some(),
        KeptState::Drain => node.status.is_draining(),
        KeptState::NotResponding => node.link != Link::Connected,
        KeptState::Planned => booked != Timestamp::NEVER,
        KeptState::Reserved => reservations.next().is_some(),
        KeptState::Maintenance => reservations.any(|each| each.has(ReservationFlag::Maint)),
    }
}

/// The next moment at which time alone switches a node, or ends the wait for one.
pub fn next_switch(state: &State, [suspend_rate, resume_rate]: [Rate; 2], now: Timestamp) -> Option<Timestamp> {
    if !state.config.power.is_on() {
        return None;
    }
    let waits = state.nodes.iter().enumerate().filter_map(|(index, node)| match node.status.power? {
        Power::Stopping(until) => Some(until),
        Power::Starting(until) => Some(state.boot_deadline(index, until)),
        Power::Off => None,
    });
    // What is overdue after a pass waits for its rate.
    let paced = |rate: Rate| move |(_, at): (usize, Timestamp)| if at > now { at } else { rate.reopens_at() };
    let stops = due_to_stop(state, now).into_iter().map(paced(suspend_rate));
    waits.chain(stops).chain(due_to_start(state).into_iter().map(paced(resume_rate))).min()
}
