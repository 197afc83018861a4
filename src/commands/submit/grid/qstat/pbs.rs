//! `qstat`'s layouts in Torque and PBS.

use clap::ArgMatches;

use super::word;
use crate::commands::cli::printable;
use crate::commands::host;
use crate::model::text::dialect::pbs_id;
use crate::model::text::{dependency, filename, moment};
use crate::model::{Job, JobState, PartitionState, Seconds, Timestamp};
use crate::protocol::requests::Pong;
use crate::protocol::views::{ClusterView, JobView};

const BRIEF: &str = "\
Job ID                    Name             User            Time Use S Queue
------------------------- ---------------- --------------- -------- - -----
";
const WIDE: &str = "\
Job ID                  Username    Queue    Jobname          SessID  NDS   TSK   Memory      Time    S   Time
----------------------- ----------- -------- ---------------- ------ ----- ------ --------- --------- - ---------
";
const QUEUES: &str = "\
Queue              Max    Tot   Ena   Str   Que   Run   Hld   Wat   Trn   Ext T
----------------   ---   ----    --    --   ---   ---   ---   ---   ---   --- -
";

fn state(job: &Job, now: Timestamp) -> char {
    match job.state() {
        _ if job.ending().is_some() => 'C',
        _ if job.is_pending() && (job.hold.is_some() || !job.dependency.is_met()) => 'H',
        _ if job.is_pending() && job.begin > Some(now) => 'W',
        _ if job.is_pending() => 'Q',
        JobState::Suspended => 'S',
        JobState::Completing => 'E',
        _ => 'R',
    }
}

