//! The standard streams of steps.

use crate::harness::Cluster;

#[test]
fn lines_of_many_tasks_stay_whole() {
    let cluster = Cluster::start();
    let counts = cluster
        .ok("srun -N2 -n4 -l sh -c 'for i in $(seq 300); do printf left-; echo right; done' | sort | uniq -c | xargs");
    assert_eq!(counts, "300 0: left-right 300 1: left-right 300 2: left-right 300 3: left-right");
}

#[test]
fn input_goes_to_all_tasks_or_to_the_one_named() {
    let cluster = Cluster::start();
    assert_eq!(cluster.ok("seq 200000 | srun -Q -N2 wc -l | xargs"), "200000 200000");
    assert_eq!(cluster.ok("echo only | srun -Q -N2 -l --input=1 cat"), "1: only");
    assert_eq!(cluster.ok("yes | srun -Q head -n 1"), "y");
}

#[test]
fn files_are_written_for_each_task_or_for_the_step() {
    let cluster = Cluster::start();
    cluster
        .ok("srun -N2 -l -o logs/%t sh -c 'echo out; echo err >&2' && srun -o both sh -c 'echo a; echo b >&2; echo c'");
    assert_eq!(
        ["logs/0", "logs/1", "both"].map(|name| cluster.read(name)),
        ["0: out\n0: err\n", "1: out\n1: err\n", "a\nb\nc\n"]
    );
    assert!(cluster.fails("srun -N2 -o both/%t true").contains("cannot write to"));
}

#[test]
fn a_reader_that_has_had_enough_ends_the_tasks() {
    assert_eq!(Cluster::start().ok("srun yes | head -n 1"), "y");
}

#[test]
fn a_full_disk_fails_srun() {
    assert!(
        Cluster::start().fails("srun echo words >/dev/full").contains("cannot write the tasks' output: No space left")
    );
}

#[test]
fn a_terminal_is_lent_with_its_size_and_its_keys() {
    use std::io::{Read, Write};

    let cluster = Cluster::start();
    let ends = nix::pty::openpty(None, None).unwrap();
    let name = nix::unistd::ttyname(&ends.slave).unwrap();
    let (name, mut keyboard) = (name.display(), std::fs::File::from(ends.master));
    cluster.script(
        "task.sh",
        "trap 'exit 3' INT; trap 'stty size >resized' WINCH; stty size; touch up; while :; do sleep 0.05; done",
    );
    let before = cluster.ok(&format!("stty -F {name} rows 33 cols 101; stty -F {name} -g"));
    let srun = cluster.spawn(&format!("exec srun --pty ./task.sh <{name} >{name}"));
    cluster.await_file("up", "");
    let mut screen = [0; 6];
    keyboard.read_exact(&mut screen).unwrap();
    assert_eq!(&screen, b"33 101");

    cluster.ok(&format!("stty -F {name} rows 40"));
    srun.signal(nix::sys::signal::SIGWINCH);
    cluster.await_file("resized", "40 101");
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(srun.wait().status, 3);
    assert_eq!(cluster.ok(&format!("stty -F {name} -g")), before);
}

/// Through a daemon on the way, to a reader that starts only once the task has had to wait for it.
#[test]
fn a_gigabyte_arrives_intact_in_bounded_memory() {
    const SOURCE: &str = "for i in $(seq 64); do cat block; echo $i; done";
    let cluster = Cluster::start();
    cluster.ok("head -c 16M /dev/urandom >block; mkdir far; ln -s $PWD/../run/agent-c2.sock far/");
    cluster.script("task.sh", &format!("touch up; {SOURCE}; touch sent; await test -e measured"));
    let srun = cluster.spawn("ROTA_RUN_DIR=$PWD/far srun -w c1 ./task.sh | (await test -e go; cksum)");
    cluster.await_file("up", "");
    let expected = cluster.ok(&format!("{SOURCE} | cksum"));
    assert!(!cluster.path("sent").exists());
    cluster.write("go", "");
    cluster.await_file("sent", "");

    let peaks = peak_memory_kb(&cluster);
    println!("peak memory in kB: {peaks:?}");
    assert!(["srun", "rota-step"].iter().all(|wanted| peaks.iter().any(|(name, _)| name == wanted)), "{peaks:?}");
    assert!(peaks.iter().all(|(_, kilobytes)| *kilobytes < 50_000), "{peaks:?}");
    cluster.write("measured", "");
    assert_eq!(srun.wait().stdout.trim_end(), expected);
}

/// Of each of rota's processes in the cluster, by name. A debug build's code is left out: it alone is near the bound.
fn peak_memory_kb(cluster: &Cluster) -> Vec<(String, u64)> {
    let known: Vec<u64> = cluster.processes().iter().map(|pid| pid.as_raw() as u64).collect();
    let peak = |status: String| {
        let field = |key: &str| status.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next());
        let number = |key| field(key)?.parse::<u64>().ok();
        let name = field("Name:").filter(|name| name.starts_with("rota") || *name == "srun")?;
        // A runner hides its environment, and is known by its parent.
        [number("Pid:")?, number("PPid:")?].iter().find(|pid| known.contains(pid))?;
        let code = if cfg!(debug_assertions) { number("RssFile:")? } else { 0 };
        Some((name.to_owned(), number("VmHWM:")?.saturating_sub(code)))
    };
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    processes
        .filter_map(|process| std::fs::read_to_string(process.path().join("status")).ok())
        .filter_map(peak)
        .collect()
}

#[test]
fn labelled_output_that_a_node_cannot_write_is_not_lost_in_silence() {
    let cluster = Cluster::start();
    let ran = cluster.run("ln -s /dev/full out-0; srun -l -o out-%t echo hello");
    assert!(ran.stderr.contains("cannot write the output of task 0: No space left on device"), "{}", ran.stderr);
}
