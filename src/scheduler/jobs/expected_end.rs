//! When the planner takes a running job to end.

use crate::config::SchedulingSettings;
use crate::model::{Job, Reservation, Run, TimeLimit, Timestamp};

/// Where endless jobs are taken to end, so that a job can still be planned after them.
pub const HORIZON: Timestamp = Timestamp(1 << 60);

/// When a job is expected to give its resources back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpectedEnd {
    pub at: Timestamp,
    /// Nothing will make the job end by then.
    pub assumed: bool,
}

impl ExpectedEnd {
    /// Always after `now`: a job that has outlived its end is given another. No job outlasts its advance reservation.
    pub fn of(
        job: &Job,
        run: &Run,
        reservation: Option<&Reservation>,
        settings: &SchedulingSettings,
        now: Timestamp,
    ) -> Self {
        let own = Self::by_itself(job, run, settings, now);
        match reservation.and_then(Reservation::bounding).map(|each| each.end + settings.duration_offset) {
            Some(at) if now < at && at < own.at => Self { at, assumed: false },
            _ => own,
        }
    }

    fn by_itself(job: &Job, run: &Run, settings: &SchedulingSettings, now: Timestamp) -> Self {
        let offset = settings.duration_offset;
        let certain = |end: Timestamp| {
            let end = end + offset;
            Self { at: if end > now { end } else { now + offset.max(1) }, assumed: false }
        };
        let clock_start = run.boots_until.unwrap_or(now - run.elapsed(now));
        match (&run.stop, run.preemption, job.terms.time_limit, settings.default_duration) {
            (Some(stop), ..) => certain(stop.at),
            (_, Some(preemption), ..) => certain(preemption.ends),
            (_, _, TimeLimit::Seconds(limit), _) if run.suspension.is_some() => {
                Self { assumed: true, ..certain((clock_start + limit.into()).max(now + 60)) }
            }
            (_, _, TimeLimit::Seconds(limit), _) => certain(clock_start + limit.into()),
            (.., TimeLimit::Unlimited) => Self { at: HORIZON, assumed: true },
            (.., TimeLimit::Seconds(duration)) => {
                let duration = i64::from(duration).max(1);
                let outlived = (now - clock_start - offset).max(0) / duration;
                Self { at: clock_start + (outlived + 1) * duration + offset, assumed: true }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduler::rig::{Rig, job};

    #[test]
    fn a_job_whose_boot_is_long_overdue_still_ends_in_the_future() {
        let mut rig = Rig::new("NodeName=n1\nPartitionName=main Nodes=ALL Default=YES", "");
        for words in ["hold", "hold minutes=5"] {
            let id = rig.enqueue(1, job(words)).unwrap();
            let (state, now) = (rig.scheduler.state(), rig.now + 1_000_000);
            let run = Run { started: rig.now, boots_until: Some(rig.now + 60), configuring: true, ..Run::default() };
            assert!(ExpectedEnd::of(state.job(id).unwrap(), &run, None, &state.config.scheduling, now).at > now);
        }
    }
}
