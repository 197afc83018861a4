//! The host's processes, as `/proc` shows them, and the stages in which a job's are ended.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use nix::unistd::{Pid, SysconfVar, sysconf};

use super::os;
use crate::protocol::step::TaskSample;

/// Bounds the tries to catch up with processes that keep forking.
const MOST_ROUNDS: u32 = 20;

/// `None` for a process that is gone, or hidden from this user.
fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH | libc::EACCES | libc::EPERM)) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

/// A file in the process's directory. `None` if the process is gone.
pub fn read_file(pid: Pid, name: &str) -> io::Result<Option<String>> {
    Ok(unless_gone(fs::read(format!("/proc/{pid}/{name}")))?.map(|bytes| String::from_utf8_lossy(&bytes).into()))
}

/// The numbers that name the entries of a directory.
fn numbers_in(directory: &str) -> io::Result<Vec<i32>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(directory)? {
        numbers.extend(entry?.file_name().to_str().and_then(|name| name.parse::<i32>().ok()));
    }
    Ok(numbers)
}

pub fn open_files(pid: Pid) -> io::Result<Vec<PathBuf>> {
    let open = unless_gone(numbers_in(&format!("/proc/{pid}/fd")))?.unwrap_or_default();
    Ok(open.iter().filter_map(|fd| fs::read_link(format!("/proc/{pid}/fd/{fd}")).ok()).collect())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub session: Pid,
    pub name: String,
    state: char,
    flags: u64,
    threads: u64,
    /// In clock ticks since boot.
    pub started: u64,
    /// With the children that it has waited for.
    cpu_ticks: u64,
    major_faults: u64,
    virtual_bytes: u64,
    resident_pages: u64,
}

impl Process {
    pub fn read(pid: Pid) -> io::Result<Option<Self>> {
        Ok(read_file(pid, "stat")?.and_then(|stat| Self::parse(pid, &stat)))
    }

    /// The name is the process's own choice, and may hold blanks and brackets.
    fn parse(pid: Pid, stat: &str) -> Option<Self> {
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<&str> = rest.split(' ').collect();
        // Numbered as in proc_pid_stat(5).
        let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
        Some(Self {
            pid,
            parent: Pid::from_raw(number(4)? as i32),
            session: Pid::from_raw(number(6)? as i32),
            name: name.replace(char::is_control, "?"),
            state: rest.chars().next()?,
            flags: number(9)?,
            threads: number(20)?,
            started: number(22)?,
            cpu_ticks: (14..=17).filter_map(number).sum(),
            major_faults: number(12)? + number(13)?,
            virtual_bytes: number(23)?,
            resident_pages: number(24)?,
        })
    }

    /// The state is that of the first thread, which may have ended before the others.
    pub fn is_alive(&self) -> bool {
        self.state != 'Z' || self.threads > 1
    }

    /// True from before it closes its files, and of a zombie.
    pub fn is_exiting(&self) -> bool {
        self.flags & libc::PF_EXITING as u64 != 0
    }

    pub fn uid(&self) -> Option<u32> {
        Some(fs::metadata(format!("/proc/{}", self.pid)).ok()?.uid())
    }

    pub fn signal(&self, signal: i32) {
        os::kill_if(self.pid, signal, || matches!(Self::read(self.pid), Ok(Some(now)) if now.started == self.started));
    }

    /// The kernel lists them for each thread.
    fn read_children(&self) -> io::Result<Vec<Self>> {
        let threads = match self.threads {
            1 => vec![self.pid.as_raw()],
            _ => unless_gone(numbers_in(&format!("/proc/{}/task", self.pid)))?.unwrap_or_default(),
        };
        let mut children = Vec::new();
        for thread in threads {
            let listed = read_file(self.pid, &format!("task/{thread}/children"))?.unwrap_or_default();
            for pid in listed.split_whitespace().filter_map(|pid| pid.parse().ok()) {
                children.extend(Self::read(Pid::from_raw(pid))?);
            }
        }
        Ok(children)
    }
}

/// Processes at about one moment, each under its parent.
#[derive(Default)]
pub struct ProcessTable(HashMap<Pid, Vec<Process>>);

impl ProcessTable {
    /// Every process of the host.
    pub fn of_host() -> io::Result<Self> {
        let (mut table, mut seen) = (Self::default(), HashSet::new());
        // A process may fork and end between the listing and its turn, so go on while new ones turn up.
        for _ in 0..MOST_ROUNDS {
            let mut new = numbers_in("/proc")?;
            new.retain(|pid| seen.insert(*pid));
            if new.is_empty() {
                break;
            }
            for pid in new {
                if let Some(process) = Process::read(Pid::from_raw(pid))? {
                    table.0.entry(process.parent).or_default().push(process);
                }
            }
        }
        Ok(table)
    }

