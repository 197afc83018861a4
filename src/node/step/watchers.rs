//! The `sattach` commands that have joined a step.

use nix::poll::PollFd;

use crate::model::Bytes;
use crate::protocol::channel::{Channel, Ready};
use crate::protocol::step::{ToWatcher, WatcherInput};

const MOST_WATCHERS: usize = 32;
/// One that falls so far behind is dropped, as the tasks must not wait for it.
const MOST_UNSENT: usize = 16 << 20;

#[derive(Default)]
pub struct Watchers(Vec<Channel>);

impl Watchers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, mut channel: Channel, running: Vec<u32>) {
        if self.0.len() < MOST_WATCHERS {
            channel.send(&ToWatcher::Running(running));
            self.0.push(channel);
        }
    }

    pub fn has_unsent(&self) -> bool {
        self.0.iter().any(Channel::has_unsent)
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.0.iter().map(Channel::poll_fd)
    }

    pub fn tell(&mut self, message: &ToWatcher) {
        self.0.iter_mut().for_each(|channel| channel.send(message));
        self.0.retain(|channel| channel.unsent_bytes() <= MOST_UNSENT);
    }

    /// Returns what has been typed at them, and for which rank if not for all.
    pub fn listen(&mut self, ready: &Ready) -> Vec<(Option<u32>, Bytes)> {
        let mut typed = Vec::new();
        for channel in &mut self.0 {
            channel.exchange(ready);
            typed.extend(std::iter::from_fn(|| channel.take()).map(|WatcherInput { rank, bytes }| (rank, bytes)));
        }
        self.0.retain(|channel| !channel.is_closed());
        typed
    }
}
