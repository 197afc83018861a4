//! Commands that show the cluster and change what is in it.

use super::Command;

pub(super) const COMMANDS: &[Command] = &[];
