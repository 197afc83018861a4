//! What is allowed, and what follows from what. A rule reads the state, and changes at most the record that it is given.

mod admission;
mod alarms;
mod dependencies;
mod edits;
mod ending;
mod idle_gpus;
mod labels;
pub mod power;
mod precedence;
mod reach;
mod reason;
mod reservable;
mod reservations;
mod terms;
mod triggers;

pub use self::alarms::mail_moments;
pub use self::dependencies::{advance_clause, check_dependency};
pub use self::edits::{EditKind, apply_edit, authorize_edit};
pub use self::ending::{LONGEST_BACK_OFF, back_off, end_on_node};
pub use self::idle_gpus::IdleVerdict;
pub use self::precedence::prevailing_hold;
pub use self::reach::MOST_DEMOTED;
pub use self::triggers::Triggers;
