//! What the configuration expects of the host that the check runs on.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, NFS_SUPER_MAGIC, statfs};

use super::Findings;
use super::Level::{Error, Note, Warning};
use crate::commands::host::{self, is_here};
use crate::config::{self, Config};
use crate::protocol::tls::Trust;

const WRITABLE_BY_OTHERS: u32 = 0o002;

pub fn is_runnable(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0)
}

pub fn check(config: &Config, path: &Path, findings: &mut Findings) {
    key(&config::key_path(path), findings);
    guarded(path, "the configuration", findings);
    if host::user(&config.controller.admin_user).is_none() {
        findings.add_about(
            "SlurmUser",
            Note,
            format_args!(
                "SlurmUser {} is no user of this host, so only root is an administrator",
                config.controller.admin_user
            ),
            "",
        );
    }
    if config.controller.hosts.iter().any(|(name, _)| is_here(name)) {
        controller(config, findings);
    }
    for node in config.nodes.iter().filter(|node| is_here(&node.hostname)) {
        let spool = config.agent.spool_dir.replace("%n", &node.name).replace("%h", &node.hostname);
        findings.about("SlurmdSpoolDir", |findings| guarded(Path::new(&spool), "SlurmdSpoolDir", findings));
        let files = node.gres.iter().flat_map(|gres| &gres.devices).flat_map(|device| &device.files);
        for file in files.filter(|file| !Path::new(file.as_str()).exists()) {
            findings.add_about(
                "File",
                Warning,
                format_args!("{} has no {file}, and is drained until it does", node.name),
                "load the driver, or correct gres.conf",
            );
        }
    }
    if config.nodes.iter().any(|node| is_here(&node.hostname)) {
        agent(config, findings);
    }
}

pub fn key(path: &Path, findings: &mut Findings) {
    match std::fs::File::open(path).map_err(|error| error.kind()) {
        Err(std::io::ErrorKind::NotFound) => {
            let directory = std::path::absolute(path).unwrap_or_default().with_file_name("");
            let fix = format!("copy the cluster's, or for a new cluster run `rota init -d {}`", directory.display());
            findings.add(
                Warning,
                format_args!("there is no key {} yet, and the daemons need one", path.display()),
                fix,
            );
        }
        Err(std::io::ErrorKind::PermissionDenied) => {
            findings.add(Note, "only the key's owner can check it", "run this again as root")
        }
        _ => Trust::load(path).err().into_iter().for_each(|error| findings.add(Error, format_args!("{error:#}"), "")),
    }
}

/// Whoever can write to these can run anything as root.
pub fn guarded(path: &Path, what: &str, findings: &mut Findings) {
    if path.metadata().is_ok_and(|found| found.mode() & WRITABLE_BY_OTHERS != 0) {
        findings.add(
            Error,
            format_args!("any user can write to {what}, {}", path.display()),
            format_args!("run `chmod o-w {}`", path.display()),
        );
    }
}

fn controller(config: &Config, findings: &mut Findings) {
    let settings = &config.controller;
    findings.about("StateSaveLocation", |findings| guarded(&settings.state_dir, "StateSaveLocation", findings));
    if statfs(&settings.state_dir).is_ok_and(|disk| disk.filesystem_type() == NFS_SUPER_MAGIC) {
        findings.add_about(
            "StateSaveLocation",
            Warning,
            "StateSaveLocation is on NFS, where the store's lock is not to be trusted",
            "move it to a local disk",
        );
    }
    if settings.tokens.enabled
        && let Err(problem) = crate::controller::check_keys(settings)
    {
        let fix =
            "a key is 32 random bytes in a file of mode 600 that the controller's user owns; only they can check it";
        findings.add_about("AuthAltParameters", Warning, format_args!("no token will be accepted: {problem}"), fix);
    }
    for (key, hooks) in [("PrologSlurmctld", &settings.prolog), ("EpilogSlurmctld", &settings.epilog)] {
        findings.about(key, |findings| hooks.iter().for_each(|hook| program(hook, findings)));
    }
    if let Some(mail) = settings.mail_program.as_ref().filter(|mail| !mail.exists()) {
        findings.add_about(
            "MailProg",
            Note,
            format_args!("there is no {}, so --mail-type sends nothing", mail.display()),
            "install a mail program, or set MailProg",
        );
    }
}

fn agent(config: &Config, findings: &mut Findings) {
    let settings = &config.agent;
    let hooks = [
        ("Prolog", settings.prolog.clone()),
        ("Epilog", settings.epilog.clone()),
        ("TaskProlog", Vec::from_iter(settings.task_prolog.clone())),
        ("TaskEpilog", Vec::from_iter(settings.task_epilog.clone())),
        ("HealthCheckProgram", Vec::from_iter(settings.health_check.clone().map(|(program, _)| program))),
    ];
    for (key, hooks) in hooks {
        findings.about(key, |findings| hooks.iter().for_each(|hook| program(Path::new(hook), findings)));
    }
    if settings.cgroups.is_some()
        && !statfs("/sys/fs/cgroup").is_ok_and(|tree| tree.filesystem_type() == CGROUP2_SUPER_MAGIC)
    {
        let problem = "not enforced: this host has no cgroup v2, so jobs are tracked but not confined";
        findings.add_about("ProctrackType", Warning, problem, "boot with systemd.unified_cgroup_hierarchy=1");
    }
}

pub fn program(path: &Path, findings: &mut Findings) {
    if !is_runnable(path) && !path.to_string_lossy().contains('*') {
        findings.add(
            Error,
            format_args!("the hook {} is missing or not executable", path.display()),
            "create it and run `chmod +x`, or remove its key",
        );
    }
    guarded(path, "a hook", findings);
}
