//! Why each node cannot take a job now, and which jobs are in its way.

use std::collections::BTreeMap;

use crate::model::explanation::{Blocker, NodeGroup, Prospect};
use crate::model::text::size;
use crate::model::{Caller, GPU, Job, JobRef, Memory, Name, Reservation, Timestamp, divides_gpus};
use crate::scheduler::nodes::{Machine, Tenant};
use crate::scheduler::planner::{Board, Candidates, Demand, Lack, Search};
use crate::scheduler::reservations::reservation_spans;
use crate::scheduler::state::State;

const NAMED_BLOCKERS: usize = 8;

pub fn groups(state: &State, caller: &Caller, job: &Job, demand: &Demand, now: Timestamp) -> Vec<NodeGroup> {
    if !state.may_see_nodes(caller) {
        return Vec::new();
    }
    let board = Board::new(state, 0, now);
    let search = Search::new(Candidates::new(state, demand), job, &board, now);
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let wants_gpus = demand.gres.iter().any(|need| need.name == GPU || divides_gpus(&need.name));
    for node in search.nodes.partition_nodes() {
        let (cause, mut detail) = cause(&search, caller, node);
        let faults = state.nodes[node].describe_gpu_faults().filter(|_| wants_gpus && cause != "excluded");
        detail.extend(faults.map(|faults| format!("; {faults}")));
        groups.entry((cause, detail)).or_default().push(node);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, nodes)| nodes[0]);
    let group = |((cause, detail), nodes)| NodeGroup {
        cause: Name::new_static(cause),
        detail,
        nodes: state.topology.names(nodes),
    };
    groups.into_iter().map(group).collect()
}

fn cause(search: &Search, caller: &Caller, index: usize) -> (&'static str, String) {
    let (state, demand, machine) = (search.nodes.state, search.nodes.demand, search.nodes.machine(index));
    let node = &state.nodes[index];
    let lack_in = |free: &[i64]| demand.amounts(machine, demand.least, free).err();
    if !search.nodes.is_allowed(index) {
        return ("excluded", "left out by the job's list of nodes or by its reservation".into());
    }
    let sound = &state.topology.sound().nodes[index];
    if let Some(lack) = demand.mismatch(sound).or_else(|| demand.amounts(sound, demand.least, &sound.capacity).err()) {
        return describe(&lack, demand, sound, "too small:");
    }
    match (&node.status.down, &node.status.drain) {
        (Some(notice), _) => return ("down", format!("down: {}", notice.reason)),
        (_, Some(notice)) => return ("drained", format!("drained: {}", notice.reason)),
        _ if node.status.reboot_issued().is_some() => return ("rebooting", "it is rebooting".into()),
        _ if node.status.is_draining() => {
            return ("drained", "it takes no jobs until it has been rebooted or switched off".into());
        }
        _ if matches!(node.status.power, Some(crate::model::Power::Stopping(_))) => {
            return ("stopping", "it is being switched off, and can be switched on again after SuspendTimeout".into());
        }
        _ if machine.spec.is_cloud && !node.is_in_service() => {
            return ("off", "it is off, and power saving is not set up to switch it on".into());
        }
        _ if node.is_asleep() && node.tenants.is_empty() && lack_in(&machine.capacity).is_none() => {
            return ("off", "it is off or booting, and is switched on in time for a job that needs it".into());
        }
        _ if !node.is_ready() => return ("silent", "its agent is not connected, or is clearing old jobs".into()),
        _ => {}
    }
    if lack_in(&machine.capacity).is_some() {
        return ("gpu_fault", "too few of its GPUs are in service".into());
    }
    if let Some(lack) = lack_in(node.free()) {
        if matches!(lack, Lack::Gres(_)) && node.tenants.iter().any(|each| machine.has_lost_track_of(each.grant())) {
            return ("gres", "its devices were changed under running jobs, and stay theirs until those end".into());
        }
        return describe(&lack, demand, machine, "busy:");
    }
    let window = search.window(search.now);
    let beside_reservations = search.profile(index).during(window);
    let is_reserving = |each: &&Reservation| {
        each.nodes.iter().any(|each| each.node == machine.spec.name)
            && reservation_spans(each, search.now).any(|span| span.overlaps(window))
    };
    if search.reserved_until(index).is_some() {
        return ("reserved", "reserved later on, and the job has no time limit".into());
    }
    if let Some(reservation) = lack_in(&beside_reservations).and_then(|_| state.reservations.iter().find(is_reserving))
    {
        let name = state.name_for(caller, &reservation.into());
        let purpose = name.map_or(String::new(), |name| format!(" for {name}"));
        return ("reserved", format!("reserved{purpose} before the job would end"));
    }
    let mut profile = search.profile(index).clone();
    for booking in state.plan.bookings.iter().take_while(|booking| booking.job != search.job.id) {
        for earmark in booking.earmarks.iter().filter(|earmark| earmark.node == index) {
            profile.take(earmark.span, &earmark.amounts);
        }
        if lack_in(&profile.during(window)).is_some() {
            let ahead = state.job(booking.job).filter(|job| state.may_see(caller, job));
            let ahead = ahead.map_or("another job".into(), |job| format!("job {}", label(job)));
            return ("kept", format!("kept for {ahead}, which is planned to start there before this one would end"));
        }
    }
    match search.room_now(index, profile.during(window)) {
        None => ("shared", "its jobs do not share with this one what they leave free".into()),
        Some(room) if demand.total.tasks > room.tasks => {
            ("room", format!("room for {} of its {} tasks on each", room.tasks, demand.total.tasks))
        }
        Some(_) => ("room", format!("room for its share, but it needs {} nodes at once", demand.min_nodes.max(2))),
    }
}

