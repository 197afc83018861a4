//! Advance reservations: making, changing and ending them.

use std::sync::Arc;

use super::lifecycle::stop_job;
use crate::model::edits::ReservationEdit;
use crate::model::trail::Subject;
use crate::model::{Caller, Failure, FailureKind, Hold, Job, Name, Outcome, Reservation, ReservationFlag, Timestamp};
use crate::scheduler::door::Scheduler;
use crate::scheduler::records::{Record, RecordKey};
use crate::scheduler::rules::prevailing_hold;

pub fn edit_reservation(scheduler: &mut Scheduler, caller: &Caller, edit: ReservationEdit) -> Result<Name, Failure> {
    let is_its_users = |name: &Name| {
        let reservation = scheduler.state.reservation(name);
        reservation.is_some_and(|it| it.has(ReservationFlag::UserDelete) && scheduler.state.is_for(it, caller))
    };
    if !scheduler.state.is_operator(caller) && !matches!(&edit, ReservationEdit::Delete(name) if is_its_users(name)) {
        return Err(Failure::invalid_user("only an operator may change reservations"));
    }
    let existing = |name: &Name| {
        let unknown = || FailureKind::BadReservation.because(format!("there is no reservation {name}"));
        scheduler.state.reservation(name).cloned().ok_or_else(unknown)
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
            let mut reservation = scheduler.state.shape_reservation(blank, settings, scheduler.now)?;
            let numbered = take_numbered_name(scheduler, &reservation);
            reservation.name = name.unwrap_or(numbered);
            reservation
        }
        ReservationEdit::Update(name, settings) => {
            let old = existing(&name)?;
            scheduler.state.shape_reservation(old.floated_to(scheduler.now).unwrap_or(old), settings, scheduler.now)?
        }
        ReservationEdit::Delete(name) => {
            let reservation = existing(&name)?;
            if let Some(job) = scheduler.state.jobs().find(|job| job.spec.reservation.as_ref() == Some(&name)) {
                return Err(FailureKind::ReservationBusy.because(format!("job {} runs in it or waits for it", job.id)));
            }
            close_reservation(scheduler, &reservation, None);
            return Ok(name);
        }
    };
    let name = reservation.name.clone();
    scheduler.reservations_used.remove(&name);
    store_reservation(scheduler, &name, Some(reservation));
    Ok(name)
}

/// Its first account, user or group, and the next number that gives a name which no reservation has.
fn take_numbered_name(scheduler: &mut Scheduler, reservation: &Reservation) -> Name {
    let first = reservation.accounts.iter().chain(&reservation.users).chain(&reservation.groups).next();
    let stem = first.map_or("", |each| each.trim_start_matches('-'));
    loop {
        let number = scheduler.count(|counters| counters.reservation += 1).reservation;
        let name = format!("{stem}_{number}");
        if scheduler.state.reservation(&name).is_none() {
            return name.into();
        }
    }
}

pub fn store_reservation(scheduler: &mut Scheduler, name: &Name, reservation: Option<Reservation>) {
    let old = scheduler.state.reservation(name).cloned();
    // That one occurrence follows another is no news.
    if scheduler.mandate.is_some() || old.as_ref().map(|it| &it.nodes) != reservation.as_ref().map(|it| &it.nodes) {
        scheduler.note_change(Subject::Reservation(name.clone()), old.as_ref(), reservation.as_ref());
    }
    match &reservation {
        Some(reservation) => scheduler.state.reservations.put(reservation.clone()),
        None => scheduler.state.reservations.remove(name),
    }
    let record = reservation.map(|reservation| Record::Reservation(Box::new(reservation)));
    scheduler.outbox.store(RecordKey::Reservation(name.clone()), record);
    scheduler.planner.invalidate();
}

/// Ends the jobs that run in an occurrence. Unless a `next` one follows, those that wait for it are held.
fn close_reservation(scheduler: &mut Scheduler, reservation: &Reservation, next: Option<Reservation>) {
    let inside = scheduler.state.jobs().filter(|job| job.spec.reservation.as_ref() == Some(&reservation.name));
    for mut job in inside.map(|job| Job::clone(job)).collect::<Vec<_>>() {
        let is_flexible = reservation.has(ReservationFlag::Flex);
        if !job.is_pending() {
            if !is_flexible {
                stop_job(scheduler, &job, Outcome::TimedOut, false);
            }
        } else if next.is_none() {
            if is_flexible || reservation.has(ReservationFlag::NoHoldJobsAfterEnd) {
                Arc::make_mut(&mut job.spec).reservation = None;
            } else {
                job.hold = prevailing_hold(&job, Some(Hold::ReservationDeleted));
            }
            scheduler.put(job);
        }
    }
    store_reservation(scheduler, &reservation.name, next);
}

pub fn roll_reservations(scheduler: &mut Scheduler) {
    let now = scheduler.now;
    for reservation in scheduler.state.reservations.clone().iter() {
        scheduler.planner.watch_reservation(reservation, now);
        if let Some(moved) = reservation.floated_to(now).filter(|moved| moved.end > now) {
            // Where it has got to follows from the clock, and need not be stored.
            scheduler.state.reservations.put(moved);
            scheduler.planner.invalidate();
        } else if reservation.end <= now || is_unused(scheduler, reservation) {
            close_reservation(scheduler, reservation, reservation.next_after(now.max(reservation.end)));
        }
    }
    let reservations = &scheduler.state.reservations;
    scheduler.reservations_used.retain(|name, _| reservations.named(name).is_some());
}

/// Whether one with `PURGE_COMP` has had no job for its time. The queue is searched only when that time is up.
fn is_unused(scheduler: &mut Scheduler, reservation: &Reservation) -> bool {
    let (Some(patience), now) = (reservation.purge_after, scheduler.now) else { return false };
    let used = scheduler.reservations_used.entry(reservation.name.clone()).or_insert(now);
    if reservation.start.max(*used) + patience > now {
        return false;
    }
    *used = now;
    scheduler.state.jobs().all(|job| job.spec.reservation.as_ref() != Some(&reservation.name))
}

pub fn next_purge(scheduler: &Scheduler) -> Option<Timestamp> {
    let due =
        |each: &Reservation| Some(each.start.max(*scheduler.reservations_used.get(&each.name)?) + each.purge_after?);
    scheduler.state.reservations.iter().filter_map(due).min()
}
