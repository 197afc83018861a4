//! An agent that comes back to a spool that it cannot read.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use nix::sys::signal::{SIGKILL, kill};

use super::{await_process, pid_in, state_of};
use crate::harness::Cluster;

const NODE: &str = "NodeName=c1 CPUs=16 RealMemory=16000";
/// A frame is four bytes of length, one of version, and the rest.
const VERSION_BYTE: usize = 4;

fn in_spool(cluster: &Cluster, name: &str) -> PathBuf {
    cluster.root().join("spool/rota-test-c1").join(name)
}

fn edit_record(cluster: &Cluster, job: u32, edit: impl FnOnce(&mut Vec<u8>)) {
    let path = in_spool(cluster, &format!("job-{job}-0"));
    let mut bytes = fs::read(&path).unwrap();
    edit(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn second_frame(record: &[u8]) -> usize {
    4 + u32::from_le_bytes(*record.first_chunk().unwrap()) as usize
}

#[test]
fn a_job_runs_on_within_reach_whatever_has_become_of_its_record() {
    let damages: [fn(&mut Vec<u8>); 7] = [
        |record| record.fill(0),
        |record| record.fill(b'x'),
        |record| record.clear(),
        |record| record.truncate(7),
        |record| record[0] += 1,
        |record| record[VERSION_BYTE] = 200,
        |record| record.extend([9, 0, 0, 0, 2]),
    ];
    let cluster = Cluster::with(NODE);
    cluster.script(
        "job.sh",
        "srun sh -c 'echo $$ >>task$SLURM_JOB_ID; exec sleep 600'; echo $$ >script$SLURM_JOB_ID; exec sleep 600",
    );
    let jobs = damages.map(|_| cluster.submit("job.sh"));
    let tasks = jobs.map(|job| pid_in(&cluster, &format!("task{job}")));
    cluster.stop_daemon("c1", SIGKILL);
    for (job, damage) in jobs.into_iter().zip(damages) {
        edit_record(&cluster, job, damage);
    }
    fs::write(in_spool(&cluster, "incarnation"), "").unwrap();
    cluster.start_daemon("c1");

    for (job, task) in jobs.into_iter().zip(tasks) {
        assert_eq!(cluster.ok(&format!("srun --jobid={job} --overlap echo in")), "in");
        assert!(state_of(task).is_some());
        cluster.ok(&format!("scancel {job}.0"));
        let script = pid_in(&cluster, &format!("script{job}"));
        assert_eq!(state_of(task), None);
        cluster.ok(&format!("scancel {job}"));
        cluster.await_state(job, "CANCELLED");
        assert_eq!(state_of(script), None);
    }
    assert_eq!(cluster.ok("cat task* | wc -l"), jobs.len().to_string());
    cluster.await_output("sinfo -h -o %T", "idle");
}

/// Jobs that exit with 4 while their agent is away.
fn ended_unseen<const N: usize>(cluster: &Cluster) -> [u32; N] {
    let jobs = [(); N].map(|()| cluster.submit("--wrap 'echo $PPID >shepherd$SLURM_JOB_ID; await test -e go; exit 4'"));
    let shepherds = jobs.map(|job| pid_in(cluster, &format!("shepherd{job}")));
    cluster.stop_daemon("c1", SIGKILL);
    cluster.write("go", "");
    for shepherd in shepherds {
        await_process(shepherd, None);
    }
    jobs
}

#[test]
fn an_end_is_read_past_damage() {
    let cluster = Cluster::with(NODE);
    let [job] = ended_unseen(&cluster);
    edit_record(&cluster, job, |record| record[..8].fill(0xff));
    cluster.start_daemon("c1");
    cluster.await_output("sacct -D -X -n -P -o state,exitcode", "FAILED|4:0");
}

#[test]
fn an_end_that_is_too_new_waits_for_an_upgrade_or_for_scancel() {
    let cluster = Cluster::with(NODE);
    let [cancelled, upgraded] = ended_unseen(&cluster);
    let add_to_version = |job, step: i8| {
        edit_record(&cluster, job, |record| {
            let at = second_frame(record) + VERSION_BYTE;
            record[at] = record[at].wrapping_add_signed(step);
        });
    };
    let reason = |job| format!("the record of job {job} is from a newer rota: upgrade rota here, or cancel the job");
    add_to_version(cancelled, 1);
    add_to_version(upgraded, 1);
    cluster.start_daemon("c1");
    cluster.await_output("sinfo -h -o %E", &reason(cancelled));
    cluster.ok(&format!("scancel {cancelled}"));
    cluster.await_state(cancelled, "CANCELLED");
    cluster.await_output("sinfo -h -o %E", &reason(upgraded));

    cluster.stop_daemon("c1", SIGKILL);
    add_to_version(upgraded, -1);
    cluster.start_daemon("c1");
    cluster.await_output(&format!("sacct -D -X -n -P -j {upgraded} -o state,exitcode"), "FAILED|4:0");
    cluster.await_output("sinfo -h -o %T", "idle");
}

#[test]
fn with_neither_record_nor_shepherd_a_job_is_killed_and_its_node_drained() {
    let cluster = Cluster::with(NODE);
    let job = cluster.submit("--wrap 'echo $PPID >shepherd; echo $$ >script; exec sleep 600'");
    let script = pid_in(&cluster, "script");
    cluster.stop_daemon("c1", SIGKILL);
    kill(pid_in(&cluster, "shepherd"), SIGKILL).unwrap();
    await_process(pid_in(&cluster, "shepherd"), None);
    edit_record(&cluster, job, |record| record.fill(0));
    cluster.start_daemon("c1");
    cluster.await_state(job, "PENDING");
    assert_eq!(state_of(script), None);
    assert_eq!(
        cluster.ok("sinfo -h -o '%T %E'"),
        "drained job 1 has lost its shepherd and may have left processes: look, and resume the node"
    );
}

#[test]
fn a_shepherd_that_is_too_new_keeps_its_job_and_its_node_gets_no_work() {
    let cluster = Cluster::with(NODE);
    let job = cluster.submit("--wrap 'echo $$ >script; exec sleep 600'");
    let script = pid_in(&cluster, "script");
    cluster.stop_daemon("c1", SIGKILL);
    let socket = in_spool(&cluster, &cluster.ok("basename ../spool/*/shepherd-*"));
    fs::rename(&socket, cluster.path("real")).unwrap();
    let newer = UnixListener::bind(cluster.path("newer")).unwrap();
    fs::rename(cluster.path("newer"), &socket).unwrap();
    std::thread::spawn(move || {
        for mut agent in newer.incoming().flatten() {
            let _ = agent.write_all(&[1, 0, 0, 0, 200]);
        }
    });
    cluster.start_daemon("c1");
    let reason = "cannot reach the shepherd of job 1: it hangs up, or is of a newer rota: upgrade rota here";
    cluster.await_output("sinfo -h -o %E", reason);
    cluster.ok(&format!("scancel {job}"));
    cluster.await_state(job, "COMPLETING");

    fs::rename(cluster.path("real"), &socket).unwrap();
    cluster.await_state(job, "CANCELLED");
    assert_eq!(state_of(script), None);
    cluster.await_output("sinfo -h -o %T", "idle");
}

#[test]
fn a_record_that_lacks_its_end_is_not_taken_for_the_shepherds_next_job() {
    let cluster = Cluster::with(NODE);
    cluster.ok("sbatch -W --wrap 'echo $PPID >first; cp ../spool/*/job-1-0 record'");
    cluster.await_output("ls ../spool/*/ | grep -c job-", "0");
    let job = cluster.submit("--wrap 'echo $PPID >second; await test -e go'");
    assert_eq!(pid_in(&cluster, "first"), pid_in(&cluster, "second"));
    cluster.stop_daemon("c1", SIGKILL);
    fs::copy(cluster.path("record"), in_spool(&cluster, "job-1-0")).unwrap();
    cluster.start_daemon("c1");
    cluster.await_output("ls ../spool/*/ | grep -c job-1-", "0");
    cluster.ok(&format!("srun --jobid={job} touch go"));
    cluster.await_output("sacct -D -X -n -P -o state | xargs", "COMPLETED COMPLETED");
}
