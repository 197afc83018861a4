//! Advance reservations: making, changing and ending them.

use std::sync::Arc;

use super::{Record, RecordKey, Scheduler};
use crate::model::edits::ReservationEdit;
use crate::model::{Caller, Failure, FailureKind, Hold, Job, Name, Outcome, Reservation, ReservationFlag, Timestamp};

impl Scheduler {
    /// Returns the reservation's name.
    pub fn edit_reservation(&mut self, caller: &Caller, edit: ReservationEdit) -> Result<Name, Failure> {
        if !self.state.is_operator(caller) {
            return Err(Failure::invalid_user("only an operator may change reservations"));
        }
        let existing = |name: &Name| {
            let unknown = || FailureKind::BadReservation.because(format!("there is no reservation {name}"));
            self.state.reservation(name).cloned().ok_or_else(unknown)
        };
        let reservation = match edit {
            ReservationEdit::Create(name, settings) => {
                if name.as_ref().is_some_and(|name| existing(name).is_ok()) {
                    return Err(Failure::other("Duplicate reservation name"));
                }
                let start = settings.start.ok_or_else(|| Failure::other("A start time must be given."))?;
                if settings.end.is_none() && settings.duration.is_none() {
                    return Err(Failure::other("An end time or duration must be given."));
                }
                let blank = Reservation { start, end: start, ..Reservation::default() };
                let mut reservation = self.state.shape_reservation(blank, settings, self.now)?;
                let number = self.count(|counters| counters.reservation += 1).reservation;
                let first = reservation.accounts.iter().chain(&reservation.users).chain(&reservation.groups).next();
                reservation.name = name.unwrap_or_else(|| {
                    format!("{}_{number}", first.map_or("", |each| each.trim_start_matches('-'))).into()
                });
                reservation
            }
            ReservationEdit::Update(name, settings) => {
                self.state.shape_reservation(existing(&name)?, settings, self.now)?
            }
            ReservationEdit::Delete(name) => {
                let reservation = existing(&name)?;
                if let Some(job) = self.state.jobs().find(|job| job.spec.reservation.as_ref() == Some(&name)) {
                    return Err(
                        FailureKind::ReservationBusy.because(format!("job {} runs in it or waits for it", job.id))
                    );
                }
                self.close(&reservation, None);
                return Ok(name);
            }
        };
        let name = reservation.name.clone();
        self.store_reservation(&name, Some(reservation));
        Ok(name)
    }

    fn store_reservation(&mut self, name: &Name, reservation: Option<Reservation>) {
        let all = Arc::make_mut(&mut self.state.reservations);
        let position = all.iter().position(|each| each.name == *name);
        all.splice(position.map_or(all.len()..all.len(), |position| position..position + 1), reservation.clone());
        let record = reservation.map(|reservation| Record::Reservation(Box::new(reservation)));
        self.changes.records.insert(RecordKey::Reservation(name.clone()), record);
        self.stale = true;
    }

    /// Ends the jobs that run in an occurrence. Unless a `next` one follows, those that wait for it are held.
    fn close(&mut self, reservation: &Reservation, next: Option<Reservation>) {
        let inside = self.state.jobs().filter(|job| job.spec.reservation.as_ref() == Some(&reservation.name));
        for mut job in inside.map(|job| Job::clone(job)).collect::<Vec<_>>() {
            match job.is_pending() {
                false => self.stop(&job, Outcome::TimedOut, false),
                true if next.is_some() => {}
                true => {
                    match reservation.has(ReservationFlag::NoHoldJobsAfterEnd) {
                        true => Arc::make_mut(&mut job.spec).reservation = None,
                        false => job.hold = Some(Hold::ReservationDeleted),
                    }
                    self.put(job);
                }
            }
        }
        self.store_reservation(&reservation.name, next);
    }

    pub(super) fn next_reservation_change(&self) -> Option<Timestamp> {
        self.state.reservations.iter().map(|each| if each.start > self.now { each.start } else { each.end }).min()
    }

    pub(super) fn roll_reservations(&mut self) {
        let (now, laid) = (self.now, self.board.as_ref().map_or(self.now, |board| board.laid));
        for reservation in self.state.reservations.clone().iter() {
            self.stale |= laid < reservation.start && reservation.start <= now;
            if reservation.end <= now {
                let shift = reservation.period().map(|period| ((now - reservation.end) / period + 1) * period);
                let next = shift.map(|shift| Reservation {
                    start: reservation.start + shift,
                    end: reservation.end + shift,
                    ..reservation.clone()
                });
                self.close(reservation, next);
            }
        }
    }
}
