//! Sort specifications like `P,t,-p`.

use std::cmp::Ordering;

use foldhash::HashMap;

use super::{Cell, Field};
use crate::model::text::hostlist;

/// Fields, each with whether it descends.
pub struct Order<'t, R>(Vec<(&'t Field<R>, bool)>);

impl<'t, R> Order<'t, R> {
    /// Letters with a sign or none, with or without commas between; or fields' whole names between commas.
    pub fn parse(fields: &'t [Field<R>], specification: &str) -> anyhow::Result<Self> {
        match Self::parse_known(fields, specification) {
            (_, Some(letter)) => anyhow::bail!("Invalid sort specification: {letter}"),
            (order, None) => Ok(order),
        }
    }

    /// Passes over the letters of no field, and returns the first of them too.
    pub fn parse_known(fields: &'t [Field<R>], specification: &str) -> (Self, Option<char>) {
        let (mut keys, mut unknown) = (Vec::new(), None);
        for part in specification.split(',').map(str::trim) {
            if let Some(field) = fields.iter().find(|field| field.is_named(part.trim_start_matches(['+', '-']))) {
                keys.push((field, part.starts_with('-')));
                continue;
            }
            let mut descends = false;
            for letter in part.chars() {
                if letter != '+' && letter != '-' {
                    match fields.iter().find(|field| field.letter == Some(letter)) {
                        Some(field) => keys.push((field, descends)),
                        None => unknown = unknown.or(Some(letter)),
                    }
                }
                descends = letter == '-';
            }
        }
        (Self(keys), unknown)
    }

    pub fn fields(&self) -> impl Iterator<Item = &'t Field<R>> {
        self.0.iter().map(|(field, _)| *field)
    }

    /// The rows in order. Those that tie stay as they were.
    pub fn sorted<'r>(&self, rows: &'r [R]) -> Vec<&'r R> {
        let mut ranks = Ranks::default();
        rows.iter().for_each(|row| ranks.add(self, row));
        let mut positions = Vec::from_iter(0..rows.len());
        ranks.sort(self, &mut positions);
        positions.into_iter().map(|index| &rows[index]).collect()
    }
}

/// The values that rows are sorted by, one row after another. They are kept as numbers, which compare quickly.
#[derive(Default)]
pub(super) struct Ranks {
    pub values: Vec<Rank>,
    /// Each text, with the number that stands for it until all are known.
    texts: HashMap<String, i64>,
}

pub(super) type Rank = (Kind, i64);

/// In the order that they sort in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Absent,
    Number,
    Real,
    Hosts,
    Text,
    Unbounded,
}

impl Ranks {
    pub fn add<R>(&mut self, order: &Order<R>, row: &R) {
        for field in order.fields() {
            let rank = self.of(field.rank(row));
            self.values.push(rank);
        }
    }

    #[inline]
    pub fn of(&mut self, cell: Cell) -> Rank {
        match cell {
            Cell::Absent(_) => (Kind::Absent, 0),
            Cell::Unbounded(_) => (Kind::Unbounded, 0),
            Cell::Hosts(text) => (Kind::Hosts, self.number(&text)),
            Cell::Text(text) => (Kind::Text, self.number(&text)),
            // The bits of a number's size are in the order of the sizes.
            Cell::Real(real, _) => (Kind::Real, real.abs().to_bits() as i64 * if real < 0.0 { -1 } else { 1 }),
            cell => (Kind::Number, cell.number().unwrap_or(0)),
        }
    }

    fn number(&mut self, text: &str) -> i64 {
        let next = self.texts.len() as i64;
        self.texts.get(text).copied().unwrap_or_else(|| *self.texts.entry(text.into()).or_insert(next))
    }

    /// Puts positions of rows in order. Those that tie stay as they were.
    pub fn sort<R>(mut self, order: &Order<R>, positions: &mut [usize]) {
        self.put_texts_in_order(Kind::Text, str::cmp);
        self.put_texts_in_order(Kind::Hosts, hostlist::compare);
        let mut keyed = Vec::with_capacity(positions.len());
        // The weakest field first. Most have few values, and sorting by one of those takes little more than one look.
        for (key, (_, descends)) in order.0.iter().enumerate().rev() {
            let value = |row: usize| self.values[row * order.0.len() + key];
            if (1..positions.len()).all(|row| value(row) == value(0)) {
                continue;
            }
            // Flipping every bit reverses the order.
            let flip = -i8::from(*descends);
            let entry = |&row: &usize| (value(row).0 as i8 ^ flip, value(row).1 ^ i64::from(flip), row as u32);
            keyed.splice(.., positions.iter().map(entry));
            keyed.sort_by_key(|&(kind, number, _)| i128::from(kind) << 64 | i128::from(number as u64 ^ 1 << 63));
            positions.iter_mut().zip(&keyed).for_each(|(position, entry)| *position = entry.2 as usize);
        }
    }

    fn put_texts_in_order(&mut self, kind: Kind, compare: fn(&str, &str) -> Ordering) {
        if self.values.iter().all(|value| value.0 != kind) {
            return;
        }
        let mut texts: Vec<_> = self.texts.iter().collect();
        texts.sort_unstable_by(|a, b| compare(a.0, b.0));
        let mut places = vec![0; texts.len()];
        for (place, equals) in (0..).zip(texts.chunk_by(|a, b| compare(a.0, b.0).is_eq())) {
            equals.iter().for_each(|&(_, &number)| places[number as usize] = place);
        }
        self.values.iter_mut().filter(|value| value.0 == kind).for_each(|value| value.1 = places[value.1 as usize]);
    }
}
