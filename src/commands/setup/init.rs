//! `rota init`: the key and the configuration of a new cluster.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use nix::unistd::{User, geteuid};

use super::machine;
use crate::commands::{cli, table};
use crate::config;
use crate::model::Hardware;
use crate::node::hardware;
use crate::protocol::socket::make_directory;

const USUAL_DIRECTORY: &str = "/etc/rota";
/// Whom `rota-controller.service` runs as.
const SERVICE_USER: &str = "rota";

const GRES_CONF: &str = "AutoDetect=nvml\n";
const CGROUP_CONF: &str = "ConstrainCores=yes\nConstrainRAMSpace=yes\nConstrainDevices=yes\n";

pub fn describe() -> clap::Command {
    cli::command("init", "Write the key and the configuration of a new cluster")
        .arg(
            cli::option("directory", 'd', "DIRECTORY", "Write them here, and not in /etc/rota")
                .value_parser(clap::value_parser!(PathBuf)),
        )
        .after_help(
            "Run it once, as root, on the machine that is to be the controller.\n\
             It replaces no file: beside a slurm.conf it writes only the key,\n\
             and where there is a key it refuses.",
        )
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let directory = cli::parse(describe(), arguments)?.remove_one::<PathBuf>("directory");
    let directory = std::path::absolute(directory.unwrap_or_else(|| USUAL_DIRECTORY.into()))?;
    let written = write_files(&directory, &hardware::hostname(), &machine::offer_of(machine::survey()))?;
    let report: String = written.iter().map(|path| format!("Wrote {}\n", path.display())).collect();
    table::print(&(report + &next_steps(&directory)))?;
    Ok(ExitCode::SUCCESS)
}

/// The key comes last, so that an attempt that failed can be made again.
fn write_files(directory: &Path, host: &str, machine: &Hardware) -> anyhow::Result<Vec<PathBuf>> {
    let main = directory.join("slurm.conf");
    let key = config::key_path(&main);
    let unwritable = |path: &Path| {
        let fix = if geteuid().is_root() { "" } else { " (run this as root, or try `rota up`, which needs no setup)" };
        format!("cannot write {}{fix}", path.display())
    };
    ensure!(
        !key.exists(),
        "{} exists, so this machine belongs to a cluster already; to start a new one, move that file away",
        key.display()
    );
    make_directory(directory, 0o755).with_context(|| unwritable(directory))?;
    let mut files = Vec::new();
    if !main.exists() {
        files.extend([
            (directory.join("gres.conf"), GRES_CONF.into()),
            (directory.join("cgroup.conf"), CGROUP_CONF.into()),
        ]);
        files.retain(|(path, _)| !path.exists());
        files.push((main, configuration(host, machine)));
    }
    for (path, text) in &files {
        create(path, 0o644, text.as_bytes()).with_context(|| unwritable(path))?;
    }
    write_key(&key).with_context(|| unwritable(&key))?;
    if let Some(user) = User::from_name(SERVICE_USER)?.filter(|_| geteuid().is_root()) {
        std::os::unix::fs::chown(&key, Some(user.uid.as_raw()), None).with_context(|| unwritable(&key))?;
    }
    Ok(files.into_iter().map(|(path, _)| path).chain([key]).collect())
}

/// Fails if the file exists.
pub fn write_key(path: &Path) -> io::Result<()> {
    let secret = ring::rand::generate::<[u8; 64]>(&ring::rand::SystemRandom::new());
    create(path, 0o600, &secret.map_err(|_| io::Error::other("the kernel gives no random bytes"))?.expose())
}

/// With this mode, whatever the umask. A file that cannot be written whole is not left behind.
fn create(path: &Path, mode: u32, content: &[u8]) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
    let written = file.set_permissions(PermissionsExt::from_mode(mode)).and_then(|()| file.write_all(content));
    written.and_then(|()| file.sync_all()).inspect_err(|_| drop(std::fs::remove_file(path)))
}

