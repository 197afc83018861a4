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

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::record::{Entry, Flaw, Record};
use super::{os, processes};
use crate::model::{Attempt, JobId, User};
use crate::protocol::{client, frame, socket};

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
        let stamped = match fs::read(&stamp) {
            Err(error) if os::is_shortage(&error) => return Err(error),
            read => String::from_utf8_lossy(&read.unwrap_or_default()).into_owned(),
        };
        if let Some(incarnation) = stamped.strip_prefix(boot).and_then(|rest| rest.trim().parse().ok()) {
            return Ok((spool, incarnation));
        }
        // A shepherd that answers shows that the stamp is damaged, and that there was no reboot.
        if !spool.has_shepherds()? {
            spool.keep_only_ended()?;
        }
        let incarnation = client::token();
        fs::write(stamp, format!("{boot} {incarnation}\n"))?;
        Ok((spool, incarnation))
    }

    fn has_shepherds(&self) -> io::Result<bool> {
        for token in self.tokens()? {
            if self.connect(token)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn keep_only_ended(&self) -> io::Result<()> {
        for name in self.names()? {
            match attempt_named(&name) {
                Some(attempt) if self.read(attempt)?.has_ended() => {}
                _ => fs::remove_file(self.path(&name))?,
            }
        }
        Ok(())
    }

    pub fn directory(&self) -> &Path {
        self.0.as_ref()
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

    pub fn has_record(&self, attempt: Attempt) -> bool {
        self.record(attempt).exists()
    }

    /// Fails only for want of descriptors or memory, which says nothing of the record.
    pub fn read(&self, attempt: Attempt) -> io::Result<Record> {
        match fs::read(self.record(attempt)) {
            Ok(bytes) => Ok(Record::parse(&bytes)),
            Err(error) if os::is_shortage(&error) => Err(error),
            Err(_) => Ok(Record { entries: Vec::new(), flaw: Some(Flaw::Damaged) }),
        }
    }

    /// The attempt whose record this process has open.
    pub fn attempt_of(&self, shepherd: i32) -> io::Result<Option<Attempt>> {
        let named = |file: &PathBuf| attempt_named(file.file_name()?.to_str()?.trim_end_matches(" (deleted)"));
        Ok(processes::open_files(Pid::from_raw(shepherd))?.iter().find_map(named))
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

    /// Those of all sockets, whether or not their shepherds live.
    pub fn tokens(&self) -> io::Result<Vec<u64>> {
        let token = |name: &String| u64::from_str_radix(name.strip_prefix("shepherd-")?, 16).ok();
        Ok(self.names()?.iter().filter_map(token).collect())
    }

    /// `None` if no shepherd listens there.
    pub fn connect(&self, token: u64) -> io::Result<Option<UnixStream>> {
        match self.with_socket(token, UnixStream::connect) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
                Ok(None)
            }
            connected => connected.map(Some),
        }
    }

    pub fn remove_socket(&self, token: u64) {
        let _ = self.with_socket(token, fs::remove_file);
    }

    /// Reaches the socket through the open directory, as a socket's path may not be longer than 107 bytes.
    fn with_socket<T>(&self, token: u64, act: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
        let directory = File::open(&self.0)?;
        act(format!("/proc/self/fd/{}/shepherd-{token:016x}", directory.as_raw_fd()))
    }

    pub fn record(&self, attempt: Attempt) -> PathBuf {
        self.path(&format!("job-{attempt}"))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory().join(name)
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
    use crate::model::Outcome;
    use crate::model::link::NodeEnd;
    use crate::node::record::RecordedEnd;

    #[test]
    fn a_restart_keeps_every_record_and_a_reboot_only_the_ended() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("spool");
        let (spool, first) = Spool::open(&path, "boot-a").unwrap();
        let [ended, running] = [1, 2].map(|job| Attempt { job: JobId(job), number: 0 });
        let end = NodeEnd::plain(Outcome::Exited);
        spool.append(ended, &Entry::Ended(RecordedEnd::now(end))).unwrap();
        spool.begin(running).unwrap();

        assert_eq!(Spool::open(&path, "boot-a").unwrap().1, first);
        assert_eq!(spool.begin(running).unwrap_err().kind(), io::ErrorKind::AlreadyExists);

        assert_ne!(Spool::open(&path, "boot-b").unwrap().1, first);
        assert_eq!(spool.attempts().unwrap(), [ended]);
    }
}
