//! Requests about accounts, and their answers.
