//! `sacctmgr show`: which rows, under which columns.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::columns::{self, Row};
use super::grammar::{Listing, Subject, Switch};
use crate::commands::accounts::Indents;
use crate::commands::table::{self, Notation, Report, Style};
use crate::model::Name;
use crate::model::accounts::*;
use crate::protocol::accounts::DirectoryView;

const ASSOCIATION: &str = "Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,MaxJobs,MaxTRES,MaxTRESPerNode,\
    MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,GrpTRESRunMins";
const WITH_ACCOUNT: &str = "Cluster,ParentName,User,Share,Priority,GrpJobs,GrpNodes,GrpCPUs,GrpMem,GrpSubmit,GrpWall,\
    GrpCPUMins,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS";
const WITH_USER: &str =
    "Cluster,Account,Partition,Share,Priority,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS";
const QOS: &str = "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags%40,UsageThres,UsageFactor,GrpTRES,\
    GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpSubmit,GrpWall,MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall,MaxTRESPU,MaxJobsPU,\
    MaxSubmitPU,MaxTRESPA,MaxTRESRunMinsPA,MaxTRESRunMinsPU,MaxJobsPA,MaxSubmitPA,MinTRES";
const CLUSTER: &str = "Cluster,ControlHost,ControlPort,RPC,Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,MaxWall,QOS,DefaultQOS";

/// Slurm numbers the resources that a site adds from here.
const FIRST_ADDED_TRES: usize = 1001;

pub fn print(listing: &Listing, view: &DirectoryView, style: Style, notation: Option<Notation>) -> anyhow::Result<()> {
    if let Some(notation) = notation {
        return Ok(notation.print(document(listing, view)?)?);
    }
    if listing.subject == Subject::RunawayJobs {
        return Ok(table::print(&format!("Runaway Jobs: No runaway jobs found on cluster {}\n", view.cluster))?);
    }
    let format = if listing.format.is_empty() { default_format(listing) } else { listing.format.join(",") };
    with_rows(listing, view, |rows| {
        Ok(Report::new(&columns::fields(listing.has(Switch::Tree)), &format, style)?.print(rows)?)
    })
}

pub fn document(listing: &Listing, view: &DirectoryView) -> std::io::Result<serde_json::Value> {
    with_rows(listing, view, |rows| super::json::document(listing, &rows))
}

fn with_rows<T>(listing: &Listing, view: &DirectoryView, take: impl FnOnce(Vec<Row>) -> T) -> T {
    let branches = branches(listing, &view.directory);
    let rows = match listing.subject {
        _ if !admits(&listing.selection.clusters, &view.cluster) => Vec::new(),
        Subject::Entity(Entity::Account) => accounts(listing, view, &branches),
        Subject::Entity(Entity::User | Entity::Coordinator) => users(listing, view, &branches),
        Subject::Entity(Entity::Qos) => qos(listing, view),
        Subject::Entity(Entity::Cluster) => vec![Row { branch: branches.first(), ..Row::blank(view) }],
        Subject::Entity(Entity::Resource) => resources(listing, view),
        Subject::Wckey => wckeys(listing, view),
        Subject::Association => associations(listing, view, &branches),
        Subject::Tres => numbered_resources(view).map(|tres| Row { tres: Some(tres), ..Row::blank(view) }).collect(),
        Subject::Absent { .. } | Subject::RunawayJobs => Vec::new(),
    };
    take(rows)
}

fn default_format(listing: &Listing) -> String {
    let when = |is_wanted: bool, columns: &'static str| if is_wanted { columns } else { "" };
    let (with_associations, coordinators) =
        (listing.has(Switch::WithAssoc), when(listing.has(Switch::WithCoord), "Coordinators"));
    let with_limits = !listing.has(Switch::WithoutLimits);
    match listing.subject {
        Subject::Entity(Entity::Account) => {
            format!("Account,Description,Org,{},{coordinators}", when(with_associations, WITH_ACCOUNT))
        }
        Subject::Entity(Entity::User) => {
            format!("User,DefaultAccount,Admin,{},{coordinators}", when(with_associations, WITH_USER))
        }
        Subject::Entity(Entity::Coordinator) => "User,Coordinators".into(),
        Subject::Entity(Entity::Qos) => QOS.into(),
        Subject::Entity(Entity::Cluster) => CLUSTER.into(),
        Subject::Association => format!("Cluster,Account,User,Partition,{}", when(with_limits, ASSOCIATION)),
        Subject::Entity(Entity::Resource) => {
            let of_cluster = when(listing.has(Switch::WithClusters), "Cluster,Allowed");
            format!("Name,Server,Type,Count,LastConsumed,Allocated,ServerType,{of_cluster},Flags")
        }
        Subject::Wckey => "WCKey,Cluster,User".into(),
        Subject::Tres => "Type,Name%15,ID".into(),
        Subject::Absent { columns, .. } => columns.into(),
        Subject::RunawayJobs => String::new(),
    }
}

