//! Values as Slurm's commands print them.

use anyhow::Context;

use super::file::Row;
use crate::model::import::Provenance;
use crate::model::text::hostlist;
use crate::model::*;

impl Row {
    /// `None` for each of Slurm's ways to say that there is none.
    pub fn name(&self, column: &str) -> Option<Name> {
        Some(self.text(column)).filter(|text| !matches!(&**text, "" | "(null)" | "N/A")).map(Name::from)
    }

    pub fn number<T: std::str::FromStr>(&self, column: &str) -> Option<T> {
        self.text(column).parse().ok()
    }

    pub fn required<T: std::str::FromStr>(&self, column: &str) -> anyhow::Result<T> {
        self.number(column).with_context(|| format!("its {column} is `{}`", self.text(column)))
    }

    pub fn time(&self, column: &str) -> Option<Timestamp> {
        self.number::<u32>(column).filter(|&seconds| seconds > 0).map(|seconds| Timestamp(seconds.into()))
    }

    pub fn hosts(&self, column: &str) -> anyhow::Result<Vec<Name>> {
        let list = self.name(column).filter(|list| !list.starts_with("None"));
        Ok(list.map(|list| hostlist::expand(&list)).transpose()?.unwrap_or_default())
    }
}

/// `12`, `1.50K` or `4G`, in bytes or whatever is counted. `bare` is the worth of a number without a unit.
pub fn scaled(text: &str, bare: f64) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let power = text[number.len()..].chars().next().and_then(|unit| "KMGTP".find(unit));
    Some(number.parse::<f64>().ok()? * power.map_or(bare, |power| 1024_f64.powi(power as i32 + 1)))
}

pub fn megabytes(text: &str) -> Option<u64> {
    const MEGABYTE: f64 = 1024.0 * 1024.0;
    Some((scaled(text, MEGABYTE)? / MEGABYTE).round() as u64)
}

/// `[DAYS-][HOURS:]MINUTES:SECONDS[.FRACTION]`.
pub fn milliseconds(text: &str) -> Option<u64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let seconds = clock.split(':').try_fold(0.0, |sum, part| Some(sum * 60.0 + part.parse::<f64>().ok()?))?;
    Some(((days.parse::<f64>().ok()? * 86400.0 + seconds) * 1000.0).round() as u64)
}

/// The parts of `cpu=4,mem=400M`.
pub fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split(',').filter_map(|item| item.split_once('='))
}

pub fn tres(text: &str) -> Tres {
    let mut tres = Tres::default();
    for (name, value) in pairs(text) {
        let count = || value.parse().ok().or_else(|| Some(scaled(value, 1.0)? as u64)).unwrap_or(0);
        match name {
            "cpu" => tres.cpus = count(),
            "mem" => tres.memory_mb = megabytes(value).unwrap_or(0),
            "node" => tres.nodes = count(),
            "billing" => tres.billing = count(),
            _ => tres.add_other(name.into(), count()),
        }
    }
    tres
}

pub fn names(list: &str) -> Vec<Name> {
    list.split(',').filter(|name| !matches!(*name, "" | "(null)")).map(Name::from).collect()
}

/// `3`, or the `0-9:2%4` of tasks that are still together. `whole` is the array as it was submitted.
pub fn array_part(id: JobId, tasks: &str, whole: Option<IndexSet>) -> anyhow::Result<Box<ArrayPart>> {
    let (parsed, is_one) = (text::array::parse(tasks)?, tasks.bytes().all(|byte| byte.is_ascii_digit()));
    let all = whole.map_or(parsed.tasks.clone(), |whole| whole.union(&parsed.tasks));
    let mut part = crate::scheduler::new_array(id, edits::NewArray { tasks: all, ..parsed.clone() }, u32::MAX)?;
    part.tasks = parsed.tasks.first().filter(|_| is_one).map_or(Tasks::Many(parsed.tasks), Tasks::One);
    Ok(part)
}

/// A waiting job with nothing else said of it.
pub fn plain_job(id: JobId, owner: User, spec: JobSpec, submitted: Timestamp) -> Job {
    Job {
        id,
        restarts: 0,
        array: None,
        owner: owner.into(),
        spec: spec.into(),
        terms: Terms::default(),
        payload: None,
        receipt: Provenance::History.receipt(),
        submitted,
        eligible: None,
        begin: None,
        hold: None,
        pinned_priority: None,
        dependency: Dependency::default(),
        phase: Phase::Pending,
        imposed: Vec::new(),
    }
}

/// One whom Slurm's host no longer knows goes by number, unless accounting has kept the name.
pub fn owner(row: &Row, [uid, gid, name, group]: [&str; 4]) -> anyhow::Result<User> {
    let named = |column, number: u32| row.name(column).unwrap_or_else(|| number.to_string().into());
    let (uid, gid) = (row.required(uid)?, row.required(gid)?);
    Ok(User { uid, gid, name: named(name, uid), group: named(group, gid) })
}
