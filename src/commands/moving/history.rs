//! From the lines of `sacct` to ended jobs and steps.

use anyhow::{Context, bail};

use super::file::Row;
use super::values::{self, milliseconds, pairs, scaled};
use crate::model::*;

/// Those that an older Slurm lacks are left out of its export.
#[rustfmt::skip]
pub const COLUMNS: &[&str] = &[
    "JobIDRaw", "JobID", "Restarts", "JobName", "UID", "GID", "User", "Group", "Account", "QOS", "Partition",
    "Reservation", "WCKey", "State", "ExitCode", "DerivedExitCode", "FailedNode", "Submit", "Eligible", "Start", "End",
    "Suspended", "TimelimitRaw", "Priority", "Flags", "NodeList", "NTasks", "AllocTRES", "ReqTRES", "Constraints",
    "UserCPU", "SystemCPU", "MaxRSS", "TRESUsageInTot", "TRESUsageInMax", "TRESUsageOutTot", "Comment", "AdminComment",
    "WorkDir", "StdOut", "StdErr", "SubmitLine",
];

/// Which job a line is about, and which of its steps.
pub fn subject(row: &Row) -> anyhow::Result<(JobId, Option<String>)> {
    let raw = row.text("JobIDRaw");
    let (id, step) = raw.split_once('.').map_or((&*raw, None), |(id, step)| (id, Some(step.to_owned())));
    Ok((JobId(id.parse().with_context(|| format!("`{raw}` is no job's id"))?), step))
}

/// `earlier` counts the attempts before it. `is_followed` if there is one after it, or one in the queue.
pub fn job(row: &Row, id: JobId, earlier: u32, is_followed: bool) -> anyhow::Result<Job> {
    let (requested, allocated) = (values::tres(&row.text("ReqTRES")), values::tres(&row.text("AllocTRES")));
    let time_limit = row.number::<u32>("TimelimitRaw").map(|minutes| TimeLimit::of(i64::from(minutes) * 60));
    let (at, hosts) = (Timestamp(row.required("End")?), row.hosts("NodeList")?);
    let started = row.time("Start").filter(|_| !hosts.is_empty());
    let (outcome, exit) = outcome(row, started.is_some())?;
    let path = |column| row.name(column).map(|_| Bytes::from(row.bytes(column)));
    let spec = JobSpec {
        name: row.text("JobName").into(),
        // Until a batch step shows otherwise.
        kind: if started.is_some() { JobKind::Attended } else { JobKind::Batch },
        partitions: Some(values::names(&row.text("Partition")))
            .filter(|all| !all.is_empty())
            .unwrap_or(vec!["".into()])
            .into(),
        account: row.name("Account"),
        qos: row.name("QOS"),
        reservation: row.name("Reservation"),
        wckey: row.name("WCKey").filter(|key| key != "*"),
        comment: row.name("Comment"),
        admin_comment: row.name("AdminComment"),
        needs: Needs {
            constraint: row.name("Constraints").and_then(|text| text::constraint::parse(&text).ok()).map(Box::new),
            ..needs(if started.is_some() { &allocated } else { &requested })
        },
        time_limit,
        files: Files {
            work_dir: row.bytes("WorkDir").into(),
            stdout: path("StdOut"),
            stderr: path("StdErr"),
            ..Files::default()
        }
        .into(),
        origin: Origin { line: row.bytes("SubmitLine").into(), ..Origin::default() },
        ..JobSpec::default()
    };
    let may_requeue = matches!(outcome, Outcome::NodeFailed(_) | Outcome::Preempted { .. });
    let requeue = outcome == Outcome::Requeued || (may_requeue && is_followed);
    let run = started.map(|started| Run {
        partition: spec.partitions[0].clone(),
        started: started.min(at),
        nodes: spread(&hosts, &allocated, hosts.len() as u64),
        tres: allocated,
        priority: row.number("Priority").unwrap_or(0),
        backfilled: row.text("Flags").contains("SchedBackfill"),
        suspended_for: (milliseconds(&row.text("Suspended")).unwrap_or(0) / 1000) as Seconds,
        exit,
        derived_exit: self::exit(row, "DerivedExitCode"),
        stop: Some(Stop { at, outcome: outcome.clone(), requeue }),
        ..Run::default()
    });
    let terms = Terms {
        account: spec.account.clone(),
        qos: spec.qos.clone().unwrap_or_default(),
        time_limit: time_limit.unwrap_or_default(),
        memory: spec.needs.memory,
        requested,
        ..Terms::default()
    };
    let label = row.text("JobID");
    let array = label
        .split_once('_')
        .map(|(array, tasks)| values::array_part(JobId(array.parse()?), tasks.trim_matches(['[', ']']), None));
    let owner = values::owner(row, ["UID", "GID", "User", "Group"])?;
    Ok(Job {
        restarts: row.number("Restarts").unwrap_or(0).max(earlier),
        array: array.transpose()?,
        terms,
        eligible: row.time("Eligible").filter(|&eligible| eligible <= at),
        phase: Phase::Ended(Box::new(Ending { at, outcome, run })),
        ..values::plain_job(id, owner, spec, row.time("Submit").unwrap_or(at))
    })
}

