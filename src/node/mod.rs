//! The node daemon, and everything that it runs.
//!
//! ```text
//! agent ── launcher ── shepherd ─┬─ batch script
//!                                └─ step runner ── the tasks of a step
//! ```
//!
//! The agent talks to the controller and to commands. Nothing beneath it needs it to stay alive.
//!
//! The four processes are `agent`, `launcher`, `shepherd` and `step`. The other modules are what they share.

mod agent;
mod cgroup;
mod environment;
pub mod gpus;
pub mod hardware;
mod host;
mod launch;
mod launcher;
mod marks;
mod messages;
mod notices;
pub mod os;
mod processes;
mod record;
mod shepherd;
mod spool;
mod step;

pub use self::agent::run;
pub use self::launch::container::RUNTIMES as CONTAINER_RUNTIMES;
pub use self::launch::pam::SERVICE_FILE as PAM_SERVICE_FILE;
pub use self::launch::{limits, owner, variables};
pub use self::step::PMIX_LIBRARIES;
#[cfg(test)]
pub use self::{
    messages::{FromShepherd, ToShepherd},
    record::Entry,
};
