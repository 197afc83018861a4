use std::io::Write;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::{as_user, connect, frame, read_frame};
use crate::harness::Cluster;

const MIB: usize = 1 << 20;

/// A list of so many copies of one element.
fn list(count: usize, element: &[u8]) -> Vec<u8> {
    [&[252][..], &(count as u32).to_le_bytes(), &element.repeat(count)].concat()
}

#[test]
fn input_past_each_limit_is_refused_within_256_mb() {
    let cluster = Cluster::start();
    for daemon in ["controller", "c1"] {
        cluster.ok(&format!("prlimit --pid {} --data={}", cluster.pid(daemon), 256 * MIB));
    }
    // The format, `ActOnJobs` and a token. A filter of twelve lists and the action follow.
    let (act, update, cancel) = (&[1, 3, 0][..], &[8][..], &[0][..]);
    let messages = [
        (u32::MAX.to_le_bytes().to_vec(), "over the limit of 32 MiB"),
        (frame(&[&[200, 0]]), "upgrade rota"),
        (frame(&[act, &[0, 1, 253], &[0x7f; 8]]), "damaged"),
        (frame(&[act, &[0; 12], update, &list(15 * MIB, &[1, 0])]), "over the limit of 48 MiB"),
        (frame(&[act, &list(250_001, &[1, 0]), &[0; 11], cancel]), "names is 250000"),
        (frame(&[act, &[0], &list(10_001, &[0]), &[0; 10], cancel]), "names is 10000"),
        (frame(&[b"\x02\x81\xa4Ping", &[0x91; 1000], &[0]]), "depth limit"),
        (
            frame(&[b"\x02\x81\xa9ActOnJobs\x93\0\x9c\x90\xdd\0\x40\0\0", &vec![0xa0; 4 * MIB]]),
            "over the limit of 48 MiB",
        ),
    ];
    for socket in ["controller.sock", "agent-c1.sock"] {
        for (message, refusal) in &messages {
            let mut stream = std::os::unix::net::UnixStream::connect(cluster.root().join("run").join(socket)).unwrap();
            stream.write_all(message).unwrap();
            let answer = String::from_utf8_lossy(&read_frame(&mut stream)).into_owned();
            assert!(answer.contains(refusal), "{socket} answers {answer:?}, not {refusal:?}");
        }
    }
    let commands = [
        ("sbatch /dev/zero", "too large"),
        ("sbatch -J $(printf %1025s | tr ' ' x) --wrap true", "a name is 1024"),
        ("sbatch -a 0-4000000000 --wrap true", "array"),
        ("sbatch -w 'n[1-999999][1-999999]' --wrap true", "65536"),
        ("sbatch -C $(printf '(%.0s' $(seq 9999))a --wrap true", "feature"),
        ("ROTA_CONF=/dev/zero rota controller", "16 MiB"),
        ("echo Include loop >loop; ROTA_CONF=loop rota controller", "without end"),
        ("sacctmgr -i load /dev/zero", "16 MiB"),
    ];
    for (line, refusal) in commands {
        let said = cluster.fails(&format!("ulimit -d {}; {line}", 256 << 10));
        assert!(said.contains(refusal), "`{line}` says {said:?}");
    }
    cluster.ok("sbatch --wait -w c1 --wrap true");
}

#[test]
fn a_user_who_stalls_every_connection_holds_up_nobody_else() {
    let Some(other) = as_user(60_001) else { return };
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let cluster = Cluster::start();
    let stall = |index: usize| {
        let mut stream = connect(&cluster);
        let length = if index.is_multiple_of(2) { 100 } else { 30 * MIB as u32 };
        // One that is over the limit may have been closed already.
        stream.write_all(&length.to_le_bytes()).ok();
        stream
    };
    let _stalled: Vec<_> = (0..4096).map(stall).collect();
    let refusal = read_frame(&mut connect(&cluster));
    assert!(String::from_utf8_lossy(&refusal).contains("4096 commands"));
    cluster.ok(&format!("{other} sbatch --wait --wrap true && {other} squeue"));
}

#[test]
fn a_queue_that_one_user_has_filled_still_takes_a_few_of_anothers() {
    let Some(other) = as_user(60_001) else { return };
    let cluster = Cluster::with("MaxJobCount=200");
    let fill = |user: &str| cluster.ok(&format!("while {user} sbatch -H --wrap true; do :; done | wc -l"));
    assert_eq!([fill(""), fill(&other), fill("")], ["200", "2", "0"]);
}
