//! The loop without I/O: events in; a commit and effects out.
