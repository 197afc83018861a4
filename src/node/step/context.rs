//! What a runner knows of its step that does not change while it runs.

use std::net::IpAddr;

use crate::model::Login;
use crate::model::{Job, Step};
use crate::node::cgroup::Cgroup;
use crate::node::host::Host;
use crate::node::marks::Mark;
use crate::node::os::Forker;

pub struct StepContext<'a> {
    pub forker: Forker,
    pub host: &'a Host,
    pub job: &'a Job,
    pub login: &'a Login,
    pub step: &'a Step,
    /// This node's, among the step's.
    pub position: usize,
    pub cgroup: Option<&'a Cgroup>,
    pub mark: Mark,
    /// The address of `srun`'s host.
    pub srun_address: IpAddr,
}

impl StepContext<'_> {
    /// Such as `7.0`.
    pub fn name(&self) -> String {
        format!("{}.{}", self.job.id, crate::model::StepId::Numbered(self.step.number))
    }
}
