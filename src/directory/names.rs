//! From users' names to their ids.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::unistd::User;
use tokio::sync::Semaphore;

use crate::model::Name;

const FRESH_FOR: Duration = Duration::from_secs(60);
/// How long the directory is waited for when there is an earlier answer to go by.
const SHORT_PATIENCE: Duration = Duration::from_secs(1);
/// A directory that hangs keeps no more threads than this.
const AT_ONCE: usize = 4;

/// A uid, and the gid of the primary group.
type Ids = (u32, u32);

pub struct Names {
    known: Mutex<BTreeMap<Name, (Ids, Instant)>>,
    threads: Arc<Semaphore>,
}

impl Default for Names {
    fn default() -> Self {
        Self { known: Mutex::default(), threads: Arc::new(Semaphore::new(AT_ONCE)) }
    }
}

impl Names {
    /// `None` if there is no such user. While the directory does not answer, its last answer stands.
    pub async fn get(&self, name: &Name, patience: Duration) -> io::Result<Option<Ids>> {
        let last = self.known().get(name).copied();
        if let Some((ids, _)) = last.filter(|(_, at)| at.elapsed() < FRESH_FOR) {
            return Ok(Some(ids));
        }
        let patience = if last.is_some() { SHORT_PATIENCE } else { patience };
        let answer = tokio::time::timeout(patience, self.ask(name.clone())).await.map_err(io::Error::from).flatten();
        let found = answer.or_else(|outage| last.map(|(ids, _)| Some(ids)).ok_or(outage))?;
        match found {
            Some(ids) => self.known().insert(name.clone(), (ids, Instant::now())),
            None => self.known().remove(name),
        };
        Ok(found)
    }

    pub fn forget(&self) {
        self.known().clear();
    }

    async fn ask(&self, name: Name) -> io::Result<Option<Ids>> {
        let turn = self.threads.clone().acquire_owned().await;
        let look_up = move || {
            let _turn = turn;
            let user = match (User::from_name(&name)?, name.parse::<u32>()) {
                (None, Ok(uid)) => User::from_uid(uid.into())?,
                (user, _) => user,
            };
            Ok(user.map(|user| (user.uid.as_raw(), user.gid.as_raw())))
        };
        tokio::task::spawn_blocking(look_up).await?
    }

    fn known(&self) -> MutexGuard<'_, BTreeMap<Name, (Ids, Instant)>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
