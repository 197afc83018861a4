//! The agent's connections to shepherds, and the idle ones that it keeps for the next jobs.

use std::cell::RefCell;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::unix::AsyncFd;
use tokio::io::{Interest, Ready};
use tokio::sync::{Notify, mpsc};

use crate::model::codec::Version;
use crate::node::host::Host;
use crate::node::messages::ToShepherd;
use crate::protocol::channel::Channel;

/// How long more than one idle shepherd is kept.
const IDLE_LIFE: Duration = Duration::from_secs(10);

/// A `Channel` for the agent's runtime.
pub struct AsyncChannel(AsyncFd<Channel>);

impl AsyncChannel {
    pub fn new(channel: Channel) -> io::Result<Self> {
        // SAFETY: a channel owns one socket for all its life, and nothing here swaps the channel for another.
        Ok(Self(unsafe { AsyncFd::register(channel) }?))
    }

    pub fn version(&self) -> Version {
        self.0.get_ref().version()
    }

    /// What does not fit at once is sent during `receive`.
    pub fn send<T: Serialize>(&mut self, message: &T, fd: Option<OwnedFd>) {
        match fd {
            Some(fd) => self.0.get_mut().send_with_fd(message, fd),
            None => self.0.get_mut().send(message),
        }
    }

    /// `None` when the peer is gone. Safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        loop {
            let channel = self.0.get_mut();
            match channel.take() {
                None if !channel.is_closed() => {}
                message => return message,
            }
            let interest =
                if channel.has_unsent() { Interest::READABLE | Interest::WRITABLE } else { Interest::READABLE };
            let mut guard = self.0.ready_mut(interest).await.ok()?;
            guard.get_inner_mut().flush();
            if guard.get_inner().has_unsent() {
                guard.clear_ready_matching(Ready::WRITABLE);
            }
            if !guard.get_inner_mut().fill() {
                guard.clear_ready_matching(Ready::READABLE);
            }
        }
    }

    fn is_alive(&mut self) -> bool {
        self.0.get_mut().fill();
        !self.0.get_ref().is_closed()
    }
}

pub struct Pool {
    launcher: mpsc::UnboundedSender<OwnedFd>,
    /// Each with the `Host` that it was started with. One whose `Host` is out of date is not used again.
    idle: RefCell<Vec<(AsyncChannel, Arc<Host>)>>,
    crowded: Notify,
}

impl Pool {
    /// The future serves the launcher, and ends if that dies.
    pub fn new(mut launcher: AsyncChannel) -> (Self, impl Future<Output = ()>) {
        let (sender, mut sockets) = mpsc::unbounded_channel();
        let serving = async move {
            loop {
                tokio::select! {
                    Some(socket) = sockets.recv() => launcher.send(&(), Some(socket)),
                    _ = launcher.receive::<()>() => return,
                }
            }
        };
        (Self { launcher: sender, idle: RefCell::default(), crowded: Notify::new() }, serving)
    }

    pub fn take(&self, host: &Arc<Host>) -> io::Result<AsyncChannel> {
        while let Some((mut channel, known)) = self.idle.borrow_mut().pop() {
            if Arc::ptr_eq(&known, host) && channel.is_alive() {
                return Ok(channel);
            }
        }
        let (near, far) = UnixStream::pair()?;
        self.launcher.send(far.into()).map_err(io::Error::other)?;
        let mut channel = AsyncChannel::new(Channel::new(near))?;
        channel.send(&ToShepherd::Host(host.clone()), None);
        Ok(channel)
    }

    pub fn put_back(&self, channel: AsyncChannel, host: Arc<Host>) {
        let mut idle = self.idle.borrow_mut();
        idle.push((channel, host));
        if idle.len() > 1 {
            self.crowded.notify_one();
        }
    }

    /// An idle shepherd exits when its connection closes.
    pub async fn close_idle(&self) {
        loop {
            self.crowded.notified().await;
            tokio::time::sleep(IDLE_LIFE).await;
            self.idle.borrow_mut().truncate(1);
        }
    }
}
