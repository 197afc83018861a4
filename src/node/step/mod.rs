//! The runner: a process of the job's owner that starts one step's tasks on one node, and serves their streams to
//! `srun`. It is their subreaper, so whatever they leave behind ends with the step.

mod binding;
mod context;
mod display;
mod narration;
mod pmi;
mod pmix;
mod streams;
mod task;
mod watchers;

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

pub use self::context::StepContext;
use self::pmi::Pmi;
pub use self::pmix::LIBRARY_NAMES as PMIX_LIBRARIES;
use self::streams::Streams;
use self::task::{EPILOG_PATIENCE, Services, Starter};
use self::watchers::Watchers;
use super::cgroup::Cgroup;
use super::host::duration;
use super::launch::Identity;
use super::messages::{FromRunner, SrunOrigin, ToRunner};
use super::notices;
use super::os::{self, Reaped};
use super::processes::{self, KillSchedule, LastSignal, ProcessTable};
use crate::model::{Exit, Outcome, Usage};
use crate::protocol::channel::{self, Channel, Ready, readable};
use crate::protocol::step::{FromStep, Launch, RECONNECT_PATIENCE, Session, Stream, ToStep, ToWatcher};

/// Output that all of a step's nodes together may have under way to `srun`.
const OUTPUT_WINDOW: usize = 8 << 20;
/// How long `srun` is kept waiting for the controller to commit the end, so that the next step finds room.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    AwaitingLaunch,
    Running,
    /// The end is reported, and `srun` hears of it at this time if no commit comes first.
    Reported(Instant),
    Done,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Client {
    Expected,
    Connected {
        direct: bool,
    },
    /// A daemon between the two has stopped, and `srun` has until then to come back.
    CutOff(Instant),
    Gone,
}

struct Runner<'a> {
    context: &'a StepContext<'a>,
    shepherd: Channel,
    srun: Session<FromStep, ToStep>,
    client: Client,
    phase: Phase,
    starter: Option<Starter<'a>>,
    /// The position of each running task among this node's.
    tasks: HashMap<Pid, usize>,
    epilogs: HashSet<Pid>,
    streams: Streams,
    services: Services,
    watchers: Watchers,
    waits_for_watchers: bool,
    kills: Option<KillSchedule>,
    last_signal: LastSignal,
    stop: Option<Outcome>,
    exit: Option<Exit>,
    usage: Usage,
}

pub fn main(context: &StepContext, shepherd: Channel) -> u8 {
    let mut runner = Runner {
        context,
        shepherd,
        srun: Session::default(),
        client: Client::Expected,
        phase: Phase::AwaitingLaunch,
        starter: None,
        tasks: HashMap::new(),
        epilogs: HashSet::new(),
        streams: Streams::default(),
        services: Services::default(),
        watchers: Watchers::default(),
        waits_for_watchers: true,
        kills: None,
        last_signal: LastSignal::default(),
        stop: None,
        exit: None,
        usage: Usage::default(),
    };
    let result = runner.run();
    u8::from(result.inspect_err(|error| tracing::error!("step {} has failed: {error}", context.name())).is_err())
}

