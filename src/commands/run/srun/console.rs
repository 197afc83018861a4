//! `srun`'s own side of the tasks' streams: where input comes from, and where output goes.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::poll::PollFd;
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};

use crate::commands::cli;
use crate::commands::submit::options;
use crate::model::text::filename::{self, Place};
use crate::model::{Bytes, StepId};
use crate::node::{os, owner};
use crate::protocol::channel::{self, Ready, readable, writable};
use crate::protocol::requests::CreatedStep;
use crate::protocol::step::{Launch, Route, Stream};

const INPUT_CHUNK: usize = 64 << 10;
/// With more than this waiting for a slow reader, the nodes are made to wait too.
const BACKLOG: usize = 1 << 20;
/// How soon a terminal is tried again by an `srun` in the background.
const BACKGROUND_PAUSE: Duration = Duration::from_millis(300);
/// The position in `outlets` of `srun`'s own standard error.
const OWN: usize = 0;

/// The position in `outlets` of some tasks' output. That of their errors follows.
#[derive(Clone, Copy)]
pub struct Outlets(usize);

impl Outlets {
    pub const FIRST: Self = Self(1);
}

pub struct Console {
    input: Option<File>,
    input_resumes: Option<Instant>,
    outlets: Vec<Outlet>,
    /// One queue for all, which keeps them in order.
    queue: VecDeque<(usize, VecDeque<u8>)>,
    queued: usize,
    raw: Option<RawTerminal>,
}

/// Standard input passes every key on until this is dropped.
pub struct RawTerminal(Termios);

impl RawTerminal {
    /// `None` if it is no terminal.
    pub fn enter() -> Option<Self> {
        let modes = tcgetattr(io::stdin()).ok()?;
        let mut raw = modes.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSADRAIN, &raw).ok().map(|()| Self(modes))
    }
}

struct Outlet {
    /// `None` once it has failed.
    file: Option<File>,
    /// A reader can hold up a write, so no more is written than `poll` promises room for.
    can_stall: bool,
}

impl Console {
    /// Opens the files that are `srun`'s to open, and fills in the routes of `launch`.
    pub fn open(asked: &options::Launch, created: &CreatedStep, tasks: u32, launch: &mut Launch) -> io::Result<Self> {
        let (input, path) = resolve(&asked.input, asked, created, tasks);
        let mut console = Self {
            input: Some(path.map_or_else(|| duplicate(io::stdin()), |path| owner::open_input(&path))?),
            input_resumes: None,
            outlets: vec![Outlet::new(duplicate(io::stderr())?)],
            queue: VecDeque::new(),
            queued: 0,
            raw: None,
        };
        launch.stdin = input;
        console.add_outlets(asked, created, tasks, launch)?;
        if asked.pty {
            console.lend_terminal(launch);
        }
        console.input.take_if(|_| matches!(launch.stdin, Route::Null | Route::File(_)));
        Ok(console)
    }

    /// For a part of the step whose output goes elsewhere than the first's.
    pub fn add_outlets(
        &mut self,
        asked: &options::Launch,
        created: &CreatedStep,
        tasks: u32,
        launch: &mut Launch,
    ) -> io::Result<Outlets> {
        let output = resolve(&asked.output, asked, created, tasks);
        let errors = match &asked.error {
            Some(_) if asked.error != asked.output => resolve(&asked.error, asked, created, tasks),
            _ if output.1.is_some() || matches!(output.0, Route::File(_)) => (Route::WithOutput, output.1.clone()),
            _ => (output.0.clone(), None),
        };
        let first = Outlets(self.outlets.len());
        for (path, own) in [(&output.1, &io::stdout() as &dyn AsFd), (&errors.1, &io::stderr())] {
            let file = path.as_ref().map_or_else(|| duplicate(own), |path| owner::open_log(path, launch.append))?;
            self.outlets.push(Outlet::new(file));
        }
        (launch.stdout, launch.stderr) = (output.0, errors.0);
        Ok(first)
    }

    /// Every key goes to rank 0, whose own terminal gives it its meaning.
    fn lend_terminal(&mut self, launch: &mut Launch) {
        let Some((size, raw)) = os::terminal_size(io::stdin()).and_then(|size| Some((size, RawTerminal::enter()?)))
        else {
            return cli::error("srun", "Not using a pseudo-terminal, disregarding --pty option");
        };
        self.raw = Some(raw);
        (launch.terminal, launch.stdin, launch.stdout, launch.stderr) =
            (Some(size), Route::Rank(0), Route::Null, Route::Null);
    }

    pub fn has_terminal(&self) -> bool {
        self.raw.is_some()
    }

    pub fn is_congested(&self) -> bool {
        self.queued > BACKLOG
    }

    pub fn is_drained(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.input_resumes
    }

