//! The keys of `slurm.conf` that apply to the whole cluster.

mod inert;
mod working;

pub use inert::{POWER, SWITCHES};

use super::cluster::Draft;
use super::table::Key;

pub fn all() -> impl Iterator<Item = &'static Key<Draft>> + Clone {
    [working::DAEMONS, working::JOBS, working::SCHEDULING, inert::UNNEEDED, inert::MISSING, inert::RETIRED]
        .into_iter()
        .flatten()
}
