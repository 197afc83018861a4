//! Options that say how the job's processes run, and how the command itself behaves.

use super::*;
use crate::commands::submit::options::DisplayNodes::{self, All, First, Last};
use crate::commands::submit::options::Export;
use crate::commands::submit::options::container::{self, container};
use crate::commands::submit::options::row::works;
use crate::commands::submit::options::setters::{export_file, verbose};
use crate::commands::submit::options::values::*;
use crate::config::{QSUB_DIALECTS, limit_numbers};
use crate::model::JobId;
use crate::model::text::job_ref;
use crate::model::text::signal;

const DISPLAY_NODES: [(&str, DisplayNodes); 5] =
    [("", All), ("all", All), ("first", First), ("batch", First), ("last", Last)];
const OPEN_MODES: [(&str, bool); 4] = [("append", true), ("truncate", false), ("a", true), ("t", false)];

/// Of a level of logging, by its name or its number.
fn is_verbose(level: &str) -> bool {
    !["", "quiet", "fatal", "error", "info", "0", "1", "2", "3"].contains(&level.to_lowercase().as_str())
}

#[rustfmt::skip]
pub static FILES: &[JobOption] = &[
    works("-D --chdir=DIRECTORY", ALL, "The working directory",
        |o, v| put(&mut o.launch.work_dir, path(v))).env("SLURM_WORKING_DIR SLURM_REMOTE_CWD"),
    works("-o --output=PATTERN", SBATCH_SRUN, "The file for output; %j is the job, %x its name, %A_%a a task",
        |o, v| put(&mut o.launch.output, bytes(v))).env("SBATCH_OUTPUT SLURM_STDOUTMODE SRUN_OUTPUT"),
    works("-e --error=PATTERN", SBATCH_SRUN, "The file for errors, if not the same",
        |o, v| put(&mut o.launch.error, bytes(v))).env("SBATCH_ERROR SLURM_STDERRMODE SRUN_ERROR"),
    works("-i --input=PATTERN", SBATCH_SRUN, "The file for input",
        |o, v| put(&mut o.launch.input, bytes(v))).env("SBATCH_INPUT SLURM_STDINMODE SRUN_INPUT"),
    works("--open-mode=append|truncate", SBATCH_SRUN, "What happens to an output file that exists",
        |o, v| put(&mut o.launch.append, choice(v, &OPEN_MODES)?)).env("*OPEN_MODE"),
    works("--export=LIST", SBATCH_SRUN, "The variables to pass on: ALL, NONE, NIL or [ALL,]NAME[=value],...",
        |o, v| put(&mut o.export, Export::parse(v.bytes)))
        .env("SBATCH_EXPORT SLURM_EXPORT_ENV SRUN_EXPORT_ENV").announced("SLURM_EXPORT_ENV"),
    works("--export-file=FILE", SBATCH, "Pass on only the zero-separated variables in a file", export_file),
    works("--get-user-env[=MODE]", SBATCH, "Start from the login environment on the node",
        |o, _| put(&mut o.wants_login, true)).env("SBATCH_GET_USER_ENV"),
    works("--dialect=pbs|sge", SBATCH_SALLOC, "Also set the variables of PBS or Grid Engine; rota's own",
        |o, v| put(&mut o.job.spec.origin.dialect, choice(v, &QSUB_DIALECTS)?)),
    works("--propagate[=LIMITS]", SBATCH_SRUN, "The resource limits to pass on",
        |o, v| put(&mut o.limits, limit_numbers(if v.is_empty() { "ALL" } else { v })?)),
];

