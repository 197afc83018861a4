//! System calls, among them those that need `unsafe`.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::{ForkResult, Pid};

use crate::model::{Exit, IndexSet, Seconds, Usage};
use crate::protocol::step::TerminalSize;

/// Proof that the process has one thread, so that a fork of it may do anything. Such a process never starts another.
#[derive(Clone, Copy)]
pub struct Forker(std::marker::PhantomData<*const ()>);

impl Forker {
    pub fn new() -> io::Result<Self> {
        let threads = std::fs::read_dir("/proc/self/task")?.count();
        if threads == 1 {
            Ok(Self(std::marker::PhantomData))
        } else {
            Err(io::Error::other("cannot fork with threads"))
        }
    }

    /// Runs `child` in a new process, which exits with the code that it returns and runs no destructor of ours.
    pub fn fork(self, child: impl FnOnce() -> u8) -> io::Result<Pid> {
        // SAFETY: no other thread can hold a lock or be halfway through a change.
        match unsafe { nix::unistd::fork() }? {
            ForkResult::Parent { child } => Ok(child),
            ForkResult::Child => {
                let code = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).unwrap_or(101);
                // SAFETY: ends the process without touching any of its memory.
                unsafe { libc::_exit(code.into()) }
            }
        }
    }

    /// Like `fork`, for a child that runs on without `exec`. Every descriptor but the standard three and `kept` is
    /// closed in it, so `child` must neither use nor own any other.
    pub fn fork_with(self, kept: OwnedFd, child: impl FnOnce(OwnedFd) -> u8) -> io::Result<Pid> {
        self.fork(|| {
            // SAFETY: their owners are in callers' frames, to which this process never returns.
            if unsafe { close_all_but(kept.as_raw_fd()) }.is_err() {
                return 1;
            }
            child(kept)
        })
    }
}

/// The standard three stay open too.
///
/// # Safety
///
/// No other descriptor may be used or dropped afterwards.
unsafe fn close_all_but(kept: RawFd) -> io::Result<()> {
    // SAFETY: the caller's promise.
    let close =
        |first: RawFd, last| first > last || unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } == 0;
    if close(3, kept - 1) && close((kept + 1).max(3), RawFd::MAX) {
        return Ok(());
    }
    // Kernels before 5.9 close no ranges.
    let open = std::fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<RawFd> = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|&fd| fd > 2 && fd != kept) {
        // SAFETY: the caller's promise.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

/// For want of descriptors or memory: the error says nothing of what was asked for, and may pass.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS))
}

/// Takes up a few descriptors. Once they are dropped, there are enough to read files and to signal processes.
pub fn spare_descriptors() -> io::Result<Vec<OwnedFd>> {
    (0..6).map(|_| io::stdin().as_fd().try_clone_to_owned()).collect()
}

/// Undoes whatever was ignored by those who started us, which jobs would otherwise inherit.
pub fn reset_signal_dispositions() {
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the default disposition runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// Such as `Killed`.
pub fn describe_signal(signal: i32) -> String {
    // SAFETY: the C library returns a string for any number, which lasts until this thread's next call.
    unsafe { std::ffi::CStr::from_ptr(libc::strsignal(signal)) }.to_string_lossy().into()
}

pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: `sigaction` is plain integers and pointers, for which zero is valid.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    // SAFETY: with no new action, this only fills a live local.
    unsafe { libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN }
}

/// The program starts with no signal blocked and, if `orphan_signal` is given, gets that when this thread ends.
pub fn start_afresh(command: &mut Command, orphan_signal: Option<Signal>) -> &mut Command {
    // SAFETY: two system calls, which allocate nothing and take no lock.
    unsafe { command.pre_exec(move || Ok(SigSet::empty().thread_set_mask().and(set_pdeathsig(orphan_signal))?)) }
}

pub fn unblock_signals() {
    let _ = SigSet::empty().thread_set_mask();
}

