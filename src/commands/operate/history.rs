//! `rota history`: the whole story of a job, node, user or account.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::bail;
use clap::Arg;
use serde_json::{Value, json};

use crate::commands::{cli, host, table};
use crate::model::edits::JobFilter;
use crate::model::text::{hostlist, job_ref, moment};
use crate::model::trail::{Subject, Topic, TrailEntry};
use crate::model::{Job, JobRef, Outcome, Timestamp};
use crate::protocol::client::Client;
use crate::protocol::requests::{ListHistory, ReadTrail};
use crate::protocol::views::job_label;

pub fn describe() -> clap::Command {
    cli::command("history", "Tell who changed a job, node, user or account, when, from where and how").args([
        Arg::new("kind")
            .value_name("KIND")
            .help("job, node, user or account; a job's id alone will do. Without it, every change"),
        Arg::new("name").value_name("NAME").help("Its id or name"),
        cli::option("starttime", 'S', "TIME", "Only since then, such as now-2days"),
        cli::option("endtime", 'E', "TIME", "Only until then"),
        cli::flag("jobs", 'j', "Also when its jobs were submitted, started and ended"),
        cli::flag("json", None, "Print JSON"),
    ])
}

struct Line {
    at: Timestamp,
    /// Orders the lines of one second.
    rank: (u32, u8, u64),
    who: String,
    what: String,
    entry: Option<TrailEntry>,
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let word = |name| matches.get_one::<String>(name).map(String::as_str);
    let time = |name| word(name).map(|text| moment::parse_past(text, host::now())).transpose();
    let (since, until, mut client) = (time("starttime")?, time("endtime")?, Client::default());
    let (mut topic, filter) = choose(word("kind"), word("name"))?;

    let mut jobs = Vec::new();
    let is_of_job = !filter.jobs.is_empty();
    if is_of_job || matches.get_flag("jobs") {
        let since = since.or((!is_of_job).then_some(Timestamp(0)));
        let asked = ListHistory { filter: filter.clone(), since, until, all_attempts: true, with_steps: false };
        jobs = client.list(asked)?.into_iter().map(|history| history.view.job).collect();
    }
    let mut named = filter.jobs.first().cloned();
    // A task is known to the trail by its array's id and its index.
    if let (Some(reference), Some(job)) = (&mut named, jobs.first())
        && job.task().is_some()
        && job.array_id() != reference.id
    {
        *reference = JobRef::part_of(job, job.tasks());
        topic = Topic::Job(reference.id);
    }
    let mut entries = client.list(ReadTrail { topic, since, until })?;
    entries.retain(|entry| named.as_ref().is_none_or(|named| concerns(entry, named)));
    if is_of_job && jobs.is_empty() && entries.is_empty() {
        bail!("there is no such job, or none that you may see");
    }

    if jobs.is_empty() && entries.is_empty() && !matches.get_flag("json") {
        cli::hint("rota history", "nothing is on record for that name and time");
    }

    let mut lines: Vec<_> = jobs.iter().flat_map(|job| life(job)).collect();
    lines.retain(|line| since.is_none_or(|since| line.at >= since) && until.is_none_or(|until| line.at <= until));
    let releases = entries.iter().filter(|entry| entry.action == "release");
    let last_release: foldhash::HashMap<_, _> = releases.map(|entry| (entry.at, entry.number)).collect();
    // Only a later attempt ranks an entry differently, and a history may have many entries and many jobs.
    let reruns = Vec::from_iter(jobs.iter().filter(|job| is_of_job && job.restarts > 0));
    lines.extend(entries.into_iter().map(|entry| {
        let (who, what) = (entry.who(), entry.what());
        let attempt = reruns.iter().filter(|job| job.submitted < entry.at).map(|job| job.restarts).max();
        // A start has no number, so within its second it goes after a release, or else first.
        let is_before = !is_of_job || last_release.get(&entry.at).is_some_and(|last| entry.number <= *last);
        let stage = if is_before { 1 } else { 3 };
        Line { at: entry.at, rank: (attempt.unwrap_or(0), stage, entry.number), who, what, entry: Some(entry) }
    }));
    lines.sort_by_key(|line| (line.at, line.rank));
    if matches.get_flag("json") {
        table::print(&format!("{:#}\n", json!({"history": Vec::from_iter(lines.iter().map(document))})))?;
    } else {
        let width = lines.iter().map(|line| line.who.len()).max().unwrap_or(0);
        table::print_rows(String::new(), &lines, |text, line| {
            *text += &cli::printable(
                &format!("{}  {:width$}  {}", moment::iso(line.at), line.who, line.what).replace('\n', " "),
            );
            text.push('\n');
        })?;
    }
    Ok(ExitCode::SUCCESS)
}

