//! What the host has, and how busy it is.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::os::{affinity, uptime};
use crate::model::{Hardware, Name, NodeSpec, Timestamp};
use crate::protocol::views::Load;

/// The CPUs that the agent may use, by the kernel's numbers: the threads of each core, keyed by socket and core.
#[derive(Clone, Debug)]
pub struct Topology(BTreeMap<(i64, i64), Vec<u32>>);

impl Topology {
    pub fn find() -> Self {
        let allowed = affinity().unwrap_or_default();
        let mut cores: BTreeMap<_, Vec<u32>> = BTreeMap::new();
        for cpu in allowed.iter() {
            let first_in = |file: &str| {
                let text = std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/{file}")).ok()?;
                text.trim().split([',', '-']).next()?.parse::<i64>().ok()
            };
            // `core_id` may repeat within a socket, so a core goes by its first thread.
            let core = first_in("thread_siblings_list").unwrap_or(i64::from(cpu));
            cores.entry((first_in("physical_package_id").unwrap_or(0), core)).or_default().push(cpu);
        }
        Self(cores)
    }

    /// Sockets, cores on each and threads on each. Cores that are not all alike count as one socket of plain CPUs.
    pub fn shape(&self) -> (u32, u32, u32) {
        let mut sockets: BTreeMap<i64, u32> = BTreeMap::new();
        for (socket, _) in self.0.keys() {
            *sockets.entry(*socket).or_default() += 1;
        }
        let cores = sockets.values().copied().max().unwrap_or(1);
        let threads = self.0.values().map(Vec::len).max().unwrap_or(1) as u32;
        let cpus = self.0.values().flatten().count() as u32;
        let sockets = sockets.len() as u32;
        if sockets * cores * threads == cpus { (sockets, cores, threads) } else { (1, cpus.max(1), 1) }
    }

    /// The kernel's numbers for each CPU of the node: whole cores if it counts those, or else threads.
    pub fn map(&self, node: &NodeSpec) -> Vec<Vec<u32>> {
        let counts_cores = node.threads_per_core <= 1 || node.cpus <= node.sockets * node.cores_per_socket;
        let cpus: Vec<Vec<u32>> = if counts_cores && node.cpus as usize <= self.0.len() {
            self.0.values().cloned().collect()
        } else {
            self.0.values().flatten().map(|&thread| vec![thread]).collect()
        };
        cpus.get(..node.cpus as usize).unwrap_or_default().to_vec()
    }

    /// The positions of the cores that have any of these CPUs.
    pub fn cores_with(&self, has_cpu: impl Fn(u32) -> bool) -> impl Iterator<Item = u32> {
        (0..).zip(self.0.values()).filter(move |(_, cpus)| cpus.iter().any(|&cpu| has_cpu(cpu))).map(|(core, _)| core)
    }
}

/// All but the GPUs and the incarnation.
pub fn describe(topology: &Topology, tmp_fs: &str) -> Hardware {
    let (sockets, cores_per_socket, threads_per_core) = topology.shape();
    let system = nix::sys::utsname::uname().ok();
    let os = system.map(|system| [system.sysname(), system.release(), system.version()].join(" ".as_ref()));
    let disk = nix::sys::statvfs::statvfs(tmp_fs).map_or(0, |disk| disk.blocks() * disk.fragment_size());
    Hardware {
        cpus: sockets * cores_per_socket * threads_per_core,
        sockets,
        cores_per_socket,
        threads_per_core,
        memory_mb: memory_mb("MemTotal:"),
        tmp_disk_mb: disk >> 20,
        architecture: std::env::consts::ARCH.into(),
        os: os.unwrap_or_default().to_string_lossy().into(),
        version: env!("CARGO_PKG_VERSION").into(),
        booted: now() - uptime(),
        agent_started: now(),
        ..Hardware::default()
    }
}

pub fn load() -> Load {
    let averages = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let five_minutes = averages.split(' ').nth(1).and_then(|average| average.parse::<f64>().ok()).unwrap_or(0.0);
    Load { cpu_hundredths: (five_minutes * 100.0).round() as u32, free_memory_mb: memory_mb("MemFree:"), clock_skew: 0 }
}

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

/// Without the domain.
pub fn hostname() -> Name {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().split('.').next().unwrap_or_default().into()
}

fn memory_mb(key: &str) -> u64 {
    let text = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let kilobytes =
        text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<u64>().ok());
    kilobytes.unwrap_or(0) / 1024
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets of two cores, with second threads numbered after all the first ones, as Linux does on x86.
    fn two_sockets() -> Topology {
        Topology((0..4).map(|core| ((core / 2, core), vec![core as u32, core as u32 + 4])).collect())
    }

    #[test]
    fn a_nodes_cpus_are_threads_or_cores_as_its_line_counts_them() {
        let node = |cpus, threads_per_core| NodeSpec {
            cpus,
            sockets: 2,
            cores_per_socket: 2,
            threads_per_core,
            ..NodeSpec::default()
        };
        assert_eq!(two_sockets().map(&node(8, 2))[..3], [[0], [4], [1]]);
        assert_eq!(two_sockets().map(&node(4, 2)), [[0, 4], [1, 5], [2, 6], [3, 7]]);
        assert!(two_sockets().map(&node(9, 1)).is_empty());
    }

    #[test]
    fn unlike_cores_count_as_plain_cpus() {
        let mut topology = two_sockets();
        assert_eq!(topology.shape(), (2, 2, 2));
        topology.0.insert((1, 8), vec![8]);
        assert_eq!(topology.shape(), (1, 9, 1));
    }
}
