//! rota is a batch scheduler: one program that is the controller, the node agent and every command.
//!
//! The program is the product. This library promises nothing but [`main`].

#[cfg(test)]
mod formats;

mod commands;

#[cfg(feature = "internals")]
mod benchmarks;

mod simulator;

mod controller;

mod policy;

mod node;

mod engine;

mod store;

mod directory;

mod protocol;

mod scheduler;

mod config;

mod model;

pub use commands::main;
