//! Keys that rota acts on.

use crate::config::cluster::Draft;
use crate::config::parameters;
use crate::config::settings::{EnforcePartitionLimits, PreemptType};
use crate::config::table::Style::*;
use crate::config::table::{Key, Setter, Support, put, works};
use crate::config::values::*;
use crate::model::text::{TextError, array, duration, licenses};
use crate::model::{Memory, Name, Seconds};

#[rustfmt::skip]
pub static DAEMONS: &[Key<Draft>] = &[
    key("ClusterName", "cluster", "The cluster's name",
        |d, v| put(&mut d.config.cluster_name, text(&v.to_lowercase()))).shown(Lower),
    key("SlurmctldHost", "", "The controller's host, as NAME or NAME(ADDRESS); a further one takes over only with SlurmctldParameters=replicate",
        parameters::controller_hosts).shown(Each),
    key("ControlMachine", "", "Old name of the first SlurmctldHost",
        |d, v| put(&mut d.old_hosts[0], names(v))).shown(Hidden),
    key("ControlAddr", "", "The address of ControlMachine",
        |d, v| put(&mut d.old_addresses[0], names(v))).shown(Hidden),
    key("BackupController", "", "Old name of the second SlurmctldHost",
        |d, v| put(&mut d.old_hosts[1], names(v))).shown(Hidden),
    key("BackupAddr", "", "The address of BackupController",
        |d, v| put(&mut d.old_addresses[1], names(v))).shown(Hidden),
    key("SlurmctldPort", "6817", "Where the controller listens; of a range, the first port",
        |d, v| put(&mut d.config.controller.port, number::<u16>(v.split('-').next().unwrap_or(v)))),
    key("SlurmdPort", "6818", "Where agents listen for the streams of steps",
        |d, v| put(&mut d.agent_port, number::<u16>(v))),
    key("SlurmUser", "root", "A user who may do all that root may",
        |d, v| put(&mut d.config.controller.admin_user, text(v))),
    key("AuthAltTypes", "", "auth/jwt lets slurmrestd's clients in with tokens", parameters::other_authentication),
    key("AuthAltParameters", "", "jwt_key, jwks, userclaimfield, max_token_lifespan and disable_token_creation",
        parameters::tokens),
    key("StateSaveLocation", "/var/lib/rota", "The controller's directory, on a local disk",
        |d, v| put(&mut d.config.controller.state_dir, text(v))),
    key("SlurmdSpoolDir", "/var/spool/slurmd", "Each agent's directory; %n is the node and %h its host",
        |d, v| put(&mut d.config.agent.spool_dir, text(v))),
    key("SlurmdTimeout", "300", "Seconds of silence before a node is set down; 0 is never",
        |d, v| put(&mut d.config.controller.agent_timeout, seconds(v))).shown(Unit("sec")),
    key("ReturnToService", "1", "0 keeps a node down after its agent comes back",
        |d, v| put(&mut d.config.controller.return_to_service, count_within(v, 0, 2).map(|level| level > 0))),
    key("SlurmctldParameters", "", "replicate, http=ADDRESS:PORT and purge_after=TIME", parameters::controller),
    key("SlurmdParameters", "", "config_overrides lets a node claim more than its host has; also allow_gpu_strays",
        parameters::agent),
    key("FastSchedule", "", "2 is the old way to say config_overrides",
        |d, v| parameters::agent(d, if v == "2" { "config_overrides" } else { v })).shown(Hidden),
    key("ReconfigFlags", "", "KeepPartInfo or KeepPartState keeps what scontrol set on partitions",
        parameters::reconfigure),
    key("MailProg", "/bin/mail", "The program that sends mail about jobs",
        |d, v| put(&mut d.config.controller.mail_program, optional::<std::path::PathBuf>(v))),
    key("MailDomain", "", "Added to mail addresses that have no domain",
        |d, v| put(&mut d.config.controller.mail_domain, optional::<Name>(v))),
    key("PrologSlurmctld", "", "Runs on the controller before each job",
        |d, v| add(&mut d.config.controller.prolog, v)).shown(Each),
    key("EpilogSlurmctld", "", "Runs on the controller after each job",
        |d, v| add(&mut d.config.controller.epilog, v)).shown(Each),
    key("Prolog", "", "Runs as root on each node before a job; may hold *",
        |d, v| add(&mut d.config.agent.prolog, v)).shown(Each),
    key("Epilog", "", "Runs as root on each node after a job; may hold *",
        |d, v| add(&mut d.config.agent.epilog, v)).shown(Each),
    key("TaskProlog", "", "Runs as the owner before each task",
        |d, v| put(&mut d.config.agent.task_prolog, optional::<String>(v))),
    key("TaskEpilog", "", "Runs as the owner after each task",
        |d, v| put(&mut d.config.agent.task_epilog, optional::<String>(v))),
    key("PrologEpilogTimeout", "", "Seconds that a prolog or epilog may take",
        |d, v| put(&mut d.config.agent.hook_timeout, nonzero(v).map(|limit| limit.map(Seconds::from)))),
    key("HealthCheckProgram", "", "Runs as root on each node every HealthCheckInterval",
        |d, v| put(&mut d.health_program, optional::<String>(v))),
    key("HealthCheckInterval", "0", "Seconds between health checks; 0 is never",
        |d, v| put(&mut d.health_interval, seconds(v))).shown(Unit("sec")),
    key("ProctrackType", "proctrack/cgroup", "proctrack/cgroup puts jobs in cgroups; any other does without",
        |d, v| put(&mut d.tracks_by_cgroup, text(v).map(|name| name.to_ascii_lowercase().ends_with("cgroup")))),
    key("TaskPlugin", "", "task/affinity binds tasks to their CPUs; task/cgroup puts jobs in cgroups",
        parameters::task_plugins),
    key("JobAcctGatherParams", "", "OverMemoryKill kills a job that is over its memory, without cgroups",
        parameters::gathering),
    key("JobAcctGatherFrequency", "30", "The most seconds between two readings of GPUs, and with OverMemoryKill of memory",
        parameters::sample_intervals),
    key("PreemptParameters", "", "send_user_signal gives every victim its own --signal", parameters::preemption),
    key("TmpFS", "/tmp", "The file system whose size is a node's TmpDisk, and where a qsub job's TMPDIR goes",
        |d, v| put(&mut d.config.agent.tmp_fs, text(v))),
    key("GresTypes", "", "The names of generic resources", |d, v| put(&mut d.config.gres_types, names(v))),
    key("Licenses", "", "Licences that jobs share, as NAME:COUNT",
        |d, v| put(&mut d.config.licenses, licenses::parse(v))),
];

