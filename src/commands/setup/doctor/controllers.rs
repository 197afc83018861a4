//! Whether the cluster would survive the loss of its controller.

use super::Findings;
use super::Level::{Error, Note, Warning};
use crate::config::ControllerSettings;
use crate::protocol::controllers::{ControllerView, Controllers, Role};

/// More commits than a busy cluster has under way.
const LAGGING: u64 = 100;

pub fn check_settings(settings: &ControllerSettings, findings: &mut Findings) {
    let count = settings.hosts.len();
    if count < 2 || settings.replicates {
        return;
    }
    let lines = match count {
        2 => "add a third SlurmctldHost line (any node will do), ",
        3 | 5 => "",
        _ => "keep three or five SlurmctldHost lines, ",
    };
    findings.add(
        Warning,
        format_args!("{count} controllers are listed, and nothing takes over when {} fails", settings.hosts[0].0),
        format_args!(
            "{lines}add `replicate` to SlurmctldParameters, and run `rota controller` on each, with \
             StateSaveLocation on its own local disk"
        ),
    );
}

pub fn check_running(controllers: &Controllers, findings: &mut Findings) {
    let all = &controllers.all;
    if all.is_empty() {
        return;
    }
    let voters = all.iter().filter(|each| each.role.votes()).count();
    match controllers.leader() {
        Some(leader) if voters < 3 => findings.add(
            Warning,
            format_args!("controller {} leads, and nothing would take over from it", leader.name),
            "get three controllers to take part",
        ),
        Some(leader) => {
            let followers = all.iter().filter(|each| each.role == Role::Follows).map(|each| each.name.as_str());
            let followers = Vec::from_iter(followers).join(", ");
            findings.add(Note, format_args!("controller {} leads, and {followers} follow", leader.name), "");
        }
        None => findings.add(
            Error,
            "no controller leads, so no job starts and no command is answered",
            "start the others; if most are gone for good, run `rota recover` on a survivor",
        ),
    }
    all.iter().for_each(|each| check_one(each, findings));
    let mut releases = all.iter().map(|each| &each.release).filter(|release| !release.is_empty());
    if releases.next().is_some_and(|first| releases.any(|other| other != first)) {
        let each = all.iter().filter(|it| !it.release.is_empty()).map(|it| format!("{} {}", it.name, it.release));
        let each = Vec::from_iter(each).join(", ");
        findings.add(Note, format_args!("the controllers run different releases: {each}"), "upgrade the rest");
    }
}

fn check_one(each: &ControllerView, findings: &mut Findings) {
    let (name, described) = (&each.name, format!("controller {}", each.describe()));
    match each.role {
        Role::Silent => {
            findings.add(Warning, described, format_args!("run `rota controller` on {name}, with the same slurm.conf"))
        }
        Role::Fails => findings.add(Warning, described, ""),
        Role::Joins => findings.add(Note, described, ""),
        Role::Follows if each.lag.is_some_and(|lag| lag > LAGGING) => {
            findings.add(Warning, described, "if it does not catch up, check its disk and its network");
        }
        Role::Leads | Role::Follows => {}
    }
    for lack in &each.lacks {
        findings.add(Warning, format_args!("on controller {name}: {lack}"), "give all controllers the same files");
    }
    if each.files_differ {
        findings.add(
            Warning,
            format_args!("the slurm.conf of controller {name} differs from the one in force, and has no effect"),
            "give all controllers the same files, and run `scontrol reconfigure`",
        );
    }
}
