//! `rota import`: an export into the running controller, a slice at a time.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::file::{Reader, Row};
use super::site::Survey;
use super::{history, queue};
use crate::commands::cli::{self, flag};
use crate::commands::table;
use crate::model::import::{Import, ImportedSite, Provenance};
use crate::model::text::moment;
use crate::model::{Condition, Failure, FailureKind, Hold, Job, JobId, Name, Step, Timestamp, codec};
use crate::protocol::accounts::{AccountsQuery, DirectoryView};
use crate::protocol::client::Client;

pub const NAME: &str = "import";

/// A slice is one commit, and others wait for it. A job or step on one node weighs 1.
const SLICE_WEIGHT: usize = 2000;
const BYTES_PER_WEIGHT: usize = 2048;
/// Admitting and planning a job costs about as much as storing so many.
const WAITING_WEIGHT: usize = 8;
/// In a trial, new ids start at a multiple of this, and at least this far above Slurm's.
const TRIAL_GAP: u32 = 10_000_000;

pub fn describe() -> clap::Command {
    let file = clap::Arg::new("file").value_name("FILE").required(true).value_parser(clap::value_parser!(PathBuf));
    cli::command(NAME, "Bring an export of Slurm's into the running controller").args([
        file.help("From `rota export-slurm`; it may be gzipped"),
        flag("trial", None, "Leave the queue behind, and give new jobs ids far above Slurm's"),
        flag("dry-run", None, "Change nothing; say what would come, and what cannot and why"),
    ])
}

struct Importer {
    client: Client,
    survey: Survey,
    is_trial: bool,
    /// What each slice starts as.
    blank: Import,
    slice: Import,
    weight: usize,
    /// The attempt whose steps are being read.
    open: Option<(Job, Vec<Step>)>,
    /// For each id that has a line to come: how many attempts have ended, and when the last was submitted.
    ended: HashMap<JobId, (u32, Timestamp)>,
    /// Jobs and arrays of Slurm's queue that are not in rota's, and the owners and names of those.
    behind: HashSet<JobId>,
    namesakes_behind: HashSet<(u32, Name)>,
    has_reached_dependents: bool,
    said: HashSet<String>,
    counts: Counts,
}

#[derive(Default)]
struct Counts {
    ended: usize,
    steps: usize,
    waiting: usize,
    running: usize,
    left: usize,
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let mut matches = cli::parse(describe(), arguments)?;
    let path: PathBuf = matches.remove_one("file").unwrap_or_default();
    let (is_trial, dry_run) = (matches.get_flag("trial"), matches.get_flag("dry-run"));
    let (survey, mut client) = (Survey::of(&path)?, Client::default());
    let view: DirectoryView = client.ask(AccountsQuery::Directory)?.try_into()?;
    let mut notes = Vec::new();
    let mut site = survey.site(&view.directory, &mut notes)?;
    if is_trial {
        site.last_job_id.0 =
            (site.last_job_id.0 / TRIAL_GAP + 2).saturating_mul(TRIAL_GAP).min(u32::MAX - TRIAL_GAP) - 1;
    }
    let summary = summary_of(&survey, &site);
    // A dry run keeps nothing, so its waiting jobs need the accounts again.
    let again = dry_run.then(|| Box::new(ImportedSite { usage: Vec::new(), ..site.clone() }));
    let blank = Import { taken: survey.facts.taken, dry_run, site: again, ..Import::default() };
    let mut importer = Importer {
        client,
        survey,
        is_trial,
        slice: Import { site: Some(Box::new(site)), ..blank.clone() },
        blank,
        weight: 0,
        open: None,
        ended: HashMap::default(),
        behind: HashSet::default(),
        namesakes_behind: HashSet::default(),
        has_reached_dependents: false,
        said: HashSet::default(),
        counts: Counts::default(),
    };
    importer.warn_of_open_partitions();
    importer.send().map_err(|failure| with_hint(failure, "nothing has changed"))?;
    notes.into_iter().for_each(|note| importer.say(note));
    importer
        .jobs(Reader::open(&path)?)
        .map_err(|failure| with_hint(failure, "run the import again to bring the rest"))?;
    importer.report(&summary)?;
    Ok(ExitCode::SUCCESS)
}

fn with_hint(failure: Failure, hint: &str) -> Failure {
    Failure { detail: format!("{}\n{hint}", failure.detail).trim_start().into(), ..failure }
}

