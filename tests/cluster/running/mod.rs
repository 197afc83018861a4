//! How jobs and steps run on their nodes.
