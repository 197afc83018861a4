//! The columns of `sacctmgr show`. As in Slurm any column may be asked of any entity, and is blank where it has none.

use std::collections::BTreeSet;

use crate::commands::table::{Cell, Field};
use crate::model::Name;
use crate::model::accounts::*;
use crate::protocol::accounts::DirectoryView;

/// The release of Slurm's protocol that goes with its 24.11.
pub const PROTOCOL: u32 = 10752;

#[derive(Clone)]
pub struct Row<'a> {
    pub view: &'a DirectoryView,
    pub account: Option<&'a Name>,
    pub user: Option<&'a Name>,
    pub branch: Option<&'a Branch>,
    pub qos: Option<(&'a Name, &'a Qos)>,
    /// A resource and its id.
    pub tres: Option<(&'a Name, usize)>,
    pub wckey: Option<&'a Name>,
    /// A remote licence, by `NAME@SERVER`.
    pub resource: Option<(&'a Name, &'a Resource)>,
    /// The account as a tree shows it.
    pub indented: Option<String>,
    /// An account's coordinators, or the accounts that a user coordinates.
    pub coordinators: BTreeSet<&'a Name>,
}

macro_rules! limit_columns {
    ($([$name:literal $(, $alias:literal)*] $header:literal $width:literal $limit:ident $resource:literal,)*) => {
        /// Each way of naming a limit, or one resource of it, in `set` and in `format`.
        pub const LIMIT_NAMES: &[(&[&str], Limit, &str)] = &[$((&[$name $(, $alias)*], Limit::$limit, $resource),)*];

        fn limit_fields<'a>() -> impl Iterator<Item = Field<Row<'a>>> {
            let new = Field::<Row<'a>>::new;
            [$(new($name, |row| row.limit(Limit::$limit, $resource)).aliases(&[$($alias),*]).header($header).width($width),)*].into_iter()
        }
    };
}

limit_columns! {
    ["GrpJobs"] "GrpJobs" 7 GrpJobs "",
    ["GrpJobsAccrue"] "GrpJobsAccrue" 13 GrpAccrue "",
    ["GrpSubmitJobs"] "GrpSubmit" 9 GrpSubmit "",
    ["GrpWall"] "GrpWall" 11 GrpWall "",
    ["GrpTRES"] "GrpTRES" 13 GrpTres "",
    ["GrpTRESMins"] "GrpTRESMins" 13 GrpMinutes "",
    ["GrpTRESRunMins"] "GrpTRESRunMins" 13 GrpRunMinutes "",
    ["GrpCPUs"] "GrpCPUs" 8 GrpTres "cpu",
    ["GrpMemory"] "GrpMem" 7 GrpTres "mem",
    ["GrpNodes"] "GrpNodes" 8 GrpTres "node",
    ["GrpCPUMins"] "GrpCPUMins" 11 GrpMinutes "cpu",
    ["GrpCPURunMins"] "GrpCPURunMins" 13 GrpRunMinutes "cpu",
    ["MaxJobs"] "MaxJobs" 7 MaxJobs "",
    ["MaxJobsPerUser", "MaxJobsPU"] "MaxJobsPU" 9 MaxJobs "",
    ["MaxJobsPerAccount", "MaxJobsPA"] "MaxJobsPA" 9 AccountJobs "",
    ["MaxJobsAccrue"] "MaxJobsAccrue" 13 MaxAccrue "",
    ["MaxJobsAccruePerUser", "MaxJobsAccruePU"] "MaxJobsAccruePU" 15 MaxAccrue "",
    ["MaxJobsAccruePerAccount", "MaxJobsAccruePA"] "MaxJobsAccruePA" 15 AccountAccrue "",
    ["MaxSubmitJobs"] "MaxSubmit" 9 MaxSubmit "",
    ["MaxSubmitJobsPerUser", "MaxSubmitJobsPU", "MaxSubmitPU"] "MaxSubmitPU" 11 MaxSubmit "",
    ["MaxSubmitJobsPerAccount", "MaxSubmitJobsPA", "MaxSubmitPA"] "MaxSubmitPA" 11 AccountSubmit "",
    ["MaxWallDurationPerJob"] "MaxWall" 11 MaxWall "",
    ["MaxTRESPerJob", "MaxTRESPJ"] "MaxTRES" 13 MaxTres "",
    ["MaxTRESPerNode", "MaxTRESPN"] "MaxTRESPerNode" 14 MaxPerNode "",
    ["MaxTRESMinsPerJob", "MaxTRESMinsPJ"] "MaxTRESMins" 13 MaxMinutes "",
    ["MaxTRESPerUser", "MaxTRESPU"] "MaxTRESPU" 13 UserTres "",
    ["MaxTRESPerAccount", "MaxTRESPA"] "MaxTRESPA" 13 AccountTres "",
    ["MaxTRESRunMinsPerUser", "MaxTRESRunMinsPU"] "MaxTRESRunMinsPU" 22 UserRunMinutes "",
    ["MaxTRESRunMinsPerAccount", "MaxTRESRunMinsPA"] "MaxTRESRunMinsPA" 22 AccountRunMinutes "",
    ["MaxCPUsPerJob"] "MaxCPUs" 8 MaxTres "cpu",
    ["MaxNodesPerJob"] "MaxNodes" 8 MaxTres "node",
    ["MaxCPUMinsPerJob"] "MaxCPUMins" 11 MaxMinutes "cpu",
    ["MaxCPUsPerUser", "MaxCPUsPU"] "MaxCPUsPU" 9 UserTres "cpu",
    ["MaxNodesPerUser", "MaxNodesPU"] "MaxNodesPU" 10 UserTres "node",
    ["MinTRESPerJob"] "MinTRES" 13 MinTres "",
    ["MinCPUsPerJob"] "MinCPUs" 8 MinTres "cpu",
    ["MinPrioThreshold"] "MinPrioThres" 12 MinPriority "",
}

