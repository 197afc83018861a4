//! `scontrol show assoc_mgr`: each limit of every association and QOS, beside what counts against it now.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use super::Session;
use super::show::print_lines;
use super::words::{self, Setting, Vocabulary, complaint};
use crate::commands::accounts::{ask, raw_share};
use crate::commands::inspect::cells::NULL;
use crate::commands::inspect::options;
use crate::commands::{cli, host};
use crate::model::Name;
use crate::model::accounts::*;
use crate::protocol::accounts::{AccountsQuery, Census, DirectoryView, Occupancy, QosOccupancy, ShareRow, SharesView};

#[derive(Default)]
struct Wanted {
    accounts: Vec<Name>,
    flags: Vec<Name>,
    qos: Vec<Name>,
    users: Vec<Name>,
}

const CONDITIONS: &Vocabulary<fn(&mut Wanted) -> &mut Vec<Name>> = &[
    ("accounts", |wanted| &mut wanted.accounts),
    ("flags", |wanted| &mut wanted.flags),
    ("qos", |wanted| &mut wanted.qos),
    ("users", |wanted| &mut wanted.users),
];

impl Wanted {
    fn read(words: &[String]) -> anyhow::Result<Self> {
        let mut wanted = Self::default();
        for Setting { key, value, .. } in Setting::parse_all(words) {
            let refuse = |hint| complaint(format!("invalid entity: {key}={value} for keyword:show assoc_mgr"), hint);
            let (name, list) = words::find(CONDITIONS, key).map_err(refuse)?;
            let value = if *name == "users" { value.into() } else { value.to_lowercase() };
            list(&mut wanted).extend(options::names(&value));
        }
        wanted.users = wanted.users.into_iter().map(|name| name.parse().map_or(name, host::user_name)).collect();
        match wanted.flags.iter().find(|flag| !words::starts_any(flag, "users associations qos")) {
            Some(flag) => Err(complaint(format!("invalid flag '{flag}'"), "choose from users, assoc and qos")),
            None => Ok(wanted),
        }
    }

    fn has_section(&self, name: &str) -> bool {
        self.flags.is_empty() || self.flags.iter().any(|flag| words::starts_any(flag, name))
    }
}

pub fn show(session: &mut Session, conditions: &[String]) -> anyhow::Result<ExitCode> {
    let wanted = Wanted::read(conditions)?;
    anyhow::ensure!(session.notation.is_none(), "assoc_mgr is shown only as text; `sacctmgr --json` has the limits");
    let view: DirectoryView = ask(&mut session.client, AccountsQuery::Directory)?;
    let shares: SharesView = ask(&mut session.client, AccountsQuery::Shares)?;
    let census: Census = ask(&mut session.client, AccountsQuery::Census)?;
    let page = Page { view: &view, census: &census, wanted: &wanted };
    let sections = [
        ("users", "User Records", "users", page.users()),
        ("associations", "Association Records", "associations", page.associations(&shares)),
        ("qos", "QOS Records", "QOS", page.all_qos()),
    ];
    let (gap, separator) = if session.form.one_line { (None, " ") } else { (Some(String::new()), "\n    ") };
    let mut lines = vec!["Current Association Manager state".to_owned()];
    for (_, heading, plural, records) in sections.into_iter().filter(|(name, ..)| wanted.has_section(name)) {
        let heading =
            if records.is_empty() { format!("No {plural} currently cached in Slurm.") } else { heading.into() };
        lines.extend([gap.clone(), Some(heading), gap.clone()].into_iter().flatten());
        let joined = |record: Record| Vec::from_iter(record.iter().map(|line| cli::printable(line))).join(separator);
        lines.extend(records.into_iter().map(joined));
    }
    print_lines(lines)
}

/// Its lines.
type Record = Vec<String>;

struct Page<'a> {
    view: &'a DirectoryView,
    census: &'a Census,
    wanted: &'a Wanted,
}

