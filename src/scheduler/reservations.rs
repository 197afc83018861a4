//! All the advance reservations, and when each applies.

use std::ops::Deref;
use std::sync::Arc;

use crate::model::{Name, Reservation, Timestamp};
use crate::scheduler::timeline::Span;

/// A clone is a snapshot.
#[derive(Clone, Default)]
pub struct Reservations(Arc<Vec<Reservation>>);

impl Deref for Reservations {
    type Target = [Reservation];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// A reservation that is in some job's way. It cannot be printed: `State::name_for` gives its name to those who may know.
#[derive(Clone, Debug)]
pub struct OthersReservation(Name);

impl From<&Reservation> for OthersReservation {
    fn from(reservation: &Reservation) -> Self {
        Self(reservation.name.clone())
    }
}

impl Reservations {
    pub fn find(&self, reservation: &OthersReservation) -> Option<&Reservation> {
        self.named(&reservation.0)
    }

    pub fn named(&self, name: &str) -> Option<&Reservation> {
        self.iter().find(|reservation| reservation.name == name)
    }

    /// The next moment at which one begins or ends.
    pub fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        self.iter().map(|each| if each.start > now { each.start } else { each.end }).min()
    }

    /// Adds it, or replaces the one of its name.
    pub(in crate::scheduler) fn put(&mut self, reservation: Reservation) {
        let all = Arc::make_mut(&mut self.0);
        match all.iter_mut().find(|each| each.name == reservation.name) {
            Some(old) => *old = reservation,
            None => all.push(reservation),
        }
    }

    pub(in crate::scheduler) fn remove(&mut self, name: &str) {
        Arc::make_mut(&mut self.0).retain(|each| each.name != name);
    }
}

/// For a repeating reservation that has ended, the first occurrence that ends after `now`.
pub fn next_occurrence(ended: &Reservation, now: Timestamp) -> Option<Reservation> {
    let period = ended.period()?;
    let shift = ((now - ended.end) / period + 1) * period;
    Some(Reservation { start: ended.start + shift, end: ended.end + shift, ..ended.clone() })
}

/// How many occurrences of a repeating reservation are planned around.
const OCCURRENCES: i64 = 32;

pub fn reservation_spans(reservation: &Reservation, now: Timestamp) -> impl Iterator<Item = Span> + use<> {
    let (start, end) = (reservation.start, reservation.end);
    let (period, count) = reservation.period().map_or((0, 1), |period| (period, OCCURRENCES));
    let spans = (0..count).map(move |index| Span { start: start + index * period, end: end + index * period });
    spans.filter(move |span| span.end > now)
}
