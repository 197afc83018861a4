//! `--mail-type` lists.

use super::{TextError, items};
use crate::model::MailEvent::{self, *};

/// In the order that `scontrol` prints.
const NAMES: [(&str, MailEvent); 10] = [
    ("ARRAY_TASKS", ArrayTasks),
    ("INVALID_DEPEND", InvalidDependency),
    ("BEGIN", Begin),
    ("END", End),
    ("FAIL", Fail),
    ("REQUEUE", Requeue),
    ("TIME_LIMIT_50", TimeUsed(50)),
    ("TIME_LIMIT_80", TimeUsed(80)),
    ("TIME_LIMIT_90", TimeUsed(90)),
    ("TIME_LIMIT", TimeUsed(100)),
];
const ALL: [MailEvent; 5] = [InvalidDependency, Begin, End, Fail, Requeue];

/// Sorted and without repeats. `NONE` cancels the whole list. As in Slurm, an unknown word beside known ones is
/// passed over, because working scripts carry words such as `ABORT`.
pub fn parse(text: &str) -> Result<Vec<MailEvent>, TextError> {
    let mut events = Vec::new();
    let mut understood = false;
    for word in items(text).map(str::to_ascii_uppercase) {
        match (word.as_str(), NAMES.iter().find(|(name, _)| *name == word)) {
            ("NONE", _) => return Ok(Vec::new()),
            ("ALL", _) => events.extend(ALL),
            ("STAGE_OUT", _) => {}
            (_, Some(&(_, event))) => events.push(event),
            (_, None) => continue,
        }
        understood = true;
    }
    events.sort();
    events.dedup();
    let fix =
        "choose from NONE, ALL, BEGIN, END, FAIL, REQUEUE, INVALID_DEPEND, TIME_LIMIT[_50|_80|_90] and ARRAY_TASKS";
    if understood { Ok(events) } else { Err(TextError::new(text, "a kind of mail", fix)) }
}

pub fn format(events: &[MailEvent]) -> String {
    let mut names: Vec<_> = NAMES.iter().filter(|(_, event)| events.contains(event)).map(|(name, _)| *name).collect();
    // Slurm's `ALL` includes an event that never happens here.
    if ALL.iter().all(|event| events.contains(event)) {
        names.insert(ALL.len() + usize::from(events.contains(&ArrayTasks)), "STAGE_OUT");
    }
    names.join(",")
}

/// The names that differ in JSON, and what they are there.
pub const JSON_NAMES: [(&str, &str); 5] = [
    ("INVALID_DEPEND", "INVALID_DEPENDENCY"),
    ("TIME_LIMIT_50", "TIME=50%"),
    ("TIME_LIMIT_80", "TIME=80%"),
    ("TIME_LIMIT_90", "TIME=90%"),
    ("TIME_LIMIT", "TIME=100%"),
];

pub fn format_for_json(events: &[MailEvent]) -> String {
    let names = format(events);
    let renamed = items(&names).map(|name| JSON_NAMES.iter().find(|(own, _)| *own == name).map_or(name, |pair| pair.1));
    renamed.collect::<Vec<_>>().join(",")
}
