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
    Wckey,
    /// Something that a cluster here never has: the key of its empty list, and the columns of its empty table.
    Absent {
        key: &'static str,
        columns: &'static str,
    },
    RunawayJobs,
}

pub const SUBJECTS: &[(&str, Subject)] = &[
    ("accounts", Subject::Entity(Entity::Account)),
    ("acct", Subject::Entity(Entity::Account)),
    ("associations", Subject::Association),
    ("users", Subject::Entity(Entity::User)),
    ("qos", Subject::Entity(Entity::Qos)),
    ("clusters", Subject::Entity(Entity::Cluster)),
    ("coordinators", Subject::Entity(Entity::Coordinator)),
    ("tres", Subject::Tres),
    ("wckeys", Subject::Wckey),
    ("resources", Subject::Entity(Entity::Resource)),
    ("federations", Subject::Absent { key: "federations", columns: "Federation,Cluster,ID%2,Features,FedState" }),
    ("runawayjobs", Subject::RunawayJobs),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    WithAssoc,
    WithCoord,
    WithClusters,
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
    (&["withclusters", "withcluster"], Switch::WithClusters),
    (&["withsubaccounts", "withsub"], Switch::WithSubAccounts),
    (&["withrawqos", "withrawqoslevel", "withraw"], Switch::WithRawQos),
    (&["wolimits", "wol"], Switch::WithoutLimits),
    (&["woplimits", "wopl", "wopinfo"], Switch::WithoutParentLimits),
    (&["onlydefaults"], Switch::OnlyDefaults),
    (&["tree"], Switch::Tree),
    (&["where", "withdeleted"], Switch::Nothing),
];

/// The list of a selection that a condition adds to.
#[derive(Clone, Copy)]
enum Condition {
    /// Whatever names the subject.
    Names,
    Lower(fn(&mut Selection) -> &mut Vec<Name>),
    /// Case is kept, and an empty value picks the associations that have none.
    Exact(fn(&mut Selection) -> &mut Vec<Name>),
    Level,
    Ids,
}

const ACCOUNTS: Condition = Condition::Lower(|selection| &mut selection.accounts);
const USERS: Condition = Condition::Exact(|selection| &mut selection.users);
const CLUSTERS: Condition = Condition::Lower(|selection| &mut selection.clusters);
const QOS: Condition = Condition::Lower(|selection| &mut selection.qos);
const WCKEYS: Condition = Condition::Lower(|selection| &mut selection.wckeys);
const RESOURCES: Condition = Condition::Lower(|selection| &mut selection.resources);

/// The conditions that also say what to add.
const PLACES: &[(&str, Condition)] = &[
    ("Names", Condition::Names),
    ("Accounts", ACCOUNTS),
    ("Acct", ACCOUNTS),
    ("Users", USERS),
    ("Clusters", CLUSTERS),
    ("Partitions", Condition::Exact(|selection| &mut selection.partitions)),
    ("WCKeys", WCKEYS),
    ("Server", Condition::Lower(|selection| &mut selection.servers)),
];

const FILTERS: &[(&str, Condition)] = &[
    ("Parents", Condition::Lower(|selection| &mut selection.parents)),
    ("QosLevel", QOS),
    ("DefaultAccount", Condition::Lower(|selection| &mut selection.default_accounts)),
    ("Descriptions", Condition::Lower(|selection| &mut selection.descriptions)),
    ("Organizations", Condition::Lower(|selection| &mut selection.organizations)),
    ("AdminLevel", Condition::Level),
    ("Ids", Condition::Ids),
];

impl Condition {
    fn apply(self, selection: &mut Selection, subject: Subject, value: &str) -> Result<(), Failure> {
        match (self, subject) {
            (Self::Names, Subject::Entity(Entity::Account)) => ACCOUNTS.apply(selection, subject, value)?,
            (Self::Names, Subject::Entity(Entity::Qos)) => QOS.apply(selection, subject, value)?,
            (Self::Names, Subject::Entity(Entity::Cluster)) => CLUSTERS.apply(selection, subject, value)?,
            (Self::Names, Subject::Entity(Entity::Resource)) => RESOURCES.apply(selection, subject, value)?,
            (Self::Names, Subject::Wckey) => WCKEYS.apply(selection, subject, value)?,
            (Self::Names, Subject::Association) | (Self::Ids, _) => {
                let ids = words::names(value);
                // An empty list would match everything.
                if ids.is_empty() {
                    return Err(Failure::other("no id was given"));
                }
                for id in ids {
                    selection.ids.push(settings::number::<u32>("an id", &id)?);
                }
            }
            (Self::Names, _) => USERS.apply(selection, subject, value)?,
            (Self::Level, _) => selection.levels.push(settings::level(value)?),
            // An empty name matches nothing, whereas an empty list would match everything.
            (Self::Lower(list) | Self::Exact(list), _) if words::names(value).is_empty() => {
                list(selection).push(Name::default())
            }
            (Self::Lower(list), _) => list(selection).extend(lower_names(value)),
            (Self::Exact(list), _) => list(selection).extend(words::names(value)),
        }
        Ok(())
    }
}

