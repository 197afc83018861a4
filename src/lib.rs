//! rota is a batch scheduler: one program that is the controller, the node agent and every command.
//!
//! The program is the product. This library exists for its benchmarks, and promises nothing but [`main`].

#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod benchmarks;

mod commands;

mod simulator;

mod controller;

mod agent;

mod store;

mod protocol;

mod scheduler;

mod config;

mod model;

pub use commands::main;
