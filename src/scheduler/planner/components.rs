//! A heterogeneous job against the board. Its components start at one moment, each on nodes of its own, or all book
//! the first moment at which they could.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::candidates::Candidates;
use super::claim::{as_if_running, obstacle};
use super::decision::{Book, Decision};
use super::demand::Demand;
use super::search::Search;
use super::sweep::Slot;
use super::trial::Trial;
use crate::model::{ComponentRun, Job, Name, Terms, TimeLimit, Timestamp};
use crate::scheduler::jobs::Wait;
use crate::scheduler::plan::{Booking, Head, Placement, ShapeHash};
use crate::scheduler::state::State;
use crate::scheduler::timeline::{Resources, covers};

struct Part {
    job: Arc<Job>,
    /// One for each partition that it may start in. Never empty.
    demands: Vec<Demand>,
    /// The nodes that other components name.
    named_by_others: Vec<usize>,
}

/// Where one component goes.
struct Seat<'p> {
    job: &'p Arc<Job>,
    demand: &'p Demand,
    placement: Placement,
    limit: TimeLimit,
}

impl State {
    /// Whether the components could not run side by side even on an idle cluster.
    pub fn components_clash(&self, jobs: &[Arc<Job>]) -> bool {
        let demands = |job: &Job| {
            let partitions = job.spec.partitions.iter().filter_map(|name| self.partition_index(name));
            partitions.map(|partition| Demand::new(self, job, partition)).collect()
        };
        let on_empty =
            |_: &Job, nodes: Candidates| Some((nodes.as_if_sound().on_empty(|_| true)?, TimeLimit::Unlimited));
        let all = self.license_amounts(&self.config.licenses);
        !covers(&all, &self.licenses_of_all(jobs.iter().map(|job| &**job)))
            || seat(self, &parts(self, jobs, demands), &|_| Vec::new(), on_empty).is_none()
    }

    fn licenses_of_all<'j>(&self, jobs: impl Iterator<Item = &'j Job>) -> Resources {
        let mut all = self.license_amounts(&[]);
        for own in jobs.map(|job| self.license_amounts(&job.spec.needs.licenses)) {
            all.iter_mut().zip(own).for_each(|(sum, count)| *sum += count);
        }
        all
    }
}

/// Those with the fewest nodes to spare come first, so that no other takes one that they need.
fn parts(state: &State, jobs: &[Arc<Job>], demands: impl Fn(&Job) -> Vec<Demand>) -> Vec<Part> {
    let named = |job: &Arc<Job>| Vec::from_iter(job.spec.needs.required_nodes.iter().cloned());
    let part = |job: &Arc<Job>| {
        let others: Vec<Name> = jobs.iter().filter(|other| other.id != job.id).flat_map(named).collect();
        let others = others.iter().filter(|name| !job.spec.needs.required_nodes.contains(name));
        let named_by_others = others.filter_map(|name| state.topology.find(name)).collect();
        Part { job: job.clone(), demands: demands(job), named_by_others }
    };
    let spare = |demand: &Demand| {
        let nodes = Candidates::new(state, demand);
        nodes.partition_nodes().filter(|&node| nodes.threshold(node).is_some()).count() as i64
            - i64::from(demand.min_nodes)
    };
    let mut parts: Vec<_> = jobs.iter().map(part).collect();
    parts.sort_by_cached_key(|part| part.demands.iter().map(spare).max());
    parts
}

/// Gives each component in turn what `find` finds among the nodes that are left, without those that it is to `avoid`.
fn seat<'p>(
    state: &State,
    parts: &'p [Part],
    avoid: &dyn Fn(&Job) -> Vec<usize>,
    mut find: impl FnMut(&Job, Candidates) -> Option<(Placement, TimeLimit)>,
) -> Option<Vec<Seat<'p>>> {
    let mut seats: Vec<Seat> = Vec::new();
    for Part { job, demands, named_by_others } in parts {
        let taken = seats.iter().flat_map(|seat| &seat.placement).map(|portion| portion.node);
        let taken: Vec<_> = taken.chain(named_by_others.iter().copied()).chain(avoid(job)).collect();
        seats.push(demands.iter().find_map(|demand| {
            let (placement, limit) = find(job, Candidates::new(state, demand).without(&taken))?;
            Some(Seat { job, demand, placement, limit })
        })?);
    }
    seats.sort_by_key(|seat| seat.job.id);
    Some(seats)
}

