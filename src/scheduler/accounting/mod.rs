//! Who may run what, what they have used, and whose turn it is.

mod access;
mod accrual;
mod aging;
mod audit;
mod billing;
mod books;
mod calendar;
mod capacity;
mod census;
mod charging;
mod counting;
mod edit;
mod fair_share;
mod holding;
mod import;
mod ledger;
mod limit_hit;
mod limits;
mod meter;
mod priority;
mod shared_map;
mod shares;
mod survey;
mod tally;
#[cfg(test)]
mod tests;
mod tree;
mod weights;

use std::sync::Arc;

use self::accrual::Accrual;
pub use self::books::Accounting;
use self::books::View;
use self::capacity::Capacity;
pub use self::census::{Census, Occupancy, QosOccupancy};
use self::holding::Who;
use self::ledger::Ledger;
pub use self::limit_hit::LimitHit;
use self::shared_map::SharedMap;
use self::shares::Shares;
pub use self::survey::Position;
use self::tally::Tallies;
use self::tree::Tree;
use self::weights::Weights;
use crate::config::Config;
use crate::model::accounts::*;
use crate::model::{Job, Seconds, Timestamp};

/// Age moves in steps of this length, so that a long queue is not sorted anew every second.
const AGE_STEP: Seconds = 3;

impl Accounting {
    /// Each live job must then be passed to [`Self::observe`], before anything else is called.
    pub fn restore(config: Arc<Config>, records: Vec<Record>, now: Timestamp) -> Self {
        let capacity = Arc::new(Capacity::of(&config));
        let mut this = Self {
            weights: Arc::new(Weights::of(&config)),
            ledger: Ledger::new(config.priority.decay_half_life),
            config,
            capacity,
            tree: Arc::new(Tree::new(Directory::default())),
            submitted: SharedMap::default(),
            holdings: SharedMap::default(),
            busy: SharedMap::default(),
            tallies: Tallies::default(),
            accrual: Accrual::default(),
            view: View::default(),
            next_reset: None,
            last_reset: now,
            changes: imbl::OrdMap::new(),
        };
        let mut directory = Directory::default();
        for record in records {
            match record {
                Record::Account(name, account) => {
                    directory.accounts.insert(name, account);
                }
                Record::User(name, person) => {
                    directory.users.insert(name, person);
                }
                Record::Association(key, association) => {
                    directory.associations.insert(key, association);
                }
                Record::Qos(name, qos) => {
                    directory.qos.insert(name, qos);
                }
                Record::Resource(name, resource) => {
                    directory.resources.insert(name, resource);
                }
                Record::Usage(spender, reading) => this.ledger.restore(spender, reading),
                Record::Accrual(job, since) => this.accrual.restore(job, since),
                Record::LastReset(at) => this.last_reset = at,
            }
        }
        if directory.accounts.is_empty() {
            this.note_reset(now);
            this.note_differences(&Directory::initial());
            directory = Directory::initial();
        }
        this.ledger.spare(&directory, None);
        this.tree = Arc::new(Tree::new(directory));
        this.next_reset = calendar::next_period(&this.config.priority.usage_reset, this.last_reset);
        this.recount(now);
        this.view.at = now;
        if this.config.priority.usage_reset == "NOW" {
            this.next_reset = Some(now);
        }
        this
    }

    pub fn reconfigure(&mut self, config: Arc<Config>, now: Timestamp) {
        let period = &config.priority.usage_reset;
        if *period != self.config.priority.usage_reset {
            self.note_reset(now);
            self.next_reset = if period == "NOW" { Some(now) } else { calendar::next_period(period, now) };
        }
        self.ledger.set_half_life(config.priority.decay_half_life, now);
        self.capacity = Arc::new(Capacity::of(&config));
        self.weights = Arc::new(Weights::of(&config));
        self.config = config;
        self.recount(now);
    }

    /// What the store must write, or delete, since the last call.
    pub fn take_changes(&mut self) -> Vec<(RecordKey, Option<Record>)> {
        let changes = std::mem::take(&mut self.changes).into_iter();
        let changes = changes.map(|(key, record)| (key, record.map(Arc::unwrap_or_clone)));
        changes.chain(self.ledger.take_changes()).chain(self.accrual.take_changes()).collect()
    }

