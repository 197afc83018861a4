//! From jobs to the lines of a report.

use std::collections::BTreeMap;

use super::request::{Breakdown, Request};
use crate::commands::accounts::Indents;
use crate::model::accounts::{AssociationKey, Directory, ROOT, admits};
use crate::model::{Job, Name, Timestamp, Tres};
use crate::protocol::accounts::DirectoryView;

/// Resource-seconds, for each resource of the request.
type Figures = Vec<f64>;

pub struct Books<'a> {
    request: &'a Request,
    now: Timestamp,
    breakdown: Breakdown,
    /// By account or wckey, and then by user or QOS.
    used: BTreeMap<Name, BTreeMap<Name, Figures>>,
    /// What eligible jobs waited for.
    wanted_cpu_seconds: f64,
}

#[derive(Clone, Default)]
pub struct Line {
    pub cluster: Name,
    pub account: String,
    pub user: Name,
    pub qos: Name,
    pub wckey: String,
    pub resource: Name,
    pub count: u64,
    pub used: f64,
    /// Idle while jobs waited.
    pub planned: f64,
    /// All that the cluster offered.
    pub reported: f64,
}

/// An account or wckey as it is shown; a user, a QOS or nothing; and their figures.
type Entry = (String, Name, Figures);

/// Slurm files a job that names no wckey under `*`.
pub fn wckey(job: &Job) -> Name {
    job.spec.wckey.clone().unwrap_or("*".into())
}

