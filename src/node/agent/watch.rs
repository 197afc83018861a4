//! The agent's task for each attempt: it gets a shepherd, talks to it, and ends the attempt if that dies.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};

use super::node::{Node, ShepherdAddress, ShepherdMessage};
use super::orphans::{self, Certainty};
use super::pool::AsyncChannel;
use crate::model::link::{Directions, NodeEnd};
use crate::model::{Attempt, Bytes, Context, Job, Outcome};
use crate::node::host::Host;
use crate::node::messages::{Assignment, FromShepherd, ToShepherd};
use crate::node::os;
use crate::node::record::{Entry, Flaw, Record, RecordedEnd};
use crate::node::spool::JobFile;
use crate::protocol::agent::FromAgent;
use crate::protocol::channel::Channel;

const RETRY_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(1);
/// After so many failures in a row, the node gets no work until there is a success.
const QUIET_FAILURES: u32 = 5;
/// How many shepherds may die before they have begun one attempt.
const MOST_LAUNCHES: u32 = 3;

/// Failures in a row of something that an attempt cannot do without.
#[derive(Default)]
struct Failures(u32);

impl Failures {
    /// Returns how long to wait for the next try.
    fn count(&mut self, node: &Node, attempt: Attempt, problem: String) -> Duration {
        self.0 = self.0.saturating_add(1);
        if self.0 >= QUIET_FAILURES {
            node.note_problem(attempt, problem);
        }
        (RETRY_PAUSE * self.0).min(LONGEST_RETRY_PAUSE)
    }
}

pub async fn launch(
    node: Rc<Node>,
    job: Arc<Job>,
    payload: Option<(Bytes, Context)>,
    directions: Directions,
    mut messages: UnboundedReceiver<ShepherdMessage>,
) {
    let attempt = job.attempt();
    if !await_descriptors(&node, attempt).await {
        return;
    }
    let login = match node.logins.find(&job.owner).await {
        Ok(login) => login,
        Err(fault) => return record_fault(&node, attempt, fault),
    };
    let run = ToShepherd::Run(Box::new(Assignment { job, login, payload }), directions);
    if let Some((mut channel, host)) = assign(&node, attempt, run).await
        && exchange_messages(&node, attempt, &mut channel, &mut messages).await
    {
        node.pool.put_back(channel, host);
    } else {
        adopt(node, attempt, messages).await;
    }
}

/// A shortage passes, so it is no reason to fail a job. False if the attempt was stopped meanwhile.
async fn await_descriptors(node: &Node, attempt: Attempt) -> bool {
    let mut failures = Failures::default();
    while let Err(error) = os::spare_descriptors() {
        let pause = failures.count(node, attempt, format!("the agent cannot start job {} yet: {error}", attempt.job));
        if let Ok(outcome) = timeout(pause, node.await_stop(attempt)).await {
            record(node, attempt, NodeEnd::plain(outcome));
            return false;
        }
    }
    node.clear_problem(attempt);
    true
}

/// Returns the shepherd that has begun the attempt. With `None`, the attempt has ended or has to be adopted.
async fn assign(node: &Node, attempt: Attempt, run: ToShepherd) -> Option<(AsyncChannel, Arc<Host>)> {
    for _ in 0..MOST_LAUNCHES {
        let host = node.host();
        let mut channel = loop {
            match node.pool.take(&host) {
                Ok(channel) => break channel,
                Err(error) if !os::is_shortage(&error) => {
                    record_fault(node, attempt, format!("cannot start a shepherd: {error}"));
                    return None;
                }
                Err(_) => sleep(RETRY_PAUSE).await,
            }
            if !await_descriptors(node, attempt).await {
                return None;
            }
        };
        channel.send(&run, None);
        if let Some(FromShepherd::Entry(began)) = channel.receive().await {
            node.apply(attempt, began);
            node.note_shepherd(attempt, channel.version());
            return Some((channel, host));
        }
        if host.spool.has_record(attempt) {
            return None;
        }
    }
    record_fault(node, attempt, "no shepherd could record the job in SlurmdSpoolDir".into());
    None
}

/// Takes over whatever the spool holds.
pub fn adopt_all(node: &Rc<Node>) -> io::Result<()> {
    for attempt in node.host().spool.attempts()? {
        let messages = node.hold(attempt, None);
        if node.reread(attempt)?.flaw >= Some(Flaw::Damaged) {
            tracing::warn!("{} cannot be read in full", node.host().spool.record(attempt).display());
        }
        tokio::task::spawn_local(adopt(node.clone(), attempt, messages));
    }
    Ok(())
}

/// Stays in touch with the attempt's shepherd for as long as the attempt runs.
async fn adopt(node: Rc<Node>, attempt: Attempt, mut messages: UnboundedReceiver<ShepherdMessage>) {
    let mut failures = Failures::default();
    while node.is_running(attempt) {
        let pause = match try_to_adopt(&node, attempt, &mut messages).await {
            Ok(()) => {
                failures = Failures::default();
                RETRY_PAUSE
            }
            // Nothing has been learnt of the job, so it counts as running.
            Err(error) => {
                failures.count(&node, attempt, format!("cannot reach the shepherd of job {}: {error}", attempt.job))
            }
        };
        sleep(pause).await;
    }
}

