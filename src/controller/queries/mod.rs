//! Answers that are read from a snapshot or from history, off the loop.

mod explain;
mod gaps;
mod history;
mod jobs;
mod nodes;
mod plan;
mod status;
mod trail;

pub use explain::explain;
pub use gaps::gaps_in;
pub use history::history;
pub use jobs::{
    crontab, environment, expected_starts, foremost_ended, jobs, listed, one_live_job, queue, script, starts, view,
};
pub use nodes::{cluster, licenses, locate, reservations};
pub use plan::{plan, plan_ahead};
pub use status::{diagnostics, pong, shown_config};
pub use trail::trail;

use crate::model::Failure;

/// A long list: each call gives the next items, and whether they are the last.
pub type Parts<T> = Box<dyn FnMut() -> Result<(Vec<T>, bool), Failure> + Send>;

/// Small enough that a part fits a socket's buffer, so that the client reads one while the next is made.
const PART: usize = 400;

/// Turns `sources` into items a part at a time.
pub fn in_parts<S: Send + 'static, T>(
    sources: Vec<S>,
    mut make: impl FnMut(Vec<S>) -> Result<Vec<T>, Failure> + Send + 'static,
) -> Parts<T> {
    let mut sources = sources.into_iter();
    Box::new(move || Ok((make(sources.by_ref().take(PART).collect())?, sources.len() == 0)))
}
