//! The small parts of an export: all but the history and the queue.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Context;

use super::file::{Reader, Row};
use super::values::names;
use super::{accounts, history, usage};
use crate::commands::inspect::RESERVATION_FLAGS;
use crate::model::accounts::Directory;
use crate::model::import::ImportedSite;
use crate::model::text::{array, hostlist, licenses};
use crate::model::*;

/// Of `scontrol show config`.
pub const SETTINGS: &[&str] = &["ClusterName", "SLURM_VERSION", "NEXT_JOB_ID", "DefMemPerCPU"];
pub const PARTITION_COLUMNS: &[&str] = &["PartitionName", "Available"];
pub const NODE_COLUMNS: &[&str] = &["NodeList", "StateLong", "User", "TimeStamp", "Reason"];

/// A node that is drained with this reason has been lent to rota.
const LENT: &str = "rota";
/// They ask for what every reservation here does anyway.
const IMPLIED_FLAGS: [&str; 1] = ["PART_NODES"];

pub struct Facts {
    pub taken: Timestamp,
    pub cluster: Name,
    pub default_memory_per_cpu: Option<u64>,
}

/// What one reading of the whole file gives.
pub struct Survey {
    pub facts: Facts,
    pub last_job_id: u32,
    /// For each id, its lines in history and in the queue.
    pub attempts: foldhash::HashMap<JobId, u32>,
    pub lines: u64,
    rows: BTreeMap<String, Vec<Row>>,
}

impl Survey {
    /// Fails if any line is damaged or missing.
    pub fn of(path: &Path) -> anyhow::Result<Self> {
        let (mut reader, mut rows, mut lines) = (Reader::open(path)?, BTreeMap::<_, Vec<_>>::new(), 0);
        let mut attempts = foldhash::HashMap::default();
        while let Some(row) = reader.next_row()? {
            lines = row.line;
            let id = match &*row.kind {
                "history" => history::subject(&row).ok().filter(|(_, step)| step.is_none()).map(|(id, _)| id),
                "queue" => row.number("JobID").map(JobId),
                kind => {
                    rows.entry(kind.to_owned()).or_default().push(row);
                    None
                }
            };
            id.into_iter().for_each(|id| *attempts.entry(id).or_default() += 1);
        }
        let slurm = rows.get("slurm").and_then(|rows| rows.first()).context("the export does not say whose it is")?;
        let facts = Facts {
            taken: Timestamp(slurm.required("Taken")?),
            cluster: slurm.text("ClusterName").into(),
            default_memory_per_cpu: slurm.number("DefMemPerCPU"),
        };
        let handed_out = slurm.number::<u32>("NEXT_JOB_ID").unwrap_or(0).saturating_sub(1);
        let last_job_id = attempts.keys().map(|id| id.0).fold(handed_out, u32::max);
        Ok(Self { facts, last_job_id, attempts, lines, rows })
    }

    pub fn rows(&self, kind: &str) -> &[Row] {
        self.rows.get(kind).map_or(&[], Vec::as_slice)
    }

    /// Those in which Slurm would still start a job.
    pub fn open_partitions(&self) -> Vec<String> {
        let open = self.rows("partition").iter().filter(|row| matches!(&*row.text("Available"), "up" | "drain"));
        let mut names: Vec<_> = open.map(|row| row.text("PartitionName").into_owned()).collect();
        names.dedup();
        names
    }

