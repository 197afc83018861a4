//! `scontrol update JobId=…`.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};

use super::words::{Change, Setting, Vocabulary, complaint, first_name};
use super::{Session, jobs};
use crate::commands::host::now;
use crate::commands::inspect::options::{self, number};
use crate::commands::table;
use crate::model::Job;
use crate::model::edits::{JobAction, JobEdit, JobFilter, LimitEdit};
use crate::model::text::{
    constraint, dependency, duration, gres, hostlist, job_ref, licenses, mail, moment, nodes, size,
};
use crate::model::{Bytes, Constraint, Memory, Name, Per, Sharing, StepId};
use crate::node::variables::Environment;
use crate::protocol::requests::ListJobs;

type Read = fn(&str) -> anyhow::Result<JobEdit>;

pub const KEYS: &Vocabulary<Read> = &[
    ("Account", |text| Ok(JobEdit::Account(text.to_lowercase().into()))),
    ("AdminComment", |text| Ok(JobEdit::AdminComment(given(text)))),
    ("ArrayTaskThrottle", |text| Ok(JobEdit::Throttle(Some(number(text, "count")?).filter(|most| *most > 0)))),
    ("Comment", |text| Ok(JobEdit::Comment(given(text)))),
    ("Contiguous", |text| Ok(JobEdit::Contiguous(yes(text)?))),
    ("CPUsPerTask", |text| Ok(JobEdit::CpusPerTask(count(text)?))),
    ("Deadline", |text| Ok(JobEdit::Deadline(given(text).map(|text| moment::parse(&text, now())).transpose()?))),
    ("Dependency", |text| Ok(JobEdit::Dependency(dependency::parse(text)?))),
    ("EndTime", |text| Ok(JobEdit::EndTime(moment::parse(text, now())?))),
    ("ExcNodeList", |text| Ok(JobEdit::ExcludedNodes(hosts(text)?))),
    ("Extra", |text| Ok(JobEdit::Extra(given(text)))),
    ("Features Constraint", |text| Ok(JobEdit::Constraint(features(text)?))),
    ("Gres TresPerNode", |text| generic_resources(text, Per::Node)),
    ("JobName Name", |text| Ok(JobEdit::Name(text.into()))),
    ("Licenses", |text| Ok(JobEdit::Licenses(given(text).map_or(Ok(Vec::new()), |text| licenses::parse(&text))?))),
    ("MailType", |text| Ok(JobEdit::MailEvents(mail::parse(text)?))),
    ("MailUser", |text| Ok(JobEdit::MailRecipient(given(text)))),
    ("MinCPUsNode", |text| Ok(JobEdit::MinCpusPerNode(count(text)?))),
    ("MinMemoryCPU", |text| Ok(JobEdit::Memory(Memory::PerCpu(size::parse_mb(text)?)))),
    ("MinMemoryNode", |text| Ok(JobEdit::Memory(Memory::PerNode(size::parse_mb(text)?)))),
    ("MinTmpDiskNode", |text| Ok(JobEdit::MinTmp(size::parse_mb(text)?))),
    ("Nice", |text| Ok(JobEdit::Nice(if text.is_empty() { 100 } else { number(text, "nice")? }))),
    ("NumCPUs ReqProcs", |text| Ok(JobEdit::Cpus(nodes::parse_count(text)?.min))),
    ("NumNodes ReqNodes", |text| Ok(JobEdit::Nodes(nodes::parse_count(text)?))),
    ("NumTasks", |text| Ok(JobEdit::Tasks(count(text)?))),
    ("OverSubscribe Shared", |text| Ok(JobEdit::Sharing(sharing(text)?))),
    ("Partition", |text| Ok(JobEdit::Partitions(options::names(text)))),
    ("Prefer", |text| Ok(JobEdit::Preference(features(text)?))),
    ("Priority", |text| Ok(JobEdit::Priority(number(text, "priority")?))),
    ("QOS", |text| Ok(JobEdit::Qos(text.to_lowercase().into()))),
    ("ReqNodeList NodeList", |text| Ok(JobEdit::RequiredNodes(hosts(text)?))),
    ("Requeue", |text| Ok(JobEdit::Requeue(yes(text)?))),
    ("ReservationName", |text| Ok(JobEdit::Reservation(given(text)))),
    ("SiteFactor", site_factor),
    ("StartTime EligibleTime", |text| Ok(JobEdit::Begin(moment::parse(text, now())?))),
    ("StdErr", |text| Ok(JobEdit::StdErr(Bytes::from(text)))),
    ("StdIn", |text| Ok(JobEdit::StdIn(Bytes::from(text)))),
    ("StdOut", |text| Ok(JobEdit::StdOut(Bytes::from(text)))),
    ("TasksPerNode", |text| Ok(JobEdit::TasksPerNode(count(text)?))),
    ("TimeLimit", |text| Ok(JobEdit::TimeLimit(duration::parse_limit(text)?))),
    ("TimeMin", |text| Ok(JobEdit::TimeMin(duration::parse_limit(text)?.seconds()))),
    ("TresPerJob", |text| generic_resources(text, Per::Job)),
    ("TresPerSocket", |text| generic_resources(text, Per::Socket)),
    ("TresPerTask", |text| generic_resources(&text.replace('=', ":"), Per::Task)),
    ("WCKey", |text| Ok(JobEdit::WcKey(given(text)))),
    ("WorkDir", |text| Ok(JobEdit::WorkDir(Bytes::from(std::path::absolute(text)?.into_os_string().into_vec())))),
];

