//! Ended jobs and steps, found by id, by array or by when they ended.

use redb::{ReadTransaction, ReadableTable};

use super::tables::{ENDS, HISTORY, ReadTable, STEPS, TASKS, halves, key, numbers, whole};
use super::{Result, Store, Writing, apply};
use crate::model::{Attempt, Job, JobId, JobRef, Step, Timestamp, codec};
use crate::scheduler::{Changes, RECEIPTS_KEPT};

/// Names one attempt. Its order is the one that `sacct` lists them in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HistoryKey {
    pub family: JobId,
    /// `NO_TASK` for a plain job, and for the waiting part of an array.
    task: u32,
    pub attempt: Attempt,
}

const NO_TASK: u32 = u32::MAX;

impl HistoryKey {
    pub fn of(job: &Job) -> Self {
        Self { family: job.family(), task: job.task().unwrap_or(NO_TASK), attempt: job.attempt() }
    }

    fn from_numbers([family, task, job, number]: [u32; 4]) -> Self {
        Self { family: JobId(family), task, attempt: Attempt { job: JobId(job), number } }
    }

    pub(super) fn in_history(self) -> Vec<u8> {
        key(&[self.attempt.job.0, self.attempt.number])
    }

    pub(super) fn in_tasks(self) -> Vec<u8> {
        key(&[self.family.0, self.task, self.attempt.job.0, self.attempt.number])
    }

    /// From a row of `ENDS`.
    pub(super) fn at_end(end_key: &[u8], value: &[u8]) -> Self {
        let ([_, _, job, number], [family, task]) = (numbers(end_key), numbers(value));
        Self::from_numbers([family, task, job, number])
    }
}

pub(super) fn time_key(time: Timestamp) -> Vec<u8> {
    key(&halves(time.0.max(0) as u64))
}

pub(super) fn append(writing: &Writing, changes: &Changes) -> Result<()> {
    let steps =
        changes.steps.iter().map(|(attempt, step)| (key(&[attempt.job.0, attempt.number, step.number]), Some(step)));
    apply(writing, STEPS, steps)?;
    if changes.ended.is_empty() {
        return Ok(());
    }
    let (mut ends, mut tasks) = (writing.open_table(ENDS)?, writing.open_table(TASKS)?);
    let mut history = writing.open_table(HISTORY)?;
    for (job, ending) in changes.ended.iter().filter_map(|job| Some((job, job.ending()?))) {
        let (place, [high, low]) = (HistoryKey::of(job), halves(job.receipt));
        // An import may replace an attempt, which must then not be found under its old end or task.
        if let Some(old) = history.insert(&place.in_history()[..], &codec::encode(job)[..])? {
            let old: Job = codec::decode(old.value())?;
            let ended = old.ending().map(|ending| ending.at).unwrap_or_default();
            ends.remove(&[time_key(ended), place.in_history()].concat()[..])?;
            tasks.remove(&HistoryKey::of(&old).in_tasks()[..])?;
        }
        let end_key = [time_key(ending.at), place.in_history()].concat();
        ends.insert(&end_key[..], &key(&[place.family.0, place.task, high, low])[..])?;
        if job.has_relatives() {
            tasks.insert(&place.in_tasks()[..], &[][..])?;
        }
    }
    Ok(())
}

pub(super) fn receipts(reading: &ReadTransaction, since: Timestamp) -> Result<Vec<(u64, JobId)>> {
    let ends = reading.open_table(ENDS)?;
    let receipt = |value: &[u8]| {
        let [family, _, high, low] = numbers(value);
        (whole(high, low), JobId(family))
    };
    let (since, mut receipts) = (time_key(since), Vec::new());
    for row in ends.iter()?.rev() {
        let (end, value) = row?;
        if receipts.len() >= RECEIPTS_KEPT && end.value() < &since[..] {
            break;
        }
        receipts.push(receipt(value.value()));
    }
    receipts.reverse();
    Ok(receipts)
}

