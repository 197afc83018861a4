//! `rota up`: a controller and an agent for this one machine, with nothing to configure.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, geteuid};

use super::{catch, likeness, pending};
use crate::commands::{cli, setup};
use crate::config;
use crate::model::Hardware;
use crate::node::{hardware, os};
use crate::protocol::channel::{self, readable};
use crate::protocol::client::{self, Client, RUN_DIR_VARIABLE};
use crate::protocol::requests::{ListNodes, Ping};
use crate::protocol::socket::make_directory;

const START_PATIENCE: Duration = Duration::from_secs(60);
const START_PAUSE: Duration = Duration::from_millis(10);

pub fn describe() -> clap::Command {
    let command = clap::Arg::new("command").value_name("COMMAND").num_args(1..).trailing_var_arg(true);
    cli::command("up", "Run a cluster of this one machine")
        .arg(
            cli::option("state", None, "DIRECTORY", "Where to keep the queue and the history")
                .value_parser(clap::value_parser!(PathBuf)),
        )
        .arg(
            cli::option("config", None, "FILE", "Take the partitions, features and GPU names of this slurm.conf")
                .value_parser(clap::value_parser!(PathBuf)),
        )
        .arg(
            command
                .value_parser(clap::value_parser!(OsString))
                .help("Run this with Slurm's commands on PATH, and then stop"),
        )
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let command: Vec<&OsString> = matches.get_many("command").into_iter().flatten().collect();
    let model = matches.get_one::<PathBuf>("config").map(|path| config::load(path)).transpose()?;
    let likeness = model.map(|loaded| likeness::lines(&loaded.config, &hardware::hostname()));
    let site = Site { likeness, ..Site::prepare(matches.get_one::<PathBuf>("state"))? };
    let signals = catch(&[Signal::SIGCHLD, Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP])?;
    let is_up = site.run_dir.join(client::CONTROLLER_SOCKET).exists()
        && Client::with_patience(Duration::ZERO).ask(Ping).is_ok();
    ensure!(!is_up || site.likeness.is_none(), "a cluster is already up; stop it to use --config");
    let Some((program, arguments)) = command.split_first() else {
        ensure!(!is_up, "a cluster is already up in {}", site.run_dir.display());
        return site.serve(&signals);
    };
    let _daemons =
        (!is_up).then(|| Daemons::start(&site, Some(site.state.join("daemons.log")), &signals)).transpose()?;
    let others = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths([site.state.join("bin")].into_iter().chain(std::env::split_paths(&others)))?;
    let mut command = Command::new(program);
    command.args(arguments).env("PATH", path).env(RUN_DIR_VARIABLE, &site.run_dir);
    // A job that `rota up` itself is in belongs to another cluster.
    command.env_remove("SLURM_JOB_ID").env_remove("SLURM_JOBID");
    let mut child =
        os::start_afresh(&mut command, None).spawn().with_context(|| format!("cannot run {}", program.display()))?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(os::exit_of(status.into_raw()).status().into());
        }
        channel::wait(&mut [readable(&signals)], None)?;
        // Ctrl-C reaches the command from the terminal.
        let forwarded =
            pending(&signals).into_iter().filter(|signal| matches!(signal, Signal::SIGTERM | Signal::SIGHUP));
        forwarded.for_each(|signal| os::kill(Pid::from_raw(child.id() as i32), signal as i32));
    }
}

/// Where the cluster lives.
struct Site {
    state: PathBuf,
    run_dir: PathBuf,
    /// Lines that stand in for this machine's own node and partition.
    likeness: Option<String>,
}

