//! From a line of `squeue`, with the job's files, to a waiting job.
//!
//! The queue has the job as it is now, after any `scontrol update`. Its script and its command line tell which of those
//! values were asked for, and have the options that `squeue` does not show.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::ensure;

use super::file::Row;
use super::site::Facts;
use super::values::{self, megabytes, milliseconds};
use crate::commands::submit::options::Environment;
use crate::commands::submit::recover;
use crate::config::LIMITS;
use crate::model::text::{constraint, dependency, gres, licenses};
use crate::model::*;

#[rustfmt::skip]
pub const COLUMNS: &[&str] = &[
    "JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "State", "Reason", "PriorityLong", "RestartCnt", "BatchFlag",
    "Name", "UserID", "GroupID", "UserName", "GroupName", "Account", "QOS", "Partition", "Reservation", "WCKey",
    "Comment", "admin_comment", "SubmitTime", "EligibleTime", "AccrueTime", "Deadline", "TimeLimit", "MinTime", "Nice",
    "Requeue", "Dependency", "NumNodes", "MaxNodes", "NumCPUs", "NumTasks", "cpus-per-task", "NTPerNode", "MinCPUs",
    "MinMemory", "MinTmpDisk", "tres-alloc", "tres-per-job", "tres-per-node", "tres-per-socket", "tres-per-task",
    "cpus-per-tres", "mem-per-tres", "Licenses", "Feature", "ReqNodes", "OverSubscribe", "Contiguous",
    "Command", "WorkDir", "StdIn", "StdOut", "StdErr",
];

pub fn is_waiting(state: &str) -> bool {
    matches!(state, "PENDING" | "REQUEUED" | "REQUEUE_HOLD" | "RESV_DEL_HOLD" | "SPECIAL_EXIT")
}

pub struct Waiting {
    pub job: Job,
    pub script: Bytes,
    pub context: Context,
    /// Options of its that rota does not take.
    pub dropped: Vec<String>,
}

/// The error says why the job cannot move.
pub fn waiting(row: &Row, facts: &Facts) -> anyhow::Result<Waiting> {
    let mut script = row.bytes("Script");
    script.pop_if(|last| *last == 0);
    ensure!(row.number("HetJobID").unwrap_or(0) == 0, "it is heterogeneous, and has to be submitted again");
    ensure!(row.text("BatchFlag") != "0", "an srun or salloc of Slurm's waits for it");
    ensure!(!script.is_empty(), "its script was no longer in Slurm's state directory");
    let second_line = script.split(|&byte| byte == b'\n').nth(1).unwrap_or_default();
    ensure!(!(second_line.starts_with(b"# ") && second_line.ends_with(b" scrontab")), "it is an entry of a scrontab");
    ensure!(row.text("ArgumentsKnown") == "yes", "Slurm leaves its script's arguments in doubt; submit it again");

    let arguments = row.bytes("Arguments");
    let arguments: Vec<_> = arguments.split_inclusive(|&byte| byte == 0).map(|word| &word[..word.len() - 1]).collect();
    let line = row.bytes("SubmitLine");
    let typed = line.len().saturating_sub(arguments.iter().map(|word| word.len() + 1).sum());
    let environment = environment(&row.bytes("Environment"));
    let (options, dropped) = recover(&script, &line[..typed], environment.clone());
    let asked = options.new_job();
    let variable = |name| environment.get("", name).and_then(|value| value.to_str());

    let path = |column| row.name(column).map(|_| Bytes::from(row.bytes(column)));
    let limit = |column| milliseconds(&row.text(column)).map(|ms| (ms / 1000) as Seconds);
    let spec = JobSpec {
        name: row.text("Name").into(),
        kind: JobKind::Batch,
        partitions: values::names(&row.text("Partition")).into(),
        account: row.name("Account"),
        qos: row.name("QOS"),
        reservation: row.name("Reservation"),
        wckey: row.name("WCKey").filter(|key| !key.starts_with('*')),
        comment: row.name("Comment"),
        admin_comment: row.name("admin_comment"),
        needs: needs(row, asked.spec.needs.clone(), facts)?,
        time_limit: limit("TimeLimit")
            .map(TimeLimit::of)
            .or((row.text("TimeLimit") == "UNLIMITED").then_some(TimeLimit::Unlimited)),
        time_min: limit("MinTime").filter(|&seconds| seconds > 0),
        deadline: row.time("Deadline"),
        nice: row.number("Nice").unwrap_or(0),
        requeue: Some(row.text("Requeue") != "0"),
        files: Files {
            work_dir: row.bytes("WorkDir").into(),
            stdin: path("StdIn").filter(|path| **path != *b"/dev/null"),
            stdout: path("StdOut").filter(|path| !is_default_output(path, row)),
            stderr: path("StdErr").filter(|path| Some(path) != path_of_output(row).as_ref()),
            ..Files::clone(&asked.spec.files)
        }
        .into(),
        origin: Origin {
            host: variable("SLURM_SUBMIT_HOST").unwrap_or_default().into(),
            command: command(row, &arguments),
            line: line[..line.len().min(LONGEST_PATH)].to_vec().into(),
            ..Origin::default()
        },
        ..asked.spec
    };
    let array = row.name("ArrayTaskID").map(|tasks| {
        let mut part =
            values::array_part(JobId(row.required("ArrayJobID")?), &tasks, asked.array.clone().map(|all| all.tasks))?;
        if matches!(part.tasks, Tasks::One(_)) {
            part.throttle = asked.array.and_then(|all| all.throttle);
        }
        anyhow::Ok(part)
    });
    let (owner, eligible) =
        (values::owner(row, ["UserID", "GroupID", "UserName", "GroupName"])?, row.time("EligibleTime"));
    let job = Job {
        restarts: row.number("RestartCnt").unwrap_or(0),
        array: array.transpose()?,
        eligible: row.time("AccrueTime").or(eligible).filter(|&at| at <= facts.taken),
        begin: eligible.filter(|&at| at > facts.taken),
        hold: hold(row),
        dependency: awaited(row)?,
        ..values::plain_job(JobId(row.required("JobID")?), owner, spec, Timestamp(row.required("SubmitTime")?))
    };
    job.spec.check_bounds().map_err(|failure| anyhow::anyhow!("{failure}: {}", failure.detail))?;
    let context = context(&environment, options.context(), &arguments);
    Ok(Waiting { job, script: script.into(), context, dropped })
}

