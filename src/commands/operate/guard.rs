//! `rota ssh-guard`: lets a login in only where its user has a job, and makes it part of that job.

use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use nix::unistd::{Group, getppid};

use crate::commands::{cli, host, table};
use crate::directory;
use crate::model::text::items;
use crate::model::{Failure, FailureKind, JobId};
use crate::protocol::requests::{Adopt, Answer, Request};
use crate::protocol::{client, frame};

const PATIENCE: Duration = Duration::from_secs(5);

pub fn describe() -> clap::Command {
    cli::command("ssh-guard", "For pam_exec: refuse a login without a job on this node, and put any other into its job")
        .args([
            cli::option(
                "allow-groups",
                None,
                "GROUPS",
                "Members of these always get in, as root does, and join no job",
            ),
            cli::option("run-dir", None, "DIRECTORY", "Where the agent's socket is, if not in /run/rota")
                .value_parser(clap::value_parser!(PathBuf)),
        ])
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let [name, stage] = ["PAM_USER", "PAM_TYPE"].map(std::env::var);
    // Before anything that could fail or hang: a wrong option, the directory, the agent.
    if name.as_deref() == Ok("root") || stage.as_deref() == Ok("close_session") {
        return Ok(ExitCode::SUCCESS);
    }
    let matches = cli::parse(describe(), arguments)?;
    let name = name.context("this is run by PAM; end /etc/pam.d/sshd with `session required pam_exec.so quiet stdout /usr/bin/rota ssh-guard`")?;
    let user = host::user(&name).with_context(|| format!("this host has no user {name}"))?;
    let groups =
        directory::identity(user.uid.as_raw(), None).ok().flatten().map(|it| it.login.groups).unwrap_or_default();
    let is_member =
        |group: &str| Group::from_name(group).ok().flatten().is_some_and(|group| groups.contains(&group.gid.as_raw()));
    if user.uid.is_root() || items(matches.get_one::<String>("allow-groups").map_or("", String::as_str)).any(is_member)
    {
        return Ok(ExitCode::SUCCESS);
    }
    let run_dir = matches.get_one::<PathBuf>("run-dir").cloned().unwrap_or_else(|| client::SYSTEM_RUN_DIR.into());
    // The parent is the process of sshd's that will start the session.
    let Err(refusal) = adopt(&run_dir, user.uid.as_raw(), getppid().as_raw()) else { return Ok(ExitCode::SUCCESS) };
    table::print(&format!(
        "Access denied by rota: {}\n",
        if refusal.detail.is_empty() { refusal.to_string() } else { refusal.detail }
    ))?;
    Ok(ExitCode::FAILURE)
}

/// One host may be several nodes, each with its agent.
fn adopt(run_dir: &Path, uid: u32, pid: i32) -> Result<JobId, Failure> {
    let mut refusal =
        FailureKind::Unreachable.because("this node's agent does not answer, so your jobs here are not known");
    let sockets = std::fs::read_dir(run_dir).into_iter().flatten().flatten();
    for socket in sockets.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"agent-")) {
        match ask(&socket.path(), Adopt { uid, pid }) {
            Ok(Answer::Last(job) | Answer::More(job)) => return Ok(job),
            Ok(Answer::Failed(failure)) => refusal = failure,
            Err(_) => {}
        }
    }
    Err(refusal)
}

fn ask(socket: &Path, request: Adopt) -> io::Result<Answer<JobId>> {
    let mut stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    frame::write(&mut stream, &Request::from(request))?;
    frame::unpack(&frame::read_body(&mut stream)?)
}
