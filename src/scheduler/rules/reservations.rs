//! Which nodes an advance reservation gets, what it may overlap, and which jobs it draws in.

use crate::model::edits::{ListEdit, ReservationSettings};
use crate::model::{
    Constraint, Failure, FailureKind, Float, Job, Name, Reservation, ReservationFlag, ReservedNode, Seconds, TimeLimit,
    Timestamp,
};
use crate::scheduler::nodes::licensed;
use crate::scheduler::state::State;

/// What Slurm takes an unlimited duration for.
const YEAR: Seconds = 365 * 24 * 3600;
/// For `PURGE_COMP` without a time.
const PURGE_AFTER: Seconds = 300;
const LAST_END: Timestamp = Timestamp(253_402_000_000);

impl State {
    /// Whether a magnetic reservation takes a job that has asked for none, if it has room.
    pub fn draws(&self, reservation: &Reservation, job: &Job, limit: TimeLimit, now: Timestamp) -> bool {
        // Its end would cut the job short.
        let has_time = || limit.seconds().is_some_and(|limit| now + limit <= reservation.end);
        reservation.has(ReservationFlag::Magnetic)
            && job.spec.reservation.is_none()
            && job.component().is_none()
            && reservation.is_active(now)
            && (reservation.has(ReservationFlag::Flex) || has_time())
            && self.admits_to(reservation, job, &[])
    }

    /// Applies the settings, and checks the result against other reservations and running jobs.
    pub fn shape_reservation(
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
            if let Some(edit) = edit {
                edit_admitted(list, edit)?;
            }
        }
        if let Some(edit) = &settings.flags {
            edit.apply(&mut new.flags);
        }
        new.licenses = settings.licenses.clone().unwrap_or(new.licenses);
        new.partition = settings.partition.clone().or(new.partition);
        new.features = settings.features.as_ref().map(|constraint| constraint.text.clone()).or(new.features);
        new.comment = settings.comment.clone().or(new.comment);

