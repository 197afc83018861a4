//! Choosing among the nodes that have room, and dividing a job among them.

use std::cmp::Reverse;

use super::demand::Demand;
use crate::model::FeatureChoice;
use crate::model::IndexSet;
use crate::scheduler::nodes::Network;
use crate::scheduler::nodes::{Footprint, Inventory, Machine};
use crate::scheduler::plan::{Placement, Portion, Share};
use crate::scheduler::timeline::Resources;

/// A node that has room for at least the smallest share.
#[derive(Clone, Debug)]
pub struct Offer {
    pub node: usize,
    pub free: Resources,
    pub room: Share,
    /// Comes before everything else, the node's weight included. Lower is better.
    pub cost: i64,
}

/// Ranks offers of equal weight and use, given what the job would take. Lower is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score {
    /// The search's own measure, which decides first.
    pub penalty: i64,
    /// What is spare on the node, so that the tightest fit wins a tie.
    pub gpus: i64,
    pub cpu_parts: i64,
    pub memory_mb: i64,
}

impl Score {
    pub fn new(penalty: i64, spare: Footprint) -> Self {
        Self { penalty, gpus: spare.gpus, cpu_parts: spare.cpu_parts, memory_mb: spare.memory_mb }
    }
}

#[derive(Clone, Copy)]
struct Ranked<'a> {
    offer: &'a Offer,
    machine: &'a Machine,
    /// As much of its room as the job could use.
    useful: Share,
    required: bool,
    score: Score,
}

pub fn place(
    demand: &Demand,
    inventory: &Inventory,
    offers: &[Offer],
    score: impl Fn(&Offer, &[i64]) -> Score,
) -> Option<Placement> {
    if !could_suffice(demand, offers.len(), offers.iter().map(|offer| offer.room)) {
        return None;
    }
    let others = u64::from(demand.min_nodes) - 1;
    let most_useful = |total: u64, least: u64| total.saturating_sub(others * least).max(least);
    let mut ranked: Vec<_> = (offers.iter())
        .filter_map(|offer| {
            let machine = &inventory.nodes[offer.node];
            let useful = Share {
                tasks: offer.room.tasks.min(most_useful(demand.total.tasks, demand.least.tasks)),
                gres: offer.room.gres.min(most_useful(demand.total.gres, demand.least.gres)),
            };
            let score = match offers.len() {
                1 => Score::default(),
                _ => score(offer, &demand.amounts(machine, useful, &offer.free).ok()?),
            };
            let required = demand.required > 0 && demand.needs().required_nodes.contains(&machine.spec.name);
            Some(Ranked { offer, machine, useful, required, score })
        })
        .collect();
    if ranked.iter().filter(|each| each.required).count() < demand.required {
        return None;
    }

    let by_merit = |each: &Ranked| {
        let size = Reverse((each.useful.gres, each.useful.tasks));
        (!each.required, each.offer.cost, each.machine.spec.weight, size, each.score, each.offer.node)
    };
    let is_plain =
        demand.needs().constraint.as_ref().is_none_or(|each| each.same.is_empty() && each.counted.is_empty());
    if demand.min_nodes == 1 && is_plain && (demand.max_nodes == 1 || !demand.wants_most_nodes) {
        // The usual job fits the best node, which takes no sorting to find.
        let best = ranked.iter().min_by_key(|each| by_merit(each))?;
        if could_suffice(demand, 1, [best.offer.room].into_iter()) {
            return divide(demand, vec![best]);
        }
    }
    ranked.sort_unstable_by_key(by_merit);
    if inventory.network.is_known() && demand.max_nodes > 1 {
        return under_fewest_switches(demand, &inventory.network, &ranked);
    }
    choose_in_any_order(demand, ranked)
}