fn describe(lack: &Lack, demand: &Demand, machine: &Machine, state: &str) -> (&'static str, String) {
    let size = demand.size(machine, demand.least);
    match lack {
        Lack::Feature => {
            let asked = demand.needs().constraint.as_ref().map_or("", |constraint| &constraint.text);
            ("feature", format!("without the feature {asked}"))
        }
        Lack::Layout => ("layout", "too few sockets, cores or threads".into()),
        Lack::TmpDisk => ("disk", "too little temporary disk".into()),
        Lack::Cpus => ("cpus", format!("{state} it needs {} free CPUs", size.cpus)),
        Lack::Memory => ("memory", format!("{state} it needs {} of free memory", size::format_mb(size.memory_mb))),
        Lack::Gres(name) => {
            let count = demand.gres_on(name, demand.least).max(1);
            ("gres", format!("{state} it needs {count} free {}", if name == GPU { "GPUs" } else { name }))
        }
    }
}

pub fn label(job: &Job) -> String {
    JobRef::part_of(job, job.task().map(|task| vec![(task, task)].into())).to_string()
}

/// The jobs that end on its planned nodes before it starts, and those that hold its licences.
pub fn blockers(
    state: &State,
    caller: &Caller,
    job: &Job,
    prospect: Option<&Prospect>,
    now: Timestamp,
) -> (Vec<Blocker>, u64) {
    let Some(prospect) = prospect else { return (Vec::new(), 0) };
    let tenants =
        prospect.nodes.iter().filter_map(|name| state.topology.find(name)).flat_map(|node| &state.nodes[node].tenants);
    let leaves_first = |tenant: &&Tenant| prospect.start.is_none_or(|start| tenant.end.at <= start);
    let mut jobs: Vec<_> = tenants.filter(leaves_first).map(|tenant| &tenant.job).collect();
    if jobs.is_empty() {
        // Its nodes are kept for jobs ahead of it, which wait for these.
        let ahead =
            state.plan.bookings.iter().take_while(|booking| booking.job != job.id).flat_map(|booking| &booking.nodes);
        jobs = ahead
            .flat_map(|&(node, _)| &state.nodes[node].tenants)
            .filter(leaves_first)
            .map(|tenant| &tenant.job)
            .collect();
    }
    if let Some(license) = state.short_license(job, now) {
        jobs = state
            .active_jobs()
            .filter(|other| other.spec.needs.licenses.iter().any(|(name, _)| *name == license))
            .collect();
    }
    let ends = |job: &Job| {
        let end = state.jobs.expected_end(job.id).filter(|end| !end.assumed)?;
        Some((end.at - state.config.scheduling.duration_offset).max(now))
    };
    jobs.sort_unstable_by_key(|job| (ends(job).unwrap_or(Timestamp::NEVER), job.id));
    jobs.dedup_by_key(|job| job.id);
    let shows_nodes = |job: &Job| state.may_see_nodes(caller) || state.may_see(caller, job);
    let blocker = |job: &&std::sync::Arc<Job>| {
        let grants = job.run().map_or(&[][..], |run| &run.nodes);
        Blocker {
            who: state.may_see(caller, job).then(|| (label(job), job.owner.name.clone())),
            cpus: grants.iter().map(|grant| grant.cpus.len()).sum(),
            gpus: grants.iter().map(|grant| grant.gres_count(GPU)).sum(),
            nodes: grants.iter().filter(|_| shows_nodes(job)).map(|grant| grant.node.clone()).collect(),
            ends: ends(job),
        }
    };
    (jobs.iter().take(NAMED_BLOCKERS).map(blocker).collect(), jobs.len().saturating_sub(NAMED_BLOCKERS) as u64)
}

/// Memory that nobody asked for is the commonest reason why a small cluster runs one job on each node.
pub fn memory_note(state: &State, job: &Job, demand: &Demand, groups: &[NodeGroup]) -> Option<String> {
    let takes_all = |job: &Job| job.spec.needs.memory.is_none() && job.terms.memory == Some(Memory::PerNode(0));
    let mut tenants = state.topology.partitions[demand.partition].iter().flat_map(|&node| &state.nodes[node].tenants);
    (groups.iter().any(|group| group.cause == "memory")
        && (takes_all(job) || tenants.any(|tenant| takes_all(&tenant.job))))
    .then(|| {
        "Jobs without --mem take all the memory of a node here. Give --mem, or set DefMemPerCPU in slurm.conf.".into()
    })
}
