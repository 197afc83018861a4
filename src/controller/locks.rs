//! Taking a lock.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Only counters and caches are behind locks, and they are of use even if a panic has left them half-changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
