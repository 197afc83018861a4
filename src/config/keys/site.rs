//! Keys by which a site adds its own programs and rules: power saving, job policy, completion logs and logging.

use super::working::key;
use crate::config::cluster::Draft;
use crate::config::settings::{CompletionKind, HealthState};
use crate::config::table::Style::*;
use crate::config::table::{Key, Support, put};
use crate::config::values::*;
use crate::config::{parameters, power};
use crate::model::text::{TextError, items};
use crate::model::{LogLevel, Name};

use std::path::PathBuf;

#[rustfmt::skip]
pub static POWER: &[Key<Draft>] = &[
    key("SuspendProgram", "", "Switches off the nodes that it is given",
        |d, v| put(&mut d.config.power.suspend_program, optional::<PathBuf>(v))),
    key("ResumeProgram", "", "Switches on the nodes that it is given; SLURM_RESUME_FILE names their jobs",
        |d, v| put(&mut d.config.power.resume_program, optional::<PathBuf>(v))),
    key("ResumeFailProgram", "", "Is given the nodes that are not back within ResumeTimeout",
        |d, v| put(&mut d.config.power.resume_fail_program, optional::<PathBuf>(v))),
    key("SuspendTime", "INFINITE", "Seconds that a node is idle before it is switched off",
        |d, v| put(&mut d.config.power.suspend_time, power::idle_time(v))).shown(Unit("sec")),
    key("SuspendTimeout", "30", "Seconds that a node takes to switch off",
        |d, v| put(&mut d.config.power.suspend_timeout, seconds(v))).shown(Unit("sec")),
    key("ResumeTimeout", "60", "Seconds that a node may take to boot, and that the plan allows for it",
        |d, v| put(&mut d.config.power.resume_timeout, seconds(v))).shown(Unit("sec")),
    key("SuspendRate", "60", "The most nodes switched off in a minute; 0 is any number",
        |d, v| put(&mut d.config.power.suspend_rate, count(v))).shown(Unit("nodes/min")),
    key("ResumeRate", "300", "The most nodes switched on in a minute; 0 is any number",
        |d, v| put(&mut d.config.power.resume_rate, count(v))).shown(Unit("nodes/min")),
    key("SuspendExcNodes", "", "Nodes that stay on; LIST:N keeps N of them on and idle",
        |d, v| put(&mut d.config.power.kept_nodes, power::kept_nodes(v))),
    key("SuspendExcParts", "", "Partitions whose nodes stay on",
        |d, v| put(&mut d.config.power.kept_partitions, names(v))),
    key("SuspendExcStates", "", "States in which a node stays on, such as DOWN,DRAIN",
        |d, v| put(&mut d.config.power.kept_states, power::kept_states(v))).shown(Upper),
    key("RebootProgram", "", "Runs as root on a node for scontrol reboot",
        |d, v| put(&mut d.config.agent.reboot_program, optional::<String>(v))),
    key("MaxNodeCount", "", "The most nodes, with those that scontrol create and rota agent -Z add",
        |d, v| put(&mut d.config.dynamic.most_nodes, nonzero(v))),
];

#[rustfmt::skip]
pub static POLICY: &[Key<Draft>] = &[
    key("JobSubmitPlugins", "", "lua runs job_submit.lua; also require_timelimit and all_partitions",
        parameters::submit_plugins),
    key("JobCompType", "", "jobcomp/filetxt or jobcomp/script: a line, or a program's run, for each job that ends",
        completion_kind),
    key("JobCompLoc", "", "That file or program", |d, v| put(&mut d.completion_place, optional::<PathBuf>(v))),
    key("ScronParameters", "", "enable allows scrontab; with explicit_scancel its jobs take scancel --cron",
        parameters::cron),
    key("PrologFlags", "", "Contain and X11 give each job an extern step; Prolog always runs at allocation",
        parameters::prolog_flags),
    key("UsePam", "no", "Jobs start in a session of the PAM service slurm, and so get its limits",
        |d, v| put(&mut d.config.agent.uses_pam, yes_no(v))).shown(YesNo),
    key("SrunProlog", "", "The default of srun --prolog",
        |d, v| put(&mut d.config.agent.srun_prolog, optional::<String>(v))),
    key("SrunEpilog", "", "The default of srun --epilog",
        |d, v| put(&mut d.config.agent.srun_epilog, optional::<String>(v))),
    key("UnkillableStepProgram", "", "Runs as root on a node where a job's processes outlive UnkillableStepTimeout",
        |d, v| put(&mut d.config.agent.unkillable_program, optional::<String>(v))),
    key("HealthCheckNodeState", "ANY", "Which nodes are checked: ANY, IDLE, NONDRAINED_IDLE, MIXED or ALLOC; CYCLE",
        |d, v| put(&mut d.config.controller.health_states, health_states(v))).shown(Upper),
    key("SlurmctldDebug", "info", "How much the controller logs", |d, v| put(&mut d.config.controller.log_level, level(v))),
    key("SlurmdDebug", "info", "How much agents log",
        |d, v| put(&mut d.config.agent.log_level, level(v).map(|level| (level != LogLevel::Info).then_some(level)))),
    key("PlugStackConfig", "", "Read only to name its SPANK plugins, which are not loaded",
        |d, v| put(&mut d.plugstack, optional::<Name>(v))),
];

/// Releases that passed over these keys took any value, so an odd one must not keep the controller from starting.
fn level(text: &str) -> Result<LogLevel, TextError> {
    Ok(LogLevel::parse(text).unwrap_or_default())
}

fn completion_kind(draft: &mut Draft, text: &str) -> Result<(), String> {
    let kinds = [("none", None), ("filetxt", Some(CompletionKind::File)), ("script", Some(CompletionKind::Script))];
    let known = plugin(text, &kinds);
    let remark = format!("{text} is not supported, so nothing is sent there; use jobcomp/filetxt or jobcomp/script");
    draft.remarks.extend(known.is_err().then_some((Support::Missing, remark)));
    draft.completion_kind = known.unwrap_or_default();
    Ok(())
}

/// Empty for any.
fn health_states(text: &str) -> Result<Vec<HealthState>, TextError> {
    use HealthState::*;
    let words = [
        ("ANY", None),
        ("ALLOC", Some(Allocated)),
        ("IDLE", Some(Idle)),
        ("MIXED", Some(Mixed)),
        ("NONDRAINED_IDLE", Some(IdleInService)),
    ];
    // Each node's checks count from when its agent connected, so they are spread out anyway.
    let named = items(text).filter(|word| !word.eq_ignore_ascii_case("cycle"));
    let states = named.map(|word| choice(word, &words)).collect::<Result<Option<Vec<_>>, _>>()?;
    Ok(states.unwrap_or_default())
}
