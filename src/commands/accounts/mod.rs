//! Commands about accounts, shares and priorities.

pub mod sacctmgr;
mod seff;
mod sprio;
mod sreport;
pub mod sshare;
mod usage;
mod words;

use clap::ArgMatches;
use serde_json::{Value, json};

pub use self::sacctmgr::{dump_changes, parse_setting, vocabulary as sacctmgr_words};
use super::{Command, host};
use crate::model::accounts::{AssociationKey, Share};
use crate::model::{Failure, Name};
use crate::protocol::accounts::{AccountsAnswer, AccountsQuery};
use crate::protocol::client::Client;

pub(super) const COMMANDS: &[Command] = &[
    Command { name: "sacctmgr", describe: sacctmgr::describe, run: sacctmgr::run },
    Command { name: "sshare", describe: sshare::describe, run: sshare::run },
    Command { name: "sprio", describe: sprio::describe, run: sprio::run },
    Command { name: "sreport", describe: sreport::describe, run: sreport::run },
    Command { name: "seff", describe: seff::describe, run: seff::run },
    Command { name: "usage", describe: usage::describe, run: usage::run },
];

pub(super) fn ask<View: TryFrom<AccountsAnswer, Error = Failure>>(
    client: &mut Client,
    query: AccountsQuery,
) -> Result<View, Failure> {
    client.ask(query)?.try_into()
}

/// The names between the commas of an option's value.
fn names(matches: &ArgMatches, option: &str) -> Vec<Name> {
    matches.get_one::<String>(option).map(|list| words::names(list)).unwrap_or_default()
}

/// Users by name, though they may have been given by uid.
fn user_names(matches: &ArgMatches, option: &str) -> Vec<Name> {
    names(matches, option).into_iter().map(|name| name.parse().map_or(name, host::user_name)).collect()
}

/// How Slurm's dumps and JSON spell `Fairshare=parent`.
const PARENT_SHARE: u32 = 0x7fff_ffff;

pub(super) fn raw_share(share: Share) -> u32 {
    if let Share::Count(count) = share { count } else { PARENT_SHARE }
}

/// So much of a trackable resource.
pub(super) fn amount_json(resource: &str, id: usize, count: u64) -> Value {
    let (kind, name) = resource.split_once('/').unwrap_or((resource, ""));
    json!({"type": kind, "name": name, "id": id, "count": count})
}

/// How far each row of a tree is indented: one more than its parent if that is shown, and otherwise not at all.
#[derive(Default)]
struct Indents(foldhash::HashMap<Name, usize>);

impl Indents {
    /// Rows must come depth first. `parent` is that of the key's account.
    fn indent(&mut self, key: &AssociationKey, parent: Option<&Name>) -> String {
        let above = if key.user.is_some() { Some(&key.account) } else { parent };
        let depth = above.and_then(|name| self.0.get(name)).map_or(0, |depth| depth + 1);
        if key.user.is_none() {
            self.0.insert(key.account.clone(), depth);
        }
        format!("{:depth$}{}", "", key.account)
    }
}
