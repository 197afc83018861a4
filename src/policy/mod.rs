//! `job_submit.lua`: the site's own rules for new and changed jobs. It runs in worker processes of the controller's.

mod check;
mod codes;
mod fields;
mod interpreter;
mod maths;
mod records;
#[cfg(test)]
mod tests;
mod update;
mod values;
mod worker;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::check::{Flaw, check};
pub use self::fields::field_names;
pub use self::update::rewrite;
pub use self::worker::serve;
use crate::config::Config;
use crate::model::edits::NewJob;
use crate::model::{Bytes, Context, Failure, FailureKind, Job, LogLevel, Name, Partition, User};

/// Of `rota controller`: be a worker.
pub const WORKER_FLAG: &str = "job-submit-worker";
/// For one call, with whatever it runs.
pub const TIME_LIMIT: Duration = Duration::from_secs(10);
const MEMORY_LIMIT: usize = 256 << 20;

pub fn script_path(configuration: &Path) -> PathBuf {
    configuration.with_file_name("job_submit.lua")
}

pub fn past_its_limits(cause: &str) -> Failure {
    let refusal = FailureKind::Other("The site's job_submit.lua gave no answer".into());
    refusal.because(format!("it {cause}; try again, and tell the cluster's administrator"))
}

/// What a worker is sent for each call. Both ends are the same binary.
#[derive(Serialize, Deserialize)]
pub struct Ask {
    /// If it has changed since the last call.
    pub site: Option<Site>,
    pub question: Question,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Site {
    script: Bytes,
    /// A copy of the last script that compiled, for workers that start while the file does not.
    last_good: Bytes,
    cluster: Name,
    partitions: Vec<Arc<Partition>>,
    log_level: LogLevel,
}

impl Site {
    pub fn of(config: &Config, script: PathBuf) -> Self {
        let bytes = |path: PathBuf| path.into_os_string().into_encoded_bytes().into();
        Self {
            script: bytes(script),
            last_good: bytes(config.controller.state_dir.join("job_submit.last-good.lua")),
            cluster: config.cluster_name.clone(),
            partitions: config.partitions.iter().cloned().map(Arc::new).collect(),
            log_level: config.controller.log_level,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub description: Description,
    /// For an update: the job as it is, and its priority.
    pub record: Option<(Arc<Job>, u32)>,
}

/// The script's `job_desc`. For an update, it has only what is to change.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Description {
    pub job: NewJob,
    pub batch: Option<(Bytes, Context)>,
    /// Who asks.
    pub user: User,
    pub default_account: Option<Name>,
    pub default_qos: Option<Name>,
    /// Those that `RootOnly` or `AllowGroups` keeps from the user, and that `part_list` leaves out.
    pub closed_partitions: Vec<Name>,
    pub is_update: bool,
    /// Of a component of a new heterogeneous job.
    pub offset: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Verdict {
    pub description: Description,
    pub refusal: Option<Failure>,
    /// For the user, a line each.
    pub messages: Vec<String>,
}
