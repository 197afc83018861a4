//! Which of a step's CPUs and GPUs each of its tasks on a node gets.

use crate::model::{Grant, IndexSet};
use crate::node::host::{Host, cpus_per_core};
use crate::protocol::step::{CpuBinding, GpuBinding, Launch};

/// By the kernel's numbers. Empty for a task that is not bound.
pub fn cpus(host: &Host, grant: &Grant, launch: &Launch, index: usize) -> IndexSet {
    let share = cpu_share(grant, launch, index);
    let chosen = match &launch.cpu_binding {
        CpuBinding::Listed(lists) => return in_turn(lists, index).iter().copied().collect(),
        CpuBinding::Automatic | CpuBinding::None if !host.settings.bind_tasks => IndexSet::default(),
        CpuBinding::Automatic if fills(host, grant, launch) => share,
        CpuBinding::Automatic | CpuBinding::None => grant.cpus.clone(),
        CpuBinding::Shares => share,
        CpuBinding::Sockets => {
            let socket = |cpu: u32| cpu / (host.node.cpus / host.node.sockets.max(1)).max(1);
            grant.cpus.iter().filter(|cpu| share.iter().any(|own| socket(own) == socket(*cpu))).collect()
        }
    };
    host.kernel_cpus(&chosen)
}

/// Refuses a map or a mask that names a CPU outside the step, even in an entry that no task takes. A node that binds
/// nothing by itself keeps no CPUs for the step, and takes any.
pub fn check_cpus(host: &Host, grant: &Grant, launch: &Launch) -> Result<(), String> {
    let CpuBinding::Listed(lists) = &launch.cpu_binding else { return Ok(()) };
    let own = host.kernel_cpus(&grant.cpus);
    if !host.settings.bind_tasks || own.is_empty() {
        return Ok(());
    }
    match lists.iter().flatten().find(|cpu| !own.contains(**cpu)) {
        None => Ok(()),
        Some(cpu) => Err(format!(
            "Unable to satisfy cpu bind request: --cpu-bind names CPU {cpu}, and on {} the step has CPUs {own}",
            host.node.name
        )),
    }
}

/// By their positions on the node.
pub fn gpus(host: &Host, grant: &Grant, launch: &Launch, index: usize) -> IndexSet {
    let all: Vec<u32> = grant.gpus().iter().collect();
    match &launch.gpu_binding {
        GpuBinding::None => all.into_iter().collect(),
        GpuBinding::PerTask(count) => slice(&all, index, *count as usize),
        GpuBinding::Shared(tasks) => slice(&all, index / (*tasks as usize).max(1), 1),
        GpuBinding::Listed(_) if misses_gpus(grant, launch, index) => slice(&all, 0, 1),
        GpuBinding::Listed(lists) => {
            in_turn(lists, index).iter().filter_map(|at| all.get(*at as usize)).copied().collect()
        }
        GpuBinding::Closest => {
            let cores: IndexSet =
                cpu_share(grant, launch, index).iter().map(|cpu| cpu / cpus_per_core(&host.node)).collect();
            let is_near =
                |at: &u32| host.gpus.get(*at as usize).is_some_and(|gpu| !gpu.cores.intersection(&cores).is_empty());
            let near: IndexSet = all.iter().copied().filter(is_near).collect();
            if near.is_empty() { all.into_iter().collect() } else { near }
        }
    }
}

/// Whether the task's entry in a map or a mask names none of the step's GPUs. It then gets the first, as in Slurm.
pub fn misses_gpus(grant: &Grant, launch: &Launch, index: usize) -> bool {
    let GpuBinding::Listed(lists) = &launch.gpu_binding else { return false };
    let count = grant.gpus().len();
    count > 0 && in_turn(lists, index).iter().all(|at| u64::from(*at) >= count)
}

fn cpu_share(grant: &Grant, launch: &Launch, index: usize) -> IndexSet {
    let all: Vec<u32> = grant.cpus.iter().collect();
    let even = all.len() / launch.ranks.len().max(1);
    slice(&all, index, even.max(launch.cpus_per_task.unwrap_or(1) as usize))
}

