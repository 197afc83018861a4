//! Answers about accounts, usage and priorities, without what `PrivateData` keeps from the caller.

use crate::model::accounts::*;
use crate::model::edits::JobFilter;
use crate::model::{Caller, Failure, Job, JobRef, Name, Sieve, Timestamp};
use crate::protocol::accounts::*;
use crate::scheduler::State;
use crate::scheduler::accounting::Position;

pub fn answer(state: &State, caller: &Caller, query: AccountsQuery, now: Timestamp) -> Result<AccountsAnswer, Failure> {
    let viewer = Viewer { state, caller };
    Ok(match query {
        AccountsQuery::Directory => AccountsAnswer::Directory(viewer.directory()),
        AccountsQuery::Shares => AccountsAnswer::Shares(viewer.shares(now)),
        AccountsQuery::Usage => AccountsAnswer::Usage(viewer.usage(now)),
        AccountsQuery::Weights => AccountsAnswer::Weights(weights(state)),
        AccountsQuery::Census => AccountsAnswer::Census(viewer.census(now)),
    })
}

pub fn priorities(state: &State, caller: &Caller, wanted: ListPriorities) -> Vec<PriorityView> {
    let jobs = wanted.jobs.into_iter().map(JobRef::from).collect();
    let sieve = Sieve::new(JobFilter { jobs, users: wanted.users, ..JobFilter::default() });
    let is_ranked =
        |job: &Job| job.is_pending() && job.hold.is_none() && (job.eligible.is_some() || job.pinned_priority.is_some());
    let mut views = Vec::new();
    for job in state.jobs().filter(|job| is_ranked(job) && sieve.accepts(job) && state.may_see(caller, job)) {
        let names = job.partitions().iter().filter(|name| admits(&wanted.partitions, name));
        views.extend(names.filter_map(|name| state.config.partition(name)).map(|partition| PriorityView {
            job: job.id,
            partition: partition.name.clone(),
            user: job.owner.name.clone(),
            account: job.terms.account.clone(),
            qos: job.terms.qos.clone(),
            priority: state.accounting.priority(job, partition),
            tres:
                state.accounting.tres_factors(job, partition).map(|(resource, part)| (resource.into(), part)).collect(),
        }));
    }
    views
}

fn weights(state: &State) -> WeightsView {
    let settings = &state.config.priority;
    let weights = Factors {
        age: settings.weight_age.into(),
        association: settings.weight_association.into(),
        fair_share: settings.weight_fair_share.into(),
        job_size: settings.weight_job_size.into(),
        partition: settings.weight_partition.into(),
        qos: settings.weight_qos.into(),
        idle_user: settings.weight_idle_user.into(),
        ..Factors::default()
    };
    let cluster = state.config.cluster_name.clone();
    WeightsView { cluster, multifactor: settings.multifactor, weights, tres: settings.weight_tres.clone() }
}

struct Viewer<'a> {
    state: &'a State,
    caller: &'a Caller,
}

