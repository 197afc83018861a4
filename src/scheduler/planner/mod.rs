//! Which jobs start now, and what is kept for those that wait.
//!
//! The planner reads the state and never changes it. It returns one `Decision` at a time, and the scheduler applies
//! each before it asks for the next.

mod backlog;
mod bars;
mod binding;
mod board;
mod by_size;
mod candidates;
mod claim;
mod components;
mod decision;
mod demand;
mod eviction;
mod misfit;
mod picture;
mod placement;
mod policy;
mod preemption;
mod promise;
mod queue;
mod reach;
mod round;
mod search;
mod start;
mod suspension;
mod sweep;
mod trial;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

pub use self::board::Board;
use self::by_size::{BySize, Step};
pub use self::candidates::Candidates;
use self::decision::Preempt;
pub use self::decision::{Book, Decision, Start};
pub use self::demand::{Demand, Lack, MOST_OVERCOMMITTED, greatest};
pub use self::misfit::misfit;
pub use self::picture::{Claim, Claimant, Extent};
pub use self::placement::deal;
use self::policy::Policy;
use self::promise::Promise;
use self::queue::{Queue, QueueKey, Refusal};
pub use self::round::Round;
use self::round::{QueueOrder, Scope};
pub use self::search::Search;
pub use self::suspension::borrowers;
use self::trial::{Mode, Trial};
use crate::config::BackfillOrder;
use crate::model::{Job, JobId, Reservation, Run, Seconds, Timestamp};
use crate::scheduler::nodes::{Node, Nodes};
use crate::scheduler::plan::Plan;
use crate::scheduler::state::State;

/// Priorities are never older than this while there are jobs.
const SLOWEST_REFRESH: Seconds = 5;

/// Each so many queued jobs add a second to the time between two refreshes of priorities.
const JOBS_PER_REFRESH_SECOND: usize = 2000;

/// What ranking a job, trying one and booking for one cost, in looks at a node. A booking costs so much for each node.
const RANKING_EFFORT: u64 = 10;
const TRIAL_EFFORT: u64 = 30;
const BOOKING_EFFORT: u64 = 6;

#[derive(Default)]
pub struct Planner {
    queue: Queue,
    /// `None` before the first plan, and while a `Round` has it.
    board: Option<Board>,
    /// Something has happened that the plan does not account for.
    stale: bool,
    mode: Mode,
    /// Jobs that were suspended to make room, and are to resume when their cores are free.
    suspended: BTreeSet<JobId>,
    /// As they were when those were last offered their cores.
    nodes_at_resumption: Nodes,
    /// Users whose jobs have changed, and whether they had nothing running before, which adds to their priority.
    was_idle: HashMap<u32, bool>,
    /// Usage has changed since priorities were last taken.
    usage_changed: bool,
    priorities_taken: Timestamp,
    plans: u64,
    tried: u64,
    effort: u64,
}

/// What it takes to bring the plan up to date.
pub enum Work {
    Nothing,
    /// Nothing has happened but arrivals, which are tried against the board as it is.
    Arrivals(Box<Round>),
    NewPlan,
}

