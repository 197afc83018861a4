//! `rota backup` and `rota restore`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;
use clap::Arg;

use crate::commands::cli;
use crate::config;
use crate::protocol::client::Client;
use crate::protocol::requests::Backup;
use crate::store::Store;

fn file(help: &'static str) -> Arg {
    Arg::new("file").value_name("FILE").required(true).value_parser(clap::value_parser!(PathBuf)).help(help)
}

pub fn describe_backup() -> clap::Command {
    cli::command("backup", "Copy the running controller's queue, accounts and history to a file")
        .arg(file("Where to write it; an older file there is replaced once the new one is whole"))
}

pub fn describe_restore() -> clap::Command {
    cli::command("restore", "Make a backup the store of a controller that is stopped")
        .arg(file("A file from `rota backup`"))
}

pub fn back_up(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let path: PathBuf = cli::parse(describe_backup(), arguments)?.remove_one("file").unwrap_or_default();
    Store::import(&path, |insert| anyhow::Ok(Client::default().stream(Backup, insert)?))
        .with_context(|| format!("no backup was written to {}", path.display()))?;
    Ok(ExitCode::SUCCESS)
}

pub fn restore(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let path: PathBuf = cli::parse(describe_restore(), arguments)?.remove_one("file").unwrap_or_default();
    let directory = config::load(&config::locate()?)?.config.controller.state_dir;
    let kept = Store::restore(&path, &directory)
        .with_context(|| format!("cannot restore {} into {}", path.display(), directory.display()))?;
    if let Some(kept) = kept {
        cli::say(format_args!("restore: the store that was there is kept as {}", kept.display()));
    }
    Ok(ExitCode::SUCCESS)
}
