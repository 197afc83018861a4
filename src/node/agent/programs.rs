//! The site's programs that the agent runs for the node as a whole.

use std::process::Stdio;
use std::time::Duration;

use crate::model::Attempt;
use crate::node::environment::Environment;
use crate::node::host::Host;
use crate::node::launch::owner;
use crate::node::os;

const TIMEOUT: Duration = Duration::from_secs(60);

pub async fn run(program: &str, environment: &Environment) -> std::io::Result<()> {
    finish(owner::command(program, environment)).await
}

async fn finish(command: std::process::Command) -> std::io::Result<()> {
    let mut child =
        tokio::process::Command::from(command).stdin(Stdio::null()).stdout(Stdio::null()).process_group(0).spawn()?;
    let group = child.id().map(|pid| nix::unistd::Pid::from_raw(-(pid as i32)));
    let status = tokio::time::timeout(TIMEOUT, child.wait()).await.inspect_err(|_| {
        if let Some(group) = group {
            os::kill(group, libc::SIGKILL);
        }
    })??;
    if status.success() { Ok(()) } else { Err(std::io::Error::other(status.to_string())) }
}

fn start(key: &'static str, program: &str, command: std::process::Command) {
    let program = program.to_owned();
    tokio::task::spawn_local(async move {
        finish(command).await.unwrap_or_else(|error| tracing::warn!("{key} {program}: {error}"));
    });
}

/// The setting may have arguments, as in `/sbin/shutdown -r now`, so a shell reads it.
pub fn reboot(host: &Host) {
    let Some(program) = &host.settings.reboot_program else { return };
    tracing::info!("running RebootProgram {program}");
    let mut command = owner::command("/bin/sh", &Environment::of_hook(host, None));
    command.args(["-c", program]);
    start("RebootProgram", program, command);
}

pub fn report_unkillable(host: &Host, attempt: Attempt) {
    let Some(program) = &host.settings.unkillable_program else { return };
    let mut command = owner::command(program, &Environment::of_hook(host, None));
    command.envs(["SLURM_JOB_ID", "SLURM_JOBID"].map(|name| (name, attempt.job.to_string())));
    start("UnkillableStepProgram", program, command);
}