// Following the state.
impl Planner {
    /// For a rehearsal: a planner that knows of only these waiting jobs.
    pub fn with_jobs<'a>(state: &State, jobs: impl Iterator<Item = &'a Arc<Job>>) -> Self {
        let mut planner = Self { stale: true, mode: Mode { trusts_plan: true, ..Mode::default() }, ..Self::default() };
        planner.queue.fill(state, jobs);
        planner
    }

    /// For a rehearsal: has the job book wherever it stands in the queue, and plans no further than that.
    pub fn focus_on(&mut self, job: JobId) {
        self.mode.focus = Some(job);
        self.stale = true;
    }

    pub fn place_roughly(&mut self) {
        self.mode.is_rough = true;
    }

    /// Calls for a new plan, after a change that `job_changed` and `run_changed` do not show.
    pub fn invalidate(&mut self) {
        self.stale = true;
    }

    /// Forgets the queue and the board, which refer to nodes and partitions by position.
    pub fn reconfigured(&mut self) {
        self.queue = Queue::default();
        (self.board, self.nodes_at_resumption) = (None, Nodes::default());
        self.stale = true;
    }

    /// To be called before accounting hears of the change.
    pub fn job_will_change(&mut self, state: &State, job: &Job) {
        if state.config.priority.weight_idle_user > 0 {
            self.was_idle.entry(job.owner.uid).or_insert(state.accounting.is_idle(job.owner.uid));
        }
    }

    /// Puts the job's new record in the queue, or takes the job out of it.
    pub fn job_changed(&mut self, state: &State, job: &Arc<Job>) {
        self.usage_changed |= job.run().is_some();
        // Only its leader is in the queue, and waits for whatever any component waits for.
        self.stale |= job.component().is_some() && state.job(job.family()).is_some_and(|leader| leader.is_pending());
        let last_claim = self.board.as_ref().and_then(|board| board.last_claim);
        self.stale |= self.queue.keys_of(job.id).iter().any(|&key| Some(key) <= last_claim);
        self.queue.replace(state, job.id, Queue::takes(job).then_some(job));
    }

    /// Calls for a new plan if the job holds other resources than before, or holds them until another time.
    pub fn run_changed(&mut self, before: Option<&Job>, after: &Job, end_has_moved: bool) {
        let run = after.active();
        if run.is_some_and(|run| run.stop.is_none() && run.suspension.is_some_and(|each| each.preemptor.is_some())) {
            self.suspended.insert(after.id);
        } else {
            self.suspended.remove(&after.id);
        }
        let holding = |run: &Run| (run.suspension, run.nodes.iter().filter(|grant| grant.finished).count());
        self.stale |= end_has_moved || before.and_then(Job::active).map(holding) != run.map(holding);
    }

    /// Calls for a new plan if the reservation has begun since the board was laid.
    pub fn watch_reservation(&mut self, reservation: &Reservation, now: Timestamp) {
        let laid = self.board.as_ref().map_or(now, |board| board.laid);
        self.stale |= laid < reservation.start && reservation.start <= now;
    }

    pub fn priorities_are_due(&self, now: Timestamp) -> bool {
        let interval = (1 + (self.queue.len() / JOBS_PER_REFRESH_SECOND) as Seconds).min(SLOWEST_REFRESH);
        !(0..interval).contains(&(now - self.priorities_taken))
    }

    /// Accounting has taken a new view of usage and age, which `may_differ` from the last.
    pub fn priorities_refreshed(&mut self, state: &State, may_differ: bool, now: Timestamp) {
        self.priorities_taken = now;
        self.usage_changed = false;
        if may_differ {
            self.stale |= self.queue.rerank(state, |_| true);
            self.effort += RANKING_EFFORT * self.queue.len() as u64;
        }
        // Limits on minutes loosen as running jobs use theirs up and as usage decays.
        self.stale |= state.config.accounting.enforce_limits;
    }

    /// Who may preempt whom may have changed too, so nothing that the last plan found out about nodes is kept.
    pub fn accounts_changed(&mut self, state: &mut State) {
        self.queue.rerank(state, |_| true);
        Arc::make_mut(&mut state.plan).forget_openings();
        (self.board, self.nodes_at_resumption) = (None, Nodes::default());
        self.stale = true;
    }

    /// Takes new priorities for the users who have begun or ceased to have nothing running.
    pub fn rerank_idle_users(&mut self, state: &State) {
        self.was_idle.retain(|&uid, was_idle| state.accounting.is_idle(uid) != *was_idle);
        if !self.was_idle.is_empty() {
            let users = std::mem::take(&mut self.was_idle);
            self.stale |= self.queue.rerank(state, |job| users.contains_key(&job.owner.uid));
        }
    }

    /// When the plan or the priorities next need a pass.
    pub fn next_wake(&self, state: &State, now: Timestamp) -> Option<Timestamp> {
        if self.is_behind() {
            Some(now)
        } else if self.usage_changed && self.queue.len() < JOBS_PER_REFRESH_SECOND {
            Some(self.priorities_taken + 1)
        } else if !state.jobs.is_empty() {
            Some(self.priorities_taken + SLOWEST_REFRESH)
        } else {
            None
        }
    }

    /// Whether something has happened that the plan does not account for.
    pub fn is_behind(&self) -> bool {
        self.stale || !self.queue.arrivals.is_empty()
    }

    /// A rough measure of the time that it has taken, in looks at a node.
    pub fn effort(&self) -> u64 {
        self.effort
    }

    /// What `effort` grows by for a job that starts in a pass of its own, with nothing else waiting.
    pub fn effort_of_start(&self, state: &State) -> u64 {
        2 * (TRIAL_EFFORT + state.nodes.len() as u64)
    }

    /// How often it has tried a job.
    pub fn tried(&self) -> u64 {
        self.tried
    }

    /// How many plans it has made from scratch.
    #[cfg(test)]
    pub fn plans(&self) -> u64 {
        self.plans
    }

    /// `None` while the queue is yet to be filled.
    pub fn is_queued(&self, job: JobId) -> Option<bool> {
        self.queue.is_filled.then(|| !self.queue.keys_of(job).is_empty())
    }
}

