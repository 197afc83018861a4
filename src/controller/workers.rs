//! The processes in which `job_submit.lua` runs. One that hangs, crashes or eats memory takes nothing else with it.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::BufReader;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::locks::lock;
use crate::config::Config;
use crate::model::codec::Version;
use crate::policy::{Ask, Question, Site, TIME_LIMIT, Verdict, WORKER_FLAG};
use crate::protocol::frame;

const MOST_WORKERS: usize = 16;
/// Another worker is started only if the first is busy for this long. So a quick script has one set of global variables.
const PATIENCE: Duration = Duration::from_millis(100);

pub struct Workers {
    idle: Mutex<Vec<Worker>>,
    first: Semaphore,
    all: Semaphore,
}

impl Default for Workers {
    fn default() -> Self {
        Self { idle: Mutex::default(), first: Semaphore::new(1), all: Semaphore::new(MOST_WORKERS) }
    }
}

struct Worker {
    child: Child,
    stream: BufReader<UnixStream>,
    /// The configuration that it was last told of.
    told: Option<Arc<Config>>,
}

impl Workers {
    /// `TimedOut` if the script has run past its time. `site` is called only if the worker has to be told of it.
    pub async fn ask(
        &self,
        config: &Arc<Config>,
        site: impl FnOnce() -> Site,
        question: Question,
    ) -> io::Result<Verdict> {
        let _first = timeout(PATIENCE, self.first.acquire()).await;
        let _turn = timeout(TIME_LIMIT, self.all.acquire()).await?;
        let idle = || lock(&self.idle);
        let living = std::iter::from_fn(|| idle().pop())
            .find_map(|mut worker| matches!(worker.child.try_wait(), Ok(None)).then_some(worker));
        let mut worker = living.map_or_else(Worker::start, Ok)?;
        let is_told = worker.told.replace(config.clone()).is_some_and(|told| Arc::ptr_eq(&told, config));
        let ask = Ask { site: (!is_told).then(site), question };
        let exchange = async {
            frame::send(&mut worker.stream, Version::CURRENT, &ask).await?;
            frame::receive(&mut worker.stream).await
        };
        let verdict = timeout(TIME_LIMIT, exchange).await??;
        idle().push(worker);
        Ok(verdict)
    }
}

impl Worker {
    fn start() -> io::Result<Self> {
        let (own, theirs) = std::os::unix::net::UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("rota").args(["controller", &format!("--{WORKER_FLAG}")]).env_remove("NOTIFY_SOCKET");
        let child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).process_group(0).spawn()?;
        own.set_nonblocking(true)?;
        Ok(Self { child, stream: BufReader::new(UnixStream::from_std(own)?), told: None })
    }
}

/// With whatever the script has started.
impl Drop for Worker {
    fn drop(&mut self) {
        if let Some(leader) = self.child.id() {
            killpg(Pid::from_raw(leader as i32), Signal::SIGKILL).ok();
        }
    }
}