    /// At least the descendants of this process, at a cost that grows with their number alone.
    pub fn beneath(ancestor: Pid) -> io::Result<Self> {
        // A kernel without CONFIG_PROC_CHILDREN.
        if !Path::new("/proc/thread-self/children").exists() {
            return Self::of_host();
        }
        let (mut table, mut seen) = (Self::default(), HashSet::from([ancestor]));
        let mut parents = Vec::from_iter(Process::read(ancestor)?);
        while let Some(parent) = parents.pop() {
            for child in parent.read_children()? {
                // A listed child may have ended, and its number passed to a stranger.
                if seen.contains(&child.parent) && seen.insert(child.pid) {
                    parents.push(child.clone());
                    table.0.entry(child.parent).or_default().push(child);
                }
            }
        }
        Ok(table)
    }

    /// The caller's descendants. Empty if they cannot be read, so it never shows that none is left.
    pub fn own() -> Self {
        Self::beneath(Pid::this()).unwrap_or_default()
    }

    pub fn find(&self, pid: Pid) -> Option<&Process> {
        self.all().find(|process| process.pid == pid)
    }

    pub fn all(&self) -> impl Iterator<Item = &Process> {
        self.0.values().flatten()
    }

    pub fn children(&self, parent: Pid) -> impl Iterator<Item = &Process> {
        self.0.get(&parent).into_iter().flatten()
    }

    /// These processes and their descendants, parents first.
    pub fn families<'a>(&'a self, heads: impl IntoIterator<Item = &'a Process>) -> Vec<&'a Process> {
        let mut found: Vec<&Process> = heads.into_iter().collect();
        let mut seen: HashSet<Pid> = found.iter().map(|process| process.pid).collect();
        let mut next = 0;
        while let Some(process) = found.get(next) {
            found.extend(self.children(process.pid).filter(|child| seen.insert(child.pid)));
            next += 1;
        }
        found
    }

    /// Everything beneath this process. As a subreaper it is the parent of its descendants' orphans.
    pub fn descendants(&self) -> Vec<&Process> {
        self.families(self.children(Pid::this()))
    }
}

/// A stopped process acts on TERM only once it continues.
pub fn signal_all(processes: &[&Process], signal: i32) {
    for process in processes {
        process.signal(signal);
    }
    if signal == libc::SIGTERM {
        signal_all(processes, libc::SIGCONT);
    }
}

/// Stops every descendant, where there is no cgroup to freeze.
pub fn stop_descendants() {
    // A process may fork between the table and its signal, so go on while new ones turn up.
    let mut stopped = HashSet::new();
    for _ in 0..MOST_ROUNDS {
        let table = ProcessTable::own();
        let new: Vec<_> = table.descendants().into_iter().filter(|process| stopped.insert(process.pid)).collect();
        if new.is_empty() {
            break;
        }
        signal_all(&new, libc::SIGSTOP);
    }
}

/// For an administrator who has to find them.
pub fn name_some(processes: &[&Process]) -> String {
    let name = |process: &&Process| format!("{} (pid {}, state {})", process.name, process.pid, process.state);
    Vec::from_iter(processes.iter().take(5).map(name)).join(", ")
}

pub fn resident_kb(processes: &[&Process]) -> u64 {
    processes.iter().map(|process| process.resident_pages).sum::<u64>() * system_value(SysconfVar::PAGE_SIZE) / 1024
}

/// What the processes of one task have used so far.
pub fn sample(rank: u32, processes: &[&Process]) -> TaskSample {
    let sum = |part: fn(&Process) -> u64| processes.iter().map(|process| part(process)).sum::<u64>();
    let traffic: String =
        processes.iter().filter_map(|process| fs::read_to_string(format!("/proc/{}/io", process.pid)).ok()).collect();
    let counted = |key| traffic.lines().filter_map(|line| line.strip_prefix(key)?.parse::<u64>().ok()).sum();
    TaskSample {
        rank,
        pids: processes.iter().map(|process| process.pid.as_raw()).collect(),
        cpu_ms: sum(|process| process.cpu_ticks) * 1000 / system_value(SysconfVar::CLK_TCK),
        peak_rss_kb: resident_kb(processes),
        virtual_kb: sum(|process| process.virtual_bytes / 1024),
        major_faults: sum(|process| process.major_faults),
        read_bytes: counted("rchar: "),
        written_bytes: counted("wchar: "),
        gpus: None,
    }
}

fn system_value(name: SysconfVar) -> u64 {
    sysconf(name).ok().flatten().map_or(1, |value| value.max(1) as u64)
}

/// Holds TERM back just after another signal. Bash drops the trap of a signal if the next comes within milliseconds, and
/// with it a job's cue to write a checkpoint.
#[derive(Default)]
pub struct LastSignal(Option<Instant>);

