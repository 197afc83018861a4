//! What becomes of a job whose GPUs all sit idle.

use crate::config::IdleGpuLimits;
use crate::model::{Job, Seconds, Timestamp};
use crate::scheduler::state::State;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdleVerdict {
    /// With the time that it has left, if it is to be ended.
    Warn(Option<Seconds>),
    End,
}

impl State {
    /// What is due for a job whose GPUs have all been idle for so long.
    pub fn idle_verdict(&self, job: &Job, idle_for: Seconds, now: Timestamp) -> Option<IdleVerdict> {
        let run = job.active().filter(|run| run.stop.is_none() && run.suspension.is_none())?;
        let IdleGpuLimits { warn, end } = self.config.jobs.idle_gpus.of(&run.partition);
        let Some(warn) = warn.filter(|&warn| end.is_none_or(|end| warn < end)) else {
            return end.filter(|&end| idle_for >= end).map(|_| IdleVerdict::End);
        };
        // The owner gets all of this time, even if the warning came late.
        let grace = end.map(|end| end - warn);
        match run.gpus.as_ref().and_then(|gpus| gpus.warned_at).filter(|&at| now - at <= idle_for) {
            None => (idle_for >= warn).then_some(IdleVerdict::Warn(grace)),
            Some(warned) => (now - warned >= grace? && idle_for >= end?).then_some(IdleVerdict::End),
        }
    }
}
