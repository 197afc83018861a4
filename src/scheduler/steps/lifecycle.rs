//! Steps, from their creation into history.

use std::sync::Arc;

use crate::model::link::NodeEnd;
use crate::model::{
    Failure, FailureKind, GPU, Grant, INTERACTIVE_STEP, Job, JobId, Name, Outcome, Run, Step, StepRequest, StepSpec,
    Timestamp, codec,
};
use crate::scheduler::nodes::tres_of;
use crate::scheduler::state::State;

/// Running steps are part of their job's record, which has to fit a message.
const MOST_STEP_BYTES: usize = 16 << 20;

/// What is kept of the command line that made a step.
const LONGEST_LINE: usize = 4096;

pub enum StepOutcome {
    Created(Arc<Job>, Box<Step>),
    /// It can start later; the text says what is in its way.
    Blocked(String),
}

/// The step that `spec` asks for, if the running job has room for it now. Changes nothing.
pub fn propose_step(
    state: &State,
    job: &Arc<Job>,
    run: &Run,
    token: u64,
    spec: &StepSpec,
    now: Timestamp,
) -> Result<StepOutcome, Failure> {
    let most = state.config.jobs.max_step_count;
    if run.stop.is_some() {
        return Err(FailureKind::AlreadyDone.into());
    }
    if run.next_step >= most {
        return Err(
            FailureKind::Other("Step limit reached for this job".into()).because(format!("MaxStepCount is {most}"))
        );
    }
    if run.configuring {
        return Ok(StepOutcome::Blocked("PrologSlurmctld is running".into()));
    }
    if run.suspension.is_some() {
        return Ok(StepOutcome::Blocked("the job is suspended".into()));
    }
    if run.steps.iter().map(weight).sum::<usize>() > MOST_STEP_BYTES {
        return Ok(StepOutcome::Blocked(format!(
            "the job cannot have more than its {} steps at once",
            run.steps.len()
        )));
    }

    let holders: Vec<_> = run.steps.iter().filter(|step| !step.overlap && !spec.overlap).collect();
    if spec.interactive && run.has_interactive_step {
        return Err(FailureKind::Disabled.because("a job has one interactive step; use `srun --overlap --pty`"));
    }
    let whole_first_node = || Ok(run.nodes.iter().take(1).map(|grant| Grant { tasks: 1, ..grant.clone() }).collect());
    let Ok(nodes) = (if spec.interactive { whole_first_node() } else { state.lay_out(spec, job, run, &holders) })
    else {
        // It waits only if it would fit without the other steps.
        state.lay_out(spec, job, run, &[])?;
        return Ok(StepOutcome::Blocked(describe(job.id, &holders)));
    };
    let step = Step {
        number: if spec.interactive { INTERACTIVE_STEP } else { next_number(state, job, run) },
        token,
        name: spec.name.clone(),
        line: spec.line[..spec.line.len().min(LONGEST_LINE)].to_vec().into(),
        started: now,
        time_limit: spec.time_limit,
        overlap: spec.overlap || spec.interactive,
        tres: tres_of(&nodes, &state.config),
        nodes,
        exit: Default::default(),
        usage: Default::default(),
        cut_short: None,
        ended: None,
        request: spec.to_show(),
        has_new_limit: false,
    };
    Ok(StepOutcome::Created(job.clone(), Box::new(step)))
}

/// The components of a job count their steps together.
fn next_number(state: &State, job: &Job, run: &Run) -> u32 {
    let leader = job.component().and_then(|component| state.job(component.leader)?.active());
    run.next_step.max(leader.map_or(0, |leader| leader.next_step))
}

/// Notes in the run that a step is over on one node, and takes it out for history if that was its last.
pub fn end_step_on(run: &mut Run, number: u32, node: &Name, end: &NodeEnd, now: Timestamp) -> Option<Step> {
    let position = run.steps.iter().position(|step| step.number == number)?;
    let step = &mut run.steps[position];
    step.nodes.iter_mut().find(|grant| grant.node == *node && !grant.finished)?.finished = true;
    step.exit = step.exit.max(end.exit.unwrap_or_default());
    step.usage.merge(&end.usage);
    if end.outcome != Outcome::Exited {
        step.cut_short.get_or_insert(end.outcome.clone());
    }
    if step.nodes.iter().any(|grant| !grant.finished) {
        return None;
    }
    step.ended = Some((now - end.ago.max(0)).max(step.started));
    // The exit of a step that was killed along with its job must not replace an earlier step's failure.
    if run.stop.is_none() || run.derived_exit == Default::default() {
        run.derived_exit = run.derived_exit.max(step.exit);
    }
    Some(Step { request: None, ..run.steps.remove(position) })
}

/// About what a step takes in memory, which is more than it takes in a message.
fn weight(step: &Step) -> usize {
    let part = |grant: &Grant| size_of::<Grant>() + size_of_val(grant.cpus.ranges()) + size_of_val(&grant.gres[..]);
    let request = step.request.as_ref().map_or(0, |request| size_of::<StepRequest>() + codec::encode(request).len());
    size_of::<Step>() + request + step.name.len() + step.line.len() + step.nodes.iter().map(part).sum::<usize>()
}

fn describe(job: JobId, holders: &[&Step]) -> String {
    let one = |step: &&Step| {
        let nodes = crate::model::text::hostlist::fold(step.nodes.iter().map(|grant| &grant.node));
        let gpus: u64 = step.nodes.iter().map(|grant| grant.gres_count(GPU)).sum();
        let gpus = if gpus > 0 { format!(" and {gpus} GPUs") } else { String::new() };
        format!("step {job}.{} ({}) holds {} CPUs{gpus} on {nodes}", step.number, step.name, step.tres.cpus)
    };
    let named: Vec<_> = holders.iter().take(3).map(one).collect();
    let more = holders.len().checked_sub(4).map_or(String::new(), |more| format!(", and {} more", more + 1));
    format!(
        "{}{more}; --overlap runs a step beside others, and --exact keeps a step to the CPUs of its tasks",
        named.join(", ")
    )
}