/// Whether the tasks ask for all of the CPUs, counted as threads or as cores.
fn fills(host: &Host, grant: &Grant, launch: &Launch) -> bool {
    let asked = launch.ranks.len() as u64 * u64::from(launch.cpus_per_task.unwrap_or(1));
    asked == grant.cpus.len() || asked == grant.cpus.len() / u64::from(cpus_per_core(&host.node))
}

/// The `index`th run of `length`, starting over when they run out.
fn slice(all: &[u32], index: usize, length: usize) -> IndexSet {
    let length = length.min(all.len());
    (0..length).map(|offset| all[(index * length + offset) % all.len()]).collect()
}

fn in_turn(lists: &[Vec<u32>], index: usize) -> &[u32] {
    lists.get(index % lists.len().max(1)).map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{GPU, GresGrant, NodeSpec};

    /// CPUs 2 to 5 and GPUs 4 to 7, of a node with two sockets of four cores that the kernel numbers from 10.
    fn shares(launch: Launch, of: fn(&Host, &Grant, &Launch, usize) -> IndexSet) -> Vec<String> {
        let node = NodeSpec { cpus: 8, sockets: 2, cores_per_socket: 4, threads_per_core: 1, ..NodeSpec::default() };
        let mut host = Host { node, cpus: (10..18).map(|cpu| vec![cpu]).collect(), ..Host::default() };
        host.settings.bind_tasks = true;
        let gres = vec![GresGrant {
            name: GPU.into(),
            kind: None,
            count: 4,
            devices: (4..8).collect(),
            ..GresGrant::default()
        }];
        let grant = Grant { cpus: (2..6).collect(), gres, ..Grant::default() };
        (0..launch.ranks.len()).map(|index| of(&host, &grant, &launch, index).to_string()).collect()
    }

    #[test]
    fn tasks_share_out_the_cpus_when_they_fill_them() {
        let launch =
            |cpus_per_task, cpu_binding| Launch { ranks: vec![0, 1], cpus_per_task, cpu_binding, ..Launch::default() };
        assert_eq!(shares(launch(Some(2), CpuBinding::Automatic), cpus), ["12-13", "14-15"]);
        assert_eq!(shares(launch(None, CpuBinding::Automatic), cpus), ["12-15", "12-15"]);
        assert_eq!(shares(launch(Some(2), CpuBinding::None), cpus), ["12-15", "12-15"]);
        assert_eq!(shares(launch(None, CpuBinding::Listed(vec![vec![15], vec![12]])), cpus), ["15", "12"]);
    }

    #[test]
    fn a_list_may_name_only_the_steps_cpus() {
        let mut host = Host { cpus: (10..18).map(|cpu| vec![cpu]).collect(), ..Host::default() };
        host.settings.bind_tasks = true;
        let grant = Grant { cpus: (2..6).collect(), ..Grant::default() };
        let check = |lists: Vec<Vec<u32>>| {
            let launch = Launch { ranks: vec![0], cpu_binding: CpuBinding::Listed(lists), ..Launch::default() };
            check_cpus(&host, &grant, &launch)
        };
        assert_eq!(check(vec![vec![15], vec![12, 13]]), Ok(()));
        assert!(check(vec![vec![15, 16]]).unwrap_err().ends_with("has CPUs 12-15"));
        assert!(check(vec![vec![12], vec![2]]).is_err());
    }

    #[test]
    fn tasks_share_out_the_gpus_as_they_are_told() {
        let launch = |gpu_binding| Launch { ranks: vec![0, 1, 2], gpu_binding, ..Launch::default() };
        assert_eq!(shares(launch(GpuBinding::None), gpus), ["4-7"; 3]);
        assert_eq!(shares(launch(GpuBinding::PerTask(2)), gpus), ["4-5", "6-7", "4-5"]);
        assert_eq!(shares(launch(GpuBinding::Shared(2)), gpus), ["4", "4", "5"]);
        assert_eq!(shares(launch(GpuBinding::Listed(vec![vec![3], vec![0, 1]])), gpus), ["7", "4-5", "7"]);
        assert_eq!(shares(launch(GpuBinding::Listed(vec![vec![1], vec![4]])), gpus), ["5", "4", "5"]);
    }
}
