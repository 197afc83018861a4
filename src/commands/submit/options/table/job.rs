//! Options that say what the job is and what it needs.

use super::*;
use crate::commands::submit::options::arbitrary::hosts_in_file;
use crate::commands::submit::options::row::works;
use crate::commands::submit::options::setters::*;
use crate::commands::submit::options::values::*;
use crate::model::text::{array, dependency, duration, licenses, moment, signal, size};
use crate::model::{FailureKind, Memory, Per, Sharing};

#[rustfmt::skip]
pub static JOB: &[JobOption] = &[
    works("-J --job-name=NAME", ALL, "The job's name",
        |o, v| put(&mut o.job.spec.name, &**v)).env("SBATCH_JOB_NAME SLURM_JOB_NAME"),
    works("-p --partition=LIST", ALL, "The partitions that it may run in",
        |o, v| put(&mut o.job.spec.partitions, names(v))).env("*PARTITION"),
    works("-A --account=NAME", ALL, "The account to charge",
        |o, v| put(&mut o.job.spec.account, name(&v.to_lowercase()))).env("*ACCOUNT"),
    works("-q --qos=NAME", ALL, "The quality of service",
        |o, v| put(&mut o.job.spec.qos, name(&v.to_lowercase()))).env("*QOS"),
    works("--reservation=NAME", ALL, "The reservation to run in",
        |o, v| put(&mut o.job.spec.reservation, name(v))).env("*RESERVATION"),
    works("-t --time=TIME", ALL, "The time limit: minutes, [D-]HH:MM:SS or D-HH; 0 is none",
        |o, v| put(&mut o.job.spec.time_limit, duration::parse_limit(v)?)).env("*TIMELIMIT"),
    works("--time-min=TIME", ALL, "The shortest limit to accept, if that starts the job sooner",
        |o, v| put(&mut o.job.spec.time_min, minutes(v)?)),
    works("-b --begin=WHEN", ALL, "Start no sooner than this: 16:00, tomorrow, now+2hours, 2030-01-31T08:00",
        |o, v| put(&mut o.job.begin, moment::parse(v, o.now)?)),
    works("--deadline=WHEN", ALL, "Give up if the job cannot end by then",
        |o, v| put(&mut o.job.spec.deadline, moment::parse(v, o.now)?)),
    works("-a --array=INDEXES", SBATCH, "An array of tasks: 0-15, 1,3,5 or 0-90:10, with %N to run N at a time",
        |o, v| put(&mut o.job.array, refused_as(FailureKind::BadArray, unless_empty(v, array::parse))?))
        .env("SBATCH_ARRAY_INX"),
    works("-d --dependency=LIST", ALL, "Wait for other jobs: after, afterany, afterok, afternotok, aftercorr, singleton",
        |o, v| put(&mut o.job.dependency, refused_as(FailureKind::BadDependency, dependency::parse(v))?))
        .env("SLURM_DEPENDENCY").announced("SLURM_JOB_DEPENDENCY"),
    works("--kill-on-invalid-dep=yes|no", SBATCH, "Cancel the job if its dependency can never be met",
        |o, v| put(&mut o.job.spec.kill_on_invalid_dependency, switch(v)?)),
    works("-H --hold", ALL, "Queue the job held", |o, _| put(&mut o.job.hold, true)),
    works("--nice[=N]", ALL, "Lower the priority by N, or by 100",
        |o, v| put(&mut o.job.spec.nice, if v.is_empty() { 100 } else { number::<i32>(v)? })),
    works("--priority=N", ALL, "Pin the priority; for administrators", |o, v| put(&mut o.job.priority, priority(v)?)),
    works("--requeue", SBATCH, "The job may be run again",
        |o, _| put(&mut o.job.spec.requeue, true)).env("SBATCH_REQUEUE"),
    works("--no-requeue", SBATCH, "The job is never run again",
        |o, _| put(&mut o.job.spec.requeue, false)).env("SBATCH_NO_REQUEUE"),
    works("-k --no-kill[=off]", ALL, "Carry on when one of the nodes fails",
        |o, v| put(&mut o.job.spec.no_kill, switch(v)?)).env("*NO_KILL"),
    works("--signal=[B:]SIG[@SECONDS]", ALL, "Signal the steps, or with B: the script, before the time limit",
        |o, v| put(&mut o.job.spec.warning, signal::parse_warning(v)?)).env("*SIGNAL"),
    works("--mail-type=EVENTS", ALL, "When to send mail: BEGIN, END, FAIL, REQUEUE, TIME_LIMIT, ALL or NONE",
        mail_events),
    works("--mail-user=ADDRESS", ALL, "Where to send mail",
        |o, v| put(&mut o.job.spec.mail.get_or_insert_default().recipient, name(v))),
    works("--comment=TEXT", ALL, "A note kept with the job", |o, v| put(&mut o.job.spec.comment, name(v))),
    works("--extra=TEXT", ALL, "Another note kept with the job", |o, v| put(&mut annotations(o).extra, name(v))),
    works("--mcs-label=LABEL", ALL, "The security label, if the cluster has an MCSPlugin",
        |o, v| put(&mut o.job.spec.needs.mcs.get_or_insert_default().label, name(v))),
    works("--wckey=KEY", ALL, "A label kept with the job, by which sreport adds up usage", |o, v| put(&mut o.job.spec.wckey, name(v))).env("*WCKEY"),
    works("-M --clusters=LIST", ALL, "Must name this cluster, or be all",
        |o, v| put(&mut o.clusters, names(&v.to_lowercase()))).env("+SLURM_CLUSTERS *CLUSTERS"),
];

