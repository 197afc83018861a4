//! Turns for hooks. A large array must not start thousands of programs at once, nor one user's hung ones stop another's.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Semaphore;

use super::shared::lock;

/// For each user, and among all that have just begun.
const AT_ONCE: usize = 64;
/// A hook that takes longer goes on, and keeps only its own user waiting.
const LONGEST_TURN: Duration = Duration::from_secs(5);

pub struct Turns {
    shared: Semaphore,
    by_user: Mutex<BTreeMap<u32, Arc<Semaphore>>>,
}

impl Turns {
    pub const fn new() -> Self {
        Self { shared: Semaphore::const_new(AT_ONCE), by_user: Mutex::new(BTreeMap::new()) }
    }

    pub async fn take<T>(&self, uid: u32, hook: impl Future<Output = T>) -> T {
        let own = lock(&self.by_user).entry(uid).or_insert_with(|| Arc::new(Semaphore::new(AT_ONCE))).clone();
        let (_own_turn, shared_turn) = (own.acquire().await, self.shared.acquire().await);
        let mut hook = std::pin::pin!(hook);
        let prompt = tokio::time::timeout(LONGEST_TURN, &mut hook).await;
        drop(shared_turn);
        match prompt {
            Ok(result) => result,
            Err(_) => hook.await,
        }
    }
}
