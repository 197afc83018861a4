//! Jobs and steps as commands name them: `7`, `7_3`, `7_[1-4]`, `7+1`, `7.0`, `7_3.batch`.

use super::{TextError, array, digits, split_outside_brackets};
use crate::model::{EXTERN_STEP, INTERACTIVE_STEP, JobId, JobRef, StepId};

pub fn parse(text: &str) -> Result<(JobRef, Option<StepId>), TextError> {
    read(text).ok_or_else(|| TextError::new(text, "a job id", "write it as 7, 7_3, 7_[1-4] or, for a step, 7.0"))
}

/// Separated by commas or blanks.
pub fn parse_list(text: &str) -> Result<Vec<(JobRef, Option<StepId>)>, TextError> {
    split_outside_brackets(text, |character| character == ',' || character.is_whitespace()).map(parse).collect()
}

fn read(text: &str) -> Option<(JobRef, Option<StepId>)> {
    let (job, step) = match text.split_once('.') {
        Some((job, "batch")) => (job, Some(StepId::Batch)),
        Some((job, "extern")) => (job, Some(StepId::Numbered(EXTERN_STEP))),
        Some((job, "interactive")) => (job, Some(StepId::Numbered(INTERACTIVE_STEP))),
        Some((job, number)) => (job, Some(StepId::Numbered(digits(number)?))),
        None => (text, None),
    };
    if let Some((leader, offset)) = job.split_once('+') {
        let (leader, offset) = (digits::<u32>(leader).filter(|&id| id > 0)?, digits(offset)?);
        return Some((JobRef { id: JobId(leader.checked_add(offset)?), tasks: None, offset: Some(offset) }, step));
    }
    let (id, tasks) = match job.split_once('_') {
        Some((id, "*")) => (id, None),
        // With the throttle that `squeue` prints in it, so that its output can be pasted.
        Some((id, tasks)) => (id, Some(array::parse(tasks).ok()?.tasks)),
        None => (job, None),
    };
    Some((JobRef { id: JobId(digits(id).filter(|&id| id > 0)?), tasks, offset: None }, step))
}
