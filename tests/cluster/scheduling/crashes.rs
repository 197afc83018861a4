use std::io::Write;
use std::os::unix::net::UnixListener;

use nix::sys::signal::Signal;

use super::{RECORDER, connect, read_frame};
use crate::harness::Cluster;

#[test]
fn what_was_acknowledged_outlives_kill_9_of_the_controller() {
    let cluster = Cluster::start();
    let running = cluster.submit(RECORDER);
    cluster.await_file("starts", "1-0");
    cluster.ok("for job in $(seq 20); do sbatch --hold --wrap true || exit; done");
    cluster.ok("scancel 2 && scontrol update nodename=c2 state=drain reason=fan");
    cluster.stop_daemon("controller", Signal::SIGKILL);
    cluster.write("go", "");
    cluster.start_daemon("controller");

    cluster.await_state(running, "COMPLETED");
    assert_eq!(cluster.ok("squeue -h -o %i | sort -n | xargs"), cluster.ok("seq 3 21 | xargs"));
    assert_eq!(cluster.ok("sinfo -h -n c2 -o %E"), "fan");
    assert_eq!((cluster.submit("--wrap true"), cluster.read("starts").as_str()), (22, "1-0\n"));
}

#[test]
fn a_job_outlives_kill_9_of_its_agent_and_keeps_its_exit_code() {
    let cluster = Cluster::start();
    let job = cluster.submit("-w c1 --wrap 'echo start >>starts; await test -e go; touch done; exit 3'");
    cluster.await_file("starts", "start");
    cluster.stop_daemon("c1", Signal::SIGKILL);
    cluster.write("go", "");
    cluster.await_file("done", "");
    cluster.start_daemon("c1");
    cluster.await_output(&format!("sacct -X -n -P -j {job} -o state,exitcode"), "FAILED|3:0");
    assert_eq!(cluster.read("starts"), "start\n");
}

#[test]
fn a_submit_whose_answer_is_lost_in_a_crash_is_retried_without_a_duplicate() {
    let cluster = Cluster::start();
    cluster.ok("mkdir between");
    let between = UnixListener::bind(cluster.path("between/controller.sock")).unwrap();
    let sbatch = cluster.spawn("ROTA_RUN_DIR=between sbatch --parsable --hold --wrap true");
    let pass_on = || {
        let ((mut command, _), mut controller) = (between.accept().unwrap(), connect(&cluster));
        controller.write_all(&read_frame(&mut command)).unwrap();
        (command, read_frame(&mut controller))
    };
    let unanswered = pass_on();
    cluster.stop_daemon("controller", Signal::SIGKILL);
    cluster.start_daemon("controller");
    drop(unanswered);
    let (mut command, answer) = pass_on();
    command.write_all(&answer).unwrap();
    assert_eq!((sbatch.wait().stdout.as_str(), cluster.ok("squeue -h -o %i").as_str()), ("1\n", "1"));
}

#[test]
fn a_change_that_would_count_twice_is_not_sent_again_when_its_answer_is_lost() {
    let cluster = Cluster::start();
    cluster.ok("mkdir between");
    let between = UnixListener::bind(cluster.path("between/controller.sock")).unwrap();
    let create = "scontrol create reservation starttime=now+1hour duration=10 users=root nodes=c1";
    let scontrol = cluster.spawn(&format!("ROTA_RUN_DIR=between {create}"));
    read_frame(&mut between.accept().unwrap().0);
    drop(between);
    let ran = scontrol.wait();
    assert!(ran.status != 0 && ran.stderr.contains("may or may not have been applied"), "{ran:?}");
}

#[test]
fn commands_wait_out_a_restart() {
    let cluster = Cluster::start();
    let job = cluster.spawn(&format!("sbatch --wait {RECORDER}"));
    cluster.await_file("starts", "1-0");
    cluster.stop_daemon("controller", Signal::SIGKILL);
    let queue = cluster.spawn("touch asked; exec squeue -h -o %i");
    cluster.await_file("asked", "");
    cluster.start_daemon("controller");
    assert_eq!(queue.wait().stdout, "1\n");
    cluster.write("go", "");
    assert_eq!(job.wait().status, 0);
}
