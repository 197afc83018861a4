//! A small world of jobs around one `Accounting`, with a store that it can be restarted from.

mod editing;
mod histories;
mod limits;
mod shares;
mod usage;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Accounting, LimitHit, Position};
use crate::config::{self, Config};
use crate::model::accounts::*;
use crate::model::*;

/// A Friday afternoon.
const START: Timestamp = Timestamp(1_700_232_000);

const CLUSTER: &str = "ClusterName=test\nPriorityType=priority/multifactor\nGresTypes=gpu\nAccountingStorageTRES=gres/gpu\n\
    NodeName=n[1-4] CPUs=16 RealMemory=16000\nPartitionName=main Nodes=n[1-4] Default=YES\n";

struct World {
    accounting: Accounting,
    config: Arc<Config>,
    store: BTreeMap<RecordKey, Record>,
    jobs: BTreeMap<JobId, Job>,
    now: Timestamp,
    last_id: u32,
}

fn configuration(lines: &str) -> Arc<Config> {
    Arc::new(config::from_text(&format!("{CLUSTER}{lines}"), "").unwrap().config)
}

fn user(name: &str) -> User {
    let uid =
        if name == ROOT { 0 } else { name.bytes().fold(1000, |sum, byte| sum * 31 % 1_000_003 + u32::from(byte)) };
    User { uid, gid: uid, name: name.into(), group: name.into() }
}

fn list(names: &str) -> Vec<Name> {
    names.split(',').filter(|name| !name.is_empty()).map(Name::from).collect()
}

fn limit(limit: Limit, resource: &str, value: u64) -> Setting {
    Setting::Limit(limit, vec![(resource.into(), Some(value))])
}

fn share(count: u32) -> Setting {
    Setting::Share(Share::Count(count))
}

fn parent(name: &str) -> Setting {
    Setting::Parent(name.into())
}

/// `target` is a list of names; for users and coordinators, `USERS@ACCOUNTS`.
fn change(action: Action, entity: Entity, target: &str, settings: &[Setting]) -> Change {
    let (names, accounts) = target.split_once('@').unwrap_or((target, ""));
    let selection = match entity {
        Entity::Account => Selection { accounts: list(names), ..Selection::default() },
        Entity::Qos => Selection { qos: list(names), ..Selection::default() },
        _ => Selection { users: list(names), accounts: list(accounts), ..Selection::default() },
    };
    Change { action, entity, selection, settings: settings.to_vec(), line: None }
}

impl World {
    fn new(lines: &str) -> Self {
        let config = configuration(lines);
        let accounting = Accounting::restore(config.clone(), Vec::new(), START);
        Self { accounting, config, store: BTreeMap::new(), jobs: BTreeMap::new(), now: START, last_id: 0 }
    }

    fn edit_as(&mut self, name: &str, changes: Vec<Change>) -> Result<Vec<String>, Failure> {
        let caller = Caller { user: user(name), groups: Vec::new() };
        self.accounting.edit(&caller, AccountsEdit { changes, ..AccountsEdit::default() }, &[], self.now)
    }

    fn try_to(
        &mut self,
        action: Action,
        entity: Entity,
        target: &str,
        settings: &[Setting],
    ) -> Result<Vec<String>, Failure> {
        self.edit_as(ROOT, vec![change(action, entity, target, settings)])
    }

    fn add(&mut self, entity: Entity, target: &str, settings: &[Setting]) {
        self.try_to(Action::Add, entity, target, settings).unwrap();
    }

    fn modify(&mut self, entity: Entity, target: &str, settings: &[Setting]) {
        self.try_to(Action::Modify, entity, target, settings).unwrap();
    }

    fn partition(&self, job: &Job) -> &Partition {
        self.config.partition(&job.partitions()[0]).unwrap()
    }

    /// A job of `who`, which is `USER` or `USER@ACCOUNT`, in the last partition.
    fn draft(&mut self, who: &str, qos: Option<&str>, cpus: u64, minutes: u32) -> Job {
        let (name, account) = who.split_once('@').map_or((who, None), |(name, account)| (name, Some(account.into())));
        let partition = self.config.partitions.last().unwrap();
        let (account, qos) =
            self.accounting.enrol(&user(name), account.as_ref(), qos.map(Name::from).as_ref(), partition).unwrap();
        let mut requested = Tres { cpus, memory_mb: cpus * 512, nodes: 1, ..Tres::default() };
        requested.billing = self.accounting.billing(partition, &requested);
        self.last_id += 1;
        Job {
            id: JobId(self.last_id),
            restarts: 0,
            array: None,
            owner: user(name).into(),
            spec: Arc::new(JobSpec { partitions: [partition.name.clone()].into(), ..JobSpec::default() }),
            terms: Terms { account, qos, time_limit: TimeLimit::Seconds(minutes * 60), requested, ..Terms::default() },
            payload: None,
            receipt: 0,
            submitted: self.now,
            eligible: Some(self.now),
            begin: None,
            hold: None,
            pinned_priority: None,
            imposed: Vec::new(),
            dependency: Dependency::default(),
            phase: Phase::Pending,
        }
    }

