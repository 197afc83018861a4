//! Applying commands.

use std::sync::Arc;

use super::attendants::Farewell;
use super::{Command, CommandId, Engine, Operation, Output, Reply, Script, bug};
use crate::config::Config;
use crate::model::edits::{JobAction, JobFilter, NewJob};
use crate::model::trail::{Actor, Difference, Subject};
use crate::model::{Caller, Failure, Job, JobKind};
use crate::protocol::requests::Submitted;
use crate::scheduler::{Mandate, Submission};

impl Engine {
    pub(super) fn serve(&mut self, id: CommandId, mut command: Box<Command>) {
        self.note_farewell(&command);
        self.answer_with(id, |engine| {
            let wanted = command.operation.history_wanted(engine.scheduler.state());
            match engine.recent_ends.complete(command.history.take(), &wanted) {
                Some(past) => {
                    let Command { caller, operation, host, granted, .. } = *command;
                    let actor = Actor { name: caller.user.name.clone(), uid: caller.user.uid, host };
                    engine.scheduler.act_for(Some(Mandate { actor, granted }));
                    let reply = engine.perform(&caller, operation, &past);
                    engine.scheduler.act_for(None);
                    reply
                }
                None => Ok(Reply::FetchAgain(command)),
            }
        });
    }

    /// An `srun` or `salloc` says once how its job has ended, and exits. That must outlive a failed commit.
    fn note_farewell(&mut self, command: &Command) {
        if let Operation::Act(asked) = &command.operation
            && let (JobAction::Complete(exit), [job]) = (&asked.action, &asked.filter.jobs[..])
            && let Some(job) = self.scheduler.state().job(job.id)
            && job.owner.uid == command.caller.user.uid
        {
            let farewell = Farewell { caller: command.caller.clone(), token: asked.token, exit: *exit };
            self.farewells.insert(job.id, farewell);
        }
    }

    /// After a recovery.
    pub(super) fn repeat_farewells(&mut self) {
        for (&id, Farewell { caller, token, exit }) in &self.farewells {
            let filter = JobFilter { jobs: vec![id.into()], ..JobFilter::default() };
            self.scheduler.act(caller, *token, &filter, &JobAction::Complete(*exit), &[]);
        }
    }

    /// Even a refusal waits for the commit, since it may rest on an earlier event of the batch.
    pub(super) fn answer_with(&mut self, id: CommandId, work: impl FnOnce(&mut Self) -> Result<Reply, Failure>) {
        if let Some(breakdown) = self.breakdown() {
            return self.outputs.push(Output::Answer(id, Err(breakdown.refusal())));
        }
        match self.guard(work) {
            None => self.outputs.push(Output::Answer(id, Err(bug()))),
            Some(again @ Ok(Reply::FetchAgain(_))) => self.outputs.push(Output::Answer(id, again)),
            Some(result) => {
                self.batch.needs_pass = true;
                self.batch.answers.push(Output::Answer(id, result));
            }
        }
    }

