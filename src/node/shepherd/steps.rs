//! A job's steps as its shepherd sees them: admitted, then each under a runner of its own.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::poll::PollFd;
use nix::unistd::Pid;

use super::clock::Clock;
use super::context::JobContext;
use crate::model::link::NodeEnd;
use crate::model::{Exit, Outcome, Step, StepId, TimeLimit};
use crate::node::cgroup::Cgroup;
use crate::node::host::duration;
use crate::node::launch::{confinement, limits};
use crate::node::marks::{Mark, Marking};
use crate::node::messages::{CommandVersion, FromRunner, SrunOrigin, ToRunner};
use crate::node::os;
use crate::node::processes::{self, KillSchedule, Process, ProcessTable};
use crate::node::step::{self, StepContext};
use crate::protocol::channel::{Channel, Ready};
use crate::protocol::step::StepProcess;

/// How long an admitted step waits for its `srun`.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a runner gets, after its tasks are due to be killed, to send their last output.
const RUNNER_TIMEOUT: Duration = Duration::from_secs(3);
/// Descriptors that steps leave to the shepherd: its own, and as many as one message of the agent's may bring.
const RESERVED_DESCRIPTORS: u64 = 96;

#[derive(Default)]
pub struct Steps {
    admitted: BTreeMap<u32, Admitted>,
    runners: BTreeMap<u32, Runner>,
    orphaned: Vec<Orphaned>,
    ended: Vec<(u32, NodeEnd)>,
}

/// A step whose runner has died. Its processes have passed to the shepherd, and it ends when they are gone.
struct Orphaned {
    number: u32,
    end: NodeEnd,
    mark: Mark,
    cgroup: Option<Cgroup>,
    kills: KillSchedule,
}

struct Admitted {
    step: Box<Step>,
    since: Instant,
    client: Option<(OwnedFd, SrunOrigin)>,
}

struct Runner {
    pid: Pid,
    channel: Channel,
    cgroup: Option<Cgroup>,
    mark: Mark,
    /// Each task's, by its pid.
    ranks: HashMap<i32, u32>,
    /// These two are on the job's clock.
    started: Duration,
    time_limit: Option<Duration>,
    stop: Option<Outcome>,
    /// The runner belongs to the owner, and is not relied on to end when it is told to.
    kill_at: Option<Instant>,
    has_reported: bool,
}

impl Steps {
    pub fn has_runners(&self) -> bool {
        !self.runners.is_empty()
    }

