//! When time alone next changes something about each job.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::model::{Job, JobId, MailEvent, Progress, Timestamp};
use crate::scheduler::jobs::last_start;
use crate::scheduler::jobs::{HORIZON, gate};
use crate::scheduler::state::State;

/// For each job, the next moment at which time alone changes something about it.
#[derive(Default)]
pub struct Alarms {
    by_time: BTreeSet<(Timestamp, JobId)>,
    by_job: HashMap<JobId, Timestamp>,
}

impl Alarms {
    pub fn set(&mut self, job: JobId, time: Option<Timestamp>) {
        let old = match time {
            Some(time) => self.by_job.insert(job, time),
            None => self.by_job.remove(&job),
        };
        if old != time {
            if let Some(old) = old {
                self.by_time.remove(&(old, job));
            }
            self.by_time.extend(time.map(|time| (time, job)));
        }
    }

    pub fn next(&self) -> Option<Timestamp> {
        self.by_time.first().map(|&(time, _)| time)
    }

    pub fn pop_due(&mut self, now: Timestamp) -> Option<(Timestamp, JobId)> {
        let due = *self.by_time.first().filter(|(time, _)| *time <= now)?;
        self.set(due.1, None);
        Some(due)
    }
}

/// The next moment at which the job has to be looked at again.
pub fn next_alarm(state: &State, job: &Job, now: Timestamp) -> Option<Timestamp> {
    let ahead = |time: Option<Timestamp>| time.filter(|&time| time > now);
    let times = match job.active() {
        Some(run) => [
            state.jobs.expected_end(job.id).map(|end| end.at).filter(|&end| end < HORIZON),
            run.preemption.filter(|_| run.stop.is_none()).map(|preemption| preemption.ends),
            ahead(state.exempt_until(job)),
            mail_moments(job).map(|(moment, _)| moment).filter(|&moment| moment > now).min(),
        ],
        None if job.is_pending() => {
            let due = job.dependency.clauses.iter().filter_map(|clause| match clause.progress {
                Progress::Due(time) => Some(time),
                _ => None,
            });
            [
                // After a restart the begin time may be past, and the job not yet eligible.
                job.begin.filter(|&begin| begin > now || (job.eligible.is_none() && gate(job, now).is_none())),
                due.chain(ahead(state.switch_wait(job).map(|(_, until)| until))).min(),
                last_start(job).map(|last| last + 1),
                ahead(job.eligible.map(|since| since + state.config.scheduling.min_age_to_reserve)),
            ]
        }
        None => return None,
    };
    times.into_iter().flatten().min()
}

/// When a running job passes each part of its time limit that its owner wants mail about.
pub fn mail_moments(job: &Job) -> impl Iterator<Item = (Timestamp, MailEvent)> {
    let events = job.spec.mail.iter().flat_map(|mail| &mail.events);
    events.filter_map(|&event| {
        let MailEvent::TimeUsed(percent @ ..100) = event else { return None };
        let run =
            job.active().filter(|run| run.suspension.is_none() && run.stop.is_none() && run.boots_until.is_none())?;
        Some((run.started + run.suspended_for + job.terms.time_limit.seconds()? * i64::from(percent) / 100, event))
    })
}