impl Trial<'_> {
    /// For the leader. `None` if a component has a cause of its own to wait, or if the job may not book.
    pub fn try_components(&mut self, own: &Demand, may_claim: bool) -> Option<Decision> {
        let (state, now) = (self.state, self.now);
        let jobs: Vec<_> = state.members(self.job.id).cloned().collect();
        let demands = |job: &Job| {
            let partitions = job.spec.partitions.iter().filter_map(|name| state.partition_index(name));
            let partitions = partitions.filter(|&partition| job.is_follower() || partition == own.partition);
            let all = partitions.map(|partition| Demand::new(state, job, partition));
            all.filter(|demand| job.is_pending() && job.eligible.is_some() && state.bar(job, demand, now).is_none())
                .collect()
        };
        let parts = parts(state, &jobs, demands);
        if parts.iter().any(|part| part.demands.is_empty()) {
            return None;
        }
        let Some(seats) = self.seats_now(&parts) else {
            return may_claim.then(|| self.claim_together(&parts, own));
        };
        Some(match self.check_together(&seats) {
            Ok(()) => self.start_together(&seats),
            Err(cause) => self.refuse(cause),
        })
    }

    /// Taking nodes in turn may miss a way that an earlier plan has kept, so that is tried too.
    fn seats_now<'p>(&self, parts: &'p [Part]) -> Option<Vec<Seat<'p>>> {
        let start = |job: &Job, nodes: Candidates| {
            Search::new(nodes, job, self.board, self.now).longest_start().map(|fit| (fit.placement, fit.limit))
        };
        let booked_by_others = |job: &Job| {
            let others = parts.iter().filter(|part| part.job.id != job.id);
            let bookings = others.filter_map(|part| self.board.previous.booking(part.job.id));
            bookings.flat_map(|booking| &booking.nodes).map(|&(node, _)| node).collect()
        };
        let seats = seat(self.state, parts, &|_| Vec::new(), start);
        let seats = seats.or_else(|| seat(self.state, parts, &booked_by_others, start))?;
        (self.licensed_together(&seats, self.now) == Some(self.now)).then_some(seats)
    }

    /// The first moment from `from` at which there are licences for all.
    fn licensed_together(&self, seats: &[Seat], from: Timestamp) -> Option<Timestamp> {
        let searches: Vec<_> = seats.iter().map(|seat| self.search_for(seat.job, seat.demand)).collect();
        let all = self.state.licenses_of_all(seats.iter().map(|seat| &**seat.job));
        if all.iter().all(|&count| count == 0) {
            return Some(from);
        }
        let end_of = |start| searches.iter().map(|search| search.window(start).end).max().unwrap_or(start);
        searches.first()?.license_profile().earliest(from, &all, end_of)
    }

    fn search_for<'s>(&'s self, job: &'s Job, demand: &'s Demand) -> Search<'s> {
        Search::new(Candidates::new(self.state, demand), job, self.board, self.now)
    }

    /// Each component has to be within the limits while those before it run.
    fn check_together(&mut self, seats: &[Seat]) -> Result<(), Wait> {
        let (state, now) = (self.state, self.now);
        if !state.config.accounting.enforce_limits {
            return Ok(());
        }
        let mut accounts = state.accounting.clone();
        for Seat { job, demand, placement, .. } in seats {
            self.of(job).check_placement(&accounts, demand, placement).map_err(Wait::Limit)?;
            let nodes: Vec<_> = placement.iter().map(|portion| (portion.node, 0)).collect();
            accounts.observe(None, Some(&as_if_running(state, job, demand, &nodes, now)), now);
        }
        Ok(())
    }

    /// The same trial, about another component.
    fn of<'t>(&'t mut self, job: &'t Arc<Job>) -> Trial<'t> {
        let (Self { state, now, queue, mode, .. }, mut key) = (&*self, self.key);
        key.job = job.id;
        Trial { state, now: *now, queue, mode: *mode, job, key, board: self.board }
    }

    fn start_together(&mut self, seats: &[Seat]) -> Decision {
        let mut starts = Vec::new();
        for seat in seats {
            match self.of(seat.job).start_on(seat.demand, &seat.placement, seat.limit) {
                Decision::Start(start) => starts.push(start),
                refusal => return refusal,
            }
        }
        let runs = starts.iter().map(|start| ComponentRun {
            id: start.job.id,
            spec: start.job.spec.clone(),
            terms: Terms { time_limit: start.limit, memory: start.memory, ..start.job.terms.clone() },
            partition: start.run.partition.clone(),
            nodes: start.run.nodes.clone(),
        });
        starts[0].run.components = runs.collect();
        Decision::All(starts.into_iter().map(Decision::Start).collect())
    }

    fn claim_together(&mut self, parts: &[Part], own: &Demand) -> Decision {
        let state = self.state;
        let hopeless = |part: &Part| {
            let mut obstacles = part.demands.iter().map(|demand| obstacle(&self.search_for(&part.job, demand)));
            let first = obstacles.next()?.filter(|first| matches!(first, Wait::NodesUnavailable(_)))?;
            obstacles.all(|other| other.is_some()).then_some(first)
        };
        if let Some(cause) = parts.iter().find_map(hopeless) {
            return self.refuse(cause);
        }
        let Some((start, seats)) = self.seats_later(parts) else { return self.refuse(self.why_never(parts)) };
        if let Err(cause) = self.check_together(&seats) {
            return self.refuse(cause);
        }
        let is_head = state.plan.heads[own.partition].is_none() && self.job.spec.reservation.is_none();
        let (partition, shape) = (own.partition, self.shape());
        let head = is_head.then_some(Head { job: self.job.id, outranked: false });
        if is_head {
            self.lead_partition(partition);
        }
        let mut decisions = vec![Decision::Book(Book { partition, shape, obstacle: None, head, booking: None })];
        if self.is_to_book(&self.search(own), is_head) {
            for Seat { job, demand, placement, .. } in seats {
                let span = self.search_for(job, demand).span(start);
                let booking = self.of(job).book(demand, span, span, Slot { start, placement, open_sooner: None });
                let booking = Some(Booking { shape: ShapeHash::of(job, demand.partition), ..booking });
                decisions.push(Decision::Book(Book { partition, shape, obstacle: None, head: None, booking }));
            }
        }
        Decision::All(decisions)
    }

    /// For components that each have somewhere to run, and no moment at which they all do.
    fn why_never(&self, parts: &[Part]) -> Wait {
        let (state, mut jobs) = (self.state, Vec::from_iter(parts.iter().map(|part| part.job.clone())));
        jobs.sort_by_key(|job| job.id);
        let partitions = parts.iter().flat_map(|part| &part.demands).map(|demand| demand.partition);
        let nodes: BTreeSet<_> = partitions.flat_map(|each| state.topology.partitions[each].iter().copied()).collect();
        let out = state.topology.names(nodes.into_iter().filter(|&node| !state.nodes[node].is_in_service()));
        match (state.components_clash(&jobs), out.is_empty()) {
            (true, _) => Wait::ComponentsClash,
            (false, false) => Wait::NodesUnavailable(out),
            (false, true) => Wait::Resources,
        }
    }

    /// The earliest start. What was booked before stays unless that is sooner, so the start never slips.
    fn seats_later<'p>(&self, parts: &'p [Part]) -> Option<(Timestamp, Vec<Seat<'p>>)> {
        let kept = self.seats_as_before(parts);
        let too_late = kept.as_ref().map_or(Timestamp::NEVER, |(start, _)| *start);
        let mut start = self.now + 1;
        while start < too_late {
            let mut next = None::<Timestamp>;
            let seats = seat(self.state, parts, &|_| Vec::new(), |job, nodes| {
                let search = Search::new(nodes, job, self.board, self.now);
                let (from, placement) = search.earliest_from(start, too_late)?;
                next = next.into_iter().chain((from > start).then_some(from)).min();
                (from == start).then_some((placement, search.limit))
            });
            match seats.map(|seats| (self.licensed_together(&seats, start), seats)) {
                Some((from, seats)) if from == Some(start) => return Some((start, seats)),
                Some((from, _)) => next = from,
                None => {}
            }
            // One that found nothing may have lost its only nodes to another, which will have more to choose from later.
            let nodes = self.board.nodes.iter();
            let Some(next) = next.or_else(|| nodes.filter_map(|node| node.next_change(start)).min()) else { break };
            start = next;
        }
        kept
    }

    fn seats_as_before<'p>(&self, parts: &'p [Part]) -> Option<(Timestamp, Vec<Seat<'p>>)> {
        let start = self.board.previous.booking(self.job.id)?.span.start;
        let seats = seat(self.state, parts, &|_| Vec::new(), |job, nodes| {
            let before = self.board.previous.booking(job.id).filter(|before| {
                (before.shape, before.span.start) == (ShapeHash::of(job, nodes.demand.partition), start)
            });
            let search = Search::new(nodes, job, self.board, self.now);
            search.as_before(before).map(|slot| (slot.placement, search.limit))
        })?;
        (self.licensed_together(&seats, start) == Some(start)).then_some((start, seats))
    }
}
