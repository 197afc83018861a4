//! Reading the configuration for this host, where a program that it names may be missing.

use std::path::Path;

use nix::unistd::{AccessFlags, access};

use crate::config::{self, ConfigError, Loaded, SubmitPlugin};
use crate::policy;

/// `warnings` has only what the site loses by. A missing program is one, and stops neither the controller nor a job.
pub fn load(path: &Path) -> Result<Loaded, ConfigError> {
    let mut loaded = config::load(path)?;
    loaded.warnings = loaded.remarks.iter().filter(|each| !each.is_harmless()).map(|each| each.text.clone()).collect();
    let power = &mut loaded.config.power;
    for (key, program) in [("SuspendProgram", &mut power.suspend_program), ("ResumeProgram", &mut power.resume_program)]
    {
        // A node that is taken for off and cannot be switched on would be lost to jobs.
        if let Some(missing) = program.take_if(|program| access(&*program, AccessFlags::X_OK).is_err()) {
            loaded
                .warnings
                .push(format!("{key} {} cannot be run, so no node is switched off or on", missing.display()));
        }
    }
    let script = policy::script_path(path);
    if loaded.config.jobs.submit_plugins.contains(&SubmitPlugin::Lua) && !script.exists() {
        loaded.warnings.push(format!("JobSubmitPlugins names lua, and there is no {}", script.display()));
    }
    Ok(loaded)
}
