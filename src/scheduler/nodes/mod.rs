//! What the cluster has, in what health it is, and which jobs are on it.

mod detected_gpus;
mod devices;
mod footprint;
mod inventory;
mod network;
mod node;
mod parts;
mod table;

pub use self::detected_gpus::adopt_gpus;
pub use self::footprint::Footprint;
pub use self::inventory::{
    CPU, FIRST_GRES, Inventory, MEMORY, Machine, WHOLE_CPU, add_gres, add_licenses, amount, licensed, tres_of,
};
pub use self::network::Network;
pub use self::node::{Link, Node, Tenant, is_exclusive, sharers, shortfall};
pub use self::table::Nodes;
