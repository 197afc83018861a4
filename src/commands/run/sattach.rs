//! `sattach`: joins the streams of a running step.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::{Context, bail};

use super::attach::{join, running_jobs};
use crate::commands::cli::{self, flag, option};
use crate::commands::table;
use crate::model::text::{hostlist, job_ref};
use crate::model::{Exit, FailureKind, Name, StepId};
use crate::protocol::channel::{self, Channel, readable};
use crate::protocol::requests::Attach;
use crate::protocol::step::{Purpose, Stream, ToWatcher, WatcherInput};

const NAME: &str = "sattach";
/// The longest line that is kept whole.
const LONGEST_LINE: usize = 64 << 10;

pub fn describe() -> clap::Command {
    let rank = |long, help| option(long, None, "TASK", help).value_parser(clap::value_parser!(u32));
    cli::command(NAME, "Join the input and output of a running step")
        .arg(clap::Arg::new("step").value_name("jobid.stepid").required(true).help("The step"))
        .arg(flag("label", 'l', "Start each line with its task's number"))
        .arg(flag("layout", None, "Print which tasks run where, and exit"))
        .arg(rank("input-filter", "Send input to this task alone"))
        .arg(rank("output-filter", "Print the output of this task alone"))
        .arg(rank("error-filter", "Print the errors of this task alone"))
        .arg(flag("pty", None, "Talk to the first task alone, key by key"))
        .arg(flag("quiet", 'Q', "Print errors only"))
        .arg(flag("verbose", 'v', "Accepted, with no effect").action(clap::ArgAction::Count))
}

struct Node {
    name: Name,
    channel: Channel,
    /// `None` until the node has said.
    running: Option<Vec<u32>>,
}

struct Printer {
    /// That of the widest label, if there are labels.
    width: Option<usize>,
    by_line: bool,
    /// The only rank whose output is printed, and the only one whose errors are.
    filters: [Option<u32>; 2],
    unfinished: BTreeMap<(u32, usize), Vec<u8>>,
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let id = matches.get_one::<String>("step").map_or("", String::as_str);
    let (job, Some(StepId::Numbered(number))) = job_ref::parse(id)? else { bail!("name a step, as in `sattach 7.0`") };
    let (mut nodes, mut tasks) = (Vec::new(), 0);
    for job in running_jobs(job)? {
        for step in job.active().iter().flat_map(|run| &run.steps).filter(|step| step.number == number) {
            tasks += step.tasks();
            for grant in step.nodes.iter().filter(|grant| !grant.finished) {
                let attach =
                    Attach { node: grant.node.clone(), attempt: job.attempt(), step: StepId::Numbered(number) };
                nodes.push(Node { name: grant.node.clone(), channel: join(attach, Purpose::Watch)?, running: None });
            }
        }
    }
    if nodes.is_empty() {
        return Err(FailureKind::NoSuchJob.because("the job has no such step running"))
            .context("Could not get job step info");
    }
    let is_terminal = matches.get_flag("pty");
    let filter = |long| matches.get_one::<u32>(long).copied().or(is_terminal.then_some(0));
    let mut printer = Printer {
        width: matches.get_flag("label").then(|| (tasks - 1).to_string().len()),
        by_line: matches.get_flag("label") || (tasks > 1 && !is_terminal),
        filters: ["output-filter", "error-filter"].map(filter),
        unfinished: BTreeMap::new(),
    };
    if matches.get_flag("layout") {
        return print_layout(&mut nodes, tasks);
    }
    let _raw = is_terminal.then(super::srun::RawTerminal::enter).flatten();
    Ok(follow(nodes, &mut printer, filter("input-filter"))?.status().into())
}

