//! Each user's share of the controller.

use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use tokio::sync::Semaphore;

use super::locks::lock;
use crate::model::{Failure, FailureKind};
use crate::protocol::frame::MAX_FRAME;

const CONNECTIONS_PER_USER: usize = 4096;
/// A user with more connections than this has their requests taken up in turn.
const CROWD: usize = 64;
const CHANGES_PER_USER: usize = 256;
const LISTINGS_PER_USER: usize = 32;

/// What one user may have under way at once. The rest of their requests wait, and nobody else's do.
pub struct Allowance {
    pub connections: Arc<Semaphore>,
    /// Queries that take a thread.
    pub queries: Semaphore,
    /// Events in the loop's inbox.
    pub changes: Semaphore,
    /// Answers in parts, each of which holds a snapshot and a frame for as long as its reader takes.
    pub listings: Semaphore,
    /// The bytes of large requests, from their headers until they are answered.
    pub uploads: Semaphore,
    /// The memory that their lists take once decoded.
    pub decoded: Semaphore,
    turn: Semaphore,
    /// Calls of `job_submit.lua`, so that one user's that hang leave workers for the others.
    pub scripts: Semaphore,
}

impl Allowance {
    /// One thread serves all connections, in the order in which they are ready. A crowd of them waits here instead, so
    /// that one request of its user's at a time is ahead of anyone else's.
    pub async fn take_turn(&self) {
        if CONNECTIONS_PER_USER - self.connections.available_permits() > CROWD {
            let _turn = self.turn.acquire().await;
            tokio::task::yield_now().await;
        }
    }
}

#[derive(Default)]
pub struct Users {
    allowances: Mutex<HashMap<u32, Arc<Allowance>>>,
}

impl Users {
    pub fn allowance(&self, uid: u32) -> Arc<Allowance> {
        let fresh = || Allowance {
            connections: Arc::new(Semaphore::new(CONNECTIONS_PER_USER)),
            queries: Semaphore::new(1),
            changes: Semaphore::new(CHANGES_PER_USER),
            listings: Semaphore::new(LISTINGS_PER_USER),
            uploads: Semaphore::new(MAX_FRAME),
            decoded: Semaphore::new(MAX_FRAME),
            turn: Semaphore::new(1),
            scripts: Semaphore::new(2),
        };
        lock(&self.allowances).entry(uid).or_insert_with(|| Arc::new(fresh())).clone()
    }
}

pub fn too_many() -> Failure {
    FailureKind::QueueFull.because(format!("one user may have {CONNECTIONS_PER_USER} commands connected at a time"))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[tokio::test]
    async fn a_crowd_of_connections_gets_about_as_many_turns_as_one() {
        let (allowance, served) = (Users::default().allowance(1), Arc::new(AtomicU32::new(0)));
        let _connections = allowance.connections.try_acquire_many(1000).unwrap();
        for (allowance, served) in std::iter::repeat_n((allowance.clone(), served.clone()), 1000) {
            tokio::spawn(async move {
                allowance.take_turn().await;
                served.fetch_add(1, Ordering::Relaxed);
            });
        }
        let bystander = tokio::spawn(async move {
            for _ in 0..10 {
                tokio::task::yield_now().await;
            }
            served.load(Ordering::Relaxed)
        });
        assert!((1..50).contains(&bystander.await.unwrap()));
    }
}
