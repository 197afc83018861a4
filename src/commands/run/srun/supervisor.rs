//! `srun` while its step runs: one loop over the nodes, the streams and the signals.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;

use super::console::{Console, Outlets};
use super::display::{Clients, Server};
use super::fences::Fences;
use super::links::Link;
use crate::commands::run::allocation::Allocation;
use crate::commands::run::{catch, pending};
use crate::commands::submit::options::Options;
use crate::model::{Exit, FailureKind, IndexSet, StepId};
use crate::node::{limits, os, owner};
use crate::protocol::channel::{self, Ready, readable};
use crate::protocol::requests::{Attach, CreatedStep};
use crate::protocol::step::{FromStep, Launch, Pmix, ToStep};

const CAUGHT: [Signal; 9] = {
    use Signal::*;
    [SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM, SIGCONT, SIGWINCH]
};
const SECOND_INTERRUPT: Duration = Duration::from_secs(1);
/// What tasks get to act on Ctrl-C before they are killed.
const INTERRUPT_GRACE: Duration = Duration::from_secs(2);
/// How long a node is waited for after its tasks must have been killed.
const LAST_WORDS: Duration = Duration::from_secs(10);
/// What may be under way between the display and one node.
const DISPLAY_WINDOW: usize = 4 << 20;
const KILLED: Exit = Exit { signal: libc::SIGKILL as u8, code: 0 };

pub struct Ending {
    /// The worst of the tasks'.
    pub exit: Exit,
    pub was_interrupted: bool,
}

struct Node {
    link: Link,
    running: IndexSet,
    reads_input: bool,
    has_input: bool,
    is_in_barrier: bool,
    x11_clients: Clients,
    outlets: Outlets,
}

impl Node {
    fn has_room(&self) -> bool {
        self.link.session.unconfirmed_bytes() < DISPLAY_WINDOW
    }
}

