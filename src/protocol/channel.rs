//! Frames and file descriptors over a Unix socket, for processes that serve many peers from one `poll` loop.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::frame;
use crate::model::codec::Version;

const FDS_AT_ONCE: usize = 64;
const MOST_UNSENT_FDS: usize = 4096;
const SHORTEST_READ: usize = 4 << 10;
const LONGEST_READ: usize = 256 << 10;

/// Never blocks: what the peer has not taken waits here.
pub struct Channel {
    stream: UnixStream,
    inbox: Vec<u8>,
    /// The part of `inbox` that is received and not yet decoded.
    unread: std::ops::Range<usize>,
    outbox: Vec<u8>,
    fds_in: VecDeque<OwnedFd>,
    fds_out: Vec<OwnedFd>,
    closed: bool,
    /// The one that messages are sent in. It drops to that of the peer's, if those are older.
    version: Version,
}

impl Channel {
    pub fn new(stream: impl Into<UnixStream>) -> Self {
        Self::speaking(Version::CURRENT, stream)
    }

    /// To a peer that may be of an older release.
    pub fn speaking(version: Version, stream: impl Into<UnixStream>) -> Self {
        let (inbox, outbox, fds_in, fds_out) = Default::default();
        Self { stream: stream.into(), inbox, unread: 0..0, outbox, fds_in, fds_out, closed: false, version }
    }

    pub fn version(&self) -> Version {
        self.version
    }

    /// The peer has hung up, or has sent what is no message. Messages that came before can still be taken.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn has_unsent(&self) -> bool {
        !self.outbox.is_empty()
    }

    pub fn unsent_bytes(&self) -> usize {
        self.outbox.len()
    }

    pub fn poll_fd(&self) -> PollFd<'_> {
        let write = if self.has_unsent() { PollFlags::POLLOUT } else { PollFlags::empty() };
        PollFd::new(self.stream.as_fd(), PollFlags::POLLIN | write)
    }

    pub fn send<T: Serialize>(&mut self, message: &T) {
        frame::pack_known(self.version, message, &mut self.outbox);
        self.flush();
    }

    /// The descriptor arrives no later than the message, whose reader calls `take_fd`. Both are dropped if the peer
    /// is far behind, as a process that is out of descriptors cannot even find its children.
    pub fn send_with_fd<T: Serialize>(&mut self, message: &T, fd: OwnedFd) {
        if self.fds_out.len() < MOST_UNSENT_FDS {
            self.fds_out.push(fd);
            self.send(message);
        }
    }

    pub fn send_frame(&mut self, frame: &[u8]) {
        self.outbox.extend(frame);
        self.flush();
    }

    /// Sends as much as the peer will take.
    pub fn flush(&mut self) {
        while self.has_unsent() {
            let fds: Vec<RawFd> = self.fds_out.iter().take(FDS_AT_ONCE).map(AsRawFd::as_raw_fd).collect();
            let rights = [ControlMessage::ScmRights(&fds)];
            // Descriptors that have to wait for the next call must not be overtaken by their messages.
            let length = if self.fds_out.len() > FDS_AT_ONCE { 1 } else { self.outbox.len() };
            let (bytes, control) = ([IoSlice::new(&self.outbox[..length])], &rights[..fds.len().min(1)]);
            let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
            match sendmsg::<()>(self.as_raw_fd(), &bytes, control, flags, None) {
                Ok(sent) => drop((self.outbox.drain(..sent), self.fds_out.drain(..fds.len()))),
                Err(Errno::EINTR) => {}
                Err(Errno::EAGAIN) => return,
                // Reading finds the end, after whatever the peer sent before it went. A peer that is still there, as
                // when the kernel is short of memory, must not take what follows for the rest of a message.
                Err(_) => {
                    let _ = self.stream.shutdown(std::net::Shutdown::Write);
                    self.outbox.clear();
                    self.fds_out.clear();
                }
            }
        }
    }

    /// Takes in some of what has arrived. False if nothing had.
    pub fn fill(&mut self) -> bool {
        self.make_room();
        let mut control = nix::cmsg_space!([RawFd; FDS_AT_ONCE]);
        let mut bytes = [IoSliceMut::new(&mut self.inbox[self.unread.end..])];
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
        let received = match recvmsg::<()>(self.stream.as_raw_fd(), &mut bytes, Some(&mut control), flags) {
            Ok(received) if received.bytes > 0 => received,
            Err(Errno::EAGAIN | Errno::EINTR) => return false,
            _ => {
                self.closed = true;
                return true;
            }
        };
        self.unread.end += received.bytes;
        self.closed |= received.flags.contains(MsgFlags::MSG_CTRUNC);
        for message in received.cmsgs().into_iter().flatten() {
            if let ControlMessageOwned::ScmRights(fds) = message {
                // SAFETY: the kernel has just made these descriptors, and nothing else knows of them.
                self.fds_in.extend(fds.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
            }
        }
        true
    }

    /// The buffer starts small, and doubles while reads fill it.
    fn make_room(&mut self) {
        let was_filled = self.unread.end == self.inbox.len();
        if self.unread.start > 0 {
            self.inbox.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        let wanted = if was_filled { self.inbox.len().clamp(SHORTEST_READ, LONGEST_READ / 2) * 2 } else { 1 };
        if self.inbox.len() < self.unread.end + wanted {
            self.inbox.resize(self.unread.end + wanted, 0);
        }
    }

    /// The next message that has arrived whole, and that this rota knows.
    pub fn take<T: DeserializeOwned>(&mut self) -> Option<T> {
        loop {
            if let Some(message) = self.take_with(frame::unpack_known)? {
                return Some(message);
            }
        }
    }

    /// Reads the next frame that has arrived whole. An error closes the channel.
    pub fn take_with<T>(&mut self, read: impl FnOnce(&[u8]) -> io::Result<T>) -> Option<T> {
        let (header, rest) = self.inbox[self.unread.clone()].split_first_chunk()?;
        let length = u32::from_le_bytes(*header) as usize;
        let message = if length > frame::MAX_FRAME { None } else { read(rest.get(..length)?).ok() };
        if message.is_some() {
            self.version = self.version.min(Version::of(rest));
            self.unread.start += 4 + length;
        } else {
            (self.closed, self.unread) = (true, 0..0);
        }
        message
    }

    pub fn take_fd(&mut self) -> Option<OwnedFd> {
        self.fds_in.pop_front()
    }

    /// Does what `poll` found possible.
    pub fn exchange(&mut self, ready: &Ready) {
        if ready.has(self) {
            self.flush();
            self.fill();
        }
    }
}

impl AsRawFd for Channel {
    fn as_raw_fd(&self) -> RawFd {
        self.stream.as_raw_fd()
    }
}

/// The descriptors on which something happened, in order.
#[derive(Default)]
pub struct Ready(Vec<RawFd>);

impl Ready {
    pub fn has(&self, fd: &impl AsRawFd) -> bool {
        self.0.binary_search(&fd.as_raw_fd()).is_ok()
    }
}

pub fn readable(fd: &impl AsFd) -> PollFd<'_> {
    PollFd::new(fd.as_fd(), PollFlags::POLLIN)
}