        new.max_start_delay =
            settings.max_start_delay.map_or(new.max_start_delay, |most| Some(most).filter(|&most| most > 0));
        new.purge_after = new
            .has(ReservationFlag::PurgeComp)
            .then(|| settings.purge_after.or(old.purge_after).unwrap_or(PURGE_AFTER));
        new.first = old.first.filter(|_| (new.start, new.end, new.period()) == (old.start, old.end, old.period()));
        let has_end =
            settings.end.is_some() || (settings.duration.is_none() && old.float.is_some_and(|it| it.length.is_none()));
        let float = Float { ahead: new.start - now, length: (!has_end).then_some(new.end - new.start) };
        new.float = new.has(ReservationFlag::TimeFloat).then_some(float);
        check_flags(&new, &settings)?;
        if new.end <= new.start || new.end > LAST_END || new.period().is_some_and(|period| new.end - new.start > period)
        {
            return Err(FailureKind::Other("Invalid time specified".into())
                .because("it has to end after it starts, before it repeats, and by the year 9999"));
        }
        if new.users.is_empty() && new.accounts.is_empty() && new.groups.is_empty() {
            return Err(Failure::other("Either Users/Groups and/or Accounts must be specified."));
        }
        if self.config.accounting.enforce_associations
            && let Some(account) =
                new.accounts.iter().find(|name| !self.accounting.has_account(name.trim_start_matches('-')))
        {
            return Err(FailureKind::BadAccount.because(format!("there is no account {account}")));
        }
        self.choose_reserved_nodes(&mut new, &settings)?;
        self.check_reserved_licenses(&new)?;
        let is_same_place =
            |each: &&ReservedNode| (new.start, new.end) == (old.start, old.end) && old.nodes.contains(each);
        for reserved in new.nodes.iter().filter(|each| !is_same_place(each)) {
            let Some(node) = self.topology.find(&reserved.node) else { continue };
            let was_ours = old.nodes.contains(reserved);
            let wanted = reserved.cpus.unwrap_or(self.topology.nodes[node].cpu_count());
            let (unreserved, idle) = self.reservable(&new, node);
            if unreserved < wanted || !self.has_gres_for(&new, node, &reserved.gres, false) {
                return Err(FailureKind::ReservationOverlap
                    .because(format!("{} is reserved then; Flags=OVERLAP allows that", reserved.node)));
            }
            if (idle < wanted || !self.has_gres_for(&new, node, &reserved.gres, true))
                && !(was_ours && old.is_active(now))
            {
                return Err(FailureKind::Busy
                    .because(format!("jobs may still run on {} then; Flags=IGNORE_JOBS allows that", reserved.node)));
            }
        }
        new.flags.sort_unstable();
        Ok(new)
    }

    fn choose_reserved_nodes(&self, new: &mut Reservation, settings: &ReservationSettings) -> Result<(), Failure> {
        let partition = new
            .partition
            .as_ref()
            .map(|name| self.partition_index(name).ok_or(FailureKind::NoSuchPartition))
            .transpose()?;
        let own: Vec<_> = new.nodes.iter().filter_map(|each| self.topology.find(&each.node)).collect();
        let default = || self.config.partitions.iter().position(|each| each.is_default);
        let nodes = match &settings.nodes {
            Some(edit) => self.named_nodes(new, own, partition, edit)?,
            None if settings.node_count.is_some() || settings.core_count.is_some() || settings.gres.is_some() => {
                let partition = partition.or_else(default);
                new.partition = partition.map(|each| self.config.partitions[each].name.clone());
                self.nodes_to_pick_from(&own, partition, settings.features.as_ref())
            }
            None if own.is_empty() && new.licenses.is_empty() => {
                return Err(Failure::other("CoreCnt, Nodes, NodeCnt, or Licenses must be specified."));
            }
            None => return Ok(()),
        };
        new.nodes = match &settings.gres {
            Some(wanted) => self.take_gres(new, nodes, wanted, settings)?,
            None => {
                let reserved = |(node, cpus): (usize, _)| ReservedNode {
                    node: self.topology.name(node).clone(),
                    cpus,
                    gres: Vec::new(),
                };
                self.take_counts(new, nodes, settings)?.into_iter().map(reserved).collect()
            }
        };
        new.nodes.sort_by_key(|each| self.topology.find(&each.node));
        Ok(())
    }

    /// A node that can stand in for one of the reservation's, with as much reserved.
    pub fn substitute(&self, reservation: &Reservation, lost: &ReservedNode) -> Option<ReservedNode> {
        let partition = reservation.partition.as_ref().and_then(|name| self.partition_index(name));
        let features = reservation.features.as_ref().and_then(|text| crate::model::text::constraint::parse(text).ok());
        let suits = |&node: &usize| {
            let machine = &self.topology.nodes[node];
            reservation.nodes.iter().all(|each| each.node != machine.spec.name)
                && self.nodes[node].is_in_service()
                && (self.nodes[node].tenants.is_empty() || !reservation.has(ReservationFlag::Replace))
                && self.reservable(reservation, node).1 >= lost.cpus.unwrap_or(machine.cpu_count())
                && self.has_gres_for(reservation, node, &lost.gres, true)
        };
        let node = self.nodes_to_pick_from(&[], partition, features.as_ref()).into_iter().find(suits)?;
        Some(ReservedNode { node: self.topology.name(node).clone(), ..lost.clone() })
    }

    fn nodes_of(&self, partition: Option<usize>) -> Vec<usize> {
        partition.map_or_else(|| (0..self.nodes.len()).collect(), |each| self.topology.partitions[each].clone())
    }

    fn named_nodes(
        &self,
        new: &mut Reservation,
        own: Vec<usize>,
        partition: Option<usize>,
        edit: &ListEdit<Name>,
    ) -> Result<Vec<usize>, Failure> {
        ListEdit::Add(vec![ReservationFlag::SpecNodes]).apply(&mut new.flags);
        if matches!(edit, ListEdit::Set(names) if matches!(&names[..], [all] if all.eq_ignore_ascii_case("all"))) {
            ListEdit::Add(vec![ReservationFlag::AllNodes]).apply(&mut new.flags);
            return Ok(self.nodes_of(partition));
        }
        let mut names = self.topology.names(own);
        edit.apply(&mut names);
        let unknown = |name: &Name| FailureKind::NoSuchNode.because(format!("there is no node {name}"));
        if let Some(name) = edit.items().iter().find(|name| self.topology.find(name).is_none()) {
            return Err(unknown(name));
        }
        if names.is_empty() && new.licenses.is_empty() && matches!(edit, ListEdit::Remove(_)) {
            return Err(FailureKind::BadReservation.because("it would have no node left; delete it instead"));
        }
        Ok(names.iter().filter_map(|name| self.topology.find(name)).collect())
    }

    /// The reservation's own nodes come first, then idle ones, and then those of the least weight.
    fn nodes_to_pick_from(&self, own: &[usize], partition: Option<usize>, features: Option<&Constraint>) -> Vec<usize> {
        let mut nodes = self.nodes_of(partition);
        nodes.retain(|&node| {
            let (status, spec) = (&self.nodes[node].status, &self.topology.nodes[node].spec);
            status.down.is_none()
                && !status.is_draining()
                && features.is_none_or(|each| each.each.accepts(&spec.features))
        });
        nodes.sort_by_key(|node| {
            (!own.contains(node), !self.nodes[*node].tenants.is_empty(), self.topology.nodes[*node].spec.weight)
        });
        nodes
    }

    /// Takes `NodeCnt` and `CoreCnt` from the front of `nodes`, or all of them if they were named. `None` is a whole node.
    fn take_counts(
        &self,
        new: &Reservation,
        nodes: Vec<usize>,
        settings: &ReservationSettings,
    ) -> Result<Vec<(usize, Option<u32>)>, Failure> {
        let takes_all = settings.nodes.is_some() && settings.node_count.is_none();
        let mut nodes_left = settings.node_count.or(takes_all.then_some(nodes.len() as u32));
        let (mut cores_left, mut chosen) = (settings.core_count, Vec::new());
        for node in nodes {
            if nodes_left == Some(0) || cores_left == Some(0) {
                break;
            }
            let (machine, (_, room)) = (&self.topology.nodes[node], self.reservable(new, node));
            let cores = cores_left
                .map(|left| nodes_left.map_or(left.min(room / machine.threads), |nodes| left.div_ceil(nodes)));
            let cpus = cores.map(|cores| cores.saturating_mul(machine.threads));
            if takes_all || (cpus != Some(0) && room >= cpus.unwrap_or(machine.cpu_count())) {
                cores_left = cores_left.zip(cores).map(|(left, cores)| left - cores);
                nodes_left = nodes_left.map(|left| left - 1);
                chosen.push((node, cpus));
            }
        }
        if [nodes_left, cores_left].into_iter().flatten().any(|left| left > 0) {
            return Err(
                FailureKind::Busy.because("too few nodes are free of jobs and reservations for all of that time")
            );
        }
        Ok(chosen)
    }

    fn check_reserved_licenses(&self, new: &Reservation) -> Result<(), Failure> {
        for (name, _) in &new.licenses {
            let theirs: i64 = self.rivals(new).map(|other| licensed(&other.licenses, name)).sum();
            let left = (licensed(&self.config.licenses, name) - theirs).max(0);
            if licensed(&new.licenses, name) > left {
                return Err(
                    FailureKind::BadLicense.because(format!("{left} of the licence {name} can be reserved then"))
                );
            }
        }
        Ok(())
    }
}

