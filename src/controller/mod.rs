//! The controller: its loop, its connections and its queries.
mod http;
