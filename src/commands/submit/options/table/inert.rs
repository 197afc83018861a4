//! Old spellings, and options that do nothing here or are refused.

use super::*;
use crate::commands::submit::options::Effect::{Alias, Harmless, Ignored, Refused};
use crate::commands::submit::options::row::row;
use crate::commands::submit::options::setters::{annotations, profile};
use crate::commands::submit::options::values::{name, put};

pub static ALIASES: &[JobOption] = &[
    row("--cluster=LIST", ALL, "", Alias("clusters")),
    row("--cpu_bind=TYPE", SRUN, "", Alias("cpu-bind")),
    row("--ntasks-per-tres=N", ALL, "", Alias("ntasks-per-gpu")),
    row("--pack-group=LIST", SRUN, "", Alias("het-group")),
    row("--share", ALL, "", Alias("oversubscribe")),
    row("--tasks-per-node=N", ALL, "", Alias("ntasks-per-node")),
    row("--workdir=DIRECTORY", SBATCH, "", Alias("chdir")),
];

const USAGE: &str = "CPU time and peak memory are always recorded, and nothing else is";
const FREQUENCY: &str = "frequencies are left alone";
const SWITCHES: &str = "only the switches of topology.conf are known; use --switches";
const SPECIALIZED: &str = "cores are kept for the system only by CoreSpecCount";
const NO_BUFFERS: &str = "there are no burst buffers; copy the files in the script";
const NO_CONTAINERS: &str = "OCI bundles are not run; use --container-image";
const NO_BROADCAST: &str = "--bcast sends the one program, as it is";
const AS_OTHER: &str = "a job runs as whoever submits it; use sudo -u USER sbatch";
const NO_TUNING: &str = "launching needs no tuning";

pub static INERT: &[JobOption] = &[
    row("--acctg-freq=LIST", ALL, USAGE, Harmless),
    row("--profile=LIST", ALL, USAGE, Harmless).noted(profile),
    row("--bell", SALLOC, "no bell is rung", Harmless),
    row("--no-bell", SALLOC, "no bell is rung", Harmless),
    row("--cluster-constraint=LIST", ALL, "there is one cluster", Harmless),
    row("--delay-boot=MINUTES", ALL, "nodes are never rebooted", Harmless),
    row("--wait-all-nodes=0|1", SBATCH_SALLOC, "a job's nodes are always up when it starts", Harmless),
    row("--stepmgr", ALL, NO_TUNING, Harmless),
    row("-T --threads=N", SRUN, NO_TUNING, Harmless),
    row("--treewidth=N", SRUN, NO_TUNING, Harmless),
    row("--msg-timeout=SECONDS", SRUN, NO_TUNING, Harmless),
    row("--compress[=TYPE]", SRUN, NO_BROADCAST, Harmless),
    row("--bcast-exclude=LIST", SRUN, NO_BROADCAST, Harmless),
    row("--send-libs[=yes|no]", SRUN, NO_BROADCAST, Ignored),
    row("--cpu-freq=FREQUENCY", ALL, FREQUENCY, Ignored),
    row("--gpu-freq=FREQUENCY", ALL, FREQUENCY, Ignored).noted(|o, v| put(&mut annotations(o).gpu_frequency, name(v))),
    row("--gres-flags=FLAGS", ALL, "CPUs near the job's GPUs are preferred, and never required", Ignored),
    row("--mem-bind=TYPE", ALL, "memory is placed by the kernel; use numactl", Ignored),
    row("--accel-bind=TYPE", SRUN, "use --gpu-bind", Ignored),
    row("-S --core-spec=N", ALL, SPECIALIZED, Ignored),
    row("--thread-spec=N", ALL, SPECIALIZED, Ignored),
    row("--network=TYPE", ALL, SWITCHES, Ignored).noted(|o, v| put(&mut annotations(o).network, name(v))),
    row("--segment=N", ALL, SWITCHES, Ignored),
    row("--oom-kill-step[=0|1]", ALL, "use srun --kill-on-bad-exit", Ignored),
    row("--resv-ports[=N]", ALL, "no ports are set aside", Ignored),
    row("--bb=SPEC", ALL, NO_BUFFERS, Refused).env("SBATCH_BURST_BUFFER SALLOC_BURST_BUFFER SLURM_BURST_BUFFER"),
    row("--bbf=FILE", SALLOC_SRUN, NO_BUFFERS, Refused),
    row("--container=BUNDLE", ALL, NO_CONTAINERS, Refused).env("SBATCH_CONTAINER SALLOC_CONTAINER SRUN_CONTAINER"),
    row("--container-id=ID", ALL, NO_CONTAINERS, Refused),
    row("--container-save=PATH", SBATCH_SRUN, "containers are not saved; use apptainer build", Refused),
    row("--container-entrypoint-log", SBATCH_SRUN, "what an entry point prints is always shown", Harmless),
    row("--context=LABEL", ALL, "SELinux contexts are not set; use runcon", Refused),
    row("--uid=USER", SBATCH, AS_OTHER, Refused),
    row("--gid=GROUP", SBATCH, AS_OTHER, Refused),
    row("-Z --no-allocate", SRUN, "tasks run only inside a job", Refused),
    row("--reboot", ALL, "nodes are never rebooted", Refused),
];
