//! Which agent has each node. Two under one name would take it from each other in turn, and lose its jobs each time.
//!
//! A connection that is open may be that of a machine which has crashed or been cut off. So when a second agent comes,
//! the first is asked for a sign of life, and keeps the node if it gives one.

use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::warn;

use super::locks::lock;
use crate::engine::LinkId;
use crate::model::{Failure, FailureKind, Name};
use crate::protocol::agent::NODE_IS_TAKEN;

/// How long a busy agent has to answer. Well below the time that the newcomer waits for its welcome.
const PATIENCE: Duration = Duration::from_secs(5);
/// What was heard may have been the last words of an agent that has just been restarted. Its connection then ends.
const LAST_WORDS: Duration = Duration::from_millis(250);
/// Between two lines in the log about one host.
const WARNING_PAUSE: Duration = Duration::from_secs(600);

/// Where an agent runs.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AgentHost {
    pub name: Name,
    pub address: IpAddr,
}

impl fmt::Display for AgentHost {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({})", self.name.escape_debug(), self.address)
    }
}

/// A connection has its node until it drops this.
pub struct Claim {
    heard: watch::Sender<()>,
    /// The link that had the node, and has ended or is to be closed.
    pub replaces: Option<LinkId>,
}

impl Claim {
    pub fn note_sign_of_life(&self) {
        self.heard.send_replace(());
    }
}

struct Holder {
    link: LinkId,
    host: AgentHost,
    /// Changes with each message from the agent, and is closed when its connection ends.
    heard: watch::Receiver<()>,
    /// The hosts that have been refused, each with when that was last logged.
    refused: Mutex<HashMap<AgentHost, Instant>>,
}

#[derive(Default)]
pub struct Holders(Mutex<HashMap<Name, Arc<Holder>>>);

impl Holders {
    /// `probe` is to make the agent on a link say something.
    pub async fn claim(
        &self,
        node: &Name,
        link: LinkId,
        host: &AgentHost,
        probe: impl Fn(LinkId),
    ) -> Result<Claim, Failure> {
        let mut replaces = None;
        // Another newcomer may get the node during the wait, and is then asked in its turn.
        loop {
            let holder = {
                let mut holders = lock(&self.0);
                let Some(holder) = holders.get(node).filter(|holder| Some(holder.link) != replaces).cloned() else {
                    let (sender, heard) = watch::channel(());
                    // An agent that has only connected anew keeps its rivals out.
                    let own = holders.get(node).filter(|earlier| earlier.host == *host);
                    let refused = Mutex::new(own.map(|earlier| lock(&earlier.refused).clone()).unwrap_or_default());
                    let holder = Holder { link, host: host.clone(), heard, refused };
                    holders.insert(node.clone(), Arc::new(holder));
                    return Ok(Claim { heard: sender, replaces });
                };
                holder
            };
            if holder.is_connected() && (holder.has_refused(host) || holder.answers(&probe).await) {
                return Err(holder.refuse(node, host));
            }
            if holder.is_connected() {
                warn!("node {node} goes to the agent on {host}, as the one on {} does not answer", holder.host);
            }
            replaces = Some(holder.link);
        }
    }
}

impl Holder {
    fn is_connected(&self) -> bool {
        self.heard.has_changed().is_ok()
    }

    /// A host that was refused before waits for this connection to end, so that no short stall gives it the node. That
    /// cannot hold for the holder's own host, whose newcomer may be the same agent, come back.
    fn has_refused(&self, rival: &AgentHost) -> bool {
        *rival != self.host && lock(&self.refused).contains_key(rival)
    }

    async fn answers(&self, probe: &impl Fn(LinkId)) -> bool {
        let mut heard = self.heard.clone();
        heard.mark_unchanged();
        probe(self.link);
        if !matches!(timeout(PATIENCE, heard.changed()).await, Ok(Ok(()))) {
            return false;
        }
        let ended = async { while heard.changed().await.is_ok() {} };
        timeout(LAST_WORDS, ended).await.is_err()
    }

    fn refuse(&self, node: &Name, rival: &AgentHost) -> Failure {
        let detail = format!(
            "two agents claim node {node}: the one on {} answers and keeps it, and the one on {rival} is refused; \
             stop one of them, or give it a node of its own with `rota agent --name`",
            self.host
        );
        let mut refused = lock(&self.refused);
        if refused.get(rival).is_none_or(|logged| logged.elapsed() > WARNING_PAUSE) {
            refused.insert(rival.clone(), Instant::now());
            warn!("{detail}");
        }
        FailureKind::Other(NODE_IS_TAKEN.into()).because(detail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(number: u8) -> AgentHost {
        AgentHost { name: "vm".into(), address: IpAddr::from([192, 0, 2, number]) }
    }

    fn unasked(link: LinkId) {
        panic!("{link:?} is probed");
    }

    #[tokio::test]
    async fn an_agent_that_answers_keeps_its_node_until_its_connection_ends() {
        let (holders, node) = (Holders::default(), Name::from("c1"));
        let first = holders.claim(&node, LinkId(1), &host(1), unasked).await.unwrap();
        let refusal = holders.claim(&node, LinkId(2), &host(2), |_| first.note_sign_of_life()).await.err().unwrap();
        assert!(refusal.detail.contains("vm (192.0.2.1) answers and keeps it, and the one on vm (192.0.2.2) is"));
        assert!(holders.claim(&node, LinkId(3), &host(2), unasked).await.is_err());
        drop(first);
        let again = holders.claim(&node, LinkId(4), &host(1), unasked).await.unwrap();
        assert!(holders.claim(&node, LinkId(5), &host(2), unasked).await.is_err());
        drop(again);
        assert_eq!(holders.claim(&node, LinkId(6), &host(2), unasked).await.unwrap().replaces, Some(LinkId(4)));
    }

    #[tokio::test]
    async fn the_last_words_of_an_agent_do_not_shut_out_its_successor() {
        let (holders, node) = (Holders::default(), Name::from("c1"));
        let first = Mutex::new(holders.claim(&node, LinkId(1), &host(1), unasked).await.ok());
        let speak_and_die = |_| lock(&first).take().unwrap().note_sign_of_life();
        assert!(holders.claim(&node, LinkId(2), &host(1), speak_and_die).await.is_ok());
    }
}
