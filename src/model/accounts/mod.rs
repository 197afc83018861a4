//! Accounts, users, associations and QOS; their limits, their usage and the priorities that follow.

mod directory;
mod edit;
mod limits;
mod priority;
mod qos;
mod record;
mod resource;
mod usage;
mod wording;

pub use directory::*;
pub use edit::*;
pub use limits::*;
pub use priority::*;
pub use qos::*;
pub use record::*;
pub use resource::*;
pub use usage::*;
pub use wording::*;
