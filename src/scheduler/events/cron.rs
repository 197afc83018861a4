//! Users' scrontabs. Each entry is one job, which waits for its next time again after each run.

use std::sync::Arc;

use super::cron_text::store;
use super::lifecycle::{next_run, stop_job};
use super::submit::{Submission, submit};
use crate::model::trail::{Difference, Subject};
use crate::model::{Caller, Failure, FailureKind, Job, JobKind, Outcome};
use crate::scheduler::door::Scheduler;
use crate::scheduler::jobs::receipt;

/// Replaces the owner's table and its jobs, or changes nothing.
pub fn set_crontab(
    scheduler: &mut Scheduler,
    owner: &Caller,
    text: Option<String>,
    jobs: Vec<Submission>,
) -> Result<(), Failure> {
    if text.is_some() && !scheduler.state.config.jobs.allows_cron {
        let refusal = FailureKind::Other("scrontab is disabled on this cluster".into());
        return Err(refusal.because("ScronParameters=enable in slurm.conf allows it"));
    }
    if jobs.first().is_some_and(|first| scheduler.receipts.find(receipt(owner.user.uid, first.token)).is_some()) {
        return Ok(());
    }
    let mut trial = Scheduler::around(scheduler.state.clone(), scheduler.now);
    (trial.counters, trial.mandate) = (scheduler.counters, scheduler.mandate.clone());
    replace_jobs(&mut trial, owner, &jobs)?;
    replace_jobs(scheduler, owner, &jobs)?;

    let old = scheduler.state.crontab(owner.user.uid).unwrap_or_default();
    let lines = |text: &str, others: &str| {
        let others: foldhash::HashSet<_> = others.lines().collect();
        text.lines().filter(|line| !others.contains(line)).collect::<Vec<_>>().join(" | ")
    };
    let new = text.as_deref().unwrap_or_default();
    let difference = Difference::new("Lines", lines(old, new), lines(new, old));
    scheduler.note(
        if text.is_some() { "update" } else { "delete" },
        Subject::Crontab(owner.user.name.clone()),
        vec![difference],
    );
    store(scheduler, owner.user.uid, text);
    Ok(())
}

fn replace_jobs(scheduler: &mut Scheduler, owner: &Caller, jobs: &[Submission]) -> Result<(), Failure> {
    let uid = owner.user.uid;
    let old = scheduler.state.jobs().filter(|job| job.owner.uid == uid && job.spec.cron().is_some());
    for mut job in old.map(|job| Job::clone(job)).collect::<Vec<_>>() {
        if job.is_pending() {
            stop_job(scheduler, &job, Outcome::Cancelled { by: uid }, false);
        } else {
            // It runs to its end, and not again.
            Arc::make_mut(&mut job.spec).annotations.get_or_insert_default().cron = None;
            scheduler.put(job);
        }
    }
    for Submission { token, job, payload } in jobs {
        let line = job.spec.cron().map_or(0, |cron| cron.line);
        let at_line = |failure: Failure| Failure { detail: format!("line {line}: {}", failure.detail), ..failure };
        let is_plain =
            job.spec.kind == JobKind::Batch && job.array.is_none() && job.followers.is_empty() && !job.immediate;
        let is_free = job.dependency.parents().next().is_none();
        let Some(begin) = next_run(&job.spec, scheduler.now).filter(|_| is_plain && is_free) else {
            let cause =
                "an entry needs a time that comes, and cannot be an array, have components or wait for another job";
            return Err(at_line(FailureKind::Disabled.because(cause)));
        };
        let job = crate::model::edits::NewJob { begin: Some(begin), ..job.clone() };
        submit(scheduler, owner, Submission { token: *token, job, payload: *payload }, &[]).map_err(at_line)?;
    }
    Ok(())
}
