//! Logs in the Standard Workload Format of the Parallel Workloads Archive.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, bail};

use super::trace::{Trace, TraceJob};
use crate::model::accounts::{Account, AssociationKey, Directory, ROOT};
use crate::model::{JobSpec, Name, Needs, TimeLimit, Timestamp, User};

const FIELDS: usize = 18;
const LONGEST_LINE: u64 = 64 << 10;
const MOST_JOBS: usize = 5_000_000;
/// Of every number: in seconds it is 68 years.
const GREATEST: f64 = i32::MAX as f64;
/// A log's times count from this moment.
const ORIGIN: Timestamp = Timestamp(1_000_000_000);

/// The fields that are used. A negative one is unknown.
struct Entry {
    submit: i64,
    run: i64,
    allocated: i64,
    requested: i64,
    time_limit: i64,
    user: i64,
    group: i64,
}

/// A file whose name ends in `.gz` is unpacked.
pub fn read_file(path: &Path) -> anyhow::Result<Trace> {
    let read_it = || {
        let file = std::fs::File::open(path)?;
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
            read(BufReader::new(flate2::read::MultiGzDecoder::new(file)))
        } else {
            read(BufReader::new(file))
        }
    };
    read_it().with_context(|| format!("cannot read {}", path.display()))
}

pub fn read(mut input: impl BufRead) -> anyhow::Result<Trace> {
    let (mut entries, mut bytes) = (Vec::new(), Vec::new());
    let (mut processors, mut nodes) = (None, None);
    for number in 1u64.. {
        bytes.clear();
        match input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes)? as u64 {
            0 => break,
            LONGEST_LINE => bail!("line {number} is longer than {} KiB", LONGEST_LINE >> 10),
            _ if entries.len() == MOST_JOBS => bail!("it has more than {MOST_JOBS} jobs"),
            _ => {}
        }
        let text = String::from_utf8_lossy(&bytes);
        let (data, comment) =
            text.trim_start_matches('\u{feff}').split_once(';').unwrap_or((text.trim_start_matches('\u{feff}'), ""));
        processors = processors.or_else(|| header(comment, "MaxProcs"));
        nodes = nodes.or_else(|| header(comment, "MaxNodes"));
        if !data.trim().is_empty() {
            entries.push(Entry::parse(data).with_context(|| format!("line {number}"))?);
        }
    }
    let widest = || entries.iter().map(|entry| entry.allocated.max(entry.requested)).max();
    let processors = processors.or_else(|| nodes.max(widest())).unwrap_or(0);
    let mut jobs: Vec<_> = entries.iter().filter_map(|entry| entry.job(processors)).collect();
    if jobs.is_empty() {
        bail!("it has no job with a run time, a requested time and a number of processors");
    }
    jobs.sort_by_key(|job| job.arrives);
    let skipped = entries.len() - jobs.len();
    Ok(Trace { directory: directory(&jobs), jobs, processors: u32::try_from(processors).ok(), skipped })
}

fn header(comment: &str, key: &str) -> Option<i64> {
    let (_, value) = comment.split_once(':').filter(|(name, _)| name.trim().eq_ignore_ascii_case(key))?;
    value.split_whitespace().next()?.parse::<i32>().ok().filter(|count| *count > 0).map(i64::from)
}

impl Entry {
    fn parse(line: &str) -> anyhow::Result<Self> {
        let words: Vec<_> = line.split_whitespace().collect();
        if words.len() < FIELDS {
            bail!("it has {} fields, and a job in SWF has {FIELDS}; a packed file's name must end in .gz", words.len());
        }
        let field = |position: usize| {
            let value = words[position - 1].parse::<f64>().ok().filter(|value| value.abs() <= GREATEST);
            value
                .map(|value| value.round() as i64)
                .with_context(|| format!("field {position} is not a number up to {GREATEST}"))
        };
        let (submit, run, allocated, requested) = (field(2)?, field(4)?, field(5)?, field(8)?);
        Ok(Self { submit, run, allocated, requested, time_limit: field(9)?, user: field(12)?, group: field(13)? })
    }

    fn job(&self, processors: i64) -> Option<TraceJob> {
        let width = if self.requested > 0 { self.requested } else { self.allocated };
        if self.run <= 0
            || self.time_limit <= 0
            || width <= 0
            || self.submit < 0
            || self.allocated.max(self.requested) > processors
        {
            return None;
        }
        let (user, group) = (self.user.max(0), self.group.max(0));
        let (name, account): (Name, Name) = (format!("user{user}").into(), format!("group{group}").into());
        let spec = JobSpec {
            account: Some(account.clone()),
            needs: Needs { tasks: Some(width as u32), ..Needs::default() },
            time_limit: Some(TimeLimit::of(self.time_limit)),
            ..JobSpec::default()
        };
        let owner = User { uid: user as u32 + 1, gid: group as u32 + 1, name, group: account };
        Some(TraceJob { arrives: ORIGIN + self.submit, length: self.run.min(self.time_limit), owner, spec })
    }
}

/// An account for each of the log's groups, and one share for each account and user.
pub fn directory(jobs: &[TraceJob]) -> Directory {
    let mut directory = Directory::initial();
    for User { name, group, .. } in jobs.iter().map(|job| &job.owner) {
        directory
            .accounts
            .entry(group.clone())
            .or_insert_with(|| Account { parent: Some(ROOT.into()), ..Account::default() });
        directory.users.entry(name.clone()).or_default();
        for key in [AssociationKey::of_account(group), AssociationKey::of_user(group, name)] {
            directory.associations.entry(key).or_default();
        }
    }
    directory
}
