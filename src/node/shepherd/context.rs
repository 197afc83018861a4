//! What a shepherd knows of its job that does not change while the attempt runs.

use std::sync::Arc;

use crate::model::Login;
use crate::model::{Grant, Job, Outcome};
use crate::node::cgroup::Cgroup;
use crate::node::host::Host;
use crate::node::launch::Identity;
use crate::node::marks::Mark;
use crate::node::notices;
use crate::node::os::Forker;
use crate::node::processes::{self, ProcessTable};

pub struct JobContext<'a> {
    pub forker: Forker,
    pub host: &'a Host,
    pub job: Arc<Job>,
    pub login: Arc<Login>,
    pub grant: Grant,
    pub cgroup: Option<Cgroup>,
    /// The shepherd's own.
    pub mark: Mark,
}

impl<'a> JobContext<'a> {
    pub fn new(forker: Forker, host: &'a Host, job: Arc<Job>, login: Arc<Login>) -> Self {
        let grant = job.run().and_then(|run| run.grant(&host.node.name)).cloned().unwrap_or_default();
        Self { forker, host, cgroup: host.job_cgroup(job.attempt()), mark: host.mark(job.attempt()), job, login, grant }
    }

    pub fn identity<'c>(&'c self, cgroup: Option<&'c Cgroup>) -> Identity<'c> {
        Identity {
            owner: &self.job.owner,
            login: &self.login,
            cgroup,
            mark: self.mark.for_script(),
            uses_pam: self.host.settings.uses_pam,
        }
    }

    pub fn freeze(&self, frozen: bool) {
        match self.cgroup.as_ref().map(|cgroup| cgroup.freeze(frozen)) {
            Some(Ok(())) => {}
            _ if frozen => processes::stop_descendants(),
            _ => processes::signal_all(&ProcessTable::own().descendants(), libc::SIGCONT),
        }
    }

    /// What the log is told of this end.
    pub fn notice(&self, outcome: &Outcome) -> Option<String> {
        notices::ending(&format!("JOB {}", self.job.id), &self.host.node.name, outcome)
    }
}
