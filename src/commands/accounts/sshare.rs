//! `sshare`: each association's shares, usage and fair-share factor.

use std::ffi::OsString;
use std::process::ExitCode;

use serde_json::{Value, json};

use super::{Indents, ask, names, raw_share, user_names};
use crate::commands::cli::{self, flag, option};
use crate::commands::table::json::{self, Notation, Shape};
use crate::commands::table::{self, Cell, Field, Report, Style};
use crate::commands::{flags, host};
use crate::model::Name;
use crate::model::accounts::{Amounts, Share, admits, join};
use crate::protocol::accounts::{AccountsQuery, ShareRow, SharesView};
use crate::protocol::client::Client;

pub fn describe() -> clap::Command {
    cli::command("sshare", "Show the shares, usage and fair-share factors of accounts and users")
        .args([
            option("accounts", 'A', "LIST", "Only these accounts"),
            flag("all", 'a', "Every user, not only yourself"),
            option("users", 'u', "LIST", "These users instead of yourself"),
            flag("Users", 'U', "Only users, without the accounts above them"),
            flag("long", 'l', "More columns"),
            flag("partition", 'm', "Show the partition of each association"),
            option("format", 'o', "FIELDS", "The columns, each as NAME or NAME%WIDTH"),
            flag("helpformat", 'e', "List the fields"),
        ])
        .args(Style::options())
        .args(json::options())
        .args([flags::verbose("First list the users and accounts that are asked for"), flags::clusters()])
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    if matches.get_flag("helpformat") {
        let mut names: Vec<_> = Row::FIELDS.iter().map(|field| field.name).collect();
        names.sort_unstable();
        table::print(&table::in_columns(names, 18, 4))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut client = Client::default();
    flags::named_cluster(&mut client, &matches)?;
    let view: SharesView = ask(&mut client, AccountsQuery::Shares)?;
    let format = matches.get_one::<String>("format").cloned();
    let format = format
        .unwrap_or_else(|| default_format(matches.get_flag("long"), matches.get_flag("partition"), view.fair_tree));
    let accounts: Vec<_> = names(&matches, "accounts").iter().map(|name| name.to_lowercase().into()).collect();
    let mut users = user_names(&matches, "users");
    if users.is_empty() && !matches.get_flag("all") {
        users.push(host::user_name(nix::unistd::getuid().as_raw()));
    }
    let is_shown = |row: &&ShareRow| {
        admits(&accounts, &row.key.account)
            && row.key.user.as_ref().map_or(!matches.get_flag("Users"), |user| admits(&users, user))
    };
    if flags::is_verbose(&matches) {
        say_requested("Users", &users);
        say_requested("Accounts", &accounts);
    }
    let mut indents = Indents::default();
    let rows = view.rows.iter().filter(is_shown);
    let rows = rows.map(|own| Row { view: &view, own, account: indents.indent(&own.key, own.parent.as_ref()) });
    if let Some(notation) = Notation::chosen(&matches) {
        notation.print(document(&view, is_shown))?;
    } else {
        Report::new(Row::FIELDS, &format, Style::from_matches(&matches))?.print(rows)?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn document(view: &SharesView, is_shown: impl Fn(&&ShareRow) -> bool) -> Value {
    let rows = view.rows.iter().filter(is_shown).map(|own| Row { view, own, account: String::new() }.json());
    json!({"shares": {"shares": rows.collect::<Value>(), "total_shares": 0}})
}

fn say_requested(kind: &str, names: &[Name]) {
    cli::say(format_args!("{kind} requested:"));
    if names.is_empty() {
        cli::say("\t: all");
    }
    for name in names {
        cli::say(format_args!("\t: {name}"));
    }
}

fn default_format(long: bool, partition: bool, fair_tree: bool) -> String {
    let columns = [
        ("Account,User", true),
        ("Partition", partition),
        ("RawShares,NormShares,RawUsage", true),
        ("NormUsage", long),
        ("EffectvUsage,FairShare", true),
        ("LevelFS", long && fair_tree),
        ("GrpTRESMins,TRESRunMins", long),
    ];
    join(columns.into_iter().filter_map(|(names, is_shown)| is_shown.then_some(names)))
}

struct Row<'a> {
    view: &'a SharesView,
    own: &'a ShareRow,
    /// Indented.
    account: String,
}

fn fraction<'a>(value: impl Into<Option<f64>>) -> Cell<'a> {
    value.into().map_or(Cell::BLANK, |value| Cell::Real(value, 6))
}

impl<'a> Row<'a> {
    const FIELDS: &'a [Field<Self>] = &[
        Field::new("Account", |row: &Self| (&row.account).into()).width(-20),
        Field::new("Cluster", |row| (&row.view.cluster).into()),
        Field::new("EffectvUsage", |row: &Self| fraction(row.own.standing.effective_usage)).width(13),
        Field::new("FairShare", |row| fraction(row.own.standing.factor)),
        Field::new("GrpTRESMins", Self::budget).width(30),
        Field::new("GrpTRESRaw", |row: &Self| row.minutes(&row.own.used)).width(30),
        Field::new("ID", |row: &Self| row.own.id.into()).width(6),
        Field::new("LevelFS", |row| fraction(row.own.standing.level.filter(|_| row.own.share != Share::Parent))),
        Field::new("NormShares", |row: &Self| fraction(row.own.standing.norm_shares)).width(11),
        Field::new("NormUsage", |row: &Self| fraction(row.below_root(row.own.standing.norm_usage))).width(11),
        Field::new("Partition", |row: &Self| row.own.key.partition.as_ref().into()).width(12),
        Field::new("RawShares", |row| row.below_root(row.own.share.to_string()).into()),
        Field::new("RawUsage", |row: &Self| (row.own.standing.usage as u64).into()).width(11),
        Field::new("TRESRunMins", |row: &Self| row.minutes(&row.own.promised)).width(30),
        Field::new("User", |row| row.own.key.user.as_ref().into()),
    ];

    fn json(&self) -> Value {
        let ShareRow { key, parent, id, share, standing, budget, used, promised } = self.own;
        let real = |value: Option<f64>| match value {
            Some(f64::INFINITY) => Shape::Optional.of(&Cell::Unbounded("")),
            value => Shape::Optional.of(&fraction(value)),
        };
        let each = |value: &dyn Fn(&str) -> Value| -> Value {
            self.view.resources.iter().map(|name| json!({"name": name, "value": value(name)})).collect()
        };
        let allowed = |name: &str| budget.iter().find(|(resource, _)| resource == name).map(|(_, minutes)| *minutes);
        let above = if key.user.is_some() { Some(&key.account) } else { parent.as_ref() };
        json!({
            "id": id,
            "cluster": self.view.cluster,
            "name": key.user.as_ref().unwrap_or(&key.account),
            "parent": Shape::Text.of(&above.into()),
            "partition": Shape::Text.of(&key.partition.as_ref().into()),
            "shares_normalized": real(Some(standing.norm_shares)),
            "shares": Shape::Optional.of(&self.below_root(raw_share(*share)).into()),
            "tres": {
                "run_seconds": each(&|name| Shape::Optional.of(&(promised.get(name).counted as u64).into())),
                "group_minutes": each(&|name| Shape::Optional.of(&allowed(name).map_or(Cell::Unbounded(""), Cell::from))),
                "usage": each(&|name| used.get(name).counted.into()),
            },
            "effective_usage": real(Some(standing.effective_usage)),
            "usage_normalized": real(self.below_root(standing.norm_usage)),
            "usage": standing.usage as u64,
            "fairshare": {"factor": real(standing.factor.or(Some(0.0))), "level": real(standing.level)},
            "type": [if key.user.is_some() { "USER" } else { "ASSOCIATION" }],
        })
    }

    fn below_root<T>(&self, value: T) -> Option<T> {
        (self.own.parent.is_some() || self.own.key.user.is_some()).then_some(value)
    }

    fn budget(&self) -> Cell<'_> {
        join(self.own.budget.iter().map(|(resource, minutes)| format!("{resource}={minutes}"))).into()
    }

    fn minutes(&self, amounts: &Amounts) -> Cell<'_> {
        let resources = self.view.resources.iter();
        join(resources.map(|resource| format!("{resource}={}", (amounts.get(resource).counted / 60.0) as u64))).into()
    }
}