fn path_of_output(row: &Row) -> Option<Bytes> {
    row.name("StdOut").map(|_| row.bytes("StdOut").into())
}

/// `squeue` makes one up for a job that named none, and some releases forget that an array's differs.
fn is_default_output(path: &[u8], row: &Row) -> bool {
    let names =
        ["%j".into(), "%A_%a".into(), row.text("JobID"), format!("{}_4294967294", row.text("ArrayJobID")).into()];
    names.iter().any(|name| *path == [row.bytes("WorkDir"), format!("/slurm-{name}.out").into()].concat())
}

/// The script's path, without the arguments that older releases print after it.
fn command(row: &Row, arguments: &[&[u8]]) -> Bytes {
    let shown = row.name("Command").map(|_| row.bytes("Command")).unwrap_or_default();
    let typed: Vec<u8> = arguments.iter().flat_map(|word| [b" ", *word].concat()).collect();
    shown.strip_suffix(&typed[..]).unwrap_or(&shown).to_vec().into()
}

fn hold(row: &Row) -> Option<Hold> {
    let reason = row.text("Reason").to_lowercase().replace('_', " ");
    Some(match &*row.text("State") {
        "SPECIAL_EXIT" => Hold::SpecialExit,
        "RESV_DEL_HOLD" => Hold::ReservationDeleted,
        "REQUEUE_HOLD" => Hold::Requeued,
        _ if row.text("PriorityLong") != "0" => return None,
        _ if reason == "jobhelduser" => Hold::User,
        _ if reason.contains("launch failed") => Hold::LaunchFailed,
        _ if reason.contains("requeued in held state") => Hold::Requeued,
        _ => Hold::Admin,
    })
}

fn awaited(row: &Row) -> anyhow::Result<Dependency> {
    let text = row.name("Dependency").unwrap_or_default();
    let mut all = dependency::parse(&text)?;
    for part in text.split([',', '?']).filter(|part| part.ends_with("(failed)")) {
        for failed in dependency::parse(part)?.clauses {
            let same = all.clauses.iter_mut().filter(|clause| clause.condition == failed.condition);
            same.for_each(|clause| clause.progress = Progress::Failed);
        }
    }
    Ok(all)
}

