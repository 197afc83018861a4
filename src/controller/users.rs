//! Who callers are, and each one's share of the controller.

use std::ffi::CString;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nix::unistd::{self, Gid, Uid};
use tokio::sync::Semaphore;

use super::shared::lock;
use crate::model::{Caller, Name, User};
use crate::protocol::frame::MAX_FRAME;

/// Asking a directory server can take long, so its answers are kept this long.
const NAME_LIFE: Duration = Duration::from_secs(60);

pub const CONNECTIONS_PER_USER: usize = 4096;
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

type LookedUp = (Instant, Arc<Caller>);

#[derive(Default)]
pub struct Users {
    names: Mutex<HashMap<(u32, u32), LookedUp>>,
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
        };
        lock(&self.allowances).entry(uid).or_insert_with(|| Arc::new(fresh())).clone()
    }

    pub async fn caller(&self, uid: u32, gid: u32) -> Arc<Caller> {
        let known = || {
            lock(&self.names)
                .get(&(uid, gid))
                .filter(|(at, _)| at.elapsed() < NAME_LIFE)
                .map(|(_, caller)| caller.clone())
        };
        if let Some(caller) = known() {
            return caller;
        }
        let allowance = self.allowance(uid);
        let _turn = allowance.queries.acquire().await;
        if let Some(caller) = known() {
            return caller;
        }
        let found = tokio::task::spawn_blocking(move || look_up(uid, gid)).await;
        let caller = Arc::new(found.unwrap_or_else(|_| nameless(uid, gid)));
        lock(&self.names).insert((uid, gid), (Instant::now(), caller.clone()));
        caller
    }

    pub fn forget_names(&self) {
        lock(&self.names).clear();
    }
}

/// The caller behind a signal to the controller.
pub fn root() -> Arc<Caller> {
    Arc::new(Caller { user: User { uid: 0, gid: 0, name: "root".into(), group: "root".into() }, groups: Vec::new() })
}

/// A name that the system knows, or a uid. Blocks.
pub fn exists(name: &str) -> bool {
    name.parse::<u32>().is_ok() || unistd::User::from_name(name).is_ok_and(|found| found.is_some())
}

fn nameless(uid: u32, gid: u32) -> Caller {
    Caller { user: User { uid, gid, name: uid.to_string().into(), group: gid.to_string().into() }, groups: Vec::new() }
}

fn look_up(uid: u32, gid: u32) -> Caller {
    let group_name = |gid: Gid| Some(Name::from(unistd::Group::from_gid(gid).ok()??.name));
    let mut caller = nameless(uid, gid);
    caller.user.group = group_name(Gid::from_raw(gid)).unwrap_or(caller.user.group);
    if let Ok(Some(account)) = unistd::User::from_uid(Uid::from_raw(uid)) {
        let groups =
            CString::new(account.name.as_str()).ok().and_then(|name| unistd::getgrouplist(&name, account.gid).ok());
        caller.groups = groups.into_iter().flatten().filter_map(group_name).collect();
        caller.user.name = account.name.into();
    }
    caller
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
