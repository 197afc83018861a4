//! The node's memory of its jobs: a record for each attempt, made before its processes start and kept until the
//! controller has committed its end.
//!
//! Nothing is synced. A record has to outlive a daemon, not the kernel: after a reboot the incarnation is another.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::os::uptime;
use crate::model::link::NodeEnd;
use crate::model::{Attempt, JobId, Outcome, Seconds, Usage, User};
use crate::protocol::{client, frame, socket};

/// A record is a series of these. The shepherd appends each, and then tells it to the agent if one is there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Entry {
    Began(ShepherdId),
    Admitted(u32),
    StepEnded(u32, RecordedEnd),
    StepForgotten(u32),
    Ended(RecordedEnd),
}

/// The shepherd of an attempt.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ShepherdId {
    /// Names its socket.
    pub token: u64,
    /// Its process, which leads the session of the job's processes.
    pub pid: i32,
    /// The job's owner.
    pub uid: u32,
}

/// An end, with the uptime at which it came.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordedEnd(NodeEnd, Seconds);

impl RecordedEnd {
    pub fn now(end: NodeEnd) -> Self {
        Self(end, uptime())
    }

    pub fn report(&self) -> Box<NodeEnd> {
        Box::new(NodeEnd { ago: (uptime() - self.1).max(0), ..self.0.clone() })
    }
}

/// An end with no exit status and no usage: no process ran, or nothing is known of those that did.
pub fn plain_end(outcome: Outcome) -> NodeEnd {
    NodeEnd { ago: 0, exit: None, usage: Usage::default(), outcome, node_fault: None }
}

/// The files that a job's owner may read.
#[derive(Clone, Copy)]
pub enum JobFile {
    Script,
    HostFile,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spool(OsString);

impl Spool {
    /// Returns the incarnation too. After a reboot, only the records of attempts that had ended are kept.
    pub fn open(directory: &Path, boot: &str) -> io::Result<(Self, u64)> {
        socket::make_directory(directory, 0o711)?;
        let found = directory.symlink_metadata()?;
        if !found.is_dir() || found.uid() != nix::unistd::geteuid().as_raw() || found.mode() & 0o022 != 0 {
            return Err(io::Error::other("it must be a directory that the agent's user alone can write to"));
        }
        let spool = Self(std::path::absolute(directory)?.into());
        let stamp = spool.path("incarnation");
        let known = fs::read_to_string(&stamp).ok().and_then(|text| text.strip_prefix(boot)?.trim().parse().ok());
        if let Some(incarnation) = known {
            return Ok((spool, incarnation));
        }
        for name in spool.names()? {
            let ended = |attempt| spool.read(attempt).iter().flatten().any(|entry| matches!(entry, Entry::Ended(_)));
            if !attempt_named(&name).is_some_and(ended) {
                fs::remove_file(spool.path(&name))?;
            }
        }
        let incarnation = client::token();
        fs::write(stamp, format!("{boot} {incarnation}\n"))?;
        Ok((spool, incarnation))
    }

    pub fn holds_attempts(directory: &Path) -> bool {
        Self(directory.into()).attempts().is_ok_and(|attempts| !attempts.is_empty())
    }

    pub fn attempts(&self) -> io::Result<Vec<Attempt>> {
        Ok(self.names()?.iter().filter_map(|name| attempt_named(name)).collect())
    }

    /// Fails if the attempt has a record, so that none starts twice.
    pub fn begin(&self, attempt: Attempt) -> io::Result<File> {
        OpenOptions::new().append(true).create_new(true).mode(0o600).open(self.record(attempt))
    }

    pub fn append(&self, attempt: Attempt, entry: &Entry) -> io::Result<()> {
        frame::write(&mut OpenOptions::new().append(true).create(true).mode(0o600).open(self.record(attempt))?, entry)
    }

    /// Up to the first entry that is not whole.
    pub fn read(&self, attempt: Attempt) -> io::Result<Vec<Entry>> {
        let bytes = match fs::read(self.record(attempt)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        let mut rest = bytes.as_slice();
        Ok(std::iter::from_fn(|| frame::unpack(&frame::read_body(&mut rest).ok()?).ok()).collect())
    }

    pub fn forget(&self, attempt: Attempt) {
        let _ = fs::remove_file(self.record(attempt));
    }

    pub fn job_file(&self, attempt: Attempt, kind: JobFile) -> PathBuf {
        self.path(&match kind {
            JobFile::Script => format!("script-{attempt}"),
            JobFile::HostFile => format!("hosts-{attempt}"),
        })
    }

    pub fn write_job_file(&self, attempt: Attempt, kind: JobFile, owner: &User, content: &[u8]) -> io::Result<()> {
        let mut file =
            OpenOptions::new().write(true).create_new(true).mode(0o500).open(self.job_file(attempt, kind))?;
        file.write_all(content)?;
        std::os::unix::fs::fchown(file, Some(owner.uid), None)
    }

    pub fn remove_job_file(&self, attempt: Attempt, kind: JobFile) {
        let _ = fs::remove_file(self.job_file(attempt, kind));
    }

    pub fn listen(&self, token: u64) -> io::Result<UnixListener> {
        self.with_socket(token, UnixListener::bind)
    }

    pub fn connect(&self, token: u64) -> io::Result<UnixStream> {
        self.with_socket(token, UnixStream::connect)
    }

    pub fn remove_socket(&self, token: u64) {
        let _ = self.with_socket(token, fs::remove_file);
    }

    /// Reaches the socket through the open directory, as a socket's path may not be longer than 107 bytes.
    fn with_socket<T>(&self, token: u64, act: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
        let directory = File::open(&self.0)?;
        act(format!("/proc/self/fd/{}/shepherd-{token:016x}", directory.as_raw_fd()))
    }

    fn record(&self, attempt: Attempt) -> PathBuf {
        self.path(&format!("job-{attempt}"))
    }

    fn path(&self, name: &str) -> PathBuf {
        Path::new(&self.0).join(name)
    }

    fn names(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.0)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }
}

fn attempt_named(name: &str) -> Option<Attempt> {
    let (job, number) = name.strip_prefix("job-")?.split_once('-')?;
    Some(Attempt { job: JobId(job.parse().ok()?), number: number.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restart_keeps_every_record_and_a_reboot_only_the_ended() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("spool");
        let (spool, first) = Spool::open(&path, "boot-a").unwrap();
        let [ended, running] = [1, 2].map(|job| Attempt { job: JobId(job), number: 0 });
        let end = plain_end(Outcome::Exited);
        spool.append(ended, &Entry::Ended(RecordedEnd::now(end))).unwrap();
        spool.begin(running).unwrap();

        assert_eq!(Spool::open(&path, "boot-a").unwrap().1, first);
        assert_eq!(spool.begin(running).unwrap_err().kind(), io::ErrorKind::AlreadyExists);

        assert_ne!(Spool::open(&path, "boot-b").unwrap().1, first);
        assert_eq!(spool.attempts().unwrap(), [ended]);
    }
}
