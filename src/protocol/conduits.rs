//! Connections that travel inside a step's session: those of X11 clients to their display.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;

use nix::fcntl::{F_SETFL, OFlag, fcntl};
use nix::poll::PollFd;

use super::channel::{Ready, readable, writable};
use crate::model::Bytes;

const CHUNK: usize = 64 << 10;
/// A connection whose reader falls so far behind is closed.
const MOST_UNWRITTEN: usize = 256 << 20;

/// One end of each connection, by a number that both ends know. No bytes mean that it is closed.
#[derive(Default)]
pub struct Conduits(BTreeMap<u32, Conduit>);

struct Conduit {
    socket: File,
    unwritten: VecDeque<u8>,
    /// The far end has closed it, and it lasts until all is written.
    is_closing: bool,
}

impl Conduits {
    pub fn add(&mut self, number: u32, socket: OwnedFd) -> io::Result<()> {
        fcntl(&socket, F_SETFL(OFlag::O_NONBLOCK))?;
        self.0.insert(number, Conduit { socket: socket.into(), unwritten: VecDeque::new(), is_closing: false });
        Ok(())
    }

    pub fn has(&self, number: u32) -> bool {
        self.0.contains_key(&number)
    }

    pub fn unwritten(&self) -> usize {
        self.0.values().map(|each| each.unwritten.len()).sum()
    }

    pub fn poll_fds(&self, has_room: bool) -> impl Iterator<Item = PollFd<'_>> {
        let readers =
            self.0.values().filter(move |each| has_room && !each.is_closing).map(|each| readable(&each.socket));
        readers.chain(self.0.values().filter(|each| !each.unwritten.is_empty()).map(|each| writable(&each.socket)))
    }

    pub fn deliver(&mut self, number: u32, bytes: &[u8]) {
        if let Some(conduit) = self.0.get_mut(&number) {
            conduit.is_closing |= bytes.is_empty();
            conduit.unwritten.extend(bytes);
        }
    }

    /// Writes what is taken, and returns what is to go to the far end.
    pub fn pump(&mut self, ready: &Ready, has_room: bool) -> Vec<(u32, Bytes)> {
        let mut read = Vec::new();
        self.0.retain(|&number, conduit| {
            let mut is_open = conduit.write().is_ok() && conduit.unwritten.len() <= MOST_UNWRITTEN;
            if is_open && has_room && !conduit.is_closing && ready.has(&conduit.socket) {
                let mut bytes = vec![0; CHUNK];
                match conduit.socket.read(&mut bytes) {
                    Ok(count @ 1..) => read.push((number, bytes[..count].to_vec().into())),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    _ => is_open = false,
                }
            }
            read.extend((!is_open).then(|| (number, Bytes::new())));
            is_open && !(conduit.is_closing && conduit.unwritten.is_empty())
        });
        read
    }
}

impl Conduit {
    fn write(&mut self) -> io::Result<()> {
        while !self.unwritten.is_empty() {
            match self.socket.write(self.unwritten.as_slices().0) {
                Ok(count) => drop(self.unwritten.drain(..count)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