impl Page<'_> {
    fn users(&self) -> Vec<Record> {
        let users = self.view.directory.users.iter().filter(|(name, _)| admits(&self.wanted.users, name));
        let record = |(name, person): (&Name, &Person)| {
            let (account, key) = (person.default_account.as_deref(), person.default_wckey.as_deref());
            let (account, key, level) = (account.unwrap_or(NULL), key.unwrap_or(NULL), person.level.name());
            vec![format!("UserName={} DefAccount={account} DefWckey={key} AdminLevel={level}", with_uid(name))]
        };
        users.map(record).collect()
    }

    /// With the account above each user that is named, since its limits bind that user too.
    fn associations(&self, shares: &SharesView) -> Vec<Record> {
        let branches = self.view.directory.branches();
        let rows: BTreeMap<_, _> = shares.rows.iter().map(|row| (&row.key, row)).collect();
        let mut level_shares = BTreeMap::<Option<usize>, u64>::new();
        for branch in &branches {
            let count = if let Share::Count(count) = branch.rules.share { count } else { 0 };
            *level_shares.entry(branch.parent).or_default() += u64::from(count);
        }
        let is_wanted = |branch: &&Branch| {
            admits(&self.wanted.accounts, &branch.key.account)
                && branch.key.user.as_ref().is_none_or(|user| admits(&self.wanted.users, user))
        };
        let record = |branch: &Branch| {
            let parent = branch.parent.map(|parent| &branches[parent]);
            Some(self.association(branch, parent, rows.get(&branch.key)?, level_shares[&branch.parent]))
        };
        branches.iter().filter(is_wanted).filter_map(record).collect()
    }

    fn association(&self, branch: &Branch, parent: Option<&Branch>, row: &ShareRow, level_shares: u64) -> Record {
        let (Branch { key, rules, .. }, directory, standing) = (branch, &self.view.directory, &row.standing);
        let idle = Occupancy::default();
        let occupancy = self.census.associations.get(&rules.id).unwrap_or(&idle);
        let bounds = Bounds { limits: &rules.limits, occupancy, used: &row.used, resources: &self.view.resources };
        let (user, partition) = (key.user.as_ref().map(with_uid).unwrap_or_default(), key.partition.as_deref());
        let parent = parent.filter(|_| key.user.is_none()).map(|it| format!("{}({})", it.key.account, it.rules.id));
        let default = key.user.as_ref().and_then(|user| directory.users.get(user)?.default_account.as_ref());
        let mut lines = vec![
            format!(
                "ClusterName={} Account={} UserName={user} Partition={} Priority={} ID={}",
                self.view.cluster,
                key.account,
                partition.unwrap_or(""),
                rules.priority.unwrap_or(0),
                rules.id
            ),
            format!(
                "SharesRaw/Norm/Level/Factor={}/{:.2}/{level_shares}/{:.2}",
                raw_share(rules.share),
                standing.norm_shares,
                standing.factor.unwrap_or(0.0)
            ),
            format!(
                "UsageRaw/Norm/Efctv={:.2}/{:.2}/{:.2}",
                standing.usage, standing.norm_usage, standing.effective_usage
            ),
            format!(
                "ParentAccount={} Lineage={} DefAssoc={}",
                parent.unwrap_or_default(),
                directory.path_of(key),
                if default == Some(&key.account) { "Yes" } else { "No" }
            ),
            bounds.counted(&[("GrpJobs", Limit::GrpJobs), ("GrpJobsAccrue", Limit::GrpAccrue)]),
            bounds.counted(&[("GrpSubmitJobs", Limit::GrpSubmit), ("GrpWall", Limit::GrpWall)]),
        ];
        lines.extend(GROUP_RESOURCES.map(|limit| bounds.counted(&[limit])));
        let of_jobs =
            [("MaxJobs", Limit::MaxJobs), ("MaxJobsAccrue", Limit::MaxAccrue), ("MaxSubmitJobs", Limit::MaxSubmit)];
        let if_set = |(key, limit)| match rules.limits.get(limit, "") {
            Some(_) => bounds.counted(&[(key, limit)]),
            None => format!("{key}="),
        };
        lines.push(format!("{} {}", of_jobs.map(if_set).join(" "), bounds.plain(("MaxWallPJ", Limit::MaxWall))));
        lines.extend(OF_EACH_JOB.map(|limit| bounds.plain(limit)));
        lines.push(format!("Comment={}", if rules.comment.is_empty() { NULL } else { &rules.comment }));
        lines
    }

    fn all_qos(&self) -> Vec<Record> {
        let mut chosen: Vec<_> =
            self.view.directory.qos.iter().filter(|(name, _)| admits(&self.wanted.qos, name)).collect();
        chosen.sort_by_key(|(_, qos)| qos.id);
        chosen.into_iter().filter_map(|(name, qos)| Some(self.qos(name, qos, self.census.qos.get(name)?))).collect()
    }

    fn qos(&self, name: &Name, qos: &Qos, QosOccupancy { used, all, accounts, users }: &QosOccupancy) -> Record {
        use Limit::*;
        let of = |occupancy| Bounds { limits: &qos.limits, occupancy, used, resources: &self.view.resources };
        let of_group =
            [("GrpJobs", GrpJobs), ("GrpJobsAccrue", GrpAccrue), ("GrpSubmitJobs", GrpSubmit), ("GrpWall", GrpWall)];
        let mut lines = vec![
            format!("QOS={name}({})", qos.id),
            format!("UsageRaw={:.6}", used.billed()),
            of(all).counted(&of_group),
        ];
        lines.extend(GROUP_RESOURCES.map(|limit| of(all).counted(&[limit])));
        let of_each_job = [("MaxWallPJ", MaxWall)].into_iter().chain(OF_EACH_JOB).chain([("MinTRESPJ", MinTres)]);
        lines.extend(of_each_job.map(|limit| of(all).plain(limit)));
        let mode = qos.preempt_mode.map_or("OFF".into(), |_| preempt_mode_name(qos.preempt_mode, qos.preempts_within));
        lines.extend([format!("PreemptMode={}", mode.to_uppercase()), format!("Priority={}", qos.priority)]);

        let by_account = [AccountJobs, AccountAccrue, AccountSubmit, AccountTres, AccountRunMinutes];
        let by_user = [MaxJobs, MaxAccrue, MaxSubmit, UserTres, UserRunMinutes];
        let parts = [
            ("Account", "PA", by_account, accounts, &self.wanted.accounts),
            ("User", "PU", by_user, users, &self.wanted.users),
        ];
        for (kind, suffix, limits, holders, wanted) in parts {
            lines.push(format!("{kind} Limits"));
            let holders: Vec<_> = holders.iter().filter(|(name, _)| admits(wanted, name)).collect();
            lines.extend(holders.is_empty().then(|| format!("    No {kind}s")));
            let keys =
                ["Jobs", "JobsAccrue", "SubmitJobs", "TRES", "TRESRunMins"].map(|key| format!("Max{key}{suffix}"));
            let pairs: Vec<_> = keys.iter().map(String::as_str).zip(limits).collect();
            for (name, occupancy) in holders {
                lines.push(format!("  {}", if kind == "User" { with_uid(name) } else { name.to_string() }));
                lines.extend(
                    [&pairs[..3], &pairs[3..4], &pairs[4..]].map(|line| format!("    {}", of(occupancy).counted(line))),
                );
            }
        }
        lines
    }
}

