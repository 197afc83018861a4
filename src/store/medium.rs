//! What a store lies on, and how it is opened there after a crash or a failed write.

use std::fs::File;
use std::path::{Path, PathBuf};

use arc_swap::ArcSwap;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use redb::{Builder, Database, DatabaseError};

use super::{LARGEST_CHECKED, Result, builder};

/// A file, or the simulation's disk.
pub trait Medium: Send + Sync {
    fn open(&self, builder: &Builder) -> Result<Database, DatabaseError>;
    /// Every commit to a large one is sealed.
    fn is_large(&self) -> bool;
    /// From here on, reads show what is on the disk.
    fn drop_cache(&self) -> std::io::Result<()>;
    /// Another store has been moved to its place.
    fn follow_rename(&self) -> std::io::Result<()> {
        Ok(())
    }
}

/// A commit that is not sealed counts if its checksums hold, and they have to be read from the disk itself. After a
/// failed sync, Linux may keep the pages that it could not write, marked clean, even for the next process. They would
/// pass the check, no later sync would write them, and every commit that is built on them would go with them.
pub(super) fn open(medium: &dyn Medium) -> Result<Database> {
    match medium.open(builder().set_repair_callback(|repair| repair.abort())) {
        Err(DatabaseError::RepairAborted) => {
            medium.drop_cache()?;
            Ok(medium.open(&builder())?)
        }
        opened => Ok(opened?),
    }
}

pub(super) struct OnFile {
    path: PathBuf,
    file: ArcSwap<File>,
}

impl OnFile {
    pub fn new(path: &Path) -> std::io::Result<Self> {
        Ok(Self { path: path.into(), file: ArcSwap::from_pointee(File::open(path)?) })
    }
}

impl Medium for OnFile {
    fn open(&self, builder: &Builder) -> Result<Database, DatabaseError> {
        builder.open(&self.path)
    }

    fn is_large(&self) -> bool {
        self.file.load().metadata().is_ok_and(|found| found.len() > LARGEST_CHECKED)
    }

    fn drop_cache(&self) -> std::io::Result<()> {
        // Only clean pages can be dropped. This sync may be told of the very failure that is being repaired, and a disk
        // that still fails will fail the repair's own.
        let file = self.file.load();
        file.sync_data().ok();
        posix_fadvise(&**file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
        // The repair reads the whole file, in no order.
        Ok(posix_fadvise(&**file, 0, LARGEST_CHECKED as _, PosixFadviseAdvice::POSIX_FADV_WILLNEED)?)
    }

    fn follow_rename(&self) -> std::io::Result<()> {
        self.file.store(File::open(&self.path)?.into());
        Ok(())
    }
}
