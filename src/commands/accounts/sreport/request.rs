//! What an `sreport` command line asks for.

use std::collections::BTreeSet;
use std::num::NonZeroU64;

use anyhow::{Context, bail};
use jiff::tz::TimeZone;

use crate::commands::accounts::words::{self, Pair};
use crate::model::edits::JobFilter;
use crate::model::text::{hostlist, job_ref, moment};
use crate::model::{Failure, Job, Name, Seconds, Timestamp};
use crate::protocol::accounts::DirectoryView;

const HOUR: Seconds = 3600;

pub struct Request {
    pub kind: Kind,
    pub start: Timestamp,
    pub end: Timestamp,
    pub unit: Unit,
    pub resources: Vec<Name>,
    /// The resources were chosen, and so get a column of their own.
    pub names_resources: bool,
    pub accounts: Vec<Name>,
    pub users: Vec<Name>,
    /// The conditions that the controller applies.
    pub filter: JobFilter,
    pub format: Vec<String>,
    pub tree: bool,
    pub group: bool,
    pub top_count: usize,
    pub clusters: Vec<Name>,
    pub sizes: SizeOptions,
}

#[derive(Default)]
pub struct SizeOptions {
    pub grouping: Grouping,
    pub partitions: Vec<Name>,
    /// `FlatView`: each account stands for its own jobs alone.
    pub flat: bool,
    /// `AcctAsParent`: the lines are those of the accounts just beneath the named ones.
    pub children: bool,
    pub counts_jobs: bool,
}

pub enum Grouping {
    Individual,
    /// The fewest CPUs of each column after the first.
    From(BTreeSet<NonZeroU64>),
}

impl Default for Grouping {
    fn default() -> Self {
        Self::From([50, 250, 500, 1000].into_iter().filter_map(NonZeroU64::new).collect())
    }
}

