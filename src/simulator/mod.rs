//! The real scheduler on a virtual clock, with nodes that do just as they are told.

mod cluster;
#[cfg(any(test, feature = "internals"))]
pub mod faults;
mod figures;
mod replay;
pub mod swf;
#[cfg(test)]
mod tests;
mod trace;

#[cfg(feature = "internals")]
pub use cluster::VirtualCluster;
pub use figures::{Errors, Figures, Summary};
pub use replay::Replay;
pub use trace::Trace;
#[cfg(feature = "internals")]
pub use trace::TraceJob;