    pub fn poll_fds(&self, wants_input: bool) -> impl Iterator<Item = PollFd<'_>> {
        let input = self.input.as_ref().filter(|_| wants_input && self.input_resumes.is_none());
        let outlet = self.queue.front().and_then(|(outlet, _)| self.outlets[*outlet].file.as_ref());
        input.map(readable).into_iter().chain(outlet.map(writable))
    }

    /// No bytes are the end of the input.
    pub fn read(&mut self, ready: &Ready) -> Option<Bytes> {
        self.input_resumes.take_if(|at| *at <= Instant::now());
        let input = self.input.as_mut().filter(|input| ready.has(*input))?;
        if nix::unistd::tcgetpgrp(&*input).is_ok_and(|group| group != nix::unistd::getpgrp()) {
            self.input_resumes = Some(Instant::now() + BACKGROUND_PAUSE);
            return None;
        }
        let mut bytes = vec![0; INPUT_CHUNK];
        match input.read(&mut bytes) {
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                return None;
            }
            read => bytes.truncate(read.unwrap_or(0)),
        }
        self.input.take_if(|_| bytes.is_empty());
        Some(bytes.into())
    }

    pub fn print(&mut self, outlets: Outlets, stream: Stream, bytes: Vec<u8>) {
        self.enqueue(outlets.0 + stream as usize, bytes);
    }

    /// A line of `srun`'s own, after the output that came before it.
    pub fn say(&mut self, line: impl Display) {
        let ending = if self.has_terminal() { "\r\n" } else { "\n" };
        self.enqueue(OWN, format!("srun: {}{ending}", cli::printable(&line.to_string())).into_bytes());
    }

    fn enqueue(&mut self, outlet: usize, bytes: Vec<u8>) {
        self.queued += bytes.len();
        self.queue.push_back((outlet, bytes.into()));
    }

    /// Writes as much as is taken. Returns the error with which an outlet of the tasks has just been given up.
    pub fn write(&mut self) -> Option<io::Error> {
        let mut failure = None;
        while let Some((index, bytes)) = self.queue.front_mut() {
            let written = match self.outlets[*index].write(bytes.as_slices().0) {
                Ok(written) => written,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => {
                    self.outlets[*index].file = None;
                    failure = failure.or((*index != OWN).then_some(error));
                    continue;
                }
            };
            bytes.drain(..written);
            self.queued -= written;
            if bytes.is_empty() {
                self.queue.pop_front();
            }
        }
        failure
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), SetArg::TCSADRAIN, &self.0);
    }
}

impl Outlet {
    fn new(file: File) -> Self {
        let is_stream = file.metadata().is_ok_and(|found| found.file_type().is_fifo() || found.file_type().is_socket());
        Self { can_stall: is_stream || file.is_terminal(), file: Some(file) }
    }

    /// Making it non-blocking would do so for every process that shares it.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.file {
            None => Ok(bytes.len()),
            Some(file) if !self.can_stall => file.write(bytes),
            Some(file) if channel::wait(&mut [writable(file)], Some(Instant::now()))?.has(file) => {
                file.write(&bytes[..bytes.len().min(libc::PIPE_BUF)])
            }
            Some(_) => Err(io::ErrorKind::WouldBlock.into()),
        }
    }
}

fn duplicate(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

/// How a stream travels, and the path of the file that `srun` is to open for it.
pub fn resolve(
    name: &Option<Bytes>,
    asked: &options::Launch,
    created: &CreatedStep,
    tasks: u32,
) -> (Route, Option<PathBuf>) {
    let place = Place { step: StepId::Numbered(created.step.number), node: "", node_index: 0, task: 0 };
    let (route, local) = route(name.as_ref().map_or(b"all", |name| name), tasks);
    let expanded = local.map(|pattern| filename::expand(pattern, &created.job, &place));
    (route, expanded.map(|path| asked.work_dir.join(OsStr::from_bytes(&path))))
}

/// How a stream travels, and the pattern of a file that is the same for all tasks, which `srun` opens itself.
fn route(name: &[u8], tasks: u32) -> (Route, Option<&[u8]>) {
    let rank = str::from_utf8(name).ok().and_then(|name| name.parse().ok()).filter(|rank| *rank < tasks);
    match rank {
        Some(rank) => (Route::Rank(rank), None),
        None if name.eq_ignore_ascii_case(b"none") || name == b"/dev/null" => (Route::Null, None),
        None if name.eq_ignore_ascii_case(b"all") || name == b"-" || name.is_empty() => (Route::Relayed, None),
        None if differs_by_place(name) => (Route::File(name.to_vec().into()), None),
        None => (Route::Relayed, Some(name)),
    }
}

/// Whether a pattern has `%t`, `%n` or `%N` in it.
fn differs_by_place(pattern: &[u8]) -> bool {
    let mut bytes = pattern.iter();
    while bytes.any(|byte| *byte == b'%') {
        if let Some(b't' | b'n' | b'N') = bytes.find(|byte| !byte.is_ascii_digit()) {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_that_differs_by_place_is_opened_on_the_nodes() {
        assert_eq!(route(b"log-%j-%%t", 2), (Route::Relayed, Some(&b"log-%j-%%t"[..])));
        assert_eq!(route(b"%j.%03t", 2), (Route::File(b"%j.%03t".to_vec().into()), None));
        assert_eq!([route(b"1", 2), route(b"2", 2)], [(Route::Rank(1), None), (Route::Relayed, Some(&b"2"[..]))]);
    }
}