#[rustfmt::skip]
pub static JOBS: &[Key<Draft>] = &[
    key("FirstJobId", "1", "The lowest job id",
        |d, v| put(&mut d.config.jobs.first_job_id, count_within(v, 1, 0x03ff_0000))),
    key("MaxJobCount", "10000", "The most jobs that may wait or run at once",
        |d, v| put(&mut d.config.jobs.max_job_count, count_within(v, 1, u32::MAX))),
    key("MaxArraySize", "1001", "One more than the highest index of an array",
        |d, v| put(&mut d.config.jobs.max_array_size, count_within(v, 0, array::MAX_SIZE))),
    key("MaxStepCount", "40000", "The most steps that one job may start",
        |d, v| put(&mut d.config.jobs.max_step_count, count(v))),
    key("MinJobAge", "300", "Seconds for which squeue and scontrol still show an ended job",
        |d, v| put(&mut d.config.jobs.min_job_age, seconds(v))).shown(Unit("sec")),
    key("JobRequeue", "1", "Whether jobs may be requeued unless they say otherwise",
        |d, v| put(&mut d.config.jobs.requeue, yes_no(v))),
    key("RequeueExit", "", "Exit codes that requeue a job",
        |d, v| put(&mut d.config.jobs.requeue_exit, array::parse_indexes(v))),
    key("RequeueExitHold", "", "Exit codes that requeue and hold a job",
        |d, v| put(&mut d.config.jobs.requeue_exit_hold, array::parse_indexes(v))),
    key("DependencyParameters", "", "kill_invalid_depend cancels jobs whose dependency cannot be met",
        parameters::dependency),
    key("OverTimeLimit", "0", "Minutes that a job may run past its limit",
        |d, v| put(&mut d.config.jobs.over_time_limit, allowance(v))).shown(Unit("min")),
    key("DefMemPerCPU", "", "Megabytes for each CPU of a job that names no memory",
        |d, v| set_memory(&mut d.config.jobs.default_memory, Memory::PerCpu, v)).shown(IfSet),
    key("DefMemPerNode", "", "Megabytes on each node of a job that names no memory",
        |d, v| set_memory(&mut d.config.jobs.default_memory, Memory::PerNode, v)).shown(IfSet),
    key("MaxMemPerCPU", "", "The most megabytes for each CPU",
        |d, v| set_memory(&mut d.config.jobs.max_memory, Memory::PerCpu, v)).shown(IfSet),
    key("MaxMemPerNode", "", "The most megabytes on each node",
        |d, v| set_memory(&mut d.config.jobs.max_memory, Memory::PerNode, v)).shown(IfSet),
    key("DefCpuPerGPU", "", "CPUs for each GPU of a job that names none",
        |d, v| put(&mut d.config.jobs.default_cpus_per_gpu, nonzero(v))).shown(IfSet),
    key("DefMemPerGPU", "", "Megabytes for each GPU of a job that names no memory",
        |d, v| put(&mut d.config.jobs.default_memory_per_gpu, megabytes(v))).shown(IfSet),
    key("EnforcePartLimits", "NO", "ALL or ANY refuses a job that is over its partitions' limits",
        |d, v| put(&mut d.config.jobs.enforce_partition_limits, strictness(v))).shown(Upper),
    key("DisableRootJobs", "no", "The default of the partitions' DisableRootJobs",
        |d, v| put(&mut d.disable_root_jobs, yes_no(v))).shown(YesNo),
    key("KillWait", "30", "Seconds between TERM and KILL",
        |d, v| put(&mut d.config.agent.kill_wait, seconds(v))).shown(Unit("sec")),
    key("UnkillableStepTimeout", "60", "Seconds after KILL before a process is reported stuck",
        |d, v| put(&mut d.config.agent.unkillable_timeout, seconds(v))).shown(Unit("sec")),
    key("JobFileAppend", "0", "1 appends to output files that exist",
        |d, v| put(&mut d.config.agent.append_output, yes_no(v))),
    key("KillOnBadExit", "0", "The default of srun --kill-on-bad-exit",
        |d, v| put(&mut d.config.agent.kill_on_bad_exit, yes_no(v))),
    key("WaitTime", "0", "The default of srun --wait",
        |d, v| put(&mut d.config.agent.wait_time, seconds(v))).shown(Unit("sec")),
    key("MpiDefault", "none", "The default of srun --mpi: none, pmi2 or pmix", mpi_default),
    key("LaunchParameters", "", "use_interactive_step: a bare salloc opens its shell on the job's first node",
        parameters::launch),
    key("InteractiveStepOptions", "--interactive --preserve-env --pty $SHELL", "The arguments of the srun for that shell",
        |d, v| put(&mut d.config.jobs.interactive_step, Ok::<_, TextError>(v.to_owned()))),
    key("PropagateResourceLimits", "ALL", "The submitter's limits that a job takes over",
        |d, v| put(&mut d.config.agent.propagated_limits, limit_numbers(v))),
    key("PropagateResourceLimitsExcept", "", "The submitter's limits that a job does not take over",
        |d, v| put(&mut d.limits_excepted, limit_numbers(v))),
];