const GROUP_RESOURCES: [(&str, Limit); 3] =
    [("GrpTRES", Limit::GrpTres), ("GrpTRESMins", Limit::GrpMinutes), ("GrpTRESRunMins", Limit::GrpRunMinutes)];
const OF_EACH_JOB: [(&str, Limit); 4] = [
    ("MaxTRESPJ", Limit::MaxTres),
    ("MaxTRESPN", Limit::MaxPerNode),
    ("MaxTRESMinsPJ", Limit::MaxMinutes),
    ("MinPrioThresh", Limit::MinPriority),
];

/// Limits, and the jobs that count against them.
struct Bounds<'a> {
    limits: &'a Limits,
    occupancy: &'a Occupancy,
    used: &'a Amounts,
    resources: &'a [Name],
}

impl Bounds<'_> {
    /// `KEY=LIMIT(COUNT)`, with `N` for no limit.
    fn counted(&self, keys: &[(&str, Limit)]) -> String {
        let one = |limit: Limit, resource: &str| {
            let most = self.limits.get(limit, resource).map_or("N".into(), |most| most.to_string());
            format!("{most}({})", self.count(limit.measure(), resource))
        };
        let pair = |&(key, limit): &(&str, Limit)| {
            if !limit.measure().is_by_resource() {
                return format!("{key}={}", one(limit, ""));
            }
            let known: BTreeSet<_> = self.resources.iter().collect();
            let others = self.limits.of(limit).map(|bound| &bound.resource).filter(|name| !known.contains(name));
            format!(
                "{key}={}",
                join(self.resources.iter().chain(others).map(|name| format!("{name}={}", one(limit, name))))
            )
        };
        Vec::from_iter(keys.iter().map(pair)).join(" ")
    }

    fn count(&self, measure: Measure, resource: &str) -> String {
        let minutes = |amounts: &Amounts| ((amounts.get(resource).counted / 60.0) as u64).to_string();
        match measure {
            Measure::Running => self.occupancy.running.to_string(),
            Measure::Submitted => self.occupancy.submitted.to_string(),
            Measure::Accruing => self.occupancy.accruing.to_string(),
            Measure::Wall => format!("{:.2}", self.used.get(WALL).counted / 60.0),
            Measure::Minutes => minutes(self.used),
            Measure::RunMinutes => minutes(&self.occupancy.promised),
            _ => self.occupancy.held.get(resource).copied().unwrap_or(0).to_string(),
        }
    }

    /// For a limit on each job by itself.
    fn plain(&self, (key, limit): (&str, Limit)) -> String {
        let one = |Bound { resource, value, .. }: &Bound| match resource.as_str() {
            "" => value.to_string(),
            _ => format!("{resource}={value}"),
        };
        format!("{key}={}", join(self.limits.of(limit).map(one)))
    }
}

fn with_uid(name: &Name) -> String {
    format!("{name}({})", host::user(name).map_or(u32::MAX - 1, |user| user.uid.as_raw()))
}
