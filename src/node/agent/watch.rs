//! The agent's task for each attempt: it gets a shepherd, talks to it, and clears up if that dies.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use tokio::sync::mpsc::UnboundedReceiver;

use super::node::{Node, ShepherdMessage};
use super::pool::AsyncChannel;
use crate::model::link::{Directions, NodeEnd};
use crate::model::{Attempt, Bytes, Context, Job, Outcome};
use crate::node::cgroup::Cgroup;
use crate::node::host::duration;
use crate::node::messages::{Assignment, FromShepherd, ToShepherd};
use crate::node::processes::{self, Process, ProcessTable};
use crate::node::spool::{Entry, JobFile, RecordedEnd, ShepherdId, plain_end};
use crate::protocol::channel::Channel;

const ADOPTION_PAUSE: Duration = Duration::from_millis(50);

pub async fn launch(
    node: Rc<Node>,
    job: Arc<Job>,
    payload: Option<(Bytes, Context)>,
    directions: Directions,
    mut messages: UnboundedReceiver<ShepherdMessage>,
) {
    let (attempt, host) = (job.attempt(), node.host());
    let login = node.logins.find(&job.owner).await;
    let shepherd = || node.pool.take(&host).map_err(|error| format!("cannot start a shepherd: {error}"));
    let (login, mut channel) = match login.and_then(|login| Ok((login, shepherd()?))) {
        Ok(found) => found,
        Err(fault) => return record_fault(&node, attempt, fault),
    };
    node.note_shepherd(attempt, channel.version());
    channel.send(&ToShepherd::Run(Box::new(Assignment { job, login, payload }), directions), None);
    if let Ok(true) = exchange_messages(&node, attempt, &mut channel, &mut messages).await {
        node.pool.put_back(channel, host);
    } else {
        adopt(node, attempt, messages).await;
    }
}

/// Takes over whatever the spool holds.
pub fn adopt_all(node: &Rc<Node>) -> io::Result<()> {
    for attempt in node.host().spool.attempts()? {
        let messages = node.hold(attempt, None);
        node.reread(attempt)?;
        tokio::task::spawn_local(adopt(node.clone(), attempt, messages));
    }
    Ok(())
}

/// Finds the attempt's shepherd through its record, for as long as the attempt runs.
async fn adopt(node: Rc<Node>, attempt: Attempt, mut messages: UnboundedReceiver<ShepherdMessage>) {
    let mut has_complained = false;
    while node.is_running(attempt) {
        // An agent that is short of descriptors or memory has learnt nothing of the job.
        if let Err(error) = try_to_adopt(&node, attempt, &mut messages).await
            && !has_complained
        {
            has_complained = true;
            tracing::warn!("cannot reach the shepherd of job {} yet: {error}", attempt.job);
        }
        tokio::time::sleep(ADOPTION_PAUSE).await;
    }
}

async fn try_to_adopt(
    node: &Node,
    attempt: Attempt,
    messages: &mut UnboundedReceiver<ShepherdMessage>,
) -> io::Result<()> {
    let Some(&Entry::Began(shepherd)) = node.reread(attempt)?.first() else {
        record_fault(node, attempt, "a shepherd could not record its job in SlurmdSpoolDir".into());
        return Ok(());
    };
    // Its shepherd may have gone on to another job.
    if !node.is_running(attempt) {
        return Ok(());
    }
    match node.host().spool.connect(shepherd.token) {
        Ok(stream) => {
            exchange_messages(node, attempt, &mut AsyncChannel::new(Channel::new(stream))?, messages).await.map(drop)
        }
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
            // It may have finished between the reading and the call.
            node.reread(attempt)?;
            if node.is_running(attempt) {
                end_orphaned(node, attempt, shepherd).await;
            }
            Ok(())
        }
        Err(error) => Err(error),
    }
}

