//! `salloc`: gets an allocation, and runs a command or a shell on this host for as long as it holds it.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitCode};

use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;

use super::allocation::{self, Allocation};
use super::attach::await_prolog;
use super::{catch, pending};
use crate::commands::submit::options::{self, Options, Tool};
use crate::commands::{cli, flags};
use crate::model::edits::JobAction;
use crate::model::text::hostlist;
use crate::model::{Exit, Job, NodeSpec, StepId};
use crate::node::variables::Environment;
use crate::node::{os, owner};
use crate::protocol::channel::{self, readable};
use crate::protocol::client::Client;
use crate::protocol::requests::{Attach, ListNodes};

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let options = options::read(Tool::Salloc, arguments);
    let inform = |line: String| {
        if !options.quiet {
            cli::say(format_args!("salloc: {line}"));
        }
    };
    let mut client = Client::default();
    flags::check_cluster(&mut client, &options.clusters)?;
    if options.launch.x11.is_some() {
        super::srun::check_display()?;
    }
    let Some(allocation) = Allocation::obtain(&options, &mut client)? else { return Ok(ExitCode::FAILURE) };
    let id = allocation.job.id;
    inform(format!("Granted job allocation {id}"));
    if allocation.submitted.has_prolog
        && let Err(error) = await_prologs(&allocation, &inform)
    {
        cli::say(format_args!("salloc: error: job {id} has not come up on its nodes: {error}"));
        allocation::act(id, JobAction::Cancel)?;
        return Ok(ExitCode::FAILURE);
    }
    allocation.say_ready(&options);
    if options.launch.no_shell {
        return Ok(ExitCode::SUCCESS);
    }

    // The command shares the terminal's process group, and what is typed there is meant for it.
    let signals = catch(&[Signal::SIGCHLD, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGHUP])?;
    let (exit, is_held) = match start(&options, &allocation) {
        Ok(child) => attend(child, &signals, &allocation, options.launch.kill_command)?,
        Err(error) => {
            cli::error("salloc", error);
            (Exit { signal: 0, code: 1 }, true)
        }
    };
    if is_held {
        inform(format!("Relinquishing job allocation {id}"));
        allocation::act(id, JobAction::Complete(exit))?;
        options.debug(format_args!("job {id} has ended with status {}", exit.status()));
    }
    Ok(exit.status().into())
}

fn await_prologs(allocation: &Allocation, inform: &dyn Fn(String)) -> anyhow::Result<()> {
    let mut jobs: Vec<_> = allocation.job.started_components().collect();
    jobs.extend(jobs.is_empty().then(|| Job::clone(&allocation.job)));
    let mut nodes = Vec::new();
    inform("Waiting for resource configuration".into());
    for job in &jobs {
        for grant in job.run().iter().flat_map(|run| &run.nodes) {
            await_prolog(&Attach { node: grant.node.clone(), attempt: job.attempt(), step: StepId::Batch })?;
            nodes.push(&grant.node);
        }
    }
    inform(format!("Nodes {} are ready for job", hostlist::fold(nodes)));
    Ok(())
}

fn start(options: &Options, allocation: &Allocation) -> anyhow::Result<Child> {
    let shell = || std::env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or("/bin/sh".into());
    let program = options.command.first().cloned().unwrap_or_else(shell);
    let mut environment = Environment::of_context(&options.context().variables);
    let node = allocation.job.spec.needs.threads_per_core.and_then(|_| first_node(&allocation.job));
    environment.enter_job(&allocation.job, &allocation.submitted.cluster, node.as_ref());
    let mut command = owner::command(&program, &environment);
    if let Some(arguments) = allocation.submitted.interactive_step.as_ref().filter(|_| options.command.is_empty()) {
        // The site has written the arguments for a shell to read.
        environment.set_os("SHELL", &program);
        command = owner::command("/bin/sh", &environment);
        command.arg("-c").arg(format!("exec \"$0\" srun {arguments}")).arg(std::env::current_exe()?);
    }
    command.args(options.command.iter().skip(1)).current_dir(&options.launch.work_dir);
    let started = os::start_afresh(&mut command, None).spawn();
    started
        .map_err(|error| anyhow::anyhow!("Unable to exec command \"{}\": {}", program.display(), owner::words(&error)))
}

fn first_node(job: &Job) -> Option<NodeSpec> {
    let name = &job.run()?.nodes.first()?.node;
    let cluster = Client::default().ask(ListNodes).ok()?;
    cluster.nodes.iter().find(|node| node.spec.name == *name).map(|node| NodeSpec::clone(&node.spec))
}

/// Waits for the command. Returns its exit, and whether the allocation has lasted.
fn attend(
    mut child: Child,
    signals: &SignalFd,
    allocation: &Allocation,
    on_revocation: Option<i32>,
) -> anyhow::Result<(Exit, bool)> {
    let pid = Pid::from_raw(child.id() as i32);
    let mut is_held = true;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok((os::exit_of(status.into_raw()), is_held));
        }
        let mut fds = vec![readable(signals)];
        fds.extend(is_held.then(|| readable(&allocation.revoked)));
        if channel::wait(&mut fds, None)?.has(&allocation.revoked) {
            is_held = false;
            cli::say(format_args!("salloc: {}", allocation.revocation()));
            on_revocation.into_iter().for_each(|signal| os::kill(pid, signal));
        }
        // An interactive shell ignores TERM, and must not keep the allocation by it.
        if let Some(signal) =
            pending(signals).into_iter().find(|signal| matches!(signal, Signal::SIGTERM | Signal::SIGHUP))
        {
            os::kill(pid, signal as i32);
            return Ok((Exit { signal: signal as u8, code: 0 }, is_held));
        }
    }
}