pub fn run(session: &mut Session, jobs: &str, settings: &[Setting]) -> anyhow::Result<ExitCode> {
    let (owners, settings): (Vec<&Setting>, _) = settings.iter().partition(|it| it.key.eq_ignore_ascii_case("UserId"));
    let edits = settings.into_iter().map(read).collect::<anyhow::Result<Vec<_>>>()?;
    if edits.is_empty() {
        return Err(complaint("No changes specified", "add settings, as in `scontrol update JobId=7 TimeLimit=30`"));
    }
    let users = owners.iter().map(|owner| owner.value.into()).collect();
    let filter = JobFilter { jobs: jobs::parse_ids(jobs)?, users, ..JobFilter::default() };
    let may_shrink = edits.iter().any(|edit| matches!(edit, JobEdit::Nodes(_) | JobEdit::RequiredNodes(_)));
    let status = jobs::act(session, filter.clone(), JobAction::Update(edits))?;
    if may_shrink && status == ExitCode::SUCCESS {
        let views = session.client.list(ListJobs { filter, with_ended: false, with_hidden: true })?;
        views.iter().filter(|view| view.job.active().is_some()).try_for_each(|view| write_resize_scripts(&view.job))?;
    }
    Ok(status)
}

/// What a script sources to learn of its job's new size. The values are counts and names of nodes.
fn write_resize_scripts(job: &Job) -> anyhow::Result<()> {
    let variables = Environment::of_resized(job);
    let stem = format!("slurm_job_{}_resize", job.id);
    for (ending, set, between) in [("sh", "export", "="), ("csh", "setenv", " ")] {
        let line = |(name, value): (&OsString, &OsString)| {
            let value = shlex::try_quote(&value.to_string_lossy()).map(String::from).unwrap_or_default();
            format!("{set} {}{between}{value}\n", name.display())
        };
        // Root may be in a directory where a user has left a link.
        let path = format!("{stem}.{ending}");
        let _ = std::fs::remove_file(&path);
        let written = File::create_new(&path)
            .and_then(|mut file| file.write_all(String::from_iter(variables.iter().map(line)).as_bytes()));
        written.with_context(|| format!("the job has shrunk, but {path} cannot be written"))?;
    }
    Ok(table::print(&format!(
        "To reset Slurm environment variables, execute\n  For bash or sh shells:  . ./{stem}.sh\n  For csh shells:         source ./{stem}.csh\n"
    ))?)
}

/// What `KEY=VALUE` would do.
pub fn job_edit(key: &str, value: &str) -> anyhow::Result<JobEdit> {
    read(&Setting { key, change: Change::Set, value })
}

fn read(setting: &Setting) -> anyhow::Result<JobEdit> {
    let (names, read) = setting.find(KEYS)?;
    let edit = match (*names, setting.signed()) {
        ("TimeLimit", (change @ (Change::Add | Change::Remove), by)) => step(change, by).map(JobEdit::TimeLimitBy),
        _ => setting.plain().and_then(read),
    };
    if *names == "SiteFactor" {
        return edit;
    }
    edit.with_context(|| format!("Invalid {} value", first_name(names)))
}

