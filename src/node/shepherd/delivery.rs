//! Receives a file from `sbcast`, in a process of the job's owner.

use std::ffi::OsStr;
use std::fs::{self, File, FileTimes, Permissions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;

use super::batch;
use super::context::JobContext;
use crate::model::Bytes;
use crate::node::launch::owner;
use crate::node::os;
use crate::protocol::frame;
use crate::protocol::step::Parcel;

pub fn start(context: &JobContext, sender: OwnedFd) -> io::Result<()> {
    let receive = |sender: OwnedFd| {
        os::unblock_signals();
        let (mut sender, cgroup) =
            (UnixStream::from(sender), context.cgroup.as_ref().map(|job| job.child(batch::CGROUP)));
        let result = context.identity(cgroup.as_ref()).assume().map_err(|failure| failure.reason);
        let result =
            result.and_then(|()| receive(&mut sender, &context.host.node.name).map_err(|error| owner::words(&error)));
        frame::write(&mut sender, &result).is_err().into()
    };
    context.forker.fork_with(sender, receive).map(drop)
}

/// The file appears whole or not at all, also where several nodes write it to one file system.
fn receive(sender: &mut UnixStream, node: &str) -> io::Result<()> {
    sender.set_nonblocking(false)?;
    let parcel: Parcel = frame::unpack(&frame::read_body(sender)?)?;
    let path = Path::new(OsStr::from_bytes(&parcel.path));
    if !parcel.replaces && path.symlink_metadata().is_ok() {
        return Err(io::Error::other("the file exists; --force replaces it"));
    }
    let path = &fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let unfinished = path.with_file_name(format!(".sbcast-{node}-{}", std::process::id()));
    let is_special = path.metadata().is_ok_and(|found| !found.is_file());
    let beside = (!is_special).then(|| File::options().write(true).create_new(true).mode(0o600).open(&unfinished));
    let mut file = match beside {
        Some(Ok(file)) => file,
        Some(Err(error)) if !path.exists() => return Err(error),
        // A device, or a file in a directory that is closed, can only be written in place.
        _ => return fill(&mut File::create(path)?, sender, &parcel),
    };
    let result = fill(&mut file, sender, &parcel).and_then(|()| fs::rename(&unfinished, path));
    result.inspect_err(|_| drop(fs::remove_file(&unfinished)))
}

fn fill(file: &mut File, sender: &mut UnixStream, parcel: &Parcel) -> io::Result<()> {
    loop {
        let block: Bytes = frame::unpack(&frame::read_body(sender)?)?;
        if block.is_empty() {
            break;
        }
        file.write_all(&block)?;
    }
    if !file.metadata()?.is_file() {
        return Ok(());
    }
    file.set_permissions(Permissions::from_mode(parcel.mode & 0o777))?;
    let time = |seconds| std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
    if let Some((accessed, modified)) = parcel.times {
        file.set_times(FileTimes::new().set_accessed(time(accessed.into())).set_modified(time(modified.into())))?;
    }
    file.sync_data()
}
