//! Commands that run and look after the controller, explain its decisions, and try other settings on it.

mod backup;
#[cfg(feature = "internals")]
mod benchmark;
mod controller;
mod guard;
mod history;
mod recover;
mod simulate;
mod why;

use super::Command;

pub(super) const COMMANDS: &[Command] = &[
    Command { name: "why", describe: why::describe, run: why::run },
    Command { name: "history", describe: history::describe, run: history::run },
    Command { name: "ssh-guard", describe: guard::describe, run: guard::run },
    Command { name: "simulate", describe: simulate::describe, run: simulate::run },
    Command { name: "controller", describe: controller::describe, run: controller::run },
    Command { name: "backup", describe: backup::describe_backup, run: backup::back_up },
    Command { name: "restore", describe: backup::describe_restore, run: backup::restore },
    Command { name: "recover", describe: recover::describe, run: recover::run },
    #[cfg(feature = "internals")]
    Command { name: "benchmark", describe: benchmark::describe, run: benchmark::run },
];