/// The associations that the listing selects, with as much inherited as it asks for.
fn branches(listing: &Listing, directory: &Directory) -> Vec<Branch> {
    let wanted = &listing.selection;
    let is_selected = |Branch { key, rules, .. }: &Branch| {
        let mut accounts = directory.lineage(&key.account).map(|(name, _)| name);
        let account = accounts.find(|name| listing.has(Switch::WithSubAccounts) && wanted.accounts.contains(name));
        let parent = directory.lineage(&key.account).nth(1).filter(|_| key.user.is_none());
        let default = key.user.as_ref().and_then(|user| directory.users.get(user)?.default_account.as_ref());
        wanted.admits_key(&AssociationKey { account: account.unwrap_or(&key.account).clone(), ..key.clone() })
            && admits(&wanted.ids, &rules.id)
            && (listing.subject != Subject::Association
                || admits(&wanted.parents, &parent.map(|(name, _)| name.clone()).unwrap_or_default()))
            && (wanted.qos.is_empty() || wanted.qos.iter().any(|name| rules.qos.granted().contains(name)))
            && (!listing.has(Switch::OnlyDefaults) || default == Some(&key.account))
    };
    let mut branches: Vec<_> = directory.branches().into_iter().filter(is_selected).collect();
    for branch in &mut branches {
        match directory.associations.get(&branch.key) {
            Some(own) if listing.has(Switch::WithoutParentLimits) => {
                branch.rules = own.clone();
                if !listing.has(Switch::WithRawQos) {
                    branch.rules.qos = QosChoice::Only(own.qos.granted().clone());
                }
            }
            Some(own) if listing.has(Switch::WithRawQos) && own.qos != QosChoice::default() => {
                branch.rules.qos = own.qos.clone()
            }
            _ => {}
        }
    }
    branches
}

fn associations<'a>(listing: &Listing, view: &'a DirectoryView, branches: &'a [Branch]) -> Vec<Row<'a>> {
    let mut indents = Indents::default();
    let row = |branch: &'a Branch| {
        let parent = view.directory.accounts.get(&branch.key.account).and_then(|account| account.parent.as_ref());
        let indented = listing.has(Switch::Tree).then(|| indents.indent(&branch.key, parent));
        Row { indented, ..Row::blank(view).with(branch) }
    };
    branches.iter().map(row).collect()
}

fn grouped(branches: &[Branch], key: impl Fn(&Branch) -> Option<&Name>) -> HashMap<&Name, Vec<&Branch>> {
    let mut groups = HashMap::<_, Vec<_>>::default();
    for (name, branch) in branches.iter().filter_map(|branch| Some((key(branch)?, branch))) {
        groups.entry(name).or_default().push(branch);
    }
    groups
}

/// The row itself, or with `WithAssoc` one for each of its associations.
fn spread<'a>(listing: &Listing, row: Row<'a>, branches: Option<&Vec<&'a Branch>>) -> Vec<Row<'a>> {
    match branches.filter(|_| listing.has(Switch::WithAssoc)) {
        Some(branches) => branches.iter().map(|branch| row.clone().with(branch)).collect(),
        None => vec![row],
    }
}

fn accounts<'a>(listing: &Listing, view: &'a DirectoryView, branches: &'a [Branch]) -> Vec<Row<'a>> {
    let (directory, groups) = (&view.directory, grouped(branches, |branch| Some(&branch.key.account)));
    let chosen = directory.accounts.iter().filter(|(name, account)| listing.selection.admits_account(name, account));
    let rows = chosen.flat_map(|(name, _)| {
        let coordinators = directory.lineage(name).flat_map(|(_, each)| &each.coordinators).collect();
        spread(listing, Row { account: Some(name), coordinators, ..Row::blank(view) }, groups.get(name))
    });
    rows.collect()
}

fn users<'a>(listing: &Listing, view: &'a DirectoryView, branches: &'a [Branch]) -> Vec<Row<'a>> {
    let (directory, groups) = (&view.directory, grouped(branches, |branch| branch.key.user.as_ref()));
    let mut coordinated = HashMap::<&Name, BTreeSet<&Name>>::default();
    for account in directory.accounts.keys() {
        for user in directory.lineage(account).flat_map(|(_, each)| &each.coordinators) {
            coordinated.entry(user).or_default().insert(account);
        }
    }
    let chosen = directory.users.iter().filter(|(name, person)| {
        listing.selection.admits_user(name, person)
            && groups.contains_key(name)
            && (listing.subject == Subject::Entity(Entity::User) || coordinated.contains_key(name))
    });
    let rows = chosen.flat_map(|(name, _)| {
        let coordinators = coordinated.get(name).cloned().unwrap_or_default();
        spread(listing, Row { user: Some(name), coordinators, ..Row::blank(view) }, groups.get(name))
    });
    rows.collect()
}

fn qos<'a>(listing: &Listing, view: &'a DirectoryView) -> Vec<Row<'a>> {
    let mut chosen: Vec<_> =
        view.directory.qos.iter().filter(|(name, qos)| listing.selection.admits_qos(name, qos)).collect();
    chosen.sort_by_key(|(_, qos)| qos.id);
    chosen.into_iter().map(|qos| Row { qos: Some(qos), ..Row::blank(view) }).collect()
}

fn wckeys<'a>(listing: &Listing, view: &'a DirectoryView) -> Vec<Row<'a>> {
    let users = view.directory.users.iter().filter(|(name, _)| admits(&listing.selection.users, name));
    let keys = users.flat_map(|(user, person)| person.all_wckeys().map(move |key| (key, user)));
    let chosen: BTreeSet<_> = keys.filter(|(key, _)| admits(&listing.selection.wckeys, key)).collect();
    chosen.into_iter().map(|(key, user)| Row { wckey: Some(key), user: Some(user), ..Row::blank(view) }).collect()
}

fn resources<'a>(listing: &Listing, view: &'a DirectoryView) -> Vec<Row<'a>> {
    let chosen = view.directory.resources.iter().filter(|(name, resource)| {
        listing.selection.admits_resource(name) && (resource.allowed.is_some() || !listing.has(Switch::WithClusters))
    });
    chosen.map(|resource| Row { resource: Some(resource), ..Row::blank(view) }).collect()
}

pub fn numbered_resources(view: &DirectoryView) -> impl Iterator<Item = (&Name, usize)> {
    view.resources.iter().zip((1..=BUILT_IN_RESOURCES.len()).chain(FIRST_ADDED_TRES..))
}
