//! Patterns in the names of a job's files, such as `slurm-%A_%3a.out`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::model::{Bytes, Job, LONGEST_PATH, StepId};

/// What Slurm puts for `%a` outside an array.
const NO_TASK: u32 = u32::MAX - 1;
const MAX_WIDTH: usize = 10;

/// Whose file it is, within the job.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    pub step: StepId,
    pub node: &'a str,
    pub node_index: u32,
    pub task: u32,
}

/// A backslash anywhere turns all patterns off. An unknown pattern stays as it is.
pub fn expand(pattern: &[u8], job: &Job, place: &Place) -> Vec<u8> {
    if pattern.contains(&b'\\') {
        return unescape(pattern);
    }
    let mut name = Vec::new();
    let mut rest = pattern;
    // A name that has grown too long to open need not grow further.
    while let Some((&byte, after)) = rest.split_first().filter(|_| name.len() <= LONGEST_PATH) {
        let digits = if byte == b'%' { after.iter().take_while(|byte| byte.is_ascii_digit()).count() } else { 0 };
        let width =
            after[..digits].iter().fold(0, |width, digit| (width * 10 + usize::from(digit - b'0')).min(MAX_WIDTH));
        match after.get(digits).filter(|_| byte == b'%').and_then(|&letter| value(letter, width, job, place)) {
            Some(text) => {
                name.extend(text.as_bytes());
                rest = &after[digits + 1..];
            }
            None => {
                name.push(byte);
                rest = after;
            }
        }
    }
    name
}

fn unescape(pattern: &[u8]) -> Vec<u8> {
    let mut bytes = pattern.iter().copied();
    std::iter::from_fn(|| bytes.next().and_then(|byte| if byte == b'\\' { bytes.next() } else { Some(byte) })).collect()
}

fn value(letter: u8, width: usize, job: &Job, place: &Place) -> Option<String> {
    let padded = |number: u32| format!("{number:0width$}");
    Some(match (letter, place.step) {
        (b'%', _) => "%".into(),
        (b'A', _) => padded(job.array_id().0),
        (b'a', _) => padded(job.task().unwrap_or(NO_TASK)),
        (b'b', _) => padded(job.task().unwrap_or(NO_TASK) % 10),
        (b'J', StepId::Numbered(step)) => format!("{}.{step}", padded(job.id.0)),
        (b'j' | b'J', _) => padded(job.id.0),
        (b'N', _) => place.node.into(),
        (b'n', _) => padded(place.node_index),
        (b's', StepId::Numbered(step)) => padded(step),
        (b's', StepId::Batch) => "batch".into(),
        (b't', _) => padded(place.task),
        (b'u', _) => job.owner.name.to_string(),
        (b'x', _) => job.spec.name.to_string(),
        _ => return None,
    })
}

/// The absolute paths of a batch script's input, output and error. `%N` stays until the job has a node.
pub fn batch_streams(job: &Job) -> [PathBuf; 3] {
    let files = &job.spec.files;
    let node = job.run().and_then(|run| run.nodes.first()).map_or("%N", |grant| &grant.node);
    let place = Place { step: StepId::Batch, node, node_index: 0, task: 0 };
    let resolve = |pattern: &[u8]| {
        Path::new(OsStr::from_bytes(&files.work_dir)).join(OsStr::from_bytes(&expand(pattern, job, &place)))
    };
    let given = |pattern: &Option<Bytes>| pattern.as_ref().map(|pattern| resolve(pattern));
    let default: &[u8] = if job.array.is_some() { b"slurm-%A_%a.out" } else { b"slurm-%j.out" };
    let stdout = given(&files.stdout).unwrap_or_else(|| resolve(default));
    let stderr = given(&files.stderr).unwrap_or_else(|| stdout.clone());
    [given(&files.stdin).unwrap_or_else(|| "/dev/null".into()), stdout, stderr]
}
