//! `sacctmgr load`: from a dump to one edit.

use std::io::Read;

use anyhow::{Context, bail};

use super::settings;
use crate::commands::accounts::words::{self, Pair, lower_names, unquote};
use crate::model::accounts::{AccountsEdit, Action, Change, Entity, ROOT, Selection, Setting};
use crate::model::{Failure, FailureKind, Name};

const LARGEST_FILE: u64 = 16 << 20;

pub fn edit(arguments: &[String]) -> anyhow::Result<AccountsEdit> {
    let (mut path, mut clean) = (None, false);
    for word in arguments {
        match Pair::of(word).map(|pair| (words::lookup([("File", true), ("Cluster", false)], pair.key), pair.value)) {
            Some((Some(true), value)) => path = Some(value),
            Some((Some(false), _)) => {}
            _ if word.eq_ignore_ascii_case("clean") => clean = true,
            _ if path.is_none() => path = Some(word),
            _ => bail!("Unknown option: {word}"),
        }
    }
    let path = path.context("no file was given: `sacctmgr load FILE`")?;
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
    if read.with_context(|| format!("cannot read {path}"))? as u64 > LARGEST_FILE {
        bail!("{path} is over the limit of {} MiB", LARGEST_FILE >> 20);
    }
    let changes = changes(&String::from_utf8_lossy(&bytes))?;
    if changes.is_empty() {
        bail!("{path} has no Cluster, Account, User or QOS line");
    }
    Ok(AccountsEdit { changes, clean, dry_run: false })
}

pub fn changes(text: &str) -> Result<Vec<Change>, Failure> {
    let mut loader = Loader { parent: ROOT.into(), first: Vec::new(), tree: Vec::new(), last: Vec::new() };
    for (line, number) in text.trim_start_matches('\u{feff}').replace("\r\n", "\n").split(['\n', '\r']).zip(1..) {
        let located =
            |failure: Failure| FailureKind::Other(format!("line {number}: {failure}")).because(failure.detail);
        loader.read(line, number).map_err(located)?;
    }
    Ok([loader.first, loader.tree, loader.last].concat())
}

/// A line may name a QOS, or an account to coordinate, that only a later line makes.
struct Loader {
    parent: Name,
    first: Vec<Change>,
    tree: Vec<Change>,
    last: Vec<Change>,
}

/// `None` is `Parent`.
const KINDS: &[(&str, Option<Entity>)] = &[
    ("Cluster", Some(Entity::Cluster)),
    ("Parent", None),
    ("Account", Some(Entity::Account)),
    ("User", Some(Entity::User)),
    ("QOS", Some(Entity::Qos)),
];

impl Loader {
    fn read(&mut self, line: &str, number: u32) -> Result<(), Failure> {
        let parts = split(line)?;
        let Some((head, options)) = parts.split_first() else { return Ok(()) };
        let malformed =
            || FailureKind::Other(format!("cannot read `{head}`")).because("a line starts like: Account - 'name'");
        let (kind, name) = head.split_once('-').ok_or_else(malformed)?;
        let lower = Name::from(unquote(name).to_lowercase());
        let Some(entity) = words::choose(KINDS, kind.trim(), "kind of line")? else {
            self.parent = lower;
            return Ok(());
        };
        let blank = |entity| Change {
            action: Action::Load,
            entity,
            selection: Selection::default(),
            settings: Vec::new(),
            line: Some(number),
        };
        let mut change = blank(entity);
        match entity {
            Entity::Account => {
                change.settings.extend((lower != ROOT).then(|| Setting::Parent(self.parent.clone())));
                change.selection.accounts.push(lower);
            }
            Entity::User => {
                change.selection.users.push(unquote(name).into());
                change.selection.accounts.push(self.parent.clone());
            }
            Entity::Qos => {
                change.selection.qos.push(lower);
                self.first.push(change.clone());
            }
            Entity::Cluster | Entity::Coordinator | Entity::Resource => {}
        }
        for option in options {
            match Pair::of(option)
                .map(|pair| (pair.key.to_lowercase(), pair.value))
                .as_ref()
                .map(|(key, value)| (key.as_str(), *value))
            {
                Some(("partition", value)) if entity == Entity::User => {
                    change.selection.partitions = words::names(value)
                }
                Some(("coordinator", value)) if entity == Entity::User => {
                    let selection = Selection {
                        accounts: lower_names(value),
                        users: change.selection.users.clone(),
                        ..Selection::default()
                    };
                    self.last.extend(
                        (!selection.accounts.is_empty()).then(|| Change { selection, ..blank(Entity::Coordinator) }),
                    );
                }
                Some(("wckeys", value)) if entity == Entity::User => change.selection.wckeys = lower_names(value),
                // Clusters have no classes.
                Some(("classification", _)) => {}
                _ => change.settings.push(settings::parse(option)?),
            }
        }
        self.tree.push(change);
        Ok(())
    }
}

/// The parts between colons, without any comment. A colon inside quotes, a time or a resource's name parts nothing.
fn split(line: &str) -> Result<Vec<String>, Failure> {
    let (mut parts, mut part, mut quote) = (Vec::new(), String::new(), None);
    let mut characters = line.chars().peekable();
    while let Some(character) = characters.next() {
        match (quote, character) {
            (None, '#') => break,
            (None, '\'' | '"') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            (None, ':') if !characters.peek().is_some_and(char::is_ascii_digit) && !ends_in_resource(&part) => {
                parts.push(std::mem::take(&mut part));
                continue;
            }
            _ => {}
        }
        part.push(character);
    }
    if quote.is_some() {
        return Err(Failure::other("a quote is left open"));
    }
    Ok(parts.into_iter().chain([part]).map(|part| part.trim().to_owned()).filter(|part| !part.is_empty()).collect())
}

/// As in `GrpTRES=cpu=4,gres/gpu`, which goes on `:a100=2`.
fn ends_in_resource(part: &str) -> bool {
    part.rsplit([',', '=']).next().is_some_and(|last| last.starts_with("gres/"))
}
