//! Submitting and cancelling on a running cluster.
