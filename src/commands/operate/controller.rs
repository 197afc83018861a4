//! `rota controller`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;

use crate::commands::{cli, table};
use crate::protocol::client::{RUN_DIR_VARIABLE, SYSTEM_RUN_DIR};
use crate::store::Store;
use crate::{config, controller, policy};

pub fn describe() -> clap::Command {
    cli::command("controller", "Run the controller, which keeps the queue and starts jobs")
        .arg(cli::option("config", 'f', "FILE", "Read this slurm.conf").value_parser(clap::value_parser!(PathBuf)))
        .arg(cli::option("name", 'N', "NAME", "Be this SlurmctldHost, where neither host name nor address tells"))
        .arg(cli::flag("digest", None, "Print a hash of a stopped controller's state, to compare with the others'"))
        .arg(
            cli::flag(policy::WORKER_FLAG, None, "Run job_submit.lua for the controller that has started this")
                .hide(true),
        )
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    if matches.get_flag(policy::WORKER_FLAG) {
        crate::commands::log::to_stderr();
        policy::serve()?;
        return Ok(ExitCode::SUCCESS);
    }
    let path = matches.get_one::<PathBuf>("config").cloned().map_or_else(config::locate, Ok)?;
    if matches.get_flag("digest") {
        let directory = config::load(&path)?.config.controller.state_dir;
        let (rows, hash) = Store::digest(&directory).with_context(|| format!("cannot read {}", directory.display()))?;
        table::print(&format!("{hash} {rows} rows\n"))?;
        return Ok(ExitCode::SUCCESS);
    }
    let run_dir = std::env::var_os(RUN_DIR_VARIABLE).map_or_else(|| SYSTEM_RUN_DIR.into(), PathBuf::from);
    crate::commands::log::to_stderr();
    controller::run(std::path::absolute(path)?, &run_dir, matches.get_one::<String>("name").map(Into::into))?;
    Ok(ExitCode::SUCCESS)
}
