//! `--dependency` lists: `afterok:1:2,afterany:3`, `after:4+10?singleton`.

use super::{TextError, digits};
use crate::model::{Clause, Condition, Dependency, JobId, MOST_CLAUSES, Parent, Progress};

const FORM: &str = "write TYPE:JOB[:JOB...] with after, afterany, afterok, afternotok or aftercorr, or singleton";

/// An empty text, or `0`, is no dependency. One `?` makes the whole list a choice.
pub fn parse(text: &str) -> Result<Dependency, TextError> {
    let mut dependency = Dependency { clauses: Vec::new(), any: text.contains('?') };
    if matches!(text, "" | "0") {
        return Ok(dependency);
    }
    let mut seen = std::collections::HashSet::new();
    // What `scontrol show job` prints may be pasted back.
    let lower = text.to_ascii_lowercase().replace("(unfulfilled)", "").replace("(failed)", "");
    for part in lower.split([',', '?']) {
        let conditions = read_part(part).ok_or_else(|| TextError::new(part, "a dependency", FORM))?;
        let new = conditions.into_iter().filter(|&condition| seen.insert(describe(condition)));
        dependency.clauses.extend(new.map(|condition| Clause { condition, progress: Progress::Waiting }));
        if dependency.clauses.len() > MOST_CLAUSES {
            return Err(TextError::new(text, "a dependency", format_args!("name at most {MOST_CLAUSES} jobs")));
        }
    }
    Ok(dependency)
}

fn read_part(part: &str) -> Option<Vec<Condition>> {
    if part == "singleton" {
        return Some(vec![Condition::Singleton]);
    }
    let (kind, parents) = part.split_once(':').unwrap_or(("afterany", part));
    parents.split(':').map(|parent| read_condition(kind, parent)).collect()
}

fn read_condition(kind: &str, text: &str) -> Option<Condition> {
    let (parent, minutes) = text.split_once('+').filter(|_| kind == "after").unwrap_or((text, "0"));
    let (job, task) = match parent.split_once('_') {
        Some((job, "*")) => (job, None),
        Some((job, task)) => (job, Some(digits(task)?)),
        None => (parent, None),
    };
    let parent = Parent { job: JobId(digits(job).filter(|&id| id > 0)?), task };
    match kind {
        "after" => Some(Condition::After(parent, digits(minutes)?)),
        // Without burst buffers, a job's stage-out is over when the job is.
        "afterany" | "afterburstbuffer" => Some(Condition::AfterAny(parent)),
        "afterok" => Some(Condition::AfterOk(parent)),
        "afternotok" => Some(Condition::AfterNotOk(parent)),
        "aftercorr" => Some(Condition::AfterCorresponding(parent)),
        _ => None,
    }
}

/// As `squeue` prints what is left: `afterok:1(unfulfilled),afterok:2(failed)`. Empty once all is met.
pub fn format(dependency: &Dependency) -> String {
    let clause = |clause: &Clause| {
        let progress = if clause.progress == Progress::Failed { "failed" } else { "unfulfilled" };
        format!("{}({progress})", describe(clause.condition))
    };
    dependency.clauses.iter().map(clause).collect::<Vec<_>>().join(if dependency.any { "?" } else { "," })
}

/// One condition as it is typed: `afterok:7_2`.
pub fn describe(condition: Condition) -> String {
    let (kind, parent, minutes) = match condition {
        Condition::Singleton => return "singleton".into(),
        Condition::After(parent, minutes) => ("after", parent, minutes),
        Condition::AfterAny(parent) => ("afterany", parent, 0),
        Condition::AfterOk(parent) => ("afterok", parent, 0),
        Condition::AfterNotOk(parent) => ("afternotok", parent, 0),
        Condition::AfterCorresponding(parent) => ("aftercorr", parent, 0),
    };
    let task = match parent.task {
        None => String::new(),
        Some(Parent::EVERY_TASK) => "_*".into(),
        Some(task) => format!("_{task}"),
    };
    let delay = if minutes > 0 { format!("+{minutes}") } else { String::new() };
    format!("{kind}:{}{task}{delay}", parent.job)
}
