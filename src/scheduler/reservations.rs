//! Advance reservations: making, changing and ending them.

use std::sync::Arc;

use super::planner::reservation_spans;
use super::timeline::Span;
use super::topology::{CPU, WHOLE_CPU};
use super::{Record, RecordKey, Scheduler, State};
use crate::model::edits::{ListEdit, ReservationEdit, ReservationSettings};
use crate::model::{
    Caller, Failure, FailureKind, Hold, Job, Name, Outcome, Reservation, ReservationFlag, ReservedNode, Seconds,
    Timestamp,
};

/// What Slurm takes an unlimited duration for.
const YEAR: Seconds = 365 * 24 * 3600;

impl Scheduler {
    /// Returns the reservation's name.
    pub fn edit_reservation(&mut self, caller: &Caller, edit: ReservationEdit) -> Result<Name, Failure> {
        if !self.state.is_operator(caller) {
            return Err(
                FailureKind::Other("Invalid user id".into()).because("only an operator may change reservations")
            );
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
                if let Some(job) = self.state.active_jobs().find(|job| job.spec.reservation.as_ref() == Some(&name)) {
                    return Err(FailureKind::ReservationBusy.because(format!("job {} runs in it", job.id)));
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

impl State {
    /// Whether a job is among those that a reservation is for.
    pub(super) fn admits_to(&self, reservation: &Reservation, job: &Job, groups: &[Name]) -> bool {
        let is_user = |name: &str| name == job.owner.name || name.parse() == Ok(job.owner.uid);
        let in_account = |name: &str| {
            job.terms.account.as_ref().is_some_and(|own| own == name || self.accounting.is_within(own, name))
        };
        let in_group = |name: &str| name == job.owner.group || groups.iter().any(|group| group == name);
        let passes = |list: &[Name], matches: &dyn Fn(&str) -> bool| {
            let mut let_in = list.iter().filter(|name| !name.starts_with('-')).peekable();
            !list.iter().filter_map(|name| name.strip_prefix('-')).any(matches)
                && (let_in.peek().is_none() || let_in.any(|name| matches(name)))
        };
        passes(&reservation.users, &is_user)
            && passes(&reservation.accounts, &in_account)
            && passes(&reservation.groups, &in_group)
    }

    /// Applies the settings, and checks the result against other reservations and running jobs.
    fn shape_reservation(
        &self,
        old: Reservation,
        settings: ReservationSettings,
        now: Timestamp,
    ) -> Result<Reservation, Failure> {
        let mut new = old.clone();
        new.start = settings.start.map_or(old.start, |start| start.max(now));
        let duration = settings.duration.map_or(old.end - old.start, |duration| duration.seconds().unwrap_or(YEAR));
        new.end = settings.end.unwrap_or(new.start + duration) + settings.duration_by.unwrap_or(0);
        for (edit, list) in [
            (&settings.users, &mut new.users),
            (&settings.accounts, &mut new.accounts),
            (&settings.groups, &mut new.groups),
        ] {
            edit.iter().for_each(|edit| edit.apply(list));
        }
        settings.flags.iter().for_each(|edit| edit.apply(&mut new.flags));
        new.licenses = settings.licenses.clone().unwrap_or(new.licenses);
        new.partition = settings.partition.clone().or(new.partition);
        new.features = settings.features.as_ref().map(|constraint| constraint.text.clone()).or(new.features);
        new.comment = settings.comment.clone().or(new.comment);

        if new.end <= new.start || new.period().is_some_and(|period| new.end - new.start > period) {
            return Err(FailureKind::Other("Invalid time specified".into())
                .because("it has to end after it starts, and before it repeats"));
        }
        if new.users.is_empty() && new.accounts.is_empty() && new.groups.is_empty() {
            return Err(Failure::other("Either Users/Groups and/or Accounts must be specified."));
        }
        let enforced = new.accounts.iter().filter(|_| self.config.accounting.enforce_associations);
        if let Some(account) =
            enforced.into_iter().find(|name| !self.accounting.has_account(name.trim_start_matches('-')))
        {
            return Err(FailureKind::BadAccount.because(format!("there is no account {account}")));
        }
        self.choose_reserved_nodes(&mut new, &settings, now)?;
        self.check_reserved_licenses(&new, now)?;
        let is_same_place =
            |each: &&ReservedNode| (new.start, new.end) == (old.start, old.end) && old.nodes.contains(each);
        for reserved in new.nodes.iter().filter(|each| !is_same_place(each)) {
            let Some(node) = self.topology.find(&reserved.node) else { continue };
            let was_ours = old.nodes.contains(reserved);
            let wanted = reserved.cpus.unwrap_or(self.topology.nodes[node].cpu_count());
            let (unreserved, idle) = self.reservable(&new, node, now);
            if unreserved < wanted {
                return Err(FailureKind::ReservationOverlap
                    .because(format!("{} is reserved then; Flags=OVERLAP allows that", reserved.node)));
            }
            if idle < wanted && !(was_ours && old.is_active(now)) {
                return Err(FailureKind::Busy
                    .because(format!("jobs may still run on {} then; Flags=IGNORE_JOBS allows that", reserved.node)));
            }
        }
        new.flags.sort_unstable();
        Ok(new)
    }

    fn choose_reserved_nodes(
        &self,
        new: &mut Reservation,
        settings: &ReservationSettings,
        now: Timestamp,
    ) -> Result<(), Failure> {
        let partition = match &new.partition {
            Some(name) => Some(self.partition_index(name).ok_or(FailureKind::NoSuchPartition)?),
            None => None,
        };
        let pool = |partition: Option<usize>| {
            partition.map_or_else(|| (0..self.nodes.len()).collect(), |each| self.topology.partitions[each].clone())
        };
        let mut nodes: Vec<_> = new.nodes.iter().filter_map(|each| self.topology.find(&each.node)).collect();
        match &settings.nodes {
            Some(ListEdit::Set(names)) if matches!(&names[..], [all] if all.eq_ignore_ascii_case("all")) => {
                nodes = pool(partition);
                ListEdit::Add(vec![ReservationFlag::SpecNodes, ReservationFlag::AllNodes]).apply(&mut new.flags);
            }
            Some(edit) => {
                let mut names = self.topology.names(nodes);
                edit.apply(&mut names);
                let find = |name: &Name| {
                    self.topology
                        .find(name)
                        .ok_or_else(|| FailureKind::NoSuchNode.because(format!("there is no node {name}")))
                };
                nodes = names.iter().map(find).collect::<Result<_, _>>()?;
                ListEdit::Add(vec![ReservationFlag::SpecNodes]).apply(&mut new.flags);
            }
            None if settings.node_count.is_none() && settings.core_count.is_none() => {
                let is_empty = nodes.is_empty() && new.licenses.is_empty();
                return if is_empty {
                    Err(Failure::other("CoreCnt, Nodes, NodeCnt, or Licenses must be specified."))
                } else {
                    Ok(())
                };
            }
            None => {
                let default = self.config.partitions.iter().position(|each| each.is_default);
                let suits = |&node: &usize| {
                    let features = &self.topology.nodes[node].spec.features;
                    self.nodes[node].status.down.is_none()
                        && self.nodes[node].status.drain.is_none()
                        && settings.features.as_ref().is_none_or(|each| each.each.accepts(features))
                };
                let own = std::mem::replace(&mut nodes, pool(partition.or(default)));
                nodes.retain(suits);
                nodes.sort_by_key(|node| {
                    (!own.contains(node), !self.nodes[*node].tenants.is_empty(), self.topology.nodes[*node].spec.weight)
                });
                new.partition = partition.or(default).map(|each| self.config.partitions[each].name.clone());
            }
        }
        let is_named = settings.nodes.is_some();
        let count = settings.node_count.or((is_named && settings.core_count.is_some()).then_some(nodes.len() as u32));
        let mut cores_left = settings.core_count;
        let mut chosen = Vec::new();
        for node in nodes {
            let machine = &self.topology.nodes[node];
            let nodes_left = count.map(|count| count - chosen.len() as u32);
            if nodes_left == Some(0) || cores_left == Some(0) {
                break;
            }
            let room = self.reservable(new, node, now).1;
            let cores = cores_left
                .map(|left| nodes_left.map_or(left.min(room / machine.threads), |nodes| left.div_ceil(nodes)));
            let cpus = cores.map(|cores| cores.saturating_mul(machine.threads));
            if (is_named && settings.node_count.is_none())
                || (cpus != Some(0) && room >= cpus.unwrap_or(machine.cpu_count()))
            {
                cores_left = cores_left.zip(cores).map(|(left, cores)| left - cores);
                chosen.push((node, cpus));
            }
        }
        if count.is_some_and(|count| chosen.len() < count as usize) || cores_left.is_some_and(|left| left > 0) {
            return Err(
                FailureKind::Busy.because("too few nodes are free of jobs and reservations for all of that time")
            );
        }
        chosen.sort_unstable();
        new.nodes = chosen
            .into_iter()
            .map(|(node, cpus)| ReservedNode { node: self.topology.nodes[node].spec.name.clone(), cpus })
            .collect();
        Ok(())
    }

    /// The reservations that may not share anything with this one, and that meet it in time.
    fn rivals<'a>(&'a self, new: &'a Reservation, now: Timestamp) -> impl Iterator<Item = &'a Reservation> {
        let may_overlap = |each: &Reservation| each.has(ReservationFlag::Maint) || each.has(ReservationFlag::Overlap);
        let meets = move |other: &Reservation| {
            reservation_spans(new, now).any(|ours| reservation_spans(other, now).any(|theirs| ours.overlaps(theirs)))
        };
        self.reservations
            .iter()
            .filter(move |other| other.name != new.name && !may_overlap(new) && !may_overlap(other) && meets(other))
    }

    /// The CPUs of a node that no rival has reserved, and those of them that no job will hold either.
    fn reservable(&self, new: &Reservation, node: usize, now: Timestamp) -> (u32, u32) {
        let machine = &self.topology.nodes[node];
        let reserved =
            self.rivals(new, now).flat_map(|other| &other.nodes).filter(|each| each.node == machine.spec.name);
        let unreserved =
            reserved.fold(machine.cpu_count(), |left, each| left.saturating_sub(each.cpus.unwrap_or(u32::MAX)));
        let span = Span { start: new.start, end: new.end };
        let padding = self.config.scheduling.duration_offset;
        let in_the_way = self.nodes[node].tenants.iter().filter(|tenant| {
            let ends_before = !tenant.tenure.assumed && tenant.tenure.end - padding <= span.start;
            !ends_before
                && !new.has(ReservationFlag::IgnoreJobs)
                && tenant.job.spec.reservation.as_ref() != Some(&new.name)
        });
        let held = (in_the_way.map(|tenant| tenant.amounts[CPU].max(1)).sum::<i64>() + WHOLE_CPU - 1) / WHOLE_CPU;
        (unreserved, unreserved.saturating_sub(held as u32))
    }

    fn check_reserved_licenses(&self, new: &Reservation, now: Timestamp) -> Result<(), Failure> {
        for (name, count) in &new.licenses {
            let total = self.config.licenses.iter().find(|(each, _)| each == name).map_or(0, |&(_, total)| total);
            let theirs = self.rivals(new, now).flat_map(|other| &other.licenses).filter(|(each, _)| each == name);
            let left = theirs.fold(total, |left, &(_, count)| left.saturating_sub(count));
            if *count > left {
                return Err(
                    FailureKind::BadLicense.because(format!("{left} of the licence {name} can be reserved then"))
                );
            }
        }
        Ok(())
    }
}
