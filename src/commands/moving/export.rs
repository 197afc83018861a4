//! `rota export-slurm`: all that a running Slurm knows, on standard output.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{BufWriter, ErrorKind, IsTerminal, StdoutLock};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use nix::sys::stat::{Mode, SFlag, fchmod, fstat};

use super::arguments::{self, ArgumentLists};
use super::file::Writer;
use super::slurm::Slurm;
use super::{accounts, history, queue, site};
use crate::commands::{cli, host};
use crate::model::text::moment;
use crate::model::{Seconds, Timestamp};

pub const NAME: &str = "export-slurm";

const DAY: Seconds = 24 * 3600;
/// No job of Slurm's ended before 2002.
const FIRST_YEAR: Timestamp = Timestamp(1_009_843_200);
const WIDEST_SLICE: Seconds = 90 * DAY;
/// slurmdbd holds a whole answer in memory.
const RECORDS_IN_A_SLICE: u64 = 50_000;
const IDS_IN_A_QUERY: usize = 1000;
const ENDED_STATES: &str = "--state=BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,RV,TO";
/// slurmctld tells slurmdbd of a job, and saves its state, a moment after the event.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const MOST_SETTLINGS: usize = 4;

pub fn describe() -> clap::Command {
    cli::command(NAME, "Write a running Slurm's accounts, usage, history and queue to standard output").after_help(
        "Run it as root on slurmctld's host. It changes nothing there.\n\
         The export holds the scripts and environments of waiting jobs, so keep it private.",
    )
}

struct Exporter {
    slurm: Slurm,
    out: Writer<BufWriter<StdoutLock<'static>>>,
    /// From `scontrol show config`.
    config: BTreeMap<String, String>,
    ended_jobs: u64,
    last_progress: Instant,
}

type Record = Vec<Vec<u8>>;

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    cli::parse(describe(), arguments)?;
    let stdout = std::io::stdout();
    ensure!(!stdout.is_terminal(), "the export goes to standard output: `rota {NAME} >slurm.export`");
    if SFlag::from_bits_truncate(fstat(&stdout)?.st_mode) & SFlag::S_IFMT == SFlag::S_IFREG {
        fchmod(&stdout, Mode::S_IRUSR | Mode::S_IWUSR).context("cannot make the export private")?;
    }
    let slurm = Slurm::find()?;
    let config = read_config(&slurm)?;
    let out = Writer::new(BufWriter::with_capacity(1 << 16, stdout.lock()))?;
    Exporter { slurm, out, config, ended_jobs: 0, last_progress: Instant::now() }.export()?;
    Ok(ExitCode::SUCCESS)
}

fn read_config(slurm: &Slurm) -> anyhow::Result<BTreeMap<String, String>> {
    let text = slurm.text(&["scontrol", "show", "config"])?;
    let pairs = text.lines().filter_map(|line| line.split_once(" = "));
    Ok(pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect())
}

fn field<'a>(record: &'a Record, columns: &[&str], name: &str) -> &'a [u8] {
    columns.iter().position(|column| *column == name).map_or(&[], |index| &record[index])
}

fn number(field: &[u8]) -> Option<i64> {
    std::str::from_utf8(field).ok()?.parse().ok()
}

fn in_own_record<'a>(job: &Record, lists: &ArgumentLists<'a>) -> Option<Vec<&'a [u8]>> {
    let get = |name| field(job, queue::COLUMNS, name);
    lists.of_job(number(get("JobID"))? as u32, number(get("GroupID"))? as u32, get("Name"), get("Command"))
}

impl Exporter {
    fn setting(&self, key: &str) -> &str {
        self.config.get(key).map_or("", String::as_str)
    }