    fn queue(&mut self, job: Job) -> Result<JobId, Failure> {
        self.accounting.check_submit(&job, self.partition(&job), None)?;
        self.accounting.observe(None, Some(&job), self.now);
        Ok(self.jobs.entry(job.id).or_insert(job).id)
    }

    fn submit(&mut self, who: &str, cpus: u64, minutes: u32) -> JobId {
        let job = self.draft(who, None, cpus, minutes);
        self.queue(job).unwrap()
    }

    fn update(&mut self, id: JobId, edit: impl FnOnce(&mut Job)) {
        let job = self.jobs.get_mut(&id).unwrap();
        let before = job.clone();
        edit(job);
        self.accounting.observe(Some(&before), Some(job), self.now);
    }

    fn start(&mut self, id: JobId) -> Result<JobId, LimitHit> {
        let (job, started) = (&self.jobs[&id], self.now);
        let nodes = vec![Grant { node: format!("n{}", id.0 % 4 + 1).into(), ..Grant::default() }];
        let (tres, limit) = (&job.terms.requested, job.terms.time_limit);
        self.accounting.check_start(job, self.partition(job), tres, limit, started)?;
        self.accounting.check_placed(job, self.partition(job), (tres, &nodes), limit, started)?;
        let run = Run {
            partition: job.partitions()[0].clone(),
            started,
            nodes,
            tres: job.terms.requested.clone(),
            ..Run::default()
        };
        self.update(id, |job| job.phase = Phase::Active(Box::new(run)));
        Ok(id)
    }

    fn run(&mut self, who: &str, cpus: u64, minutes: u32) -> Result<JobId, LimitHit> {
        let id = self.submit(who, cpus, minutes);
        self.start(id)
    }

    fn end_at(&mut self, id: JobId, at: Timestamp) {
        self.update(id, |job| {
            job.phase = Phase::Ended(Box::new(Ending { at, outcome: Outcome::Exited, run: job.run().cloned() }))
        });
        self.jobs.remove(&id);
    }

    fn end(&mut self, id: JobId) {
        self.end_at(id, self.now);
    }

    fn spend(&mut self, who: &str, cpus: u64, seconds: Seconds) {
        let id = self.run(who, cpus, 1000).unwrap();
        self.wait(seconds);
        self.end(id);
    }

    fn toggle_suspension(&mut self, id: JobId) {
        let now = self.now;
        self.update(id, |job| {
            let run = job.active_mut().unwrap();
            match run.suspension.take() {
                Some(suspension) => run.suspended_for += now - suspension.since,
                None => run.suspension = Some(Suspension { since: now, preemptor: None, serial: 0 }),
            }
        });
    }

    fn wait(&mut self, seconds: Seconds) {
        self.now = self.now + seconds;
        self.accounting.refresh(self.now);
    }

    fn restart_after(&mut self, downtime: Seconds) {
        for (key, record) in self.accounting.take_changes() {
            let record = record.map(|record| codec::decode(&codec::encode(&record)).unwrap());
            match record {
                Some(record) => self.store.insert(key, record),
                None => self.store.remove(&key),
            };
        }
        self.now = self.now + downtime;
        self.accounting = Accounting::restore(self.config.clone(), self.store.values().cloned().collect(), self.now);
        for job in self.jobs.values() {
            self.accounting.observe(None, Some(job), self.now);
        }
    }

    fn usage(&self, account: &str) -> f64 {
        let positions = self.accounting.positions(self.now);
        positions.iter().find(|each| each.branch.key == AssociationKey::of_account(account)).unwrap().standing.usage
    }

    fn priority(&self, id: JobId) -> Priority {
        self.accounting.priority(&self.jobs[&id], self.partition(&self.jobs[&id]))
    }
}

#[track_caller]
fn assert_near(got: f64, wanted: f64) {
    assert!((got - wanted).abs() <= 1e-6 * wanted.abs().max(1.0), "got {got}, wanted {wanted}");
}