    /// Every descendant of the shepherd that is no step's.
    pub fn processes_outside_steps<'c>(&self, table: &'c ProcessTable) -> Vec<&'c Process> {
        let runners: HashSet<Pid> = self.runners.values().map(|runner| runner.pid).collect();
        table.families(table.children(Pid::this()).filter(|child| !runners.contains(&child.pid)))
    }

    /// True of a runner that has not been sent KILL yet.
    pub fn is_spared(&self, pid: Pid) -> bool {
        self.runners.values().any(|runner| runner.pid == pid && (runner.stop.is_none() || runner.kill_at.is_some()))
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.runners.values().filter(|runner| !runner.channel.is_closed()).map(|runner| runner.channel.poll_fd())
    }

    pub fn deadline(&self, clock: &Clock) -> Option<Instant> {
        let is_waiting = |admitted: &&Admitted| admitted.client.is_none() && !clock.is_suspended();
        let timeout = self.admitted.values().filter(is_waiting).map(|admitted| admitted.since + ATTACH_TIMEOUT);
        let limits = self.runners.values().filter_map(|runner| clock.instant_of(runner.time_limit?));
        let kills = self.runners.values().filter_map(|runner| runner.kill_at);
        timeout.chain(limits).chain(kills).chain(self.orphaned.iter().map(|step| step.kills.next)).min()
    }

    pub fn admit(&mut self, step: Box<Step>) {
        limits::lift_open_files();
        // A step takes one descriptor for its runner, and one for a connection on the way there.
        let limit = limits::open_files();
        if (self.admitted.len() + self.runners.len()) as u64 >= limit.saturating_sub(RESERVED_DESCRIPTORS) / 2 {
            let reason = format!("too many steps at once for {limit} open files: raise LimitNOFILE= for the agent");
            tracing::warn!("step {} cannot start: {reason}", step.number);
            return self.ended.push((step.number, end(None, Outcome::LaunchFailed(reason))));
        }
        self.admitted.insert(step.number, Admitted { step, since: Instant::now(), client: None });
    }

    pub fn attach(&mut self, number: u32, client: OwnedFd, origin: SrunOrigin) {
        if let Some(runner) = self.runners.get_mut(&number) {
            // The owner can stop a runner. Connections for it must not pile up here and use up our descriptors.
            if !runner.channel.has_unsent() {
                runner.channel.send_with_fd(&ToRunner::Client(origin), client);
            }
        } else if let Some(admitted) = self.admitted.get_mut(&number) {
            admitted.client = Some((client, origin));
        }
    }

    pub fn watch(&mut self, number: u32, client: OwnedFd, version: CommandVersion) {
        if let Some(runner) = self.runners.get_mut(&number).filter(|runner| !runner.channel.has_unsent()) {
            runner.channel.send_with_fd(&ToRunner::Watcher(version), client);
        }
    }

    /// Starts a runner for each step whose `srun` has come. True if there was one.
    pub fn start_attached(&mut self, context: &JobContext, clock: &Clock, now: Instant) -> bool {
        let before = self.runners.len();
        let is_due = |_: &u32, admitted: &mut Admitted| {
            !clock.is_suspended() && (admitted.client.is_some() || now >= admitted.since + ATTACH_TIMEOUT)
        };
        for (number, Admitted { step, client, .. }) in Vec::from_iter(self.admitted.extract_if(.., is_due)) {
            let client = client.ok_or_else(|| io::Error::other("its srun did not reach the node"));
            match client.and_then(|client| Runner::start(context, &step, client, clock.reading(now))) {
                Ok(runner) => drop(self.runners.insert(number, runner)),
                Err(error) => self.ended.push((number, end(None, Outcome::LaunchFailed(error.to_string())))),
            }
        }
        self.runners.len() > before
    }

    pub fn limit(&mut self, number: u32, limit: TimeLimit) {
        if let Some(admitted) = self.admitted.get_mut(&number) {
            admitted.step.time_limit = limit;
        }
        if let Some(runner) = self.runners.get_mut(&number).filter(|runner| runner.stop.is_none()) {
            runner.time_limit = limit.seconds().map(|limit| runner.started + duration(limit));
        }
    }

    /// To one step, or to all.
    pub fn tell(&mut self, only: Option<u32>, message: &ToRunner) {
        for runner in self.chosen(only) {
            runner.channel.send(message);
        }
    }

    /// With TERM and `grace`, or at once if there is none.
    pub fn stop(&mut self, only: Option<u32>, outcome: &Outcome, grace: Duration) {
        let unstarted = self.admitted.extract_if(.., |number, _| only.is_none_or(|only| only == *number));
        self.ended.extend(unstarted.map(|(number, _)| (number, end(None, outcome.clone()))));
        for runner in self.chosen(only) {
            runner.stop(outcome, grace);
        }
    }

    /// Acts on the steps' time limits, and on runners that have had their time to end.
    pub fn enforce(&mut self, context: &JobContext, clock: &Clock, now: Instant) {
        for runner in self.runners.values_mut() {
            if clock.has_reached(runner.time_limit, now) {
                runner.stop(&Outcome::TimedOut, duration(context.host.settings.kill_wait));
            }
            if runner.kill_at.is_some_and(|at| at <= now) {
                runner.kill_at = None;
                let table = ProcessTable::beneath(runner.pid).unwrap_or_default();
                processes::signal_all(&table.families(table.children(runner.pid)), libc::SIGKILL);
                os::kill(runner.pid, libc::SIGKILL);
            }
        }
    }

    pub fn listen(&mut self, ready: &Ready) {
        for (number, runner) in &mut self.runners {
            runner.channel.exchange(ready);
            self.ended.extend(runner.receive_end().map(|end| (*number, end)));
        }
    }

    /// False if the process was no runner.
    pub fn child_ended(&mut self, pid: Pid) -> bool {
        let Some((number, mut runner)) = self.runners.extract_if(.., |_, runner| runner.pid == pid).next() else {
            return false;
        };
        while !runner.channel.is_closed() && runner.channel.fill() {}
        self.ended.extend(runner.receive_end().map(|end| (number, end)));
        let Runner { mark, cgroup, stop, has_reported, .. } = runner;
        if let Some(cgroup) = &cgroup {
            cgroup.kill();
            cgroup.remove();
        }
        if !has_reported {
            let end = end(Some(Exit { signal: libc::SIGKILL as u8, code: 0 }), stop.unwrap_or(Outcome::Exited));
            self.orphaned.push(Orphaned { number, end, mark, cgroup, kills: KillSchedule::at_once() });
        }
        true
    }

    /// Kills what dead runners have left, and ends the steps of which nothing is left.
    pub fn kill_orphans(&mut self, now: Instant, is_childless: bool) {
        let is_gone = |step: &mut Orphaned| {
            is_childless || (step.kills.due(now).is_some() && matches!(kill_marked(step.mark), Ok(0)))
        };
        for Orphaned { number, end, cgroup, .. } in self.orphaned.extract_if(.., is_gone) {
            if let Some(cgroup) = cgroup {
                cgroup.remove();
            }
            self.ended.push((number, end));
        }
    }

    pub fn take_ended(&mut self) -> Vec<(u32, NodeEnd)> {
        std::mem::take(&mut self.ended)
    }

    /// The processes of each running task, with its step and rank.
    pub fn tasks<'c>(&self, table: &'c ProcessTable) -> Vec<(StepId, u32, Vec<&'c Process>)> {
        let mut tasks = Vec::new();
        for (number, runner) in &self.runners {
            for child in table.children(runner.pid) {
                let rank = runner.ranks.get(&child.pid.as_raw());
                tasks.extend(rank.map(|rank| (StepId::Numbered(*number), *rank, table.families([child]))));
            }
        }
        tasks
    }

    /// With those that a task has left behind.
    pub fn list_processes(&self, table: &ProcessTable) -> Vec<StepProcess> {
        let mut listed = Vec::new();
        for (&number, runner) in &self.runners {
            let mut ranks: Vec<u32> = runner.ranks.values().copied().collect();
            ranks.sort_unstable();
            for pid in table.families(table.children(runner.pid)).iter().map(|process| process.pid.as_raw()) {
                let task = runner.ranks.get(&pid).map(|rank| (ranks.partition_point(|it| it < rank) as u32, *rank));
                listed.push(StepProcess { pid, step: StepId::Numbered(number), task });
            }
        }
        listed
    }

    fn chosen(&mut self, only: Option<u32>) -> impl Iterator<Item = &mut Runner> {
        self.runners.range_mut(only.unwrap_or(0)..=only.unwrap_or(u32::MAX)).map(|(_, runner)| runner)
    }
}