    /// Follows a change of a job's record.
    pub fn observe(&mut self, before: Option<&Job>, after: Option<&Job>, now: Timestamp) {
        if before.is_some() {
            self.reset_if_due(now);
        }
        let queued =
            |job: Option<&Job>| job.filter(|job| job.verdict().is_none()).map(|job| (Who::of(job), job.count()));
        let (was, is) = (queued(before), queued(after));
        if was != is {
            if let Some((who, count)) = was {
                self.count_submitted(who, -(count as i64));
            }
            if let Some((who, count)) = is {
                self.count_submitted(who, count as i64);
            }
        }
        if let Some(id) = before.or(after).map(|job| job.id) {
            self.follow_run(id, before.is_none(), after, now);
            self.follow_accrual(id, after);
        }
    }

    /// Takes a new view of usage and age, and says whether the order of waiting jobs may have changed.
    pub fn refresh(&mut self, now: Timestamp) -> bool {
        self.reset_if_due(now);
        self.admit_accruing(now);
        let mut changed = std::mem::take(&mut self.view.is_new);
        if self.needs_shares() {
            let shares = Shares::of(self, now);
            changed |= !shares.ranks_like(&self.view.shares);
            self.view.shares = Arc::new(shares);
        }
        let has_aged = !(0..AGE_STEP).contains(&(now - self.view.at));
        if changed || has_aged {
            self.view.at = now;
        }
        changed || (has_aged && self.weights.depend_on_age())
    }

    /// When [`Self::refresh`] must be called even if there are no jobs.
    pub fn next_wake(&self) -> Option<Timestamp> {
        self.next_reset
    }

    pub fn directory(&self) -> &Directory {
        &self.tree.directory
    }

    pub fn is_idle(&self, uid: u32) -> bool {
        !self.busy.contains_key(&uid)
    }

    fn needs_shares(&self) -> bool {
        self.weights.depend_on_usage() || self.tree.has_usage_thresholds
    }

    fn count_submitted(&mut self, who: Who, change: i64) {
        self.tally(&who, |tally| tally.submitted = tally.submitted.saturating_add_signed(change));
        match self.submitted.get(&who).map_or(0, |count| *count).saturating_add_signed(change) {
            0 => self.submitted.remove(&who),
            count => self.submitted.insert(who, count),
        };
    }

    /// Works out anew all that follows from the tree and the configuration.
    fn recount(&mut self, now: Timestamp) {
        self.reprice(now);
        self.retally(now);
        self.view.shares = Arc::new(if self.needs_shares() { Shares::of(self, now) } else { Shares::default() });
        self.view.is_new = true;
    }

    fn reset_if_due(&mut self, now: Timestamp) {
        let mut start = None;
        while let Some(due) = self.next_reset.filter(|due| *due <= now) {
            start = Some(due);
            self.next_reset = calendar::next_period(&self.config.priority.usage_reset, due);
        }
        if let Some(start) = start {
            self.ledger.start_period(start);
            self.note_reset(start);
            self.recount(now);
        }
    }

    fn note_reset(&mut self, at: Timestamp) {
        self.last_reset = at;
        self.changes.insert(RecordKey::LastReset, Some(Arc::new(Record::LastReset(at))));
    }

    /// Notes for the store how `new` differs from the directory in use.
    fn note_differences(&mut self, new: &Directory) {
        use std::collections::BTreeMap;
        fn compare<K: Ord + Clone, V: PartialEq + Clone>(
            changes: &mut imbl::OrdMap<RecordKey, Option<Arc<Record>>>,
            (old, new): (&BTreeMap<K, V>, &BTreeMap<K, V>),
            key_of: fn(K) -> RecordKey,
            record_of: fn(K, V) -> Record,
        ) {
            for key in old.keys().filter(|key| !new.contains_key(key)) {
                changes.insert(key_of(key.clone()), None);
            }
            for (key, value) in new.iter().filter(|(key, value)| old.get(key) != Some(value)) {
                changes.insert(key_of(key.clone()), Some(Arc::new(record_of(key.clone(), value.clone()))));
            }
        }
        let (old, changes) = (&self.tree.directory, &mut self.changes);
        compare(changes, (&old.accounts, &new.accounts), RecordKey::Account, Record::Account);
        compare(changes, (&old.users, &new.users), RecordKey::User, Record::User);
        compare(changes, (&old.associations, &new.associations), RecordKey::Association, Record::Association);
        compare(changes, (&old.qos, &new.qos), RecordKey::Qos, Record::Qos);
        compare(changes, (&old.resources, &new.resources), RecordKey::Resource, Record::Resource);
    }
}
