//! `rota import`, and what else takes a Slurm site's files.

mod importing;
mod trying;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{SystemTime, UNIX_EPOCH};

use nix::unistd::{User, getgid, getuid};

use crate::harness::Cluster;

type Fields = BTreeMap<String, String>;

/// An export as `rota export-slurm` would write it, of the site `lab` with the account `physics`.
#[derive(Clone)]
struct Export {
    rows: Vec<(&'static str, Fields)>,
    work_dir: String,
}

fn me() -> String {
    User::from_uid(getuid()).unwrap().unwrap().name
}

/// From `Key=value|Key=value`. The last of a key counts.
fn fields(text: &str) -> Fields {
    let pairs = text.split('|').filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| (key.into(), value.into())).collect()
}

impl Export {
    fn new(cluster: &Cluster) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        Self { rows: Vec::new(), work_dir: cluster.path("").display().to_string() }
            .row("slurm", &format!("ClusterName=lab|NEXT_JOB_ID=50|Taken={now}"))
            .row("qos", "Name=normal|MaxWall=")
            .lines(
                "association",
                &format!("Cluster - 'lab'\nAccount - 'physics'\nParent - 'physics'\nUser - '{}'", me()),
            )
    }

    fn row(mut self, kind: &'static str, text: &str) -> Self {
        self.rows.push((kind, fields(text)));
        self
    }

    fn lines(self, kind: &'static str, text: &str) -> Self {
        text.lines().fold(self, |export, line| export.row(kind, &format!("Line={line}")))
    }

    fn used(self, seconds: u32) -> Self {
        let head = format!("ClusterName=lab Account=physics UserName={}(1) Partition= Priority=0", me());
        self.lines(
            "usage",
            &format!("{head}\n UsageRaw/Norm/Efctv={seconds}.00/1/1\n GrpTRESMins=cpu=N({})", seconds / 60),
        )
    }

    /// It waited for a minute, and then had two CPUs for an hour, on 14 November 2023.
    fn ended(self, id: u32, more: &str) -> Self {
        let text = format!(
            "JobIDRaw={id}|JobID={id}|JobName=old|UID=4242|GID=4242|User=gone|Account=physics|QOS=normal|Partition=main|\
             State=COMPLETED|Submit=1699959940|Eligible=1699959940|Start=1699960000|End=1699963600|NodeList=c1|\
             AllocTRES=cpu=2,mem=1G,node=1|{more}"
        );
        self.row("history", &text)
    }

    /// Its script adds a line to the file `ran`.
    fn queued(self, id: u32, more: &str) -> Self {
        let text = format!(
            "JobID={id}|ArrayJobID={id}|State=PENDING|PriorityLong=1|BatchFlag=1|Name=job{id}|UserID={}|GroupID={}|\
             UserName={}|Account=physics|Partition=main|SubmitTime=1700000000|TimeLimit=10:00|MinMemory=100M|WorkDir={}|\
             Script=#!/bin/sh\\x0aecho $SLURM_JOB_NAME $SLURM_ARRAY_TASK_ID $WORD \"$@\" >>ran\\x00|ArgumentsKnown=yes|{more}",
            getuid(),
            getgid(),
            me(),
            self.work_dir
        );
        self.row("queue", &text)
    }

    fn save(&self, cluster: &Cluster, name: &str) {
        let mut lines = vec!["rota-export\t1".to_owned()];
        for kind in BTreeSet::from_iter(self.rows.iter().map(|(kind, _)| *kind)) {
            let rows = self.rows.iter().filter(|(each, _)| *each == kind).map(|(_, row)| row);
            let columns = Vec::from_iter(BTreeSet::from_iter(rows.clone().flat_map(|row| row.keys().cloned())));
            lines.push(format!("columns\t{kind}\t{}", columns.join("\t")));
            for row in rows {
                let values = Vec::from_iter(columns.iter().map(|column| row.get(column).cloned().unwrap_or_default()));
                lines.push(format!("{kind}\t{}", values.join("\t")));
            }
        }
        let (mut sum, mut text) = (flate2::Crc::new(), String::new());
        for line in lines.iter().map(String::as_str).chain(["end"]) {
            sum.update(line.as_bytes());
            text += &format!("{line}\t{:08x}\n", sum.sum());
        }
        cluster.write(name, &text);
    }

    /// Returns all that the import says.
    fn import(&self, cluster: &Cluster, options: &str) -> String {
        self.save(cluster, "export");
        cluster.ok(&format!("rota import {options} export 2>&1"))
    }
}