    fn perform(&mut self, caller: &Caller, operation: Operation, past: &[Job]) -> Result<Reply, Failure> {
        let scheduler = &mut self.scheduler;
        match operation {
            Operation::Submit { token, job, script } => {
                self.submit(caller, token, *job, script, past).map(Reply::Submitted)
            }
            Operation::TakeJobId => Ok(Reply::JobId(scheduler.take_job_id())),
            Operation::Act(asked) => {
                scheduler.state().check_reach(caller, &asked.filter, &asked.action)?;
                Ok(Reply::Acted(scheduler.act(caller, asked.token, &asked.filter, &asked.action, past)))
            }
            Operation::CreateStep(asked) => {
                let others = asked.others.iter().map(|(job, spec)| (*job, spec));
                let parts: Vec<_> = [(asked.job, &asked.spec)].into_iter().chain(others).collect();
                scheduler.create_step_across(caller, asked.token, &parts).map(Reply::Step)
            }
            Operation::EditNodes(edit) => scheduler.edit_nodes(caller, edit).map(Reply::Done),
            Operation::EditPartition(edit) => scheduler.edit_partition(caller, edit).map(Reply::Done),
            Operation::EditReservation(edit) => scheduler.edit_reservation(caller, *edit).map(Reply::Reservation),
            Operation::EditAccounts(edit) => scheduler.edit_accounts(caller, edit).map(Reply::Lines),
            Operation::Reconfigure { config, shown, warnings } => {
                let warnings = self.reconfigure(caller, config, warnings)?;
                let value = |rows: &[(String, String)], key: &str| {
                    rows.iter().find(|row| row.0 == key).map(|row| row.1.clone()).unwrap_or_default()
                };
                let keys: std::collections::BTreeSet<_> =
                    self.shown.iter().chain(&*shown).map(|(key, _)| key).collect();
                let all = keys.into_iter().map(|key| Difference::new(key, value(&self.shown, key), value(&shown, key)));
                let differences = all.filter(|each| each.old != each.new).collect();
                self.scheduler.note("reconfigure", Subject::Cluster, differences);
                self.shown = shown;
                Ok(Reply::Lines(warnings))
            }
            Operation::CreateNodes(nodes) => scheduler.create_nodes(caller, nodes).map(Reply::Done),
            Operation::DeleteNodes(names) => scheduler.delete_nodes(caller, &names).map(Reply::Done),
            Operation::SetLogLevel(asked) if !asked.nodes.is_empty() => {
                scheduler.set_log_level(&asked.nodes, asked.level).map(Reply::Done)
            }
            Operation::SetLogLevel(asked) => {
                let mut shown = Vec::clone(&self.shown);
                for (key, value) in shown.iter_mut().filter(|(key, _)| key == "SlurmctldDebug") {
                    let old = std::mem::replace(value, asked.level.word().into());
                    scheduler.note("update", Subject::Cluster, vec![Difference::new(key, old, value)]);
                }
                self.shown = Arc::new(shown);
                self.outputs.push(Output::LogLevel(asked.level));
                Ok(Reply::Done(()))
            }
            Operation::SetCrontab { owner, text, jobs } => {
                let (mut submissions, mut blobs) = (Vec::new(), Vec::new());
                for (token, job, script) in jobs {
                    let payload = Some(script.payload());
                    submissions.push(Submission { token, job, payload });
                    blobs.extend([script.text, script.context]);
                }
                scheduler.set_crontab(&owner, text, submissions)?;
                self.batch.blobs.append(&mut blobs);
                Ok(Reply::Done(()))
            }
            Operation::Import(slice, scripts) => {
                let remarks = scheduler.import(caller, *slice, past)?;
                self.batch.blobs.extend(scripts.into_iter().flat_map(|script| [script.text, script.context]));
                Ok(Reply::Remarks(remarks))
            }
            Operation::RemoveBlobs(lease, ids) => {
                if !self.recent_ends.honours(&lease) {
                    return Err(Failure::other("the queue was loaded anew while unused scripts were looked for"));
                }
                self.batch.unused_blobs.push((lease, ids));
                Ok(Reply::Done(()))
            }
        }
    }

    fn submit(
        &mut self,
        caller: &Caller,
        token: u64,
        job: NewJob,
        script: Option<Script>,
        past: &[Job],
    ) -> Result<Submitted, Failure> {
        let is_attended = job.spec.kind == JobKind::Attended;
        let payload = script.as_ref().map(Script::payload);
        let id = self.scheduler.submit(caller, Submission { token, job, payload }, past)?;
        if let Some(script) = script {
            self.batch.blobs.extend([script.text, script.context]);
        }
        if is_attended {
            self.attendants.expect(id, self.time.monotonic);
        }
        let (state, mut hints) = (self.scheduler.state(), Vec::new());
        if let Some(job) = state.job(id)
            && job.hold.is_some()
            && let Some(cause) = state.never_fits(job)
        {
            hints.push(format!("it cannot run as it is: {cause}"));
        }
        let (config, cluster) = (&state.config, state.config.cluster_name.clone());
        let interactive_step =
            (is_attended && config.jobs.uses_interactive_step).then(|| config.jobs.interactive_step.clone());
        Ok(Submitted {
            id,
            cluster,
            hints,
            interactive_step,
            messages: Vec::new(),
            has_prolog: is_attended && !config.agent.prolog.is_empty(),
        })
    }

    fn reconfigure(
        &mut self,
        caller: &Caller,
        config: Arc<Config>,
        mut warnings: Vec<String>,
    ) -> Result<Vec<String>, Failure> {
        let (old, new) = (&self.file_config.controller, &config.controller);
        if (&old.state_dir, old.port, &old.http) != (&new.state_dir, new.port, &new.http) {
            warnings.push(
                "a new StateSaveLocation, SlurmctldPort or http address takes a restart of the controller".into(),
            );
        }
        self.scheduler.reconfigure(caller, config.clone())?;
        warnings.extend(self.scheduler.state().outgrown());
        self.file_config = config;
        self.outputs.push(Output::LogLevel(self.file_config.controller.log_level));
        self.outputs.extend(warnings.iter().cloned().map(Output::Warning));
        Ok(warnings)
    }
}
