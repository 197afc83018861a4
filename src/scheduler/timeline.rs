//! Resources over time. Knows nothing of jobs or policy.

use smallvec::SmallVec;

use crate::model::Timestamp;

/// So much of each resource. The caller decides what each position means.
pub type Resources = SmallVec<[i64; 4]>;

/// From `start` up to, but without, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Span {
    pub const fn until(end: Timestamp) -> Self {
        Self { start: Timestamp(i64::MIN), end }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }
}

pub fn covers(free: &[i64], need: &[i64]) -> bool {
    free.iter().zip(need).all(|(free, need)| *need == 0 || free >= need)
}

/// What is free of some resources, as a step function of time. It may fall below zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    width: usize,
    /// When each step begins. The first begins at the start of time, and neighbouring steps differ.
    starts: Vec<Timestamp>,
    /// `width` amounts for each step.
    free: Vec<i64>,
}

impl Profile {
    pub fn new(capacity: &[i64]) -> Self {
        Self { width: capacity.len(), starts: vec![Timestamp(i64::MIN)], free: capacity.to_vec() }
    }

    pub fn take(&mut self, span: Span, amounts: &[i64]) {
        self.add(span, amounts, -1);
    }

    pub fn give(&mut self, span: Span, amounts: &[i64]) {
        self.add(span, amounts, 1);
    }

    pub fn at(&self, time: Timestamp) -> &[i64] {
        self.step(self.position(time))
    }

    /// The least that is free at any moment of the span, or at its start if it is empty.
    pub fn during(&self, span: Span) -> Resources {
        let first = self.position(span.start);
        let mut least = Resources::from_slice(self.step(first));
        for index in (first + 1..self.starts.len()).take_while(|&index| self.starts[index] < span.end) {
            for (least, free) in least.iter_mut().zip(self.step(index)) {
                *least = (*least).min(*free);
            }
        }
        least
    }

    /// The first moment from `from` at which `need` is free until `end_of` that moment.
    pub fn earliest(
        &self,
        from: Timestamp,
        need: &[i64],
        end_of: impl Fn(Timestamp) -> Timestamp,
    ) -> Option<Timestamp> {
        let mut start = from;
        for index in self.position(from)..self.starts.len() {
            let next = self.starts.get(index + 1).copied();
            if !covers(self.step(index), need) {
                start = next?;
            } else if next.is_none_or(|next| next >= end_of(start)) {
                break;
            }
        }
        Some(start)
    }

    /// The first moment from `from` at which `need` is not free.
    pub fn first_shortage(&self, from: Timestamp, need: &[i64]) -> Timestamp {
        let short = (self.position(from)..self.starts.len()).find(|&index| !covers(self.step(index), need));
        short.map_or(Timestamp::NEVER, |index| self.starts[index].max(from))
    }

    pub fn next_change(&self, after: Timestamp) -> Option<Timestamp> {
        self.starts.get(self.position(after) + 1).copied()
    }

    fn position(&self, time: Timestamp) -> usize {
        // Most questions are about now, which is in the first step.
        if self.starts.get(1).is_none_or(|&second| time < second) {
            return 0;
        }
        self.starts.partition_point(|&start| start <= time) - 1
    }

    fn step(&self, index: usize) -> &[i64] {
        &self.free[index * self.width..][..self.width]
    }

    fn add(&mut self, span: Span, amounts: &[i64], sign: i64) {
        if span.start >= span.end {
            return;
        }
        let first = self.split(span.start);
        let past = if span.end == Timestamp::NEVER { self.starts.len() } else { self.split(span.end) };
        for index in first..past {
            for (free, amount) in self.free[index * self.width..][..self.width].iter_mut().zip(amounts) {
                *free += sign * amount;
            }
        }
        self.join(past);
        self.join(first);
    }

    /// Makes a step begin at `time`, and returns its index.
    fn split(&mut self, time: Timestamp) -> usize {
        let index = self.position(time);
        if self.starts[index] == time {
            return index;
        }
        self.starts.insert(index + 1, time);
        let (from, length) = (index * self.width, self.free.len());
        self.free.resize(length + self.width, 0);
        self.free.copy_within(from..length, from + self.width);
        index + 1
    }

    fn join(&mut self, index: usize) {
        if index > 0 && index < self.starts.len() && self.step(index) == self.step(index - 1) {
            self.starts.remove(index);
            self.free.drain(index * self.width..(index + 1) * self.width);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CAPACITY: [i64; 2] = [8, 5];

    fn span(start: i64, length: i64) -> Span {
        Span { start: Timestamp(start), end: Timestamp(start + length) }
    }

    proptest! {
        #![proptest_config(crate::model::seeded(300))]

        #[test]
        fn agrees_with_an_array_of_seconds(
            takes in prop::collection::vec((0..30i64, 0..15i64, [0..5i64, 0..4i64]), 0..12),
            from in 0..40i64,
            length in 1..15i64,
            need in [1..10i64, 1..5i64],
        ) {
            let mut profile = Profile::new(&CAPACITY);
            let mut model = [CAPACITY; 80];
            for &(start, length, amounts) in &takes {
                profile.take(span(start, length), &amounts);
                for free in &mut model[start as usize..(start + length) as usize] {
                    *free = [free[0] - amounts[0], free[1] - amounts[1]];
                }
            }
            let window = |start: i64| &model[start as usize..(start + length) as usize];
            let enough = |free: &[i64; 2]| free[0] >= need[0] && free[1] >= need[1];

            let least = [0, 1].map(|resource| window(from).iter().map(|free| free[resource]).min().unwrap());
            prop_assert_eq!(&profile.during(span(from, length))[..], &least);
            let earliest = (from..60).find(|&start| window(start).iter().all(enough));
            prop_assert_eq!(profile.earliest(Timestamp(from), &need, |start| start + length), earliest.map(Timestamp));
            let shortage = (from..80).find(|&time| !enough(&model[time as usize]));
            prop_assert_eq!(profile.first_shortage(Timestamp(from), &need), shortage.map_or(Timestamp::NEVER, Timestamp));

            for &(start, length, amounts) in &takes {
                profile.give(span(start, length), &amounts);
            }
            prop_assert_eq!(profile, Profile::new(&CAPACITY));
        }
    }
}
