//! The settings of `scontrol create reservation` and `scontrol update reservation`.

use anyhow::{Context, bail};

use super::update_job::{hosts, step};
use super::words::{self, Change, Setting, Vocabulary, first_name};
use crate::commands::host::now;
use crate::commands::inspect::options::{names, number};
use crate::commands::inspect::reservation_fields::FLAGS;
use crate::model::edits::{ListEdit, ReservationSettings};
use crate::model::text::{after_prefix, constraint, duration, gres, licenses, moment};
use crate::model::{Per, Reservation, ReservationFlag};

/// The last argument is the reservation as it stands.
type Read = fn(&mut ReservationSettings, &Setting, &Reservation) -> anyhow::Result<()>;

pub const KEYS: &Vocabulary<Read> = &[
    ("Accounts", |all, it, _| set(&mut all.accounts, it.change.of_list(names(&it.value.to_lowercase())))),
    ("Comment", |all, it, _| set(&mut all.comment, it.plain()?.into())),
    ("CoreCnt CoreCount", |all, it, _| set(&mut all.core_count, number(it.plain()?, "count")?)),
    ("Duration", |all, it, _| match it.signed() {
        (Change::Set, length) => set(&mut all.duration, duration::parse_limit(length)?),
        (change, by) => set(&mut all.duration_by, step(change, by)?),
    }),
    ("EndTime", |all, it, _| set(&mut all.end, moment::parse(it.plain()?, now())?)),
    ("Features", |all, it, _| set(&mut all.features, constraint::parse(it.plain()?)?)),
    ("Flags", flags),
    ("Groups", |all, it, _| set(&mut all.groups, it.change.of_list(names(it.value)))),
    ("Licenses", |all, it, _| set(&mut all.licenses, licenses::parse(it.plain()?)?)),
    ("MaxStartDelay", |all, it, _| set(&mut all.max_start_delay, duration::parse_seconds(it.plain()?)?)),
    ("NodeCnt NodeCount", |all, it, _| set(&mut all.node_count, number(it.plain()?, "count")?)),
    ("Nodes Node", |all, it, old| match it.signed() {
        (Change::Set, list) if list.eq_ignore_ascii_case("all") => set(&mut all.nodes, ListEdit::Set(names("ALL"))),
        (Change::Set, list) => set(&mut all.nodes, ListEdit::Set(hosts(list)?)),
        _ => {
            let own = old.nodes.iter().map(|each| each.node.clone()).collect();
            set(&mut all.nodes, words::list_edit(it.signed_items(&hosts(it.value)?)?, own))
        }
    }),
    ("PartitionName", |all, it, _| set(&mut all.partition, it.plain()?.into())),
    ("StartTime", |all, it, _| set(&mut all.start, moment::parse(it.plain()?, now())?)),
    ("TRES", |all, it, _| trackable_resources(all, it, Per::Job)),
    ("TRESPerNode", |all, it, _| trackable_resources(all, it, Per::Node)),
    ("Users", |all, it, _| set(&mut all.users, it.change.of_list(names(it.value)))),
];

/// It asks for what every reservation of `Nodes=ALL` in a partition has anyway.
const IMPLIED_FLAGS: &str = "PART_NODES";

pub fn read(settings: &[Setting], old: &Reservation) -> anyhow::Result<ReservationSettings> {
    let mut all = ReservationSettings::default();
    for setting in settings {
        let (names, read) = setting.find(KEYS)?;
        read(&mut all, setting, old).with_context(|| format!("Invalid {} value", first_name(names)))?;
    }
    Ok(all)
}

fn set<T>(slot: &mut Option<T>, value: T) -> anyhow::Result<()> {
    *slot = Some(value);
    Ok(())
}

fn flags(all: &mut ReservationSettings, setting: &Setting, old: &Reservation) -> anyhow::Result<()> {
    let spellings = |flag, name| match flag {
        ReservationFlag::AnyNodes => "ANY_NODES LICENSE_ONLY",
        ReservationFlag::Static => "STATIC STATIC_ALLOC",
        _ => name,
    };
    let vocabulary: Vec<_> = FLAGS.iter().map(|&(flag, name)| (spellings(flag, name), flag)).collect();
    let mut flags = Vec::new();
    for (change, word) in setting.signed_items(&names(setting.value))? {
        let word = word.as_str();
        let (word, time) = word.split_once('=').map_or((word, None), |(word, time)| (word, Some(time)));
        match words::find(&vocabulary, word) {
            Ok((_, ReservationFlag::PurgeComp)) => {
                flags.push((change, ReservationFlag::PurgeComp));
                all.purge_after = time.map(duration::parse_seconds).transpose()?;
            }
            Ok((name, _)) if time.is_some() => bail!("{} takes no value", first_name(name)),
            Ok((_, flag)) => flags.push((change, *flag)),
            Err(_) if words::starts_any(word, IMPLIED_FLAGS) => {}
            Err(hint) => bail!("rota has no flag `{word}`; {hint}"),
        }
    }
    // As in Slurm, a flag that is not named stays as it is.
    set(&mut all.flags, words::list_edit(flags, old.flags.clone()))
}

fn trackable_resources(all: &mut ReservationSettings, setting: &Setting, per: Per) -> anyhow::Result<()> {
    for item in names(setting.plain()?) {
        if after_prefix(&item, "gres/").is_some() {
            all.gres.get_or_insert_default().extend(gres::parse(&item, per)?);
            continue;
        }
        anyhow::ensure!(per == Per::Job, "only gres/NAME can be counted for each node; use CoreCnt for cores");
        let (name, count) = item.split_once('=').with_context(|| format!("`{item}` has no `=COUNT`"))?;
        let count = number(count, "count")?;
        match (name.to_lowercase().as_str(), name.split_once('/')) {
            ("cpu", _) => all.core_count = Some(count),
            ("node", _) => all.node_count = Some(count),
            (_, Some(("license", licence))) => all.licenses.get_or_insert_default().push((licence.into(), count)),
            _ => bail!("only cpu, node, gres/NAME and license/NAME can be reserved, not `{name}`"),
        }
    }
    Ok(())
}