pub struct Supervisor<'a> {
    options: &'a Options,
    created: &'a CreatedStep,
    /// Until it is revoked.
    allocation: Option<&'a Allocation>,
    console: Console,
    signals: SignalFd,
    nodes: Vec<Node>,
    /// Put by the nodes that are in the PMI barrier.
    keys: Vec<(String, String)>,
    fences: Fences,
    display: Option<&'a Server>,
    tasks: u32,
    ending: Ending,
    last_interrupt: Option<Instant>,
    kill_at: Option<Instant>,
    /// Set once the step is being ended, by whomever.
    give_up_at: Option<Instant>,
    /// Output that nobody reads is then not waited for.
    is_forced: bool,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        options: &'a Options,
        created: &'a CreatedStep,
        allocation: Option<&'a Allocation>,
        console: Console,
        display: Option<&'a Server>,
        launches: Vec<(Attach, Launch)>,
        outlets: Vec<Outlets>,
    ) -> io::Result<Self> {
        limits::lift_open_files();
        let fences = Fences::new(launches.iter().map(|(_, launch)| launch.ranks.iter().copied().collect()).collect());
        let tasks = launches.iter().map(|(_, launch)| launch.ranks.len() as u32).sum();
        let nodes = launches.into_iter().zip(outlets).map(|((attach, launch), outlets)| {
            let mut link = Link::new(attach);
            let running = launch.ranks.iter().copied().collect();
            let reads_input = launch.ranks.iter().any(|rank| launch.stdin.relays(*rank));
            link.send(&ToStep::Launch(Box::new(launch)));
            Node {
                link,
                running,
                reads_input,
                has_input: false,
                is_in_barrier: false,
                outlets,
                x11_clients: Clients::default(),
            }
        });
        Ok(Self {
            options,
            created,
            allocation,
            console,
            signals: catch(&CAUGHT)?,
            nodes: nodes.collect(),
            keys: Vec::new(),
            fences,
            display,
            tasks,
            ending: Ending { exit: Exit::default(), was_interrupted: false },
            last_interrupt: None,
            kill_at: None,
            give_up_at: None,
            is_forced: false,
        })
    }

    pub fn run(mut self) -> io::Result<Ending> {
        while self.open_nodes().next().is_some() || !(self.console.is_drained() || self.is_forced) {
            let ready = self.wait()?;
            let now = Instant::now();
            if ready.has(&self.signals) {
                self.take_signals(now);
            }
            if let Some(allocation) = self.allocation.take_if(|allocation| ready.has(&allocation.revoked)) {
                self.note_revocation(allocation);
            }
            (0..self.nodes.len()).for_each(|index| self.hear(index, &ready, now));
            self.end_hopeless_fence();
            if self.kill_at.take_if(|at| *at <= now).is_some() {
                self.time_out();
            }
            self.move_streams(&ready);
        }
        Ok(self.ending)
    }

    fn open_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| !node.link.is_closed())
    }

    fn wait(&self) -> io::Result<Ready> {
        let readers = || self.open_nodes().filter(|node| node.reads_input && !node.running.is_empty());
        let wants_input = readers().next().is_some() && readers().all(|node| !node.has_input);
        let mut fds = vec![readable(&self.signals)];
        fds.extend(self.allocation.map(|allocation| readable(&allocation.revoked)));
        fds.extend(self.console.poll_fds(wants_input));
        fds.extend(self.nodes.iter().filter_map(|node| node.link.poll_fd()));
        fds.extend(self.open_nodes().flat_map(|node| node.x11_clients.conduits.poll_fds(node.has_room())));
        let of_nodes = self.open_nodes().flat_map(|node| [node.link.deadline(), self.give_up_at]);
        channel::wait(&mut fds, of_nodes.chain([self.kill_at, self.console.deadline()]).flatten().min())
    }

    fn move_streams(&mut self, ready: &Ready) {
        if let Some(input) = self.console.read(ready).map(ToStep::Input) {
            for node in self.nodes.iter_mut().filter(|node| node.reads_input && !node.running.is_empty()) {
                node.link.send(&input);
                node.has_input = true;
            }
        }
        while let Some(error) = self.console.write() {
            if error.kind() == io::ErrorKind::BrokenPipe {
                // As if the tasks had written to the closed pipe themselves.
                self.tell_all(&ToStep::Signal(libc::SIGPIPE));
            } else {
                self.console.say(format_args!("error: cannot write the tasks' output: {}", owner::words(&error)));
                self.ending.exit = self.ending.exit.max(Exit { signal: 0, code: 1 });
            }
        }
        for node in &mut self.nodes {
            let has_room = node.has_room();
            for (number, bytes) in node.x11_clients.conduits.pump(ready, has_room) {
                node.link.send(&ToStep::Display(number, bytes));
            }
            if !self.console.is_congested() && node.x11_clients.conduits.unwritten() < DISPLAY_WINDOW {
                node.link.session.confirm();
            }
        }
    }

    fn hear(&mut self, index: usize, ready: &Ready, now: Instant) {
        for message in self.nodes[index].link.session.receive(ready) {
            match message {
                FromStep::Output(stream, bytes) => {
                    self.console.print(self.nodes[index].outlets, stream, bytes.into_vec())
                }
                FromStep::InputTaken => self.nodes[index].has_input = false,
                FromStep::Exited(exits) => self.note_exits(index, exits),
                FromStep::Stopping => self.note_abort(),
                FromStep::Barrier(keys) => self.join_barrier(index, keys),
                FromStep::Abort => self.terminate(false),
                FromStep::Done => self.close(index),
                FromStep::Pmix(message) => self.pass_on(index, message),
                FromStep::Display(number, bytes) => {
                    let node = &mut self.nodes[index];
                    if !self.display.is_some_and(|server| node.x11_clients.receive(server, number, &bytes)) {
                        node.link.send(&ToStep::Display(number, Default::default()));
                    }
                }
            }
        }
        let link = &mut self.nodes[index].link;
        let is_late = !link.is_closed() && self.give_up_at.is_some_and(|at| at <= now);
        let Err(failure) = (if is_late { Err(FailureKind::TimedOut.into()) } else { link.mend(ready, now) }) else {
            return;
        };
        if !self.nodes[index].running.is_empty() {
            let (node, cause) = (
                &self.nodes[index].link.attach.node,
                if failure.detail.is_empty() { failure.to_string() } else { failure.detail },
            );
            self.console.say(format_args!("error: {node}: lost {}: {cause}", tasks(&self.nodes[index].running)));
        }
        self.close(index);
    }

    /// Tasks that have not been heard of have failed, and those on other nodes cannot go on without them.
    fn close(&mut self, index: usize) {
        self.nodes[index].link.close();
        if !std::mem::take(&mut self.nodes[index].running).is_empty() {
            self.ending.exit = self.ending.exit.max(KILLED);
            if !self.created.job.spec.no_kill {
                self.terminate(true);
            }
        }
    }

    fn note_exits(&mut self, index: usize, exits: Vec<(u32, Exit)>) {
        let (asked, settings) = (&self.options.launch, &self.created.settings);
        let node = &mut self.nodes[index];
        node.running = node.running.without(&exits.iter().map(|(rank, _)| *rank).collect());
        if self.options.verbose > 0 {
            let succeeded = exits.iter().filter(|(_, exit)| *exit == Exit::default());
            let completed: IndexSet = succeeded.map(|(rank, _)| *rank).collect();
            if !completed.is_empty() {
                self.console.say(format_args!("{}: {}: Completed", node.link.attach.node, tasks(&completed)));
            }
        }
        let mut failures: BTreeMap<Exit, Vec<u32>> = BTreeMap::new();
        for (rank, exit) in exits.into_iter().filter(|(_, exit)| *exit != Exit::default()) {
            failures.entry(exit).or_default().push(rank);
        }
        for (exit, ranks) in &failures {
            self.ending.exit = self.ending.exit.max(*exit);
            let ranks = tasks(&ranks.iter().copied().collect());
            self.console.say(format_args!("error: {}: {ranks}: {}", node.link.attach.node, describe(*exit)));
        }
        if !failures.is_empty() && asked.kill_on_bad_exit.unwrap_or(settings.kill_on_bad_exit) {
            self.terminate(true);
        }
        if self.wait_seconds() > 0 && self.give_up_at.is_none() {
            self.kill_at.get_or_insert(Instant::now() + Duration::from_secs(self.wait_seconds().into()));
        }
    }

    fn wait_seconds(&self) -> u32 {
        self.options.launch.wait.unwrap_or(self.created.settings.wait_time.try_into().unwrap_or(0))
    }

    fn join_barrier(&mut self, index: usize, keys: Vec<(String, String)>) {
        self.nodes[index].is_in_barrier = true;
        self.keys.extend(keys);
        if self.nodes.iter().all(|node| node.is_in_barrier) {
            self.nodes.iter_mut().for_each(|node| node.is_in_barrier = false);
            let keys = std::mem::take(&mut self.keys);
            self.tell_all(&ToStep::Release(keys));
        }
    }

    fn pass_on(&mut self, from: usize, message: Pmix) {
        if let Some((nodes, message)) = self.fences.route(from, message) {
            let message = ToStep::Pmix(message);
            nodes.into_iter().for_each(|index| self.nodes[index].link.send(&message));
        }
    }

    fn end_hopeless_fence(&mut self) {
        let is_missed = |&index: &usize| self.nodes[index].running.is_empty() && self.fences.awaits(index);
        if let Some(index) = (0..self.nodes.len()).find(is_missed).filter(|_| self.give_up_at.is_none()) {
            let node = self.nodes[index].link.attach.node.clone();
            self.console
                .say(format_args!("error: the tasks on {node} have ended, and the others wait for them in MPI"));
            self.terminate(false);
            self.expect_end();
        }
    }

    fn take_signals(&mut self, now: Instant) {
        for signal in pending(&self.signals) {
            match signal {
                Signal::SIGINT => self.interrupt(now),
                // In a script, this may be the end of the whole job, whose tasks are owed their `KillWait`.
                Signal::SIGTERM => self.force(std::env::var_os("SLURMD_NODENAME").is_some()),
                Signal::SIGHUP | Signal::SIGQUIT => self.force(false),
                Signal::SIGWINCH | Signal::SIGCONT => {
                    let size = os::terminal_size(io::stdin()).filter(|_| self.console.has_terminal());
                    size.into_iter().for_each(|size| self.tell_all(&ToStep::Resize(size)));
                }
                other => self.tell_all(&ToStep::Signal(other as i32)),
            }
        }
    }

    fn interrupt(&mut self, now: Instant) {
        let asked = &self.options.launch;
        let is_second = self.last_interrupt.replace(now).is_some_and(|last| now - last <= SECOND_INTERRUPT);
        if self.ending.was_interrupted || self.open_nodes().next().is_none() {
            return self.force(false);
        }
        if !(is_second || asked.quit_on_interrupt || asked.disable_status) {
            self.console.say("interrupt (one more within 1 sec to abort)");
            return self.show_tasks();
        }
        self.console.say(format_args!("sending Ctrl-C to {}", self.name()));
        self.tell_all(&ToStep::Signal(libc::SIGINT));
        if is_second || asked.quit_on_interrupt {
            self.ending.was_interrupted = true;
            self.kill_at = Some(now + INTERRUPT_GRACE);
        }
    }

    fn show_tasks(&mut self) {
        let running: IndexSet = self.nodes.iter().flat_map(|node| node.running.iter()).collect();
        let exited = IndexSet::from_iter(0..self.tasks).without(&running);
        for (ranks, state) in [(running, "running"), (exited, "exited")].iter().filter(|(ranks, _)| !ranks.is_empty()) {
            self.console.say(format_args!("{} {}: {state}", self.name(), tasks(ranks)));
        }
    }

    fn time_out(&mut self) {
        if self.ending.was_interrupted {
            return self.force(false);
        }
        if self.give_up_at.is_none() && self.nodes.iter().any(|node| !node.running.is_empty()) {
            self.console.say(format_args!("First task exited {}s ago", self.wait_seconds()));
            self.show_tasks();
            self.terminate(false);
        }
    }

    fn force(&mut self, gently: bool) {
        self.console.say("forcing job termination");
        self.is_forced = true;
        self.tell_all(&ToStep::End { gently });
        self.expect_end();
        // A node that cannot be told ends the step by itself, when `srun` does not come back.
        for index in 0..self.nodes.len() {
            if !self.nodes[index].link.is_joined() && !self.nodes[index].link.is_closed() {
                self.close(index);
            }
        }
    }

    fn terminate(&mut self, gently: bool) {
        if self.give_up_at.is_none() && self.nodes.iter().any(|node| !node.running.is_empty()) {
            self.console.say(format_args!("Terminating {}", self.name()));
            self.tell_all(&ToStep::End { gently });
            self.expect_end();
        }
    }

    fn note_revocation(&mut self, allocation: &Allocation) {
        if self.open_nodes().any(|node| !node.link.is_joined()) {
            self.console.say(allocation.revocation());
        } else if self.open_nodes().any(|node| !node.running.is_empty()) {
            // The nodes are about to say so too.
            self.note_abort();
        }
        self.expect_end();
    }

    fn note_abort(&mut self) {
        if self.give_up_at.is_none() {
            let seconds = self.created.settings.kill_wait.saturating_add(2);
            self.console.say(format_args!("Job step aborted: Waiting up to {seconds} seconds for job step to finish."));
            self.expect_end();
        }
    }

    fn expect_end(&mut self) {
        let kill_wait = Duration::from_secs(u32::try_from(self.created.settings.kill_wait).unwrap_or(0).into());
        self.give_up_at.get_or_insert(Instant::now() + kill_wait + LAST_WORDS);
    }

    fn tell_all(&mut self, message: &ToStep) {
        self.nodes.iter_mut().for_each(|node| node.link.send(message));
    }

    fn name(&self) -> String {
        format!("StepId={}.{}", self.created.job.id, StepId::Numbered(self.created.step.number))
    }
}

fn tasks(ranks: &IndexSet) -> String {
    format!("task{} {ranks}", if ranks.len() == 1 { "" } else { "s" })
}

fn describe(exit: Exit) -> String {
    if exit.signal == 0 {
        format!("Exited with exit code {}", exit.code)
    } else {
        os::describe_signal(exit.signal.into())
    }
}