#[rustfmt::skip]
pub static RESOURCES: &[JobOption] = &[
    works("-N --nodes=MIN[-MAX]", ALL, "The number of nodes",
        |o, v| put(&mut o.job.spec.needs.nodes, node_count(v)?)).env("SLURM_NNODES SLURM_JOB_NUM_NODES"),
    works("-n --ntasks=N", ALL, "The number of tasks",
        |o, v| put(&mut o.job.spec.needs.tasks, count(v)?)).env("SLURM_NPROCS SLURM_NTASKS"),
    works("--ntasks-per-node=N", ALL, "Tasks on each node",
        |o, v| put(&mut o.job.spec.needs.tasks_per_node, count(v)?)).env("SLURM_NTASKS_PER_NODE"),
    works("--ntasks-per-socket=N", ALL, "The most tasks on each socket",
        |o, v| put(&mut o.job.spec.needs.tasks_per_socket, count(v)?))
        .env("SLURM_NTASKS_PER_SOCKET").announced("SLURM_NTASKS_PER_SOCKET"),
    works("--ntasks-per-core=N", ALL, "The most tasks on each core",
        |o, v| put(&mut o.job.spec.needs.tasks_per_core, count(v)?))
        .env("SLURM_NTASKS_PER_CORE").announced("SLURM_NTASKS_PER_CORE"),
    works("--tres-per-task=LIST", ALL, "Resources for each task: cpu=N,gres/gpu=N", tres_per_task).env("*TRES_PER_TASK"),
    works("-c --cpus-per-task=N", ALL, "CPUs for each task",
        |o, v| cpus_per_task(o, v)).env("SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK"),
    works("--mincpus=N", ALL, "The fewest CPUs on each node",
        |o, v| put(&mut o.job.spec.needs.min_cpus_per_node, count(v)?)),
    works("--mem-per-cpu=SIZE", ALL, "Memory for each CPU", |o, v| memory(o, Memory::PerCpu, v)).env("*MEM_PER_CPU"),
    works("--mem=SIZE", ALL, "Memory on each node, in megabytes or with K, M, G or T; 0 is all of it",
        |o, v| memory(o, Memory::PerNode, v)).env("*MEM_PER_NODE"),
    works("--tmp=SIZE", ALL, "The least temporary disk on each node",
        |o, v| put(&mut o.job.spec.needs.min_tmp_mb, Some(size::parse_mb(v)?).filter(|&amount| amount > 0))),
    works("-L --licenses=LIST", ALL, "Licences, as NAME[:COUNT]",
        |o, v| put(&mut o.job.spec.needs.licenses, refused_as(FailureKind::BadLicense, licenses::parse(v))?)),
    works("-C --constraint=FEATURES", ALL, "Features that the nodes must have: a&b, a|b, [a|b], a*2",
        |o, v| put(&mut o.job.spec.needs.constraint, constraint(v)?)).env("*CONSTRAINT"),
    works("--prefer=FEATURES", ALL, "Features to have if that delays nothing",
        |o, v| put(&mut o.job.spec.needs.preference, constraint(v)?)),
    works("--batch=FEATURES", SBATCH, "Of the job's nodes, one with these features comes first and runs the script",
        |o, v| put(&mut o.job.spec.batch_features, constraint(v)?)).env("SBATCH_BATCH"),
    works("-w --nodelist=NODES", ALL, "Nodes that it must have",
        |o, v| required_nodes(o, hosts_with_repeats(v)?)),
    works("-F --nodefile=FILE", ALL, "Like --nodelist, from a file",
        |o, v| required_nodes(o, hosts_in_file(&path(v))?)),
    works("--switches=N[@TIME]", ALL, "Wait so long for nodes under at most so many leaf switches", switches)
        .env("*REQ_SWITCH"),
    works("-x --exclude=NODES", ALL, "Nodes that it must not have",
        |o, v| put(&mut o.job.spec.needs.excluded_nodes, hosts(v)?)),
    works("--exclusive[=user|mcs]", ALL, "Share nodes with no other job, user or label; in a step, like --exact",
        exclusive).env("*EXCLUSIVE"),
    works("-s --oversubscribe", ALL, "Share CPUs with other jobs, where the partition allows",
        |o, _| put(&mut o.job.spec.needs.sharing, Sharing::Oversubscribe)),
    works("-O --overcommit", ALL, "Run any number of tasks on one CPU of each node",
        |o, _| put(&mut o.job.spec.needs.overcommit, true)).env("*OVERCOMMIT").announced("SLURM_OVERCOMMIT"),
    works("--contiguous", ALL, "Nodes that follow each other", |o, _| put(&mut o.job.spec.needs.contiguous, true)),
    works("--spread-job", ALL, "As many nodes as there are tasks",
        |o, _| put(&mut o.job.spec.needs.spread, true)).env("*SPREAD_JOB"),
    works("--use-min-nodes", ALL, "The low end of a range of nodes",
        |o, _| put(&mut o.job.spec.needs.use_min_nodes, true)).env("*USE_MIN_NODES"),
    works("--sockets-per-node=N", ALL, "Nodes with at least so many sockets",
        |o, v| put(&mut o.job.spec.needs.min_sockets, count(v)?)),
    works("--cores-per-socket=N", ALL, "Nodes with at least so many cores in each socket",
        |o, v| put(&mut o.job.spec.needs.min_cores_per_socket, count(v)?)),
    works("--hint=HINT", ALL, "nomultithread, compute_bound or memory_bound uses one thread of each core", hint)
        .env("+SLURM_HINT *HINT").announced("SLURM_HINT"),
    works("--threads-per-core=N", ALL, "Use so many threads of each core",
        |o, v| put(&mut o.job.spec.needs.threads_per_core, count(v)?)).env("*THREADS_PER_CORE"),
    works("-B --extra-node-info=S[:C[:T]]", ALL, "Sockets, cores and threads together", topology),
    works("-m --distribution=LAYOUT", ALL, "How tasks are numbered across nodes: block, cyclic, plane=N or arbitrary", distribution)
        .env("SBATCH_DISTRIBUTION SLURM_DISTRIBUTION"),
];

