//! Accounts, limits, usage and priority.