#[rustfmt::skip]
pub static RUNNING: &[JobOption] = &[
    works("--jobid=JOB", SRUN, "Run a step in this job",
        |o, v| put(&mut o.launch.job, if v.contains('+') { job_ref::parse(v)?.0.id } else { JobId(number(v)?) })).env("SLURM_JOBID SLURM_JOB_ID"),
    works("--exact", SRUN, "Take only the CPUs that the tasks need", |o, _| put(&mut o.step.exact, true)).env("*EXACT"),
    works("--whole", SRUN, "Take all that the job has on the step's nodes", |o, _| put(&mut o.step.exact, false)),
    works("--overlap[=force]", SRUN, "Share resources with other steps",
        |o, v| put(&mut o.step.overlap, &**v != "0")).env("*OVERLAP"),
    works("--external-launcher[=0|1]", SRUN, "For mpirun's daemons: share all that the job has on each node",
        |o, v| put(&mut o.for_launcher, switch(v)?)),
    works("-r --relative=N", SRUN, "Start at this position in the job's nodes",
        |o, v| put(&mut o.step.first_node, number::<u32>(v)?)),
    works("-l --label", SRUN, "Start each line with its task's number",
        |o, _| put(&mut o.launch.label, true)).env("*LABELIO"),
    works("-u --unbuffered", SRUN, "Pass output on without waiting for a whole line",
        |o, _| put(&mut o.launch.unbuffered, true)).env("*UNBUFFEREDIO"),
    works("--pty[=FD]", SRUN, "Give the first task a terminal", |o, _| put(&mut o.launch.pty, true)),
    works("--multi-prog", SRUN, "The program is a file that gives each task its own command",
        |o, _| put(&mut o.launch.multi_prog, true)),
    works("--mpi=none|pmi2|pmix", SRUN, "The start-up service for MPI",
        |o, v| put(&mut o.launch.mpi, mpi(v)?)).env("*MPI_TYPE"),
    // It is read before anything is applied, as each component has variables of its own.
    works("--het-group=LIST", SRUN, "Run in these components of a heterogeneous job", |_, _| Ok(())),
    works("--interactive", SRUN, "For salloc's shell: one task on the first node, which holds none of the job's CPUs",
        |o, _| put(&mut o.step.interactive, true)),
    works("--bcast[=PATH]", SRUN, "Copy the program to each node, and run the copy",
        |o, v| put(&mut o.launch.broadcast, path(v))).env("*BCAST"),
    works("--x11[=all|first|last]", SALLOC_SRUN, "Forward the display to these nodes", |o, v| {
        o.announce("SLURM_X11", if v.is_empty() { "all" } else { v });
        put(&mut o.launch.x11, choice(v, &DISPLAY_NODES)?)
    }).env("SLURM_X11"),
    works("--cpu-bind=TYPE", SRUN, "Which CPUs each task runs on",
        |o, v| put(&mut o.launch.cpu_bind, v.to_string())).env("*CPU_BIND"),
    works("-K --kill-on-bad-exit[=0|1]", SRUN, "End the step when one task fails",
        |o, v| put(&mut o.launch.kill_on_bad_exit, switch(v)?)).env("*KILL_BAD_EXIT"),
    works("-W --wait=SECONDS", SRUN, "End the step so long after its first task ends",
        |o, v| put(&mut o.launch.wait, number::<u32>(v)?)).env("*WAIT"),
    works("-E --preserve-env", SRUN, "Leave the job's node and task counts in the environment",
        |o, _| put(&mut o.launch.preserve_env, true)),
    works("--prolog=PROGRAM", SRUN, "Run here before the step",
        |o, v| put(&mut o.launch.prolog, program(v).or_else(|| Some("none".into())))).env("*PROLOG"),
    works("--epilog=PROGRAM", SRUN, "Run here after the step",
        |o, v| put(&mut o.launch.epilog, program(v).or_else(|| Some("none".into())))).env("*EPILOG"),
    works("--task-prolog=PROGRAM", SRUN, "Run before each task",
        |o, v| put(&mut o.launch.task_prolog, program(v))).env("*TASK_PROLOG"),
    works("--task-epilog=PROGRAM", SRUN, "Run after each task, for at most 30 seconds",
        |o, v| put(&mut o.launch.task_epilog, program(v))).env("*TASK_EPILOG"),
    works("--slurmd-debug=LEVEL", SRUN, "With verbose or more, tell of each task's start and end",
        |o, v| put(&mut o.launch.node_log_level, Some(v.to_lowercase().into()).filter(|_| is_verbose(v)))),
    works("--debugger-test", SRUN, "Stop each task before its program begins, and list the processes",
        |o, _| put(&mut o.launch.stopped_tasks, true)),
    works("-X --disable-status", SRUN, "Pass Ctrl-C to the tasks at once",
        |o, _| put(&mut o.launch.disable_status, true)).env("*DISABLE_STATUS"),
    works("--quit-on-interrupt", SRUN, "End the step at the first Ctrl-C",
        |o, _| put(&mut o.launch.quit_on_interrupt, true)),
    works("-I --immediate[=SECONDS]", SALLOC_SRUN, "Give up unless the resources come at once, or in so long",
        |o, v| put(&mut o.launch.immediate, if v.is_empty() { 1 } else { number::<u32>(v)? })).env("*IMMEDIATE"),
    works("--no-shell", SALLOC, "Leave the allocation and return", |o, _| put(&mut o.launch.no_shell, true)),
    works("-K --kill-command[=SIGNAL]", SALLOC, "Signal the command when the allocation ends",
        |o, v| put(&mut o.launch.kill_command, if v.is_empty() { libc::SIGTERM } else { signal::parse(v)? }))
        .env("*KILL_CMD"),
];