// Deciding.
impl Planner {
    pub fn work(&mut self, state: &State, now: Timestamp) -> Work {
        if !self.queue.is_filled {
            self.queue.fill(state, state.jobs());
            self.stale = true;
        }
        if self.board.is_some() && !self.stale && self.queue.arrivals.is_empty() {
            return Work::Nothing;
        }
        let is_overdue = || state.plan.bookings.iter().any(|booking| booking.span.start < now);
        match self.board.take() {
            Some(board) if !self.stale && !is_overdue() => {
                // Several arrivals have to be put in the order of backfill, which only a whole plan does.
                self.stale =
                    self.queue.arrivals.len() > 1 && state.config.scheduling.backfill_order == BackfillOrder::Shortest;
                Work::Arrivals(Box::new(Round { board, scope: Scope::Arrivals, needs_new_plan: false }))
            }
            outdated => {
                self.board = outdated;
                Work::NewPlan
            }
        }
    }

    /// The jobs that were suspended to make room, in the order in which they may resume. Those whose nodes are as they
    /// were at the last call could not resume then, and are left out.
    pub fn suspended(&mut self, state: &State) -> Vec<Arc<Job>> {
        let then = std::mem::replace(&mut self.nodes_at_resumption, state.nodes.clone());
        let is_new = |&(node, now): &(usize, &Arc<Node>)| then.get(node).is_none_or(|then| !Arc::ptr_eq(then, now));
        let changed = state.nodes.iter().enumerate().filter(is_new).filter(|_| !self.suspended.is_empty());
        let tenants = changed.flat_map(|(_, node)| &node.tenants).map(|tenant| tenant.job.id);
        let ids = BTreeSet::from_iter(tenants.filter(|id| self.suspended.contains(id)));
        let mut jobs: Vec<_> = ids.into_iter().filter_map(|id| state.job(id).cloned()).collect();
        let tier = |job: &Job| state.partitions_of(job).next().map(|partition| partition.priority_tier);
        jobs.sort_by_key(|job| (Reverse(tier(job)), job.active().map(|run| run.serial)));
        jobs
    }

    /// Lays a new board. The empty plan that comes with it has to replace the state's.
    pub fn replan(&mut self, state: &State, now: Timestamp) -> (Round, Plan) {
        self.stale = false;
        self.plans += 1;
        self.queue.arrivals.clear();
        self.effort += (state.nodes.len() + self.queue.leaders().len()) as u64;
        let mut board = Board::new(state, self.plans, now);
        board.is_rough = self.mode.is_rough;
        if let Some(outdated) = self.board.take() {
            board.inherit_reaches(outdated);
        }
        let scope = if state.config.scheduling.is_responsive() {
            Scope::BySize(BySize::new(&self.queue, &board, state, now, self.mode.focus))
        } else {
            Scope::WholeQueue(QueueOrder::new(&self.queue, self.mode.focus))
        };
        let heads = vec![None; state.config.partitions.len()];
        let promises = state.plan.promises.iter().filter(|(job, _)| state.job(**job).is_some_and(|it| it.is_pending()));
        let promises = promises.map(|(&job, &by)| (job, by)).collect();
        let (nodes, reservations) = (state.nodes.clone(), state.reservations.clone());
        let plan = Plan { heads, promises, nodes, reservations, ..Plan::default() };
        (Round { board, scope, needs_new_plan: false }, plan)
    }