    /// `present` has the accounts that are there already. What stays behind goes into `notes`.
    pub fn site(&self, present: &Directory, notes: &mut Vec<String>) -> Result<ImportedSite, Failure> {
        let mut site = ImportedSite {
            last_job_id: JobId(self.last_job_id),
            accounts: accounts::edit(self.rows("qos"), self.rows("association"), present, notes)?,
            usage: usage::usage(self.rows("usage")),
            ..ImportedSite::default()
        };
        for row in self.rows("reservation").iter().filter(|row| row.text("Line").starts_with("ReservationName=")) {
            match reservation(&row.text("Line"), notes) {
                Ok(reservation) => site.reservations.push(reservation),
                Err(error) => notes.push(format!("line {}: a reservation stays behind: {error}", row.line)),
            }
        }
        // A node has a line for each of its partitions.
        for (node, row) in BTreeMap::from_iter(self.rows("node").iter().map(|row| (row.text("NodeList"), row))) {
            let (state, reason) = (row.text("StateLong"), Name::from(row.text("Reason")));
            let list = match state.trim_end_matches(|character: char| !character.is_alphabetic()) {
                _ if reason == LENT => continue,
                "drained" | "draining" | "fail" | "failing" => &mut site.drained,
                "down" if reason != "Not responding" => &mut site.down,
                _ => continue,
            };
            let by = row.text("User").split('(').next().unwrap_or_default().into();
            let at = row.time("TimeStamp").unwrap_or(self.facts.taken);
            list.push((node.into(), Notice { cause: NoticeCause::Admin, reason, by, at }));
        }
        let stays =
            |row: &Row| format!("a remote licence stays behind; `sacctmgr add resource` adds it: {}", row.text("Line"));
        notes.extend(self.rows("resource").iter().map(stays));
        Ok(site)
    }
}

fn reservation(line: &str, notes: &mut Vec<String>) -> anyhow::Result<Reservation> {
    let (line, comment) = line.split_once(" Comment=").map_or((line, None), |(line, text)| (line, Some(text.trim())));
    let (name, line) = line["ReservationName=".len()..].split_once(" StartTime=").context("it has no StartTime")?;
    let (start, line) = line.split_once(' ').unwrap_or_default();
    let mut reservation = Reservation {
        name: name.into(),
        start: Timestamp(start.parse()?),
        comment: comment.map(Name::from),
        ..Reservation::default()
    };
    let mut node = Name::default();
    for (key, value) in
        line.split(' ').filter_map(|word| word.split_once('=')).filter(|(_, value)| !matches!(*value, "" | "(null)"))
    {
        match key {
            "EndTime" => reservation.end = Timestamp(value.parse()?),
            "Nodes" => {
                reservation.nodes = hostlist::expand(value)?
                    .into_iter()
                    .map(|node| ReservedNode { node, cpus: None, gres: Vec::new() })
                    .collect()
            }
            "NodeName" => node = value.into(),
            "CoreIDs" => {
                let cores = array::parse_indexes(value)?.len() as u32;
                reservation.nodes.iter_mut().filter(|part| part.node == node).for_each(|part| part.cpus = Some(cores));
            }
            "Features" => reservation.features = Some(value.into()),
            "PartitionName" => reservation.partition = Some(value.into()),
            "Users" => reservation.users = names(value),
            "Groups" => reservation.groups = names(value),
            "Accounts" => reservation.accounts = names(value),
            "Licenses" => reservation.licenses = licenses::parse(value)?,
            "MaxStartDelay" => reservation.max_start_delay = Some(crate::model::text::duration::parse_seconds(value)?),
            "Flags" => {
                for word in value.split(',').filter(|word| !IMPLIED_FLAGS.contains(word)) {
                    let (word, time) = word.split_once('=').unwrap_or((word, ""));
                    if !time.is_empty() {
                        reservation.purge_after = Some(crate::model::text::duration::parse_seconds(time)?);
                    }
                    match RESERVATION_FLAGS.iter().find(|(_, name)| *name == word) {
                        Some((crate::model::ReservationFlag::TimeFloat, _)) => notes.push(format!(
                            "reservation {name} comes without {word}, and stays where it was; create it anew"
                        )),
                        Some((flag, _)) => reservation.flags.push(*flag),
                        None => notes.push(format!("reservation {name} comes without {word}, which rota lacks")),
                    }
                }
            }
            _ => {}
        }
    }
    anyhow::ensure!(reservation.start < reservation.end, "{name} has no length");
    Ok(reservation)
}
