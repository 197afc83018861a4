//! Sort specifications like `P,t,-p`.

use std::cmp::Ordering;

use anyhow::Context;

use super::{Cell, Field};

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
        let cells: Vec<Cell> = rows.iter().flat_map(|row| self.0.iter().map(|(field, _)| field.rank(row))).collect();
        let cells_of = |index: usize| &cells[index * self.0.len()..][..self.0.len()];
        let mut positions: Vec<usize> = (0..rows.len()).collect();
        positions.sort_by(|&a, &b| {
            let pairs = cells_of(a).iter().zip(cells_of(b)).zip(&self.0);
            let mut orders = pairs.map(|((a, b), (_, descends))| if *descends { b.compare(a) } else { a.compare(b) });
            orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        });
        positions.into_iter().map(|index| &rows[index]).collect()
    }
}
