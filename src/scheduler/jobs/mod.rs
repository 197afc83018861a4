//! The live jobs and their indexes.

mod arrays;
mod catalog;
mod expected_end;
mod receipts;
mod singletons;
mod table;
mod wait;

pub use self::arrays::{array_part, new_array, with_tasks};
pub use self::catalog::{Catalog, Milestones, is_requeued};
pub use self::expected_end::{ExpectedEnd, HORIZON};
pub use self::receipts::{RECEIPT_LIFE, RECEIPTS_KEPT, Receipts, receipt};
pub use self::singletons::SingletonIndex;
pub use self::table::Jobs;
pub use self::wait::{Wait, gate, last_start};