/// Under the lowest switch that has room, and beneath that under the fewest leaves. Of equal switches it takes the
/// fullest, which leaves the others to wider jobs.
fn under_fewest_switches(demand: &Demand, network: &Network, ranked: &[Ranked]) -> Option<Placement> {
    let mut rooms = vec![0_u64; network.switches.len()];
    for each in ranked {
        rooms[network.leaf_of(each.offer.node)] += if each.required { 1 << 32 } else { each.useful.tasks };
    }
    let under = |(level, nodes): &(u32, IndexSet)| {
        let mut beneath: Vec<_> =
            ranked.iter().filter(|each| nodes.contains(each.offer.node as u32)).copied().collect();
        let (spare, leaf) = (beneath.len(), |each: &Ranked| network.leaf_of(each.offer.node));
        beneath.sort_by_key(|each| (each.offer.cost, each.machine.spec.weight, Reverse(rooms[leaf(each)]), leaf(each)));
        let placement = choose_in_any_order(demand, beneath.clone())?;
        beneath.retain(|each| placement.binary_search_by_key(&each.offer.node, |portion| portion.node).is_ok());
        let size = Reverse(if demand.wants_most_nodes { placement.len() } else { 0 });
        let cost: i64 = beneath.iter().map(|each| each.offer.cost).fold(0, i64::saturating_add);
        let weight = beneath.iter().map(|each| each.machine.spec.weight).max();
        let leaves = network.spanned_by(placement.iter().map(|portion| portion.node));
        Some(((size, cost, weight, *level, leaves, placement.len(), spare), placement))
    };
    network.switches.iter().filter_map(under).min_by_key(|(merit, _)| *merit).map(|(_, placement)| placement)
}

fn choose_in_any_order(demand: &Demand, mut ranked: Vec<Ranked>) -> Option<Placement> {
    choose(demand, &ranked).or_else(|| {
        // Too many small nodes came first, so try the largest first: by generic resources, and then by tasks.
        ranked.sort_by_key(|each| (!each.required, Reverse((each.useful.gres, each.useful.tasks))));
        choose(demand, &ranked).or_else(|| {
            ranked.sort_by_key(|each| (!each.required, Reverse((each.useful.tasks, each.useful.gres))));
            choose(demand, &ranked)
        })
    })
}

/// A quick test that rules out most sets of nodes that will not do.
pub fn could_suffice(demand: &Demand, nodes: usize, rooms: impl Iterator<Item = Share>) -> bool {
    let sum = rooms.fold(Share::default(), add);
    nodes >= demand.min_nodes as usize && sum.tasks >= demand.total.tasks && sum.gres >= demand.total.gres
}

fn add(sum: Share, share: Share) -> Share {
    Share { tasks: sum.tasks.saturating_add(share.tasks), gres: sum.gres.saturating_add(share.gres) }
}

fn choose(demand: &Demand, ranked: &[Ranked]) -> Option<Placement> {
    let anything = [FeatureChoice::default()];
    let same = demand.needs().constraint.as_ref().map(|each| &each.same[..]).filter(|same| !same.is_empty());
    same.unwrap_or(&anything).iter().find_map(|choice| {
        let alike: Vec<_> = ranked.iter().filter(|each| choice.accepts(&each.machine.spec.features)).collect();
        if demand.needs().contiguous { gather_in_a_row(demand, alike) } else { gather(demand, alike) }
    })
}

fn gather_in_a_row(demand: &Demand, mut nodes: Vec<&Ranked>) -> Option<Placement> {
    nodes.sort_unstable_by_key(|each| each.offer.node);
    let rows = nodes.chunk_by(|left, right| left.offer.node + 1 == right.offer.node);
    rows.flat_map(|row| (0..row.len()).map(move |start| &row[start..])).find_map(|row| {
        let placement = gather(demand, row.to_vec())?;
        (placement.last()?.node - placement.first()?.node < placement.len()).then_some(placement)
    })
}