impl Site {
    fn prepare(state: Option<&PathBuf>) -> anyhow::Result<Self> {
        let is_root = geteuid().is_root();
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let own =
            || Some(variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")))?.join("rota"));
        let state = state.cloned().or_else(|| if is_root { Some("/var/lib/rota-up".into()) } else { own() });
        let state = std::path::absolute(state.context("HOME is not set: name a directory with --state")?)?;
        let usual = || if is_root { client::SYSTEM_RUN_DIR.into() } else { client::private_run_dir() };
        let run_dir = std::path::absolute(variable(RUN_DIR_VARIABLE).unwrap_or_else(usual))?;
        for directory in [&state, &run_dir, &state.join("bin")] {
            let mode = if is_root { 0o755 } else { 0o700 };
            make_directory(directory, mode).with_context(|| format!("cannot make {}", directory.display()))?;
            ensure!(
                directory.symlink_metadata()?.uid() == geteuid().as_raw(),
                "{} is another user's",
                directory.display()
            );
        }
        // Whoever can add a `local.conf` chooses the `Prolog`.
        let is_open = state.metadata()?.mode() & 0o002 != 0;
        ensure!(!is_open, "every user can write to {}: name a directory of your own with --state", state.display());
        let program = std::env::current_exe()?;
        for link in setup::LINKED.iter().chain(&["rota"]).map(|name| state.join("bin").join(name)) {
            if fs::read_link(&link).ok().as_ref() != Some(&program) {
                let _ = fs::remove_file(&link);
                std::os::unix::fs::symlink(&program, &link)
                    .with_context(|| format!("cannot make {}", link.display()))?;
            }
        }
        Ok(Self { state, run_dir, likeness: None })
    }

    /// Writes `slurm.conf` anew for the machine as it is now, and returns its path.
    fn configure(&self) -> anyhow::Result<PathBuf> {
        let (path, local) = (self.state.join("slurm.conf"), self.state.join("local.conf"));
        let machine = setup::survey();
        fs::write(&path, configuration(&hardware::hostname(), &machine, &self.state, self.likeness.as_deref()))?;
        let has_gpus = !machine.gpus.is_empty() && self.likeness.is_none();
        fs::write(self.state.join("gres.conf"), if has_gpus { "AutoDetect=nvml\n" } else { "" })?;
        if !local.exists() {
            fs::write(local, "# Lines of slurm.conf that add to rota's own, or replace them.\n")?;
        }
        let key = config::key_path(&path);
        if !key.exists() {
            setup::write_key(&key)?;
        }
        Ok(path)
    }

    fn serve(&self, signals: &SignalFd) -> anyhow::Result<ExitCode> {
        let mut daemons = Daemons::start(self, None, signals)?;
        cli::say("rota: the cluster is up; in another terminal, try `rota srun hostname`");
        cli::say(format_args!(
            "rota: for Slurm's commands by their own names: export PATH={}/bin:$PATH",
            self.state.display()
        ));
        loop {
            channel::wait(&mut [readable(signals)], None)?;
            if is_told_to_stop(signals) {
                return Ok(ExitCode::SUCCESS);
            }
            daemons.check()?;
        }
    }
}

fn configuration(host: &str, machine: &Hardware, state: &Path, likeness: Option<&str>) -> String {
    let (state, per_cpu) = (state.display(), setup::memory_per_cpu(machine));
    let node = setup::node_line(host, machine);
    let own = format!(
        "TaskPlugin=task/affinity
DefMemPerCPU={per_cpu}
GresTypes=gpu
SchedulerParameters=backfill_order=responsive
{node} NodeAddr=127.0.0.1
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"
    );
    let resources = likeness.unwrap_or(&own);
    format!(
        "# Written by `rota up` whenever it starts. Your own settings go in local.conf.
ClusterName=local
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort=0
SlurmUser={user}
StateSaveLocation=\"{state}/controller\"
SlurmdSpoolDir=\"{state}/spool\"
ReturnToService=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
AccountingStorageTRES=gres/gpu
{resources}Include local.conf
",
        user = crate::commands::host::user_name(geteuid().as_raw())
    )
}

/// Stopped when this is dropped. Their jobs run on, and are found again at the next start.
struct Daemons {
    running: Vec<(&'static str, Child)>,
    /// Instead of standard error.
    log: Option<PathBuf>,
}

impl Daemons {
    /// Returns once the node is ready for jobs.
    fn start(site: &Site, log: Option<PathBuf>, signals: &SignalFd) -> anyhow::Result<Self> {
        let configuration = site.configure().with_context(|| format!("cannot write to {}", site.state.display()))?;
        config::load(&configuration)?;
        let file = log.as_ref().map(File::create).transpose()?;
        let mut daemons = Self { running: Vec::new(), log };
        let until = Instant::now() + START_PATIENCE;
        let answers: [fn(&mut Client) -> bool; 2] = [
            |client| client.ask(Ping).is_ok(),
            |client| client.ask(ListNodes).is_ok_and(|cluster| cluster.nodes.iter().any(|node| node.responding)),
        ];
        for (role, is_ready) in ["controller", "agent"].into_iter().zip(answers) {
            let mut command = Command::new(site.state.join("bin/rota"));
            command.arg(role).env("ROTA_CONF", &configuration).env(RUN_DIR_VARIABLE, &site.run_dir).process_group(0);
            command.stdin(Stdio::null()).stdout(Stdio::null());
            command.stderr(file.as_ref().map(File::try_clone).transpose()?.map_or_else(Stdio::inherit, Stdio::from));
            daemons.running.push((role, os::start_afresh(&mut command, Some(Signal::SIGTERM)).spawn()?));
            while !(site.run_dir.join(client::CONTROLLER_SOCKET).exists()
                && is_ready(&mut Client::with_patience(Duration::ZERO)))
            {
                channel::wait(&mut [readable(signals)], Some(Instant::now() + START_PAUSE))?;
                ensure!(!is_told_to_stop(signals), "interrupted");
                ensure!(Instant::now() < until, "the {role} has not come up{}", daemons.last_words());
                daemons.check()?;
            }
        }
        Ok(daemons)
    }

