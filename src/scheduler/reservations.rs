//! All the advance reservations, and when each applies.

use std::ops::Deref;
use std::sync::Arc;

use crate::model::{Name, Reservation, Timestamp};
use crate::scheduler::timeline::Span;

/// A clone is a snapshot.
#[derive(Clone, Debug, Default)]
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
    /// Whether nothing has been written to either since one was cloned from the other.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn find(&self, reservation: &OthersReservation) -> Option<&Reservation> {
        self.named(&reservation.0)
    }

    pub fn named(&self, name: &str) -> Option<&Reservation> {
        self.iter().find(|reservation| reservation.name == name)
    }

    /// The next moment at which one begins or ends.
    pub fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        let change = |each: &Reservation| match each.float {
            Some(float) => float.length.is_none().then_some(each.end),
            None => Some(if each.start > now { each.start } else { each.end }),
        };
        self.iter().filter_map(change).min()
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

/// How many occurrences of a repeating reservation are planned around.
const OCCURRENCES: usize = 32;

pub fn reservation_spans(reservation: &Reservation, now: Timestamp) -> impl Iterator<Item = Span> + Clone + use<> {
    let spans = reservation.occurrences(now).take(OCCURRENCES).map(|(start, end)| Span { start, end });
    spans.collect::<smallvec::SmallVec<[Span; 1]>>().into_iter()
}
