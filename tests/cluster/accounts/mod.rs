//! Accounts, limits and priorities on a running cluster.