/// `squeue` shows a count even where none was asked for. Such a count is left open unless it cannot be a default.
fn needs(row: &Row, asked: Needs, facts: &Facts) -> anyhow::Result<Needs> {
    let count = |column| row.number::<u32>(column).filter(|&count| count > 0 && count < 0xfffe_0000);
    let (nodes, tasks) = (count("NumNodes").unwrap_or(1), count("NumTasks").unwrap_or(1));
    let (cpus_per_task, tasks_per_node) =
        (count("cpus-per-task").unwrap_or(1), count("NTPerNode").filter(|&n| n < 0xfffe));
    let mut generic = Vec::new();
    for (column, per) in [
        ("tres-per-job", Per::Job),
        ("tres-per-node", Per::Node),
        ("tres-per-socket", Per::Socket),
        ("tres-per-task", Per::Task),
    ] {
        let list = row.name(column).unwrap_or_default();
        let items: Vec<_> = list.split(',').filter(|item| !item.is_empty() && !item.starts_with("cpu")).collect();
        generic.extend(gres::parse(&items.join(","), per)?);
    }
    let per_gpu = |column| row.name(column).and_then(|text| text.rsplit([':', '=']).next()?.parse::<u64>().ok());
    let cpus_per_gpu = per_gpu("cpus-per-tres").map(|cpus| cpus as u32);
    let are_nodes_chosen =
        nodes > 1 && tasks <= nodes && asked.tasks.is_none() && generic.iter().all(|need| need.per != Per::Job);
    let are_tasks_chosen = tasks > nodes.saturating_mul(tasks_per_node.unwrap_or(1)) && asked.tasks_per_gpu.is_none();
    let sharing = match &*row.text("OverSubscribe") {
        "NO" => Sharing::Exclusive,
        "USER" => Sharing::ExclusiveUser,
        "YES" => Sharing::Oversubscribe,
        _ => Sharing::Default,
    };
    Ok(Needs {
        nodes: (asked.nodes.is_some() || are_nodes_chosen)
            .then(|| NodeCount { min: nodes, max: count("MaxNodes").unwrap_or(nodes).max(nodes) }),
        tasks: (asked.tasks.is_some() || are_tasks_chosen).then_some(tasks),
        tasks_per_node,
        cpus_per_task: (cpus_per_gpu.is_none() && (asked.cpus_per_task.is_some() || cpus_per_task > 1))
            .then_some(cpus_per_task),
        cpus_per_gpu,
        min_cpus_per_node: count("MinCPUs")
            .filter(|&least| least > cpus_per_task.saturating_mul(tasks_per_node.unwrap_or(1))),
        min_tmp_mb: megabytes(&row.text("MinTmpDisk")).filter(|&size| size > 0),
        memory: per_gpu("mem-per-tres").map(Memory::PerGpu).or_else(|| memory(row, asked.memory, facts)),
        gres: generic,
        licenses: row.name("Licenses").map(|list| licenses::parse(&list)).transpose()?.unwrap_or_default(),
        constraint: row.name("Feature").map(|text| constraint::parse(&text).map(Box::new)).transpose()?,
        required_nodes: row.hosts("ReqNodes")?,
        excluded_nodes: row.hosts("ExcNodes")?,
        sharing,
        contiguous: row.text("Contiguous") == "1",
        ..asked
    })
}

/// `squeue` does not say whether the amount is for each CPU or each node, but the job's total mostly does.
fn memory(row: &Row, asked: Option<Memory>, facts: &Facts) -> Option<Memory> {
    let (each, total) = (megabytes(&row.text("MinMemory"))?, values::tres(&row.text("tres-alloc")));
    let adds_up = |count: u64| each.checked_mul(count) == Some(total.memory_mb);
    Some(match (asked, adds_up(total.cpus), adds_up(total.nodes)) {
        (None, ..) if each == 0 => return None,
        (_, true, false) => Memory::PerCpu(each),
        (_, false, true) => Memory::PerNode(each),
        (Some(Memory::PerCpu(_)), ..) => Memory::PerCpu(each),
        (None, ..) if facts.default_memory_per_cpu == Some(each) => Memory::PerCpu(each),
        _ => Memory::PerNode(each),
    })
}

/// The file has a count of four bytes, and then each `NAME=value` with a zero after it.
fn environment(file: &[u8]) -> Environment {
    let variable = |entry: &[u8]| {
        let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
        Some((OsString::from_vec(name.to_vec()), OsString::from_vec(value[1..].to_vec())))
    };
    Environment { variables: file.get(4..).unwrap_or_default().split(|&byte| byte == 0).filter_map(variable).collect() }
}

/// `rehearsed` is what rota's `sbatch` would have sent. Only the variables by which it tells a job of its options are
/// taken from that, since Slurm has applied `--export` already, and the limits and the mask are this process's.
fn context(environment: &Environment, rehearsed: Context, arguments: &[&[u8]]) -> Context {
    let text = |prefix, name| environment.get(prefix, name).and_then(|value| value.to_str());
    let limits = LIMITS.iter().filter_map(|(name, resource)| Some((*resource as u32, text("SLURM_RLIMIT_", *name)?)));
    let kept = environment.clone().without("SLURM_RLIMIT_").variables.into_iter();
    let kept = kept.map(|(name, value)| Bytes::from([name.into_vec(), value.into_vec()].join(&b'=')));
    let is_missing = |entry: &Bytes| {
        let name = entry.split(|&byte| byte == b'=').next().map(String::from_utf8_lossy).unwrap_or_default();
        name.starts_with("SLURM_") && environment.get("", &name).is_none()
    };
    Context {
        container: rehearsed.container,
        arguments: arguments.iter().map(|word| word.to_vec().into()).collect(),
        variables: kept.chain(rehearsed.variables.into_iter().filter(is_missing)).collect(),
        login_environment: text("", "SLURM_GET_USER_ENV").is_some(),
        umask: text("", "SLURM_UMASK").and_then(|mask| u32::from_str_radix(mask, 8).ok()).unwrap_or(0o022) & 0o777,
        // `--propagate` puts a U before the value.
        limits_chosen: limits.clone().any(|(_, value)| value.starts_with('U')),
        limits: limits
            .filter_map(|(number, value)| Some((number, value.trim_start_matches('U').parse().ok()?)))
            .collect(),
    }
}
