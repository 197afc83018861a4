//! One user's share of an agent.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::harness::Cluster;

const MIB: usize = 1 << 20;

#[test]
fn a_users_large_requests_take_turns_and_small_ones_pass() {
    let cluster = Cluster::start();
    let far = super::by_way_of(&cluster, "agent-c1.sock");
    let begin = || {
        let mut stream = UnixStream::connect(cluster.root().join("run/agent-c1.sock")).unwrap();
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
fn large_requests_and_answers_give_their_share_back() {
    let cluster = Cluster::start();
    let far = super::by_way_of(&cluster, "agent-c1.sock");
    cluster.ok("(echo '#!/bin/sh'; head -c 3500K /dev/zero | tr '\\0' '#'; echo) >big");
    let copy = format!("{far} scontrol write batch_script $({far} sbatch -H --parsable big) - | cmp - big");
    cluster.ok(&format!("for i in $(seq 11); do {copy} || exit; done"));
}
