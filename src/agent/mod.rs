//! The node daemon, and the shepherds that run its jobs.
