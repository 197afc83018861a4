//! What things are called.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A short text that is cheap to clone: the name of a node, partition, user, job and so on.
pub type Name = smol_str::SmolStr;

/// Bytes from a user that need not be UTF-8: scripts, arguments, variables, paths.
pub type Bytes = serde_bytes::ByteBuf;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub u32);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One run of a job. A requeued job keeps its id and gets the next number; no attempt starts twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Attempt {
    pub job: JobId,
    pub number: u32,
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.job, self.number)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum StepId {
    Batch,
    Numbered(u32),
}

/// The number of the step in which `salloc` runs its shell. It is Slurm's, and no job has that many steps.
pub const INTERACTIVE_STEP: u32 = 0xffff_fffa;

/// The number of the step that stands for the logins in a job. It is Slurm's too.
pub const EXTERN_STEP: u32 = 0xffff_fffc;

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Batch => f.write_str("batch"),
            Self::Numbered(INTERACTIVE_STEP) => f.write_str("interactive"),
            Self::Numbered(EXTERN_STEP) => f.write_str("extern"),
            Self::Numbered(number) => number.fmt(f),
        }
    }
}

/// The SHA-256 of a script or an environment, under which it is stored once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlobId(#[serde(with = "serde_bytes")] pub [u8; 32]);

/// Who owns a job or makes a request. The kernel gives the numbers; a name that the controller's host does not
/// know is the number in decimal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub name: Name,
    pub group: Name,
}

/// What the user database says of a job's owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login {
    pub name: String,
    pub home: Bytes,
    pub shell: Bytes,
    pub groups: Vec<u32>,
}

/// A user making a request, with the names of all their groups.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Caller {
    pub user: User,
    pub groups: Vec<Name>,
}
