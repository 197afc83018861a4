//! What `srun` and `sstat` say to a step on one node, once they are attached.

use std::collections::VecDeque;
use std::io;
use std::marker::PhantomData;
use std::time::Duration;

use nix::poll::PollFd;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::channel::{Channel, Ready};
use super::frame;
use crate::model::codec::Version;
use crate::model::{Bytes, Context, Exit, IndexSet, Name, StepId};

/// How long a step and its `srun` wait for each other when the way between them is cut.
pub const RECONNECT_PATIENCE: Duration = Duration::from_secs(300);

/// The first frame after the answer to `Attach`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Purpose {
    /// A `Session` follows.
    Run,
    /// Answered with a `Vec<TaskSample>`.
    Sample,
    /// Answered with a `Vec<StepProcess>` for all of the attempt's steps on the node.
    ListProcesses,
    /// Answered with a list of one `bool`: whether the `Prolog` is over.
    IsReady,
    /// A `Parcel` follows, and its contents in blocks of which the last is empty. Answered with a `Result<(), String>`.
    Deliver,
    /// `ToWatcher` and `WatcherInput` follow.
    Watch,
}

/// A file that `sbcast` sends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parcel {
    pub path: Bytes,
    pub replaces: bool,
    pub mode: u32,
    /// When it was last read, and last written.
    pub times: Option<(u32, u32)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToWatcher {
    /// The first message: the node's ranks that have not ended.
    Running(Vec<u32>),
    Output(u32, Stream, Bytes),
    Exited(u32, Exit),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WatcherInput {
    /// `None` is every rank.
    pub rank: Option<u32>,
    pub bytes: Bytes,
}

/// What the PMIx servers of a step's nodes say to each other, by way of `srun`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pmix {
    /// From a node, its part. To a node, the parts of all.
    Fence {
        ranks: IndexSet,
        data: Bytes,
    },
    /// For what a rank has published. `srun` fills in the position of the node that asks.
    Ask {
        rank: u32,
        ticket: u32,
        asker: u32,
    },
    Answer {
        ticket: u32,
        asker: u32,
        data: Option<Bytes>,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PmixWorld {
    pub namespace: String,
    /// Each with its ranks.
    pub nodes: Vec<(Name, IndexSet)>,
    /// It was asked for by name, so the step does not run without it.
    pub is_required: bool,
}

/// A step in a heterogeneous job, with its parts in all components.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Whole {
    pub name: String,
    pub tasks: u32,
    /// `NAME=value` each. They replace those that describe the part alone.
    pub variables: Vec<Bytes>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepProcess {
    pub pid: i32,
    pub step: StepId,
    /// For a task itself: its position among the step's on this node, and its rank.
    pub task: Option<(u32, u32)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToStep {
    Launch(Box<Launch>),
    /// The next comes after `InputTaken`. Empty at the end of the input.
    Input(Bytes),
    Signal(i32),
    Resize(TerminalSize),
    /// End the tasks, with TERM and then KILL if `gently`, or else at once.
    End {
        gently: bool,
    },
    /// Every node is in the PMI barrier, and these are their keys.
    Release(Vec<(String, String)>),
    Pmix(Pmix),
    /// For the X11 client of this number. Empty if the display has hung up.
    Display(u32, Bytes),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromStep {
    /// Whole lines with their labels, where lines matter.
    Output(Stream, Bytes),
    InputTaken,
    Exited(Vec<(u32, Exit)>),
    /// The step is being ended from outside.
    Stopping,
    /// Every task of the node is in the PMI barrier, and has put these keys since the last one.
    Barrier(Vec<(String, String)>),
    /// A task has called `MPI_Abort`, or could not be started.
    Abort,
    /// All output is sent, and the controller knows of the end unless it is away.
    Done,
    Pmix(Pmix),
    /// From the X11 client of this number. Empty if it has hung up.
    Display(u32, Bytes),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Out,
    Err,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    /// The ranks of this node's tasks.
    pub ranks: Vec<u32>,
    /// One command line for each of them, or one for all.
    pub programs: Vec<Vec<Bytes>>,
    pub context: Context,
    pub work_dir: Bytes,
    pub stdin: Route,
    pub stdout: Route,
    pub stderr: Route,
    pub append: bool,
    pub label: bool,
    pub unbuffered: bool,
    /// Rank 0 gets a terminal.
    pub terminal: Option<TerminalSize>,
    pub cpus_per_task: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub cpu_binding: CpuBinding,
    pub gpu_binding: GpuBinding,
    /// Serve PMI, with this `PMI_process_mapping`.
    pub pmi: Option<String>,
    pub task_prolog: Option<Bytes>,
    pub task_epilog: Option<Bytes>,
    /// Tasks see the job's counts of tasks and nodes, not the step's.
    pub keep_job_counts: bool,
    #[serde(default)]
    pub narration: Option<Narration>,
    #[serde(default)]
    pub pmix: Option<PmixWorld>,
    #[serde(default)]
    pub whole: Option<Whole>,
    /// Forward X11, for clients that show this cookie.
    #[serde(default)]
    pub display_cookie: Option<Bytes>,
}

/// What is said of the tasks on standard error.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Narration {
    pub cpu_binding: bool,
    pub gpu_binding: bool,
    /// `--slurmd-debug`, if it is verbose or more: each start and each end.
    pub level: Option<Name>,
    /// `--debugger-test`: each task's process, which stops before its program begins.
    pub stopped_tasks: bool,
}

/// Where a stream of the tasks leads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    #[default]
    Null,
    Relayed,
    /// Relayed for this rank alone.
    Rank(u32),
    /// A filename pattern, opened on the node.
    File(Bytes),
    /// Standard error shares standard output's descriptor, which keeps the two in order.
    WithOutput,
}

impl Route {
    pub fn relays(&self, rank: u32) -> bool {
        *self == Self::Relayed || *self == Self::Rank(rank)
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CpuBinding {
    /// Each task to its share, if the tasks use all of the step's CPUs.
    #[default]
    Automatic,
    None,
    /// Each task to its share.
    Shares,
    /// Each task to the sockets of its share.
    Sockets,
    /// The kernel's CPU numbers, for each of a node's tasks in turn.
    Listed(Vec<Vec<u32>>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum GpuBinding {
    #[default]
    None,
    PerTask(u32),
    /// So many tasks share each GPU.
    Shared(u32),
    /// Those nearest to the task's CPUs.
    Closest,
    /// Positions among the step's GPUs, for each of a node's tasks in turn.
    Listed(Vec<Vec<u32>>),
}

/// A running task, with its descendants.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskSample {
    pub rank: u32,
    pub pids: Vec<i32>,
    pub cpu_ms: u64,
    pub peak_rss_kb: u64,
    pub virtual_kb: u64,
    pub major_faults: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
    #[serde(default)]
    pub gpus: Option<crate::model::TaskGpuUsage>,
}

#[derive(Serialize, Deserialize)]
enum Packet<T> {
    /// Numbered from 0.
    Message(u64, T),
    /// So many messages have arrived.
    Received(u64),
}

impl<T: DeserializeOwned> Packet<Option<T>> {
    /// A message that only a newer rota knows is `None`, as it still has to be counted.
    fn read(body: &[u8]) -> io::Result<Self> {
        let packet = match frame::unpack_known(body)? {
            Some(packet) => packet,
            None => match frame::unpack(body)? {
                Packet::Message(number, IgnoredAny) => return Ok(Self::Message(number, None)),
                Packet::Received(count) => Packet::Received(count),
            },
        };
        Ok(match packet {
            Packet::Message(number, message) => Self::Message(number, Some(message)),
            Packet::Received(count) => Self::Received(count),
        })
    }
}

/// One end of a conversation that outlives its connections, which end whenever a daemon between the two restarts.
/// Messages are kept until the peer confirms them, so a peer that withholds that also slows the sender down.
pub struct Session<Out, In> {
    channel: Option<Channel>,
    /// That of the frames in `unconfirmed`, and of the last connection.
    version: Version,
    unconfirmed: VecDeque<Vec<u8>>,
    unconfirmed_bytes: usize,
    sent: u64,
    received: u64,
    confirmed: u64,
    messages: PhantomData<fn(Out) -> In>,
}

impl<Out, In> Default for Session<Out, In> {
    fn default() -> Self {
        let (channel, unconfirmed, unconfirmed_bytes, sent, received, confirmed) = Default::default();
        let version = Version::CURRENT;
        Self { channel, version, unconfirmed, unconfirmed_bytes, sent, received, confirmed, messages: PhantomData }
    }
}

impl<Out: Serialize + DeserializeOwned, In: DeserializeOwned> Session<Out, In> {
    pub fn connect(&mut self, channel: Channel) {
        if channel.version() < self.version {
            self.step_down(channel.version());
        }
        let channel = self.channel.insert(channel);
        self.unconfirmed.iter().for_each(|frame| channel.send_frame(frame));
        self.confirmed = 0;
    }

    /// Messages may have been sent before the peer's version was known.
    fn step_down(&mut self, version: Version) {
        self.version = version;
        for packed in &mut self.unconfirmed {
            if let Ok(packet) = frame::unpack::<Packet<Out>>(&packed[4..]) {
                *packed = frame::pack(version, &packet);
            }
        }
        self.unconfirmed_bytes = self.unconfirmed.iter().map(Vec::len).sum();
    }

    pub fn is_connected(&self) -> bool {
        self.channel.is_some()
    }

    pub fn unconfirmed_bytes(&self) -> usize {
        self.unconfirmed_bytes
    }

    pub fn poll_fd(&self) -> Option<PollFd<'_>> {
        self.channel.as_ref().map(Channel::poll_fd)
    }

    pub fn send(&mut self, message: &Out) {
        let mut frame = frame::pack(self.version, &Packet::Message(self.sent, message));
        frame.shrink_to_fit();
        self.sent += 1;
        if let Some(channel) = &mut self.channel {
            channel.send_frame(&frame);
        }
        self.unconfirmed_bytes += frame.len();
        self.unconfirmed.push_back(frame);
    }

    /// The messages that are new.
    pub fn receive(&mut self, ready: &Ready) -> Vec<In> {
        let Some(channel) = &mut self.channel else { return Vec::new() };
        channel.exchange(ready);
        let mut messages = Vec::new();
        while let Some(packet) = channel.take_with(Packet::<Option<In>>::read) {
            match packet {
                Packet::Message(number, message) if number == self.received => {
                    self.received += 1;
                    messages.extend(message);
                }
                Packet::Message(..) => {}
                Packet::Received(count) => {
                    let keep = usize::try_from(self.sent.saturating_sub(count)).unwrap_or(usize::MAX);
                    let arrived = self.unconfirmed.drain(..self.unconfirmed.len().saturating_sub(keep));
                    self.unconfirmed_bytes -= arrived.map(|frame| frame.len()).sum::<usize>();
                }
            }
        }
        self.channel.take_if(|channel| channel.is_closed());
        messages
    }

    /// Tells the peer what has arrived.
    pub fn confirm(&mut self) {
        if let Some(channel) = self.channel.as_mut().filter(|_| self.confirmed < self.received) {
            self.confirmed = self.received;
            channel.send(&Packet::<()>::Received(self.received));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;
    use std::time::Instant;

    use proptest::prelude::*;

    use super::*;

    type Numbers = Session<u32, u32>;

    fn join(near: &mut Numbers, far: &mut Numbers) {
        let (one, other) = UnixStream::pair().unwrap();
        near.connect(Channel::new(one));
        far.connect(Channel::new(other));
    }

    fn receive(session: &mut Numbers) -> Vec<u32> {
        let ready = super::super::channel::wait(&mut Vec::from_iter(session.poll_fd()), Some(Instant::now()));
        session.receive(&ready.unwrap())
    }

    #[test]
    fn what_was_sent_before_the_meeting_reaches_an_older_peer_in_its_version() {
        let (mut srun, (one, mut old_step)) = (Session::<ToStep, FromStep>::default(), UnixStream::pair().unwrap());
        srun.send(&ToStep::Signal(10));
        srun.connect(Channel::speaking(Version(1), one));
        srun.send(&ToStep::Signal(12));
        let heard = [(); 2].map(|()| frame::read_body(&mut old_step).unwrap());
        assert_eq!(heard, [[1, 0, 0, 2, 20], [1, 0, 1, 2, 24]]);
    }

    #[test]
    fn a_message_that_only_a_newer_peer_knows_is_counted_and_passed_over() {
        #[derive(Serialize, Deserialize)]
        enum Newer {
            Signal(i32),
            Checkpoint { within: u32 },
        }
        let (mut srun, mut step) = (Session::<Newer, u32>::default(), Session::<u32, ToStep>::default());
        let (one, other) = UnixStream::pair().unwrap();
        srun.connect(Channel::new(one));
        step.connect(Channel::new(other));
        srun.send(&Newer::Checkpoint { within: 5 });
        srun.send(&Newer::Signal(10));
        let ready = super::super::channel::wait(&mut Vec::from_iter(step.poll_fd()), None).unwrap();
        assert!(matches!(step.receive(&ready)[..], [ToStep::Signal(10)]));
    }

    proptest! {
        #![proptest_config(crate::model::seeded(128))]

        #[test]
        fn each_message_arrives_once_however_the_link_breaks(moves in prop::collection::vec(0..5, 0..60)) {
            let (mut near, mut far) = (Numbers::default(), Numbers::default());
            let (mut sent, mut arrived) = (0, Vec::new());
            for choice in moves.into_iter().chain([1, 2, 3, 4]) {
                match choice {
                    0 => {
                        near.send(&sent);
                        sent += 1;
                    }
                    1 => join(&mut near, &mut far),
                    2 => arrived.extend(receive(&mut far)),
                    3 => far.confirm(),
                    _ => drop(receive(&mut near)),
                }
            }
            prop_assert_eq!(arrived, Vec::from_iter(0..sent));
            prop_assert_eq!(near.unconfirmed_bytes(), 0);
        }
    }
}