pub fn fields<'a>(tree: bool) -> Vec<Field<Row<'a>>> {
    let new = Field::<Row<'a>>::new;
    let account = new("Account", |row| row.indented.as_ref().map_or(row.account.into(), Cell::from));
    let own = [
        account.aliases(&["Acct"]).width(if tree { -20 } else { 10 }),
        new("AdminLevel", |row| row.person().map(|person| person.level.name()).into()).header("Admin").width(9),
        new("Cluster", |row| (&row.view.cluster).into()),
        new("Coordinators", |row| join(&row.coordinators).into()).header("Coord Accounts").width(20),
        new("Comment", |row| row.rules().map(|rules| &rules.comment).into()).width(20),
        new("ControlHost", |row| (&row.view.controller.0).into()).width(15),
        new("ControlPort", |row| u32::from(row.view.controller.1).into()).width(12),
        new("DefaultAccount", |row| row.person().and_then(|it| it.default_account.as_ref()).into()).header("Def Acct"),
        new("DefaultQOS", |row| row.rules().and_then(|it| it.default_qos.as_ref()).into()).header("Def QOS").width(9),
        new("DefaultWCKey", |row| row.person().and_then(|it| it.default_wckey.as_ref()).into()).header("Def WCKey"),
        new("Description", Row::description).header("Descr").width(20),
        new("Fairshare", Row::share).aliases(&["Shares"]).header("Share").width(9),
        new("Flags", |row| {
            let of_resource = row.resource.map_or("None", |(_, it)| if it.is_absolute { "Absolute" } else { "" });
            row.qos.map_or(of_resource.into(), |(_, qos)| join(qos.flags.iter().map(|flag| flag.name())).into())
        })
        .width(20),
        new("GraceTime", |row| row.of_qos(|qos| Some(Cell::Long(qos.grace_time)))),
        new("ID", Row::id).width(6),
        new("LimitFactor", |row| row.of_qos(|qos| Some(Cell::Real(qos.limit_factor?, 6)))).width(11),
        new("Lineage", |row| row.branch.map(|branch| row.view.directory.path_of(&branch.key)).into()).width(-20),
        new("Name", |row| {
            let of_resource = row.resource.and_then(|(name, _)| name.split('@').next());
            let named = row.qos.map(|(name, _)| name).or(row.wckey).map(Name::as_str).or(of_resource);
            named.or_else(|| Some(row.tres?.0.split_once('/')?.1)).into()
        }),
        new("Organization", |row| row.details().map(|account| &account.organization).into()).header("Org").width(20),
        new("Partition", |row| row.branch.and_then(|branch| branch.key.partition.as_ref()).into()),
        new("ParentName", |row| row.details().filter(|_| row.user.is_none()).and_then(|it| it.parent.as_ref()).into()),
        new("ParentID", |row| row.branch.map(|branch| row.parent_id(&branch.key)).into()).width(8),
        new("Priority", |row| row.qos.map(|(_, qos)| qos.priority).or_else(|| row.rules()?.priority).into()),
        new("Preempt", |row| row.of_qos(|qos| Some(join(&qos.preempts).into()))),
        new("PreemptExemptTime", |row| row.of_qos(|qos| qos.exempt_time.map(Cell::Long))).width(19),
        new("PreemptMode", |row| row.of_qos(|it| Some(preempt_mode_name(it.preempt_mode, it.preempts_within).into())))
            .width(11),
        new("QOSLevel", |row| row.rules().map(|rules| qos_list(&rules.qos)).into()).header("QOS").width(20),
        new("RPC", |_| PROTOCOL.into()).width(5),
        new("Type", |row| row.resource.map(|_| "License").or_else(|| row.tres?.0.split('/').next()).into()).width(8),
        new("User", |row| row.user.into()),
        new("UsageFactor", |row| row.of_qos(|qos| Some(Cell::Real(qos.usage_factor, 6)))).width(11),
        new("UsageThreshold", |row| row.of_qos(|qos| Some(Cell::Real(qos.usage_threshold?, 6)))).header("UsageThres"),
        new("WCKeys", |row| row.wckey.into()).header("WCKey"),
        new("Server", |row| row.resource.and_then(|(name, _)| Some(name.split_once('@')?.1)).into()),
        new("ServerType", |row| row.resource.map(|(_, it)| &it.server_type).into()),
        new("Count", |row| row.resource.map(|(_, it)| it.count).into()).width(6),
        new("LastConsumed", |row| row.resource.map(|(_, it)| it.last_consumed).into()).width(12),
        new("Allocated", |row| row.resource.map(|(_, it)| it.allowed.unwrap_or(0)).into()).width(9),
        new("Allowed", |row| row.resource.and_then(|(_, it)| it.allowed).into()).width(8),
        Field::fixed("Federation", ""),
        Field::fixed("Features", "").width(20),
        Field::fixed("FedState", "").width(12),
    ];
    own.into_iter().chain(limit_fields()).collect()
}

