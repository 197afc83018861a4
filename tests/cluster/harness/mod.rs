//! A cluster of real processes on loopback, private to one test.
//!
//! Commands are lines of shell, run in the cluster's working directory with its links on `PATH`. Nothing here sleeps
//! for a fixed time: a test says what it waits for, and fails with the daemons' logs if that does not come.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub const ROTA: &str = env!("CARGO_BIN_EXE_rota");

const LINKS: &str = "rota sacct sacctmgr salloc sbatch scancel scontrol sdiag sinfo sprio squeue sreport srun sshare \
                     sattach sbcast scrontab sstat seff slurmrestd qdel qstat qsub";
/// Generous, as tests share a busy machine. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

const SETTINGS: &str = "ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=0
SlurmUser={user}
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
ReturnToService=2
KillWait=1
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
GresTypes=gpu
AccountingStorageTRES=gres/gpu
NodeName=DEFAULT NodeAddr=127.0.0.1
";
const NODES: &str = "NodeName=c[1-2] CPUs=8 RealMemory=16000\n";
const PARTITIONS: &str = "PartitionName=main Nodes=ALL Default=YES MaxTime=1-00:00:00\n";

/// For scripts and jobs: `await CMD...` returns once the command succeeds, or once the cluster is gone.
const AWAIT: &str = "until \"$@\" >/dev/null 2>&1; do [ -d \"$ROTA_RUN_DIR\" ] || exit 1; sleep 0.02; done";

pub struct Cluster {
    root: tempfile::TempDir,
    /// By node name, and as `controller`.
    daemons: Mutex<BTreeMap<String, Child>>,
}

#[derive(Debug)]
pub struct Ran {
    /// As a shell reports it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A command that runs while the test goes on.
pub struct Running {
    child: Child,
    line: String,
    outputs: [tempfile::NamedTempFile; 2],
}

impl Cluster {
    /// Nodes `c1` and `c2`, of 8 CPUs and 16000 MB, in the partition `main`.
    pub fn start() -> Self {
        Self::with("")
    }

    /// With more lines of `slurm.conf`. `NodeName` and `PartitionName` lines replace the usual ones, and `{work}`
    /// stands for the working directory.
    pub fn with(settings: &str) -> Self {
        Self::with_gres(settings, "")
    }

    /// With a `gres.conf` too. The files `{work}/gpu0` to `gpu7` stand in for devices, if it names any.
    pub fn with_gres(settings: &str, gres: &str) -> Self {
        let cluster = Self::stopped();
        cluster.configure(settings);
        fs::write(cluster.root().join("gres.conf"), cluster.fill(gres)).unwrap();
        (0..8).filter(|_| gres.contains("{work}/gpu")).for_each(|gpu| cluster.write(&format!("gpu{gpu}"), ""));
        cluster.start_daemon("controller");
        cluster.ok("sinfo -h -N -o %N | sort -u").lines().for_each(|node| cluster.start_daemon(node));
        cluster.await_output("sinfo -h -N -o %T | grep -c -e unknown -e '*'", "0");
        cluster
    }

    /// The directories, the links and the key, with no daemon running.
    pub fn stopped() -> Self {
        let root =
            tempfile::Builder::new().prefix("rota").permissions(PermissionsExt::from_mode(0o755)).tempdir().unwrap();
        let cluster = Self { root, daemons: Mutex::default() };
        for (directory, mode) in [("bin", 0o755), ("run", 0o755), ("work", 0o1777)] {
            fs::create_dir(cluster.root().join(directory)).unwrap();
            fs::set_permissions(cluster.root().join(directory), PermissionsExt::from_mode(mode)).unwrap();
        }
        LINKS.split_whitespace().for_each(|name| symlink(ROTA, cluster.root().join("bin").join(name)).unwrap());
        cluster.ok("umask 077; head -c 64 /dev/urandom >../cluster.key");
        cluster.script("../bin/await", AWAIT);
        cluster
    }