    /// `None` once the round is over.
    pub fn decide(&mut self, round: &mut Round, state: &State, now: Timestamp) -> Option<Decision> {
        loop {
            let (board, focus) = (&mut round.board, self.mode.focus);
            let by_priority = |queue: &Queue, key| (key, Policy { queue, state, now, focus }.may_claim(&key));
            let (key, may_claim) = match &mut round.scope {
                Scope::Arrivals => {
                    let key = self.next_arrival(board, state, now)?;
                    by_priority(&self.queue, key)
                }
                Scope::WholeQueue(order) => {
                    let key = order.next(&mut self.queue, board, state, now, focus)?;
                    by_priority(&self.queue, key)
                }
                Scope::BySize(order) => match order.next(&mut self.queue, board, state, now)? {
                    Step::Try(key) => (key, false),
                    Step::Claim(key) => (key, true),
                    Step::Promise { key, with_slack } => match self.promise(key, with_slack, board, state, now) {
                        Some(promise) => {
                            let (by, has_slack) = (promise.span.start, promise.has_slack);
                            order.hold(promise, &self.queue);
                            if has_slack {
                                return Some(Decision::Promise { job: key.job, by });
                            }
                            continue;
                        }
                        None => (key, true),
                    },
                },
            };
            if let Some(decision) = self.consider(key, may_claim, &mut round.board, state, now) {
                self.prepare_for(&decision, key, round, state);
                return Some(decision);
            }
        }
    }

    /// A `Decision::Start` has been applied, and `job` is the record that runs.
    pub fn started(&mut self, round: &mut Round, state: &State, job: &Job, now: Timestamp) {
        // The start itself has marked the plan stale, but the board can follow it.
        self.stale = round.needs_new_plan;
        round.board.add_started(state, job, now);
        if let Scope::WholeQueue(order) = &mut round.scope {
            order.note_start();
        }
        self.rerank_idle_users(state);
    }

    /// A `Decision::Preempt` has been applied. `job` is the preemptor, or the task that was split off it.
    pub fn preempted(
        &mut self,
        round: &mut Round,
        state: &State,
        preempt: Preempt,
        job: &Arc<Job>,
        now: Timestamp,
    ) -> Decision {
        for &victim in &preempt.victims {
            round.board.settle(state, victim);
        }
        let mut key = preempt.key;
        if preempt.awaits_victims {
            // A job that only waits for others' victims must not get ahead of those who preempted them.
            if preempt.has_own_victims && self.queue.preemptors.insert(job.id) {
                self.queue.replace(state, job.id, Some(job));
                self.stale = true;
            }
            key = self.queue.key_in_shape(job.id, key).unwrap_or(key);
        } else {
            self.stale = true;
        }
        let mut trial = Trial { state, now, queue: &self.queue, board: &mut round.board, job, key, mode: self.mode };
        let decision = if preempt.awaits_victims {
            trial.await_victims(preempt)
        } else {
            trial.start_on(&preempt.demand, &preempt.placement, preempt.demand.time_limit)
        };
        self.prepare_for(&decision, key, round, state);
        decision
    }

    /// Keeps the board for the jobs that arrive next.
    pub fn finish(&mut self, round: Round) {
        self.board = Some(round.board);
    }

