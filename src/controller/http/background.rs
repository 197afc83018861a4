//! Answers that may take longer than a page may: each is worked out on a thread, and kept for those who ask next.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::controller::shared::lock;

/// How long a page waits for an answer before it does without.
const PATIENCE: Duration = Duration::from_millis(15);
/// After each piece of work the thread rests so many times as long, so viewers cannot keep a core busy.
const REST: u32 = 9;
/// An answer is still shown, while the next is worked out, until it is so many times as old as it should be.
const STALE: u32 = 20;

pub struct Background<K, V> {
    fresh_for: Duration,
    shared: Arc<(Mutex<Work<K, V>>, Condvar)>,
}

struct Work<K, V> {
    /// Each with the time until which it is fresh, and that until which it is of use.
    done: BTreeMap<K, (Instant, Instant, Arc<V>)>,
    at_work_on: Option<K>,
    rests_until: Instant,
}

impl<K: Ord + Clone + Send + 'static, V: Send + Sync + 'static> Background<K, V> {
    pub fn new(fresh_for: Duration) -> Self {
        let work = Work { done: BTreeMap::new(), at_work_on: None, rests_until: Instant::now() };
        Self { fresh_for, shared: Arc::new((Mutex::new(work), Condvar::new())) }
    }

    /// `None` if there is no answer yet.
    pub fn get(&self, key: K, make: impl FnOnce() -> V + Send + 'static) -> Option<Arc<V>> {
        let (mut work, now) = (lock(&self.shared.0), Instant::now());
        work.done.retain(|_, (_, of_use_until, _)| now < *of_use_until);
        let is_fresh = work.done.get(&key).is_some_and(|(fresh_until, ..)| now < *fresh_until);
        if !is_fresh && work.at_work_on.is_none() && now >= work.rests_until {
            work.at_work_on = self.start(key.clone(), make).then(|| key.clone());
            let waited = self.shared.1.wait_timeout_while(work, PATIENCE, |work| work.at_work_on.is_some());
            work = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        work.done.get(&key).map(|(.., answer)| answer.clone())
    }

    fn start(&self, key: K, make: impl FnOnce() -> V + Send + 'static) -> bool {
        let (shared, fresh_for) = (self.shared.clone(), self.fresh_for);
        let job = move || {
            let begun = Instant::now();
            let answer = catch_unwind(AssertUnwindSafe(make));
            let (mut work, now, rest) = (lock(&shared.0), Instant::now(), begun.elapsed() * REST);
            let of_use_until = now + (fresh_for * STALE).max(rest * 3);
            work.done.extend(answer.ok().map(|answer| (key, (now + fresh_for, of_use_until, Arc::new(answer)))));
            (work.at_work_on, work.rests_until) = (None, now + rest);
            shared.1.notify_all();
        };
        std::thread::Builder::new().name("page".into()).spawn(job).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_answer_holds_nobody_up_and_is_worked_out_once() {
        let background = Background::new(Duration::from_secs(3600));
        let (finish, gate) = std::sync::mpsc::channel();
        assert_eq!(background.get(1, move || gate.recv().unwrap()), None);
        assert_eq!(background.get(1, || "second"), None);
        finish.send("first").unwrap();
        let answer = std::iter::repeat_with(|| background.get(1, || "third")).flatten().next();
        assert_eq!(answer.as_deref(), Some(&"first"));
    }
}
