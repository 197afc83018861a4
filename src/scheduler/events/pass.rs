//! What follows each batch of events.

use super::decisions::update_plan;
use super::dependents::spread_dependency_events;
use super::node::give_up_silent_nodes;
use super::node_changes::resume_due_nodes;
use super::power::{follow_plan, release_booted_jobs, settle_power};
use super::reboot::tend_reboots;
use super::reservations::roll_reservations;
use super::reserved_nodes::tend_reserved_nodes;
use super::time::{refresh_priorities, revisit};
use crate::scheduler::audit::audit_indexes;
use crate::scheduler::door::Scheduler;

/// A debug build checks every total after each pass, while that is cheap.
const AUDITED_JOBS: usize = 100;

/// Acts on whatever has come due, and starts what can start.
pub fn pass(scheduler: &mut Scheduler) {
    scheduler.receipts.expire(scheduler.now);
    resume_due_nodes(scheduler);
    give_up_silent_nodes(scheduler);
    tend_reboots(scheduler);
    settle_power(scheduler);
    release_booted_jobs(scheduler);
    roll_reservations(scheduler);
    while let Some((due, job)) = scheduler.triggers.pop_due_alarm(scheduler.now) {
        revisit(scheduler, job, due);
    }
    if scheduler.planner.priorities_are_due(scheduler.now) {
        refresh_priorities(scheduler);
    }
    scheduler.planner.rerank_idle_users(&scheduler.state);
    update_plan(scheduler);
    follow_plan(scheduler);
    tend_reserved_nodes(scheduler);
    spread_dependency_events(scheduler);
    if cfg!(debug_assertions) && scheduler.state.jobs.len() < AUDITED_JOBS {
        assert_eq!(audit_indexes(scheduler), Ok(()));
    }
}
