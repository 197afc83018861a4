//! Lists of names such as `rack[1-2]-n[01-12],login`.

use std::cmp::Ordering;
use std::fmt::Write;

use super::{TextError, digits, split_number, split_outside_brackets};
use crate::model::Name;

/// The most names that one list may stand for.
pub const MAX_NAMES: usize = 65_536;
const MAX_NAME_BYTES: usize = 1024;

/// Names in the order written, repeats included. Commas and blanks both separate.
pub fn expand(text: &str) -> Result<Vec<Name>, TextError> {
    let mut names = Vec::new();
    for pattern in split_outside_brackets(text, |character| character == ',' || character.is_whitespace()) {
        let expanded = expand_pattern(pattern, MAX_NAMES - names.len());
        names.extend(expanded.map_err(|fix| TextError::new(pattern, "a list of names", fix))?);
    }
    Ok(names)
}

fn expand_pattern(pattern: &str, room: usize) -> Result<Vec<Name>, String> {
    let mut stems = vec![String::new()];
    let mut rest = pattern;
    while let Some((literal, opened)) = rest.split_once('[') {
        let (ranges, after) = opened.split_once(']').ok_or("close the bracket, as in n[1-4]")?;
        let numbers = expand_ranges(ranges, room / stems.len())?;
        check_literal(&stems, literal)?;
        let join = |stem: &String, number: &String| [stem, literal, number].concat();
        // As in Slurm, the last bracket counts fastest, then the first, then the second.
        stems = if after.contains('[') {
            numbers.iter().flat_map(|number| stems.iter().map(move |stem| join(stem, number))).collect()
        } else {
            stems.iter().flat_map(|stem| numbers.iter().map(move |number| join(stem, number))).collect()
        };
        rest = after;
    }
    check_literal(&stems, rest)?;
    if stems.len() > room {
        return Err(too_many());
    }
    Ok(stems.into_iter().map(|stem| Name::from(stem + rest)).collect())
}

fn check_literal(stems: &[String], literal: &str) -> Result<(), String> {
    if literal.contains(']') {
        return Err("it closes a bracket that was not opened".into());
    }
    if stems.iter().any(|stem| stem.len() + literal.len() > MAX_NAME_BYTES) {
        return Err(format!("keep each name under {MAX_NAME_BYTES} bytes"));
    }
    Ok(())
}

fn expand_ranges(ranges: &str, room: usize) -> Result<Vec<String>, String> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let bounds =
            digits::<u64>(low).zip(digits::<u64>(high)).filter(|(first, last)| first <= last && low.len() <= 20);
        let (first, last) = bounds.ok_or("put rising numbers between the brackets, as in n[1-4,7]")?;
        if last - first >= (room - numbers.len()) as u64 {
            return Err(too_many());
        }
        numbers.extend((first..=last).map(|number| format!("{number:0width$}", width = low.len())));
    }
    Ok(numbers)
}

fn too_many() -> String {
    format!("a list may hold at most {MAX_NAMES} names")
}

/// Consecutive numbers, all padded to the width of the first.
struct Range {
    first: u64,
    last: u64,
    width: usize,
}

impl Range {
    fn is_continued_by(&self, next: &Self) -> bool {
        let natural_width = next.first.checked_ilog10().unwrap_or(0) as usize + 1;
        self.last.checked_add(1) == Some(next.first) && next.width == self.width.max(natural_width)
    }
}

/// The shortest spelling that keeps the order. A lone name is never bracketed.
pub fn fold(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut groups: Vec<(Name, Vec<Range>)> = Vec::new();
    for name in names {
        let name = name.as_ref();
        let (stem, number) = name.split_at(name.trim_end_matches(|character: char| character.is_ascii_digit()).len());
        let Some(range) = digits(number).map(|first| Range { first, last: first, width: number.len() }) else {
            groups.push((name.into(), Vec::new()));
            continue;
        };
        match groups.last_mut().filter(|(last_stem, ranges)| last_stem == stem && !ranges.is_empty()) {
            Some((_, ranges)) => match ranges.last_mut().filter(|last| last.is_continued_by(&range)) {
                Some(last) => last.last = range.last,
                None => ranges.push(range),
            },
            None => groups.push((stem.into(), vec![range])),
        }
    }
    let mut text = String::new();
    for (stem, ranges) in &groups {
        text.extend([if text.is_empty() { "" } else { "," }, stem]);
        write_ranges(&mut text, ranges);
    }
    text
}

fn write_ranges(text: &mut String, ranges: &[Range]) {
    let bracketed = ranges.len() > 1 || ranges.iter().any(|range| range.first != range.last);
    text.extend(bracketed.then_some('['));
    for (position, &Range { first, last, width }) in ranges.iter().enumerate() {
        text.extend((position > 0).then_some(','));
        let _ = if first == last {
            write!(text, "{first:0width$}")
        } else {
            write!(text, "{first:0width$}-{last:0width$}")
        };
    }
    text.extend(bracketed.then_some(']'));
}

/// Orders names with their numbers compared as numbers: `n2` before `n10`, and `n9` before `n01`.
pub fn compare(left: &str, right: &str) -> Ordering {
    pieces(left).cmp(pieces(right))
}

/// Each stretch of other characters, with the length and the digits of the number after it.
fn pieces(mut name: &str) -> impl Iterator<Item = (&str, usize, &str)> {
    std::iter::from_fn(move || {
        (!name.is_empty()).then(|| {
            let (stem, rest) = name.split_at(name.bytes().take_while(|byte| !byte.is_ascii_digit()).count());
            let (number, rest) = split_number(rest);
            name = rest;
            (stem, number.len(), number)
        })
    })
}
