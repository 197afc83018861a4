//! Every decision, as a function of events and the time. Nothing here does I/O or reads a clock.

pub mod accounting;
