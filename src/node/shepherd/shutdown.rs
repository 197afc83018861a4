//! Tells a failed script from one that was killed by a shutdown, which sends TERM to every process.
//!
//! TERM to a shepherd does not end its job: it has the agent's command line, so the signal may be meant for the agent.

use std::time::{Duration, Instant};

use crate::model::Exit;

/// systemd waits 90 s between TERM and KILL.
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Shutdown {
    signalled: Option<Instant>,
}

impl Shutdown {
    pub fn expect(&mut self, now: Instant) {
        self.signalled = Some(now);
    }

    pub fn explains(&self, exit: Exit, now: Instant) -> bool {
        exit != Exit::default() && self.signalled.is_some_and(|at| now - at < LONGEST_SHUTDOWN)
    }

    /// The script may have had its TERM a moment before the shepherd.
    pub fn may_yet_explain(&self, exit: Exit, now: Instant) -> bool {
        i32::from(exit.status()) == 128 + libc::SIGTERM && !self.explains(exit, now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failure_soon_after_term_is_the_shutdowns() {
        let (mut shutdown, now, failed) = (Shutdown::default(), Instant::now(), Exit { signal: 0, code: 143 });
        assert!(!shutdown.explains(failed, now) && shutdown.may_yet_explain(failed, now));
        shutdown.expect(now);
        assert!(shutdown.explains(failed, now) && !shutdown.may_yet_explain(failed, now));
        assert!(!shutdown.explains(Exit::default(), now) && !shutdown.explains(failed, now + LONGEST_SHUTDOWN));
    }
}