pub fn writable(fd: &impl AsFd) -> PollFd<'_> {
    PollFd::new(fd.as_fd(), PollFlags::POLLOUT)
}

/// Sleeps until something happens, or until the deadline.
pub fn wait(fds: &mut [PollFd], deadline: Option<Instant>) -> io::Result<Ready> {
    let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).into());
    match nix::poll::ppoll(fds, timeout, None) {
        Ok(_) | Err(Errno::EINTR) => {}
        Err(error) => return Err(error.into()),
    }
    let ready = fds.iter().filter(|fd| fd.any() != Some(false));
    let mut ready: Vec<RawFd> = ready.map(|fd| BorrowedFd::as_raw_fd(&fd.as_fd())).collect();
    ready.sort_unstable();
    Ok(Ready(ready))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::model::Bytes;

    #[test]
    fn messages_and_their_descriptors_outlast_a_full_socket() {
        let (near, far) = UnixStream::pair().unwrap();
        let (mut near, mut far) = (Channel::new(near), Channel::new(far));
        near.send(&Bytes::from(vec![7; 3 << 20]));
        for number in 0..150 {
            near.send_with_fd(&Bytes::from([number]), std::fs::File::open("/dev/null").unwrap().into());
        }
        let mut lengths = Vec::new();
        while lengths.len() < 151 {
            near.flush();
            assert!(far.fill());
            while let Some(message) = far.take::<Bytes>() {
                assert!(message.len() > 1 || far.take_fd().is_some());
                lengths.push(message.len());
            }
        }
        assert_eq!(lengths[..2], [3 << 20, 1]);
    }

    #[test]
    fn an_overlong_frame_closes_the_channel() {
        let (mut near, far) = UnixStream::pair().unwrap();
        let mut far = Channel::new(far);
        near.write_all(&[255; 4]).unwrap();
        far.fill();
        assert!(far.take::<Bytes>().is_none() && far.is_closed());
    }
}