#[rustfmt::skip]
pub static SCHEDULING: &[Key<Draft>] = &[
    key("SchedulerType", "sched/backfill", "sched/builtin turns backfill off",
        |d, v| put(&mut d.config.scheduling.backfill, plugin(v, &[("backfill", true), ("builtin", false)]))),
    key("TopologyPlugin", "topology/default", "topology/tree reads topology.conf, and gives each job the fewest switches",
        parameters::topology),
    key("SchedulerParameters", "",
        "max_reservation, default_duration, duration_offset, bf_min_age_reserve, backfill_order, max_switch_wait, \
         kill_invalid_depend, gpu_idle_warn, gpu_idle_end, monitor and qsub",
        parameters::scheduler),
    key("SelectType", "select/cons_tres", "select/linear gives whole nodes; cons_res means cons_tres",
        |d, v| put(&mut d.whole_nodes, plugin(v, &[("cons_tres", false), ("cons_res", false), ("linear", true)]))),
    key("SelectTypeParameters", "", "CR_CPU, CR_Core or CR_Socket, with _Memory; CR_LLN; CR_ONE_TASK_PER_CORE",
        parameters::select).shown(Upper),
    key("PreemptType", "", "preempt/partition_prio or preempt/qos",
        |d, v| put(&mut d.config.scheduling.preempt_type, plugin(v, &PREEMPT_TYPES))),
    key("PreemptMode", "OFF", "CANCEL, REQUEUE or SUSPEND; GANG is accepted, and jobs are not time-sliced",
        cluster_preempt_mode).shown(Upper),
    key("PreemptExemptTime", "0", "How long a job runs before it may be preempted",
        |d, v| put(&mut d.config.scheduling.preempt_exempt_time, period(v))).shown(Duration),
    key("PriorityType", "priority/multifactor", "priority/basic is first come, first served",
        |d, v| put(&mut d.config.priority.multifactor, plugin(v, &[("multifactor", true), ("basic", false)]))),
    key("PriorityWeightAge", "0", "The weight of time spent waiting",
        |d, v| put(&mut d.config.priority.weight_age, count(v))),
    key("PriorityWeightAssoc", "0", "The weight of the association's priority",
        |d, v| put(&mut d.config.priority.weight_association, count(v))),
    key("PriorityWeightFairShare", "0", "The weight of fair share",
        |d, v| put(&mut d.config.priority.weight_fair_share, count(v))),
    key("PriorityWeightJobSize", "0", "The weight of the job's size",
        |d, v| put(&mut d.config.priority.weight_job_size, count(v))),
    key("PriorityWeightPartition", "0", "The weight of the partition's PriorityJobFactor",
        |d, v| put(&mut d.config.priority.weight_partition, count(v))),
    key("PriorityWeightQOS", "0", "The weight of the QOS's priority",
        |d, v| put(&mut d.config.priority.weight_qos, count(v))),
    key("PriorityWeightTRES", "", "The weight of each resource that a job asks for",
        |d, v| put(&mut d.config.priority.weight_tres, weights(v))),
    key("PriorityParameters", "", "idle_user_weight=N favours users who have nothing running", parameters::priority),
    key("PriorityMaxAge", "7-0", "The wait at which the age factor is full",
        |d, v| put(&mut d.config.priority.max_age, period(v))).shown(Duration),
    key("PriorityDecayHalfLife", "7-0", "How fast past usage fades; 0 is never",
        |d, v| put(&mut d.config.priority.decay_half_life, period(v))).shown(Duration),
    key("PriorityFavorSmall", "no", "Whether the size factor favours small jobs",
        |d, v| put(&mut d.config.priority.favor_small, yes_no(v))).shown(YesNo),
    key("PriorityUsageResetPeriod", "NONE", "When past usage is cleared",
        |d, v| put(&mut d.config.priority.usage_reset, reset_period(v))).shown(Upper),
    key("PriorityFlags", "",
        "ACCRUE_ALWAYS, DEPTH_OBLIVIOUS, MAX_TRES, NO_FAIR_TREE, NO_NORMAL_*, SMALL_RELATIVE_TO_TIME",
        parameters::priority_flags).shown(Upper),
    key("FairShareDampeningFactor", "1", "Softens the classic fair-share formula",
        |d, v| put(&mut d.config.priority.dampening, count_within(v, 1, 65_535))),
    key("AccountingStorageEnforce", "none", "associations, limits, qos, safe, wckeys or all",
        parameters::enforcement).shown(Lower),
    key("AccountingStorageTRES", "gres/gpu", "The generic resources and licences that accounts count",
        parameters::tracked),
    key("AccountingStoreFlags", "", "job_script and job_env keep these for as long as the job's history",
        parameters::stored).shown(Lower),
    key("TrackWCKey", "no", "Whether a job without --wckey gets its user's default",
        |d, v| put(&mut d.config.accounting.track_wckeys, yes_no(v))).shown(YesNo),
    key("MCSPlugin", "", "Where a job's security label comes from: mcs/user, mcs/account, mcs/group or mcs/label",
        parameters::mcs_plugin),
    key("MCSParameters", "", "ondemand or enforced; noselect, ondemandselect or select; then :GROUP|...", parameters::mcs),
    key("PrivateData", "none", "What users may not see of each other", parameters::private_data).shown(Lower),
];

