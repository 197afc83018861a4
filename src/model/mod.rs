//! The vocabulary that every layer shares, and how it is read and written as text.

mod bounds;
mod component;
mod counts;
mod dependency;
mod failure;
mod gpu_types;
mod gpus;
mod ids;
mod index_set;
mod job;
mod job_state;
mod log_level;
mod needs;
mod node;
mod partition;
mod reference;
mod reservation;
mod resize;
mod run;
mod sieve;
mod spec;
mod step;
mod time;
mod tres;

pub mod accounts;
pub mod codec;
pub mod edits;
pub mod explanation;
pub mod import;
pub mod link;
pub mod text;
pub mod trail;

pub use bounds::*;
pub use component::*;
pub use counts::*;
pub use dependency::*;
pub use failure::*;
pub use gpu_types::*;
pub use gpus::*;
pub use ids::*;
pub use index_set::*;
pub use job::*;
pub use job_state::*;
pub use log_level::*;
pub use needs::*;
pub use node::*;
pub use partition::*;
pub use reference::*;
pub use reservation::*;
pub use resize::*;
pub use run::*;
pub use sieve::*;
pub use spec::*;
pub use step::*;
pub use time::*;
pub use tres::*;

/// Property tests run the same cases every time, so that a failure repeats.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
