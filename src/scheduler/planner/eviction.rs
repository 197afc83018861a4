//! Deciding to preempt, and what the preemptor gets once its victims have been told.

use std::sync::Arc;

use super::decision::{Book, Decision, Preempt};
use super::demand::Demand;
use super::search::Displacement;
use super::sweep::Slot;
use super::trial::Trial;
use crate::model::Job;
use crate::scheduler::jobs::Wait;
use crate::scheduler::plan::Head;
use crate::scheduler::timeline::Span;

impl Trial<'_> {
    /// `None` if preemption would make no room.
    pub fn try_to_preempt(&mut self, demand: &Demand) -> Option<Decision> {
        let (state, demand) = (self.state, demand.narrowest());
        let search = self.search(&demand);
        let (placement, victims) = search.make_room(&state.plan.bookings)?;
        // Nobody gives way to a job that a limit would then refuse, now or once those ahead of it run.
        if let Err(hit) = self.check_placement(&state.accounting, &demand, &placement) {
            return Some(self.refuse(Wait::Limit(hit)));
        }
        if let Some(booked) = &self.board.booked_accounts
            && self.check_placement(booked, &demand, &placement).is_err()
        {
            return None;
        }
        let length = search.span(self.now).end - self.now;
        let leaving: Vec<_> =
            victims.iter().filter(|(_, how)| **how == Displacement::Leaves).map(|(id, _)| *id).collect();
        let has_own_victims = leaving.iter().filter_map(|&id| state.job(id)).any(|victim| search.outranks(victim));
        let awaits_victims = !leaving.is_empty();
        // Nobody is suspended until the job can start, or the next pass would only resume them.
        let victims = if awaits_victims { leaving } else { victims.into_keys().collect() };
        for &victim in &victims {
            self.board.lift(state, victim);
        }
        Some(Decision::Preempt(Preempt {
            job: self.job.clone(),
            victims,
            splits_array: awaits_victims && self.may_split_array(),
            key: self.key,
            demand: demand.into_owned(),
            placement,
            length,
            awaits_victims,
            has_own_victims,
        }))
    }

    /// Whether the job has several waiting tasks, and its throttle would let more than the next one run.
    fn may_split_array(&self) -> bool {
        let job = self.job;
        if job.waiting_tasks().is_none_or(|tasks| tasks.len() <= 1) {
            return false;
        }
        let Some(throttle) = job.array.as_ref().and_then(|array| array.throttle) else { return true };
        let is_under_way =
            |task: &&Arc<Job>| task.id != job.id && (!task.is_pending() || self.queue.preemptors.contains(&task.id));
        self.state.members(job.family()).filter(is_under_way).count() + 1 < throttle as usize
    }

    /// Keeps the room for the job from now on, and plans its start for when the last victim has left.
    pub fn await_victims(&mut self, preempt: Preempt) -> Decision {
        let Preempt { victims, demand, placement, length, .. } = preempt;
        let ends = victims.iter().filter_map(|&id| self.state.jobs.expected_end(id));
        let start = ends.map(|end| end.at).max().unwrap_or(self.now);
        let span = Span { start, end: start + length };
        let is_head = self.state.plan.heads[demand.partition].is_none();
        let head = is_head.then_some(Head { job: self.job.id, outranked: false });
        let booking =
            self.book(&demand, span, Span { start: self.now, ..span }, Slot { start, placement, open_sooner: None });
        Decision::Book(Book {
            partition: demand.partition,
            shape: self.shape(),
            obstacle: None,
            head,
            booking: Some(booking),
        })
    }
}
