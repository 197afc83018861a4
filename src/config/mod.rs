//! `slurm.conf` and its neighbours.

mod settings;

pub use settings::*;