/// Adds a condition. False if the word is a pair with none of these keys.
fn select(
    selection: &mut Selection,
    subject: Subject,
    word: &str,
    tables: &[&[(&'static str, Condition)]],
) -> Result<bool, Failure> {
    let (key, value) = Pair::of(word).map_or(("Names", word), |pair| (pair.key, pair.value));
    let condition = words::lookup(tables.iter().flat_map(|table| table.iter().copied()), key);
    condition.map_or(Ok(false), |condition| condition.apply(selection, subject, value).map(|()| true))
}

fn require_condition(selection: &mut Selection, subject: Subject, word: &str) -> Result<(), Failure> {
    if select(selection, subject, word, &[PLACES, FILTERS])? {
        return Ok(());
    }
    let known: Vec<_> = PLACES.iter().chain(FILTERS).map(|(name, _)| *name).collect();
    let hint = format!("changes go after `set`; the conditions are: {}", known.join(", "));
    Err(FailureKind::Other(format!("Unknown condition: {word}")).because(hint))
}

fn subject(words: &[String]) -> Result<(Subject, &[String]), Failure> {
    let (first, rest) = words.split_first().map_or(("", words), |(first, rest)| (first.as_str(), rest));
    Ok((words::choose(SUBJECTS, first, "entity")?, rest))
}

pub fn change(action: Action, words: &[String]) -> Result<Change, Failure> {
    let (subject @ Subject::Entity(entity), words) = subject(words)? else {
        return Err(Failure::other("only an account, user, qos, coordinator, resource or cluster can be changed"));
    };
    let mut change = Change { action, entity, selection: Selection::default(), settings: Vec::new(), line: None };
    let parse =
        |word| if entity == Entity::Resource { settings::of_resource(word) } else { settings::parse(word).map(Some) };
    let mut is_setting = false;
    for word in words {
        if word.eq_ignore_ascii_case("set") || word.eq_ignore_ascii_case("where") {
            is_setting = word.eq_ignore_ascii_case("set");
        } else if action == Action::Add {
            if !select(&mut change.selection, subject, word, &[PLACES])? {
                change.settings.extend(parse(word)?);
            }
        } else if is_setting && action == Action::Modify {
            change.settings.extend(parse(word)?);
        } else {
            require_condition(&mut change.selection, subject, word)?;
        }
    }
    let own = own_terms(entity, &change.selection);
    if own + change.selection.clusters.len() < change.selection.terms() {
        return Err(Failure::other(format!("one of the conditions does not apply to {entity:?} records")));
    }
    match action {
        Action::Modify if change.settings.is_empty() => Err(Failure::other("You didn't give me anything to set")),
        Action::Add if own == 0 && entity != Entity::Cluster => Err(Failure::other("Need a name to add.")),
        Action::Delete if own == 0 && entity != Entity::Cluster => {
            Err(Failure::other("No conditions given to remove, not executing."))
        }
        _ => Ok(change),
    }
}

/// How many of the values narrow down records of this kind. To pass over any other would widen the change.
fn own_terms(entity: Entity, it: &Selection) -> usize {
    match entity {
        Entity::Account => it.accounts.len() + it.parents.len() + it.descriptions.len() + it.organizations.len(),
        Entity::User => {
            let of_person = it.default_accounts.len() + it.levels.len() + it.wckeys.len();
            it.users.len() + it.accounts.len() + it.partitions.len() + of_person
        }
        Entity::Resource => it.resources.len() + it.servers.len(),
        Entity::Coordinator => it.users.len() + it.accounts.len(),
        Entity::Qos => it.qos.len() + it.ids.len() + it.descriptions.len(),
        Entity::Cluster => 0,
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