    fn check(&mut self) -> anyhow::Result<()> {
        let ended = self.running.iter_mut().find_map(|(role, child)| Some((*role, child.try_wait().ok()??)));
        let Some((role, status)) = ended else { return Ok(()) };
        bail!("the {role} has stopped ({status}){}", self.last_words())
    }

    fn last_words(&self) -> String {
        let text = self.log.as_ref().and_then(|log| fs::read_to_string(log).ok()).unwrap_or_default();
        text.lines().last().map(|line| format!(": {line}")).unwrap_or_default()
    }
}

impl Drop for Daemons {
    fn drop(&mut self) {
        for (_, child) in self.running.iter_mut().rev() {
            if let Ok(None) = child.try_wait() {
                os::kill(Pid::from_raw(child.id() as i32), libc::SIGTERM);
                let _ = child.wait();
            }
        }
    }
}

fn is_told_to_stop(signals: &SignalFd) -> bool {
    pending(signals).iter().any(|signal| *signal != Signal::SIGCHLD)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{GPU, GresSpec};

    #[test]
    fn the_configuration_of_a_machine_with_gpus_loads_without_a_warning() {
        let gpus =
            |kind: &str, count| GresSpec { name: GPU.into(), kind: Some(kind.into()), count, ..GresSpec::default() };
        let machine = Hardware {
            cpus: 16,
            sockets: 2,
            cores_per_socket: 4,
            threads_per_core: 2,
            memory_mb: 64000,
            gpus: vec![gpus("a100", 1), gpus("t4", 1), gpus("a100", 2)],
            ..Hardware::default()
        };
        let text = configuration("box", &machine, "/my state".as_ref(), None).replace("Include local.conf", "");
        let loaded = config::from_text(&text, "AutoDetect=nvml").unwrap();
        assert_eq!(loaded.warnings, [""; 0]);
        assert_eq!(loaded.config.controller.state_dir, Path::new("/my state/controller"));
        assert_eq!(Vec::from_iter(loaded.config.nodes[0].gres.iter().map(|gres| gres.count)), [3, 1]);
    }
}
