//! Licences with their counts: `matlab:2,ansys`.

use super::{TextError, digits};
use crate::model::Name;

const MAX_KINDS: usize = 1024;

/// A name alone is one licence, and repeats add up.
pub fn parse(text: &str) -> Result<Vec<(Name, u32)>, TextError> {
    let mut licenses: Vec<(Name, u32)> = Vec::new();
    for item in text.split([',', ';']).map(str::trim).filter(|item| !item.is_empty()) {
        let (name, count) = item.split_once([':', '=', '*']).unwrap_or((item, "1"));
        let is_name =
            !name.is_empty() && !name.contains(|character: char| character.is_whitespace() || character == '|');
        let Some(count) = digits::<u32>(count).filter(|_| is_name && licenses.len() < MAX_KINDS) else {
            return Err(TextError::new(item, "a licence", format_args!("write up to {MAX_KINDS} of NAME[:COUNT]")));
        };
        match licenses.iter_mut().find(|(known, _)| known == name) {
            Some((_, total)) => *total = total.saturating_add(count),
            None => licenses.push((name.into(), count)),
        }
    }
    Ok(licenses)
}

pub fn format(licenses: &[(Name, u32)]) -> String {
    licenses.iter().map(|(name, count)| format!("{name}:{count}")).collect::<Vec<_>>().join(",")
}
