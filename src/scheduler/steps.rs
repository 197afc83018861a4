//! Steps, from their creation into history.

use std::sync::Arc;

use super::receipts::receipt;
use super::topology::tres_of;
use super::{Effect, Scheduler};
use crate::model::link::{NodeEnd, Order};
use crate::model::{Attempt, Caller, Failure, FailureKind, GPU, Grant, Job, JobId, Name, Outcome, Run, Step, StepSpec};

/// Running steps are part of their job's record, which has to fit a message.
const MOST_STEP_BYTES: usize = 16 << 20;
/// What is kept of the command line that made a step.
const LONGEST_LINE: usize = 4096;

pub enum StepOutcome {
    Created(Arc<Job>, Box<Step>),
    /// It can start later; the text says what is in its way.
    Blocked(String),
}

impl Scheduler {
    pub fn create_step(
        &mut self,
        caller: &Caller,
        token: u64,
        id: JobId,
        spec: &StepSpec,
    ) -> Result<StepOutcome, Failure> {
        let unknown = if id.0 <= self.counters.job { FailureKind::AlreadyDone } else { FailureKind::NoSuchJob };
        let job = self.state.job(id).ok_or(unknown)?.clone();
        if caller.user.uid != job.owner.uid {
            return Err(FailureKind::Denied.because(format!("job {id} is another user's")));
        }
        let run = job.active().ok_or(FailureKind::StillPending)?;
        let token = receipt(caller.user.uid, token);
        if let Some(step) = run.steps.iter().find(|step| step.token == token) {
            return Ok(StepOutcome::Created(job.clone(), Box::new(step.clone())));
        }
        let most = self.state.config.jobs.max_step_count;
        match run {
            _ if run.stop.is_some() => return Err(FailureKind::AlreadyDone.into()),
            _ if run.next_step >= most => {
                return Err(FailureKind::Other("Step limit reached for this job".into())
                    .because(format!("MaxStepCount is {most}")));
            }
            _ if run.configuring => return Ok(StepOutcome::Blocked("PrologSlurmctld is running".into())),
            _ if run.suspension.is_some() => return Ok(StepOutcome::Blocked("the job is suspended".into())),
            _ if run.steps.iter().map(weight).sum::<usize>() > MOST_STEP_BYTES => {
                return Ok(StepOutcome::Blocked(format!(
                    "the job cannot have more than its {} steps at once",
                    run.steps.len()
                )));
            }
            _ => {}
        }

        let holders: Vec<_> = run.steps.iter().filter(|step| !step.overlap && !spec.overlap).collect();
        let nodes = match self.state.lay_out(spec, &job, run, &holders) {
            Ok(nodes) => nodes,
            Err(_) => {
                return self.state.lay_out(spec, &job, run, &[]).map(|_| StepOutcome::Blocked(describe(id, &holders)));
            }
        };
        let step = Step {
            number: run.next_step,
            token,
            name: spec.name.clone(),
            line: spec.line[..spec.line.len().min(LONGEST_LINE)].to_vec().into(),
            started: self.now,
            time_limit: spec.time_limit,
            overlap: spec.overlap,
            tres: tres_of(&nodes, &self.state.config),
            nodes,
            exit: Default::default(),
            usage: Default::default(),
            cut_short: None,
            ended: None,
        };
        self.order_for_step(&step, Order::AdmitStep(job.attempt(), Box::new(step.clone())));
        let job = self.amend(&job, |run| {
            run.next_step += 1;
            run.steps.push(step.clone());
        });
        Ok(StepOutcome::Created(job, Box::new(step)))
    }

    fn order_for_step(&mut self, step: &Step, order: Order) {
        let nodes = step.nodes.iter().filter(|grant| !grant.finished);
        self.effects.extend(nodes.map(|grant| Effect::Order(grant.node.clone(), order.clone())));
    }

    pub(super) fn stop_step(&mut self, job: &Job, number: u32, outcome: Outcome) -> Result<(), Failure> {
        let run = job.active().ok_or(FailureKind::StillPending)?;
        let unknown = if number < run.next_step { FailureKind::AlreadyDone } else { FailureKind::NoSuchJob };
        let position = run.steps.iter().position(|step| step.number == number).ok_or(unknown)?;
        self.order_for_step(&run.steps[position], Order::StopStep(job.attempt(), number, outcome.clone()));
        self.amend(job, |run| {
            run.steps[position].cut_short.get_or_insert(outcome);
        });
        Ok(())
    }

    /// Notes in the run that a step is over on one node, and moves it to history if that was its last.
    pub(super) fn end_step_on(&mut self, attempt: Attempt, run: &mut Run, number: u32, node: &Name, end: &NodeEnd) {
        let Some(position) = run.steps.iter().position(|step| step.number == number) else { return };
        let step = &mut run.steps[position];
        let Some(grant) = step.nodes.iter_mut().find(|grant| grant.node == *node && !grant.finished) else { return };
        grant.finished = true;
        step.exit = step.exit.max(end.exit.unwrap_or_default());
        step.usage.merge(&end.usage);
        if end.outcome != Outcome::Exited {
            step.cut_short.get_or_insert(end.outcome.clone());
        }
        if step.nodes.iter().all(|grant| grant.finished) {
            step.ended = Some((self.now - end.ago.max(0)).max(step.started));
            // A step that was only ended along with its job hides no earlier failure.
            if run.stop.is_none() || run.derived_exit == Default::default() {
                run.derived_exit = run.derived_exit.max(step.exit);
            }
            self.changes.steps.push((attempt, run.steps.remove(position)));
        }
    }
}

/// About what a step takes in memory, which is more than it takes in a message.
fn weight(step: &Step) -> usize {
    let part = |grant: &Grant| size_of::<Grant>() + size_of_val(grant.cpus.ranges()) + size_of_val(&grant.gres[..]);
    size_of::<Step>() + step.name.len() + step.line.len() + step.nodes.iter().map(part).sum::<usize>()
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