impl Viewer<'_> {
    /// Whether the caller may see something private that belongs to `user`, or to nobody, in `account`.
    fn is_privy(&self, account: &str, user: Option<&Name>) -> bool {
        let (accounting, caller) = (&self.state.accounting, &self.caller.user);
        user == Some(&caller.name)
            || accounting.level(caller) >= AdminLevel::Operator
            || accounting.coordinates(caller, account)
    }

    fn resources(&self) -> Vec<Name> {
        let tracked =
            self.state.config.accounting.tracked.iter().filter(|name| !BUILT_IN_RESOURCES.contains(&name.as_str()));
        let mut all: Vec<_> = BUILT_IN_RESOURCES.into_iter().map(Name::new_static).chain(tracked.cloned()).collect();
        // Slurm lists these wherever it tracks GPUs. They are measured, and never charged.
        for implied in ["gres/gpumem", "gres/gpuutil"].map(Name::new_static) {
            if all.iter().any(|name| name == "gres/gpu") && !all.contains(&implied) {
                all.push(implied);
            }
        }
        all
    }

    fn directory(&self) -> DirectoryView {
        let config = &self.state.config;
        let (private, whole) = (config.accounting.private, self.state.accounting.directory());
        let mut directory = whole.clone();
        if private.accounts {
            // The accounts above one's own stay, as limits are inherited from them.
            let own = whole.associations.keys().filter(|key| self.is_privy(&key.account, key.user.as_ref()));
            let seen: foldhash::HashSet<_> =
                own.flat_map(|key| whole.lineage(&key.account)).map(|(name, _)| name).collect();
            directory.accounts.retain(|name, _| seen.contains(name));
            directory.associations.retain(|key, _| seen.contains(&key.account));
        }
        if private.users {
            directory
                .associations
                .retain(|key, _| key.user.is_none() || self.is_privy(&key.account, key.user.as_ref()));
            let seen: foldhash::HashSet<_> =
                directory.associations.keys().filter_map(|key| key.user.as_ref()).collect();
            directory.users.retain(|name, _| seen.contains(name));
            for account in directory.accounts.values_mut() {
                account.coordinators.retain(|name| seen.contains(name));
            }
        }
        let host = config.controller.hosts.first().map(|(_, address)| address.clone()).unwrap_or_default();
        let cluster = config.cluster_name.clone();
        DirectoryView { cluster, controller: (host, config.controller.port), resources: self.resources(), directory }
    }

    fn shares(&self, now: Timestamp) -> SharesView {
        let State { config, accounting, .. } = self.state;
        let directory = accounting.directory();
        let is_visible =
            |key: &AssociationKey| !config.accounting.private.usage || self.is_privy(&key.account, key.user.as_ref());
        let row = |Position { branch, standing, used, promised }| ShareRow {
            parent: directory.accounts.get(&branch.key.account).and_then(|account| account.parent.clone()),
            id: branch.rules.id,
            share: branch.rules.share,
            budget: branch
                .rules
                .limits
                .of(Limit::GrpMinutes)
                .map(|bound| (bound.resource.clone(), bound.value))
                .collect(),
            key: branch.key,
            standing,
            used,
            promised,
        };
        SharesView {
            cluster: config.cluster_name.clone(),
            resources: self.resources(),
            fair_tree: accounting.uses_fair_tree(),
            rows: accounting
                .positions(now)
                .into_iter()
                .filter(|position| is_visible(&position.branch.key))
                .map(row)
                .collect(),
        }
    }

    fn census(&self, now: Timestamp) -> Census {
        let State { config, accounting, .. } = self.state;
        let mut census = accounting.census(self.state.jobs().map(|job| &**job), now);
        let private = config.accounting.private;
        if (private.usage || private.users || private.jobs || private.accounts) && !self.state.is_operator(self.caller)
        {
            let associations = accounting.directory().associations.iter();
            let seen = associations.filter(|(key, _)| self.is_privy(&key.account, key.user.as_ref()));
            let seen: foldhash::HashSet<_> = seen.map(|(_, association)| association.id).collect();
            census.associations.retain(|id, _| seen.contains(id));
            for qos in census.qos.values_mut() {
                qos.accounts.retain(|account, _| self.is_privy(account, None));
                qos.users.retain(|user, _| *user == self.caller.user.name);
            }
        }
        census
    }

    fn usage(&self, now: Timestamp) -> UsageView {
        let State { config, accounting, .. } = self.state;
        let rows = accounting.readings(now).filter_map(|(member, account, reading)| {
            let account = account.unwrap_or_default();
            (!config.accounting.private.usage || self.is_privy(account, Some(&member.user))).then(|| UsageRow {
                member: member.clone(),
                lineage: accounting.directory().lineage(account).map(|(name, _)| name.clone()).collect(),
                reset_at: reading.reset_at,
                raw: reading.raw,
                decayed: reading.decayed,
            })
        });
        UsageView { half_life: config.priority.decay_half_life, rows: rows.collect() }
    }
}
