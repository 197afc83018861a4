//! `--x11` on the node: a display that leads to `srun`'s.

use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::{Path, PathBuf};

use nix::poll::PollFd;
use nix::sys::socket::{getsockopt, sockopt};

use crate::model::Bytes;
use crate::node::environment::Environment;
use crate::protocol::channel::{Ready, readable};
use crate::protocol::conduits::Conduits;
use crate::protocol::xauthority;

/// Above those of desktops and of sshd.
const NUMBERS: std::ops::Range<u32> = 2000..12_000;

pub struct Display {
    /// In the abstract namespace, which clients try first, and which leaves nothing behind.
    listener: UnixListener,
    number: u32,
    authority: PathBuf,
    pub clients: Conduits,
    accepted: u32,
}

impl Display {
    pub fn open(authority: PathBuf, cookie: &[u8]) -> io::Result<Self> {
        let listen = |number| {
            let path = Some(format!("/tmp/.X11-unix/X{number}")).filter(|path| !Path::new(path).exists())?;
            Some((number, UnixListener::bind_addr(&SocketAddr::from_abstract_name(path).ok()?).ok()?))
        };
        let (number, listener) = NUMBERS.into_iter().find_map(listen).ok_or(io::Error::other("no display is free"))?;
        listener.set_nonblocking(true)?;
        let mut file = std::fs::File::options().write(true).create_new(true).mode(0o600).open(&authority)?;
        file.write_all(&xauthority::file_for(number, cookie))?;
        Ok(Self { listener, number, authority, clients: Conduits::default(), accepted: 0 })
    }

    pub fn announce(&self, environment: &mut Environment) {
        environment.set("DISPLAY", format_args!(":{}", self.number));
        environment.set_os("XAUTHORITY", &self.authority);
    }

    pub fn poll_fds(&self, has_room: bool) -> impl Iterator<Item = PollFd<'_>> {
        self.clients.poll_fds(has_room).chain([readable(&self.listener)])
    }

    /// Another user is turned away even with the cookie.
    pub fn pump(&mut self, ready: &Ready, has_room: bool) -> Vec<(u32, Bytes)> {
        if ready.has(&self.listener)
            && let Ok((client, _)) = self.listener.accept()
            && getsockopt(&client, sockopt::PeerCredentials)
                .is_ok_and(|peer| peer.uid() == nix::unistd::getuid().as_raw())
        {
            self.accepted += 1;
            let _ = self.clients.add(self.accepted, client.into());
        }
        self.clients.pump(ready, has_room)
    }
}
