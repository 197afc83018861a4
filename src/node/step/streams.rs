//! The standard streams of a step's tasks on one node.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};

use nix::fcntl::{F_SETFD, F_SETFL, FdFlag, OFlag, fcntl};
use nix::poll::PollFd;
use nix::pty::{OpenptyResult, openpty};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};

use crate::node::launch::owner;
use crate::node::{notices, os};
use crate::protocol::channel::{Ready, readable, writable};
use crate::protocol::step::{FromStep, Stream, TerminalSize, ToWatcher};

/// The most that is read at once, and the longest line that is kept whole.
const CHUNK: usize = 64 << 10;
/// The most that a pipe can be made to hold, in chunks.
const FULLEST_PIPE: usize = 16;
const END_OF_FILE: u8 = 4;

/// How one stream of one task is passed on.
pub struct OutputStyle {
    pub rank: u32,
    pub stream: Stream,
    /// In whole lines, so that those of several tasks do not mix.
    pub by_line: bool,
    pub label: Option<String>,
}

struct Source {
    pipe: File,
    lines: Lines,
    /// Where the output goes, if not to `srun`.
    file: Option<File>,
    is_open: bool,
}

struct Lines {
    style: OutputStyle,
    held: Vec<u8>,
    is_mid_line: bool,
}

#[derive(Default)]
pub struct Streams {
    sources: Vec<Source>,
    /// Each task's input, how much of `input` it has taken, and its rank.
    sinks: Vec<(File, usize, u32)>,
    /// What the tasks have written, while an `sattach` wants it.
    pub copies: Option<Vec<ToWatcher>>,
    /// The latest input, kept until every task has taken it.
    input: Option<Vec<u8>>,
    terminal: Option<File>,
    buffer: Vec<u8>,
}

impl Streams {
    /// Each of these returns the task's end.
    pub fn input(&mut self, rank: u32) -> io::Result<OwnedFd> {
        let (theirs, ours) = io::pipe()?;
        self.sinks.push((unblocked(ours.into())?, 0, rank));
        Ok(theirs.into())
    }

    pub fn output(&mut self, style: OutputStyle, file: Option<File>) -> io::Result<OwnedFd> {
        let (ours, theirs) = io::pipe()?;
        self.read_from(ours.into(), style, file)?;
        Ok(theirs.into())
    }

    /// Uses a raw terminal, since the C library buffers what a program writes to a pipe.
    pub fn unbuffered_output(&mut self, style: OutputStyle) -> io::Result<OwnedFd> {
        let OpenptyResult { master, slave } = new_terminal()?;
        let mut modes = tcgetattr(&slave)?;
        cfmakeraw(&mut modes);
        tcsetattr(&slave, SetArg::TCSANOW, &modes)?;
        self.read_from(master, style, None)?;
        Ok(slave)
    }

    pub fn terminal(&mut self, size: TerminalSize) -> io::Result<[OwnedFd; 3]> {
        let OpenptyResult { master, slave } = new_terminal()?;
        os::resize_terminal(&master, size);
        self.sinks.push((master.try_clone()?.into(), 0, 0));
        self.terminal = Some(master.try_clone()?.into());
        self.read_from(master, OutputStyle { rank: 0, stream: Stream::Out, by_line: false, label: None }, None)?;
        Ok([slave.try_clone()?, slave.try_clone()?, slave])
    }

    fn read_from(&mut self, pipe: OwnedFd, style: OutputStyle, file: Option<File>) -> io::Result<()> {
        let lines = Lines { style, held: Vec::new(), is_mid_line: false };
        self.sources.push(Source { pipe: unblocked(pipe)?, lines, file, is_open: true });
        Ok(())
    }

    pub fn resize(&self, size: TerminalSize) {
        if let Some(terminal) = &self.terminal {
            os::resize_terminal(terminal, size);
        }
    }

    /// Empty `bytes` mean the end of the input.
    pub fn feed(&mut self, bytes: Vec<u8>) {
        for (_, taken, _) in &mut self.sinks {
            *taken = 0;
        }
        match (bytes.is_empty(), &self.terminal) {
            (true, Some(_)) => self.input = Some(vec![END_OF_FILE]),
            (true, None) => self.sinks.clear(),
            (false, _) => self.input = Some(bytes),
        }
    }

    /// What is typed at an `sattach`. A task whose input is full does not get it.
    pub fn inject(&mut self, only: Option<u32>, bytes: &[u8]) {
        for (pipe, ..) in self.sinks.iter_mut().filter(|(.., rank)| only.is_none_or(|only| only == *rank)) {
            let _ = pipe.write_all(bytes);
        }
    }

