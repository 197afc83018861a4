//! The text of a user's scrontab, as it is stored and marked.

use crate::model::Job;
use crate::scheduler::door::Scheduler;
use crate::scheduler::records::{Record, RecordKey};

/// What is put before the line of an entry whose job has ended for good.
const DISABLED: &str = "#DISABLED: ";

/// Marks the entry of a job that will not run again.
pub fn disable_entry(scheduler: &mut Scheduler, job: &Job) {
    let Some((cron, text)) = job.spec.cron().zip(scheduler.state.crontab(job.owner.uid)) else { return };
    let mark = |(number, line): (u32, &str)| match number == cron.line && !line.starts_with(DISABLED) {
        true => [DISABLED, line].concat(),
        false => line.into(),
    };
    let text = (1..).zip(text.split_inclusive('\n')).map(mark).collect();
    store(scheduler, job.owner.uid, Some(text));
}

pub fn store(scheduler: &mut Scheduler, uid: u32, text: Option<String>) {
    match &text {
        Some(text) => scheduler.state.crontabs.insert(uid, text.as_str().into()),
        None => scheduler.state.crontabs.remove(&uid),
    };
    scheduler.outbox.store(RecordKey::Crontab(uid), text.map(|text| Record::Crontab(uid, text)));
}
