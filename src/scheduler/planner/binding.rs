//! Which CPUs and which devices of a node a job gets.

use super::demand::{Demand, serves};
use crate::model::{GPU, Grant, GresGrant, GresSpec, IndexSet, divides_gpus};
use crate::scheduler::nodes::{FIRST_GRES, Machine, Node, Tenant};
use crate::scheduler::plan::Portion;

pub fn bind(demand: &Demand, machine: &Machine, node: &Node, portion: &Portion) -> Grant {
    let size = demand.size(machine, portion.share);
    let mut gres = Vec::new();
    let mut near = Vec::new();
    for (position, pool) in (FIRST_GRES..).zip(&machine.spec.gres) {
        let asked = || demand.gres.iter().any(|need| need.name == pool.name && serves(pool, need));
        let division = machine.division(position);
        let count = match division {
            _ if pool.inexhaustible && asked() => demand.gres_on(&pool.name, portion.share),
            Some(parts) => (portion.amounts[position] - machine.parts_of_whole_gpus(parts, &portion.amounts)) as u64,
            None => portion.amounts[position] as u64,
        };
        if count == 0 {
            continue;
        }
        let (devices, out_of) = match division {
            _ if pool.inexhaustible => (IndexSet::default(), 0),
            Some(parts) => {
                let found = machine.occupancy(node.tenants.iter().map(Tenant::grant)).gpu_for(parts, count as i64);
                found.map(|(gpu, out_of)| (IndexSet::from_iter([gpu]), out_of)).unwrap_or_default()
            }
            None => (pick_devices(machine, node, position, pool, count as usize), 0),
        };
        near.extend(devices.iter().filter_map(|index| machine.device(&pool.name, index)).flat_map(|d| d.cores.iter()));
        let checksum = machine.checksum(&pool.name, &devices);
        gres.push(GresGrant { name: pool.name.clone(), kind: pool.kind.clone(), count, devices, checksum, out_of });
    }
    let near = near.into_iter().map(|core| (core * machine.threads, (core + 1) * machine.threads - 1));
    Grant {
        node: machine.spec.name.clone(),
        tasks: portion.share.tasks as u32,
        cpus: pick_cpus(demand, machine, node, size.cpus, &near.collect::<Vec<_>>().into()),
        memory_mb: size.memory_mb,
        gres,
        finished: false,
    }
}

pub fn cpus_of<'a>(tenants: impl Iterator<Item = &'a Tenant>) -> IndexSet {
    tenants.flat_map(|tenant| tenant.grant().cpus.ranges()).copied().collect::<Vec<_>>().into()
}

/// The CPUs that have room for a job that shares each with up to `sharers` jobs, the least used first.
pub fn cpus_with_room<'a>(
    machine: &Machine,
    running: impl Iterator<Item = &'a Tenant> + Clone,
    sharers: u32,
) -> Vec<IndexSet> {
    if sharers == 1 {
        return vec![machine.cpus.without(&cpus_of(running))];
    }
    let open = machine.cpus.without(&cpus_of(running.clone().filter(|tenant| !tenant.shares_cpus)));
    let mut users = vec![0; machine.spec.cpus as usize];
    for cpu in running.flat_map(|tenant| tenant.grant().cpus.iter()) {
        if let Some(count) = users.get_mut(cpu as usize) {
            *count += 1;
        }
    }
    let deepest = users.iter().max().map_or(0, |&count| count).min(sharers - 1);
    (0..=deepest).map(|depth| open.iter().filter(|&cpu| users[cpu as usize] == depth).collect()).collect()
}

/// Of each socket's CPUs with room, as many as `MaxCPUsPerSocket` still allows. `None` if there is no such limit.
pub fn within_socket_limit<'a>(
    demand: &Demand,
    machine: &Machine,
    tenants: impl Iterator<Item = &'a Tenant> + Clone,
) -> Option<IndexSet> {
    let (most, partition) = demand.socket_limit.as_ref()?;
    let running = tenants.filter(|tenant| !tenant.is_suspended());
    let own = cpus_of(running.clone().filter(|tenant| tenant.run().partition == *partition));
    let with_room: IndexSet =
        cpus_with_room(machine, running, demand.sharers).iter().flat_map(IndexSet::iter).collect();
    let of_socket = |socket| {
        let all = socket_cpus(machine, socket);
        let (shared, fresh) =
            (with_room.intersection(&own).intersection(&all), with_room.without(&own).intersection(&all));
        let quota = u64::from(*most).saturating_sub(own.intersection(&all).len());
        [shared.ranges(), fresh.first_n(quota).ranges()].concat()
    };
    Some((0..machine.spec.sockets).flat_map(of_socket).collect::<Vec<_>>().into())
}

