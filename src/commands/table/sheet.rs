//! A long listing, laid out line by line and sorted at the end.

use super::layout::{Column, separate};
use super::order::{Rank, Ranks};
use super::{Cell, Field, Layout, Order};

/// Where a field's value comes from, in a group of like rows of type `S`.
pub enum Source<'c, S> {
    Shared(Cell<'c>),
    Own(fn(&S) -> Cell<'_>),
}

/// The line of a group of rows: what they share is written once, with gaps for the rest.
pub struct Stencil<'l, R, S> {
    gaps: Vec<Gap<'l, R, S>>,
    end: String,
    keys: Vec<Key<S>>,
}

struct Gap<'l, R, S> {
    before: String,
    column: &'l Column<'l, R>,
    value: fn(&S) -> Cell<'_>,
}

/// What one field of the order sorts a row by.
enum Key<S> {
    Shared(Rank),
    Own(fn(&S) -> Cell<'_>),
}

/// Lines that wait to be sorted. Their rows need not be kept, so a long listing is laid out while it arrives and
/// touches little memory. Every call must be given the same order.
#[derive(Default)]
pub struct Sheet<Tie> {
    text: String,
    scratch: String,
    /// Where each line starts in `text`, and what decides between it and a line that the order ties it with.
    lines: Vec<(usize, Tie)>,
    ranks: Ranks,
}

impl<Tie: Ord> Sheet<Tie> {
    pub fn add<R>(&mut self, layout: &Layout<R>, order: &Order<R>, row: &R, tie: Tie) {
        self.lines.push((self.text.len(), tie));
        layout.write_line(&mut self.text, &mut self.scratch, |field| field.value(row));
        self.ranks.add(order, row);
    }

    /// `None` if a field of the layout or of the order has no source.
    pub fn stencil<'l, 'c, R, S>(
        &mut self,
        layout: &'l Layout<R>,
        order: &Order<R>,
        shown: impl Fn(&Field<R>) -> Option<Source<'c, S>>,
        ranked: impl Fn(&Field<R>) -> Option<Source<'c, S>>,
    ) -> Option<Stencil<'l, R, S>> {
        let (mut gaps, mut text) = (Vec::new(), layout.prefix.clone());
        for column in &layout.columns {
            match shown(column.field)? {
                Source::Shared(cell) => column.write(&mut text, &mut self.scratch, &cell),
                Source::Own(value) => gaps.push(Gap { before: std::mem::take(&mut text), column, value }),
            }
            text.push_str(&column.suffix);
        }
        let key = |field| {
            Some(match ranked(field)? {
                Source::Shared(cell) => Key::Shared(self.ranks.of(cell)),
                Source::Own(value) => Key::Own(value),
            })
        };
        Some(Stencil { gaps, end: text + "\n", keys: order.fields().map(key).collect::<Option<_>>()? })
    }

    pub fn fill_in<R, S>(&mut self, stencil: &Stencil<R, S>, row: &S, tie: Tie) {
        self.lines.push((self.text.len(), tie));
        for Gap { before, column, value } in &stencil.gaps {
            separate(&mut self.text, before);
            column.write(&mut self.text, &mut self.scratch, &value(row));
        }
        self.text.push_str(&stencil.end);
        for key in &stencil.keys {
            let rank = match key {
                Key::Shared(rank) => *rank,
                Key::Own(value) => self.ranks.of(value(row)),
            };
            self.ranks.values.push(rank);
        }
    }

    pub fn line_count(&self) -> usize {
        self.lines.len()
    }

    pub fn print<R>(self, header: String, order: &Order<R>) -> std::io::Result<()> {
        let Self { text, lines, ranks, .. } = self;
        let mut positions = Vec::from_iter(0..lines.len());
        positions.sort_by_key(|&line| &lines[line].1);
        ranks.sort(order, &mut positions);
        let start = |line: usize| lines.get(line).map_or(text.len(), |(start, _)| *start);
        super::print_rows(header, positions, |page, line| page.push_str(&text[start(line)..start(line + 1)]))
    }
}