fn summary_of(survey: &Survey, site: &ImportedSite) -> String {
    let count = |start| survey.rows("association").iter().filter(|row| row.text("Line").starts_with(start)).count();
    format!(
        "cluster {} as of {}\n  {} QOS, {} accounts, {} associations of users\n  {} records of usage\n  \
         {} reservations\n  {} nodes out of service\n  new jobs get ids above {}\n",
        cli::printable(&survey.facts.cluster),
        moment::iso(survey.facts.taken),
        survey.rows("qos").len(),
        count("Account - "),
        count("User - "),
        site.usage.len(),
        site.reservations.len(),
        site.drained.len() + site.down.len(),
        site.last_job_id,
    )
}

impl Importer {
    fn say(&mut self, text: String) {
        if !self.said.contains(&text) {
            cli::inform(NAME, &text);
            self.said.insert(text);
        }
    }

    fn warn_of_open_partitions(&self) {
        let open = self.survey.open_partitions();
        if !self.is_trial && !open.is_empty() {
            cli::inform(NAME, format_args!("warning: Slurm's partitions were open: {}", open.join(", ")));
            cli::hint(NAME, "a waiting job may run under both; set each State=INACTIVE in Slurm, and export again");
        }
    }

    fn jobs(&mut self, mut reader: Reader) -> Result<(), Failure> {
        let mut last_progress = Instant::now();
        while let Some(row) = reader.next_row()? {
            match &*row.kind {
                "history" => self.history(&row)?,
                "queue" if !self.is_trial => self.queued(&row)?,
                _ => {}
            }
            if self.weight >= SLICE_WEIGHT {
                self.send()?;
                if last_progress.elapsed() > Duration::from_secs(5) {
                    last_progress = Instant::now();
                    cli::inform(NAME, format_args!("{}%", 100 * row.line / self.survey.lines.max(1)));
                }
            }
        }
        self.close_attempt()?;
        self.send()
    }

    fn send(&mut self) -> Result<(), Failure> {
        let mut slice = std::mem::replace(
            &mut self.slice,
            Import { site: None, taken: self.blank.taken, dry_run: self.blank.dry_run, ..Import::default() },
        );
        if !slice.waiting.is_empty() {
            slice.site.clone_from(&self.blank.site);
        }
        self.weight = 0;
        let waiting: HashMap<_, _> = slice.waiting.iter().map(|job| (job.id, job.clone())).collect();
        for remark in self.client.ask(slice)? {
            match remark.refused.map(|id| waiting.get(&id)) {
                _ if self.said.contains(&remark.text) => continue,
                Some(Some(job)) => {
                    self.counts.waiting -= 1;
                    self.counts.left += 1;
                    self.leave_behind([job.id, job.family()], job.owner.uid, job.spec.name.clone());
                }
                Some(None) => {
                    self.counts.ended = self.counts.ended.saturating_sub(1);
                    self.counts.left += 1;
                }
                None => {}
            }
            self.say(remark.text);
        }
        Ok(())
    }

    fn history(&mut self, row: &Row) -> Result<(), Failure> {
        let read = match history::subject(row) {
            Ok((id, Some(name))) => match self.open.as_mut().filter(|(job, _)| job.id == id) {
                Some((job, steps)) => history::step(row, &name, job).map(|step| steps.extend(step)),
                None => Ok(()),
            },
            Ok((id, None)) => {
                self.close_attempt()?;
                let left = self.survey.attempts.entry(id).or_insert(1);
                *left = left.saturating_sub(1);
                let earlier = self.ended.get(&id).map_or(0, |(count, _)| *count);
                let is_followed = *left > 0;
                history::job(row, id, earlier, is_followed).map(|job| {
                    if is_followed {
                        self.ended.insert(id, (job.restarts.saturating_add(1), job.submitted));
                    }
                    self.open = Some((job, Vec::new()));
                })
            }
            Err(error) => Err(error),
        };
        if let Err(error) = read {
            self.counts.left += 1;
            self.say(format!("line {}: {} stays behind: {error}", row.line, row.text("JobID")));
        }
        Ok(())
    }

    fn close_attempt(&mut self) -> Result<(), Failure> {
        let Some((job, steps)) = self.open.take() else { return Ok(()) };
        self.counts.ended += 1;
        self.counts.steps += steps.len();
        let weight = |nodes: usize, bytes: usize| 1 + nodes / 8 + bytes / BYTES_PER_WEIGHT;
        let mut part = Vec::new();
        for step in steps {
            if self.weight >= SLICE_WEIGHT {
                self.slice.ended.push((job.clone(), std::mem::take(&mut part)));
                self.send()?;
            }
            self.weight += weight(step.nodes.len(), step.line.len());
            part.push(step);
        }
        self.weight += weight(job.run().map_or(0, |run| run.nodes.len()), job.spec.origin.line.len());
        self.slice.ended.push((job, part));
        Ok(())
    }

