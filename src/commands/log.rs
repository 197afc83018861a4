//! The daemons' log. If its reader stalls, lines are dropped and counted, and the work goes on.
//!
//! A writer thread would not do: shepherds log too, and are forked from the agent.

use std::io::{StderrLock, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::poll::{PollFd, PollFlags, poll};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

/// How long a reader that has kept up so far is waited for.
const PATIENCE_MS: u8 = 100;

/// Since the last line that was written.
static DROPPED: AtomicU64 = AtomicU64::new(0);

pub fn to_stderr() {
    let writer = || Line(std::io::stderr().lock());
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    tracing_subscriber::registry().with(filter_fn(crate::protocol::log_level::admits)).with(lines).init();
}

struct Line(StderrLock<'static>);

impl Line {
    /// A pipe that polls as writable takes `PIPE_BUF` bytes without blocking.
    fn try_write(&mut self, text: &[u8], patience_ms: u8) -> bool {
        text.chunks(libc::PIPE_BUF).all(|piece| {
            let has_room = poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLOUT)], patience_ms) == Ok(1);
            has_room && self.0.write_all(piece).is_ok()
        })
    }
}

impl Write for Line {
    /// `tracing` writes each line in one call.
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        let dropped = DROPPED.load(Ordering::Relaxed);
        let apology = || format!("{dropped} lines of this log were dropped, since it took no more\n");
        if dropped > 0 && self.try_write(apology().as_bytes(), 0) {
            DROPPED.store(0, Ordering::Relaxed);
        }
        if DROPPED.load(Ordering::Relaxed) > 0 || !self.try_write(line, PATIENCE_MS) {
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
