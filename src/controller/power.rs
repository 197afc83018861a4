//! Running the site's programs that switch nodes off and on.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};
use serde_json::json;
use tracing::warn;

use super::hooks;
use crate::config::Config;
use crate::model::text::hostlist;
use crate::model::{Job, Sharing};
use crate::scheduler::{PowerCall, PowerProgram};

pub async fn run(config: Arc<Config>, call: PowerCall) {
    let (settings, nodes) = (&config.power, hostlist::fold(&call.nodes));
    let reboot_line = config.agent.reboot_program.as_deref().filter(|_| call.program == PowerProgram::Reboot);
    let mut reboot_words = reboot_line.unwrap_or_default().split_whitespace();
    let (key, program) = match call.program {
        PowerProgram::Suspend => ("SuspendProgram", settings.suspend_program.as_deref()),
        PowerProgram::Resume => ("ResumeProgram", settings.resume_program.as_deref()),
        PowerProgram::ResumeFail => ("ResumeFailProgram", settings.resume_fail_program.as_deref()),
        PowerProgram::Reboot => ("RebootProgram", reboot_words.next().map(Path::new)),
    };
    let Some(program) = program else { return };
    let mut command = hooks::plain_command(program, &config);
    command.args(reboot_words).arg(&nodes);
    let described = (call.program == PowerProgram::Resume).then(|| resume_file(&call)).transpose();
    match &described {
        Ok(Some(file)) => {
            _ = command.env("SLURM_RESUME_FILE", format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()))
        }
        Ok(None) => {}
        Err(error) => warn!("{key} gets no SLURM_RESUME_FILE: {error}"),
    }
    let own = config.partitions.iter().filter_map(|partition| partition.power.as_deref());
    let timeouts = own.flat_map(|power| [power.suspend_timeout, power.resume_timeout]).flatten();
    let longest = timeouts.fold(settings.suspend_timeout.max(settings.resume_timeout), i64::max);
    if let Err(cause) = hooks::run(&mut command, Duration::from_secs(longest as u64)).await {
        warn!("{key} for {nodes}: {cause}");
    }
}

/// It is in memory, and lasts until the program has ended.
fn resume_file(call: &PowerCall) -> std::io::Result<std::fs::File> {
    let job = |job: &Arc<Job>| {
        let nodes = || job.run().into_iter().flat_map(|run| &run.nodes).map(|grant| &grant.node);
        let sharing = match job.spec.needs.sharing {
            Sharing::Default => "OK",
            Sharing::Exclusive => "NO",
            Sharing::ExclusiveUser => "USER",
            Sharing::Oversubscribe => "YES",
        };
        json!({
            "extra": job.spec.annotations.as_ref().and_then(|it| it.extra.as_ref()),
            "job_id": job.id,
            "features": job.spec.needs.constraint.as_ref().map(|it| &it.text),
            "nodes_alloc": hostlist::fold(nodes()),
            "nodes_resume": hostlist::fold(nodes().filter(|node| call.nodes.contains(node))),
            "oversubscribe": sharing,
            "partition": job.partitions().join(","),
            "reservation": job.spec.reservation,
        })
    };
    let all =
        json!({"all_nodes_resume": hostlist::fold(&call.nodes), "jobs": Vec::from_iter(call.jobs.iter().map(job))});
    let mut file = std::fs::File::from(memfd_create("resume", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(all.to_string().as_bytes())?;
    Ok(file)
}
