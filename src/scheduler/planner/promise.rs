//! Under `backfill_order=responsive`: the start that the first job of a partition is promised, and the room that is
//! kept for it from then while smaller jobs are tried.

use super::claim::obstacle;
use super::demand::Demand;
use super::trial::Trial;
use crate::model::text::duration::HOUR;
use crate::model::{Seconds, Timestamp};
use crate::scheduler::plan::{Earmark, Portion};
use crate::scheduler::state::State;
use crate::scheduler::timeline::{Resources, Span};

/// What a promise has taken from the board.
pub struct Promise {
    pub span: Span,
    /// It is for later than the job's earliest start.
    pub has_slack: bool,
    pub earmarks: Vec<Earmark>,
    pub licenses: Resources,
}

impl State {
    /// How much later than its earliest start a job is promised to start. A job with a limit of an hour just fits in.
    pub fn slack(&self) -> Seconds {
        HOUR + self.config.scheduling.duration_offset
    }
}

impl Trial<'_> {
    /// `None` if the job would not head its partition or could not book, or if a promise could not keep its room.
    pub fn promise(&mut self, demand: &Demand, with_slack: bool) -> Option<Promise> {
        let (state, job, demand) = (self.state, self.job, &*demand.narrowest());
        if job.component().is_some() || state.bar(job, demand, self.now).is_some() {
            return None;
        }
        let search = self.search(demand);
        let is_plain = obstacle(&search).is_none()
            && state.short_license(job, self.now).is_none()
            && search.partition().most_cpus(1).is_none();
        if !is_plain || !self.is_to_book(&search, true) {
            return None;
        }
        let slot = search.earliest(self.previous_booking())?;
        let promised = state.plan.promises.get(&job.id).copied().unwrap_or(Timestamp::NEVER);
        let later = promised.min(slot.start + state.slack());
        let rests_on_assumed_end = |portion: &Portion| {
            state.nodes[portion.node].tenants.iter().any(|tenant| tenant.end.assumed && tenant.end.at <= later)
        };
        let has_slack = with_slack
            && later > slot.start
            && job.spec.deadline.is_none()
            && !slot.placement.iter().any(rests_on_assumed_end)
            && search.fits_at(later, &slot.placement);
        let span = search.span(if has_slack { later } else { slot.start });
        let earmarks = self.keep(demand, span, &slot.placement);
        Some(Promise { span, has_slack, earmarks, licenses: state.license_amounts(&demand.needs().licenses) })
    }
}
