//! The fields of a running step, for `squeue --steps` and `scontrol show step`.

use super::cells::{self, NA, NULL, granted_hosts};
use super::job_row::Listing;
use crate::commands::table::json::Shape::*;
use crate::commands::table::{Cell, Field};
use crate::model::text::{gres, tres};
use crate::model::{Job, JobRef, JobState, Per, Step, StepId, StepRequest};
use crate::protocol::views::{JobView, implicit_steps, job_label};

pub struct StepRow<'a> {
    job: &'a Job,
    id: StepId,
    step: Step,
    listing: &'a Listing,
}

type F<'a> = Field<StepRow<'a>>;

impl<'a> StepRow<'a> {
    #[rustfmt::skip]
    pub const FIELDS: &'a [F<'a>] = &[
        F::new("ArrayJobId", |r| r.job.array.as_ref().map_or(0, |array| array.id.0).into()).header("ARRAY_JOB_ID").json("array.job_id", Number),
        F::new("ArrayTaskId", |r| Cell::or(r.job.task(), NA)).header("ARRAY_TASK_ID").json("array.task_id", Number),
        F::new("Cluster", |r| (&r.listing.cluster).into()).header("CLUSTER").json("cluster", Text),
        F::fixed("Container", NULL).header("CONTAINER"),
        F::new("JobId", |r| r.job.id.0.into()).header("JOB_ID"),
        F::new("Network", |r| Cell::or(r.request(|it| it.annotations.network.clone().map(String::from)), NULL)).header("NETWORK"),
        F::new("Nodes", |r| granted_hosts(&r.step.nodes, "")).letter('N').spills().header("NODELIST").json("nodes", Text),
        F::new("NumCPUs", |r| r.step.tres.cpus.into()).header("NUM_CPUS").json("number_cpus", Number),
        F::new("NumNodes", |r| r.step.nodes.len().into()).header("NODES"),
        F::new("NumTasks", |r| r.step.tasks().into()).letter('A').header("TASKS").json("number_tasks", Number),
        F::new("Partition", |r| Cell::list(r.job.partitions(), NULL)).letter('P').header("PARTITION").json("partition", Text),
        F::fixed("ResvPorts", NULL).header("RESERVED_PORTS"),
        F::new("StartTime", |r| r.step.started.into()).letter('S').header("START_TIME").json("time.start", Set),
        F::new("StepId", |r| r.label()).letter('i').header("STEPID").json("id", Text),
        F::new("StepName", |r| (&r.step.name).into()).aliases(&["Name"]).letter('j').header("NAME").json("name", Text),
        F::new("StepState", |r| r.state().name().into()).aliases(&["State"]).header("STATE").json("state", List),
        F::new("SubmitLine", |r| (&r.step.line).into()).header("SUBMIT_LINE").json("submit_line", Text),
        F::new("TimeLimit", |r| cells::limit(r.step.time_limit, Cell::Short)).letter('l').header("TIME_LIMIT").json("time.limit", Minutes),
        F::new("TimeUsed", |r| Cell::Short((r.listing.now - r.step.started).max(0))).letter('M').spills().header("TIME").json("time.running", Optional),
        F::new("tres-alloc", |r| tres::format_sorted(&r.step.tres).into()).header("TRES_ALLOC").json("tres.allocation", Text),
        F::new("cpus-per-tres", |r| cells::prefixed("gres/gpu:", r.request(|it| it.cpus_per_gpu))).header("CPUS_PER_TRES"),
        F::new("mem-per-tres", |r| cells::prefixed("gres/gpu:", r.request(|it| it.memory_per_gpu))).header("MEM_PER_TRES"),
        F::new("tres-bind", |r| cells::prefixed("gres/gpu:", r.request(|it| it.annotations.gpu_bind.clone()))).header("TRES_BIND"),
        F::new("tres-freq", |r| cells::prefixed("gpu:", r.request(|it| it.annotations.gpu_frequency.clone()))).header("TRES_FREQ"),
        F::new("tres-per-step", |r| cells::prefixed(&format!("cpu:{},", r.step.tres.cpus), r.gres(Per::Job))).header("TRES_PER_STEP"),
        F::new("tres-per-node", |r| Cell::or(r.gres(Per::Node), NA)).header("TRES_PER_NODE"),
        F::new("tres-per-socket", |r| Cell::or(r.gres(Per::Socket), NA)).header("TRES_PER_SOCKET"),
        F::new("tres-per-task", |r| Cell::or(r.gres(Per::Task), NA)).header("TRES_PER_TASK"),
        F::new("UserId", |r| r.job.owner.uid.into()).letter('U').header("UID"),
        F::new("UserName", |r| (&r.job.owner.name).into()).letter('u').header("USER").json("user", Text),
    ];

    /// What `scontrol` spells otherwise.
    pub const DETAILS: &'a [F<'a>] = &[F::new("TimeLimit", |r| cells::limit(r.step.time_limit, Cell::Long))];

    /// The running steps of these jobs that `wanted` names, or all of them if it is empty.
    pub fn running(views: &'a [JobView], wanted: &[(JobRef, Option<StepId>)], listing: &'a Listing) -> Vec<Self> {
        let mut rows = Vec::new();
        for job in views.iter().map(|view| &*view.job) {
            let numbered = job.active().into_iter().flat_map(|run| &run.steps);
            let numbered = numbered.map(|step| (StepId::Numbered(step.number), step.clone()));
            let steps = implicit_steps(job).into_iter().chain(numbered);
            let steps = steps.filter(|(id, step)| step.ended.is_none() && names_step(wanted, job, *id));
            rows.extend(steps.map(|(id, step)| Self { job, id, step, listing }));
        }
        rows
    }

    /// Sorts by job, with the batch step last.
    fn label(&self) -> Cell<'a> {
        let number = if let StepId::Numbered(number) = self.id { number } else { u32::MAX };
        let rank = u64::from(self.job.id.0) << 31 | u64::from(number.min(u32::MAX >> 1));
        cells::measure(rank, format!("{}.{}", job_label(self.job), self.id))
    }

    fn request<T>(&self, part: impl FnOnce(&StepRequest) -> Option<T>) -> Option<T> {
        part(self.step.request.as_ref()?)
    }

    fn gres(&self, per: Per) -> Option<String> {
        self.request(|request| gres::format(&request.gres, per))
    }

    fn state(&self) -> JobState {
        if self.job.state() == JobState::Suspended { JobState::Suspended } else { self.step.state() }
    }
}

/// Whether a list of jobs and steps takes in this step. An empty list takes in all.
pub fn names_step(wanted: &[(JobRef, Option<StepId>)], job: &Job, step: StepId) -> bool {
    wanted.is_empty() || wanted.iter().any(|(named, only)| only.is_none_or(|only| only == step) && named.touches(job))
}