#[rustfmt::skip]
pub static GPUS: &[JobOption] = &[
    works("--gres=LIST", ALL, "Generic resources on each node, as NAME[:TYPE][:COUNT]", generic_resources)
        .env("*GRES SLURM_STEP_GRES"),
    works("-G --gpus=[TYPE:]N", ALL, "GPUs for the whole job",
        |o, v| gpus(o, Per::Job, v)).env("*GPUS").announced("SLURM_GPUS"),
    works("--gpus-per-node=[TYPE:]N", ALL, "GPUs on each node",
        |o, v| gpus(o, Per::Node, v)).env("*GPUS_PER_NODE").announced("SLURM_GPUS_PER_NODE"),
    works("--gpus-per-socket=[TYPE:]N", ALL, "GPUs for each socket",
        |o, v| gpus(o, Per::Socket, v)).announced("SLURM_GPUS_PER_SOCKET"),
    works("--gpus-per-task=[TYPE:]N", ALL, "GPUs for each task", |o, v| gpus(o, Per::Task, v)).env("*GPUS_PER_TASK"),
    works("--ntasks-per-gpu=N", ALL, "Tasks for each GPU", |o, v| put(&mut o.job.spec.needs.tasks_per_gpu, count(v)?))
        .env("SLURM_NTASKS_PER_GPU").announced("SLURM_NTASKS_PER_GPU"),
    works("--cpus-per-gpu=N", ALL, "CPUs for each GPU", cpus_per_gpu).env("*CPUS_PER_GPU"),
    works("--mem-per-gpu=SIZE", ALL, "Memory for each GPU", |o, v| memory(o, Memory::PerGpu, v)).env("*MEM_PER_GPU"),
    works("--tres-bind=gres/gpu:TYPE", ALL, "The same as --gpu-bind", tres_bind).env("*TRES_BIND"),
    works("--gpu-bind=TYPE", ALL, "Which of the step's GPUs each task sees",
        |o, v| gpu_bind(o, v, v.source)).env("*GPU_BIND"),
];
