//! The last weeks of history, added up for the charts.

use foldhash::HashMap;
use tracing::warn;

use super::jobs::has_ended_badly;
use crate::controller::http::{is_hidden, is_node_hidden};
use crate::model::text::duration::{DAY, HOUR};
use crate::model::text::moment;
use crate::model::{Job, Name, Seconds, Timestamp};
use crate::scheduler::State;
use crate::store::Store;

pub const DAYS: usize = 28;
pub const PERIOD: Seconds = 6 * HOUR;
pub const PERIODS_PER_DAY: usize = (DAY / PERIOD) as usize;

/// Something times seconds, for each period.
#[derive(Clone, Default)]
pub struct Series(Vec<f32>);

#[derive(Default)]
pub struct Totals {
    pub cpus: Series,
    pub gpus: Series,
    pub ended: u64,
    pub ended_badly: u64,
}

#[derive(Default)]
pub struct Past {
    /// A midnight.
    pub since: Timestamp,
    pub until: Timestamp,
    pub cluster: Totals,
    pub waiting: Series,
    /// For each day, how long each job that started on it had waited, in order.
    pub waits: Vec<Vec<u32>>,
    pub users: HashMap<Name, Totals>,
    /// Each with the accounts beneath it.
    pub accounts: HashMap<Name, Totals>,
    pub nodes: HashMap<Name, Totals>,
}

impl Series {
    pub fn get(&self, period: usize) -> f64 {
        self.0.get(period).copied().unwrap_or(0.0).into()
    }

    pub fn hours(&self) -> f64 {
        self.0.iter().fold(0.0, |sum, &seconds| sum + f64::from(seconds)) / 3600.0
    }

    /// The times are seconds from the start of the first period.
    fn add(&mut self, amount: f64, (from, to): (Seconds, Seconds)) {
        let (from, periods) = (from.max(0), DAYS * PERIODS_PER_DAY);
        if amount == 0.0 || to <= from {
            return;
        }
        self.0.resize(periods, 0.0);
        for period in (from / PERIOD..=(to - 1) / PERIOD).take_while(|period| *period < periods as i64) {
            let within = to.min((period + 1) * PERIOD) - from.max(period * PERIOD);
            self.0[period as usize] += (amount * within as f64) as f32;
        }
    }
}

impl Past {
    /// Reads every job that has ended in these weeks. If the store fails, the rest is left out.
    pub fn read(store: &Store, state: &State, now: Timestamp) -> Self {
        let midnight = moment::parse_past("00:00", now).unwrap_or(now);
        let since = midnight - (DAYS as i64 - 1) * DAY;
        let mut past = Self { since, until: now, waits: vec![Vec::new(); DAYS], ..Self::default() };
        let shown = (0..state.nodes.len()).filter(|&node| !is_node_hidden(state, node));
        past.nodes = shown.map(|node| (state.topology.nodes[node].spec.name.clone(), Totals::default())).collect();
        state.jobs().for_each(|job| past.add(state, job));
        let read = store.visit_ended_before(None, |job| {
            let is_within = job.ending().is_some_and(|ending| ending.at >= since);
            // One that has ended since the snapshot was taken is in both.
            if is_within && state.job(job.id).is_none_or(|live| live.attempt() != job.attempt()) {
                past.add(state, &job);
            }
            is_within
        });
        read.unwrap_or_else(|error| warn!("the page's charts lack some history: {error}"));
        past.waits.iter_mut().for_each(|waits| waits.sort_unstable());
        past
    }

    fn add(&mut self, state: &State, job: &Job) {
        let end = job.ending().map_or(self.until, |ending| ending.at) - self.since;
        let start = job.run().map_or(end, |run| run.started - self.since);
        for grant in job.run().into_iter().flat_map(|run| &run.nodes) {
            let Some(node) = self.nodes.get_mut(&grant.node) else { continue };
            for totals in [node, &mut self.cluster] {
                totals.cpus.add(grant.cpu_count().into(), (start, end));
                totals.gpus.add(grant.gres.iter().map(|gres| gres.gpu_share()).sum(), (start, end));
            }
        }
        if is_hidden(state, job) {
            return;
        }
        if let Some(eligible) = job.eligible.map(|at| at - self.since) {
            self.waiting.add(job.count() as f64, (eligible, start));
            let day = job.run().filter(|_| start >= 0).and_then(|_| self.waits.get_mut((start / DAY) as usize));
            day.into_iter().for_each(|waits| waits.push((start - eligible).try_into().unwrap_or(0)));
        }
        let count = |totals: &mut Totals| {
            totals.ended += if job.ending().is_some() { job.count() } else { 0 };
            totals.ended_badly += if has_ended_badly(job) { job.count() } else { 0 };
        };
        let charge = |totals: &mut Totals| {
            count(totals);
            totals.cpus.add(job.run().map_or(0.0, |run| run.tres.cpus as f64), (start, end));
            totals.gpus.add(job.run().map_or(0.0, |run| run.gpu_share()), (start, end));
        };
        count(&mut self.cluster);
        charge(self.users.entry(job.owner.name.clone()).or_default());
        if let Some(account) = &job.terms.account {
            let above = state.accounting.directory().lineage(account).skip(1).map(|(name, _)| name);
            std::iter::once(account)
                .chain(above)
                .for_each(|name| charge(self.accounts.entry(name.clone()).or_default()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_divided_among_the_periods_that_it_touches() {
        let mut series = Series::default();
        series.add(2.0, (-DAY, PERIOD + 100));
        series.add(1.0, (2 * PERIOD - 10, 2 * PERIOD));
        assert_eq!([0, 1, 2].map(|period| series.get(period)), [2.0 * PERIOD as f64, 210.0, 0.0]);
        series.add(1.0, (0, 1000 * DAY));
        assert_eq!(series.get(DAYS * PERIODS_PER_DAY - 1), PERIOD as f64);
    }
}
