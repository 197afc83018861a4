//! The mail that `MailProg` sends about jobs.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tracing::warn;

use super::hooks::{command, run};
use super::shared::{Shared, now};
use crate::config::Config;
use crate::model::text::duration;
use crate::model::{Exit, Job, JobId, JobState, MailEvent};
use crate::protocol::views::job_label;
use crate::store::{Store, StoreError};

static MAILERS: Semaphore = Semaphore::const_new(16);
const MAIL_TIMEOUT: Duration = Duration::from_secs(120);
/// Tasks read from history at a time.
const BATCH: usize = 1000;

pub async fn send(shared: Arc<Shared>, config: Arc<Config>, job: Arc<Job>, event: MailEvent) {
    let Some(program) = &config.controller.mail_program else { return };
    let given = job.spec.mail.as_ref().and_then(|mail| mail.recipient.as_ref()).unwrap_or(&job.owner.name);
    let domain = config.controller.mail_domain.as_ref().filter(|_| !given.contains('@'));
    let recipient = domain.map_or_else(|| given.to_string(), |domain| format!("{given}@{domain}"));
    // To a mailer, other words are options, pipes or files.
    let is_address = |text: &str| text.starts_with(|first: char| first.is_alphanumeric() || first == '<');
    let is_plain = |character: char| character.is_alphanumeric() || "@.,_+-=<>".contains(character);
    if !recipient.split(',').all(is_address) || !recipient.chars().all(is_plain) {
        return warn!("job {}: no mail is sent to {recipient:?}, which is not an address", job.id);
    }
    let _turn = MAILERS.acquire().await;
    let (kind, detail, summary) = if job.is_mailed_as_array() && event == MailEvent::End {
        let array = job.family();
        let Ok(Ok(summary)) = tokio::task::spawn_blocking(move || Summary::of_array(&shared.store, array)).await else {
            return warn!("job {array}: no mail is sent, since the history of its tasks cannot be read");
        };
        let is_failure = summary.failed > 0 && job.wants_mail(MailEvent::Fail);
        if !is_failure && !job.wants_mail(MailEvent::End) {
            return;
        }
        (if is_failure { "Failed" } else { "Ended" }.into(), summary.text(), summary)
    } else {
        let (kind, detail) = describe(&job, event);
        (kind, detail, Summary::of(&[(job.recorded_state(), job.exit())]))
    };
    let id = match &job.array {
        None => format!("Job_id={}", job.id),
        Some(array) if job.is_mailed_as_array() && !matches!(event, MailEvent::GpusIdle(_)) => {
            format!("Array Summary Job_id={0}_* ({0})", array.id)
        }
        Some(_) => format!("Array Task Job_id={} ({})", job_label(&job), job.id),
    };
    // In the words that sites' mail programs take apart.
    let subject = format!("Slurm {id} Name={} {kind}{detail}", job.spec.name.replace(char::is_control, "?"));
    let mut mailer = command(program, &config, &job);
    mailer.env("SLURM_JOB_MAIL_TYPE", kind).env("SLURM_JOB_RUN_TIME", duration::long(job.elapsed(now())));
    mailer.env("SLURM_JOB_QUEUED_TIME", duration::long(queued(&job)));
    if matches!(event, MailEvent::End | MailEvent::Fail) {
        mailer.env("SLURM_JOB_EXIT_CODE_MIN", summary.lowest_exit.to_string());
        mailer.env("SLURM_JOB_EXIT_CODE_MAX", summary.highest_exit.to_string());
        mailer.env("SLURM_JOB_TERM_SIGNAL_MAX", summary.highest_signal.to_string());
    }
    if let Err(cause) = run(mailer.args(["-s", &subject, &recipient]), MAIL_TIMEOUT).await {
        warn!("job {}: MailProg failed: {cause}", job.id);
    }
}

fn queued(job: &Job) -> i64 {
    job.run().map_or(0, |run| run.started - job.submitted)
}

/// The kind of mail, and the rest of its subject.
fn describe(job: &Job, event: MailEvent) -> (String, String) {
    let run_time = format!("Run time {}", duration::long(job.elapsed(now())));
    let result = format!("{run_time}, {}, ExitCode {}", job.recorded_state().name(), job.exit().code);
    match event {
        MailEvent::Begin => ("Began".into(), format!(", Queued time {}", duration::long(queued(job)))),
        MailEvent::Fail => ("Failed".into(), format!(", {result}")),
        MailEvent::End | MailEvent::ArrayTasks => ("Ended".into(), format!(", {result}")),
        MailEvent::Requeue => ("Requeued".into(), format!(", {run_time}")),
        MailEvent::InvalidDependency => ("Invalid dependency".into(), String::new()),
        MailEvent::GpusIdle(seconds) => {
            let kind = if job.ended_idle().is_some() { "Ended for idle GPUs" } else { "GPUs idle" };
            (kind.into(), format!(", Idle time {}, {run_time}", duration::long(seconds)))
        }
        MailEvent::TimeUsed(100) => ("Reached time limit".into(), format!(", {run_time}")),
        MailEvent::TimeUsed(percent) => (format!("Reached {percent}% of time limit"), format!(", {run_time}")),
    }
}

/// How the last attempts of an array's tasks have ended.
struct Summary {
    /// `None` unless they all agree.
    state: Option<JobState>,
    failed: usize,
    lowest_exit: u8,
    highest_exit: u8,
    highest_signal: u8,
}

impl Summary {
    fn of_array(store: &Store, array: JobId) -> Result<Self, StoreError> {
        let mut ends = foldhash::HashMap::default();
        for keys in store.ended_among(&[array.into()])?.chunks(BATCH) {
            for task in store.ended(keys)? {
                let end = (task.restarts, task.state(), task.exit());
                ends.entry(task.id).and_modify(|last| *last = end.max(*last)).or_insert(end);
            }
        }
        Ok(Self::of(&ends.into_values().map(|(_, state, exit)| (state, exit)).collect::<Vec<_>>()))
    }

    fn of(ends: &[(JobState, Exit)]) -> Self {
        let (states, exits) = (ends.iter().map(|&(state, _)| state), ends.iter().map(|(_, exit)| exit.code));
        Self {
            state: states.clone().min().filter(|&first| states.clone().all(|state| state == first)),
            failed: states.filter(|state| !matches!(state, JobState::Completed | JobState::Cancelled)).count(),
            lowest_exit: exits.clone().min().unwrap_or(0),
            highest_exit: exits.max().unwrap_or(0),
            highest_signal: ends.iter().map(|(_, exit)| exit.signal).max().unwrap_or(0),
        }
    }

    fn text(&self) -> String {
        let state = self.state.map_or("Mixed", |state| state.name());
        format!(", {state}, ExitCode [{}-{}]", self.lowest_exit, self.highest_exit)
    }
}
