//! The controller under restarts and faults.