fn clock(seconds: Seconds) -> String {
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// `n1/0+n1/1+n2/0`: a part for each slot.
fn hosts(job: &Job) -> Option<String> {
    let each =
        job.run()?.nodes.iter().flat_map(|grant| (0..grant.tasks.max(1)).map(|slot| format!("{}/{slot}", grant.node)));
    Some(each.collect::<Vec<_>>().join("+"))
}

pub fn jobs(matches: &ArgMatches, views: Vec<JobView>, now: Timestamp) -> String {
    let [full, ended, nodes, one_line] = ["full", "ended", "nodes", "one-line"].map(|option| matches.get_flag(option));
    let rows = |row: &dyn Fn(&JobView) -> String| views.iter().map(row).collect::<String>();
    let separator = if one_line { "   " } else { "\n   " };
    let place = |job: &Job| nodes.then(|| format!("{separator}{}", hosts(job).unwrap_or_else(|| "--".into())));
    if views.is_empty() || full {
        rows(&|view| paragraph(view, now, ended))
    } else if ended {
        format!("<?xml version=\"1.0\"?>\n<Data>{}</Data>\n", rows(&|view| element(view, now)))
    } else if nodes || matches.get_flag("all") || matches.contains_id("user") {
        let row = |view: &JobView| format!("{}{}\n", wide_row(&view.job, now), place(&view.job).unwrap_or_default());
        format!("\n{}:\n{:>110}\n{WIDE}{}", host::name(), "Req'd       Req'd       Elap", rows(&row))
    } else {
        format!("{BRIEF}{}", rows(&|view| brief_row(&view.job, now)))
    }
}

fn brief_row(job: &Job, now: Timestamp) -> String {
    let used = if job.is_pending() { "0".into() } else { clock(job.elapsed(now)) };
    let (name, user, queue) = (word(&job.spec.name), word(&job.owner.name), job.partitions().join(","));
    format!("{:<25} {name:<16.16} {user:<15} {used:>8} {} {queue}\n", pbs_id(job), state(job, now))
}

fn wide_row(job: &Job, now: Timestamp) -> String {
    let tres = job.run().map_or(&job.terms.requested, |run| &run.tres);
    let or_dashes = |seconds: Option<Seconds>| seconds.map_or_else(|| "--".into(), clock);
    format!(
        "{:<23} {:<11} {:<8} {:<16.16} {:>6} {:>5} {:>6} {:>9} {:>9} {} {:>9}",
        pbs_id(job),
        word(&job.owner.name),
        job.partitions().join(","),
        word(&job.spec.name),
        "--",
        tres.nodes,
        tres.cpus,
        format!("{}mb", tres.memory_mb),
        or_dashes(job.terms.time_limit.seconds()),
        state(job, now),
        or_dashes(job.run().map(|_| job.elapsed(now))),
    )
}

fn attributes(view: &JobView, now: Timestamp, state: char) -> Vec<(&'static str, String)> {
    let job = &view.job;
    let (origin, tres) = (&job.spec.origin.host, job.run().map_or(&job.terms.requested, |run| &run.tres));
    let date = |at| moment::strftime(at, "%a %b %e %H:%M:%S %Y");
    let [_, output, error] = filename::batch_streams(job).map(|path| format!("{origin}:{}", path.display()));
    let exit = job.exit();
    let status = if exit.signal == 0 { exit.code.into() } else { 256 + u32::from(exit.signal) };
    let all = [
        ("Job_Name", Some(job.spec.name.to_string())),
        ("Job_Owner", Some(format!("{}@{origin}", job.owner.name))),
        ("resources_used.walltime", job.run().map(|_| clock(job.elapsed(now)))),
        ("job_state", Some(state.into())),
        ("queue", Some(job.partitions().join(","))),
        ("Account_Name", job.terms.account.as_ref().map(ToString::to_string)),
        ("ctime", Some(date(job.submitted))),
        ("depend", (!job.dependency.is_met()).then(|| dependency::format(&job.dependency))),
        ("Error_Path", Some(error)),
        ("exec_host", hosts(job)),
        ("Output_Path", Some(output)),
        ("Priority", Some(view.priority.to_string())),
        ("qtime", Some(date(job.submitted))),
        ("Rerunable", Some(if job.terms.requeue { "True" } else { "False" }.into())),
        ("Resource_List.mem", (tres.memory_mb > 0).then(|| format!("{}mb", tres.memory_mb))),
        ("Resource_List.ncpus", Some(tres.cpus.to_string())),
        ("Resource_List.nodect", Some(tres.nodes.to_string())),
        ("Resource_List.walltime", job.terms.time_limit.seconds().map(clock)),
        ("start_time", job.run().map(|run| date(run.started))),
        ("comment", job.is_pending().then(|| format!("Not Running: {}", view.reason))),
        ("exit_status", job.ending().and(job.run()).map(|_| status.to_string())),
    ];
    all.into_iter().filter_map(|(name, value)| Some((name, printable(&value?).into_owned()))).collect()
}

/// With `-x`, an ended job is `F` as in PBS Professional, and not `C` as in Torque.
fn paragraph(view: &JobView, now: Timestamp, as_history: bool) -> String {
    let state = Some(state(&view.job, now)).filter(|&state| state != 'C' || !as_history).unwrap_or('F');
    let lines: String =
        attributes(view, now, state).iter().map(|(name, value)| format!("    {name} = {value}\n")).collect();
    format!("Job Id: {}\n{lines}\n", pbs_id(&view.job))
}

fn element(view: &JobView, now: Timestamp) -> String {
    let tag = |name: &str, inner: &str| format!("<{name}>{inner}</{name}>");
    let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let attributes = attributes(view, now, state(&view.job, now));
    let group_of = |name: &'static str| name.split_once('.').map(|(group, _)| group);
    let mut inner = tag("Job_Id", &escape(&pbs_id(&view.job)));
    for run in attributes.chunk_by(|left, right| group_of(left.0) == group_of(right.0)) {
        let tags: String =
            run.iter().map(|(name, value)| tag(name.rsplit('.').next().unwrap_or(name), &escape(value))).collect();
        inner += &group_of(run[0].0).map_or_else(|| tags.clone(), |group| tag(group, &tags));
    }
    tag("Job", &inner)
}

/// How many jobs are in each of the states, in the order of the headings.
fn census<'a>(jobs: impl Iterator<Item = &'a Job> + Clone) -> (u64, String) {
    let now = host::now();
    let count =
        |letters: &str| jobs.clone().filter(|job| letters.contains(state(job, now))).map(Job::count).sum::<u64>();
    (count("QRSHWE"), ["Q", "RS", "H", "W", "T", "E"].map(|letters| format!("{:>6}", count(letters))).concat())
}

pub fn queues(cluster: &ClusterView, views: &[JobView]) -> String {
    let row = |partition: &crate::model::Partition| {
        let jobs = views.iter().map(|view| &*view.job).filter(|job| job.partitions().contains(&partition.name));
        let (total, counts) = census(jobs);
        let also = |state| if [PartitionState::Up, state].contains(&partition.state) { "yes" } else { "no" };
        let (enabled, started) = (also(PartitionState::Down), also(PartitionState::Drain));
        format!("{:<16} {:>5} {total:>6} {enabled:>5} {started:>5}{counts} E\n", partition.name, 0)
    };
    format!("{QUEUES}{}", cluster.partitions.iter().map(|view| row(&view.partition)).collect::<String>())
}

pub fn server(pong: &Pong, views: &[JobView], full: bool) -> String {
    let (total, counts) = census(views.iter().map(|view| &*view.job));
    if full {
        return format!("Server: {}\n    server_state = Active\n    total_jobs = {total}\n\n", pong.host);
    }
    let heading = "Server             Max    Tot   Que   Run   Hld   Wat   Trn   Ext Status";
    format!("{heading}\n{}\n{:<16} {:>5} {total:>6}{counts} Active\n", "-".repeat(heading.len()), pong.host, 0)
}
