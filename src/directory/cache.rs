//! The last good answer for each id. A directory that is down may well say "no such user", so neither that nor a
//! failure replaces an answer, and neither is kept.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// How long a change to a user may go unnoticed.
const LIFE: Duration = Duration::from_secs(60);
/// Each has a thread of its own, since a look-up cannot be interrupted and must not hold up other work.
const MOST_LOOK_UPS: usize = 1024;

/// Why the directory has said neither yes nor no.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Outage(String);

type Answer<V> = Result<Option<Arc<V>>, Outage>;
/// It is given the last good answer, and may block.
type LookUp<V> = dyn Fn(u32, Option<&V>) -> io::Result<Option<V>> + Send + Sync;

pub struct Cache<V> {
    look_up: Arc<LookUp<V>>,
    entries: Arc<Mutex<Entries<V>>>,
}

struct Entries<V> {
    /// With the time until which each needs no new look-up.
    known: HashMap<u32, (Arc<V>, Instant)>,
    asked: HashMap<u32, Question<V>>,
    changes: watch::Sender<()>,
}

struct Question<V> {
    since: Instant,
    answer: watch::Receiver<Option<Answer<V>>>,
}

impl<V: PartialEq + Send + Sync + 'static> Cache<V> {
    pub fn new(look_up: impl Fn(u32, Option<&V>) -> io::Result<Option<V>> + Send + Sync + 'static) -> Self {
        let entries = Entries { known: HashMap::default(), asked: HashMap::default(), changes: watch::Sender::new(()) };
        Self { look_up: Arc::new(look_up), entries: Arc::new(Mutex::new(entries)) }
    }

    /// A new answer if one is due and comes in time, or else the last good one.
    ///
    /// `patience` counts from when the directory was asked, so a look-up that hangs delays only its first callers.
    pub async fn get(&self, id: u32, patience: Duration) -> Answer<V> {
        let question = {
            let mut entries = lock(&self.entries);
            if let Some((value, _)) = entries.known.get(&id).filter(|(_, until)| Instant::now() < *until) {
                return Ok(Some(value.clone()));
            }
            self.ask(&mut entries, id).map(|question| (question.since + patience, question.answer.clone()))
        };
        let answer = match question {
            Ok((deadline, mut answer)) => match timeout_at(deadline, answer.wait_for(Option::is_some)).await {
                Ok(Ok(answer)) => answer.clone().unwrap_or(Ok(None)),
                _ => Err(Outage(format!("no answer in {} seconds", patience.as_secs_f32()))),
            },
            Err(outage) => Err(outage),
        };
        self.last(id).map_or(answer, |value| Ok(Some(value)))
    }

    /// However old it is.
    pub fn last(&self, id: u32) -> Option<Arc<V>> {
        lock(&self.entries).known.get(&id).map(|(value, _)| value.clone())
    }

    pub fn all(&self) -> Vec<(u32, Arc<V>)> {
        lock(&self.entries).known.iter().map(|(id, (value, _))| (*id, value.clone())).collect()
    }

    /// Takes answers from an earlier run, for use until the directory gives new ones.
    pub fn restore(&self, answers: Vec<(u32, Arc<V>)>) {
        lock(&self.entries).known.extend(answers.into_iter().map(|(id, value)| (id, (value, Instant::now()))));
    }

    /// Makes a new look-up due for every id.
    pub fn expire(&self) {
        let now = Instant::now();
        for (_, until) in lock(&self.entries).known.values_mut() {
            *until = now;
        }
    }

    /// Wakes when an answer is new or differs from the last.
    pub fn changes(&self) -> watch::Receiver<()> {
        lock(&self.entries).changes.subscribe()
    }

    fn ask<'a>(&self, entries: &'a mut Entries<V>, id: u32) -> Result<&'a Question<V>, Outage> {
        if !entries.asked.contains_key(&id) {
            if entries.asked.len() >= MOST_LOOK_UPS {
                return Err(Outage(format!("{MOST_LOOK_UPS} other look-ups have had no answer")));
            }
            let (look_up, shared, (tell, answer)) = (self.look_up.clone(), self.entries.clone(), watch::channel(None));
            let last = entries.known.get(&id).map(|(value, _)| value.clone());
            let thread = std::thread::Builder::new().name("look-up".into()).spawn(move || {
                let found = look_up(id, last.as_deref()).map(|found| found.map(Arc::new));
                let answer = found.map_err(|error| Outage(error.to_string()));
                lock(&shared).settle(id, &answer);
                tell.send_replace(Some(answer));
            });
            thread.map_err(|error| Outage(format!("cannot start a thread: {error}")))?;
            entries.asked.insert(id, Question { since: Instant::now(), answer });
        }
        Ok(&entries.asked[&id])
    }
}

impl<V: PartialEq> Entries<V> {
    fn settle(&mut self, id: u32, answer: &Answer<V>) {
        self.asked.remove(&id);
        if let Ok(Some(value)) = answer {
            let before = self.known.insert(id, (value.clone(), Instant::now() + LIFE));
            if before.is_none_or(|(before, _)| before != *value) {
                self.changes.send_replace(());
            }
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Sender, channel};

    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    /// Each look-up of an id above 0 takes the next answer, and hangs until there is one.
    fn scripted() -> (Cache<&'static str>, Sender<io::Result<Option<&'static str>>>) {
        let (answers, next) = channel();
        let next = Mutex::new(next);
        let look_up = move |id, _: Option<&_>| match id {
            0 => Ok(Some("root")),
            _ => lock(&next).recv().unwrap_or(Ok(None)),
        };
        (Cache::new(look_up), answers)
    }

    fn found(name: &'static str) -> Answer<&'static str> {
        Ok(Some(Arc::new(name)))
    }

    #[tokio::test]
    async fn a_miss_or_a_failure_is_not_kept_and_replaces_no_answer() {
        let (cache, answers) = scripted();
        let down = || Err(io::Error::other("down"));
        for (answer, expected) in [
            (Ok(None), Ok(None)),
            (down(), Err(Outage("down".into()))),
            (Ok(Some("ann")), found("ann")),
            (Ok(None), found("ann")),
            (down(), found("ann")),
            (Ok(Some("anne")), found("anne")),
        ] {
            answers.send(answer).unwrap();
            assert_eq!(cache.get(1, LONG).await, expected);
            if expected == found("ann") {
                cache.expire();
            }
        }
        answers.send(Ok(Some("too soon"))).unwrap();
        assert_eq!(cache.get(1, LONG).await, found("anne"));
    }

    #[tokio::test]
    async fn look_ups_that_hang_delay_nobody_else_and_their_answers_count_when_they_come() {
        let (cache, answers) = scripted();
        cache.restore(vec![(1, Arc::new("ann"))]);
        assert_eq!(cache.get(1, Duration::ZERO).await, found("ann"));
        answers.send(Ok(Some("anne"))).unwrap();
        assert_eq!(cache.get(1, LONG).await, found("anne"));

        for id in (2..100).chain(2..100) {
            assert_eq!(cache.get(id, Duration::ZERO).await, Err(Outage("no answer in 0 seconds".into())));
        }
        assert_eq!(lock(&cache.entries).asked.len(), 98);
        assert_eq!(cache.get(0, LONG).await, found("root"));
    }
}
