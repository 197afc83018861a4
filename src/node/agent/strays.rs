//! Processes that compute on a GPU which their job, if they have one, does not hold.

use std::os::unix::fs::MetadataExt;

use nix::unistd::Pid;

use super::node::Node;
use crate::model::codec::format1;
use crate::model::{Attempt, Name};
use crate::node::gpus::{GpuProcess, Reading};
use crate::node::marks::Marking;
use crate::node::processes;

/// As the kernel cuts the name of `nvidia-cuda-mps-server`, which a prolog starts and which outlives jobs.
const MPS_SERVER: &str = "nvidia-cuda-mps";

/// Returns the key of each GPU that has one, with a cause that names it. Also marks the processes of jobs as such.
///
/// Only files of `/proc` are read that do not wait for the process, which may be stuck in the driver.
pub fn find(node: &Node, readings: &mut [Reading]) -> Vec<(Name, String)> {
    let (holders, mut strays) = (node.gpu_holders(), Vec::new());
    for Reading { key, processes, .. } in readings {
        let holders: Vec<_> =
            holders.iter().filter(|(_, keys)| keys.contains(key)).map(|(holder, _)| *holder).collect();
        let causes: Vec<_> = processes.iter_mut().flatten().filter_map(|it| examine(node, &holders, it)).collect();
        strays.extend(causes.into_iter().next().map(|cause| (key.clone(), cause)));
    }
    strays
}

fn examine(node: &Node, holders: &[Attempt], process: &mut GpuProcess) -> Option<String> {
    let (pid, host) = (Pid::from_raw(process.pid), node.host());
    let Ok(Some(marking)) = Marking::read(pid) else {
        // It has just ended, or the agent runs in a container and knows it by another number.
        return (holders.is_empty() && !process.is_unlisted)
            .then(|| format!("is in use by process {pid}, which belongs to no job"));
    };
    let is_of = |attempt: &Attempt| marking.is_beneath(host.mark(*attempt)) || marking.is(host.mark(*attempt));
    process.is_of_a_job = holders.iter().any(is_of);
    if process.is_of_a_job || process.is_unlisted || process.memory_mb == Some(0) {
        return None;
    }
    let name = processes::read_file(pid, "comm").ok()??.trim_end().replace(char::is_control, "?");
    let uid = std::fs::metadata(format!("/proc/{pid}")).ok()?.uid();
    let running = node.running();
    // A shepherd of the first release neither marks its processes nor says which GPUs it holds.
    let may_be_of = |attempt: &Attempt| {
        node.owner(*attempt) == Some(uid) && node.shepherd_version(*attempt).is_none_or(|it| it == format1::VERSION)
    };
    let is_mps_server = name == MPS_SERVER && host.node.gres.iter().any(|pool| pool.name == crate::model::MPS);
    let whose = if running.iter().any(is_of) { "a job that does not hold it" } else { "no job" };
    (!is_mps_server && !running.iter().any(may_be_of))
        .then(|| format!("is in use by process {pid} ({name}) of uid {uid}, which belongs to {whose}"))
}