const PREEMPT_TYPES: [(&str, PreemptType); 3] =
    [("none", PreemptType::None), ("partition_prio", PreemptType::PartitionTier), ("qos", PreemptType::Qos)];

fn add<T: for<'a> From<&'a str>>(list: &mut Vec<T>, value: &str) -> Result<(), String> {
    list.push(value.into());
    Ok(())
}

/// `UNLIMITED` is zero, which each of these keys takes to mean that it does not apply.
fn period(text: &str) -> Result<Seconds, TextError> {
    if duration::is_unlimited(text) { Ok(0) } else { duration::parse_seconds(text) }
}

fn reset_period(text: &str) -> Result<&'static str, TextError> {
    choice(text, &["NONE", "NOW", "DAILY", "WEEKLY", "MONTHLY", "QUARTERLY", "YEARLY"].map(|name| (name, name)))
}

fn strictness(text: &str) -> Result<EnforcePartitionLimits, TextError> {
    use EnforcePartitionLimits::*;
    let chosen = choice(text, &[("NO", No), ("ANY", Any), ("ALL", All)]);
    yes_no(text).map(|yes| if yes { Any } else { No }).or(chosen)
}

fn cluster_preempt_mode(draft: &mut Draft, text: &str) -> Result<(), String> {
    (draft.config.scheduling.preempt_mode, draft.config.scheduling.gang) = preempt_mode(text)?;
    Ok(())
}

/// A default that rota cannot serve must not break every `srun`.
fn mpi_default(draft: &mut Draft, text: &str) -> Result<(), String> {
    let served =
        plugin(text.split("_v").next().unwrap_or(text), &[("none", "none"), ("pmi2", "pmi2"), ("pmix", "pmix")]);
    let remark = format!("{text} is not supported, so none is used; start MPI programs with mpirun");
    draft.remarks.extend(served.is_err().then_some((Support::Missing, remark)));
    draft.config.agent.mpi_default = served.unwrap_or("none").into();
    Ok(())
}

/// Fixes the target's type, which the closures above cannot infer through `shown`.
pub const fn key(name: &'static str, default: &'static str, about: &'static str, set: Setter<Draft>) -> Key<Draft> {
    works(name, default, about, set)
}
