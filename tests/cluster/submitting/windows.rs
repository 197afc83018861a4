//! Scripts that were saved on Windows.

use crate::harness::Cluster;

#[test]
fn sbatch_and_qsub_run_a_script_with_returns() {
    let cluster = Cluster::start();
    cluster.write("slurm.sh", "#!/bin/sh\r\n#SBATCH -o slurm.out\r\necho one \\\r\n two\r\n");
    cluster.write("pbs.sh", "#PBS -o pbs.out\r\n#PBS -W block=true\r\necho three\r\n");
    cluster.ok("sbatch -W slurm.sh && qsub pbs.sh");
    assert_eq!(cluster.ok("cat slurm.out pbs.out | tr '\\r' R | tail -n 2"), "one two\nthree");
}
