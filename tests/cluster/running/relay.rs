//! What an agent lets one user have.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::harness::Cluster;

const MIB: usize = 1 << 20;

fn connect(cluster: &Cluster) -> UnixStream {
    UnixStream::connect(cluster.root().join("run/agent-c1.sock")).unwrap()
}

#[test]
fn a_users_large_requests_take_turns_and_small_ones_pass() {
    let cluster = Cluster::start();
    let far = super::by_way_of(&cluster, "agent-c1.sock");
    let begin = || {
        let mut stream = connect(&cluster);
        stream.write_all(&(20 * MIB as u32).to_le_bytes()).unwrap();
        stream
    };
    let body = vec![0; 20 * MIB];
    // More than a socket holds, so the agent has begun to read it.
    let mut stalled = begin();
    stalled.write_all(&body[..MIB]).unwrap();

    let mut waiting = begin();
    waiting.set_write_timeout(Some(Duration::from_millis(100))).unwrap();
    let taken = waiting.write(&body).unwrap();
    cluster.ok(&format!("{far} squeue"));
    assert_eq!(waiting.write(&body[taken..]).unwrap_err().kind(), ErrorKind::WouldBlock);

    drop(stalled);
    waiting.set_write_timeout(None).unwrap();
    waiting.write_all(&body[taken..]).unwrap();
    let mut answer = Vec::new();
    waiting.read_to_end(&mut answer).unwrap();
    assert!(String::from_utf8_lossy(&answer).contains("cannot read a message"));
}

#[test]
fn a_users_large_answers_take_turns_while_nobody_reads_them() {
    /// The length, the format, and `ReadScript` of job 1.
    const READ_SCRIPT: [u8; 8] = [4, 0, 0, 0, 1, 10, 1, 0];
    let cluster = Cluster::start();
    let far = super::by_way_of(&cluster, "agent-c1.sock");
    cluster.ok(&format!("(echo '#!/bin/sh'; head -c 3M /dev/zero | tr '\\0' '#') >big; {far} sbatch -H big"));
    let ask = || {
        let mut stream = connect(&cluster);
        stream.write_all(&READ_SCRIPT).unwrap();
        stream
    };
    let length_of_answer = |stream: &mut UnixStream| {
        let mut header = [0; 4];
        stream.read_exact(&mut header).map(|()| u32::from_le_bytes(header) as usize)
    };
    let mut stalled = [(); 10].map(|()| ask());
    assert!(stalled.iter_mut().all(|stream| length_of_answer(stream).unwrap() > 3 * MIB));

    let mut waiting = ask();
    cluster.ok(&format!("{far} squeue"));
    waiting.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    assert_eq!(length_of_answer(&mut waiting).unwrap_err().kind(), ErrorKind::WouldBlock);
    drop(stalled);
    waiting.set_read_timeout(None).unwrap();
    assert!(length_of_answer(&mut waiting).unwrap() > 3 * MIB);
}

#[test]
fn another_user_is_not_let_in_to_a_step_here_or_from_another_host() {
    if !nix::unistd::geteuid().is_root() {
        return eprintln!("skipped: only root can be another user");
    }
    let cluster = Cluster::start();
    cluster.submit("-w c1 --wrap 'touch up; sleep 600'");
    cluster.await_file("up", "");
    for way in [String::new(), super::by_way_of(&cluster, "agent-c2.sock")] {
        let said = cluster.fails(&format!("{way} setpriv --reuid 60001 --regid 60001 --clear-groups sstat -j 1.batch"));
        assert!(said.contains("belongs to another user"), "{said}");
    }
}