#[rustfmt::skip]
pub static CONTAINERS: &[JobOption] = &[
    works("--container-image=IMAGE", SBATCH_SRUN, "Run in a container: [REGISTRY#]IMAGE[:TAG], or a .sqsh or .sif file",
        |o, v| put(&mut container(o).image, bytes(v))).env("+PYXIS_CONTAINER_IMAGE"),
    works("--container-mounts=LIST", SBATCH_SRUN, "What it sees of the node: SOURCE:TARGET[:ro],...", container::mounts)
        .env("+PYXIS_CONTAINER_MOUNTS"),
    works("--container-workdir=PATH", SBATCH_SRUN, "The working directory inside it; the default is /",
        |o, v| put(&mut container(o).work_dir, bytes(v))).env("+PYXIS_CONTAINER_WORKDIR"),
    works("--container-name=NAME", SBATCH_SRUN, "Keep it under this name for the job's later steps", container::name)
        .env("+PYXIS_CONTAINER_NAME"),
    works("--container-env=NAMES", SBATCH_SRUN, "Variables that keep their value although the image sets them", |o, v| {
        container(o).kept_variables.extend(names(v));
        Ok(())
    }).env("+PYXIS_CONTAINER_ENV"),
    works("--container-mount-home", SBATCH_SRUN, "Let it see the home directory",
        |o, _| put(&mut container(o).mounts_home, true)).env("+PYXIS_CONTAINER_MOUNT_HOME"),
    works("--no-container-mount-home", SBATCH_SRUN, "Do not; the default", |o, _| put(&mut container(o).mounts_home, false)),
    works("--container-writable", SBATCH_SRUN, "Let its files be changed",
        |o, _| put(&mut container(o).is_writable, true)).env("+PYXIS_CONTAINER_WRITABLE"),
    works("--container-readonly", SBATCH_SRUN, "Do not; the default", |o, _| put(&mut container(o).is_writable, false)),
    works("--container-remap-root", SBATCH_SRUN, "Appear as root inside it",
        |o, _| put(&mut container(o).remaps_root, true)).env("+PYXIS_CONTAINER_REMAP_ROOT"),
    works("--no-container-remap-root", SBATCH_SRUN, "Do not; the default", |o, _| put(&mut container(o).remaps_root, false)),
    works("--container-entrypoint", SBATCH_SRUN, "Run the command through the image's entry point",
        |o, _| put(&mut container(o).runs_entrypoint, true)).env("+PYXIS_CONTAINER_ENTRYPOINT"),
    works("--no-container-entrypoint", SBATCH_SRUN, "Do not; the default",
        |o, _| put(&mut container(o).runs_entrypoint, false)),
];

#[rustfmt::skip]
pub static COMMAND: &[JobOption] = &[
    works("--wrap=COMMAND", SBATCH, "Submit a shell command in place of a script",
        |o, v| put(&mut o.batch.wrap, v.bytes.to_vec())),
    works("--bbf=FILE", SBATCH, "Put a file's lines at the head of the script; #BB lines have no effect",
        |o, v| put(&mut o.batch.preamble, file_contents(&path(v))?)),
    works("--parsable", SBATCH, "Print only the job's id", |o, _| put(&mut o.batch.parsable, true)),
    works("-W --wait", SBATCH, "Return when the job ends, with its exit status",
        |o, _| put(&mut o.batch.wait, true)).env("SBATCH_WAIT"),
    // It is read before anything is applied.
    works("--ignore-pbs", SBATCH, "Do not read #PBS and #BSUB lines", |_, _| Ok(())).env("SBATCH_IGNORE_PBS"),
    works("--test-only", SBATCH_SRUN, "Say when the job would start, and submit nothing",
        |o, _| put(&mut o.test_only, true)),
    works("-Q --quiet", ALL, "Print errors only", |o, _| put(&mut o.quiet, true)),
    works("-v --verbose", ALL, "List the options that are set, and tell of each stage", verbose).env("*DEBUG"),
    // These are answered before anything is applied.
    works("-h --help", ALL, "Print this help", |_, _| Ok(())),
    works("--usage", ALL, "List the options in a few lines", |_, _| Ok(())),
    works("-V --version", ALL, "Print the version", |_, _| Ok(())),
];