async fn end_orphaned(node: &Node, attempt: Attempt, shepherd: ShepherdId) {
    tracing::error!("the shepherd of job {} has died, so the job is ended", attempt.job);
    clear_up(node, attempt, shepherd).await;
    let host = node.host();
    host.spool.remove_socket(shepherd.token);
    for kind in [JobFile::Script, JobFile::HostFile] {
        host.spool.remove_job_file(attempt, kind);
    }
    record(node, attempt, plain_end(Outcome::NodeFailed(host.node.name.clone())));
}

/// True if it went on to the attempt's end.
async fn exchange_messages(
    node: &Node,
    attempt: Attempt,
    channel: &mut AsyncChannel,
    messages: &mut UnboundedReceiver<ShepherdMessage>,
) -> io::Result<bool> {
    while node.is_running(attempt) {
        // The shepherd may be of an older release, which only its first message shows.
        let is_greeted = node.shepherd_version(attempt) == Some(channel.version());
        tokio::select! {
            Some(ShepherdMessage { message, client }) = messages.recv(), if is_greeted => channel.send(&message, client),
            message = channel.receive() => match message {
                // The agent made these two itself, and one that comes back late would undo what followed it.
                Some(FromShepherd::Entry(Entry::Admitted(_) | Entry::StepForgotten(_))) => {}
                Some(FromShepherd::Entry(entry)) => node.apply(attempt, entry),
                Some(FromShepherd::Adopted) => {
                    node.note_shepherd(attempt, channel.version());
                    node.reread(attempt)?;
                }
                Some(FromShepherd::Stuck(processes)) => node.note_stuck(attempt, processes),
                None => return Ok(false),
            },
        }
    }
    Ok(true)
}

/// Kills what a dead shepherd has left: all that is in the job's cgroup or the shepherd's session, and their offspring.
async fn clear_up(node: &Node, attempt: Attempt, shepherd: ShepherdId) {
    let (host, session) = (node.host(), Pid::from_raw(shepherd.pid));
    let cgroup = host.job_cgroup(attempt);
    let mut stuck_at = Some(Instant::now() + duration(host.settings.unkillable_timeout));
    let mut pause = Duration::from_millis(10);
    loop {
        let (table, members) = (ProcessTable::take(), cgroup.as_ref().map(Cgroup::members).unwrap_or_default());
        // A number is not used again while a session has it, so a live process with it means that the session is over.
        let is_reused = table.all().any(|process| process.pid == session && process.is_alive());
        let is_owned = |process: &Process| {
            std::fs::metadata(format!("/proc/{}", process.pid)).is_ok_and(|found| found.uid() == shepherd.uid)
        };
        let is_left = |process: &&Process| {
            members.contains(&process.pid) || (!is_reused && process.session == session && is_owned(process))
        };
        let left: Vec<_> =
            table.families(table.all().filter(is_left)).into_iter().filter(|process| process.is_alive()).collect();
        if left.is_empty() && !cgroup.as_ref().is_some_and(Cgroup::is_populated) {
            return cgroup.iter().for_each(Cgroup::remove);
        }
        cgroup.iter().for_each(Cgroup::kill);
        processes::signal_all(&left, libc::SIGKILL);
        if stuck_at.take_if(|at| *at < Instant::now()).is_some() {
            node.note_stuck(attempt, processes::name_some(&left));
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(5));
    }
}

fn record_fault(node: &Node, attempt: Attempt, fault: String) {
    if node.is_running(attempt) {
        tracing::error!("job {} cannot start: {fault}", attempt.job);
        record(node, attempt, NodeEnd { node_fault: Some(fault.clone()), ..plain_end(Outcome::LaunchFailed(fault)) });
    }
}

fn record(node: &Node, attempt: Attempt, end: NodeEnd) {
    let entry = Entry::Ended(RecordedEnd::now(end));
    // If this fails, a restarted agent comes to the same conclusion again.
    let _ = node.host().spool.append(attempt, &entry);
    node.apply(attempt, entry);
}
