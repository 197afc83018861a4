//! The map in which the books count jobs.

/// Cheap to clone into a snapshot. The standard hasher would be most of the cost of counting a job.
pub type SharedMap<K, V> = imbl::GenericHashMap<K, V, foldhash::fast::RandomState, imbl::shared_ptr::DefaultSharedPtr>;
