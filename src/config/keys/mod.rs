//! The keys of `slurm.conf` that apply to the whole cluster.

mod inert;
mod site;
mod working;

pub use inert::SWITCHES;

use super::cluster::Draft;
use super::table::Key;

pub fn all() -> impl Iterator<Item = &'static Key<Draft>> + Clone {
    [
        working::DAEMONS,
        working::JOBS,
        working::SCHEDULING,
        site::POWER,
        site::POLICY,
        inert::UNNEEDED,
        inert::MISSING,
        inert::RETIRED,
    ]
    .into_iter()
    .flatten()
}
