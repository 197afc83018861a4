//! Sets of small numbers, written like `0-3,7`: array tasks, CPUs, devices.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Held as sorted, inclusive ranges that neither touch nor overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Vec<(u32, u32)>", into = "Vec<(u32, u32)>")]
pub struct IndexSet(Vec<(u32, u32)>);

impl IndexSet {
    pub fn ranges(&self) -> &[(u32, u32)] {
        &self.0
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u32> + '_ {
        self.0.iter().flat_map(|&(first, last)| first..=last)
    }

    pub fn len(&self) -> u64 {
        self.0.iter().map(|&(first, last)| u64::from(last - first) + 1).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.0.first().map(|range| range.0)
    }

    pub fn last(&self) -> Option<u32> {
        self.0.last().map(|range| range.1)
    }

    pub fn contains(&self, index: u32) -> bool {
        self.0.get(self.0.partition_point(|range| range.1 < index)).is_some_and(|range| range.0 <= index)
    }

    /// The lowest `count` numbers, or all if there are fewer.
    pub fn first_n(&self, mut count: u64) -> Self {
        let cut = self.0.iter().map_while(|&(first, last)| {
            let taken = count.min(u64::from(last - first) + 1);
            count -= taken;
            Some((first, first + taken.checked_sub(1)? as u32))
        });
        Self(cut.collect())
    }

    pub fn union(&self, other: &Self) -> Self {
        [self.ranges(), other.ranges()].concat().into()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.shared_ranges(other).collect())
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.shared_ranges(other).next().is_some()
    }

    /// Walks the smaller set and searches the larger, so that asking about one task of a scattered array is cheap.
    fn shared_ranges<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (u32, u32)> {
        let (few, many) = if self.0.len() <= other.0.len() { (&self.0, &other.0) } else { (&other.0, &self.0) };
        let (lowest, highest) = (many.first().map_or(0, |range| range.0), many.last().map_or(0, |range| range.1));
        let within = few[few.partition_point(|range| range.1 < lowest)..].iter().take_while(move |it| it.0 <= highest);
        within.flat_map(move |&(first, last)| {
            let from = many.partition_point(|range| range.1 < first);
            let met = many[from..].iter().take_while(move |range| range.0 <= last);
            met.map(move |range| (range.0.max(first), range.1.min(last)))
        })
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut kept = Vec::new();
        for &(first, last) in &self.0 {
            let mut next = Some(first);
            let cuts = &other.0[other.0.partition_point(|cut| cut.1 < first)..];
            for cut in cuts.iter().take_while(|cut| cut.0 <= last) {
                kept.extend(next.filter(|&next| next < cut.0).map(|next| (next, cut.0 - 1)));
                next = cut.1.checked_add(1);
            }
            kept.extend(next.filter(|&next| next <= last).map(|next| (next, last)));
        }
        Self(kept)
    }
}

impl From<Vec<(u32, u32)>> for IndexSet {
    /// From inclusive ranges in any order. A range that runs backwards is empty.
    fn from(mut ranges: Vec<(u32, u32)>) -> Self {
        ranges.retain(|range| range.0 <= range.1);
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let joins = next.0 <= kept.1.saturating_add(1);
            if joins {
                kept.1 = kept.1.max(next.1);
            }
            joins
        });
        Self(ranges)
    }
}

impl From<IndexSet> for Vec<(u32, u32)> {
    fn from(set: IndexSet) -> Self {
        set.0
    }
}

impl FromIterator<u32> for IndexSet {
    fn from_iter<I: IntoIterator<Item = u32>>(indexes: I) -> Self {
        let mut set = Self::from(indexes.into_iter().map(|index| (index, index)).collect::<Vec<_>>());
        set.0.shrink_to_fit();
        set
    }
}

impl fmt::Display for IndexSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (position, &(first, last)) in self.0.iter().enumerate() {
            let comma = if position == 0 { "" } else { "," };
            if first == last { write!(f, "{comma}{first}") } else { write!(f, "{comma}{first}-{last}") }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::model::seeded(256))]

        #[test]
        fn agrees_with_a_plain_set(a: BTreeSet<u8>, b: BTreeSet<u8>) {
            // At the top of the range, where a careless increment would overflow.
            let high = |index: &u8| u32::MAX - u32::from(*index);
            let (left, right): (IndexSet, IndexSet) = (a.iter().map(high).collect(), b.iter().map(high).collect());
            prop_assert_eq!(left.without(&right), a.difference(&b).map(high).collect());
            prop_assert_eq!(left.intersection(&right), a.intersection(&b).map(high).collect());
            prop_assert_eq!(left.intersects(&right), !a.is_disjoint(&b));
            prop_assert_eq!(left.union(&right), a.union(&b).map(high).collect());
            prop_assert_eq!(left.first_n(b.len() as u64), left.iter().take(b.len()).collect());
            prop_assert_eq!(left.len(), a.len() as u64);
            for index in 0..=u8::MAX {
                prop_assert_eq!(left.contains(high(&index)), a.contains(&index));
            }
        }
    }
}
