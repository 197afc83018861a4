//! How a command reaches the controller: blocking calls on a Unix socket of its own host.

use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::requests::{Answer, Ask, Controllers, Credentials, ListControllers, Pong, Request, WithToken};
use super::{frame, versions};
use crate::model::codec::{NewFields, Version};
use crate::model::{Failure, FailureKind};

pub const RUN_DIR_VARIABLE: &str = "ROTA_RUN_DIR";
pub const SYSTEM_RUN_DIR: &str = "/run/rota";
pub const CONTROLLER_SOCKET: &str = "controller.sock";

/// How long a command keeps trying, which is enough to wait out a restart of the controller.
const PATIENCE: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const MAY_BE_QUEUED: &str = "\nthe job may have been queued all the same; look with squeue before you submit it again";
const MAY_BE_APPLIED: &str =
    "no answer came, so the change may or may not have been applied; look before you repeat it";

/// An agent's socket is named for its node, so that several can share a host.
pub fn agent_socket(run_dir: &Path, name: &str) -> PathBuf {
    run_dir.join(format!("agent-{name}.sock"))
}

/// Where an unprivileged `rota up` keeps its sockets.
pub fn private_run_dir() -> PathBuf {
    let base = std::env::var_os("XDG_RUNTIME_DIR").map_or_else(|| PathBuf::from("/tmp"), PathBuf::from);
    base.join(format!("rota-{}", nix::unistd::getuid()))
}

/// A number that tells a retry from a new request.
pub fn token() -> u64 {
    use std::hash::{BuildHasher, Hasher};
    std::collections::hash_map::RandomState::new().build_hasher().finish()
}

pub struct Client {
    patience: Duration,
    connection: Option<BufReader<UnixStream>>,
    /// Lowered if the daemon turns out to be older.
    version: Version,
    credentials: Option<Credentials>,
}

impl Default for Client {
    fn default() -> Self {
        Self::with_patience(PATIENCE)
    }
}

impl Client {
    /// Keeps trying an absent controller for this long, counted anew after each answer.
    pub fn with_patience(patience: Duration) -> Self {
        Self { patience, connection: None, version: Version::CURRENT, credentials: None }
    }

    /// Asks in the name of a token's user, and not of this process's.
    pub fn with_credentials(self, credentials: Option<Credentials>) -> Self {
        Self { credentials, ..self }
    }

    fn pack(&self, request: &Request) -> Result<Vec<u8>, Failure> {
        let packed = pack_request(self.version, request)?;
        let Some(credentials) = self.credentials.clone() else { return Ok(packed) };
        let body = frame::read_body(&mut packed.as_slice()).map_err(|error| describe(&error))?;
        pack_request(self.version, &WithToken { credentials, request: body.into() }.into())
    }

    /// For requests with a single answer.
    pub fn ask<A: Ask>(&mut self, request: A) -> Result<A::Answer, Failure> {
        self.exchange::<A>(request, Some(ANSWER_TIMEOUT), true, |_| {})
    }

    /// For answers that come in parts: hands each part on as it arrives.
    pub fn stream<A: Ask>(&mut self, request: A, mut each: impl FnMut(A::Answer)) -> Result<(), Failure> {
        let last = self.exchange::<A>(request, Some(ANSWER_TIMEOUT), false, &mut each)?;
        each(last);
        Ok(())
    }

    /// For answers that are lists.
    pub fn list<T, A: Ask<Answer = Vec<T>>>(&mut self, request: A) -> Result<Vec<T>, Failure> {
        let mut all = Vec::new();
        self.stream(request, |part| all.extend(part))?;
        Ok(all)
    }

    /// Given what came of a `Ping`. A controller that has no leader fails that, and still tells of the others.
    pub fn controllers(&mut self, pinged: &Result<Pong, Failure>) -> Controllers {
        let may_replicate =
            pinged.as_ref().map_or_else(|it| it.kind == FailureKind::Unreachable, |it| it.is_replicated);
        may_replicate.then(|| self.ask(ListControllers).ok()).flatten().unwrap_or_default()
    }

    /// For requests that wait, however long: reports progress, asks again if the link is lost, and returns the last.
    pub fn follow<A: Ask>(&mut self, request: A, progress: impl FnMut(A::Answer)) -> Result<A::Answer, Failure> {
        self.exchange::<A>(request, None, true, progress)
    }

