//! The configuration as it holds on this host, where a program that it names may be missing.

use std::path::Path;

use nix::unistd::{AccessFlags, access};

use crate::config::{Loaded, SubmitPlugin};
use crate::policy;

/// `warnings` has only what the site loses by. A missing program is one, and stops neither the controller nor a job.
pub fn fit_to_host(mut loaded: Loaded, path: &Path) -> Loaded {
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
    loaded
}
