//! Why a job could not run even on an empty cluster.

use super::candidates::Candidates;
use super::demand::{Lack, serves};
use crate::model::text::size;
use crate::model::{GresSpec, divides_gpus};
use crate::scheduler::nodes::{MEMORY, Machine};

/// Which resource no node has enough of.
pub fn misfit(candidates: &Candidates) -> String {
    let (state, demand) = (candidates.state, candidates.demand);
    let (partition, needs) = (&state.config.partitions[demand.partition], demand.needs());
    let place = format!("partition {}", partition.name);
    if let Some(node) = needs.required_nodes.iter().find(|node| !partition.nodes.contains(node)) {
        return format!("node {node} is asked for, and is not in {place}");
    }
    let allowed: Vec<_> = candidates.partition_nodes().filter(|&node| candidates.is_allowed(node)).collect();
    let able = allowed.iter().filter(|&&node| candidates.threshold(node).is_some()).count();
    if able > 0 && able < demand.min_nodes as usize {
        return format!(
            "the job needs {} nodes, and {place} has {able} that could take a share of it",
            demand.min_nodes
        );
    }
    // The share of the fullest node, if the job were spread as widely as it can be.
    let nodes = u64::from(demand.max_nodes).min(able as u64).max(1);
    let even = |total: u64, least: u64| if able > 0 { total.div_ceil(nodes).max(least) } else { least };
    let mut share = demand.least;
    (share.tasks, share.gres) = (even(demand.total.tasks, share.tasks), even(demand.total.gres, share.gres));
    let machines = || allowed.iter().map(|&node| candidates.machine(node));
    let lacks = machines().filter_map(|machine| {
        Some((demand.mismatch(machine).or_else(|| demand.amounts(machine, share, &machine.capacity).err())?, machine))
    });
    let Some((lack, machine)) = lacks.max_by(|left, right| left.0.cmp(&right.0)) else {
        return format!("no set of nodes in {place} has all that the job asks for");
    };
    let alike = || machines().filter(|machine| demand.mismatch(machine).is_none());
    let (wanted, most) = match &lack {
        Lack::Feature => return format!("no node that the job may use in {place} has the features that it asks for"),
        Lack::Layout if demand.mismatch(machine).is_none() => {
            return format!("--ntasks-per-socket leaves no node in {place} room for {} tasks", share.tasks);
        }
        Lack::Layout => return format!("no node in {place} has that many sockets, cores or threads"),
        Lack::TmpDisk => return format!("no node in {place} has that much temporary disk (--tmp)"),
        Lack::Cpus => {
            let most = alike()
                .map(|each| each.cpu_count().min(partition.most_cpus(each.spec.sockets).unwrap_or(u32::MAX)))
                .max();
            (format!("{} CPUs", demand.size(machine, share).cpus), most.unwrap_or(0).to_string())
        }
        Lack::Memory => {
            let most = alike().map(|each| each.capacity[MEMORY] as u64).max().unwrap_or(0);
            (format!("{} of memory", size::format_mb(demand.size(machine, share).memory_mb)), size::format_mb(most))
        }
        Lack::Gres(name) => {
            let need = demand.gres.iter().find(|need| need.name == *name);
            let serving = |pool: &GresSpec| need.is_none_or(|need| serves(pool, need));
            let on = |machine: &Machine| {
                let pools =
                    machine.pools(name).filter(|(_, pool)| serving(pool)).map(|(at, _)| machine.most_of_pool(at));
                if divides_gpus(name) { pools.max().unwrap_or(0) } else { pools.sum() }
            };
            let most = alike().map(on).max();
            let kind = need.and_then(|need| need.kind.as_ref()).map_or(String::new(), |kind| format!(":{kind}"));
            (format!("{} {name}{kind}", demand.gres_on(name, share)), most.unwrap_or(0).to_string())
        }
    };
    if matches!(&lack, Lack::Gres(name) if divides_gpus(name)) {
        return format!(
            "the job needs {wanted} of one GPU, and the most that a GPU it may use in {place} has is {most}"
        );
    }
    format!("the job needs {wanted} on one node, and the most that a node it may use in {place} has is {most}")
}
