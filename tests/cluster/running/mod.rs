//! What happens on a node: scripts, steps, hooks, and their survival of faults.

mod batch;
mod descriptors;
mod healing;
mod hooks;
mod orphans;
mod records;
mod relay;
mod steps;
mod streams;
mod up;

use nix::unistd::Pid;

use crate::harness::{Cluster, until};

/// The process whose id a job has written to a file.
fn pid_in(cluster: &Cluster, file: &str) -> Pid {
    Pid::from_raw(cluster.await_file(file, "\n").trim().parse().unwrap())
}

/// The letter of the kernel's state; `None` once it is dead.
fn state_of(pid: Pid) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|state| !"ZX".contains(*state))
}

#[track_caller]
fn await_process(pid: Pid, state: Option<char>) {
    until(|| if state_of(pid) == state { Ok(()) } else { Err(format!("process {pid} to be {state:?}")) });
}

fn with_gpus() -> Cluster {
    Cluster::with_gres("NodeName=g1 CPUs=8 RealMemory=16000 Gres=gpu:4", "Name=gpu File={work}/gpu[0-3]")
}

/// Commands reach only this daemon, as on another host.
fn by_way_of(cluster: &Cluster, socket: &str) -> String {
    cluster.ok(&format!("mkdir -p far && ln -sf {}/run/{socket} far/", cluster.root().display()));
    format!("env ROTA_RUN_DIR={}", cluster.path("far").display())
}