pub fn qos_list(choice: &QosChoice) -> String {
    match choice {
        QosChoice::Only(names) => join(names),
        QosChoice::Inherited { added, removed } => {
            join(added.iter().map(|name| format!("+{name}")).chain(removed.iter().map(|name| format!("-{name}"))))
        }
    }
}

impl<'a> Row<'a> {
    pub fn blank(view: &'a DirectoryView) -> Self {
        Self {
            view,
            account: None,
            user: None,
            branch: None,
            qos: None,
            tres: None,
            wckey: None,
            resource: None,
            indented: None,
            coordinators: BTreeSet::new(),
        }
    }

    pub fn with(self, branch: &'a Branch) -> Self {
        Self { account: Some(&branch.key.account), user: branch.key.user.as_ref(), branch: Some(branch), ..self }
    }

    fn rules(&self) -> Option<&Association> {
        self.branch.map(|branch| &branch.rules)
    }

    pub fn person(&self) -> Option<&Person> {
        self.view.directory.users.get(self.user?)
    }

    pub fn details(&self) -> Option<&Account> {
        self.view.directory.accounts.get(self.account?)
    }

    fn of_qos(&self, cell: impl Fn(&Qos) -> Option<Cell<'static>>) -> Cell<'static> {
        self.qos.and_then(|(_, qos)| cell(qos)).into()
    }

    fn description(&self) -> Cell<'_> {
        let of_resource = self.resource.map(|(_, resource)| &resource.description);
        self.qos.map(|(_, qos)| &qos.description).or(of_resource).or_else(|| Some(&self.details()?.description)).into()
    }

    fn share(&self) -> Cell<'_> {
        match self.rules().map(|rules| rules.share) {
            Some(Share::Count(count)) => count.into(),
            other => other.map(|share| share.to_string()).into(),
        }
    }

    fn id(&self) -> Cell<'_> {
        let id = self.qos.map(|(_, qos)| qos.id).or_else(|| Some(self.rules()?.id));
        self.tres.map_or(id.into(), |(_, id)| id.into())
    }

    fn parent_id(&self, key: &AssociationKey) -> u32 {
        let directory = &self.view.directory;
        let parent = directory.lineage(&key.account).nth(usize::from(key.user.is_none()));
        parent
            .and_then(|(name, _)| directory.associations.get(&AssociationKey::of_account(name)))
            .map_or(0, |parent| parent.id)
    }

    fn limit(&self, limit: Limit, resource: &str) -> Cell<'static> {
        let Some(limits) = self.qos.map(|(_, qos)| &qos.limits).or_else(|| Some(&self.rules()?.limits)) else {
            return Cell::BLANK;
        };
        match limit.measure() {
            Measure::Wall => {
                limits.get(limit, "").map(|minutes| Cell::Long((minutes as i64).saturating_mul(60))).into()
            }
            measure if measure.is_by_resource() && resource.is_empty() => limits.format(limit).into(),
            _ => limits.get(limit, resource).into(),
        }
    }
}
