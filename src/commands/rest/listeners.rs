//! Where connections come from, and what is known of the other end.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::Context as _;
use nix::errno::Errno;
use nix::sys::socket::{self as sys, SockaddrStorage, sockopt};
use nix::unistd::geteuid;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tracing::info;

use crate::protocol::socket;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub enum Listener {
    Network(TcpListener),
    Unix(UnixListener),
}

#[derive(Clone)]
pub struct Peer {
    pub address: String,
    /// The kernel says that it is the user whom this process runs as.
    pub is_own_user: bool,
}

impl Listener {
    pub fn open(address: &str) -> anyhow::Result<Self> {
        if let Some(path) = address.strip_prefix("unix:") {
            let listener = socket::listen(Path::new(path))?;
            info!("listening on {address}");
            return Ok(Self::Unix(listener));
        }
        let listener = on_network(address).with_context(|| format!("cannot listen on {address}"))?;
        info!("listening on {}", listener.local_addr()?);
        Ok(Self::Network(listener))
    }

    pub async fn accept(&self) -> io::Result<(Box<dyn Stream>, Peer)> {
        match self {
            Self::Network(listener) => {
                let (stream, address) = listener.accept().await?;
                stream.set_nodelay(true)?;
                Ok((Box::new(stream), Peer { address: address.to_string(), is_own_user: false }))
            }
            Self::Unix(listener) => {
                let (stream, _) = listener.accept().await?;
                let peer = on_unix_socket(stream.peer_cred()?.uid());
                Ok((Box::new(stream), peer))
            }
        }
    }
}

fn on_network(address: &str) -> anyhow::Result<TcpListener> {
    let listen = socket::listen_on_network;
    if let Some(port) = address.strip_prefix(':').and_then(|port| port.parse::<u16>().ok()) {
        return Ok(
            listen((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|_| listen((Ipv4Addr::UNSPECIFIED, port).into()))?
        );
    }
    let resolved = address.to_socket_addrs().context("write [HOST]:PORT or unix:PATH")?;
    let first = resolved.min_by_key(|address| address.is_ipv6()).context("the host has no address")?;
    Ok(listen(first)?)
}

fn on_unix_socket(uid: u32) -> Peer {
    Peer { address: format!("unix:uid={uid}"), is_own_user: uid == geteuid().as_raw() }
}

/// A pipe or a terminal is the starter's own. Under inetd it is a socket, and anyone may be at its other end.
pub fn peer_on_standard_input() -> Peer {
    let input = io::stdin();
    match sys::getpeername::<SockaddrStorage>(input.as_raw_fd()) {
        Err(Errno::ENOTSOCK) => Peer { address: "standard input".into(), is_own_user: true },
        Ok(address) if address.as_unix_addr().is_some() => {
            on_unix_socket(sys::getsockopt(&input, sockopt::PeerCredentials).map_or(u32::MAX, |peer| peer.uid()))
        }
        address => Peer { address: address.map(|it| it.to_string()).unwrap_or_default(), is_own_user: false },
    }
}
