//! Job steps. A running step is part of its job's record, so steps need no table of their own.

mod layout;
mod lifecycle;

pub use self::lifecycle::{StepOutcome, end_step_on, propose_step};