impl Runner<'_> {
    fn run(&mut self) -> io::Result<()> {
        nix::sys::prctl::set_name(c"rota-step")?;
        nix::sys::prctl::set_child_subreaper(true)?;
        let StepContext { job, host, login, cgroup, mark, .. } = *self.context;
        Identity { owner: &job.owner, login, cgroup, mark, uses_pam: host.settings.uses_pam }
            .assume()
            .map_err(|failure| io::Error::other(failure.reason))?;
        let children = os::child_signals()?;
        let window = (OUTPUT_WINDOW / self.context.step.nodes.len()).clamp(16 << 10, 1 << 20);
        while self.phase != Phase::Done || (self.client != Client::Gone && self.srun.unconfirmed_bytes() > 0) {
            let mut fds = vec![readable(&children)];
            if !self.shepherd.is_closed() {
                fds.push(self.shepherd.poll_fd());
            }
            fds.extend(self.srun.poll_fd());
            let (has_room, Services { pmi, pmix, display, .. }) =
                (self.srun.unconfirmed_bytes() < window, &self.services);
            fds.extend(self.streams.poll_fds(has_room).chain(self.watchers.poll_fds()));
            fds.extend(pmi.iter().flat_map(Pmi::poll_fds).chain(pmix.as_ref().and_then(|pmix| pmix.poll_fd())));
            fds.extend(display.iter().flat_map(|display| display.poll_fds(has_room)));
            let ready = channel::wait(&mut fds, self.deadline())?;

            self.receive_from_shepherd(&ready);
            self.receive_from_srun(&ready);
            let messages = self.streams.pump(&ready, window.saturating_sub(self.srun.unconfirmed_bytes()));
            self.send_all(messages);
            self.serve(&ready, has_room);
            if ready.has(&children) {
                children.read_signal()?;
            }
            self.advance(Instant::now());
        }
        Ok(())
    }

    fn serve(&mut self, ready: &Ready, has_room: bool) {
        let Services { pmi, pmix, display, .. } = &mut self.services;
        let mut messages = pmi.as_mut().map(|pmi| pmi.serve(ready)).unwrap_or_default();
        messages.extend(pmix.iter_mut().flat_map(|pmix| pmix.serve(ready)));
        let of_clients = display.iter_mut().flat_map(|display| display.pump(ready, has_room));
        messages.extend(of_clients.map(|(number, bytes)| FromStep::Display(number, bytes)));
        self.send_all(messages);
        for (rank, bytes) in self.watchers.listen(ready) {
            self.streams.inject(rank, &bytes);
        }
        self.tell_watchers();
    }

    fn tell_watchers(&mut self) {
        let copies = std::mem::replace(&mut self.streams.copies, (!self.watchers.is_empty()).then(Vec::new));
        copies.iter().flatten().for_each(|copy| self.watchers.tell(copy));
    }

    fn deadline(&self) -> Option<Instant> {
        let of_phase = match self.phase {
            Phase::Reported(at) => Some(at),
            Phase::Running => self.kills.map(|kills| kills.next),
            Phase::AwaitingLaunch | Phase::Done => None,
        };
        let of_client = if let Client::CutOff(at) = self.client { Some(at) } else { None };
        of_phase.into_iter().chain(of_client).min()
    }

    fn receive_from_shepherd(&mut self, ready: &Ready) {
        self.shepherd.exchange(ready);
        while let Some(message) = self.shepherd.take() {
            match message {
                ToRunner::Client(SrunOrigin { direct, version, .. }) => {
                    if let Some(client) = self.shepherd.take_fd()
                        && self.client != Client::Gone
                    {
                        self.srun.connect(version.channel(client));
                        self.client = Client::Connected { direct };
                    }
                }
                ToRunner::Watcher(version) => {
                    if let (Some(client), Some(starter)) = (self.shepherd.take_fd(), &self.starter) {
                        let mut running: Vec<_> = self.tasks.values().map(|index| starter.ranks()[*index]).collect();
                        running.sort_unstable();
                        self.watchers.add(version.channel(client), running);
                        self.tell_watchers();
                    }
                }
                ToRunner::Abandoned => self.lose_client(),
                ToRunner::Signal(signal) => {
                    self.last_signal.note();
                    self.signal(signal);
                }
                ToRunner::SignalTasks(signal) => {
                    self.last_signal.note();
                    self.tasks.keys().for_each(|&task| os::kill(task, signal));
                }
                ToRunner::Notify(text) => self.say(notices::error(text)),
                ToRunner::Stop(outcome, grace) => self.stop_from_outside(outcome, grace),
                ToRunner::Committed if matches!(self.phase, Phase::Reported(_)) => {
                    self.phase = Phase::Reported(Instant::now())
                }
                ToRunner::Committed => {}
            }
        }
        if self.shepherd.is_closed() {
            self.stop_from_outside(Outcome::NodeFailed(self.context.host.node.name.clone()), Duration::ZERO);
        }
    }

    fn receive_from_srun(&mut self, ready: &Ready) {
        for message in self.srun.receive(ready) {
            match message {
                ToStep::Launch(launch) => self.launch(*launch),
                ToStep::Input(bytes) => self.streams.feed(bytes.into_vec()),
                ToStep::Signal(signal) => self.signal(signal),
                ToStep::Resize(size) => self.streams.resize(size),
                ToStep::End { gently: true } => self.end(None, duration(self.context.host.settings.kill_wait)),
                ToStep::End { gently: false } => self.end(Some(self.cancelled()), Duration::ZERO),
                ToStep::Release(keys) => {
                    if let Some(pmi) = &mut self.services.pmi {
                        pmi.release(&keys);
                    }
                }
                ToStep::Pmix(message) => self.services.pmix.iter_mut().for_each(|pmix| pmix.deliver(&message)),
                ToStep::Display(number, bytes) => {
                    self.services.display.iter_mut().for_each(|display| display.clients.deliver(number, &bytes));
                }
            }
        }
        self.srun.confirm();
        match self.client {
            Client::Connected { .. } if self.srun.is_connected() => {}
            Client::Connected { direct: false } => self.client = Client::CutOff(Instant::now() + RECONNECT_PATIENCE),
            Client::Connected { direct: true } => self.lose_client(),
            Client::CutOff(until) if until <= Instant::now() => self.lose_client(),
            _ => {}
        }
    }

    fn cancelled(&self) -> Outcome {
        Outcome::Cancelled { by: self.context.job.owner.uid }
    }

    /// Kills the tasks, unless they are being stopped already: that stop has ended `srun` too, and they keep its grace.
    fn lose_client(&mut self) {
        (self.client, self.srun) = (Client::Gone, Session::default());
        if self.kills.is_none() {
            self.end(Some(self.cancelled()), Duration::ZERO);
        }
    }

    fn launch(&mut self, launch: Launch) {
        if self.phase != Phase::AwaitingLaunch {
            return;
        }
        self.phase = Phase::Running;
        let mut starter = Starter::new(self.context, launch);
        let prepared = starter.prepare().map(|services| self.services = services);
        let remarks = std::mem::take(&mut self.services.remarks);
        self.say(remarks);
        // If the tasks use up the descriptors, these are left to end them with.
        let spare = os::spare_descriptors();
        let started = prepared.and_then(|()| {
            (0..starter.ranks().len()).try_for_each(|index| {
                self.tasks.insert(starter.start(index, &mut self.streams, self.services.pmi.as_mut())?, index);
                io::Result::Ok(())
            })
        });
        drop(spare);
        let tasks = self.tasks.iter().map(|(pid, index)| (starter.ranks()[*index], pid.as_raw())).collect();
        self.shepherd.send(&FromRunner::Started(tasks));
        if let Some(narrator) = starter.narrator() {
            let mut tasks: Vec<_> = self.tasks.iter().map(|(pid, index)| (*index, *pid)).collect();
            tasks.sort_unstable();
            self.say(
                narrator.opening() + &String::from_iter(tasks.into_iter().map(|(at, pid)| narrator.start(at, pid))),
            );
        }
        if let Err(error) = started {
            let failed = Exit { signal: 0, code: 1 };
            self.say(notices::error(&error));
            self.send_all([FromStep::Exited(
                starter.ranks()[self.tasks.len()..].iter().map(|rank| (*rank, failed)).collect(),
            )]);
            self.send_all([FromStep::Abort]);
            self.exit = Some(failed);
            self.end(Some(Outcome::LaunchFailed(error.to_string())), Duration::ZERO);
        }
        self.starter = Some(starter);
    }

    fn stop_from_outside(&mut self, outcome: Outcome, grace: Duration) {
        let is_live = self.phase == Phase::AwaitingLaunch || !self.tasks.is_empty();
        if is_live && self.stop.is_none() {
            self.send_all([FromStep::Stopping]);
            let subject = format!("STEP {}", self.context.name());
            if self.context.position == 0
                && let Some(notice) = notices::ending(&subject, &self.context.host.node.name, &outcome)
            {
                self.say(notice);
            }
        }
        if !self.shepherd.is_closed() || self.stop.is_none() {
            self.end(Some(outcome), grace);
        }
    }

    /// Ends the tasks. `outcome` becomes the step's only if a task is still to start or to finish.
    fn end(&mut self, outcome: Option<Outcome>, grace: Duration) {
        if self.phase == Phase::AwaitingLaunch || !self.tasks.is_empty() {
            self.stop = self.stop.take().or(outcome);
        }
        if self.phase == Phase::AwaitingLaunch {
            self.phase = Phase::Running;
        }
        if grace.is_zero() {
            self.kills = Some(KillSchedule::at_once());
        }
        self.kills.get_or_insert_with(|| KillSchedule::new(self.last_signal.gap(), grace));
    }

    fn signal(&self, signal: i32) {
        for process in ProcessTable::own().descendants() {
            process.signal(signal);
        }
    }

    fn advance(&mut self, now: Instant) {
        let is_childless = self.reap();
        match self.phase {
            Phase::Running if is_childless => self.report(now),
            Phase::Running => {
                if self.tasks.is_empty() && self.epilogs.is_empty() {
                    self.services.pmix = None;
                    self.kills.get_or_insert_with(KillSchedule::of_leftovers);
                }
                if let Some(signal) = self.kills.as_mut().and_then(|kills| kills.due(now)) {
                    processes::signal_all(&ProcessTable::own().descendants(), signal);
                }
            }
            // An `sattach` gets a moment more for the last output.
            Phase::Reported(at) if at <= now && self.watchers.has_unsent() && self.waits_for_watchers => {
                (self.phase, self.waits_for_watchers) = (Phase::Reported(now + COMMIT_TIMEOUT), false);
            }
            Phase::Reported(at) if at <= now => {
                self.send_all([FromStep::Done]);
                self.phase = Phase::Done;
            }
            _ => {}
        }
    }

    /// True if no child is left.
    fn reap(&mut self) -> bool {
        let mut exits = Vec::new();
        let is_childless = loop {
            match os::reap() {
                Reaped::Child(pid, exit, usage) => exits.extend(self.child_ended(pid, exit, usage)),
                other => break matches!(other, Reaped::Childless),
            }
        };
        if !exits.is_empty() {
            self.send_all([FromStep::Exited(exits)]);
        }
        is_childless
    }

    /// Returns the rank and the exit of a task.
    fn child_ended(&mut self, pid: Pid, exit: Exit, usage: Usage) -> Option<(u32, Exit)> {
        if self.epilogs.remove(&pid) && exit.code != 0 {
            let hint = format!("--task-epilog is killed after {} seconds", EPILOG_PATIENCE.as_secs());
            self.say(notices::error("TaskEpilog failed status=9") + &notices::hint(hint));
        }
        let task = self.tasks.remove(&pid);
        self.usage.merge(&Usage { summed_rss_kb: task.map_or(0, |_| usage.summed_rss_kb), ..usage });
        let (index, starter) = task.zip(self.starter.as_ref())?;
        let rank = starter.ranks()[index];
        self.epilogs.extend(starter.start_epilogs(index));
        self.exit = self.exit.max(Some(exit));
        let remark = starter.narrator().map(|narrator| narrator.end(rank, pid, exit));
        let last_output = self.streams.drain(Some(rank));
        self.send_all(last_output);
        self.say(remark.unwrap_or_default());
        self.tell_watchers();
        self.watchers.tell(&ToWatcher::Exited(rank, exit));
        if let Some(pmix) = self.services.pmix.as_mut().filter(|_| self.kills.is_none()) {
            let messages = pmix.note_exit(rank);
            self.send_all(messages);
        }
        Some((rank, exit))
    }

    fn report(&mut self, now: Instant) {
        let last_output = self.streams.drain(None);
        self.send_all(last_output);
        self.starter.iter().for_each(Starter::clean_up);
        if let Some(oom_kill) = self.context.cgroup.and_then(Cgroup::oom_kill) {
            self.say(notices::oom_kill(&self.context.name(), &oom_kill));
            self.stop.get_or_insert(Outcome::OutOfMemory);
        }
        self.shepherd.send(&FromRunner::Ended(self.exit, self.usage, self.stop.clone().unwrap_or(Outcome::Exited)));
        self.phase = Phase::Reported(if self.client == Client::Gone { now } else { now + COMMIT_TIMEOUT });
    }

    fn say(&mut self, lines: String) {
        if !lines.is_empty() {
            self.send_all([FromStep::Output(Stream::Err, lines.into_bytes().into())]);
        }
    }

    fn send_all(&mut self, messages: impl IntoIterator<Item = FromStep>) {
        if self.client != Client::Gone {
            for message in messages {
                self.srun.send(&message);
            }
        }
    }
}
