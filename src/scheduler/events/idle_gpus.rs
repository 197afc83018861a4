//! Warning and ending jobs that leave their GPUs idle.

use super::cron_text::disable_entry;
use super::lifecycle::{stop_job, tell_job};
use crate::model::text::duration;
use crate::model::{Attempt, MailEvent, Outcome, Seconds};
use crate::scheduler::door::Scheduler;
use crate::scheduler::rules::IdleVerdict;

pub fn gpus_idle(scheduler: &mut Scheduler, attempt: Attempt, idle_for: Seconds) {
    let (Some(job), now) = (scheduler.state.active_attempt(attempt), scheduler.now) else { return };
    let Some(verdict) = scheduler.state.idle_verdict(&job, idle_for, now) else { return };
    let idle = format!("GPUs have all been idle for {}", duration::long(idle_for));
    let text = match verdict {
        IdleVerdict::Warn(None) => format!("this job's {idle}; end it if it no longer needs them"),
        IdleVerdict::Warn(Some(left)) => {
            format!("this job's {idle}; it will be ended in {} unless it uses them", duration::long(left))
        }
        IdleVerdict::End => format!("this job is ended, since its {idle}"),
    };
    scheduler.outbox.log(format!("job {}: {text}", job.id));
    let job = tell_job(scheduler, &job, &text);
    let job = scheduler.amend(&job, |run| match verdict {
        IdleVerdict::Warn(_) => run.gpus.get_or_insert_default().warned_at = Some(now),
        IdleVerdict::End => run.gpus.get_or_insert_default().ended_idle = Some(idle_for),
    });
    scheduler.outbox.mail_unasked(&job, MailEvent::GpusIdle(idle_for));
    if verdict == IdleVerdict::End {
        disable_entry(scheduler, &job);
        stop_job(scheduler, &job, Outcome::Cancelled { by: 0 }, false);
    }
}
