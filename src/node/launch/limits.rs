//! Resource limits: rota's own, and those that a job takes over.

use std::sync::OnceLock;

use super::owner::{MEMLOCK, complain};
use crate::config::LIMITS;
use crate::model::Context;
use crate::node::os;

const OPEN_FILES: u32 = libc::RLIMIT_NOFILE as _;

/// The soft and the hard limit before this process, or one that it was forked from, lifted them.
static USUAL_OPEN_FILES: OnceLock<Option<(u64, u64)>> = OnceLock::new();

/// What a PAM session has made of those.
static SESSION_OPEN_FILES: OnceLock<Option<(u64, u64)>> = OnceLock::new();

/// Lets `open` set limits as at a login, and keeps what it sets for the job's programs.
pub fn around_session<T>(open: impl FnOnce() -> T) -> T {
    restore_open_files();
    let opened = open();
    SESSION_OPEN_FILES.get_or_init(|| os::lift_limit(OPEN_FILES));
    opened
}

/// For a process that holds a descriptor for each command, node, step or task.
pub fn lift_open_files() {
    USUAL_OPEN_FILES.get_or_init(|| os::lift_limit(OPEN_FILES));
}

/// How many this process may have.
pub fn open_files() -> u64 {
    os::limit(OPEN_FILES).map_or(u64::MAX, |(soft, _)| soft)
}

/// To be called before `exec`, as a program that uses `select` breaks on a descriptor past 1023.
pub fn restore_open_files() {
    if let Some(&Some((soft, hard))) = SESSION_OPEN_FILES.get().or(USUAL_OPEN_FILES.get()) {
        os::set_limit(OPEN_FILES, soft, hard);
    }
}

/// Takes over the submitter's soft limits, as far as this node's hard ones allow. Locked memory stays at the node's
/// utmost unless it was asked for: a login shell's few megabytes would break MPI over RDMA.
pub fn propagate(context: &Context, propagated: &[u32]) {
    restore_open_files();
    for &(resource, wanted) in &context.limits {
        let Some((soft, hard)) = os::limit(resource) else { continue };
        let applies = context.limits_chosen || (propagated.contains(&resource) && resource != MEMLOCK);
        if applies && soft != wanted {
            os::set_limit(resource, wanted.min(hard), hard);
        }
        if wanted > hard && (context.limits_chosen || resource == MEMLOCK) {
            let name = LIMITS.iter().find(|(_, each)| *each as u32 == resource).map_or("?", |(name, _)| name);
            let wanted = if wanted == libc::RLIM_INFINITY { "unlimited".into() } else { wanted.to_string() };
            complain(&format!(
                "slurmstepd: warning: RLIMIT_{name} is {hard} here, not {wanted} as where the job was submitted; \
                 an administrator can raise it with Limit{name}= for this node's agent\n"
            ));
        }
    }
}
