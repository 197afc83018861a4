//! What commands, agents and the controller say to each other, and how it travels.

pub mod accounts;
pub mod agent;
pub mod channel;
pub mod client;
pub mod conduits;
pub mod controllers;
pub mod dialer;
pub mod frame;
pub mod guard;
pub mod log_level;
pub mod requests;
pub mod socket;
pub mod step;
pub mod tls;
pub mod tunnel;
pub mod uplink;
pub mod versions;
pub mod views;
pub mod watchdog;
pub mod xauthority;