    /// Writes `slurm.conf`, as `with` does. `scontrol reconfigure` makes a running cluster read it.
    pub fn configure(&self, settings: &str) {
        let unless = |key: &str, usual| if settings.contains(key) { "" } else { usual };
        let is_replaced = |line: &str| {
            let key = line.split_inclusive('=').next().filter(|key| *key != "NodeName=");
            key.is_some_and(|key| settings.lines().any(|own| own.trim_start().starts_with(key)))
        };
        let usual: String = SETTINGS.split_inclusive('\n').filter(|line| !is_replaced(line)).collect();
        let text = [&usual, unless("NodeName=", NODES), settings, "\n", unless("PartitionName=", PARTITIONS)].concat();
        fs::write(self.root().join("slurm.conf"), self.fill(&text)).unwrap();
    }

    fn fill(&self, text: &str) -> String {
        let uid = nix::unistd::getuid();
        let user = nix::unistd::User::from_uid(uid).unwrap().map_or(uid.to_string(), |user| user.name);
        text.replace("{user}", &user).replace("{work}", "{root}/work").replace("{root}", self.root().to_str().unwrap())
    }

    /// Holds `slurm.conf`, `state`, `spool`, `run`, `work` and each daemon's `NAME.log`.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// In the working directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join("work").join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Writes an executable file, with a `#!/bin/bash` line unless it has one.
    pub fn script(&self, name: &str, text: &str) {
        let shebang = if text.starts_with("#!") { "" } else { "#!/bin/bash\n" };
        // By way of a copy: a file that this process has written cannot be run while another thread's fork holds it.
        self.write(&format!("{name}.text"), &format!("{shebang}{text}\n"));
        self.ok(&format!("install -m 755 {name}.text {name} && rm {name}.text"));
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into()
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        let path = format!("{}/bin:{}", self.root().display(), std::env::var("PATH").unwrap());
        command.env_clear().envs([("PATH", path.as_str()), ("TZ", "UTC"), ("LC_ALL", "C")]).env("HOME", self.path(""));
        command.env("ROTA_RUN_DIR", self.root().join("run")).env("ROTA_CONF", self.root().join("slurm.conf"));
        command.current_dir(self.path("")).stdin(Stdio::null()).process_group(0);
        command
    }

    /// Starts a line of bash. Begin it with `exec` to signal the command itself.
    pub fn spawn(&self, line: &str) -> Running {
        let outputs = [(); 2].map(|()| tempfile::NamedTempFile::new_in(self.root()).unwrap());
        let [stdout, stderr] = outputs.each_ref().map(|file| File::options().append(true).open(file).unwrap());
        let child = self.command("bash").args(["-c", line]).stdout(stdout).stderr(stderr).spawn().unwrap();
        Running { child, line: line.into(), outputs }
    }

    pub fn run(&self, line: &str) -> Ran {
        self.spawn(line).wait()
    }

    /// The output of a line that must succeed, without its last newline.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let ran = self.run(line);
        assert_eq!(ran.status, 0, "`{line}` failed: {ran:?}");
        ran.stdout.trim_end_matches('\n').into()
    }

    /// The errors of a line that must fail.
    #[track_caller]
    pub fn fails(&self, line: &str) -> String {
        let ran = self.run(line);
        assert_ne!(ran.status, 0, "`{line}` succeeded: {ran:?}");
        ran.stderr
    }

    /// Runs `sbatch` with these arguments, and returns the job's id.
    #[track_caller]
    pub fn submit(&self, arguments: &str) -> u32 {
        self.ok(&format!("sbatch --parsable {arguments}")).parse().unwrap()
    }

    /// Waits until a line prints this, and a last newline or none.
    #[track_caller]
    pub fn await_output(&self, line: &str, expected: &str) {
        until(|| {
            let ran = self.run(line);
            if ran.stdout.trim_end_matches('\n') == expected {
                Ok(())
            } else {
                Err(format!("`{line}` to print {expected:?}: {ran:?}"))
            }
        });
    }

    /// Waits until every task of the job is in this state, as `squeue` spells it in full.
    #[track_caller]
    pub fn await_state(&self, job: u32, state: &str) {
        self.await_output(&format!("squeue -h -t all -j {job} -o %T | sort -u"), state);
    }

