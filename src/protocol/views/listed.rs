//! What the commands of format 1 read in answer to `ListBriefly`. They are sent only whole jobs.

use serde::{Deserialize, Serialize};

use super::JobView;
use crate::model::{JobId, Name, TimeLimit, Timestamp, User};

#[derive(Debug, Serialize, Deserialize)]
pub enum Listed {
    Whole(JobView),
    Heading(Box<Heading>),
    Brief(Brief),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Heading {
    owner: User,
    partitions: Vec<Name>,
    account: Option<Name>,
    qos: Name,
    reason: Name,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Brief {
    id: JobId,
    name: Name,
    priority: u32,
    nodes: u32,
    cpus: u64,
    time_limit: TimeLimit,
    submitted: Timestamp,
}
