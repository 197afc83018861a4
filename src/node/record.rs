//! What the record of an attempt holds, and how much of that can be read.

use serde::{Deserialize, Serialize};

use super::os::uptime;
use crate::model::Seconds;
use crate::model::codec::{self, DecodeError, NewFields};
use crate::model::link::NodeEnd;
use crate::protocol::frame::MAX_FRAME;

/// A record is a series of these. The shepherd appends each, and then tells the agent of those that it did not order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Entry {
    Began(ShepherdId),
    Admitted(u32),
    StepEnded(u32, RecordedEnd),
    StepForgotten(u32),
    Ended(RecordedEnd),
}

/// The shepherd of an attempt.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ShepherdId {
    /// Names its socket.
    pub token: u64,
    /// Its process, which leads the session of the job's processes.
    pub pid: i32,
    /// The job's owner.
    pub uid: u32,
    /// When its process started, in clock ticks since boot. `None` if it does not mark the job's processes.
    #[serde(default)]
    pub marks_since: Option<u64>,
}

/// An end, with the uptime at which it came.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordedEnd(NodeEnd, Seconds);

impl RecordedEnd {
    pub fn now(end: NodeEnd) -> Self {
        Self(end, uptime())
    }

    pub fn report(&self) -> Box<NodeEnd> {
        Box::new(NodeEnd { ago: (uptime() - self.1).max(0), ..self.0.clone() })
    }
}

#[derive(Debug, Default)]
pub struct Record {
    /// All that can be read, from before a flaw and after it.
    pub entries: Vec<Entry>,
    /// The gravest, if there are several.
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    /// The last entry is being written, or its writer has died. Nothing that it says has been acted on.
    TornTail,
    Damaged,
    /// A newer rota can read it.
    TooNew,
}

impl Record {
    pub fn parse(mut bytes: &[u8]) -> Self {
        let mut record = Self::default();
        while !bytes.is_empty() {
            let (flaw, rest) = match split_entry(bytes) {
                Ok((entry, rest)) => {
                    record.entries.push(entry);
                    (None, rest)
                }
                Err(flaw) => {
                    // The length may be what is wrong, so the next entry may begin at any byte.
                    let next = (1..bytes.len()).find(|&at| split_entry(&bytes[at..]).is_ok());
                    let flaw = if next.is_some() { flaw.max(Flaw::Damaged) } else { flaw };
                    (Some(flaw), &bytes[next.unwrap_or(bytes.len())..])
                }
            };
            (record.flaw, bytes) = (record.flaw.max(flaw), rest);
        }
        record
    }

    pub fn has_ended(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry, Entry::Ended(_)))
    }

    /// A shepherd starts no process before its first entry is whole.
    pub fn shows_no_start(&self) -> bool {
        self.entries.is_empty() && self.flaw <= Some(Flaw::TornTail)
    }
}

/// The entry in the first frame, and the bytes after it.
fn split_entry(bytes: &[u8]) -> Result<(Entry, &[u8]), Flaw> {
    let decode = |body| codec::decode_with::<Entry>(NewFields::Skip, body);
    let (header, rest) = bytes.split_first_chunk().ok_or(Flaw::TornTail)?;
    let length = u32::from_le_bytes(*header) as usize;
    let Some((body, rest)) = rest.split_at_checked(length) else {
        let is_length_wrong = length > MAX_FRAME || decode(rest).is_ok();
        return Err(if is_length_wrong { Flaw::Damaged } else { Flaw::TornTail });
    };
    match decode(body) {
        Ok(decoded) => Ok((decoded.value, rest)),
        Err(DecodeError::TooNew(_) | DecodeError::Unknown(_)) => Err(Flaw::TooNew),
        Err(DecodeError::TooOld(_) | DecodeError::Damaged(_)) => Err(Flaw::Damaged),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Outcome;
    use crate::model::codec::Version;
    use crate::protocol::frame;

    fn frames(version: Version) -> [Vec<u8>; 3] {
        let began = Entry::Began(ShepherdId { token: u64::MAX, pid: 4321, uid: 1000, marks_since: None });
        let ended = Entry::Ended(RecordedEnd(NodeEnd::plain(Outcome::Exited), 5));
        [began, Entry::Admitted(0), ended].map(|entry| frame::pack(version, &entry))
    }

    #[test]
    fn a_record_that_is_cut_anywhere_has_a_torn_tail() {
        for frames in [Version::OLDEST, Version::CURRENT].map(frames) {
            let (bytes, ends) = (frames.concat(), [1, 2, 3].map(|count| frames[..count].concat().len()));
            for length in 1..=bytes.len() {
                let record = Record::parse(&bytes[..length]);
                assert_eq!(record.entries.len(), ends.iter().filter(|end| **end <= length).count());
                assert_eq!(record.flaw, if ends.contains(&length) { None } else { Some(Flaw::TornTail) });
                assert_eq!(record.shows_no_start(), length < ends[0]);
            }
        }
    }

    #[test]
    fn no_wrong_byte_passes_for_a_torn_tail_or_hides_a_later_end() {
        for frames in [Version::OLDEST, Version::CURRENT].map(frames) {
            let (whole, last) = (frames.concat(), frames[..2].concat().len());
            for (at, value) in (0..whole.len()).flat_map(|at| (0..=255).map(move |value| (at, value))) {
                let mut bytes = whole.clone();
                bytes[at] = value;
                let record = Record::parse(&bytes);
                assert!(record.entries.len() == 3 || record.flaw >= Some(Flaw::Damaged), "{value} at {at}: {record:?}");
                assert!(at >= last || record.has_ended(), "{value} at {at}: {record:?}");
            }
        }
    }

    #[test]
    fn a_newer_format_and_a_newer_entry_are_no_damage() {
        #[derive(Serialize)]
        enum Newer {
            Checkpointed(u32),
        }
        let [began, mut newer_format, _] = frames(Version::CURRENT);
        newer_format[4] += 1;
        for newer in [newer_format, frame::pack(Version::CURRENT, &Newer::Checkpointed(1))] {
            let record = Record::parse(&[began.clone(), newer].concat());
            assert_eq!((record.entries.len(), record.flaw), (1, Some(Flaw::TooNew)));
        }
    }
}
