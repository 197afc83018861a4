//! What a node needs for PMIx and for containers, which it looks for only when a job asks.

use std::ffi::OsStr;

use super::Findings;
use super::Level::Warning;
use super::local::is_runnable;
use crate::commands::host::is_here;
use crate::config::Loaded;
use crate::node::owner::USUAL_PATH;
use crate::node::{CONTAINER_RUNTIMES, PMIX_LIBRARIES};

/// A function that came with version 4.
const PMIX_FUNCTION: &[u8] = b"PMIx_Info_list_start\0";

pub fn check(loaded: &Loaded, findings: &mut Findings) {
    if !loaded.config.nodes.iter().any(|node| is_here(&node.hostname)) {
        return;
    }
    if loaded.config.agent.mpi_default == "pmix" {
        pmix(&PMIX_LIBRARIES, findings);
    }
    // No key turns containers on, but a site that loads pyxis has users who count on them.
    if loaded.remarks.iter().any(|remark| remark.key == "PlugStackConfig" && remark.text.contains("pyxis")) {
        let own_path = std::env::var_os("PATH").unwrap_or_default();
        containers(&[own_path.as_os_str(), OsStr::new(USUAL_PATH)], findings);
    }
}

/// As for a step, the first library that loads is the one that counts.
pub fn pmix(libraries: &[&str], findings: &mut Findings) {
    // SAFETY: it is a library of the system's, and nothing runs but its own initialisation.
    let library = libraries.iter().find_map(|name| unsafe { libloading::Library::new(name) }.ok());
    let lack = match library {
        None => "libpmix cannot be loaded on this host",
        Some(library) => {
            // SAFETY: the function is only looked up, and never called.
            let is_recent = unsafe { library.get::<unsafe extern "C" fn()>(PMIX_FUNCTION) }.is_ok();
            if is_recent {
                return;
            }
            "this host's libpmix is older than version 4"
        }
    };
    findings.add_about(
        "MpiDefault",
        Warning,
        format_args!("MpiDefault is pmix and {lack}, so steps run without PMIx"),
        "install libpmix2 (Debian, Ubuntu) or pmix (Red Hat, SUSE), version 4 or later",
    );
}

/// Each of `search_paths` is written as `PATH` is.
pub fn containers(search_paths: &[&OsStr], findings: &mut Findings) {
    let mut directories = search_paths.iter().flat_map(std::env::split_paths);
    if !directories.any(|directory| CONTAINER_RUNTIMES.iter().any(|name| is_runnable(&directory.join(name)))) {
        findings.add_about(
            "PlugStackConfig",
            Warning,
            "pyxis is configured and this host has no apptainer, so jobs with --container-image fail",
            "install apptainer, or have jobs put it on their PATH",
        );
    }
}
