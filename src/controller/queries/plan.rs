//! The plan, without the names that `PrivateData` keeps from the caller.

use crate::controller::shared::{Shared, now};
use crate::model::{Caller, Failure, FailureKind, Job, Name, Seconds, Timestamp};
use crate::protocol::views::{Gap, Holder, NodePlan, PlanView, Room, Slot, SlotKind, job_label};
use crate::scheduler::{Claim, Claimant, Extent, State};

/// Of a forecast, the soonest runs are shown, up to so many of their nodes in all.
const MOST_SLOTS: usize = 100_000;

/// With the runs of a forecast in the place of the bookings.
pub fn plan_ahead(shared: &Shared, caller: &Caller) -> Result<PlanView, Failure> {
    check_access(&shared.snapshot().state, caller)?;
    let (snapshot, forecast) = shared.forecasts.get(&shared.snapshot);
    let state = &snapshot.state;
    let mut view = plan(state, caller, now())?;
    let waiting = state.jobs().filter(|job| job.is_pending());
    let mut runs: Vec<_> =
        waiting.flat_map(|job| forecast.runs_of(job).into_iter().map(move |(id, run)| (job, id, run))).collect();
    runs.sort_unstable_by_key(|&(_, id, run)| (run.start, id));
    for node in &mut view.nodes {
        node.slots.retain(|slot| slot.kind != SlotKind::Booked);
    }
    let slots = runs.into_iter().flat_map(|(job, id, run)| {
        let label = id.task.map_or_else(|| job_label(job), |task| format!("{}_{task}", id.job));
        let (holder, start, end) = (holder(state, caller, job, label), run.start, run.end);
        let slot =
            move |extent| Slot { kind: SlotKind::Booked, holder: holder.clone(), start, end, room: room(extent) };
        run.nodes.iter().map(move |&(node, extent)| (node, slot(extent)))
    });
    for (node, slot) in slots.take(MOST_SLOTS) {
        view.nodes[node].slots.push(slot);
    }
    Ok(view)
}

fn check_access(state: &State, caller: &Caller) -> Result<(), Failure> {
    match state.may_see_nodes(caller) {
        true => Ok(()),
        false => Err(FailureKind::Denied.because("PrivateData keeps nodes to operators")),
    }
}

fn holder(state: &State, caller: &Caller, job: &Job, label: String) -> Option<Holder> {
    let (user, job_name) = (job.owner.name.clone(), job.spec.name.clone());
    state.may_see(caller, job).then(|| Holder { label: label.into(), user, job_name })
}

pub fn plan(state: &State, caller: &Caller, now: Timestamp) -> Result<PlanView, Failure> {
    check_access(state, caller)?;
    let partitions = state.config.partitions.iter().zip(&state.topology.partitions);
    let partitions = partitions.filter(|_| state.may_see_partitions(caller));
    let nodes = state.picture(now).into_iter().enumerate().map(|(node, picture)| NodePlan {
        name: state.topology.nodes[node].spec.name.clone(),
        partitions: partitions
            .clone()
            .filter(|(_, nodes)| nodes.contains(&node))
            .map(|(it, _)| it.name.clone())
            .collect(),
        capacity: room(picture.capacity),
        open: state.nodes[node].is_ready(),
        slots: picture.claims.iter().map(|claim| slot(state, caller, claim)).collect(),
        gaps: gaps(state, node, picture.gaps),
    });
    Ok(PlanView { now, nodes: nodes.collect() })
}

fn slot(state: &State, caller: &Caller, claim: &Claim) -> Slot {
    let of_job = |job: &Job| holder(state, caller, job, job_label(job));
    let (kind, holder) = match claim.claimant {
        Claimant::Running(job) => (SlotKind::Running, of_job(job)),
        Claimant::Booked(job) => (SlotKind::Booked, of_job(job)),
        Claimant::Reservation(reservation) => {
            let holder = Holder { label: reservation.name.clone(), user: Name::default(), job_name: Name::default() };
            (SlotKind::Reserved, state.may_see_reservation(caller, reservation).then_some(holder))
        }
    };
    Slot { kind, holder, start: claim.start, end: claim.end, room: room(claim.extent) }
}

fn gaps(state: &State, node: usize, found: Vec<(Extent, Option<Seconds>)>) -> Vec<Gap> {
    let all = state.config.partitions.iter().zip(&state.topology.partitions);
    let own = all.filter(|(_, nodes)| nodes.contains(&node)).map(|(partition, _)| partition);
    let gaps: Vec<_> = found.into_iter().map(|(extent, longest)| Gap { room: room(extent), longest }).collect();
    super::gaps::gaps_in_any(state, own, &gaps)
}

fn room(Extent { cpus, memory_mb, gpus }: Extent) -> Room {
    Room { cpus, memory_mb, gpus }
}
