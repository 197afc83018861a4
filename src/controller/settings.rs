//! The configuration as it holds on this host, where a program that it names may be missing.

use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use ring::digest::{SHA256, digest};

use crate::config::{Config, Loaded, SubmitPlugin};
use crate::policy;

/// `warnings` has only what the site loses by. A missing program is one, and stops neither the controller nor a job.
pub fn fit_to_host(mut loaded: Loaded, path: &Path) -> Loaded {
    loaded.warnings = loaded.remarks.iter().filter(|each| !each.is_harmless()).map(|each| each.text.clone()).collect();
    loaded.warnings.extend(lacks(&loaded.config, path));
    // A node that is switched off and cannot be switched on would be lost to jobs.
    let is_paused = missing_power_programs(&loaded.config).next().is_some();
    loaded.config.power.is_paused = is_paused;
    loaded
}

/// A sentence for each program or script that this host does not have.
pub fn lacks(config: &Config, path: &Path) -> Vec<String> {
    let programs = missing_power_programs(config)
        .map(|(key, program)| format!("{key} {} cannot be run, so no node is switched off", program.display()));
    let script = script(config, path).filter(|script| !script.exists());
    programs.chain(script.map(|it| format!("JobSubmitPlugins names lua, and there is no {}", it.display()))).collect()
}

pub fn script_digest(config: &Config, path: &Path) -> Option<u64> {
    let source = std::fs::read(script(config, path)?).ok()?;
    digest(&SHA256, &source).as_ref().first_chunk().copied().map(u64::from_be_bytes)
}

fn script(config: &Config, path: &Path) -> Option<PathBuf> {
    config.jobs.submit_plugins.contains(&SubmitPlugin::Lua).then(|| policy::script_path(path))
}

fn missing_power_programs(config: &Config) -> impl Iterator<Item = (&str, &Path)> {
    let power = &config.power;
    let named = [("SuspendProgram", &power.suspend_program), ("ResumeProgram", &power.resume_program)];
    let programs = named.into_iter().filter_map(|(key, program)| Some((key, program.as_deref()?)));
    programs.filter(|(_, program)| access(*program, AccessFlags::X_OK).is_err())
}