fn print_layout(nodes: &mut [Node], tasks: u32) -> anyhow::Result<ExitCode> {
    let names = hostlist::fold(nodes.iter().map(|node| &node.name));
    let mut text = format!("Job step layout:\n\t{tasks} tasks, {} nodes ({names})\n\n", nodes.len());
    for (position, Node { name, channel, .. }) in nodes.iter_mut().enumerate() {
        let ranks = loop {
            match channel.take() {
                Some(ToWatcher::Running(ranks)) => break ranks,
                _ if channel.is_closed() => {
                    bail!(FailureKind::AlreadyDone.because(format!("{name} has no tasks of it")))
                }
                _ => {
                    let ready = channel::wait(&mut [channel.poll_fd()], None)?;
                    channel.exchange(&ready);
                }
            }
        };
        let list: String = ranks.iter().map(|rank| format!(" {rank}")).collect();
        text += &format!("\tNode {position} ({name}), {} task(s):{list}\n", ranks.len());
    }
    table::print(&text)?;
    Ok(ExitCode::SUCCESS)
}

/// Returns the worst exit of the tasks that end meanwhile.
fn follow(mut nodes: Vec<Node>, printer: &mut Printer, reader: Option<u32>) -> anyhow::Result<Exit> {
    let (mut input, mut worst) = (Some(File::from(io::stdin().as_fd().try_clone_to_owned()?)), Exit::default());
    while !nodes.is_empty() {
        let has_room = nodes.iter().all(|node| !node.channel.has_unsent());
        let mut fds: Vec<_> = nodes.iter().map(|node| node.channel.poll_fd()).collect();
        fds.extend(input.as_ref().filter(|_| has_room).map(readable));
        let ready = channel::wait(&mut fds, None)?;
        if let Some(file) = input.as_mut().filter(|file| ready.has(*file)) {
            let mut bytes = [0; 4096];
            match file.read(&mut bytes).unwrap_or(0) {
                0 => input = None,
                count => nodes.iter_mut().for_each(|node| {
                    node.channel.send(&WatcherInput { rank: reader, bytes: bytes[..count].to_vec().into() })
                }),
            }
        }
        for Node { name, channel, running } in &mut nodes {
            channel.exchange(&ready);
            while let Some(message) = channel.take() {
                match message {
                    ToWatcher::Running(ranks) => *running = Some(ranks),
                    ToWatcher::Output(rank, stream, bytes) => printer.print(rank, stream, &bytes)?,
                    ToWatcher::Exited(rank, exit) => {
                        [Stream::Out, Stream::Err]
                            .into_iter()
                            .try_for_each(|stream| printer.print(rank, stream, b""))?;
                        running.iter_mut().for_each(|running| running.retain(|each| *each != rank));
                        worst = worst.max(exit);
                    }
                }
            }
            if channel.is_closed() && running.as_ref().is_none_or(|running| !running.is_empty()) {
                bail!(
                    "lost the step on {name}: it is another user's, a daemon has restarted, or its output was read too slowly"
                );
            }
        }
        nodes.retain(|node| node.running.as_ref().is_none_or(|running| !running.is_empty()));
    }
    Ok(worst)
}

impl Printer {
    /// No bytes are the end of the stream.
    fn print(&mut self, rank: u32, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        if self.filters[stream as usize].is_some_and(|only| only != rank) {
            return Ok(());
        }
        let held = self.unfinished.entry((rank, stream as usize)).or_default();
        held.extend(bytes);
        let waits = self.by_line && !bytes.is_empty() && held.len() < LONGEST_LINE;
        let whole =
            if waits { held.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1) } else { held.len() };
        let mut text: Vec<u8> = held.drain(..whole).collect();
        if let Some(width) = self.width {
            let label = format!("{rank:width$}: ");
            let labelled = |line: &[u8]| [label.as_bytes(), line.strip_suffix(b"\n").unwrap_or(line), b"\n"].concat();
            text = text.split_inclusive(|&byte| byte == b'\n').flat_map(labelled).collect();
        }
        match stream {
            Stream::Out => io::stdout().write_all(&text).and_then(|()| io::stdout().flush()),
            Stream::Err => io::stderr().write_all(&text),
        }
    }
}