impl LastSignal {
    const GAP: Duration = Duration::from_millis(500);

    pub fn note(&mut self) {
        self.0 = Some(Instant::now());
    }

    /// How much longer TERM has to wait.
    pub fn gap(&self) -> Duration {
        self.0.map_or(Duration::ZERO, |at| Self::GAP.saturating_sub(at.elapsed()))
    }
}

/// When to send TERM, and when KILL, which is repeated for processes that were being forked.
#[derive(Clone, Copy, Debug)]
pub struct KillSchedule {
    pub next: Instant,
    pub kill_at: Instant,
    terminated: bool,
}

impl KillSchedule {
    pub fn new(before_term: Duration, before_kill: Duration) -> Self {
        let next = Instant::now() + before_term;
        Self { next, kill_at: next + before_kill, terminated: false }
    }

    /// For what outlives a script or a task. A `tee` at the end of a pipe gets a moment to finish by itself.
    pub fn of_leftovers() -> Self {
        Self::new(Duration::from_millis(200), Duration::from_secs(2))
    }

    pub fn at_once() -> Self {
        Self { terminated: true, ..Self::new(Duration::ZERO, Duration::ZERO) }
    }

    pub fn has_begun(&self, now: Instant) -> bool {
        self.terminated || now >= self.next
    }

    /// Brings TERM forward, unless it has been sent.
    pub fn hurry(&mut self, before_term: Duration) {
        if !self.terminated {
            *self = Self::new(before_term, self.kill_at - self.next);
        }
    }

    /// The signal that is due.
    pub fn due(&mut self, now: Instant) -> Option<i32> {
        if now < self.next {
            return None;
        }
        if self.terminated {
            self.next = now + (now - self.kill_at).clamp(Duration::from_millis(20), Duration::from_secs(5));
            return Some(libc::SIGKILL);
        }
        self.terminated = true;
        self.next = self.kill_at;
        Some(libc::SIGTERM)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn term_waits_only_after_another_signal() {
        let ago = |time| LastSignal(Some(Instant::now() - time)).gap();
        assert_eq!([LastSignal::default().gap(), ago(LastSignal::GAP)], [Duration::ZERO; 2]);
        assert_eq!(LastSignal(Some(Instant::now() + Duration::from_secs(600))).gap(), LastSignal::GAP);
    }

    #[test]
    fn a_name_cannot_pass_for_other_fields() {
        let numbers: Vec<String> = (5..=52).map(|field| field.to_string()).collect();
        let stat = format!("9 (a) R 1 (\n) S 4 {}", numbers.join(" "));
        let process = Process::parse(Pid::from_raw(9), &stat).unwrap();
        assert_eq!((process.name.as_str(), process.state, process.parent.as_raw()), ("a) R 1 (?", 'S', 4));
        assert_eq!((process.started, process.resident_pages), (22, 24));
    }

    #[test]
    fn a_table_of_descendants_has_the_children_of_every_thread_and_no_stranger() {
        use std::process::{Command, Stdio};
        let start = |line| Command::new("sh").args(["-c", line]).stdin(Stdio::piped()).spawn().unwrap();
        let (mut parent, mut stranger) = (start("cat; :"), start("read line"));
        let pid = Pid::from_raw(parent.id() as i32);
        let table = std::iter::repeat_with(|| ProcessTable::beneath(pid).unwrap())
            .take(1_000_000)
            .find(|table| table.children(pid).count() == 1)
            .unwrap();
        assert!(table.all().count() == 1 || !Path::new("/proc/thread-self/children").exists());
        let own = std::thread::spawn(ProcessTable::own).join().unwrap();
        assert!(own.descendants().iter().any(|process| process.parent == pid));
        parent.wait().unwrap();
        stranger.wait().unwrap();
    }

    #[test]
    fn a_process_lives_on_after_its_first_thread() {
        let zombie = |threads| {
            let stat = format!("9 (a) Z{} {threads}{}", " 0".repeat(16), " 0".repeat(32));
            Process::parse(Pid::from_raw(9), &stat).unwrap()
        };
        assert!(zombie(2).is_alive() && !zombie(1).is_alive());
    }

    #[test]
    fn a_kill_schedule_terminates_once_and_then_keeps_killing() {
        let mut kills = KillSchedule::new(Duration::from_secs(10), Duration::from_secs(30));
        let start = Instant::now();
        let signals = [0, 11, 39, 41, 41, 50].map(|seconds| kills.due(start + Duration::from_secs(seconds)));
        assert_eq!(signals, [None, Some(libc::SIGTERM), None, Some(libc::SIGKILL), None, Some(libc::SIGKILL)]);
    }
}
