//! The real binary, as a cluster on loopback.

mod accounts;
mod harness;
mod inspecting;
mod moving;
mod replicating;
mod running;
mod scheduling;
mod submitting;
