//! `--x11` at `srun`: joins the tasks' connections to its own display. The display's cookie never leaves this host.

use std::collections::BTreeMap;
use std::io;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::PathBuf;

use anyhow::Context;
use ring::rand::SystemRandom;

use crate::model::text::{digits, excerpt};
use crate::protocol::conduits::Conduits;
use crate::protocol::xauthority::{self, Greeting};

const FIRST_PORT: u16 = 6000;

pub struct Server {
    /// Empty for one that has a socket on this host.
    host: String,
    number: u16,
    cookie: Option<Vec<u8>>,
    /// What the tasks show instead.
    pub steps_cookie: [u8; 16],
}

/// The connections from one node.
#[derive(Default)]
pub struct Clients {
    pub conduits: Conduits,
    /// What those have sent that are not through their greeting.
    greetings: BTreeMap<u32, Vec<u8>>,
}

impl Server {
    pub fn find() -> anyhow::Result<Self> {
        let name = std::env::var("DISPLAY").ok().filter(|name| !name.is_empty());
        let name = name.context("No DISPLAY variable set, cannot setup x11 forwarding; log in with `ssh -X`")?;
        let parts =
            name.rsplit_once(':').and_then(|(host, rest)| Some((host, digits::<u16>(rest.split('.').next()?)?)));
        let (host, number) = parts.with_context(|| format!("DISPLAY is `{}`, and not HOST:NUMBER", excerpt(&name)))?;
        let in_home = || Some(PathBuf::from(std::env::var_os("HOME")?).join(".Xauthority"));
        let file =
            std::env::var_os("XAUTHORITY").map(PathBuf::from).or_else(in_home).and_then(|it| std::fs::read(it).ok());
        let own_name = nix::unistd::gethostname()?;
        let cookie = file.and_then(|file| xauthority::cookie_in(&file, &own_name.to_string_lossy(), number.into()));
        let steps_cookie =
            ring::rand::generate(&SystemRandom::new()).ok().context("there are no random numbers")?.expose();
        let server = Self { host: if host == "unix" { "" } else { host }.into(), number, cookie, steps_cookie };
        server.connect().with_context(|| format!("cannot reach the display {}", excerpt(&name)))?;
        Ok(server)
    }

    fn connect(&self) -> io::Result<OwnedFd> {
        if !self.host.is_empty() {
            let stream = TcpStream::connect((self.host.as_str(), FIRST_PORT.saturating_add(self.number)))?;
            return stream.set_nodelay(true).map(|()| stream.into());
        }
        let path = format!("/tmp/.X11-unix/X{}", self.number);
        let without_file = |_| UnixStream::connect_addr(&SocketAddr::from_abstract_name(&path)?);
        UnixStream::connect(&path).or_else(without_file).map(Into::into)
    }
}

impl Clients {
    /// False if the connection is to be closed.
    pub fn receive(&mut self, server: &Server, number: u32, bytes: &[u8]) -> bool {
        if bytes.is_empty() || self.conduits.has(number) {
            self.greetings.remove(&number);
            self.conduits.deliver(number, bytes);
            return true;
        }
        let sent = self.greetings.entry(number).or_default();
        sent.extend(bytes);
        let Some(greeting) = Greeting::read(sent) else { return true };
        let opening = (greeting.cookie == server.steps_cookie).then(|| greeting.with(server.cookie.as_deref()));
        self.greetings.remove(&number);
        let joined = opening.filter(|_| server.connect().and_then(|socket| self.conduits.add(number, socket)).is_ok());
        joined.map(|opening| self.conduits.deliver(number, &opening)).is_some()
    }
}
