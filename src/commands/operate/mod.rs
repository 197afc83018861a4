//! Commands that run, explain and look after the controller.

use super::Command;

pub(super) const COMMANDS: &[Command] = &[];