async fn try_to_adopt(
    node: &Node,
    attempt: Attempt,
    messages: &mut UnboundedReceiver<ShepherdMessage>,
) -> io::Result<()> {
    node.reread(attempt)?;
    if !node.is_running(attempt) {
        return Ok(());
    }
    if node.shepherd(attempt).is_none() {
        find_shepherds(node)?;
    }
    let Some(mut channel) = connect(node, attempt)? else {
        // It may have finished between the reading and the call.
        let record = node.reread(attempt)?;
        if node.is_running(attempt) {
            end_orphaned(node, attempt, &record).await;
        }
        return Ok(());
    };
    loop {
        match channel.receive().await {
            Some(FromShepherd::Adopted) => break,
            Some(message) => take_in(node, attempt, message),
            None => return Err(io::Error::other("it hangs up, or is of a newer rota: upgrade rota here")),
        }
    }
    node.reread(attempt)?;
    node.clear_problem(attempt);
    if node.shepherd_version(attempt).is_some() {
        // Orders may have been lost with the last connection, and a registration has them sent again.
        node.register_again();
    }
    node.note_shepherd(attempt, channel.version());
    exchange_messages(node, attempt, &mut channel, messages).await;
    Ok(())
}

/// For records that do not name their shepherds: a shepherd keeps the record of its attempt open.
fn find_shepherds(node: &Node) -> io::Result<()> {
    let (spool, known) = (&node.host().spool, node.busy_shepherds());
    // A call would take a known shepherd from the task that talks to it.
    for token in spool.tokens()?.into_iter().filter(|token| !known.contains(token)) {
        let Some(stream) = spool.connect(token)? else { continue };
        let pid = getsockopt(&stream, sockopt::PeerCredentials)?.pid();
        if let Some(attempt) = spool.attempt_of(pid)? {
            node.note_address(attempt, ShepherdAddress { token, pid, marks_since: None });
        }
    }
    Ok(())
}

/// `None` if the attempt has no shepherd.
fn connect(node: &Node, attempt: Attempt) -> io::Result<Option<AsyncChannel>> {
    let spool = &node.host().spool;
    let Some(shepherd) = node.shepherd(attempt) else { return Ok(None) };
    // The end of this attempt is missing from its record, and its shepherd has gone on to the next.
    if spool.attempt_of(shepherd.pid)?.is_some_and(|held| held != attempt) {
        return Ok(None);
    }
    spool.connect(shepherd.token)?.map(|stream| AsyncChannel::new(Channel::new(stream))).transpose()
}

/// True if it went on to the attempt's end.
async fn exchange_messages(
    node: &Node,
    attempt: Attempt,
    channel: &mut AsyncChannel,
    messages: &mut UnboundedReceiver<ShepherdMessage>,
) -> bool {
    while node.is_running(attempt) {
        tokio::select! {
            Some(ShepherdMessage { message, client }) = messages.recv() => channel.send(&message, client),
            message = channel.receive() => match message {
                Some(message) => take_in(node, attempt, message),
                None => return false,
            },
        }
    }
    true
}

fn take_in(node: &Node, attempt: Attempt, message: FromShepherd) {
    match message {
        // An older shepherd repeats these two of the agent's own, and one that comes late would undo what followed it.
        FromShepherd::Entry(Entry::Admitted(_) | Entry::StepForgotten(_)) | FromShepherd::Adopted => {}
        FromShepherd::Entry(entry) => node.apply(attempt, entry),
        FromShepherd::Stuck(processes) => node.note_stuck(attempt, processes),
        FromShepherd::HoldsGpus(keys) => node.note_gpus(attempt, keys),
        FromShepherd::GpuProgress(progress) => node.send(FromAgent::GpuProgress(attempt, progress)),
        FromShepherd::ReadGpus => node.gpus.read_for(attempt),
    }
}

/// Ends an attempt that has no shepherd, and no end that can be read.
async fn end_orphaned(node: &Node, attempt: Attempt, found: &Record) {
    let (host, job, shepherd) = (node.host(), attempt.job, node.shepherd(attempt));
    tracing::error!("job {job} has no shepherd, so what is left of it is killed");
    let certainty = orphans::clear_up(node, attempt).await;
    let mut end = NodeEnd::plain(Outcome::NodeFailed(host.node.name.clone()));
    if found.flaw == Some(Flaw::TooNew) {
        // The job may have completed, and must not run again for want of a reader.
        let problem = format!("the record of job {job} is from a newer rota: upgrade rota here, or cancel the job");
        node.note_problem(attempt, problem);
        end.outcome = node.await_stop(attempt).await;
    }
    let never_began = shepherd.is_none() && found.shows_no_start();
    if certainty == Certainty::DaemonsMayBeLeft && !never_began {
        end.node_fault =
            Some(format!("job {job} has lost its shepherd and may have left processes: look, and resume the node"));
    }
    if let Some(shepherd) = shepherd.filter(|shepherd| matches!(host.spool.attempt_of(shepherd.pid), Ok(None))) {
        host.spool.remove_socket(shepherd.token);
    }
    for kind in [JobFile::Script, JobFile::HostFile] {
        host.spool.remove_job_file(attempt, kind);
    }
    let entry = Entry::Ended(RecordedEnd::now(end));
    match host.spool.append(attempt, &entry) {
        Err(error) if never_began => record_fault(node, attempt, format!("cannot write to SlurmdSpoolDir: {error}")),
        // Without the entry, a restarted agent comes to the same conclusion again.
        _ => node.apply(attempt, entry),
    }
}

fn record_fault(node: &Node, attempt: Attempt, fault: String) {
    tracing::error!("job {} cannot start: {fault}", attempt.job);
    record(node, attempt, NodeEnd { node_fault: Some(fault.clone()), ..NodeEnd::plain(Outcome::LaunchFailed(fault)) });
}

/// For an attempt that has not begun.
fn record(node: &Node, attempt: Attempt, end: NodeEnd) {
    let entry = Entry::Ended(RecordedEnd::now(end));
    // If this fails and the agent restarts, the controller repeats its order.
    let _ = node.host().spool.append(attempt, &entry);
    node.apply(attempt, entry);
}