    /// Output is left in the pipes while there is no room for it, which makes the tasks wait.
    pub fn poll_fds(&self, has_room: bool) -> impl Iterator<Item = PollFd<'_>> {
        let sources = self.sources.iter().filter(move |source| has_room || source.file.is_some());
        let length = self.input.as_ref().map_or(0, Vec::len);
        let sinks = self.sinks.iter().filter(move |(_, taken, _)| *taken < length);
        sources.map(|source| readable(&source.pipe)).chain(sinks.map(|(pipe, ..)| writable(pipe)))
    }

    /// Moves what can be moved, and about `room` bytes at most of it towards `srun`.
    pub fn pump(&mut self, ready: &Ready, mut room: usize) -> Vec<FromStep> {
        let mut messages = Vec::new();
        if self.write_input() {
            messages.push(FromStep::InputTaken);
        }
        let mut served = 0;
        for (index, source) in self.sources.iter_mut().enumerate() {
            if ready.has(&source.pipe) && (room > 0 || source.file.is_some()) {
                room = room.saturating_sub(source.read(&mut self.buffer, &mut messages, &mut self.copies));
                served = index + 1;
            }
        }
        // Those that had to wait go first next time.
        self.sources.rotate_left(served);
        self.sources.retain(|source| source.is_open);
        messages
    }

    /// What a task that has ended left in its pipes or, at the end of the step, all that is left.
    pub fn drain(&mut self, rank: Option<u32>) -> Vec<FromStep> {
        let mut messages = Vec::new();
        for source in self.sources.iter_mut().filter(|source| rank.is_none_or(|rank| rank == source.lines.style.rank)) {
            let mut left = FULLEST_PIPE * CHUNK;
            loop {
                let count = source.read(&mut self.buffer, &mut messages, &mut self.copies);
                if count == 0 || left == 0 {
                    break;
                }
                left = left.saturating_sub(count);
            }
        }
        self.sources.retain(|source| source.is_open && rank.is_some());
        messages
    }

    /// True when the input has just been taken whole.
    fn write_input(&mut self) -> bool {
        let Some(input) = &self.input else { return false };
        self.sinks.retain_mut(|(pipe, taken, _)| match pipe.write(&input[*taken..]) {
            Ok(written) => {
                *taken += written;
                true
            }
            Err(error) => error.kind() == io::ErrorKind::WouldBlock,
        });
        let is_taken = self.sinks.iter().all(|(_, taken, _)| *taken == input.len());
        if is_taken {
            self.input = None;
        }
        is_taken
    }
}

impl Source {
    /// Returns how many bytes there were.
    fn read(
        &mut self,
        buffer: &mut Vec<u8>,
        messages: &mut Vec<FromStep>,
        copies: &mut Option<Vec<ToWatcher>>,
    ) -> usize {
        buffer.resize(CHUNK, 0);
        let count = match self.pipe.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return 0,
            // Reading a terminal whose other side has closed gives an error, which means the end.
            read => read.unwrap_or(0),
        };
        self.is_open = count > 0;
        if let Some(copies) = copies {
            copies.push(ToWatcher::Output(
                self.lines.style.rank,
                self.lines.style.stream,
                buffer[..count].to_vec().into(),
            ));
        }
        let text = self.lines.push(&buffer[..count]);
        match &mut self.file {
            _ if text.is_empty() => {}
            Some(file) => {
                if let Err(error) = file.write_all(&text) {
                    self.is_open = false;
                    let (rank, cause) = (self.lines.style.rank, owner::words(&error));
                    let line = notices::error(format_args!("cannot write the output of task {rank}: {cause}"));
                    messages.push(FromStep::Output(Stream::Err, line.into_bytes().into()));
                }
            }
            None => messages.push(FromStep::Output(self.lines.style.stream, text.into())),
        }
        count
    }
}

impl Lines {
    /// Returns what is ready to be passed on. Empty `bytes` mean the end of the stream.
    fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.held.extend(bytes);
        let whole_lines = || self.held.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        let ready = if self.style.by_line && !bytes.is_empty() { whole_lines() } else { self.held.len() };
        let rest = self.held.split_off(if self.held.len() - ready >= CHUNK { self.held.len() } else { ready });
        let text = std::mem::replace(&mut self.held, rest);
        let Some(label) = &self.style.label else { return text };
        let mut labelled = Vec::with_capacity(text.len() * 2);
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            if !self.is_mid_line {
                labelled.extend(label.bytes());
            }
            labelled.extend(line);
            self.is_mid_line = !line.ends_with(b"\n");
        }
        if bytes.is_empty() && std::mem::take(&mut self.is_mid_line) {
            labelled.push(b'\n');
        }
        labelled
    }
}

fn new_terminal() -> io::Result<OpenptyResult> {
    let ends = openpty(None, None)?;
    for end in [ends.master.as_fd(), ends.slave.as_fd()] {
        fcntl(end, F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    Ok(ends)
}

fn unblocked(fd: OwnedFd) -> io::Result<File> {
    fcntl(&fd, F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(fd.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn lines(by_line: bool, label: Option<&str>) -> Lines {
        let style = OutputStyle { rank: 0, stream: Stream::Out, by_line, label: label.map(str::to_owned) };
        Lines { style, held: Vec::new(), is_mid_line: false }
    }

    proptest! {
        #![proptest_config(crate::model::seeded(256))]

        #[test]
        fn labels_do_not_depend_on_how_output_is_cut(parts in prop::collection::vec("[ab\n]{1,6}", 0..8), by_line: bool) {
            let mut lines = lines(by_line, Some("3: "));
            let passed: Vec<Vec<u8>> = parts.iter().map(String::as_str).chain([""]).map(|part| lines.push(part.as_bytes())).collect();
            let expected: String = parts.concat().lines().map(|line| format!("3: {line}\n")).collect();
            prop_assert_eq!(passed.concat(), expected.as_bytes());
            prop_assert!(!by_line || passed.iter().all(|text| text.is_empty() || text.ends_with(b"\n")));
        }
    }

    #[test]
    fn an_endless_line_is_not_held_for_ever() {
        let mut lines = lines(true, None);
        assert!(lines.push(&[b'x'; CHUNK - 1]).is_empty());
        assert_eq!(lines.push(b"xx").len(), CHUNK + 1);
    }
}
