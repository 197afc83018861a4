//! What a controller has for as long as its process runs, whether it works alone, leads or follows.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context as _;
use tokio::net::{TcpListener, UnixListener};
use tracing::warn;

use super::locks::lock;
use crate::model::{Failure, FailureKind, Name, Timestamp};
use crate::protocol::client::CONTROLLER_SOCKET;
use crate::protocol::socket;
use crate::protocol::tls::Trust;
use crate::store::Store;

/// Where the port is written when the configuration leaves the choice to the controller.
const PORT_FILE: &str = "controller.port";

pub struct Site {
    pub config_path: PathBuf,
    pub run_dir: PathBuf,
    pub state_dir: PathBuf,
    /// From `--name`.
    pub name: Option<Name>,
    pub trust: Trust,
    pub store: Arc<Store>,
}

/// What follows when a controller has stopped serving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Stop,
    /// Replication has been turned on or off.
    Again,
}

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

pub fn stopping() -> Failure {
    FailureKind::Unreachable.because("the controller is stopping")
}

impl Site {
    pub fn socket_path(&self) -> PathBuf {
        self.run_dir.join(CONTROLLER_SOCKET)
    }

    pub fn listen_for_commands(&self) -> anyhow::Result<UnixListener> {
        let path = self.socket_path();
        socket::listen(&path)
            .with_context(|| format!("cannot listen on {}; ROTA_RUN_DIR names another directory", path.display()))
    }
}

/// Several controllers can share a host for a trial, each with `--name` and a loopback address of its own.
pub fn listen_as(host: Option<&(Name, Name)>, port: u16, run_dir: &Path) -> anyhow::Result<TcpListener> {
    match host.and_then(|(_, address)| address.parse().ok()).filter(|it: &IpAddr| it.is_loopback() && port != 0) {
        Some(address) => socket::listen_on_network((address, port).into())
            .with_context(|| format!("cannot listen on {address}:{port}")),
        None => listen_for_daemons(port, run_dir),
    }
}

/// With port 0, takes the port of the last run if it can, so that agents find it again.
fn listen_for_daemons(port: u16, run_dir: &Path) -> anyhow::Result<TcpListener> {
    if port != 0 {
        return bind(port, false).with_context(|| {
            format!("cannot listen on port {port}; is a controller or slurmctld running? SlurmctldPort names another")
        });
    }
    let port_file = run_dir.join(PORT_FILE);
    let last = std::fs::read_to_string(&port_file).ok().and_then(|text| text.trim().parse().ok());
    let listener = bind(last.unwrap_or(0), true).or_else(|_| bind(0, true))?;
    let draft = port_file.with_added_extension("new");
    std::fs::write(&draft, format!("{}\n", listener.local_addr()?.port()))?;
    std::fs::rename(draft, port_file)?;
    Ok(listener)
}

/// A port that was picked at random is of no use to other hosts, so it is opened on loopback only.
fn bind(port: u16, is_private: bool) -> io::Result<TcpListener> {
    let listen = socket::listen_on_network;
    match is_private {
        true => listen((Ipv4Addr::LOCALHOST, port).into()),
        false => listen((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|_| listen((Ipv4Addr::UNSPECIFIED, port).into())),
    }
}

/// An agent with the wrong key dials again and again, and must not fill the log.
pub fn complain(peer: IpAddr, error: &io::Error) {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = lock(&LAST);
    if last.is_none_or(|last| last.elapsed() > Duration::from_secs(30)) {
        *last = Some(Instant::now());
        warn!("refused a connection from {}: {error}", peer.to_canonical());
    }
}
