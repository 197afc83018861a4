//! A mark that every process of an attempt inherits, by which they are found once their shepherd or runner is dead.
//!
//! It is the value of `RLIMIT_LOCKS`, which Linux has not enforced since 2.4. A limit passes through `fork`, `exec` and
//! `setsid`, anyone can read it, and only root can raise a hard one. The value follows from the spool's path and the
//! attempt, so it is known without the attempt's record. Every release must work it out in the same way.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::unistd::Pid;
use ring::digest::{SHA256, digest};

use super::{os, processes};
use crate::model::Attempt;

const LOCKS: u32 = libc::RLIMIT_LOCKS as _;
/// A mark is this bit, 42 bits for the attempt, and 20 for the part of it.
const LOWEST: u64 = 1 << 62;
const PART_BITS: u32 = 20;
const SHEPHERD: u64 = (1 << PART_BITS) - 1;
const SCRIPT: u64 = SHEPHERD - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(u64);

impl Mark {
    /// Borne by the attempt's shepherd, and so by its hooks and by a fork that has yet to become the owner's.
    pub fn of_shepherd(spool: &Path, attempt: Attempt) -> Self {
        let named = [spool.as_os_str().as_bytes(), format!("/{attempt}").as_bytes()].concat();
        let hash = digest(&SHA256, &named).as_ref()[..8].iter().fold(0, |hash, byte| (hash << 8) | u64::from(*byte));
        Self(LOWEST | (hash >> 2) | SHEPHERD)
    }

    pub fn for_script(self) -> Self {
        self.for_part(SCRIPT)
    }

    pub fn for_step(self, number: u32) -> Self {
        self.for_part(u64::from(number) % SCRIPT)
    }

    fn for_part(self, part: u64) -> Self {
        Self((self.0 & !SHEPHERD) | part)
    }

    /// Marks this process with a soft limit. False if its hard limit is too low.
    pub fn put_on(self) -> bool {
        os::limit(LOCKS).is_some_and(|(_, hard)| os::set_limit(LOCKS, self.0, hard.max(self.0)))
    }

    /// With a hard limit too, so that the process cannot pass for one that never had a mark.
    pub fn put_on_for_good(self) {
        os::set_limit(LOCKS, self.0, self.0);
    }
}

/// A process's limit, which may be a mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marking {
    soft: u64,
    hard: u64,
}

impl Marking {
    /// `None` if the process is gone.
    pub fn read(pid: Pid) -> io::Result<Option<Self>> {
        Ok(processes::read_file(pid, "limits")?.and_then(|limits| Self::parse(&limits)))
    }

    fn parse(limits: &str) -> Option<Self> {
        let row = limits.lines().find_map(|line| line.strip_prefix("Max file locks"))?;
        let mut values = row.split_whitespace().map(|value| value.parse().unwrap_or(libc::RLIM_INFINITY));
        Some(Self { soft: values.next()?, hard: values.next()? })
    }

    pub fn is(self, mark: Mark) -> bool {
        self.soft == mark.0 || self.hard == mark.0
    }

    /// Whether it is that of the script or of a step, of the attempt that this shepherd has.
    pub fn is_beneath(self, shepherd: Mark) -> bool {
        [self.soft, self.hard].iter().any(|&value| value | SHEPHERD == shepherd.0 && value != shepherd.0)
    }

    /// The process has lowered its limit, so whatever mark it had is lost.
    pub fn is_erased(self) -> bool {
        self.hard < LOWEST
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::JobId;

    fn shepherd(spool: &str, number: u32) -> Mark {
        Mark::of_shepherd(spool.as_ref(), Attempt { job: JobId(7), number })
    }

    #[test]
    fn a_mark_is_the_same_in_every_release() {
        assert_eq!(shepherd("/var/spool/rota-c-n1", 0), Mark(0x6d27_89ec_f75f_ffff));
    }

    #[test]
    fn a_mark_names_one_part_of_one_attempt_on_one_node() {
        let own = shepherd("/n1", 0);
        let soft = |mark: Mark| Marking::parse(&format!("Max file locks  {} unlimited locks", mark.0)).unwrap();
        for part in [own.for_script(), own.for_step(0), own.for_step(u32::MAX)] {
            assert!(soft(part).is_beneath(own) && !soft(part).is(own) && !soft(part).is(own.for_step(1)));
            assert!(!soft(part).is_beneath(shepherd("/n1", 1)) && !soft(part).is_beneath(shepherd("/n2", 0)));
        }
        assert!(soft(own).is(own) && !soft(own).is_beneath(own) && !soft(own).is_erased());
        assert!(Marking::parse("Max file locks  5 5 locks").unwrap().is_erased());
    }
}