fn add(sum: &mut Figures, more: &[f64]) {
    sum.resize(more.len(), 0.0);
    sum.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

impl<'a> Books<'a> {
    pub fn new(request: &'a Request, breakdown: Breakdown, now: Timestamp) -> Self {
        Self { request, now, breakdown, used: BTreeMap::new(), wanted_cpu_seconds: 0.0 }
    }

    pub fn enter(&mut self, job: &Job) {
        let waited_until = job.run().map(|run| run.started).or(job.verdict().map(|(at, _)| at)).unwrap_or(self.now);
        let waited = job.eligible.map_or(0.0, |since| self.request.overlap(since, waited_until, self.now));
        self.wanted_cpu_seconds += waited * job.terms.requested.cpus as f64 * job.count() as f64;
        let Some(run) = job.run() else { return };
        let seconds = self.request.seconds_run(job, self.now);
        if seconds <= 0.0 {
            return;
        }
        let figures: Figures =
            self.request.resources.iter().map(|resource| run.tres.get(resource) as f64 * seconds).collect();
        let account = job.terms.account.clone().unwrap_or(ROOT.into());
        let (group, member) = match self.breakdown {
            Breakdown::AccountByQos if !admits(&self.request.users, &job.owner.name) => return,
            Breakdown::AccountByQos => (account, &job.terms.qos),
            Breakdown::UserByWckey | Breakdown::WckeyByUser if !admits(&self.request.accounts, &account) => return,
            Breakdown::UserByWckey | Breakdown::WckeyByUser => (wckey(job), &job.owner.name),
            _ => (account, &job.owner.name),
        };
        add(self.used.entry(group).or_default().entry(member.clone()).or_default(), &figures);
    }

    pub fn lines(&self, view: &DirectoryView, nodes: &[Tres]) -> Vec<Line> {
        let entries = match self.breakdown {
            Breakdown::Utilization => self.whole(),
            Breakdown::AccountByUser => self.tree(&view.directory, &self.request.users),
            Breakdown::AccountByQos => self.tree(&view.directory, &[]),
            Breakdown::WckeyByUser => self.by_wckey(),
            Breakdown::UserByAccount | Breakdown::UserByWckey => self.ranking(&view.directory),
            Breakdown::TopUsers => self.ranking(&view.directory).into_iter().take(self.request.top_count).collect(),
        };
        let seconds = self.request.overlap(self.request.start, self.request.end, self.now);
        let blank = |resource: &Name| {
            let count = nodes.iter().fold(0, |sum, node| node.get(resource).saturating_add(sum));
            Line {
                cluster: view.cluster.clone(),
                resource: resource.clone(),
                count,
                reported: count as f64 * seconds,
                ..Line::default()
            }
        };
        let blanks: Vec<_> = self.request.resources.iter().map(blank).collect();
        let mut lines = Vec::new();
        for (group, member, figures) in entries {
            for (blank, used) in blanks.iter().zip(figures) {
                let wanted = if blank.resource == "cpu" { self.wanted_cpu_seconds } else { 0.0 };
                let planned = wanted.min(blank.reported - used).max(0.0);
                let (group, member, line) = (group.clone(), member.clone(), Line { used, planned, ..blank.clone() });
                lines.push(match self.breakdown {
                    Breakdown::AccountByQos => Line { account: group, qos: member, ..line },
                    Breakdown::UserByWckey | Breakdown::WckeyByUser => Line { wckey: group, user: member, ..line },
                    _ => Line { account: group, user: member, ..line },
                });
            }
        }
        lines
    }

    fn whole(&self) -> Vec<Entry> {
        let mut sum = Figures::new();
        self.used.values().flat_map(BTreeMap::values).for_each(|figures| add(&mut sum, figures));
        vec![(String::new(), Name::default(), sum)]
    }

    /// Each wckey's sum, and then its users.
    fn by_wckey(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (wckey, users) in &self.used {
            if self.request.users.is_empty() {
                let mut sum = Figures::new();
                users.values().for_each(|figures| add(&mut sum, figures));
                entries.push((wckey.to_string(), Name::default(), sum));
            }
            for (user, figures) in users.iter().filter(|(user, _)| admits(&self.request.users, user)) {
                entries.push((wckey.to_string(), user.clone(), figures.clone()));
            }
        }
        entries
    }

    fn is_wanted(&self, directory: &Directory, account: &str) -> bool {
        let wanted = &self.request.accounts;
        // The lines of that report are not accounts, and its jobs have been chosen already.
        self.breakdown == Breakdown::UserByWckey
            || wanted.is_empty()
            || wanted.iter().any(|ancestor| directory.is_within(account, ancestor))
    }

    /// Accounts that no longer exist come last, directly beneath the root.
    fn tree(&self, directory: &Directory, members: &[Name]) -> Vec<Entry> {
        let mut sums = BTreeMap::<&str, Figures>::new();
        for (account, users) in &self.used {
            let above = directory.lineage(account).skip(1).map(|(name, _)| name.as_str());
            let root = (!directory.accounts.contains_key(account)).then_some(ROOT);
            for name in above.chain(root).chain([account.as_str()]) {
                users.values().for_each(|figures| add(sums.entry(name).or_default(), figures));
            }
        }
        let known = directory
            .branches()
            .into_iter()
            .filter(|branch| branch.key.user.is_none())
            .map(|branch| branch.key.account);
        let gone = self.used.keys().filter(|name| !directory.accounts.contains_key(*name)).cloned();
        let (mut entries, mut indents) = (Vec::new(), Indents::default());
        for account in known.chain(gone).filter(|account| self.is_wanted(directory, account)) {
            let parent = directory.accounts.get(&account).map_or(Some(ROOT.into()), |known| known.parent.clone());
            let own = sums.get(account.as_str()).filter(|_| members.is_empty()).map(|sum| (None, sum));
            let users = self.used.get(&account).into_iter().flatten().filter(|(member, _)| admits(members, member));
            for (user, figures) in own.into_iter().chain(users.map(|(user, figures)| (Some(user.clone()), figures))) {
                let key = AssociationKey { account: account.clone(), user, partition: None };
                let shown = if self.request.tree { indents.indent(&key, parent.as_ref()) } else { account.to_string() };
                entries.push((shown, key.user.unwrap_or_default(), figures.clone()));
            }
        }
        entries
    }

    fn ranking(&self, directory: &Directory) -> Vec<Entry> {
        let mut grouped = BTreeMap::<_, (Vec<&str>, Figures)>::new();
        for (account, users) in self.used.iter().filter(|(account, _)| self.is_wanted(directory, account)) {
            for (user, figures) in users.iter().filter(|(user, _)| admits(&self.request.users, user)) {
                let (accounts, sum) = grouped.entry((user, (!self.request.group).then_some(account))).or_default();
                accounts.push(account);
                add(sum, figures);
            }
        }
        let mut entries: Vec<Entry> =
            grouped.into_iter().map(|((user, _), (accounts, sum))| (accounts.join(", "), user.clone(), sum)).collect();
        let first = |(.., figures): &Entry| figures.first().copied().unwrap_or(0.0);
        entries.sort_by(|a, b| first(b).total_cmp(&first(a)));
        entries
    }
}
