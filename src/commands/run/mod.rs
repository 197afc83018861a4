//! Commands that run processes: the agent, `srun` and `salloc`.

use super::Command;

pub(super) const COMMANDS: &[Command] = &[];