    fn exchange<A: Ask>(
        &mut self,
        request: A,
        timeout: Option<Duration>,
        restartable: bool,
        mut progress: impl FnMut(A::Answer),
    ) -> Result<A::Answer, Failure> {
        let request: Request = request.into();
        // Its token makes it safe to send again, and its user would otherwise have to find out whether it was queued.
        let is_submit = matches!(request, Request::Submit(_));
        let (mut may_retry_late, mut was_sent) = (is_submit, false);
        let mut packed = self.pack(&request)?;
        let mut failing_since = None;
        loop {
            let asked_in = self.version;
            let (mut is_written, mut answered) = (false, false);
            let attempt = self.write(&packed, timeout).and_then(|stream| {
                is_written = true;
                read_answer::<A>(stream, asked_in, &mut |part| {
                    answered = true;
                    progress(part);
                })
            });
            let (is_answer_lost, failure) = match attempt {
                Ok(Reply::Last(last)) => return Ok(last),
                Ok(Reply::OlderDaemon(version)) => {
                    (self.connection, self.version) = (None, version);
                    packed = self.pack(&request)?;
                    continue;
                }
                Ok(Reply::Failed(failure)) if failure.kind != FailureKind::Unreachable => return Err(failure),
                Ok(Reply::Failed(failure)) => (failure.is_unanswered(), failure),
                Err(error) => (is_written, describe(&error)),
            };
            was_sent |= self.connection.take().is_some();
            if is_answer_lost && !request.is_safe_to_repeat() {
                return Err(Failure { detail: MAY_BE_APPLIED.into(), ..failure });
            }
            if failure.kind == FailureKind::TimedOut && std::mem::take(&mut may_retry_late) {
                continue;
            }
            if answered {
                failing_since = None;
            }
            let waited = failing_since.get_or_insert_with(Instant::now).elapsed();
            if failure.kind != FailureKind::Unreachable || waited >= self.patience || (answered && !restartable) {
                let doubt = if is_submit && was_sent { MAY_BE_QUEUED } else { "" };
                return Err(Failure { detail: format!("{}{doubt}", failure.detail).trim_start().into(), ..failure });
            }
            // So a restart is noticed at most 3% late.
            std::thread::sleep((waited / 30).clamp(Duration::from_millis(1), Duration::from_millis(250)));
        }
    }

    /// Returns the connection on which the answer will come.
    fn write(&mut self, request: &[u8], timeout: Option<Duration>) -> io::Result<&mut BufReader<UnixStream>> {
        let stream = match self.connection.take() {
            Some(stream) => stream,
            None => BufReader::new(connect()?),
        };
        let stream = self.connection.insert(stream);
        stream.get_ref().set_read_timeout(timeout)?;
        stream.get_ref().set_write_timeout(Some(ANSWER_TIMEOUT))?;
        stream.get_mut().write_all(request)?;
        Ok(stream)
    }
}

fn read_answer<A: Ask>(
    stream: &mut BufReader<UnixStream>,
    asked_in: Version,
    progress: &mut impl FnMut(A::Answer),
) -> io::Result<Reply<A::Answer>> {
    loop {
        let body = frame::read_body(stream)?;
        match frame::unpack(&body)? {
            Answer::More(part) => progress(part),
            Answer::Last(last) => return Ok(Reply::Last(last)),
            Answer::Failed(failure) => {
                let older = versions::older_daemon(asked_in, Version::of(&body), &failure);
                return Ok(older.map_or(Reply::Failed(failure), Reply::OlderDaemon));
            }
        }
    }
}

enum Reply<T> {
    Last(T),
    Failed(Failure),
    /// It has not read the request, and knows versions up to this one.
    OlderDaemon(Version),
}

fn pack_request(version: Version, request: &Request) -> Result<Vec<u8>, Failure> {
    let mut packed = Vec::with_capacity(1024);
    frame::pack_onto(version, NewFields::Refuse, request, &mut packed).map_err(super::guard::daemon_too_old)?;
    if packed.len() > frame::MAX_FRAME {
        return Err(Failure::other(format!("the request is over the limit of {} MiB", frame::MAX_FRAME >> 20)));
    }
    Ok(packed)
}

/// The directory whose sockets this user's commands talk to.
pub fn run_dir() -> PathBuf {
    use std::os::unix::fs::MetadataExt;
    if let Some(dir) = std::env::var_os(RUN_DIR_VARIABLE) {
        return dir.into();
    }
    // Anyone can make a directory of this name under /tmp, so it counts only if it is the user's own.
    let private = private_run_dir();
    let is_own = private.symlink_metadata().is_ok_and(|found| found.uid() == nix::unistd::getuid().as_raw());
    if is_own && private.join(CONTROLLER_SOCKET).exists() { private } else { SYSTEM_RUN_DIR.into() }
}

/// The controller's own socket if it is on this host, or else any agent's.
fn connect() -> io::Result<UnixStream> {
    let dir = run_dir();
    UnixStream::connect(dir.join(CONTROLLER_SOCKET)).or_else(|error| {
        let sockets = std::fs::read_dir(&dir).into_iter().flatten().flatten();
        sockets
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"agent-"))
            .find_map(|entry| UnixStream::connect(entry.path()).ok())
            .ok_or(error)
    })
}

fn describe(error: &io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
            FailureKind::TimedOut.because(format!("no answer came in {} seconds", ANSWER_TIMEOUT.as_secs()))
        }
        io::ErrorKind::InvalidData => Failure::other(error.to_string()),
        _ => FailureKind::Unreachable.because(format!(
            "no daemon answers in {} ({error}); start `rota up`, `rota controller` or `rota agent` on this host, \
             or set {RUN_DIR_VARIABLE}",
            run_dir().display()
        )),
    }
}
