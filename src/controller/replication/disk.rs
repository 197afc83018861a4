//! The thread that makes all of Raft's writes, in order, so that a slow disk holds up no heartbeat.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock, mpsc};

use tokio::sync::oneshot;

use super::types::failed;
use crate::store::{Store, StoreError};

type Job = Box<dyn FnOnce(&Store, &OnceLock<String>) + Send>;

#[derive(Clone)]
pub struct Disk {
    pub store: Arc<Store>,
    jobs: mpsc::Sender<Job>,
    /// The first failure. Nothing is written after it, or the log could have a hole.
    failure: Arc<OnceLock<String>>,
}

impl Disk {
    /// The thread ends with the last clone.
    pub fn start(store: Arc<Store>) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let disk = Self { store, jobs, failure: Arc::default() };
        let (store, failure) = (disk.store.clone(), disk.failure.clone());
        let work = move || queue.into_iter().for_each(|job| job(&store, &failure));
        std::thread::Builder::new().name("replica-disk".into()).spawn(work)?;
        Ok(disk)
    }

    pub fn queue<T>(
        &self,
        work: impl FnOnce(&Store) -> Result<T, StoreError> + Send + 'static,
        done: impl FnOnce(io::Result<T>) + Send + 'static,
    ) {
        let job = move |store: &Store, failure: &OnceLock<String>| {
            let result = match failure.get() {
                Some(earlier) => Err(earlier.clone()),
                // redb may panic on a damaged page.
                None => catch_unwind(AssertUnwindSafe(|| work(store).map_err(|error| error.to_string())))
                    .unwrap_or_else(|_| Err("the store is damaged".into())),
            };
            done(result.map_err(|cause| failed(failure.get_or_init(|| cause))));
        };
        self.jobs.send(Box::new(job)).ok();
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T, StoreError> + Send + 'static,
    ) -> io::Result<T> {
        let (done, result) = oneshot::channel();
        self.queue(work, |outcome| drop(done.send(outcome)));
        result.await.map_err(failed)?
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.get().cloned()
    }

    /// Waits for what is queued, syncs it, and refuses whatever comes later.
    pub async fn close(&self) {
        self.run(|store| store.seal().and(Err::<(), _>(StoreError::Closed))).await.ok();
    }
}
