//! `TMPDIR`. All of this runs as the job's owner.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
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

/// Where rota keeps, as the owner, a job's containers and its files for PMIx and X11. Several nodes may share a host.
pub fn own_path(host: &Host, job: &Job) -> PathBuf {
    Path::new(&host.settings.tmp_fs).join(format!("rota-{}-{}-{:016x}", host.node.name, job.attempt(), job.receipt))
}

/// Makes it, unless an earlier step has.
pub fn own_directory(host: &Host, job: &Job) -> io::Result<PathBuf> {
    let path = own_path(host, job);
    let is_own = |found: std::fs::Metadata| found.is_dir() && found.uid() == nix::unistd::geteuid().as_raw();
    make_private(&path).or_else(|error| if path.symlink_metadata().is_ok_and(is_own) { Ok(()) } else { Err(error) })?;
    Ok(path)
}

/// Also where a container has directories that may not be written to.
pub fn remove(path: &Path) -> io::Result<()> {
    std::fs::remove_dir_all(path).or_else(|_| {
        let mut directories = vec![path.to_owned()];
        while let Some(directory) = directories.pop() {
            std::fs::set_permissions(&directory, std::fs::Permissions::from_mode(0o700))?;
            let entries = std::fs::read_dir(directory)?.flatten();
            directories.extend(entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path()));
        }
        std::fs::remove_dir_all(path)
    })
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