    /// History is read both before and after the queue, so a job that ends meanwhile is in one of them.
    fn export(mut self) -> anyhow::Result<()> {
        let state = PathBuf::from(self.setting("StateSaveLocation"));
        std::fs::read_dir(&state)
            .with_context(|| format!("run this as root on slurmctld's host, since it must read {}", state.display()))?;
        let has_database = self.setting("AccountingStorageType").contains("slurmdbd");
        let (began, mut columns) = (host::now() - 60, Vec::new());
        if has_database {
            self.accounts()?;
            let known = self.slurm.text(&["sacct", "--helpformat"])?;
            columns.extend(history::COLUMNS.iter().filter(|name| known.split_whitespace().any(|each| each == **name)));
            self.out.columns("history", &columns)?;
            self.history(&columns, Timestamp(1), began)?;
        } else {
            cli::inform(NAME, "this Slurm has no slurmdbd, and so no accounts, usage or history");
        }
        let (taken, jobs) = (host::now(), self.list(&["squeue", "--noconvert"], queue::COLUMNS)?);
        self.site(taken)?;
        if has_database {
            self.document("usage", &["scontrol", "show", "assoc_mgr", "flags=assoc,qos"])?;
            std::thread::sleep(SETTLING_TIME);
            self.history(&columns, began, host::now() + 1)?;
        }
        self.scrontabs(&jobs)?;
        let queued = self.queue(jobs, &state, has_database)?;
        self.out.finish()?;
        cli::inform(NAME, format_args!("{} ended jobs, and {queued} that wait or run", self.ended_jobs));
        cli::hint(NAME, "the export holds users' scripts and environments, which may hold secrets: keep it private");
        Ok(())
    }

    fn list(&self, command: &[&str], columns: &[&str]) -> anyhow::Result<Vec<Record>> {
        let (format, mut records) = (self.slurm.format(columns), Vec::new());
        self.slurm.records(&[command, &["--all", "--noheader", "-O", &format]].concat(), columns.len(), |record| {
            records.push(record);
            Ok(())
        })?;
        Ok(records)
    }

    fn table(&mut self, kind: &str, columns: &[&str], records: Vec<Record>) -> anyhow::Result<()> {
        self.out.columns(kind, columns)?;
        Ok(records.into_iter().try_for_each(|record| self.out.row(kind, record))?)
    }

    /// What a command prints, a line to a row.
    fn document(&mut self, kind: &str, command: &[&str]) -> anyhow::Result<()> {
        let output = self.slurm.output(command)?;
        let lines = output.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
        self.table(kind, &["Line"], lines.map(|line| vec![line.to_vec()]).collect())
    }

    fn accounts(&mut self) -> anyhow::Result<()> {
        let show = |columns: &[&str]| {
            self.slurm.text(&["sacctmgr", "-nP", "show", "qos", &format!("format={}", columns.join(","))])
        };
        let mut columns = accounts::QOS_COLUMNS.to_vec();
        let text = show(&columns).or_else(|_| {
            show(&["Name"])?;
            columns.retain(|column| show(&[column]).is_ok());
            show(&columns)
        })?;
        let mut records = Vec::<Record>::new();
        for line in text.lines() {
            // The description comes last, since it may hold bars and newlines.
            let record: Record = line.splitn(columns.len(), '|').map(Vec::from).collect();
            match records.last_mut().and_then(|last| last.last_mut()) {
                Some(description) if record.len() < columns.len() => description.extend([" ", line].concat().bytes()),
                _ => records.push(record),
            }
        }
        self.table("qos", &columns, records)?;
        let cluster = self.setting("ClusterName").to_owned();
        self.document("association", &["sacctmgr", "-i", "dump", &cluster, "File=/proc/self/fd/1"])?;
        self.document("resource", &["sacctmgr", "-nP", "show", "resource", "WithClusters"])
    }

    fn site(&mut self, taken: Timestamp) -> anyhow::Result<()> {
        // Read anew, since jobs may have come.
        self.config = read_config(&self.slurm)?;
        let mut facts: Record = site::SETTINGS.iter().map(|key| self.setting(key).into()).collect();
        facts.push(taken.0.to_string().into());
        self.table("slurm", &[site::SETTINGS, &["Taken"]].concat(), vec![facts])?;
        let partitions = self.list(&["sinfo"], site::PARTITION_COLUMNS)?;
        self.table("partition", site::PARTITION_COLUMNS, partitions)?;
        let nodes = self.list(&["sinfo", "--Node"], site::NODE_COLUMNS)?;
        self.table("node", site::NODE_COLUMNS, nodes)?;
        self.document("reservation", &["scontrol", "--oneliner", "show", "reservation"])
    }