/// The batch step becomes part of the job's record, and a numbered one is returned. rota has no others, such as `extern`.
pub fn step(row: &Row, name: &str, job: &mut Job) -> anyhow::Result<Option<Step>> {
    let Phase::Ended(ending) = &mut job.phase else { return Ok(None) };
    let Some(run) = &mut ending.run else { return Ok(None) };
    let (tres, state) = (values::tres(&row.text("AllocTRES")), row.text("State"));
    if name == "batch" {
        std::sync::Arc::make_mut(&mut job.spec).kind = JobKind::Batch;
        run.batch_usage = usage(row);
        if ending.outcome != Outcome::Exited {
            let exit = exit(row, "ExitCode");
            run.exit = (exit != Exit::default() || state == "COMPLETED").then_some(exit);
        }
        place_script(run, &row.text("NodeList"), &tres);
        return Ok(None);
    }
    // Each component of a heterogeneous step, `0+1`, belongs to a job of its own.
    let Ok(number) = name.split('+').next().unwrap_or_default().parse::<u32>() else { return Ok(None) };
    run.next_step = run.next_step.max(number.saturating_add(1));
    let (started, exit) = (row.time("Start").unwrap_or(run.started), exit(row, "ExitCode"));
    let ended = row.time("End").unwrap_or(ending.at).max(started);
    let cut_short = match state.split(' ').next().unwrap_or_default() {
        "COMPLETED" => None,
        "FAILED" if exit.signal == 0 && exit.code != 0 => None,
        "FAILED" => Some(Outcome::LaunchFailed(String::new())),
        "OUT_OF_MEMORY" => Some(Outcome::OutOfMemory),
        "TIMEOUT" => Some(Outcome::TimedOut),
        _ => Some(Outcome::Cancelled { by: job.owner.uid }),
    };
    Ok(Some(Step {
        number,
        token: 0,
        name: row.text("JobName").into(),
        line: row.bytes("SubmitLine").into(),
        started,
        time_limit: if state == "TIMEOUT" { TimeLimit::of(ended - started) } else { TimeLimit::Unlimited },
        overlap: false,
        nodes: spread(&row.hosts("NodeList")?, &tres, row.number("NTasks").unwrap_or(1)),
        tres,
        exit,
        usage: usage(row),
        cut_short,
        ended: Some(ended),
        request: None,
        has_new_limit: false,
    }))
}

fn exit(row: &Row, column: &str) -> Exit {
    let text = row.text(column);
    let (code, signal) = text.split_once(':').unwrap_or_default();
    Exit { code: code.parse().unwrap_or(0), signal: signal.parse().unwrap_or(0) }
}

fn outcome(row: &Row, has_run: bool) -> anyhow::Result<(Outcome, Option<Exit>)> {
    let (state, exit) = (row.text("State"), exit(row, "ExitCode"));
    let (word, by) = state.split_once(" by ").map_or((&*state, None), |(word, by)| (word, by.parse().ok()));
    let outcome = match word {
        "COMPLETED" => return Ok((Outcome::Exited, Some(Exit::default()))),
        "FAILED" if has_run && exit != Exit::default() => return Ok((Outcome::Exited, Some(exit))),
        "FAILED" => Outcome::LaunchFailed("it failed under Slurm without an exit code".into()),
        // Slurm names nobody when it cancels a job itself.
        "CANCELLED" if by.is_none() && !has_run => Outcome::DependencyNeverSatisfied,
        "CANCELLED" | "REVOKED" => Outcome::Cancelled { by: by.unwrap_or(0) },
        "TIMEOUT" => Outcome::TimedOut,
        "DEADLINE" => Outcome::Deadline,
        "OUT_OF_MEMORY" => Outcome::OutOfMemory,
        "NODE_FAIL" | "BOOT_FAIL" => Outcome::NodeFailed(row.name("FailedNode").unwrap_or_default()),
        "PREEMPTED" => Outcome::Preempted { by: JobId(0) },
        "REQUEUED" | "RESIZING" => Outcome::Requeued,
        _ => bail!("its State is `{state}`"),
    };
    Ok((outcome, None))
}

