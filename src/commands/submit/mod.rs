//! Commands that submit and cancel jobs.

use super::Command;

pub(super) const COMMANDS: &[Command] = &[];