/// Reads each row whose key begins with `prefix`.
pub(super) fn scan<T>(table: &ReadTable, prefix: &[u8], read: impl Fn(&[u8], &[u8]) -> Result<T>) -> Result<Vec<T>> {
    let past = [prefix, &[0xff; 16]].concat();
    table
        .range(prefix..&past[..])?
        .map(|row| row.map_err(Into::into).and_then(|(key, value)| read(key.value(), value.value())))
        .collect()
}

impl Store {
    /// In order.
    pub fn ended_since(&self, since: Timestamp) -> Result<Vec<HistoryKey>> {
        let ends = self.read()?.open_table(ENDS)?;
        let rows = ends.range(&time_key(since)[..]..)?;
        let mut keys: Vec<_> = rows
            .map(|row| row.map(|(key, value)| HistoryKey::at_end(key.value(), value.value())))
            .collect::<Result<_, _>>()?;
        keys.sort_unstable();
        Ok(keys)
    }

    /// Hands over ended attempts, the latest first, until `visit` returns false. `before` is one that was visited.
    pub fn visit_ended_before(
        &self,
        before: Option<(Timestamp, Attempt)>,
        mut visit: impl FnMut(Job) -> bool,
    ) -> Result<()> {
        let reading = self.read()?;
        let (ends, history) = (reading.open_table(ENDS)?, reading.open_table(HISTORY)?);
        let past = before
            .map_or(vec![0xff; 17], |(at, attempt)| [time_key(at), key(&[attempt.job.0, attempt.number])].concat());
        for row in ends.range(..&past[..])?.rev() {
            let (end, value) = row?;
            let Some(job) = history.get(&HistoryKey::at_end(end.value(), value.value()).in_history()[..])? else {
                continue;
            };
            if !visit(codec::decode(job.value())?) {
                break;
            }
        }
        Ok(())
    }

    /// Every ended attempt of the records that the references may touch, in order.
    pub fn ended_among(&self, references: &[JobRef]) -> Result<Vec<HistoryKey>> {
        let reading = self.read()?;
        let (history, tasks) = (reading.open_table(HISTORY)?, reading.open_table(TASKS)?);
        let mut keys = Vec::new();
        let task = |key: &[u8], _: &[u8]| Ok(HistoryKey::from_numbers(numbers(key)));
        let attempts_of = |id: JobId| scan(&history, &key(&[id.0]), |_, job| Ok(HistoryKey::of(&codec::decode(job)?)));
        for JobRef { id, tasks: wanted, .. } in references {
            keys.extend(attempts_of(*id)?);
            match wanted.as_ref().filter(|wanted| wanted.len() == 1).and_then(|wanted| wanted.first()) {
                Some(only) => {
                    keys.extend(scan(&tasks, &key(&[id.0, only]), task)?);
                    // Tasks that ended together may have been requeued, and their id have gone to another task.
                    for together in scan(&tasks, &key(&[id.0, NO_TASK]), task)? {
                        keys.extend(attempts_of(together.attempt.job)?);
                    }
                }
                None => keys.extend(scan(&tasks, &key(&[id.0]), task)?),
            }
        }
        keys.sort_unstable();
        keys.dedup();
        Ok(keys)
    }

    /// Leaves out any that have been purged meanwhile.
    pub fn ended(&self, keys: &[HistoryKey]) -> Result<Vec<Job>> {
        let history = self.read()?.open_table(HISTORY)?;
        let mut jobs = Vec::with_capacity(keys.len());
        for place in keys {
            jobs.extend(history.get(&place.in_history()[..])?.map(|job| codec::decode(job.value())).transpose()?);
        }
        Ok(jobs)
    }

    /// Every ended attempt of these jobs and arrays.
    pub fn recall(&self, references: &[JobRef]) -> Result<Vec<Job>> {
        if references.is_empty() { Ok(Vec::new()) } else { self.ended(&self.ended_among(references)?) }
    }

    pub fn ended_steps(&self, attempt: Attempt) -> Result<Vec<Step>> {
        scan(&self.read()?.open_table(STEPS)?, &key(&[attempt.job.0, attempt.number]), |_, step| {
            Ok(codec::decode(step)?)
        })
    }
}