    /// The attempts that ended from `since` to just before `until`, each with its steps.
    fn history(&mut self, columns: &[&str], mut since: Timestamp, until: Timestamp) -> anyhow::Result<()> {
        let mut width = WIDEST_SLICE;
        while since < until {
            let end = (since + width).max(FIRST_YEAR).min(until);
            let records = self.slice(columns, since.0..end.0)?;
            if records > RECORDS_IN_A_SLICE {
                width = (width * RECORDS_IN_A_SLICE as i64 / records as i64).max(3600);
            } else if records < RECORDS_IN_A_SLICE / 4 {
                width = (width * 2).min(WIDEST_SLICE);
            }
            if self.ended_jobs > 0 && self.last_progress.elapsed() > Duration::from_secs(5) {
                self.last_progress = Instant::now();
                cli::inform(NAME, format_args!("{} jobs up to {}", self.ended_jobs, moment::iso(end)));
            }
            since = end;
        }
        Ok(())
    }

    /// Returns how many lines it has.
    fn slice(&mut self, columns: &[&str], span: Range<i64>) -> anyhow::Result<u64> {
        let utc = |at| anyhow::Ok(jiff::Timestamp::from_second(at)?.strftime("%FT%T").to_string());
        // Asking by state finds the jobs that never became eligible too.
        let window = [ENDED_STATES, "-S", &utc((span.start - 1).max(1))?, "-E", &utc(span.end)?];
        let delimiter = format!("--delimiter={}", self.slurm.separator);
        let sacct = ["sacct", "-aDnp", "--noconvert", &delimiter, "-o"];
        let has_ended = |end: &[u8]| number(end).is_some_and(|at| span.contains(&at));
        let began_before = |start: &[u8]| number(start).is_some_and(|at| at < span.start);

        // sacct leaves out the steps that ended before its window, so a job that began before is asked for by id.
        let (mut earlier, mut is_empty) = (BTreeSet::new(), true);
        self.slurm.records(&[&sacct[..], &["JobIDRaw,Start,End", "-X"], &window].concat(), 3, |job| {
            is_empty = false;
            if has_ended(&job[2]) && began_before(&job[1]) {
                earlier.insert(String::from_utf8_lossy(&job[0]).into_owned());
            }
            Ok(())
        })?;
        let (format, mut lines) = (columns.join(","), 0);
        let mut copy = |selection: &[&str], is_chosen: &dyn Fn(&Record) -> bool| {
            let mut is_wanted = false;
            self.slurm.records(&[&sacct[..], &[&format], selection].concat(), columns.len(), |record| {
                // A step goes with the job before it.
                if !field(&record, columns, "JobIDRaw").contains(&b'.') {
                    is_wanted = has_ended(field(&record, columns, "End")) && is_chosen(&record);
                    self.ended_jobs += u64::from(is_wanted);
                }
                if is_wanted {
                    lines += 1;
                    self.out.row("history", record)?;
                }
                Ok(())
            })
        };
        let id = |job: &Record| String::from_utf8_lossy(field(job, columns, "JobIDRaw")).into_owned();
        let is_earlier = |job: &Record| began_before(field(job, columns, "Start")) && earlier.contains(&id(job));
        for ids in Vec::from_iter(earlier.iter().cloned()).chunks(IDS_IN_A_QUERY) {
            // An array's id brings all its tasks.
            copy(&["-j", &ids.join(",")], &|job| is_earlier(job) && ids.binary_search(&id(job)).is_ok())?;
        }
        if !is_empty {
            copy(&window, &|job| !is_earlier(job))?;
        }
        Ok(lines)
    }

    /// Each entry of a table is a job in the queue, so only the owners of jobs can have one in force.
    fn scrontabs(&mut self, jobs: &[Record]) -> anyhow::Result<()> {
        let mut tables = Vec::new();
        if self.setting("ScronParameters").contains("enable") {
            for user in BTreeSet::from_iter(jobs.iter().map(|job| field(job, queue::COLUMNS, "UserName"))) {
                // It fails for a user who has none.
                let table = self.slurm.output(&["scrontab", "-l", "-u", &String::from_utf8_lossy(user)]);
                tables.extend(table.ok().filter(|text| !text.is_empty()).map(|text| vec![user.to_vec(), text]));
            }
        }
        self.table("scrontab", &["User", "Text"], tables)
    }