/// The generic resources, each counted once: `gres/gpu=2,gres/gpu:a100=2` is two GPUs.
fn generic(tres: &Tres) -> Vec<(Name, Option<Name>, u64)> {
    let all = tres.others.iter().filter_map(|(name, count)| Some((name.strip_prefix("gres/")?, *count)));
    let mut found: Vec<(Name, Option<Name>, u64)> = Vec::new();
    // A name sorts before its types.
    for (name, count) in all.rev() {
        let (name, kind) = name.split_once(':').map_or((name, None), |(name, kind)| (name, Some(kind.into())));
        let typed: u64 = found.iter().filter(|each| each.0 == name && kind.is_none()).map(|each| each.2).sum();
        if count > typed {
            found.push((name.into(), kind, count - typed));
        }
    }
    found
}

/// A request that would be given as much again. Accounting does not keep the one that was made.
fn needs(tres: &Tres) -> Needs {
    let (nodes, cpus) = (tres.nodes.clamp(1, u32::MAX.into()), tres.cpus.clamp(1, u32::MAX.into()) as u32);
    let gres = generic(tres).into_iter().map(|(name, kind, count)| match count % nodes {
        0 => GresNeed { name, kind, count: count / nodes, per: Per::Node },
        _ => GresNeed { name, kind, count, per: Per::Job },
    });
    let licenses =
        tres.others.iter().filter_map(|(name, count)| Some((name.strip_prefix("license/")?.into(), *count as u32)));
    Needs {
        nodes: Some(NodeCount { min: nodes as u32, max: nodes as u32 }),
        tasks: Some(if nodes == 1 { 1 } else { cpus }),
        cpus_per_task: (nodes == 1).then_some(cpus),
        memory: (tres.memory_mb >= nodes).then_some(Memory::PerNode(tres.memory_mb / nodes)),
        gres: gres.collect(),
        licenses: licenses.collect(),
        ..Needs::default()
    }
}

/// Accounting keeps only the sums, so each node gets an even part.
fn spread(hosts: &[Name], tres: &Tres, tasks: u64) -> Vec<Grant> {
    let (count, gres) = (hosts.len() as u64, generic(tres));
    let grant = |(node, index): (&Name, u64)| {
        let part = |total: u64| total / count + u64::from(index < total % count);
        let held = gres.iter().filter(|(.., total)| part(*total) > 0).map(|(name, kind, total)| GresGrant {
            name: name.clone(),
            kind: kind.clone(),
            count: part(*total),
            ..GresGrant::default()
        });
        Grant {
            node: node.clone(),
            tasks: part(tasks) as u32,
            cpus: Vec::from_iter((part(tres.cpus) as u32).checked_sub(1).map(|last| (0, last))).into(),
            memory_mb: part(tres.memory_mb),
            gres: held.collect(),
            finished: true,
        }
    };
    hosts.iter().zip(0..).map(grant).collect()
}

/// The batch step tells which node ran the script, and what the job held there.
fn place_script(run: &mut Run, host: &str, own: &Tres) {
    let mut others: Vec<Name> = run.nodes.iter().map(|grant| grant.node.clone()).collect();
    let Some(position) = others.iter().position(|node| node == host).filter(|_| others.len() > 1) else { return };
    let first = others.remove(position);
    let rest = Tres {
        cpus: run.tres.cpus.saturating_sub(own.cpus),
        memory_mb: run.tres.memory_mb.saturating_sub(own.memory_mb),
        others: run.tres.others.iter().map(|(name, all)| (name.clone(), all.saturating_sub(own.get(name)))).collect(),
        ..Tres::default()
    };
    run.nodes = [spread(&[first], own, 1), spread(&others, &rest, others.len() as u64)].concat();
}

fn usage(row: &Row) -> Usage {
    let [summed, peak, written] =
        ["TRESUsageInTot", "TRESUsageInMax", "TRESUsageOutTot"].map(|column| row.text(column));
    let figure = |list: &str, wanted| Some(scaled(pairs(list).find(|(name, _)| *name == wanted)?.1, 1.0)? as u64);
    let gpus = figure(&summed, "gres/gpumem").map(|bytes| TaskGpuUsage {
        summed_memory_mb: bytes >> 20,
        peak_memory_mb: figure(&peak, "gres/gpumem").unwrap_or(0) >> 20,
        summed_percent: figure(&summed, "gres/gpuutil").map(|percent| percent as _),
        peak_percent: figure(&peak, "gres/gpuutil").map(|percent| percent as _),
        ..TaskGpuUsage::default()
    });
    Usage {
        user_ms: milliseconds(&row.text("UserCPU")).unwrap_or(0),
        system_ms: milliseconds(&row.text("SystemCPU")).unwrap_or(0),
        peak_rss_kb: scaled(&row.text("MaxRSS"), 1.0).unwrap_or(0.0) as u64 >> 10,
        summed_rss_kb: figure(&summed, "mem").unwrap_or(0) >> 10,
        major_faults: figure(&summed, "pages").unwrap_or(0),
        read_bytes: figure(&summed, "fs/disk").unwrap_or(0),
        written_bytes: figure(&written, "fs/disk").unwrap_or(0),
        gpus,
    }
}
