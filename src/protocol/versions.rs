//! How peers of different releases agree on a version.
//!
//! Daemons exchange offers when they meet. A command saves that round trip: it asks in its own version, a daemon answers
//! in the version that it was asked in, and one that is too old for that refuses in its own.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::controllers::Seat;
use super::frame;
use super::tls::TlsStream;
use crate::model::codec::{Version, format1};
use crate::model::{Failure, FailureKind, Name};

/// Offers are written in this version for good, and so is the `Hello` of a peer with which there is no other in common.
pub const GREETING: Version = Version(2);
const PATIENCE: Duration = Duration::from_secs(10);

/// The versions that a daemon speaks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    oldest: Version,
    newest: Version,
    release: Name,
    /// From a replicated controller that was dialled.
    #[serde(default)]
    seat: Option<Box<Seat>>,
    /// From one that dials another, to replicate.
    #[serde(default)]
    is_peer: bool,
}

impl Offer {
    fn own() -> Self {
        let release = env!("CARGO_PKG_VERSION").into();
        Self { oldest: Version::OLDEST, newest: Version::CURRENT, release, seat: None, is_peer: false }
    }

    /// The newest version that both speak.
    fn meet(self, theirs: Self) -> Result<Version, Mismatch> {
        let common = self.newest.min(theirs.newest);
        if common >= self.oldest.max(theirs.oldest) { Ok(common) } else { Err(Mismatch { own: self, theirs }) }
    }
}

pub type Agreed = Result<Version, Mismatch>;

/// Two daemons have no version in common.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mismatch {
    own: Offer,
    theirs: Offer,
}

impl Mismatch {
    /// As in `explain("the agent", "the controller")`, where this process is the controller.
    pub fn explain(&self, peer: &str, own: &str) -> String {
        let (age, behind) = if self.theirs.newest < self.own.oldest { ("old", peer) } else { ("new", own) };
        let speaks = |Offer { oldest, newest, release, .. }: &Offer| {
            format!("rota {}, versions {oldest} to {newest}", release.escape_debug())
        };
        format!("{peer} ({}) is too {age} for {own} ({}): upgrade {behind}", speaks(&self.theirs), speaks(&self.own))
    }

    /// Whether these words are those of `explain`.
    pub fn is_told_by(reason: &str) -> bool {
        reason.contains(") is too old for ") || reason.contains(") is too new for ")
    }
}

/// The first thing that either end of a new connection does.
pub async fn agree(stream: &mut TlsStream) -> io::Result<Result<Version, Mismatch>> {
    Ok(agree_on(Offer::own(), stream).await?.0)
}

/// Also returns the controller's seat, if it is replicated.
pub async fn agree_with_controller(stream: &mut TlsStream, is_peer: bool) -> io::Result<(Agreed, Option<Seat>)> {
    agree_on(Offer { is_peer, ..Offer::own() }, stream).await
}

/// For a replicated controller, which hears first whether a peer has dialled it. `seat` is told that, and may wait.
pub async fn agree_from_seat<F: Future<Output = Seat>>(
    stream: &mut TlsStream,
    seat: impl FnOnce(bool) -> F,
) -> io::Result<(Agreed, bool)> {
    if !makes_offers(stream) {
        return Ok((Ok(format1::VERSION), false));
    }
    let theirs: Offer = timeout(PATIENCE, frame::receive(stream)).await??;
    let is_peer = theirs.is_peer;
    let own = Offer { seat: Some(Box::new(seat(is_peer).await)), ..Offer::own() };
    frame::send(stream, GREETING, &own).await?;
    Ok((own.meet(theirs), is_peer))
}

async fn agree_on(own: Offer, stream: &mut TlsStream) -> io::Result<(Agreed, Option<Seat>)> {
    if !makes_offers(stream) {
        return Ok((Ok(format1::VERSION), None));
    }
    frame::send(stream, GREETING, &own).await?;
    let mut theirs: Offer = timeout(PATIENCE, frame::receive(stream)).await??;
    let seat = theirs.seat.take().map(|seat| *seat);
    Ok((own.meet(theirs), seat))
}

/// A daemon that makes offers says so in the handshake. Those of format 1 make none.
fn makes_offers(stream: &TlsStream) -> bool {
    stream.get_ref().1.alpn_protocol().is_some()
}

/// The version to ask again in, if this answer is from a daemon that could not read the version it was asked in.
pub fn older_daemon(asked_in: Version, answered_in: Version, failure: &Failure) -> Option<Version> {
    let is_unread = matches!(&failure.kind, FailureKind::Other(text) if text.contains("as it is in format"));
    (is_unread && answered_in < asked_in).then_some(answered_in)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::codec::DecodeError;
    use crate::protocol::tls::tests::connected;

    fn offer(oldest: u8, newest: u8) -> Offer {
        Offer {
            oldest: Version(oldest),
            newest: Version(newest),
            release: format!("0.{newest}").into(),
            ..Offer::own()
        }
    }

    async fn meet(controller: Offer, agent: Offer, offers: bool) -> [Result<Version, Mismatch>; 2] {
        let (mut near, mut far) = connected(offers).await;
        let (near, far) = tokio::join!(agree_on(controller, &mut near), agree_on(agent, &mut far));
        [near.unwrap().0, far.unwrap().0]
    }

    #[tokio::test]
    async fn daemons_take_the_newest_version_that_both_speak() {
        assert_eq!(meet(offer(1, 2), offer(2, 3), true).await, [Ok(Version(2)), Ok(Version(2))]);
        assert_eq!(meet(offer(2, 4), offer(1, 3), true).await, [Ok(Version(3)), Ok(Version(3))]);
        assert_eq!(meet(offer(1, 2), offer(1, 2), false).await, [Ok(Version(1)), Ok(Version(1))]);
    }

    #[tokio::test]
    async fn both_ends_learn_which_is_too_old() {
        let [at_controller, at_agent] = meet(offer(4, 5), offer(2, 3), true).await.map(Result::unwrap_err);
        assert_eq!(
            at_controller.explain("the agent", "the controller"),
            "the agent (rota 0.3, versions 2 to 3) is too old for the controller (rota 0.5, versions 4 to 5): \
             upgrade the agent"
        );
        assert_eq!(
            at_agent.explain("the controller", "this agent"),
            "the controller (rota 0.5, versions 4 to 5) is too new for this agent (rota 0.3, versions 2 to 3): \
             upgrade this agent"
        );
    }

    #[test]
    fn a_command_steps_down_only_for_a_refusal_of_its_version() {
        let first_release = "cannot read a message, as it is in format 2, and this rota knows formats up to 1: \
                             upgrade rota here";
        assert_eq!(older_daemon(Version(2), Version(1), &Failure::other(first_release)), Some(Version(1)));
        let this_release = Failure::other(frame::unreadable(DecodeError::TooNew(Version(3))).to_string());
        assert_eq!(older_daemon(Version(3), Version(2), &this_release), Some(Version(2)));
        assert_eq!(older_daemon(Version(2), Version(1), &FailureKind::Denied.into()), None);
    }
}
