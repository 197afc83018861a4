//! Forecasts of the whole queue. One is made at a time, on the thread of a query, and shared among all who wait for it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use arc_swap::ArcSwap;

use super::locks::lock;
use crate::engine::Snapshot;
use crate::scheduler::Forecast;

#[derive(Default)]
pub struct Forecasts {
    last: Mutex<Option<Made>>,
    /// How many wait for the lock.
    waiting: AtomicUsize,
}

#[derive(Clone)]
struct Made {
    begun: Instant,
    snapshot: Arc<Snapshot>,
    forecast: Arc<Forecast>,
}

impl Forecasts {
    /// A forecast that was begun no sooner than this call, with the snapshot that it was made from.
    pub fn get(&self, latest: &ArcSwap<Snapshot>) -> (Arc<Snapshot>, Arc<Forecast>) {
        let asked = Instant::now();
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let mut last = lock(&self.last);
        self.waiting.fetch_sub(1, Ordering::Relaxed);
        let made = last.take().filter(|made| made.begun >= asked).unwrap_or_else(|| {
            let (begun, snapshot) = (Instant::now(), latest.load_full());
            let forecast = snapshot.state.forecast(snapshot.counters, SystemTime::now().into());
            Made { begun, snapshot, forecast: Arc::new(forecast) }
        });
        // Kept for longer, it would hold on to the memory of jobs that are long gone.
        *last = (self.waiting.load(Ordering::Relaxed) > 0).then(|| made.clone());
        (made.snapshot, made.forecast)
    }
}