fn socket_cpus(machine: &Machine, socket: u32) -> IndexSet {
    let per_socket = (machine.spec.cpus / machine.spec.sockets.max(1)).max(1);
    vec![(socket * per_socket, (socket + 1) * per_socket - 1)].into()
}

fn pick_cpus(demand: &Demand, machine: &Machine, node: &Node, count: u64, near: &IndexSet) -> IndexSet {
    let mut levels = cpus_with_room(machine, node.tenants.iter().filter(|it| !it.is_suspended()), demand.sharers);
    if let Some(allowed) = within_socket_limit(demand, machine, node.tenants.iter()) {
        levels.splice(0..0, levels.iter().map(|level| level.intersection(&allowed)).collect::<Vec<_>>());
    }
    let unclaimed = levels[0].without(&cpus_of(node.tenants.iter().filter(|tenant| tenant.is_suspended())));
    let per_socket = (machine.spec.cpus / machine.spec.sockets.max(1)).max(1);
    let sockets_to_try = if count > 1 && count <= per_socket.into() { machine.spec.sockets } else { 0 };
    let one_socket = (0..sockets_to_try)
        .map(|socket| unclaimed.intersection(&socket_cpus(machine, socket)))
        .find(|free| free.len() >= count);
    let preferred = [unclaimed.intersection(near), one_socket.unwrap_or_default(), unclaimed];

    let mut picked = IndexSet::default();
    for set in preferred.iter().chain(&levels).chain([&machine.cpus]) {
        let more = set.without(&picked).first_n(count - picked.len());
        picked = [picked.ranges(), more.ranges()].concat().into();
        if picked.len() == count {
            break;
        }
    }
    picked
}

fn pick_devices(machine: &Machine, node: &Node, position: usize, pool: &GresSpec, count: usize) -> IndexSet {
    let rivals = |held: &&GresGrant| held.name == pool.name || (pool.name == GPU && divides_gpus(&held.name));
    let held = node.tenants.iter().flat_map(|tenant| &tenant.grant().gres).filter(rivals);
    let taken: IndexSet = held.flat_map(|held| held.devices.iter()).collect();
    let range = machine.device_range(position);
    let is_withheld = |index| pool.name == GPU && machine.withheld.contains(index);
    let free: Vec<u32> = range.clone().filter(|&index| !taken.contains(index) && !is_withheld(index)).collect();
    if pool.devices.iter().all(|device| device.links.is_empty()) {
        return free.into_iter().take(count).collect();
    }
    let link = |from: u32, to: u32| {
        let links = pool.devices.get((from - range.start) as usize).map(|device| &device.links);
        i64::from(links.and_then(|links| links.get(to as usize)).map_or(0, |&strength| strength.max(0)))
    };
    best_linked(&free, count, link).into_iter().collect()
}

/// The set with the strongest links inside it, and then the weakest to the devices that it leaves free.
fn best_linked(free: &[u32], count: usize, link: impl Fn(u32, u32) -> i64) -> Vec<u32> {
    let links = |from: u32, to: &[u32]| to.iter().map(|&to| link(from, to)).sum::<i64>();
    let grow = |&seed: &u32| {
        let mut set = vec![seed];
        while set.len() < count {
            let outside = free.iter().filter(|device| !set.contains(device));
            match outside.min_by_key(|&&device| (-links(device, &set), links(device, free))) {
                Some(&device) => set.push(device),
                None => break,
            }
        }
        set
    };
    let merit = |set: &Vec<u32>| {
        let sum = |to: &[u32]| set.iter().map(|&device| links(device, to)).sum::<i64>();
        (-sum(set), sum(free))
    };
    free.iter().map(grow).min_by_key(merit).unwrap_or_default()
}