/// Readable when a child has ended.
pub fn child_signals() -> io::Result<SignalFd> {
    Ok(SignalFd::with_flags(&Signal::SIGCHLD.into(), SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?)
}

/// Counts the time spent suspended, and ignores changes to the wall clock.
pub fn uptime() -> Seconds {
    clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(0, |time| time.tv_sec())
}

pub enum Reaped {
    Child(Pid, Exit, Usage),
    /// There are children, and none has ended.
    Busy,
    Childless,
}

pub fn reap() -> Reaped {
    let mut status = 0;
    // SAFETY: `rusage` is plain integers.
    let mut used: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to live locals of the right types.
    match unsafe { libc::wait4(-1, &mut status, libc::WNOHANG | libc::__WALL, &mut used) } {
        0 => Reaped::Busy,
        -1 => Reaped::Childless,
        pid => Reaped::Child(Pid::from_raw(pid), exit_of(status), usage_of(&used)),
    }
}

pub fn exit_of(status: i32) -> Exit {
    if libc::WIFSIGNALED(status) {
        Exit { signal: libc::WTERMSIG(status) as u8, code: 0 }
    } else {
        Exit { signal: 0, code: libc::WEXITSTATUS(status) as u8 }
    }
}

fn usage_of(used: &libc::rusage) -> Usage {
    let milliseconds = |time: libc::timeval| (time.tv_sec * 1000 + time.tv_usec / 1000) as u64;
    Usage {
        user_ms: milliseconds(used.ru_utime),
        system_ms: milliseconds(used.ru_stime),
        peak_rss_kb: used.ru_maxrss as u64,
        summed_rss_kb: used.ru_maxrss as u64,
        major_faults: used.ru_majflt as u64,
        read_bytes: used.ru_inblock as u64 * 512,
        written_bytes: used.ru_oublock as u64 * 512,
        gpus: None,
    }
}

/// Takes any signal's number, the real-time ones too. A negative `pid` names a process group.
pub fn kill(pid: Pid, signal: i32) {
    // SAFETY: takes no pointer.
    unsafe { libc::kill(pid.as_raw(), signal) };
}

/// Signals a process that is no child of ours, if `is_the_one` holds once its number can no longer pass to another.
pub fn kill_if(pid: Pid, signal: i32, is_the_one: impl FnOnce() -> bool) {
    // SAFETY: takes no pointer.
    let handle = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0) });
    // SAFETY: the descriptor is new, and nothing else knows of it.
    let handle = handle.map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) });
    match handle {
        _ if !is_the_one() => {}
        Ok(handle) => {
            // SAFETY: the kernel takes a null pointer for the details of the signal.
            unsafe { libc::syscall(libc::SYS_pidfd_send_signal, handle.as_raw_fd(), signal, 0usize, 0) };
        }
        // Kernels before 5.3 have no such handles.
        Err(_) => kill(pid, signal),
    }
}

/// The soft and the hard limit of an `RLIMIT_*` number.
pub fn limit(resource: u32) -> Option<(u64, u64)> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live local of the right type.
    (unsafe { libc::getrlimit(resource as _, &mut limit) } == 0).then_some((limit.rlim_cur, limit.rlim_max))
}

pub fn set_limit(resource: u32, soft: u64, hard: u64) -> bool {
    // SAFETY: the pointer is to a live temporary of the right type.
    unsafe { libc::setrlimit(resource as _, &libc::rlimit { rlim_cur: soft, rlim_max: hard }) == 0 }
}

/// Raises a soft limit as far as it goes, and returns what the two were.
pub fn lift_limit(resource: u32) -> Option<(u64, u64)> {
    limit(resource).filter(|&(_, hard)| set_limit(resource, hard, hard))
}

/// The kernel refuses to fill a mask that is shorter than its own, and `cpu_set_t` has only 1,024 bits.
const MASK_BITS: u32 = 1 << 16;
const WORD_BITS: u32 = libc::c_ulong::BITS;
const MASK_WORDS: usize = (MASK_BITS / WORD_BITS) as usize;
type CpuMask = [libc::c_ulong; MASK_WORDS];

/// The CPUs that this thread may run on.
pub fn affinity() -> io::Result<IndexSet> {
    let mut mask: CpuMask = [0; MASK_WORDS];
    // SAFETY: the call writes no more than the size that it is given.
    Errno::result(unsafe { libc::sched_getaffinity(0, size_of::<CpuMask>(), mask.as_mut_ptr().cast()) })?;
    Ok((0..MASK_BITS).filter(|cpu| (mask[(cpu / WORD_BITS) as usize] >> (cpu % WORD_BITS)) & 1 == 1).collect())
}

pub fn set_affinity(cpus: &IndexSet) -> io::Result<()> {
    let mut mask: CpuMask = [0; MASK_WORDS];
    for cpu in cpus.iter() {
        let word = mask.get_mut((cpu / WORD_BITS) as usize).ok_or(Errno::EINVAL)?;
        *word |= 1 << (cpu % WORD_BITS);
    }
    // SAFETY: the call reads no more than the size that it is given.
    Errno::result(unsafe { libc::sched_setaffinity(0, size_of::<CpuMask>(), mask.as_ptr().cast()) })?;
    Ok(())
}

pub fn terminal_size(terminal: impl AsFd) -> Option<TerminalSize> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request fills one `winsize`.
    let found = unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCGWINSZ, &mut size) } == 0;
    found.then_some(TerminalSize { rows: size.ws_row, columns: size.ws_col })
}

pub fn resize_terminal(terminal: impl AsFd, size: TerminalSize) {
    let size = libc::winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request reads one `winsize`.
    unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCSWINSZ, &size) };
}

/// Starts a session whose controlling terminal is standard input.
pub fn take_terminal() -> io::Result<()> {
    nix::unistd::setsid()?;
    // SAFETY: this request takes a number.
    Ok(Errno::result(unsafe { libc::ioctl(0, libc::TIOCSCTTY, 0) }).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_may_name_cpus_beyond_the_first_1024() {
        let own = affinity().unwrap();
        set_affinity(&own.union(&IndexSet::from_iter([60_000]))).unwrap();
        assert_eq!(affinity().unwrap(), own);
    }
}
