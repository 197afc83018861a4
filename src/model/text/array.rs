//! The tasks of an array: `0-15`, `1,3,5`, `0-30:5`, `1-90%5`.

use super::{TextError, digits, items};
use crate::model::IndexSet;
use crate::model::edits::NewArray;

/// One more than the highest index that `MaxArraySize` can allow.
pub const MAX_SIZE: u32 = 4_000_001;

/// A throttle of zero is none.
pub fn parse(text: &str) -> Result<NewArray, TextError> {
    let (indexes, throttle) = unbracket(text).split_once('%').unwrap_or((text, ""));
    let refuse = || TextError::new(text, "an array", "follow % with the most tasks that may run at once");
    let throttle = if throttle.is_empty() { 0 } else { digits(throttle).ok_or_else(refuse)? };
    Ok(NewArray { tasks: parse_indexes(indexes)?, throttle: (throttle > 0).then_some(throttle) })
}

/// Numbers and ranges with optional steps, in square brackets or not. Never empty.
pub fn parse_indexes(text: &str) -> Result<IndexSet, TextError> {
    let refuse = |fix: &str| TextError::new(text, "a list of indexes", fix);
    let form = || refuse("write numbers and rising ranges, as in 1,3,10-20 or 0-100:5");
    let mut ranges = Vec::new();
    for item in items(unbracket(text)) {
        let (first, last, step) = read_range(item).ok_or_else(form)?;
        if last >= MAX_SIZE || ranges.len() > MAX_SIZE as usize {
            return Err(refuse(&format!("neither an index nor their number may be over {}", MAX_SIZE - 1)));
        }
        match step {
            1 => ranges.push((first, last)),
            _ => ranges.extend((first..=last).step_by(step).map(|index| (index, index))),
        }
    }
    if ranges.is_empty() { Err(form()) } else { Ok(ranges.into()) }
}

fn read_range(item: &str) -> Option<(u32, u32, usize)> {
    let (range, step) = item.split_once(':').unwrap_or((item, "1"));
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    Some((digits(first)?, digits(last)?, digits(step)?)).filter(|(first, last, step)| first <= last && *step > 0)
}

fn unbracket(text: &str) -> &str {
    text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text)
}