fn choose(kind: Option<&str>, name: Option<&str>) -> anyhow::Result<(Topic, JobFilter)> {
    let filter = JobFilter::default();
    Ok(match (kind, name) {
        (None, _) => (Topic::Everything, filter),
        (Some("node"), Some(name)) => (Topic::Node(name.into()), JobFilter { nodes: vec![name.into()], ..filter }),
        (Some("user"), Some(name)) => (Topic::User(name.into()), JobFilter { users: vec![name.into()], ..filter }),
        (Some("account"), Some(name)) => {
            let name = name.to_lowercase();
            (Topic::Account(name.as_str().into()), JobFilter { accounts: vec![name.into()], ..filter })
        }
        (Some("job"), Some(id)) | (Some(id), None) if id.starts_with(|first: char| first.is_ascii_digit()) => {
            let named = job_ref::parse_list(id)?;
            let [(job, _)] = named.as_slice() else { bail!("name one job at a time") };
            (Topic::Job(job.id), JobFilter { jobs: vec![job.clone()], ..filter })
        }
        _ => bail!("write `rota history job ID`, `node NAME`, `user NAME` or `account NAME`"),
    })
}

fn concerns(entry: &TrailEntry, named: &JobRef) -> bool {
    let Subject::Jobs { jobs, .. } = &entry.subject else { return false };
    let shares_tasks = |job: &JobRef| {
        job.tasks.as_ref().zip(named.tasks.as_ref()).is_none_or(|(own, named)| !own.intersection(named).is_empty())
    };
    jobs.iter().any(|job| job.id == named.id && shares_tasks(job))
}

/// What one attempt's own record tells.
fn life(job: &Job) -> Vec<Line> {
    let label = job_label(job);
    let line = |at, stage, who: String, what| Line { at, rank: (job.restarts, stage, 0), who, what, entry: None };
    let mut lines = vec![match job.restarts {
        0 => {
            let command = String::from_utf8_lossy(&job.spec.origin.line);
            line(
                job.submitted,
                0,
                format!("{}@{}", job.owner.name, job.spec.origin.host),
                format!("submit job {label}: {command}"),
            )
        }
        _ => line(job.submitted, 0, "scheduler".into(), format!("job {label} waits again")),
    }];
    if let Some(run) = job.run() {
        let nodes = hostlist::fold(run.nodes.iter().map(|grant| &grant.node));
        lines.push(line(
            run.started,
            2,
            "scheduler".into(),
            format!("job {label} starts on {nodes} in {}", run.partition),
        ));
    }
    if let Some((at, outcome)) = job.verdict() {
        let cause = match outcome {
            Outcome::Exited => format!(", exit code {}", job.exit()),
            Outcome::Preempted { by } => format!(", for job {by}"),
            Outcome::NodeFailed(node) => format!(", on losing {node}"),
            Outcome::LaunchFailed(cause) => format!(": {cause}"),
            _ => String::new(),
        };
        lines.push(line(
            at,
            4,
            "scheduler".into(),
            format!("job {label} ends as {}{cause}", job.recorded_state().name()),
        ));
    }
    lines
}

fn document(line: &Line) -> Value {
    let entry = line.entry.as_ref();
    json!({
        "time": line.at,
        "who": line.who,
        "what": line.what,
        "actor": entry.and_then(|entry| entry.actor.as_ref()),
        "action": entry.map(|entry| &entry.action),
        "subject": entry.map(|entry| entry.subject.to_string()),
        "changes": entry.map_or(&[][..], |entry| &entry.differences),
    })
}

#[cfg(test)]
mod tests {
    use super::choose;

    #[test]
    fn several_jobs_are_refused_and_several_tasks_are_not() {
        assert!(choose(Some("1,2"), None).is_err() && choose(Some("job"), Some("1 2")).is_err());
        assert!(choose(Some("1_[1,2]"), None).is_ok());
    }
}
