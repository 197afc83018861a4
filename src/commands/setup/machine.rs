//! This machine, in the words of `slurm.conf`.

use std::collections::BTreeMap;

use crate::model::Hardware;
use crate::node::gpus;
use crate::node::hardware::{self, Topology};

/// The rest is the system's. It also keeps the line true when a new kernel counts a little less.
const MEMORY_FOR_JOBS_PERCENT: u64 = 95;

pub fn survey() -> Hardware {
    let topology = Topology::find();
    Hardware { gpus: gpus::detect(), ..hardware::describe(&topology, "/tmp") }
}

/// What of a machine a lasting configuration should offer to jobs.
pub fn offer_of(machine: Hardware) -> Hardware {
    Hardware { memory_mb: machine.memory_mb.saturating_mul(MEMORY_FOR_JOBS_PERCENT) / 100, ..machine }
}

pub fn memory_per_cpu(machine: &Hardware) -> u64 {
    (machine.memory_mb / u64::from(machine.cpus).max(1)).max(1)
}

pub fn sizes(Hardware { cpus, sockets, cores_per_socket, threads_per_core, memory_mb, .. }: &Hardware) -> String {
    format!(
        "CPUs={cpus} Sockets={sockets} CoresPerSocket={cores_per_socket} ThreadsPerCore={threads_per_core} \
         RealMemory={memory_mb}"
    )
}

pub fn node_line(host: &str, machine: &Hardware) -> String {
    let mut counts = BTreeMap::new();
    machine.gpus.iter().for_each(|gres| *counts.entry(&gres.kind).or_insert(0) += gres.count);
    let gpus = counts
        .iter()
        .map(|(kind, count)| kind.as_ref().map_or(format!("gpu:{count}"), |kind| format!("gpu:{kind}:{count}")));
    let gres = if counts.is_empty() { String::new() } else { format!(" Gres={}", Vec::from_iter(gpus).join(",")) };
    format!("NodeName={host} {}{gres}", sizes(machine))
}

pub fn own_node_line() -> String {
    node_line(&hardware::hostname(), &offer_of(survey()))
}
