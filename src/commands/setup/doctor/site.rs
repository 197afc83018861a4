//! The site's own scripts and programs.

use std::path::Path;

use super::Findings;
use super::Level::{Error, Note, Warning};
use super::local::{guarded, is_runnable};
use crate::commands::host::is_here;
use crate::config::{CompletionKind, Config, SubmitPlugin};
use crate::node::PAM_SERVICE_FILE;
use crate::policy::{self, Flaw};

pub fn check(config: &Config, path: &Path, findings: &mut Findings) {
    if config.jobs.submit_plugins.contains(&SubmitPlugin::Lua) {
        findings.about("JobSubmitPlugins", |findings| script(&policy::script_path(path), findings));
    }
    if config.controller.hosts.iter().any(|(name, _)| is_here(name)) {
        controller(config, findings);
    }
    if config.nodes.iter().any(|node| is_here(&node.hostname)) {
        agent(config, findings);
    }
    let has_room = config.dynamic.most_nodes.is_some_and(|most| most as usize > config.nodes.len());
    if has_room && config.dynamic.joins.is_empty() {
        let problem = "a node that is created later joins no partition";
        findings.add_about("MaxNodeCount", Note, problem, "give one Nodes=ALL, or a NodeSet with a Feature");
    }
}

fn script(path: &Path, findings: &mut Findings) {
    let source = match std::fs::read(path) {
        Ok(source) => source,
        Err(error) => {
            return findings.add(
                Warning,
                format_args!("cannot read {}: {error}", path.display()),
                "put it there, or remove lua from the key",
            );
        }
    };
    guarded(path, "the script that sees every job", findings);
    for flaw in policy::check(&source) {
        match flaw {
            Flaw::Broken(cause) => {
                findings.add(Error, cause, "mend it; until then the last script that compiled is in force")
            }
            Flaw::Lacking(what) => findings.add(Warning, what, "`rota compatibility` lists the fields"),
        }
    }
}

/// One that is missing stops neither a daemon nor a job.
fn program(key: &str, path: Option<&Path>, loss: &str, findings: &mut Findings) {
    let Some(path) = path else { return };
    findings.about(key, |findings| {
        if !is_runnable(path) {
            let problem = format!("{key} {} is missing or not executable, so {loss}", path.display());
            findings.add(Warning, problem, "create it and run `chmod +x`, or remove its key");
        }
        guarded(path, key, findings);
    });
}

fn controller(config: &Config, findings: &mut Findings) {
    let power = &config.power;
    program("SuspendProgram", power.suspend_program.as_deref(), "no node is switched off", findings);
    program("ResumeProgram", power.resume_program.as_deref(), "no node is switched off", findings);
    program(
        "ResumeFailProgram",
        power.resume_fail_program.as_deref(),
        "nobody hears of a node that does not boot",
        findings,
    );
    match &config.controller.completion {
        Some((CompletionKind::Script, path)) => program("JobCompLoc", Some(path), "it hears of no job", findings),
        Some((CompletionKind::File, path)) if !path.starts_with(&config.controller.state_dir) => {
            let (problem, directory) =
                ("the packaged controller may write only to its own directories", path.with_file_name(""));
            let fix = format!(
                "let the user rota write to {0}, and add ReadWritePaths={0} with `systemctl edit rota-controller`",
                directory.display()
            );
            findings.add_about("JobCompLoc", if directory.is_dir() { Note } else { Warning }, problem, fix);
        }
        _ => {}
    }
}

fn agent(config: &Config, findings: &mut Findings) {
    let settings = &config.agent;
    let reboot = settings.reboot_program.as_deref().and_then(|line| line.split_whitespace().next());
    program(
        "RebootProgram",
        reboot.map(Path::new).filter(|path| path.is_absolute()),
        "scontrol reboot sets the node down",
        findings,
    );
    let others = [
        ("UnkillableStepProgram", &settings.unkillable_program),
        ("SrunProlog", &settings.srun_prolog),
        ("SrunEpilog", &settings.srun_epilog),
    ];
    for (key, path) in others {
        program(key, path.as_ref().map(Path::new), "it is not run", findings);
    }
    if settings.uses_pam && !Path::new(PAM_SERVICE_FILE).exists() {
        let problem = format!("there is no {PAM_SERVICE_FILE}, so jobs get no limits from PAM");
        findings.add_about(
            "UsePam",
            Warning,
            problem,
            "write one with pam_permit.so for auth and pam_limits.so for session",
        );
    }
    let sshd = std::fs::read_to_string("/etc/pam.d/sshd").unwrap_or_default();
    if sshd.lines().any(|line| !line.trim_start().starts_with('#') && line.contains("pam_slurm")) {
        let problem = "/etc/pam.d/sshd uses Slurm's module, which knows none of rota's jobs and so lets no user in";
        findings.add(
            Warning,
            problem,
            "replace it with `session required pam_exec.so quiet stdout /usr/bin/rota ssh-guard`, as the last line",
        );
    }
}
