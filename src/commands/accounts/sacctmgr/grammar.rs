//! From the words after the verb to what they select, set or show.

use super::settings;
use crate::commands::accounts::words::{self, Pair, lower_names};
use crate::model::accounts::{Action, Change, Entity, Selection};
use crate::model::{Failure, FailureKind, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Entity(Entity),
    Association,
    Tres,
    /// Something that a cluster here never has, and the columns of its empty table.
    Absent(&'static str),
    RunawayJobs,
}

const SUBJECTS: &[(&str, Subject)] = &[
    ("accounts", Subject::Entity(Entity::Account)),
    ("acct", Subject::Entity(Entity::Account)),
    ("associations", Subject::Association),
    ("users", Subject::Entity(Entity::User)),
    ("qos", Subject::Entity(Entity::Qos)),
    ("clusters", Subject::Entity(Entity::Cluster)),
    ("coordinators", Subject::Entity(Entity::Coordinator)),
    ("tres", Subject::Tres),
    ("wckeys", Subject::Absent("WCKey,Cluster,User")),
    ("federations", Subject::Absent("Federation,Cluster,ID%2,Features,FedState")),
    ("runawayjobs", Subject::RunawayJobs),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    WithAssoc,
    WithCoord,
    WithSubAccounts,
    WithRawQos,
    WithoutLimits,
    WithoutParentLimits,
    OnlyDefaults,
    Tree,
    Nothing,
}

/// Only a whole word or a usual short form counts: anything else is a name.
const SWITCHES: &[(&[&str], Switch)] = &[
    (&["withassoc", "withassocs", "withassociations"], Switch::WithAssoc),
    (&["withcoord", "withcoords", "withcoordinators"], Switch::WithCoord),
    (&["withsubaccounts", "withsub"], Switch::WithSubAccounts),
    (&["withrawqos", "withrawqoslevel", "withraw"], Switch::WithRawQos),
    (&["wolimits", "wol"], Switch::WithoutLimits),
    (&["woplimits", "wopl", "wopinfo"], Switch::WithoutParentLimits),
    (&["onlydefaults"], Switch::OnlyDefaults),
    (&["tree"], Switch::Tree),
    (&["where", "withdeleted"], Switch::Nothing),
];

type Select = fn(&mut Selection, &str) -> Result<(), Failure>;

/// The conditions that also say what to add.
const PLACES: &[(&str, Select)] = &[
    ("Accounts", |selection, value| Ok(selection.accounts.extend(lower_names(value)))),
    ("Acct", |selection, value| Ok(selection.accounts.extend(lower_names(value)))),
    ("Users", |selection, value| Ok(selection.users.extend(names_or_none(value)))),
    ("Clusters", |selection, value| Ok(selection.clusters.extend(lower_names(value)))),
    ("Partitions", |selection, value| Ok(selection.partitions.extend(names_or_none(value)))),
];

const FILTERS: &[(&str, Select)] = &[
    ("Parents", |selection, value| Ok(selection.parents.extend(lower_names(value)))),
    ("QOS", |selection, value| Ok(selection.qos.extend(lower_names(value)))),
    ("QosLevel", |selection, value| Ok(selection.qos.extend(lower_names(value)))),
    ("DefaultAccount", |selection, value| Ok(selection.default_accounts.extend(lower_names(value)))),
    ("Descriptions", |selection, value| Ok(selection.descriptions.extend(lower_names(value)))),
    ("Organizations", |selection, value| Ok(selection.organizations.extend(lower_names(value)))),
    ("AdminLevel", |selection, value| Ok(selection.levels.push(settings::level(value)?))),
    ("Ids", select_ids),
];

/// `user=` picks the associations that have no user.
fn names_or_none(value: &str) -> Vec<Name> {
    if value.is_empty() { vec![Name::default()] } else { words::names(value) }
}

fn select_ids(selection: &mut Selection, value: &str) -> Result<(), Failure> {
    words::names(value).iter().try_for_each(|id| Ok(selection.ids.push(settings::number("an id", id)?)))
}

fn select_names(selection: &mut Selection, subject: Subject, value: &str) -> Result<(), Failure> {
    let (list, names) = match subject {
        Subject::Entity(Entity::Account) => (&mut selection.accounts, lower_names(value)),
        Subject::Entity(Entity::Qos) => (&mut selection.qos, lower_names(value)),
        Subject::Entity(Entity::Cluster) => (&mut selection.clusters, lower_names(value)),
        Subject::Association => return select_ids(selection, value),
        _ => (&mut selection.users, words::names(value)),
    };
    list.extend(names);
    Ok(())
}

/// Adds a condition. False if the word is a pair with none of these keys.
fn select(
    selection: &mut Selection,
    subject: Subject,
    word: &str,
    tables: &[&[(&'static str, Select)]],
) -> Result<bool, Failure> {
    let Some(Pair { key, value, .. }) = Pair::of(word) else {
        return select_names(selection, subject, word).map(|()| true);
    };
    if words::lookup([("Names", ())], key).is_some() {
        return select_names(selection, subject, value).map(|()| true);
    }
    let apply = words::lookup(tables.iter().flat_map(|table| table.iter().copied()), key);
    apply.map_or(Ok(false), |apply| apply(selection, value).map(|()| true))
}

fn require_condition(selection: &mut Selection, subject: Subject, word: &str) -> Result<(), Failure> {
    if select(selection, subject, word, &[PLACES, FILTERS])? {
        return Ok(());
    }
    let known: Vec<_> = PLACES.iter().chain(FILTERS).map(|(name, _)| *name).collect();
    let hint = format!("changes go after `set`; the conditions are: Names, {}", known.join(", "));
    Err(FailureKind::Other(format!("Unknown condition: {word}")).because(hint))
}

fn subject(words: &[String]) -> Result<(Subject, &[String]), Failure> {
    let (first, rest) = words.split_first().map_or(("", words), |(first, rest)| (first.as_str(), rest));
    Ok((words::choose(SUBJECTS, first, "entity")?, rest))
}

pub fn change(action: Action, words: &[String]) -> Result<Change, Failure> {
    let (subject @ Subject::Entity(entity), words) = subject(words)? else {
        return Err(Failure::other("only an account, user, qos, coordinator or cluster can be changed"));
    };
    let mut change = Change { action, entity, selection: Selection::default(), settings: Vec::new(), line: None };
    let mut is_setting = false;
    for word in words {
        if word.eq_ignore_ascii_case("set") || word.eq_ignore_ascii_case("where") {
            is_setting = word.eq_ignore_ascii_case("set");
        } else if action == Action::Add {
            if !select(&mut change.selection, subject, word, &[PLACES])? {
                change.settings.push(settings::parse(word)?);
            }
        } else if is_setting && action == Action::Modify {
            change.settings.push(settings::parse(word)?);
        } else {
            require_condition(&mut change.selection, subject, word)?;
        }
    }
    match action {
        Action::Modify if change.settings.is_empty() => Err(Failure::other("You didn't give me anything to set")),
        Action::Add if change.selection == Selection::default() => Err(Failure::other("Need a name to add.")),
        Action::Delete if change.selection == Selection::default() => {
            Err(Failure::other("No conditions given to remove, not executing."))
        }
        _ => Ok(change),
    }
}

pub struct Listing {
    pub subject: Subject,
    pub selection: Selection,
    pub format: Vec<String>,
    switches: Vec<Switch>,
}

impl Listing {
    pub fn has(&self, switch: Switch) -> bool {
        self.switches.contains(&switch)
    }
}

pub fn listing(words: &[String], with_associations: bool) -> Result<Listing, Failure> {
    let (subject, words) = subject(words)?;
    let switches = Vec::from_iter(with_associations.then_some(Switch::WithAssoc));
    let mut listing = Listing { subject, selection: Selection::default(), format: Vec::new(), switches };
    for word in words {
        let switch = SWITCHES.iter().find(|(names, _)| names.iter().any(|name| name.eq_ignore_ascii_case(word)));
        let format = Pair::of(word).filter(|pair| words::lookup([("Format", ())], pair.key).is_some());
        match (switch, format) {
            (Some((_, switch)), _) => listing.switches.push(*switch),
            (None, Some(pair)) => listing.format.push(pair.value.into()),
            (None, None) => require_condition(&mut listing.selection, subject, word)?,
        }
    }
    Ok(listing)
}
