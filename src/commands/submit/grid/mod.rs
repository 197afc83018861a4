//! `qsub`, `qstat` and `qdel`, as Torque, PBS and Grid Engine have them.

mod defaults;
mod engine;
mod engine_resources;
mod patterns;
mod pbs;
mod pbs_resources;
pub mod qdel;
pub mod qstat;
pub mod qsub;
mod reading;
mod syntax;
mod translation;
mod values;

#[cfg(test)]
mod tests;

pub use pbs::settings_for_sbatch;
pub use syntax::{Row, tables};

use super::options::Mistake;
use crate::config::QSUB_DIALECTS;
use crate::model::text::{after_prefix, array, digits, items};
use crate::model::{Dialect, Failure, JobId, JobRef};
use crate::protocol::client::Client;
use crate::protocol::requests::ShowConfig;

const DIALECT_VARIABLE: &str = "ROTA_QSUB";

/// The dialect that the user or the site has chosen.
fn configured_dialect(client: &mut Client) -> Result<Option<Dialect>, Failure> {
    let named = |word: &str| {
        QSUB_DIALECTS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|(_, dialect)| *dialect)
    };
    if let Some(word) = std::env::var(DIALECT_VARIABLE).ok().filter(|word| !word.is_empty()) {
        return named(&word).map(Some).ok_or_else(|| Failure::other(format!("{DIALECT_VARIABLE} must be pbs or sge")));
    }
    let rows = client.list(ShowConfig)?;
    let mut words = rows.iter().filter(|(key, _)| key == "SchedulerParameters").flat_map(|(_, value)| items(value));
    Ok(words.find_map(|word| named(after_prefix(word, "qsub=")?)))
}

/// `7`, `7.host`, `7[]`, `7[3].host`, and Grid Engine's `7.3` and `7.1-4`.
fn parse_job(text: &str) -> Option<JobRef> {
    let text = text.split('@').next()?;
    let (job, suffix) = text.split_once('.').unwrap_or((text, ""));
    let (id, tasks) = match job.split_once('[') {
        Some((id, "]")) => (id, None),
        Some((id, tasks)) => (id, Some(array::parse_indexes(tasks.strip_suffix(']')?).ok()?)),
        None if suffix.bytes().all(|byte| b"0123456789-:,".contains(&byte)) && !suffix.is_empty() => {
            (job, Some(array::parse_indexes(suffix).ok()?))
        }
        None => (job, None),
    };
    Some(JobRef { id: JobId(digits(id).filter(|&id| id > 0)?), tasks, offset: None })
}

/// Whether `text` fits a pattern in which `*` is any text and `?` any character.
fn fits(pattern: &str, text: &str) -> bool {
    let text: Vec<char> = text.chars().collect();
    // Whether the pattern so far can match each start of the text, by its length.
    let mut reached: Vec<bool> = (0..=text.len()).map(|length| length == 0).collect();
    for symbol in pattern.chars() {
        let shortest = reached.iter().position(|&matched| matched);
        let extends = |length: usize| match symbol {
            '*' => shortest.is_some_and(|shortest| length >= shortest),
            _ => length > 0 && reached[length - 1] && (symbol == '?' || symbol == text[length - 1]),
        };
        reached = (0..=text.len()).map(extends).collect();
    }
    reached[text.len()]
}

impl From<Failure> for Mistake {
    fn from(failure: Failure) -> Self {
        Self::error(&failure).hint(failure.detail)
    }
}
