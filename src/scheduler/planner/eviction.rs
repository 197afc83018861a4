//! Carrying out preemption, and bringing suspended jobs back.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::Head;
use super::board::Board;
use super::candidates::Candidates;
use super::demand::Demand;
use super::pass::Verdict;
use super::queue::{Refusal, Turn};
use super::search::{Fate, Search};
use super::sweep::Slot;
use crate::model::edits::SignalTarget;
use crate::model::{Job, JobId, Outcome, PreemptMode, Preemption};
use crate::scheduler::Scheduler;
use crate::scheduler::tenancy::{Tenant, sharers};
use crate::scheduler::timeline::Span;
use crate::scheduler::topology::CPU;
use crate::scheduler::wait::Wait;

impl Scheduler {
    pub(super) fn try_to_preempt(&mut self, turn: Turn, job: &Arc<Job>, demand: &Demand, board: &mut Board) -> Verdict {
        let demand = &*demand.narrowest();
        let search = Search::new(Candidates::new(&self.state, demand), job, board, self.now);
        let Some((placement, victims)) = search.make_room(&self.state.plan.bookings) else {
            return Verdict::Refused(Refusal::NoRoom);
        };
        let length = search.span(self.now).end - self.now;
        // Nobody gives way to a job that a limit would then refuse, now or once those ahead of it run.
        if let Err(hit) = self.check_placement(&self.state.accounting, job, demand, &placement) {
            self.note_obstacle(turn, Wait::Limit(hit));
            return Verdict::Refused(Refusal::Barred);
        }
        if board
            .booked_accounts
            .as_ref()
            .is_some_and(|booked| self.check_placement(booked, job, demand, &placement).is_err())
        {
            return Verdict::Refused(Refusal::NoRoom);
        }
        let leaving: Vec<_> = victims.iter().filter(|(_, fate)| **fate == Fate::Leaves).map(|(id, _)| *id).collect();
        // A job that only waits for others' victims must not get ahead of those who preempted them.
        let has_victims = leaving.iter().filter_map(|&id| self.state.job(id)).any(|victim| search.outranks(victim));
        // Nobody is suspended until the job can start, or the next pass would only resume them.
        let due = if leaving.is_empty() { victims.into_keys().collect() } else { leaving.clone() };
        for victim in due {
            board.lift(&self.state, victim);
            self.evict(victim, job.id);
            board.settle(&self.state, victim);
        }
        let Some(start) = leaving.iter().filter_map(|id| self.state.tenures.get(id)).map(|each| each.end).max() else {
            self.stale = true;
            return self.start_on(turn, job, demand, &placement, demand.time_limit, board);
        };
        let job = self.next_task_alone(job);
        if has_victims && self.queue.preemptors.insert(job.id) {
            self.queue.replace(&self.state, job.id, Some(&job));
            self.stale = true;
        }
        let turn = self.queue.turns_of(job.id).iter().copied().find(|its| its.shape == turn.shape).unwrap_or(turn);
        Arc::make_mut(&mut self.state.plan).heads[demand.partition]
            .get_or_insert(Head { job: job.id, outranked: false });
        let span = Span { start, end: start + length };
        let slot = Slot { start: span.start, placement, open_sooner: None };
        self.book(turn, demand, span, Span { start: self.now, ..span }, slot, board);
        Verdict::Awaits
    }

    /// Parts an array's next task from the rest, which can then preempt too without waiting out its grace time.
    fn next_task_alone(&mut self, job: &Arc<Job>) -> Arc<Job> {
        let has_room = |most: u32| {
            let is_under_way = |task: &&Arc<Job>| {
                task.id != job.id && (!task.is_pending() || self.queue.preemptors.contains(&task.id))
            };
            self.state.members(job.family()).filter(is_under_way).count() + 1 < most as usize
        };
        match job.waiting_tasks().filter(|tasks| tasks.len() > 1) {
            Some(tasks) if job.array.as_ref().and_then(|array| array.throttle).is_none_or(has_room) => {
                self.queue.preemptors.remove(&job.id);
                let task = self.carve(job, &tasks.first_n(1));
                self.put(task)
            }
            _ => job.clone(),
        }
    }

