//! Sort specifications like `P,t,-p`.

use std::cmp::Ordering;
use std::ops::Range;

use anyhow::Context;

use super::{Cell, Field, Layout};

/// Fields, each with whether it descends.
pub struct Order<'t, R>(Vec<(&'t Field<R>, bool)>);

impl<'t, R> Order<'t, R> {
    /// Letters with a sign or none, with or without commas between; or fields' whole names between commas.
    pub fn parse(fields: &'t [Field<R>], specification: &str) -> anyhow::Result<Self> {
        let mut keys = Vec::new();
        for part in specification.split(',').map(str::trim) {
            if let Some(field) = fields.iter().find(|field| field.is_named(part.trim_start_matches(['+', '-']))) {
                keys.push((field, part.starts_with('-')));
                continue;
            }
            let mut descends = false;
            for letter in part.chars() {
                if letter != '+' && letter != '-' {
                    let field = fields.iter().find(|field| field.letter == Some(letter));
                    keys.push((field.with_context(|| format!("Invalid sort specification: {letter}"))?, descends));
                }
                descends = letter == '-';
            }
        }
        Ok(Self(keys))
    }

    /// The rows in order. Those that tie stay as they were.
    pub fn sorted<'r>(&self, rows: &'r [R]) -> Vec<&'r R> {
        let cells: Vec<_> = rows.iter().flat_map(|row| self.0.iter().map(|(field, _)| field.rank(row))).collect();
        let mut positions: Vec<usize> = (0..rows.len()).collect();
        positions.sort_by(|&a, &b| self.compare(&cells, a, b));
        positions.into_iter().map(|index| &rows[index]).collect()
    }

    /// `cells` has the ranks of one row after another, and `a` and `b` are positions of rows.
    fn compare(&self, cells: &[Cell], a: usize, b: usize) -> Ordering {
        let cells_of = |row: usize| &cells[row * self.0.len()..][..self.0.len()];
        let pairs = cells_of(a).iter().zip(cells_of(b)).zip(&self.0);
        let mut orders = pairs.map(|((a, b), (_, descends))| if *descends { b.compare(a) } else { a.compare(b) });
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}

/// Lines that wait to be sorted. Their rows need not be kept, so a long listing is laid out while it arrives and
/// touches little memory. Every call must be given the same order.
#[derive(Default)]
pub struct Sheet<Tie> {
    text: String,
    scratch: String,
    /// Where each line is in `text`, and what decides between it and a line that the order ties it with.
    lines: Vec<(Range<usize>, Tie)>,
    ranks: Vec<Cell<'static>>,
}

impl<Tie: Ord> Sheet<Tie> {
    pub fn add<R>(&mut self, layout: &Layout<R>, order: &Order<R>, row: &R, tie: Tie) {
        let start = self.text.len();
        layout.write_line(&mut self.text, &mut self.scratch, |field| field.value(row));
        self.lines.push((start..self.text.len(), tie));
        self.ranks.extend(order.0.iter().map(|(field, _)| field.rank(row).into_owned()));
    }

    pub fn print<R>(&self, header: String, order: &Order<R>) -> std::io::Result<()> {
        let mut positions: Vec<usize> = (0..self.lines.len()).collect();
        positions
            .sort_by(|&a, &b| order.compare(&self.ranks, a, b).then_with(|| self.lines[a].1.cmp(&self.lines[b].1)));
        super::print_rows(header, positions, |text, line| text.push_str(&self.text[self.lines[line].0.clone()]))
    }
}
