//! What a forked process does to become a job's script or task. All but `assume` runs as the job's owner.

use std::convert::Infallible;
use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, killpg};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Gid, Pid, geteuid, setgid, setgroups, setuid};

use crate::model::Login;
use crate::model::{IndexSet, User};
use crate::node::environment::Environment;
use crate::node::os::set_affinity;

pub const MEMLOCK: u32 = libc::RLIMIT_MEMLOCK as _;
/// The `PATH` of a plain login.
pub const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Gives up root for good. An agent that is not root runs only its own user's jobs.
pub fn assume(owner: &User, login: &Login) -> io::Result<()> {
    if geteuid().is_root() {
        setgroups(&Vec::from_iter(login.groups.iter().map(|&group| Gid::from_raw(group))))?;
        setgid(owner.gid.into())?;
        setuid(owner.uid.into())?;
    }
    if geteuid().as_raw() != owner.uid {
        return Err(io::Error::other("this node's agent is not root, and runs the jobs of its own user only"));
    }
    // Until `exec`, this memory may hold what is left of other users' jobs.
    Ok(nix::sys::prctl::set_dumpable(false)?)
}

pub fn set_umask(mask: u32) {
    umask(Mode::from_bits_truncate(mask));
}

/// Nothing is bound for an empty set.
pub fn bind(cpus: &IndexSet) -> io::Result<()> {
    if cpus.is_empty() { Ok(()) } else { set_affinity(cpus) }
}

pub fn enter_work_dir(directory: &Path) -> io::Result<()> {
    std::env::set_current_dir(directory)
        .map_err(|error| io::Error::other(format!("couldn't chdir to `{}': {}", directory.display(), words(&error))))
}

/// Opens a log, and makes its directory if that is missing. It is always written at its end, so that several
/// writers can share it.
pub fn open_log(path: &Path, append: bool) -> io::Result<File> {
    let truncate = if append { 0 } else { libc::O_TRUNC };
    let open = || File::options().append(true).create(true).custom_flags(truncate | libc::O_NOCTTY).open(path);
    let opened = match (open(), path.parent()) {
        (Err(error), Some(directory)) if error.kind() == io::ErrorKind::NotFound => {
            std::fs::create_dir_all(directory).and_then(|()| open())
        }
        (opened, _) => opened,
    };
    opened
        .map_err(|error| io::Error::new(error.kind(), format!("cannot write to {}: {}", path.display(), words(&error))))
}

pub fn open_input(path: &Path) -> io::Result<File> {
    File::open(path)
        .map_err(|error| io::Error::new(error.kind(), format!("cannot read {}: {}", path.display(), words(&error))))
}

/// The error in `strerror`'s words, without Rust's `(os error N)`.
pub fn words(error: &io::Error) -> String {
    error.raw_os_error().map_or_else(|| error.to_string(), |code| nix::errno::Errno::from_raw(code).desc().into())
}

/// Writes to the standard error of a process that is becoming a task.
pub fn complain(lines: &str) {
    let _ = io::stderr().write_all(lines.as_bytes());
}

/// What a login shell would export. A profile that fails leaves the few variables that every login has.
pub fn login_environment(login: &Login) -> Environment {
    const MARK: &str = "ROTA_ENVIRONMENT_FOLLOWS";
    let mut environment = Environment::default();
    environment.set("PATH", USUAL_PATH);
    environment.set("USER", &login.name);
    environment.set("LOGNAME", &login.name);
    environment.set_os("HOME", OsStr::from_bytes(&login.home));
    let program = OsStr::from_bytes(&login.shell);
    environment.set_os("SHELL", program);
    // A dash before its name makes any shell a login shell; csh would refuse `-l` beside `-c`.
    let mut name = std::ffi::OsString::from("-");
    name.push(Path::new(program).file_name().unwrap_or_default());
    let mut shell = command(program, &environment);
    shell.arg0(name).arg("-c").arg(format!("printf '\\0{MARK}\\0'; /usr/bin/env -0")).stderr(Stdio::null());
    let printed = capture(&mut shell).unwrap_or_default();
    environment
        .overlay(Environment::parse(printed.split(|byte| *byte == 0).skip_while(|part| *part != MARK.as_bytes())));
    environment
}

/// Runs a `TaskProlog`, and does what its `export`, `unset` and `print` lines say.
pub fn run_task_prolog(program: &OsStr, environment: &mut Environment) -> io::Result<()> {
    let printed = capture(command(program, environment).env("SLURM_SCRIPT_CONTEXT", "prolog_task"))
        .map_err(|error| io::Error::other(format!("TaskProlog {} failed: {error}", program.display())))?;
    for line in printed.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_start) {
        if let Some(variable) = line.strip_prefix(b"export ") {
            environment.overlay(Environment::parse([variable.trim_ascii_start()]));
        } else if let Some(name) = line.strip_prefix(b"unset ") {
            environment.remove(OsStr::from_bytes(name.trim_ascii()));
        } else if let Some(text) = line.strip_prefix(b"print ") {
            io::stdout().write_all(&[text, b"\n"].concat())?;
        }
    }
    Ok(())
}

/// False if it outlasted `patience`, and was killed with its children.
pub fn run_task_epilog(program: &OsStr, environment: &Environment, patience: Option<Duration>) -> bool {
    let mut command = command(program, environment);
    command.env("SLURM_SCRIPT_CONTEXT", "epilog_task").process_group(0);
    let Ok(mut epilog) = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn() else {
        return true;
    };
    let (began, mut pause) = (Instant::now(), Duration::from_millis(1));
    while let Some(patience) = patience.filter(|_| matches!(epilog.try_wait(), Ok(None))) {
        if began.elapsed() >= patience {
            let _ = killpg(Pid::from_raw(epilog.id() as i32), Signal::SIGKILL);
            let _ = epilog.wait();
            return false;
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
    let _ = epilog.wait();
    true
}

/// Runs a program and returns its output. That goes to a file, as a pipe would be held open by whatever the program
/// leaves running.
fn capture(command: &mut Command) -> io::Result<Vec<u8>> {
    let mut output = File::from(memfd_create(c"output", MFdFlags::MFD_CLOEXEC)?);
    let status = command.stdin(Stdio::null()).stdout(output.try_clone()?).status()?;
    if !status.success() {
        return Err(io::Error::other(status.to_string()));
    }
    let mut printed = Vec::new();
    output.rewind()?;
    output.take(4 << 20).read_to_end(&mut printed)?;
    Ok(printed)
}

/// Becomes the program at an absolute `path`, or says why not. As in a shell, one that the kernel cannot run goes to
/// `/bin/sh`. `Command` does the same, but copies the environment twice on the way.
pub fn exec<'a>(path: &'a Path, arguments: impl Iterator<Item = &'a OsStr>, environment: &Environment) -> io::Error {
    let run = || -> io::Result<Infallible> {
        let words = std::iter::once(path.as_os_str()).chain(arguments).map(|word| CString::new(word.as_bytes()));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        let block = environment.block();
        let variables = block.split_inclusive(|byte| *byte == 0).flat_map(CStr::from_bytes_with_nul);
        Ok(nix::unistd::execvpe(&words[0], &words, &Vec::from_iter(variables))?)
    };
    let Err(error) = run();
    error
}

pub fn command(program: impl AsRef<OsStr>, environment: &Environment) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(environment.iter());
    command
}
