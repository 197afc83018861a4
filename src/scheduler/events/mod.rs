//! What the scheduler does on each event.

mod actions;
mod arrays;
mod components;
mod configure;
mod decisions;
mod dependents;
mod gpus;
mod import;
mod lifecycle;
mod node;
mod pairing;
mod pass;
mod rebuild;
mod reservations;
mod shrink;
mod steps;
mod submit;
mod time;
mod update;

pub use self::actions::act;
pub use self::configure::{edit_nodes, edit_partition, reconfigure};
pub use self::decisions::update_plan;
pub use self::gpus::gpus_idle;
pub use self::import::import;
pub use self::lifecycle::{abandon, prolog_done, put_or_finish};
pub use self::node::{NodeEvents, release_lost_nodes};
pub use self::pass::pass;
pub use self::rebuild::apply_configuration;
pub use self::reservations::edit_reservation;
pub use self::steps::create_step;
pub use self::submit::{Submission, submit};
pub use self::time::refresh_priorities;
pub use self::update::update_job;