    /// Does to a job what its partition or QOS says, unless it is leaving anyway.
    fn evict(&mut self, victim: JobId, by: JobId) {
        let Some(job) = self.state.job(victim).cloned() else { return };
        let stays = job.active().is_some_and(|run| run.stop.is_none() && run.preemption.is_none());
        let mode = self.state.partitions_of(&job).next().and_then(|partition| self.state.preempt_mode(&job, partition));
        let Some(mode) = mode.filter(|_| stays) else { return };
        if mode == PreemptMode::Suspend {
            return self.suspend(&job, Some(by));
        }
        let (grace, requeue) = (self.state.grace_time(&job), mode == PreemptMode::Requeue && job.terms.requeue);
        let preemption = Preemption { by, at: self.now, ends: self.now + grace, requeue };
        let job = self.amend(&job, |run| run.preemption = Some(preemption));
        if grace == 0 || job.active().is_some_and(|run| run.suspension.is_some()) {
            return self.stop(&job, Outcome::Preempted { by }, requeue);
        }
        // As in Slurm, TERM warns the steps and spares the script. A job that named its own signal gets that too.
        self.signal(&job, libc::SIGTERM, SignalTarget::Steps);
        if let Some(warning) = job.spec.warning {
            let target = if warning.batch_only { SignalTarget::BatchShell } else { SignalTarget::Steps };
            self.signal(&job, warning.signal, target);
        }
    }

    /// Resumes each preempted job whose cores are free, or are held only by jobs that borrowed them.
    pub(super) fn resume_suspended(&mut self) {
        let mut waiting: Vec<_> = self.preempted.iter().filter_map(|&id| self.state.job(id).cloned()).collect();
        let tier = |job: &Job| self.state.partitions_of(job).next().map(|partition| partition.priority_tier);
        waiting.sort_by_key(|job| (Reverse(tier(job)), job.active().map(|run| run.serial)));
        for job in waiting {
            for borrower in self.borrowers(&job).unwrap_or_default() {
                self.evict(borrower, job.id);
            }
            if self.borrowers(&job).is_some_and(|borrowers| borrowers.is_empty()) {
                self.resume(&job);
            }
        }
    }

    /// Other jobs may use the CPUs of one that an operator suspended. It then waits for them like a preempted one.
    pub(in crate::scheduler) fn resume_when_free(&mut self, job: &Job) {
        if self.borrowers(job).is_some_and(|borrowers| borrowers.is_empty()) {
            return self.resume(job);
        }
        let tenants = self.state.tenancies(job.id).flat_map(|(node, _)| &self.state.nodes[node].tenants);
        let newest = tenants.max_by_key(|tenant| tenant.run().serial).map(|tenant| tenant.job.id);
        self.amend(job, |run| run.suspension.iter_mut().for_each(|suspension| suspension.preemptor = newest));
    }

    /// The jobs that have to give way for a suspended one; `None` if it cannot resume even then.
    fn borrowers(&self, job: &Job) -> Option<BTreeSet<JobId>> {
        let state = &self.state;
        let suspension = job.active()?.suspension?;
        let sharers = state.partitions_of(job).next().map_or(1, |partition| sharers(partition, job.spec.needs.sharing));
        let has_borrowed = |tenant: &Tenant| {
            let gives_way =
                |its| state.preempt_mode(&tenant.job, its).is_some() && !state.outranks(&tenant.job, its, job);
            tenant.run().serial > suspension.serial && state.partitions_of(&tenant.job).any(gives_way)
        };
        let mut borrowers = BTreeSet::new();
        for (node, own) in state.tenancies(job.id) {
            let running = state.nodes[node].tenants.iter().filter(|tenant| !tenant.is_suspended());
            let mut free = state.nodes[node].free()[CPU];
            for tenant in running.filter(|tenant| !tenant.grant().cpus.intersection(&own.grant().cpus).is_empty()) {
                if has_borrowed(tenant) {
                    borrowers.insert(tenant.job.id);
                    free += tenant.amounts[CPU];
                } else if !(tenant.shares_cpus && own.shares_cpus) {
                    return None;
                }
            }
            if free < state.topology.nodes[node].amounts_of(own.grant(), sharers, false)[CPU] {
                return None;
            }
        }
        Some(borrowers)
    }
}