/// A list of users, accounts or groups either admits its names, or bars them, each after a `-`. Names that all have
/// signs change the list and do not replace it, so that `Users=-bob` never lets in those who were left out.
fn edit_admitted(list: &mut Vec<Name>, edit: &ListEdit<Name>) -> Result<(), Failure> {
    let refuse = |detail: String| Err(FailureKind::BadReservation.because(detail));
    if let ListEdit::Set(names) = edit
        && (names.is_empty() || !names.iter().all(|name| name.starts_with(['+', '-'])))
    {
        if let Some(name) = names.iter().find(|name| name.starts_with('+')) {
            return refuse(format!("`{name}` has a sign, so every name of its list needs one"));
        }
        edit.apply(list);
        return Ok(());
    }
    let admits_some = list.iter().any(|name| !name.starts_with('-'));
    let only_bars = !admits_some && !list.is_empty();
    for item in edit.items() {
        let name = Name::from(item.trim_start_matches(['+', '-']));
        let barred = Name::from(format!("-{name}"));
        let is_let_in = item.starts_with('-') == matches!(edit, ListEdit::Remove(_));
        let change = match is_let_in {
            true if list.contains(&barred) => ListEdit::Remove(vec![barred]),
            true if only_bars => return refuse(format!("{name} is not among those whom the reservation bars")),
            true => ListEdit::Add(vec![name]),
            false if list.contains(&name) => ListEdit::Remove(vec![name]),
            false if admits_some => return refuse(format!("{name} is not among those whom the reservation admits")),
            false => ListEdit::Add(vec![barred]),
        };
        change.apply(list);
    }
    Ok(())
}

fn check_flags(new: &Reservation, settings: &ReservationSettings) -> Result<(), Failure> {
    use ReservationFlag::*;
    let is_fixed = settings.nodes.is_some() || [SpecNodes, Static, Maint].into_iter().any(|flag| new.has(flag));
    let repeats = [&[Hourly][..], &[Daily], &[Weekly], &[Weekday, Weekend]];
    let kinds = repeats.iter().filter(|flags| flags.iter().any(|flag| new.has(*flag))).count();
    if is_fixed && (new.has(Replace) || new.has(ReplaceDown)) {
        Err(FailureKind::NoSuchNode
            .because("REPLACE and REPLACE_DOWN go with NodeCnt, and not with Nodes, STATIC_ALLOC or MAINT"))
    } else if new.has(TimeFloat) && kinds > 0 {
        Err(FailureKind::BadReservation.because("a reservation that floats cannot repeat"))
    } else if kinds > 1 && settings.flags.is_some() {
        Err(FailureKind::BadReservation.because("it can repeat in only one way; remove the other, as in Flags-=DAILY"))
    } else {
        Ok(())
    }
}
