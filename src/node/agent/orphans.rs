//! Ends what is left of an attempt whose shepherd has died.

use std::io;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::node::{Node, ShepherdAddress};
use crate::model::Attempt;
use crate::node::cgroup::Cgroup;
use crate::node::host::duration;
use crate::node::marks::{Mark, Marking};
use crate::node::processes::{self, Process, ProcessTable};

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(PartialEq, Eq)]
pub enum Certainty {
    NothingIsLeft,
    /// The processes had neither a cgroup nor, as far as is known, a mark.
    DaemonsMayBeLeft,
}

/// What tells the attempt's processes from others.
#[derive(Clone)]
struct Traces {
    mark: Mark,
    cgroup: Option<Cgroup>,
    shepherd: Option<ShepherdAddress>,
    owner: Option<u32>,
}

enum Remains {
    Nothing,
    /// These have just been sent KILL.
    Killed(String),
    /// These may be the job's, and may not, so they are left alone.
    Doubtful(String),
}

/// Returns once nothing that may be the attempt's can be found. If that takes long, the node gets no work meanwhile.
pub async fn clear_up(node: &Node, attempt: Attempt) -> Certainty {
    let host = node.host();
    let traces = Traces {
        mark: host.mark(attempt),
        cgroup: host.job_cgroup(attempt).filter(Cgroup::exists),
        shepherd: node.shepherd(attempt),
        owner: node.owner(attempt),
    };
    let (stuck_at, mut pause) = (Instant::now() + duration(host.settings.unkillable_timeout), SHORTEST_PAUSE);
    loop {
        // A look at every process takes too long for the agent's thread.
        let searched = traces.clone();
        let remains = tokio::task::spawn_blocking(move || searched.kill_remains()).await;
        let job = attempt.job;
        let problem = match remains.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(Remains::Nothing) => break,
            Ok(Remains::Killed(_)) if Instant::now() < stuck_at => None,
            Ok(Remains::Killed(names)) => Some(format!("Kill task failed (job {job}): {names}")),
            Ok(Remains::Doubtful(names)) => Some(format!(
                "job {job} has lost its shepherd, and waits for what may be its processes to end: {names}"
            )),
            Err(error) => Some(format!("job {job} has lost its shepherd, and its processes cannot be listed: {error}")),
        };
        if let Some(problem) = problem {
            node.note_problem(attempt, problem);
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    match &traces.cgroup {
        Some(cgroup) => cgroup.remove(),
        None if traces.marks_since().is_none() => return Certainty::DaemonsMayBeLeft,
        None => {}
    }
    Certainty::NothingIsLeft
}

impl Traces {
    fn marks_since(&self) -> Option<u64> {
        self.shepherd?.marks_since
    }

    fn kill_remains(&self) -> io::Result<Remains> {
        let table = ProcessTable::of_host()?;
        let members = self.cgroup.as_ref().map(Cgroup::members).unwrap_or_default();
        let session = self.shepherd.map(|shepherd| Pid::from_raw(shepherd.pid));
        let is_session_its_own = !self.has_another_leader(session.and_then(|session| table.find(session)))?;

        let (mut own, mut doubtful) = (Vec::new(), Vec::new());
        for process in table.all().filter(|process| Some(process.started) >= self.marks_since()) {
            let Some(marking) = Marking::read(process.pid)? else { continue };
            let is_in_session = Some(process.session) == session;
            let is_owners = || self.owner.is_some() && process.uid() == self.owner;
            // A daemon that a hook has started has left the session, and is the site's.
            let is_hook_or_fork = marking.is(self.mark) && (is_in_session || session.is_none());
            if marking.is_beneath(self.mark)
                || is_hook_or_fork
                || members.contains(&process.pid)
                || (is_in_session && is_session_its_own && is_owners())
            {
                own.push(process);
            } else if marking.is_erased() && process.is_alive() && self.may_be_orphan(process, &table) && is_owners() {
                doubtful.push(process);
            }
        }

        let mut own = table.families(own);
        own.retain(|process| process.is_alive());
        processes::signal_all(&own, libc::SIGKILL);
        if let Some(cgroup) = &self.cgroup
            && cgroup.is_populated()?
        {
            cgroup.kill();
            return Ok(Remains::Killed(processes::name_some(&own)));
        }
        Ok(if !own.is_empty() {
            Remains::Killed(processes::name_some(&own))
        } else if !doubtful.is_empty() {
            Remains::Doubtful(processes::name_some(&doubtful))
        } else {
            Remains::Nothing
        })
    }

    /// Whether the shepherd's number has passed to another process, or the shepherd to another job. A shepherd that is
    /// killed loses its socket a moment before it is dead.
    fn has_another_leader(&self, leader: Option<&Process>) -> io::Result<bool> {
        let Some(leader) = leader.filter(|leader| !leader.is_exiting()) else { return Ok(false) };
        Ok(Marking::read(leader.pid)?.is_some_and(|marking| !marking.is(self.mark)))
    }

    /// A shepherd's orphans pass to one of its ancestors. In a cgroup they would have been found.
    fn may_be_orphan(&self, process: &Process, table: &ProcessTable) -> bool {
        let Some(since) = self.marks_since() else { return false };
        self.cgroup.is_none() && table.find(process.parent).is_none_or(|parent| parent.started <= since)
    }
}
