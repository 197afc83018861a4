//! Node counts: `2`, `2-4`.

use super::{TextError, scaled_count};
use crate::model::NodeCount;

/// A single number is both the least and the most.
pub fn parse_count(text: &str) -> Result<NodeCount, TextError> {
    let refuse = |fix| TextError::new(text, "a node count", fix);
    let count = |text| scaled_count(text).and_then(|count| u32::try_from(count).ok());
    let (min, max) = text.split_once('-').unwrap_or((text, text));
    match (count(min), count(max)) {
        (Some(min), Some(max)) if min > max => Err(refuse("put the smaller number first")),
        (Some(min), Some(max)) if max > 0 => Ok(NodeCount { min: min.max(1), max }),
        _ => Err(refuse("write a number above zero, or a range such as 2-4")),
    }
}
