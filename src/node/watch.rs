//! The agent's task for each attempt: it gets a shepherd, talks to it, and clears up if that dies.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use tokio::sync::mpsc::UnboundedReceiver;

use super::cgroup::Cgroup;
use super::host::duration;
use super::node::{Errand, Node, plain_end};
use super::pool::Line;
use super::processes::{self, Census, Process};
use super::shepherd::{Assignment, FromShepherd, ToShepherd};
use super::spool::{Entry, Finish, Handout, Keeper};
use crate::model::link::{Directions, NodeEnd};
use crate::model::{Attempt, Bytes, Context, Job, Outcome};
use crate::protocol::channel::Channel;

const ADOPTION_PAUSE: Duration = Duration::from_millis(50);

pub async fn launch(
    node: Rc<Node>,
    job: Arc<Job>,
    payload: Option<(Bytes, Context)>,
    directions: Directions,
    mut errands: UnboundedReceiver<Errand>,
) {
    let (attempt, host) = (job.attempt(), node.host());
    let login = node.logins.find(&job.owner).await;
    let shepherd = || node.pool.take(&host).map_err(|error| format!("cannot start a shepherd: {error}"));
    let (login, mut line) = match login.and_then(|login| Ok((login, shepherd()?))) {
        Ok(found) => found,
        Err(fault) => return record_fault(&node, attempt, fault),
    };
    line.send(&ToShepherd::Tend(Box::new(Assignment { job, login, payload }), directions), None);
    if let Ok(true) = converse(&node, attempt, &mut line, &mut errands).await {
        node.pool.put_back(line, host);
    } else {
        adopt(node, attempt, errands).await;
    }
}

/// Finds the attempt's shepherd through its record, for as long as the attempt runs.
pub async fn adopt(node: Rc<Node>, attempt: Attempt, mut errands: UnboundedReceiver<Errand>) {
    let mut has_complained = false;
    while node.is_running(attempt) {
        // An agent that is short of descriptors or memory has learnt nothing of the job.
        if let Err(error) = try_to_adopt(&node, attempt, &mut errands).await
            && !std::mem::replace(&mut has_complained, true)
        {
            tracing::warn!("cannot reach the shepherd of job {} yet: {error}", attempt.job);
        }
        tokio::time::sleep(ADOPTION_PAUSE).await;
    }
}

async fn try_to_adopt(node: &Node, attempt: Attempt, errands: &mut UnboundedReceiver<Errand>) -> io::Result<()> {
    let Some(&Entry::Began(keeper)) = node.reread(attempt)?.first() else {
        record_fault(node, attempt, "a shepherd could not record its job in SlurmdSpoolDir".into());
        return Ok(());
    };
    // Its shepherd may have gone on to another job.
    if !node.is_running(attempt) {
        return Ok(());
    }
    match node.host().spool.connect(keeper.token) {
        Ok(stream) => converse(node, attempt, &mut Line::new(Channel::new(stream))?, errands).await.map(drop),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
            // It may have finished between the reading and the call.
            node.reread(attempt)?;
            if node.is_running(attempt) {
                end_orphaned(node, attempt, keeper).await;
            }
            Ok(())
        }
        Err(error) => Err(error),
    }
}

async fn end_orphaned(node: &Node, attempt: Attempt, keeper: Keeper) {
    tracing::error!("the shepherd of job {} has died, so the job is ended", attempt.job);
    clear_up(node, attempt, keeper).await;
    let host = node.host();
    host.spool.remove_socket(keeper.token);
    [Handout::Script, Handout::HostFile].into_iter().for_each(|kind| host.spool.withdraw(attempt, kind));
    record(node, attempt, plain_end(Outcome::NodeFailed(host.node.name.clone())));
}

/// True if it went on to the attempt's end.
async fn converse(
    node: &Node,
    attempt: Attempt,
    line: &mut Line,
    errands: &mut UnboundedReceiver<Errand>,
) -> io::Result<bool> {
    while node.is_running(attempt) {
        tokio::select! {
            Some((message, client)) = errands.recv() => line.send(&message, client),
            message = line.receive() => match message {
                // The agent made these two itself, and one that comes back late would undo what followed it.
                Some(FromShepherd::Entry(Entry::Admitted(_) | Entry::StepForgotten(_))) => {}
                Some(FromShepherd::Entry(entry)) => node.apply(attempt, entry),
                Some(FromShepherd::Adopted) => drop(node.reread(attempt)?),
                Some(FromShepherd::Stuck(processes)) => node.note_stuck(attempt, processes),
                None => return Ok(false),
            },
        }
    }
    Ok(true)
}

/// Kills what a dead shepherd has left: all that is in the job's cgroup or the shepherd's session, and their offspring.
async fn clear_up(node: &Node, attempt: Attempt, keeper: Keeper) {
    let (host, session) = (node.host(), Pid::from_raw(keeper.pid));
    let cgroup = Cgroup::of_job(&host, attempt);
    let mut stuck_at = Some(Instant::now() + duration(host.settings.unkillable_timeout));
    let mut pause = Duration::from_millis(10);
    loop {
        let (census, members) = (Census::take(), cgroup.as_ref().map(Cgroup::members).unwrap_or_default());
        // A number is not used again while a session has it, so a live process with it means that the session is over.
        let is_reused = census.all().any(|process| process.pid == session && process.is_alive());
        let is_owned = |process: &Process| {
            std::fs::metadata(format!("/proc/{}", process.pid)).is_ok_and(|found| found.uid() == keeper.uid)
        };
        let is_left = |process: &&Process| {
            members.contains(&process.pid) || (!is_reused && process.session == session && is_owned(process))
        };
        let left: Vec<_> =
            census.families(census.all().filter(is_left)).into_iter().filter(|process| process.is_alive()).collect();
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
    let entry = Entry::Ended(Finish::now(end));
    // If this fails, a restarted agent comes to the same conclusion again.
    let _ = node.host().spool.append(attempt, &entry);
    node.apply(attempt, entry);
}