impl Grouping {
    fn parse(text: &str) -> anyhow::Result<Self> {
        if text.eq_ignore_ascii_case("individual") {
            return Ok(Self::Individual);
        }
        let starts = text.split(',').map(|start| start.trim().parse().ok()).collect::<Option<_>>();
        starts.map(Self::From).context("Grouping is `individual`, or numbers of CPUs above zero, as in 50,250")
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Usage(Breakdown),
    JobSizes(SizesBy),
    Reservations,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SizesBy {
    Account,
    AccountAndWckey,
    Wckey,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Breakdown {
    Utilization,
    AccountByUser,
    UserByAccount,
    TopUsers,
    AccountByQos,
    UserByWckey,
    WckeyByUser,
}

#[derive(Clone, Copy)]
pub struct Unit {
    /// Its name and its length. `None` for percent alone.
    pub time: Option<(&'static str, f64)>,
    pub percent: bool,
}

const CLUSTER_REPORTS: &[(&str, Kind)] = &[
    ("AccountUtilizationByUser", Kind::Usage(Breakdown::AccountByUser)),
    ("Utilization", Kind::Usage(Breakdown::Utilization)),
    ("UserUtilizationByAccount", Kind::Usage(Breakdown::UserByAccount)),
    ("AccountUtilizationByQOS", Kind::Usage(Breakdown::AccountByQos)),
    ("UserUtilizationByWckey", Kind::Usage(Breakdown::UserByWckey)),
    ("WCKeyUtilizationByUser", Kind::Usage(Breakdown::WckeyByUser)),
];
const JOB_REPORTS: &[(&str, Kind)] = &[
    ("SizesByAccount", Kind::JobSizes(SizesBy::Account)),
    ("SizesByAccountAndWckey", Kind::JobSizes(SizesBy::AccountAndWckey)),
    ("SizesByWckey", Kind::JobSizes(SizesBy::Wckey)),
];
const FAMILIES: &[(&str, &[(&str, Kind)])] = &[
    ("cluster", CLUSTER_REPORTS),
    ("user", &[("TopUsage", Kind::Usage(Breakdown::TopUsers))]),
    ("job", JOB_REPORTS),
    ("reservation", &[("Utilization", Kind::Reservations)]),
];

const UNITS: &[(&str, Unit)] = &[
    ("Seconds", Unit { time: Some(("Seconds", 1.0)), percent: false }),
    ("Minutes", Unit { time: Some(("Minutes", 60.0)), percent: false }),
    ("Hours", Unit { time: Some(("Hours", 3600.0)), percent: false }),
    ("Percent", Unit { time: None, percent: true }),
    ("SecPer", Unit { time: Some(("Seconds", 1.0)), percent: true }),
    ("MinPer", Unit { time: Some(("Minutes", 60.0)), percent: true }),
    ("HourPer", Unit { time: Some(("Hours", 3600.0)), percent: true }),
];

#[derive(Clone, Copy)]
enum Key {
    Start,
    End,
    Accounts,
    Users,
    Format,
    Tree,
    TopCount,
    Group,
    Clusters,
    AllClusters,
    Grouping,
    Partitions,
    FlatView,
    AcctAsParent,
    PrintJobCount,
    Wckeys,
    Qos,
    Nodes,
    Jobs,
    Gid,
    Names,
}

const KEYS: &[(&str, Key)] = &[
    ("Start", Key::Start),
    ("End", Key::End),
    ("Accounts", Key::Accounts),
    ("Users", Key::Users),
    ("Format", Key::Format),
    ("Tree", Key::Tree),
    ("TopCount", Key::TopCount),
    ("Group", Key::Group),
    ("Clusters", Key::Clusters),
    ("All_Clusters", Key::AllClusters),
    ("Wckeys", Key::Wckeys),
    ("QOS", Key::Qos),
];

const SIZE_KEYS: &[(&str, Key)] = &[
    ("Grouping", Key::Grouping),
    ("Partitions", Key::Partitions),
    ("FlatView", Key::FlatView),
    ("AcctAsParent", Key::AcctAsParent),
    ("PrintJobCount", Key::PrintJobCount),
    ("Nodes", Key::Nodes),
    ("Jobs", Key::Jobs),
    ("GID", Key::Gid),
];

const RESERVATION_KEYS: &[(&str, Key)] = &[("Names", Key::Names), ("Nodes", Key::Nodes)];

impl Unit {
    pub fn parse(word: &str) -> Result<Self, Failure> {
        words::choose(UNITS, word, "unit")
    }
}

impl Request {
    pub fn parse(words: &[String], unit: Unit, resources: Option<&str>, now: Timestamp) -> anyhow::Result<Self> {
        let mut words = words.iter().map(String::as_str);
        let family = words::choose(FAMILIES, words.next().unwrap_or_default(), "kind of report")?;
        let kind = words::choose(family, words.next().unwrap_or_default(), "report")?;
        let today = moment::parse_past("00:00", now)?;
        let mut request = Self {
            kind,
            start: moment::parse_past("00:00", today - 1)?,
            end: today,
            unit,
            names_resources: resources.is_some(),
            resources: words::lower_names(resources.unwrap_or("cpu")),
            accounts: Vec::new(),
            users: Vec::new(),
            filter: JobFilter::default(),
            format: Vec::new(),
            tree: false,
            group: false,
            top_count: 10,
            clusters: Vec::new(),
            sizes: SizeOptions::default(),
        };
        let own_keys = match kind {
            Kind::JobSizes(_) => SIZE_KEYS,
            Kind::Reservations => RESERVATION_KEYS,
            Kind::Usage(_) => &[],
        };
        let keys = [KEYS, own_keys].concat();
        for word in words {
            let (key, value) = Pair::of(word).map_or((word, ""), |pair| (pair.key, pair.value));
            request.set(words::choose(&keys, key, "option")?, value, now)?;
        }
        request.start = nearest_hour(request.start);
        request.end = nearest_hour(request.end).max(request.start + HOUR);
        Ok(request)
    }

    fn set(&mut self, key: Key, value: &str, now: Timestamp) -> anyhow::Result<()> {
        match key {
            Key::Start => self.start = moment::parse_past(value, now)?,
            Key::End => self.end = moment::parse_past(value, now)?,
            Key::Accounts => self.accounts.extend(words::lower_names(value)),
            Key::Users => self.users.extend(words::names(value)),
            Key::Format => self.format.extend(value.split(',').map(String::from)),
            Key::TopCount => self.top_count = value.parse().context("TopCount is a whole number")?,
            Key::Tree => self.tree = true,
            Key::Group => self.group = true,
            Key::Clusters => self.clusters.extend(words::names(value)),
            Key::AllClusters => {}
            Key::Grouping => self.sizes.grouping = Grouping::parse(value)?,
            Key::Partitions => self.sizes.partitions.extend(words::names(value)),
            Key::FlatView => self.sizes.flat = true,
            Key::AcctAsParent => self.sizes.children = true,
            Key::PrintJobCount => self.sizes.counts_jobs = true,
            Key::Wckeys => self.filter.wckeys.extend(words::names(value)),
            Key::Qos => self.filter.qos.extend(words::lower_names(value)),
            Key::Nodes => self.filter.nodes.extend(hostlist::expand(value)?),
            Key::Jobs => self.filter.jobs.extend(job_ref::parse_list(value)?.into_iter().map(|(job, _)| job)),
            Key::Gid => self.filter.groups.extend(words::names(value)),
            Key::Names => self.filter.reservations.extend(words::names(value)),
        }
        Ok(())
    }

    /// How much of the span lies in the period, and in the past.
    pub fn overlap(&self, from: Timestamp, to: Timestamp, now: Timestamp) -> f64 {
        (to.min(self.end).min(now) - from.max(self.start)).max(0) as f64
    }

    /// In the period. The record does not say when the job was suspended, so that time is spread over its run.
    pub fn seconds_run(&self, job: &Job, now: Timestamp) -> f64 {
        let Some(run) = job.run() else { return 0.0 };
        let ended = job.verdict().map_or(now, |(at, _)| at);
        self.overlap(run.started, ended, now) * run.elapsed(ended) as f64 / (ended - run.started).max(1) as f64
    }

    /// Spells out `ALL`, and refuses what the cluster does not track.
    pub fn settle_resources(&mut self, view: &DirectoryView) -> anyhow::Result<()> {
        if self.resources == ["all"] {
            self.resources = view.resources.iter().filter(|name| *name != "node").cloned().collect();
        }
        match self.resources.iter().find(|name| !view.resources.contains(name)) {
            Some(name) => bail!("no TRES known by type {name}; the choices are: {}", view.resources.join(", ")),
            None if self.resources.is_empty() => bail!("-T names no resource"),
            None if matches!(self.kind, Kind::JobSizes(_)) && self.resources.len() > 1 => {
                bail!("a job report takes one resource in -T")
            }
            None => Ok(()),
        }
    }
}

/// By the local clock, which in some zones is not a whole number of hours from UTC.
fn nearest_hour(at: Timestamp) -> Timestamp {
    let at = at + HOUR / 2;
    let local = jiff::Timestamp::from_second(at.0).map(|at| TimeZone::system().to_datetime(at));
    local.map_or(at, |local| at - (i64::from(local.minute()) * 60 + i64::from(local.second())))
}