    /// Waits until a file of the working directory exists and has this in it, and returns all of it.
    #[track_caller]
    pub fn await_file(&self, name: &str, part: &str) -> String {
        until(|| match (self.path(name).exists(), self.read(name)) {
            (true, text) if text.contains(part) => Ok(text),
            (_, text) => Err(format!("{name} to have {part:?}: {text:?}")),
        })
    }

    /// `controller`, which is waited for, or a node's name.
    pub fn start_daemon(&self, name: &str) {
        let arguments = if name == "controller" { vec![name] } else { vec!["agent", "--name", name] };
        let log = File::options().create(true).append(true).open(self.root().join(format!("{name}.log"))).unwrap();
        let child = self.command(ROTA).args(arguments).stdout(Stdio::null()).stderr(log).spawn().unwrap();
        self.daemons.lock().unwrap().insert(name.into(), child);
        if name == "controller" {
            self.await_output("test -S ../run/controller.sock && scontrol ping | grep -o UP", "UP");
        }
    }

    /// A daemon that a line of bash becomes with `exec`.
    pub fn start_line(&self, name: &str, line: &str) {
        let log = File::options().create(true).append(true).open(self.root().join(format!("{name}.log"))).unwrap();
        let child = self.command("bash").args(["-c", line]).stdout(Stdio::null()).stderr(log).spawn().unwrap();
        self.daemons.lock().unwrap().insert(name.into(), child);
    }

    pub fn pid(&self, name: &str) -> Pid {
        Pid::from_raw(self.daemons.lock().unwrap()[name].id() as i32)
    }

    /// Sends the signal, and waits for the daemon to end.
    pub fn stop_daemon(&self, name: &str, signal: Signal) {
        kill(self.pid(name), signal).unwrap();
        let mut child = self.daemons.lock().unwrap().remove(name).unwrap();
        until(|| child.try_wait().unwrap().ok_or_else(|| format!("{name} to stop")));
    }

    /// Every process that descends from this cluster's commands and daemons, known by its run directory.
    pub fn processes(&self) -> Vec<Pid> {
        let mark = format!("ROTA_RUN_DIR={}/run", self.root().display());
        let is_ours = |pid: &i32| {
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            environment.split(|byte| *byte == 0).any(|variable| variable == mark.as_bytes())
        };
        let pids =
            fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(is_ours).map(Pid::from_raw).collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for _ in 0..100 {
            if self.processes().into_iter().filter(|pid| kill(*pid, Signal::SIGKILL).is_ok()).count() == 0 {
                break;
            }
        }
        for mut child in
            std::mem::take(self.daemons.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner())).into_values()
        {
            let _ = (child.kill(), child.wait());
        }
        let files = fs::read_dir(self.root()).into_iter().flatten().flatten().map(|entry| entry.path());
        for log in files.filter(|path| std::thread::panicking() && path.extension().is_some_and(|kind| kind == "log")) {
            eprintln!("--- {}\n{}", log.display(), fs::read_to_string(&log).unwrap_or_default());
        }
    }
}

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    /// Waits until its standard error has this in it.
    #[track_caller]
    pub fn await_stderr(&self, part: &str) {
        until(|| {
            if self.output(1).contains(part) {
                Ok(())
            } else {
                Err(format!("`{}` to say {part:?}: {:?}", self.line, self.output(1)))
            }
        });
    }

    #[track_caller]
    pub fn wait(mut self) -> Ran {
        use std::os::unix::process::ExitStatusExt;
        let status = until(|| {
            self.child.try_wait().unwrap().ok_or_else(|| format!("`{}` to end: {:?}", self.line, self.output(1)))
        });
        let status = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap();
        Ran { status, stdout: self.output(0), stderr: self.output(1) }
    }

    fn output(&self, stream: usize) -> String {
        String::from_utf8_lossy(&fs::read(&self.outputs[stream]).unwrap()).into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// Tries until it succeeds. The error says what is being waited for.
#[track_caller]
pub fn until<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(awaited) => assert!(start.elapsed() < PATIENCE, "gave up waiting for {awaited}"),
        }
        std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
}
