//! The plan, without the names that `PrivateData` keeps from the caller.

use crate::model::{Caller, Failure, FailureKind, Job, Name, Seconds, Timestamp};
use crate::protocol::views::{Gap, Holder, NodePlan, PlanView, Room, Slot, SlotKind, job_label};
use crate::scheduler::{Claim, Claimant, Extent, State};

pub fn plan(state: &State, caller: &Caller, now: Timestamp) -> Result<PlanView, Failure> {
    if !state.may_see_nodes(caller) {
        return Err(FailureKind::Denied.because("PrivateData keeps nodes to operators"));
    }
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
    let of_job = |job: &Job| {
        let (user, job_name) = (job.owner.name.clone(), job.spec.name.clone());
        state.may_see(caller, job).then(|| Holder { label: job_label(job).into(), user, job_name })
    };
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
