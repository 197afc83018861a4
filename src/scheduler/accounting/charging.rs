//! Charging running jobs for what they hold.

use std::sync::Arc;

use smallvec::SmallVec;

use super::books::Accounting;
use super::holding::{Clock, Holding, Who, counted_seconds};
use super::meter::Meter;
use crate::model::accounts::{Amounts, Member, Spender};
use crate::model::{Job, JobId, Timestamp};

impl Accounting {
    /// Brings charges and totals into line with a job's record. `is_new` if it has not been seen before.
    pub(super) fn follow_run(&mut self, id: JobId, is_new: bool, job: Option<&Job>, now: Timestamp) {
        let new = job.and_then(|job| self.holding_of(job));
        if self.holdings.get(&id).map(Arc::as_ref) == new.as_ref() {
            return;
        }
        let run = job.and_then(Job::run);
        let mut since = run.map_or(now, |run| run.started);
        if let Some(old) = self.holdings.remove(&id) {
            let suspended = run.and_then(|run| run.suspension).map(|suspension| suspension.since);
            let ended = job.and_then(Job::verdict).map(|(at, _)| at.max(since));
            since = now;
            self.release(id, &old, suspended.into_iter().chain(ended).min().unwrap_or(now));
        }
        if let Some(new) = new {
            self.acquire(id, Arc::new(new), since, is_new);
        }
    }

    /// Charges running jobs from now on by the weights and factors that hold now.
    pub(super) fn reprice(&mut self, now: Timestamp) {
        for (id, old) in self.holdings.clone() {
            let new = self.priced(Holding::clone(&old));
            if new != *old {
                if new.is_charged() {
                    for spender in old.spenders() {
                        self.ledger.meter_mut(spender).stop(&old.rate, now);
                    }
                    for spender in new.spenders() {
                        self.ledger.meter_mut(spender).start(&new.rate, now);
                    }
                }
                self.holdings.insert(id, Arc::new(new));
            }
        }
    }

    pub(super) fn holding_of(&self, job: &Job) -> Option<Holding> {
        let run = job.active().filter(|run| run.stop.is_none())?;
        let limit = job.terms.time_limit;
        let clock = match (run.suspension, limit.seconds()) {
            _ if run.boots_until.is_some() => Clock::Suspended { left: counted_seconds(limit) },
            (Some(suspension), _) => Clock::Suspended { left: counted_seconds(limit) - run.elapsed(suspension.since) },
            (None, Some(limit)) => Clock::RunsUntil(run.started + run.suspended_for + limit),
            (None, None) => Clock::Endless,
        };
        let who = Who::of(job);
        Some(self.priced(Holding {
            member: Member { account: who.account.clone(), user: who.user.clone(), partition: run.partition.clone() },
            who,
            uid: job.owner.uid,
            tres: run.tres.clone(),
            nodes: run.nodes.iter().map(|grant| grant.node.clone()).collect(),
            clock,
            rate: Amounts::default(),
            charged_qos: SmallVec::new(),
        }))
    }

    fn priced(&self, mut holding: Holding) -> Holding {
        let partition = self.config.partition(&holding.member.partition);
        let usage_factor = self.tree.qos.get(&holding.who.qos).map_or(1.0, |qos| qos.usage_factor);
        holding.rate = self.rate(partition, &holding.tres, usage_factor);
        holding.charged_qos = self.qos_in_force(&holding.who.qos, partition).map(|(name, _)| name.clone()).collect();
        holding
    }

    fn acquire(&mut self, id: JobId, holding: Arc<Holding>, since: Timestamp, is_new: bool) {
        if holding.is_charged() {
            // A stored reading already includes the jobs that were running when it was taken.
            let unread = |meter: &Meter| if is_new { since.max(meter.reading.at) } else { since };
            let member_since = self.ledger.get(&Spender::Member(holding.member.clone())).map_or(since, unread);
            for spender in holding.spenders() {
                let meter = self.ledger.meter_mut(spender);
                meter.start(&holding.rate, unread(meter));
            }
            self.tally_budgets(&holding.member, |meter| meter.start(&holding.rate, member_since));
        }
        self.tally(&holding.who, |tally| tally.acquire(id, &holding));
        *self.busy.entry(holding.uid).or_default() += 1;
        self.holdings.insert(id, holding);
    }

    fn release(&mut self, id: JobId, holding: &Holding, at: Timestamp) {
        if holding.is_charged() {
            for spender in holding.spenders() {
                self.ledger.meter_mut(spender).stop(&holding.rate, at);
            }
            let reset_at =
                self.ledger.get(&Spender::Member(holding.member.clone())).and_then(|meter| meter.reading.reset_at);
            self.tally_budgets(&holding.member, |meter| meter.stop(&holding.rate, at.max(reset_at.unwrap_or(at))));
        }
        self.tally(&holding.who, |tally| tally.release(id, holding));
        match self.busy.get(&holding.uid).copied() {
            Some(count @ 2..) => self.busy.insert(holding.uid, count - 1),
            _ => self.busy.remove(&holding.uid),
        };
    }
}
