//! Opens connections to the controller, and among several finds the one that leads.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::agent::Hello;
use super::controllers::{Seat, Term};
use super::frame;
use super::tls::{TlsStream, Trust};
use super::versions::{self, Mismatch};
use crate::model::Name;
use crate::model::codec::Version;

/// The controller that answered last is dialled alone for so long.
const HEAD_START: Duration = Duration::from_millis(200);
/// Once a follower has answered, the others are waited for so long. The leader that it follows may be dead.
const LEADER_PATIENCE: Duration = Duration::from_millis(1500);
/// How often a host without a link looks for a new leader while a command waits.
const LOOKOUT_PAUSE: Duration = Duration::from_secs(1);
/// Of the addresses that controllers have named, beside those of the configuration.
const MOST_ADDRESSES: usize = 32;

pub struct Dialled {
    pub stream: TlsStream,
    pub version: Result<Version, Mismatch>,
    /// `None` for a controller that works alone.
    pub term: Option<Term>,
}

pub struct Dialer {
    pub trust: Trust,
    /// Zero where the controller is on this host and picks its own, which it writes to `port_file`.
    port: u16,
    port_file: PathBuf,
    known: Mutex<Known>,
    /// That of the controller which answered last.
    term: watch::Sender<Option<Term>>,
}

struct Known {
    /// The one that answered last comes first.
    addresses: Vec<Name>,
    own_address: IpAddr,
    /// The latest that any leader has shown, even if a lone controller has answered since.
    latest_term: Option<Term>,
    has_link: bool,
    last_dialled: Instant,
}

impl Dialer {
    pub fn new(trust: Trust, addresses: Vec<Name>, port: u16, run_dir: &Path) -> Self {
        let own_address = Ipv4Addr::LOCALHOST.into();
        let known = Known { addresses, own_address, latest_term: None, has_link: false, last_dialled: Instant::now() };
        Self { trust, port, port_file: run_dir.join("controller.port"), known: known.into(), term: Default::default() }
    }

    /// This host's, as the controller sees it.
    pub fn own_address(&self) -> IpAddr {
        self.known().own_address
    }

    pub fn term(&self) -> Option<Term> {
        *self.term.borrow()
    }

    /// A node's link has heartbeats, and dials anew when they stop. Without one, `deposed` has to look for itself.
    pub fn set_has_link(&self, has_link: bool) {
        self.known().has_link = has_link;
    }

    /// Adds the addresses of further controllers.
    pub fn learn(&self, addresses: impl IntoIterator<Item = Name>) {
        let known = &mut self.known().addresses;
        for address in addresses {
            if !known.contains(&address) && known.len() < MOST_ADDRESSES {
                known.push(address);
            }
        }
    }

    /// A connection on which `hello` has been sent.
    pub async fn dial(&self, hello: &Hello) -> io::Result<Dialled> {
        let mut dialled = self.find().await?;
        frame::send(&mut dialled.stream, *dialled.version.as_ref().unwrap_or(&versions::GREETING), hello).await?;
        Ok(dialled)
    }

    /// Returns once another controller has answered in place of the leader of this term.
    pub async fn deposed(&self, term: Option<Term>) -> io::Error {
        if term.is_none() {
            return std::future::pending().await;
        }
        let look_out = async {
            loop {
                sleep(LOOKOUT_PAUSE).await;
                if self.is_lookout_due() {
                    Box::pin(self.dial(&Hello::Relay)).await.ok();
                }
            }
        };
        let mut terms = self.term.subscribe();
        tokio::select! {
            _ = terms.wait_for(|latest| *latest != term) => {}
            () = look_out => {}
        }
        io::Error::new(io::ErrorKind::ConnectionAborted, "another controller has taken over")
    }

    fn is_lookout_due(&self) -> bool {
        let known = self.known();
        !known.has_link && known.last_dialled.elapsed() >= LOOKOUT_PAUSE
    }

    /// A leader is taken as soon as it answers. Of lone controllers, the first in the list that answers is.
    async fn find(&self) -> io::Result<Dialled> {
        let port = if self.port == 0 { self.picked_port()? } else { self.port };
        let (addresses, expects_leader) = {
            let mut known = self.known();
            known.last_dialled = Instant::now();
            (known.addresses.clone(), self.term().is_some())
        };
        let attempt = |rank: usize| {
            let address = &addresses[rank];
            async move { (rank, self.meet(address, port).await) }
        };
        let mut attempts = FuturesUnordered::from_iter((0..addresses.len().min(1)).map(attempt));
        let mut others = 1..addresses.len();
        let (head_start, mut deadline) = (Instant::now() + HEAD_START, None);
        let mut failure = io::Error::other("the configuration has no SlurmctldHost");
        let mut lone: Option<(usize, Dialled)> = None;
        while !attempts.is_empty() {
            let answer = tokio::select! {
                answer = attempts.next() => answer,
                () = sleep_until(head_start), if !others.is_empty() => None,
                () = sleep_until(deadline.unwrap_or(head_start)), if deadline.is_some() => break,
            };
            match answer {
                Some((rank, Ok(Some(dialled)))) if dialled.term.is_some() || (rank == 0 && !expects_leader) => {
                    return self.settle_on(&addresses[rank], dialled);
                }
                Some((rank, Ok(Some(dialled)))) if lone.as_ref().is_none_or(|(best, _)| rank < *best) => {
                    lone = Some((rank, dialled));
                    deadline = deadline.or(expects_leader.then(|| Instant::now() + LEADER_PATIENCE));
                }
                Some((_, Ok(None))) => {
                    deadline.get_or_insert(Instant::now() + LEADER_PATIENCE);
                    failure = io::Error::other("no controller leads, as no majority of them is in touch");
                }
                Some((rank, Err(error))) if deadline.is_none() => {
                    failure = io::Error::new(error.kind(), format!("{}:{port}: {error}", addresses[rank]));
                }
                _ => {}
            }
            attempts.extend(others.by_ref().map(attempt));
        }
        lone.map_or(Err(failure), |(rank, dialled)| self.settle_on(&addresses[rank], dialled))
    }

    /// `None` for a controller that follows, or that leads in a term which is over.
    async fn meet(&self, address: &str, port: u16) -> io::Result<Option<Dialled>> {
        let mut stream = self.trust.dial(address, port).await?;
        let (version, seat) = versions::agree_with_controller(&mut stream, false).await?;
        let Some(Seat { addresses, term }) = seat else { return Ok(Some(Dialled { stream, version, term: None })) };
        self.learn(addresses);
        let mut known = self.known();
        let Some(term) = term.filter(|term| !term.is_before(known.latest_term)) else { return Ok(None) };
        known.latest_term = Some(term);
        Ok(Some(Dialled { stream, version, term: Some(term) }))
    }

    fn settle_on(&self, address: &Name, dialled: Dialled) -> io::Result<Dialled> {
        let mut known = self.known();
        known.own_address = dialled.stream.get_ref().0.local_addr()?.ip();
        known.addresses.sort_by_key(|each| each != address);
        self.term.send_if_modified(|term| std::mem::replace(term, dialled.term) != dialled.term);
        Ok(dialled)
    }

    fn picked_port(&self) -> io::Result<u16> {
        let port = std::fs::read_to_string(&self.port_file).ok().and_then(|text| text.trim().parse().ok());
        port.ok_or_else(|| io::Error::other(format!("it has not written its port to {}", self.port_file.display())))
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
