//! Opens connections to the controller.

use std::cell::Cell;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use crate::model::Name;
use crate::model::codec::Version;
use crate::protocol::agent::Hello;
use crate::protocol::frame;
use crate::protocol::tls::{TlsStream, Trust};
use crate::protocol::versions::{self, Mismatch};

/// A connection on which `Hello` has been sent.
pub struct Dialled {
    pub stream: TlsStream,
    pub version: Result<Version, Mismatch>,
}

pub struct Dialer {
    pub trust: Trust,
    addresses: Vec<Name>,
    /// Zero where the controller is on this host and picks its own, which it writes to `port_file`.
    port: u16,
    port_file: PathBuf,
    /// Where it last answered.
    preferred: Cell<usize>,
    /// This host's, as the controller sees it.
    pub own_address: Cell<IpAddr>,
}

impl Dialer {
    pub fn new(trust: Trust, addresses: Vec<Name>, port: u16, run_dir: &Path) -> Self {
        Self {
            trust,
            addresses,
            port,
            port_file: run_dir.join("controller.port"),
            preferred: Cell::new(0),
            own_address: Cell::new(Ipv4Addr::LOCALHOST.into()),
        }
    }

    fn picked_port(&self) -> io::Result<u16> {
        let port = std::fs::read_to_string(&self.port_file).ok().and_then(|text| text.trim().parse().ok());
        port.ok_or_else(|| io::Error::other(format!("it has not written its port to {}", self.port_file.display())))
    }

    /// Tries each `SlurmctldHost` in turn.
    pub async fn dial(&self, hello: &Hello) -> io::Result<Dialled> {
        let port = if self.port == 0 { self.picked_port()? } else { self.port };
        let mut failure = io::Error::other("the configuration has no SlurmctldHost");
        for (index, address) in
            self.addresses.iter().enumerate().cycle().skip(self.preferred.get()).take(self.addresses.len())
        {
            match self.trust.dial(address, port).await {
                Ok(mut stream) => {
                    self.preferred.set(index);
                    self.own_address.set(stream.get_ref().0.local_addr()?.ip());
                    let version = versions::agree(&mut stream).await?;
                    frame::send(&mut stream, *version.as_ref().unwrap_or(&versions::GREETING), hello).await?;
                    return Ok(Dialled { stream, version });
                }
                Err(error) => failure = io::Error::new(error.kind(), format!("{address}:{port}: {error}")),
            }
        }
        Err(failure)
    }
}
