//! Trackable resources, such as `cpu=4,mem=8G,node=1`. Counts of zero are left out.

use std::fmt::Write;

use super::size;
use crate::model::Tres;

/// In the order that `scontrol` and `squeue` print.
pub fn format(tres: &Tres) -> String {
    join(tres.iter())
}

/// By name, as `sacct` prints.
pub fn format_sorted(tres: &Tres) -> String {
    let mut counts: Vec<_> = tres.iter().collect();
    // The `=` takes part in the order, which puts `gres/gpu:a100=1` before `gres/gpu=1`.
    counts.sort_by(|(left, _), (right, _)| left.bytes().chain([b'=']).cmp(right.bytes().chain([b'='])));
    join(counts.into_iter())
}

fn join<'a>(counts: impl Iterator<Item = (&'a str, u64)>) -> String {
    let mut text = String::new();
    for (name, count) in counts.filter(|(_, count)| *count > 0) {
        text.extend((!text.is_empty()).then_some(','));
        let _ =
            if name == "mem" { write!(text, "mem={}", size::format_mb(count)) } else { write!(text, "{name}={count}") };
    }
    text
}
