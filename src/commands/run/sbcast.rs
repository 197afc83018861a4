//! `sbcast`: copies a file to the nodes of a job.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};

use super::attach::{await_prolog, join, running_jobs};
use crate::commands::cli::{self, flag, option};
use crate::model::text::job_ref;
use crate::model::{Attempt, Bytes, Name, StepId};
use crate::node::owner;
use crate::protocol::channel;
use crate::protocol::requests::Attach;
use crate::protocol::step::{Parcel, Purpose};

const NAME: &str = "sbcast";
const BLOCK: usize = 512 << 10;
const NODES_AT_ONCE: usize = 16;
/// For a node that takes nothing and says nothing.
const PATIENCE: Duration = Duration::from_secs(600);

pub fn describe() -> clap::Command {
    let path = |name, help| clap::Arg::new(name).value_name(name).value_parser(clap::value_parser!(PathBuf)).help(help);
    let optional = |long, short, help| option(long, short, "VALUE", help).num_args(0..=1).require_equals(true);
    cli::command(NAME, "Copy a file to each node of a job")
        .arg(path("SOURCE", "The file"))
        .arg(path("DEST", "Its path on the nodes; one that ends in / is a directory"))
        .arg(flag("force", 'f', "Replace a file that exists [SBCAST_FORCE]"))
        .arg(flag("preserve", 'p', "Keep the file's times [SBCAST_PRESERVE]"))
        .arg(option("jobid", 'j', "JOB[.STEP]", "The job or step, if not the one that this runs in"))
        .arg(flag("verbose", 'v', "Tell what is sent where").action(clap::ArgAction::Count))
        .arg(optional("send-libs", None, "Refused: only the one file is sent"))
        .arg(optional("compress", Some('C'), "Accepted, with no effect"))
        .arg(option("exclude", None, "PATHS", "Accepted, with no effect"))
        .arg(option("size", 's', "BYTES", "Accepted, with no effect"))
        .arg(option("timeout", 't', "SECONDS", "Accepted, with no effect"))
        .arg(option("treewidth", 'F', "N", "Accepted, with no effect").alias("fanout"))
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let (Some(source), Some(target)) = (matches.get_one::<PathBuf>("SOURCE"), matches.get_one::<PathBuf>("DEST"))
    else {
        bail!("Need two file names: write `sbcast SOURCE DEST`");
    };
    let is_no = |value: &String| ["no", "n"].contains(&value.to_lowercase().as_str());
    ensure!(
        !matches.contains_id("send-libs") || matches.get_one("send-libs").is_some_and(is_no),
        "--send-libs is not supported: send each library by itself, or link the program statically"
    );
    let is_on =
        |long: &str| matches.get_flag(long) || std::env::var_os(format!("SBCAST_{}", long.to_uppercase())).is_some();
    let (replaces, keeps_times) = (is_on("force"), is_on("preserve"));
    let id = matches.get_one::<String>("jobid").cloned().or_else(|| std::env::var("SLURM_JOB_ID").ok());
    let id = id.context("Need a job id to run this command: run it in a job, or give --jobid")?;
    let (file, (job, step)) = (open(source)?, job_ref::parse(&id)?);
    let target = in_directory(target, || source.file_name().unwrap_or_default().into())?;
    if matches.get_count("verbose") > 0 {
        let settings = [("force", replaces.to_string()), ("jobid", id), ("preserve", keeps_times.to_string())];
        let file = [("modes", format!("{:o}", file.metadata()?.mode())), ("dest", target.display().to_string())];
        for (name, value) in settings.iter().chain(&file) {
            cli::inform(NAME, format_args!("{name:10} = {}", cli::printable(value)));
        }
    }
    let mut deliveries = Vec::new();
    for job in running_jobs(job)? {
        let Some(run) = job.active() else { continue };
        let grants = match step {
            Some(StepId::Numbered(number)) => {
                run.steps.iter().find(|step| step.number == number).map_or(&[][..], |step| &step.nodes)
            }
            _ => &run.nodes,
        };
        deliveries.extend(grants.iter().map(|grant| (job.attempt(), grant.node.clone(), target.clone())));
    }
    ensure!(!deliveries.is_empty(), "Invalid job id specified: the job has no such step running");
    send(&file, deliveries, replaces, keeps_times).map(|()| ExitCode::SUCCESS)
}

pub fn open(source: &Path) -> anyhow::Result<File> {
    let file = File::open(source)
        .map_err(|error| anyhow::anyhow!("Can't open `{}`: {}", source.display(), owner::words(&error)))?;
    ensure!(file.metadata()?.is_file(), "`{}` is not a regular file; send a directory as an archive", source.display());
    Ok(file)
}

/// An absolute path, with `name` after one that ends in a slash.
pub fn in_directory(target: &Path, name: impl FnOnce() -> OsString) -> std::io::Result<PathBuf> {
    std::path::absolute(if target.as_os_str().as_bytes().ends_with(b"/") { target.join(name()) } else { target.into() })
}

/// To each of these nodes, at its own path.
pub fn send(
    file: &File,
    deliveries: Vec<(Attempt, Name, PathBuf)>,
    replaces: bool,
    keeps_times: bool,
) -> anyhow::Result<()> {
    let found = file.metadata()?;
    let seconds = |time: i64| time.clamp(0, u32::MAX.into()) as u32;
    let times = keeps_times.then(|| (seconds(found.atime()), seconds(found.mtime())));
    let (count, left) = (deliveries.len().min(NODES_AT_ONCE), Mutex::new(deliveries.into_iter()));
    let work = || {
        while let Some((attempt, node, path)) = left.lock().ok().and_then(|mut left| left.next()) {
            let place = format!("cannot write {} on {node}", path.display());
            let parcel = Parcel { path: path.into_os_string().into_vec().into(), replaces, mode: found.mode(), times };
            send_one(file, Attach { node, attempt, step: StepId::Batch }, &parcel).context(place)?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..count).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .try_for_each(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn send_one(file: &File, attach: Attach, parcel: &Parcel) -> anyhow::Result<()> {
    await_prolog(&attach)?;
    let (mut node, mut sent, mut is_all_read) = (join(attach, Purpose::Deliver)?, 0, false);
    node.send(parcel);
    loop {
        while !node.has_unsent() && !is_all_read {
            let mut block = vec![0; BLOCK];
            let count = file.read_at(&mut block, sent)?;
            (sent, is_all_read) = (sent + count as u64, count == 0);
            node.send(&Bytes::from(&block[..count]));
        }
        let ready = channel::wait(&mut [node.poll_fd()], Some(Instant::now() + PATIENCE))?;
        ensure!(ready.has(&node), "the node does not answer");
        node.exchange(&ready);
        if let Some(result) = node.take::<Result<(), String>>() {
            return result.map_err(anyhow::Error::msg);
        }
        ensure!(!node.is_closed(), "the connection was closed: the job is another user's, or is not running");
    }
}