/// Takes nodes from the front until the job has enough.
fn gather(demand: &Demand, mut rest: Vec<&Ranked>) -> Option<Placement> {
    let mut chosen: Vec<_> = rest.extract_if(.., |each| each.required).collect();
    if chosen.len() < demand.required {
        return None;
    }
    for (choice, count) in demand.needs().constraint.iter().flat_map(|constraint| &constraint.counted) {
        let suits = |each: &Ranked| choice.accepts(&each.machine.spec.features);
        for _ in chosen.iter().filter(|each| suits(each)).count()..*count as usize {
            chosen.push(rest.remove(rest.iter().position(|each| suits(each))?));
        }
    }
    let wanted = if demand.wants_most_nodes { demand.max_nodes } else { demand.min_nodes } as usize;
    let mut sum = chosen.iter().map(|each| each.offer.room).fold(Share::default(), add);
    for next in rest {
        let enough = could_suffice(demand, chosen.len(), [sum].into_iter());
        if chosen.len() >= demand.max_nodes as usize || (enough && chosen.len() >= wanted) {
            break;
        }
        sum = add(sum, next.offer.room);
        chosen.push(next);
    }
    let fits = chosen.len() <= demand.max_nodes as usize && could_suffice(demand, chosen.len(), [sum].into_iter());
    if fits { divide(demand, chosen) } else { None }
}

fn divide(demand: &Demand, mut chosen: Vec<&Ranked>) -> Option<Placement> {
    chosen.sort_unstable_by_key(|each| (!each.required, each.offer.node));
    // As Slurm does: nodes fill one by one, unless the job has them whole or gave a number of tasks for each.
    let evenly = demand.exclusive || demand.needs().tasks_per_node.is_some() || demand.needs().overcommit;
    let tasks = deal_tasks(demand, &chosen, evenly);
    let gres = deal(
        demand.total.gres,
        demand.least.gres,
        &Vec::from_iter(chosen.iter().map(|each| each.offer.room.gres)),
        false,
    );
    let portions = (chosen.iter().zip(tasks).zip(gres)).map(|((each, tasks), gres)| {
        let share = Share { tasks, gres };
        let amounts = demand.amounts(each.machine, share, &each.offer.free).ok()?;
        Some(Portion { node: each.offer.node, share, amounts })
    });
    let mut placement: Placement = portions.collect::<Option<_>>()?;
    placement.sort_unstable_by_key(|portion| portion.node);
    Some(placement)
}

fn deal_tasks(demand: &Demand, chosen: &[&Ranked], evenly: bool) -> Vec<u64> {
    let (total, group) = (demand.total.tasks, demand.tasks_per_gpu);
    let rooms: Vec<_> = chosen.iter().map(|each| each.offer.room.tasks).collect();
    if group > 1 {
        let groups =
            deal(total.div_ceil(group), 1, &Vec::from_iter(rooms.iter().map(|room| room.div_ceil(group))), evenly);
        let mut left = total;
        let take = |groups: u64| {
            let tasks = left.min(groups * group);
            left -= tasks;
            tasks
        };
        return groups.into_iter().map(take).collect();
    }
    if evenly || chosen.len() == 1 {
        return deal(total, demand.least.tasks, &rooms, evenly);
    }
    // Each node's first core is filled before any node gets a second, or the job would pay for threads that stay idle.
    let paid_for = chosen.iter().zip(&rooms).map(|(each, &room)| demand.tasks_in_least(each.machine).min(room));
    deal_more(total, deal(total, demand.least.tasks, &Vec::from_iter(paid_for), true), &rooms, false)
}

/// Gives each place `least`, and then the rest of `total` as far as `rooms` allow.
pub fn deal(total: u64, least: u64, rooms: &[u64], evenly: bool) -> Vec<u64> {
    deal_more(total, vec![least; rooms.len()], rooms, evenly)
}

fn deal_more(total: u64, mut dealt: Vec<u64>, rooms: &[u64], evenly: bool) -> Vec<u64> {
    let mut left = total.saturating_sub(dealt.iter().sum());
    while left > 0 {
        let open = dealt.iter().zip(rooms).filter(|(has, room)| has < room).count() as u64;
        if open == 0 {
            break;
        }
        let helping = if evenly { (left / open).max(1) } else { left };
        for (has, room) in dealt.iter_mut().zip(rooms) {
            let more = helping.min(room.saturating_sub(*has)).min(left);
            *has += more;
            left -= more;
        }
    }
    dealt
}