    /// Running jobs come first and dependent ones last, so that the import knows every parent before its children.
    fn queue(&mut self, mut jobs: Vec<Record>, state: &Path, has_database: bool) -> anyhow::Result<usize> {
        fn get<'a>(job: &'a Record, name: &str) -> &'a [u8] {
            field(job, queue::COLUMNS, name)
        }
        let waits = |job: &Record| queue::is_waiting(&String::from_utf8_lossy(get(job, "State")));
        jobs.sort_by_key(|job| (waits(job), get(job, "Dependency") != b"(null)", number(get(job, "JobID"))));
        let waiting: Vec<_> = jobs.iter().filter(|job| waits(job) && get(job, "BatchFlag") != b"0").collect();
        let lines =
            if has_database { self.submit_lines(waiting.iter().map(|job| get(job, "ArrayJobID")))? } else { [].into() };
        let line_of = |job: &Record| lines.get(get(job, "ArrayJobID")).map_or(&[][..], Vec::as_slice);
        let arguments_of = |job: &Record, lists: &ArgumentLists| match get(job, "Command") {
            b"" | b"(null)" => Some(Vec::new()),
            command => match lists.of(command, line_of(job)).or_else(|| in_own_record(job, lists)) {
                Some(words) => Some(words.iter().flat_map(|word| [*word, b"\0"].concat()).collect()),
                None => arguments::has_none(command, line_of(job)).then(Vec::new),
            },
        };
        let (mut saved, are_shown) = (Vec::new(), self.setting("SLURM_VERSION") < "23");
        for settling in 0..=MOST_SETTLINGS {
            saved = std::fs::read(state.join("job_state")).unwrap_or_default();
            let lists = ArgumentLists::find(&saved, are_shown);
            if settling == MOST_SETTLINGS || waiting.iter().all(|job| arguments_of(job, &lists).is_some()) {
                break;
            }
            std::thread::sleep(SETTLING_TIME);
        }
        let lists = ArgumentLists::find(&saved, are_shown);
        let added = ["ExcNodes", "SubmitLine", "Script", "Environment", "Arguments", "ArgumentsKnown"];
        let excluded = self.excluded_nodes()?;
        self.out.columns("queue", &[queue::COLUMNS, &added].concat())?;
        for job in &jobs {
            // The tasks of an array share its files.
            let id = number(get(job, "ArrayJobID")).unwrap_or_default();
            let read = |name| {
                let path = state.join(format!("hash.{}/job.{id}/{name}", id % 10));
                match if waits(job) { std::fs::read(&path) } else { Ok(Vec::new()) } {
                    Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
                    result => result.with_context(|| format!("cannot read {}", path.display())),
                }
            };
            let arguments = arguments_of(job, &lists);
            let known = Vec::from(if arguments.is_some() { "yes" } else { "no" });
            let more = [
                excluded.get(get(job, "JobID")).cloned().unwrap_or_default(),
                line_of(job).to_vec(),
                read("script")?,
                read("environment")?,
                arguments.unwrap_or_default(),
                known,
            ];
            self.out.row("queue", job.iter().chain(&more))?;
        }
        Ok(jobs.len())
    }

    /// By job. Slurm 22.05 has no long name for this field.
    fn excluded_nodes(&self) -> anyhow::Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let (format, mut lists) = (format!("%A{0}%x{0}", self.slurm.separator), BTreeMap::new());
        self.slurm.records(&["squeue", "--all", "--noheader", "-o", &format], 2, |mut record| {
            lists.insert(record.remove(0), record.remove(0));
            Ok(())
        })?;
        Ok(lists)
    }

    /// By the id of the job or its array.
    fn submit_lines<'a>(&self, ids: impl Iterator<Item = &'a [u8]>) -> anyhow::Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let ids = Vec::from_iter(BTreeSet::from_iter(ids.map(String::from_utf8_lossy)));
        let (delimiter, mut lines) = (format!("--delimiter={}", self.slurm.separator), BTreeMap::new());
        for some in ids.chunks(IDS_IN_A_QUERY) {
            let command = ["sacct", "-aXnp", &delimiter, "-o", "JobID,SubmitLine", "-j", &some.join(",")];
            self.slurm.records(&command, 2, |mut record| {
                let id = record[0].iter().copied().take_while(u8::is_ascii_digit).collect();
                lines.insert(id, record.remove(1));
                Ok(())
            })?;
        }
        Ok(lines)
    }
}