fn configuration(host: &str, machine: &Hardware) -> String {
    let per_cpu = machine::memory_per_cpu(machine);
    let node = machine::node_line(host, machine);
    format!(
        "# `man rota-config` describes every key. After a change, run `rota scontrol reconfigure`.
ClusterName=cluster
SlurmctldHost={host}
SlurmUser={SERVICE_USER}
StateSaveLocation=/var/lib/rota
SlurmdSpoolDir=/var/spool/rota

# Jobs get CPUs, memory and GPUs, and are confined to them.
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU={per_cpu}
GresTypes=gpu
TaskPlugin=task/cgroup,task/affinity

# Short jobs go first, and the job of highest priority is promised its start. Without this line, all go by priority.
SchedulerParameters=backfill_order=responsive

# A line for each machine that runs jobs, as `rota agent --print-node` prints it there.
{node}

# With a DefaultTime, such as 8:00:00, the queue can be planned better. Jobs end at their limit.
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE
"
    )
}

fn next_steps(directory: &Path) -> String {
    let name = directory.to_string_lossy();
    let here = shlex::try_quote(&name).unwrap_or_default();
    let start = if directory == Path::new(USUAL_DIRECTORY) {
        "systemctl enable --now rota-controller rota-agent".into()
    } else {
        format!("ROTA_CONF={here} rota controller &\n  ROTA_CONF={here} rota agent &")
    };
    format!(
        "
Start the cluster, and run a job:
  {start}
  rota srun hostname

To add a machine, install rota on it, and then run here:
  scp -p {here}/slurm.conf {here}/cluster.key MACHINE:{USUAL_DIRECTORY}/
  ssh MACHINE rota agent --print-node >>{here}/slurm.conf
  rota scontrol reconfigure
  ssh MACHINE systemctl enable --now rota-agent
"
    )
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::model::{GPU, GresSpec};
    use crate::protocol::tls::Trust;

    fn machine() -> Hardware {
        let gpus = vec![GresSpec { name: GPU.into(), kind: Some("a100".into()), count: 2, ..GresSpec::default() }];
        let shape = Hardware { cpus: 8, sockets: 1, cores_per_socket: 4, threads_per_core: 2, ..Hardware::default() };
        Hardware { memory_mb: 16000, gpus, ..shape }
    }

    #[test]
    fn a_new_cluster_loads_without_a_warning_and_takes_an_appended_node() {
        let directory = tempfile::tempdir().unwrap();
        let main = directory.path().join("new/slurm.conf");
        write_files(main.parent().unwrap(), "head", &machine()).unwrap();
        Trust::load(&config::key_path(&main)).unwrap();
        let second = machine::node_line("second", &Hardware { gpus: Vec::new(), ..machine() });
        fs::write(&main, fs::read_to_string(&main).unwrap() + &second).unwrap();
        let loaded = config::load(&main).unwrap();
        assert_eq!(loaded.warnings, [""; 0]);
        assert!(loaded.config.scheduling.is_responsive());
        let gpus =
            loaded.config.nodes.iter().map(|node| (node.name.as_str(), node.gres.iter().map(|gres| gres.count).sum()));
        assert_eq!(Vec::from_iter(gpus), [("head", 2), ("second", 0)]);
    }

    #[test]
    fn no_file_is_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let (main, key) = (directory.path().join("slurm.conf"), directory.path().join("cluster.key"));
        fs::write(&main, "ClusterName=old\n").unwrap();
        assert_eq!(write_files(directory.path(), "head", &machine()).unwrap(), [key.as_path()]);
        let secret = fs::read(&key).unwrap();
        let refusal = write_files(directory.path(), "head", &machine()).unwrap_err();
        assert!(refusal.to_string().contains("belongs to a cluster already"), "{refusal}");
        assert_eq!((fs::read(key).unwrap(), fs::read_to_string(main).unwrap()), (secret, "ClusterName=old\n".into()));
    }
}
