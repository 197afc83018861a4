//! `TMPDIR`. All of this runs as the job's owner.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::owner;
use crate::model::{Dialect, Job};
use crate::node::environment::Environment;
use crate::node::host::Host;
use crate::node::notices;

/// The directory of its own that a job from `qsub` gets. Its scripts may end by emptying it.
pub fn private_path(host: &Host, job: &Job) -> Option<PathBuf> {
    let name = || format!("rota-{}-{:016x}", job.attempt(), job.receipt);
    (job.spec.origin.dialect != Dialect::Slurm).then(|| Path::new(&host.settings.tmp_fs).join(name()))
}

/// One that is there already may be somebody else's, and is refused.
pub fn make_private(path: &Path) -> io::Result<()> {
    let cause = |error: io::Error| format!("cannot make {}: {}; see TmpFS", path.display(), owner::words(&error));
    DirBuilder::new().mode(0o700).create(path).map_err(|error| io::Error::other(cause(error)))
}

/// The submitter's `TMPDIR` may be one that only their own host has.
pub fn ensure(environment: &mut Environment) {
    let Some(path) = environment.get("TMPDIR").map(Path::new) else { return };
    if let Err(error) = DirBuilder::new().recursive(true).mode(0o700).create(path) {
        let cause = owner::words(&error);
        owner::complain(&notices::error(format_args!(
            "cannot make TMPDIR {}: {cause}; it is /tmp instead",
            path.display()
        )));
        environment.set("TMPDIR", "/tmp");
    }
}
