//! What the controller promises: through crashes, on sick nodes, and among users who do not trust each other.

mod access;
mod crashes;
mod limits;
mod nodes;
mod upkeep;
mod versions;

use std::io::Read;
use std::os::unix::net::UnixStream;

use crate::harness::Cluster;

/// Notes each start in the file `starts`, and runs until there is a file `go`.
const RECORDER: &str = "--wrap 'echo $SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0} >>starts; await test -e go'";

/// A prefix that runs a command as another user. `None`, with a word of it, unless the tests run as root.
fn as_user(uid: u32) -> Option<String> {
    let is_root = nix::unistd::geteuid().is_root();
    if !is_root {
        eprintln!("skipped: only root can be another user");
    }
    is_root.then(|| format!("setpriv --reuid {uid} --regid {uid} --clear-groups"))
}

fn connect(cluster: &Cluster) -> UnixStream {
    UnixStream::connect(cluster.root().join("run/controller.sock")).unwrap()
}

fn frame(parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&(body.len() as u32).to_le_bytes()[..], &body].concat()
}

/// With its length in front.
fn read_frame(stream: &mut UnixStream) -> Vec<u8> {
    let mut header = [0; 4];
    stream.read_exact(&mut header).unwrap();
    let mut body = vec![0; u32::from_le_bytes(header) as usize];
    stream.read_exact(&mut body).unwrap();
    [&header[..], &body].concat()
}
