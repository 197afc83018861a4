//! Commands about accounts, shares and priorities.

use super::Command;

pub(super) const COMMANDS: &[Command] = &[];