fn site_factor(text: &str) -> anyhow::Result<JobEdit> {
    const MOST: i64 = i32::MAX as i64 - 2;
    let factor: i64 = number(text, "SiteFactor")?;
    ensure!((-MOST..=MOST).contains(&factor), "SiteFactor value out of range (+/- {MOST}). Value ignored");
    Ok(JobEdit::SiteFactor(factor as i32))
}

/// `update StepId=JOB[.STEP] TimeLimit=TIME`.
pub fn limit_steps(session: &mut Session, id: &str, settings: &[Setting]) -> anyhow::Result<ExitCode> {
    let (job, step) = match job_ref::parse(id)? {
        (_, Some(StepId::Batch)) => bail!("the batch step has its job's time limit; use JobId="),
        (job, Some(StepId::Numbered(number))) => (job, Some(number)),
        (job, None) => (job, None),
    };
    let edit = |setting: &Setting| {
        setting.find(&[("TimeLimit", ())])?;
        anyhow::Ok(match setting.signed() {
            (Change::Set, limit) => LimitEdit::Set(duration::parse_limit(limit)?),
            (change, by) => LimitEdit::Add(self::step(change, by)?),
        })
    };
    let edits = settings.iter().map(edit).collect::<anyhow::Result<Vec<_>>>()?;
    let action = JobAction::LimitSteps(step, *edits.last().context("No changes specified")?);
    jobs::act(session, JobFilter { jobs: vec![job], ..JobFilter::default() }, action)
}

/// The seconds of a `+=` or `-=`, in whole minutes.
pub fn step(change: Change, by: &str) -> anyhow::Result<i64> {
    let seconds = duration::round_up(duration::parse_seconds(by)?);
    Ok(if change == Change::Remove { -seconds } else { seconds })
}

fn given(text: &str) -> Option<Name> {
    (!text.is_empty()).then(|| text.into())
}

fn count(text: &str) -> anyhow::Result<u32> {
    Ok(number::<std::num::NonZeroU32>(text, "count")?.get())
}

fn yes(text: &str) -> anyhow::Result<bool> {
    match text.to_lowercase().as_str() {
        "1" | "y" | "yes" => Ok(true),
        "0" | "n" | "no" => Ok(false),
        _ => bail!("`{text}` is neither yes nor no"),
    }
}

fn sharing(text: &str) -> anyhow::Result<Sharing> {
    Ok(match text.to_lowercase().as_str() {
        "ok" => Sharing::Default,
        "user" => Sharing::ExclusiveUser,
        _ if yes(text)? => Sharing::Oversubscribe,
        _ => Sharing::Exclusive,
    })
}

pub fn hosts(text: &str) -> anyhow::Result<Vec<Name>> {
    Ok(given(text).map_or(Ok(Vec::new()), |text| hostlist::expand(&text))?)
}

fn features(text: &str) -> anyhow::Result<Option<Constraint>> {
    Ok(given(text).map(|text| constraint::parse(&text)).transpose()?)
}

fn generic_resources(text: &str, per: Per) -> anyhow::Result<JobEdit> {
    Ok(JobEdit::Gres(per, given(text).map_or(Ok(Vec::new()), |text| gres::parse(&text, per))?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::TimeLimit;

    fn edit(word: &str) -> anyhow::Result<JobEdit> {
        read(&Setting::parse_all(&[word.into()])[0])
    }

    #[test]
    fn a_time_limit_is_set_or_moved() {
        assert_eq!(edit("timelimit=2:00:00").unwrap(), JobEdit::TimeLimit(TimeLimit::Seconds(7200)));
        assert_eq!(edit("TimeLimit+=30").unwrap(), JobEdit::TimeLimitBy(1800));
        assert_eq!(edit("TimeLimit=-1:00:00").unwrap(), JobEdit::TimeLimitBy(-3600));
    }

    #[test]
    fn an_empty_value_clears_and_a_sign_is_otherwise_part_of_it() {
        assert_eq!(edit("Features=").unwrap(), JobEdit::Constraint(None));
        assert_eq!(edit("Nice=-5").unwrap(), JobEdit::Nice(-5));
    }

    #[test]
    fn nothing_is_read_as_something_else() {
        for word in ["Comment+=x", "NumTasks=0", "Requeue=maybe", "Colour=red", "Time=5", "Partition-=a"] {
            assert!(edit(word).is_err(), "{word}");
        }
    }
}
