//! `rota recover`: for when most of the replicated controllers are gone for good.

use std::ffi::OsString;
use std::process::ExitCode;

use crate::commands::{cli, table};
use crate::model::text::{duration, moment};
use crate::protocol::client::Client;
use crate::protocol::requests::{Recover, Recovered};

pub fn describe() -> clap::Command {
    cli::command("recover", "Make this host's controller the only one, when the majority is gone for good")
        .arg(cli::flag("dry-run", 'n', "Only say what may be lost"))
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let is_trial = cli::parse(describe(), arguments)?.get_flag("dry-run");
    let Recovered { name, last_commit, unheard_for, last_job, next_job } =
        Client::default().ask(Recover { is_trial })?;
    let verb = if is_trial { "would be" } else { "is now" };
    let made = last_commit.map_or("came with a copy of the store".into(), |at| format!("is of {}", moment::iso(at)));
    let heard = unheard_for.map(|ago| format!(", and it last heard from a leader {} ago", duration::long(ago)));
    table::print(&format!(
        "{name} {verb} the only controller. Its last commit {made}{}.\n\
         Whatever the others committed without it is lost:\n\
         - Jobs after {last_job} are unknown, and are killed where they run. The next job gets id {next_job}.\n\
         - Jobs that started since are pending here, and run again. Later cancels, holds and edits are undone.\n\
         - Running jobs that their nodes no longer have are requeued, or end as NODE_FAIL.\n\
         The others join again when they are started, and a store that they still have is set aside.\n",
        heard.unwrap_or_default()
    ))?;
    Ok(ExitCode::SUCCESS)
}