impl Runner {
    fn start(
        context: &JobContext,
        step: &Step,
        (client, origin): (OwnedFd, SrunOrigin),
        now: Duration,
    ) -> io::Result<Self> {
        let position = step.nodes.iter().position(|grant| grant.node == context.host.node.name);
        let position = position.ok_or_else(|| io::Error::other("the step has no part on this node"))?;
        let cgroup = context.cgroup.as_ref().map(|job| job.child(&format!("step-{}", step.number)));
        if let Some(cgroup) = &cgroup {
            cgroup.create_within(&confinement::of(context.host, &step.nodes[position]))?;
        }
        let JobContext { forker, host, job, login, .. } = context;
        let mark = context.mark.for_step(step.number);
        let step_context = StepContext {
            forker: *forker,
            host,
            job,
            login,
            step,
            position,
            cgroup: cgroup.as_ref(),
            mark,
            srun_address: origin.from,
        };
        let (near, far) = UnixStream::pair()?;
        let pid = forker.fork_with(far.into(), |shepherd| step::main(&step_context, Channel::new(shepherd)))?;
        let mut channel = Channel::new(near);
        channel.send_with_fd(&ToRunner::Client(origin), client);
        let time_limit = step.time_limit.seconds().map(|limit| now + duration(limit));
        Ok(Self {
            pid,
            channel,
            cgroup,
            mark,
            ranks: HashMap::new(),
            started: now,
            time_limit,
            stop: None,
            kill_at: None,
            has_reported: false,
        })
    }

    fn stop(&mut self, outcome: &Outcome, grace: Duration) {
        self.channel.send(&ToRunner::Stop(outcome.clone(), grace));
        self.time_limit = None;
        self.stop.get_or_insert_with(|| outcome.clone());
        self.kill_at = self.kill_at.into_iter().chain([Instant::now() + grace + RUNNER_TIMEOUT]).min();
    }

    /// Takes the runner's messages. Returns the step's end the first time that it comes.
    fn receive_end(&mut self) -> Option<NodeEnd> {
        let mut reported = None;
        while let Some(message) = self.channel.take() {
            match message {
                FromRunner::Started(tasks) => self.ranks = tasks.into_iter().map(|(rank, pid)| (pid, rank)).collect(),
                FromRunner::Ended(exit, usage, outcome) => reported = Some(NodeEnd { usage, ..end(exit, outcome) }),
            }
        }
        if self.has_reported {
            return None;
        }
        self.has_reported = reported.is_some();
        reported
    }
}

/// Returns how many of the shepherd's descendants with this mark, and of theirs, were alive.
fn kill_marked(mark: Mark) -> io::Result<usize> {
    let table = ProcessTable::beneath(Pid::this())?;
    let mut marked = Vec::new();
    for process in table.descendants() {
        if Marking::read(process.pid)?.is_some_and(|marking| marking.is(mark)) {
            marked.push(process);
        }
    }
    let mut marked = table.families(marked);
    marked.retain(|process| process.is_alive());
    processes::signal_all(&marked, libc::SIGKILL);
    Ok(marked.len())
}

fn end(exit: Option<Exit>, outcome: Outcome) -> NodeEnd {
    NodeEnd { exit, ..NodeEnd::plain(outcome) }
}
