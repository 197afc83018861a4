//! What a shepherd is in charge of: all that does not change while an attempt runs.

use std::sync::Arc;

use crate::model::{Grant, Job, Outcome};
use crate::node::cgroup::Cgroup;
use crate::node::host::Host;
use crate::node::notices;
use crate::node::os::Forker;
use crate::node::processes::{self, Census};
use crate::node::users::Login;

pub struct Charge<'a> {
    pub forker: Forker,
    pub host: &'a Host,
    pub job: Arc<Job>,
    pub login: Arc<Login>,
    pub grant: Grant,
    pub cgroup: Option<Cgroup>,
}

impl<'a> Charge<'a> {
    pub fn new(forker: Forker, host: &'a Host, job: Arc<Job>, login: Arc<Login>) -> Self {
        let grant = job.run().and_then(|run| run.grant(&host.node.name)).cloned().unwrap_or_default();
        Self { forker, host, cgroup: Cgroup::of_job(host, job.attempt()), job, login, grant }
    }

    pub fn freeze(&self, frozen: bool) {
        match self.cgroup.as_ref().map(|cgroup| cgroup.freeze(frozen)) {
            Some(Ok(())) => {}
            _ if frozen => processes::stop_descendants(),
            _ => processes::signal_all(&Census::take().descendants(), libc::SIGCONT),
        }
    }

    /// What the log is told of this end.
    pub fn notice(&self, outcome: &Outcome) -> Option<String> {
        notices::ending(&format!("JOB {}", self.job.id), &self.host.node.name, outcome)
    }
}
