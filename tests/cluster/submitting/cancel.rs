use crate::harness::Cluster;

const LEFT: &str = "squeue -h -r -S i -o %i | xargs";

#[test]
fn an_empty_argument_never_widens_what_is_cancelled() {
    let cluster = Cluster::start();
    cluster.submit("-H --wrap true");
    for arguments in ["", "''", "--me ''", "-u ''", "-w ''", "-t ''"] {
        cluster.fails(&format!("scancel {arguments}"));
    }
    cluster.ok("scancel --me -n '' && scancel --me -p ''");
    assert_eq!(cluster.ok(LEFT), "1");
}

#[test]
fn a_job_that_is_gone_is_an_error_only_for_a_signal() {
    let cluster = Cluster::start();
    let ran = cluster.run("scancel 99");
    assert_eq!((ran.status, ran.stderr.as_str()), (0, ""));
    let errors = cluster.fails("scancel -s USR1 99");
    assert!(errors.starts_with("scancel: error: Kill job error on job id 99: Invalid job id specified\n"), "{errors}");
}

#[test]
fn interactive_cancels_only_what_is_agreed_to() {
    let cluster = Cluster::start();
    cluster.submit("-H -a 1-4 --wrap true");
    cluster.submit("-H --wrap true");
    cluster.ok("echo y | scancel -i '1_[2-3]'");
    cluster.ok("echo n | scancel -i --me");
    assert_eq!(cluster.ok(LEFT), "1_1 1_4 2");
}