    fn leave_behind(&mut self, ids: [JobId; 2], uid: u32, name: Name) {
        self.behind.extend(ids);
        self.namesakes_behind.insert((uid, name));
    }

    fn queued(&mut self, row: &Row) -> Result<(), Failure> {
        self.close_attempt()?;
        // A job's dependencies are judged by what history has, and by which of its parents were refused.
        let is_first_dependent = row.name("Dependency").is_some()
            && queue::is_waiting(&row.text("State"))
            && !std::mem::replace(&mut self.has_reached_dependents, true);
        if is_first_dependent || !self.slice.ended.is_empty() {
            self.send()?;
        }
        let unreadable = || FailureKind::Other(format!("line {}: it names no job", row.line)).because("");
        let id = JobId(row.number("JobID").ok_or_else(unreadable)?);
        let (attempts, last_submitted) = self.ended.get(&id).copied().unwrap_or_default();
        let has_ended_meanwhile =
            attempts > row.number("RestartCnt").unwrap_or(0) && Some(last_submitted) >= row.time("SubmitTime");
        if has_ended_meanwhile {
            return Ok(());
        }
        if !queue::is_waiting(&row.text("State")) {
            self.counts.running += 1;
            self.slice.running.push(id);
            self.say(format!("job {id} of {} still runs under Slurm", row.text("UserName")));
        } else {
            match queue::waiting(row, &self.survey.facts) {
                Ok(waiting) => {
                    self.enqueue(waiting, attempts);
                    return Ok(());
                }
                Err(cause) => {
                    self.counts.left += 1;
                    self.say(format!("job {id} stays behind: {cause}"));
                }
            }
        }
        let family = row.number("ArrayJobID").map_or(id, JobId);
        self.leave_behind([id, family], row.number("UserID").unwrap_or(0), row.text("Name").into());
        Ok(())
    }

    fn enqueue(&mut self, queue::Waiting { mut job, script, context, dropped }: queue::Waiting, attempts: u32) {
        job.restarts = job.restarts.max(attempts);
        if !dropped.is_empty() {
            self.say(format!("job {} comes without {}, which rota does not take", job.id, dropped.join(" and ")));
        }
        if let Some(awaited) = self.awaited_in_slurm(&job) {
            let cause = format!("waits for {awaited} in Slurm's queue");
            self.say(format!("job {} is held until an import finds that over: it {cause}", job.id));
            job.hold.get_or_insert(Hold::Admin);
            Arc::make_mut(&mut job.spec).admin_comment.get_or_insert(cause.into());
        }
        let mut digest = flate2::Crc::new();
        // Slurm moves these times by itself, as when a partition closes.
        digest.update(&codec::encode(&Job { eligible: None, begin: None, ..job.clone() }));
        job.receipt = Provenance::Queue(digest.sum()).receipt();
        let bytes =
            script.len() + context.variables.iter().chain(&context.arguments).map(|each| each.len()).sum::<usize>();
        self.weight += WAITING_WEIGHT + bytes / BYTES_PER_WEIGHT;
        self.counts.waiting += 1;
        self.slice.waiting.push(job);
        self.slice.scripts.push((script, context));
    }

    /// The controller sees only its own queue, and would take the rest of an array or of a series for all of it.
    fn awaited_in_slurm(&self, job: &Job) -> Option<String> {
        job.dependency.clauses.iter().find_map(|clause| match clause.awaited() {
            Some(parent) => self.behind.contains(&parent.job).then(|| format!("job {}", parent.job)),
            None => (clause.condition == Condition::Singleton
                && self.namesakes_behind.contains(&(job.owner.uid, job.spec.name.clone())))
            .then(|| "a job of the same name".into()),
        })
    }

    fn report(&self, summary: &str) -> anyhow::Result<()> {
        let Counts { ended, steps, waiting, running, left } = self.counts;
        let verb = if self.blank.dry_run { "Would import" } else { "Imported" };
        let mut text = format!("{verb} {summary}  {ended} ended jobs, with {steps} steps of srun's\n");
        text += &match self.is_trial {
            true => "The queue stays behind, as this is a trial.\n".into(),
            false => format!("  {waiting} waiting jobs\n"),
        };
        if running > 0 {
            text += &format!("{running} jobs still run under Slurm; export and import again when they have ended.\n");
        }
        if left > 0 {
            text += &format!("{left} jobs stay behind, for the reasons above.\n");
        }
        for row in self.survey.rows("scrontab") {
            let user = cli::printable(&row.text("User")).to_string();
            text += &format!("The scrontab of {user} stays behind; `scrontab -u {user} FILE` installs these lines:\n");
            text.extend(row.text("Text").lines().map(|line| format!("    {}\n", cli::printable(line))));
        }
        Ok(table::print(&text)?)
    }
}