    fn next_arrival(&mut self, board: &Board, state: &State, now: Timestamp) -> Option<QueueKey> {
        loop {
            let key = self.queue.arrivals.pop_first()?;
            self.stale |= board.last_claim.is_some_and(|last| key < last);
            if self.stale {
                return None;
            }
            let policy = Policy { queue: &self.queue, state, now, focus: self.mode.focus };
            if policy.is_worth_a_look(&key, board) {
                // Its turn by size may come before that of a job that has booked.
                self.stale = state.config.scheduling.is_responsive();
                return (!self.stale).then_some(key);
            }
        }
    }

    fn promise(
        &mut self,
        key: QueueKey,
        with_slack: bool,
        board: &mut Board,
        state: &State,
        now: Timestamp,
    ) -> Option<Promise> {
        let (job, shape) = (self.queue.job(&key)?, self.queue.shape_of(&key));
        self.effort += BOOKING_EFFORT * (TRIAL_EFFORT + state.topology.partitions[shape.partition].len() as u64);
        Trial { state, now, queue: &self.queue, board, job, key, mode: self.mode }
            .promise(shape.demand(state, job), with_slack)
    }

    /// The job starts, or else preempts, or else books. `None` if it does none of these, and there is no cause to note.
    fn consider(
        &mut self,
        key: QueueKey,
        may_claim: bool,
        board: &mut Board,
        state: &State,
        now: Timestamp,
    ) -> Option<Decision> {
        let job = self.queue.job(&key).filter(|job| !state.is_throttled(job))?;
        let policy = Policy { queue: &self.queue, state, now, focus: self.mode.focus };
        let (shape, plan) = (self.queue.shape_of(&key), board.number);
        let nodes = &state.topology.partitions[shape.partition];
        let is_untried = shape.refusal(plan).is_none();
        let may_fit = is_untried && nodes.iter().any(|&node| board.free[node].covers(shape.floor));
        let may_preempt = is_untried
            && policy.is_within_reach(shape, board)
            && board.reach(state, shape.partition, &shape.qos).could_suffice(state, shape.demand(state, job));
        self.tried += 1;
        let look = TRIAL_EFFORT + nodes.len() as u64;
        self.effort += look;
        if (may_fit || may_preempt || may_claim) && state.bar(job, shape.demand(state, job), now).is_some() {
            self.queue.refuse_shape(key, plan, Refusal::Barred);
            return None;
        }

        let mut trial = Trial { state, now, queue: &self.queue, board, job, key, mode: self.mode };
        if job.component().is_some() {
            self.effort += BOOKING_EFFORT * look;
            return trial.try_components(shape.demand(state, job), may_claim);
        }
        let mut decision = None;
        if may_fit {
            decision = trial.try_to_start(shape.demand(state, job));
        }
        if may_preempt && decision.is_none() {
            self.effort += BOOKING_EFFORT * look;
            decision = trial.try_to_preempt(shape.demand(state, job));
        }
        if may_claim && decision.is_none() {
            self.effort += BOOKING_EFFORT * look;
            decision = Some(trial.claim(shape.demand(state, job)));
        }
        if matches!(decision, None | Some(Decision::Book(_))) {
            self.queue.refuse_shape(key, plan, Refusal::NoRoom);
        }
        decision
    }

    /// The planner's own part of a decision, done before the scheduler applies it.
    fn prepare_for(&mut self, decision: &Decision, key: QueueKey, round: &mut Round, state: &State) {
        match decision {
            Decision::Start(Start { job, .. }) => {
                // The board cannot give back a booking, nor work out what is left of an advance reservation.
                round.needs_new_plan =
                    self.stale || state.plan.booking(job.id).is_some() || job.spec.reservation.is_some();
                self.queue.preemptors.remove(&job.id);
            }
            Decision::Preempt(preempt) if preempt.splits_array => {
                self.queue.preemptors.remove(&preempt.job.id);
            }
            Decision::Refuse { .. } => self.queue.refuse_shape(key, round.board.number, Refusal::Barred),
            Decision::All(each) => round.needs_new_plan |= matches!(each.first(), Some(Decision::Start(_))),
            Decision::Preempt(_) | Decision::Book(_) | Decision::Promise { .. } => {}
        }
    }
}
