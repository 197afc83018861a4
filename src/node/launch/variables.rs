//! The variables that tell a script, a task or a hook about its job.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::model::text::{hostlist, licenses};
use crate::model::{GPU, Grant, INTERACTIVE_STEP, IndexSet, Job, MPS, Memory, NodeSpec, SHARD, Seconds, Step};
pub use crate::node::environment::Environment;
use crate::node::gpus::{self, Exposure, Roll};
use crate::node::host::{Host, cpus_per_core};
use crate::protocol::client::RUN_DIR_VARIABLE;
use crate::protocol::step::Launch;

/// The variables that describe a job or a step. One job's must not pass to a job that it submits. Any other name is
/// the user's, or a setting for `srun`, however it begins.
const OF_A_JOB: &str = "SLURM_JOBID SLURM_JOB_ACCOUNT SLURM_JOB_CPUS_PER_NODE SLURM_JOB_END_TIME SLURM_JOB_GID \
    SLURM_JOB_GPUS SLURM_JOB_GROUP SLURM_JOB_ID SLURM_JOB_LICENSES SLURM_JOB_NAME SLURM_JOB_NODELIST \
    SLURM_JOB_NUM_NODES SLURM_JOB_PARTITION SLURM_JOB_QOS SLURM_JOB_RESERVATION SLURM_JOB_START_TIME SLURM_JOB_UID \
    SLURM_JOB_USER SLURM_ARRAY_JOB_ID SLURM_ARRAY_TASK_COUNT SLURM_ARRAY_TASK_ID SLURM_ARRAY_TASK_MAX \
    SLURM_ARRAY_TASK_MIN SLURM_ARRAY_TASK_STEP SLURM_STEPID SLURM_STEP_ID SLURM_STEP_GPUS SLURM_STEP_NODELIST \
    SLURM_STEP_NUM_NODES SLURM_STEP_NUM_TASKS SLURM_STEP_TASKS_PER_NODE SLURM_NODEID SLURM_NODELIST SLURM_NNODES \
    SLURM_TASK_PID SLURM_TASKS_PER_NODE SLURM_NTASKS_PER_NODE SLURM_CPUS_PER_TASK SLURM_CPUS_ON_NODE \
    SLURM_GPUS_ON_NODE SLURM_MEM_PER_CPU SLURM_MEM_PER_GPU SLURM_MEM_PER_NODE SLURM_SHARDS_ON_NODE SLURM_RESTART_COUNT \
    SLURM_PROCID SLURM_LOCALID SLURM_GTIDS SLURM_TOPOLOGY_ADDR SLURM_TOPOLOGY_ADDR_PATTERN SLURM_LAUNCH_NODE_IPADDR \
    SLURM_SRUN_COMM_HOST SLURM_SRUN_COMM_PORT SLURM_PTY_PORT SLURM_PTY_WIN_COL SLURM_PTY_WIN_ROW SLURMD_NODENAME \
    PMI_FD PMI_RANK PMI_SIZE PMI_JOBID";

const MPS_PERCENTAGE: &str = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";
const MPS_GRANTED: &str = "ROTA_MPS_PERCENTAGE";

/// Slurm has a job without a time limit end in a year.
const ENDLESS: Seconds = 365 * 24 * 3600;

/// These make each MPI's `mpirun` tell `srun` that what it starts is a daemon, which needs all of its node's share.
const FOR_MPIRUN: [(&str, &str); 6] = [
    ("HYDRA_BOOTSTRAP", "slurm"),
    ("HYDRA_LAUNCHER_EXTRA_ARGS", "--external-launcher"),
    ("I_MPI_HYDRA_BOOTSTRAP", "slurm"),
    ("I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", "--external-launcher"),
    ("OMPI_MCA_plm_slurm_args", "--external-launcher"),
    ("PRTE_MCA_plm_slurm_args", "--external-launcher"),
];

impl Environment {
    /// Replaces what describes any other job with what describes this one. Its nodes are taken to have as many
    /// threads in a core as `node`.
    pub fn enter_job(&mut self, job: &Job, cluster: &str, node: Option<&NodeSpec>) {
        self.remove_if(describes_a_job);
        self.describe_job(job, cluster, node);
        self.describe_request(job, node);
        self.describe_components(job, cluster);
        for (name, value) in FOR_MPIRUN {
            self.set_default(name, value);
        }
    }

    /// The script of a heterogeneous job finds each component in variables that end in `_HET_GROUP_N`.
    pub fn describe_components(&mut self, job: &Job, cluster: &str) {
        let Some(component) = job.component() else {
            return self.remove_if(|name| {
                name == "SLURM_HET_SIZE" || (name.starts_with("SLURM_") && name.contains("_HET_GROUP_"))
            });
        };
        self.set("SLURM_HET_SIZE", component.count);
        for job in job.started_components() {
            let offset = job.id.0 - component.leader.0;
            let mut own = Self::default();
            own.describe_job(&job, cluster, None);
            own.describe_request(&job, None);
            for (name, value) in own.iter() {
                self.set_os(&format!("{}_HET_GROUP_{offset}", name.display()), value);
            }
        }
    }

    /// What a script needs to know after its job has shrunk.
    pub fn of_resized(job: &Job) -> Self {
        let mut environment = Self::default();
        environment.describe_job(job, "", None);
        environment.describe_request(job, None);
        environment.remove_if(|name| !["NODE", "NTASKS", "NPROCS"].iter().any(|part| name.contains(part)));
        environment
    }

    fn describe_job(&mut self, job: &Job, cluster: &str, node: Option<&NodeSpec>) {
        let Some(run) = job.run() else { return };
        self.set_each(["SLURM_JOB_ID", "SLURM_JOBID"], job.id);
        self.set_each(["SLURM_JOB_NODELIST", "SLURM_NODELIST"], node_list(&run.nodes));
        self.set_each(["SLURM_JOB_NUM_NODES", "SLURM_NNODES"], run.nodes.len());
        self.set("SLURM_CLUSTER_NAME", cluster);
        self.set("SLURM_JOB_NAME", &job.spec.name);
        self.set("SLURM_JOB_USER", &job.owner.name);
        self.set("SLURM_JOB_UID", job.owner.uid);
        self.set("SLURM_JOB_GID", job.owner.gid);
        self.set("SLURM_JOB_PARTITION", &run.partition);
        self.set("SLURM_JOB_QOS", &job.terms.qos);
        self.set_some("SLURM_JOB_ACCOUNT", job.terms.account.as_ref());
        self.set_some("SLURM_JOB_RESERVATION", job.spec.reservation.as_ref());
        self.set("SLURM_JOB_CPUS_PER_NODE", repeats(run.nodes.iter().map(|grant| usable_cpus(job, grant, node))));
        self.set("SLURM_JOB_START_TIME", run.started.0);
        self.set("SLURM_JOB_END_TIME", (run.started + job.terms.time_limit.seconds().unwrap_or(ENDLESS)).0);
        let held = &job.spec.needs.licenses;
        self.set_some("SLURM_JOB_LICENSES", (!held.is_empty()).then(|| licenses::format(held)));
        self.set_some("SLURM_RESTART_COUNT", Some(job.restarts).filter(|restarts| *restarts > 0));
        if let Some((array, task)) = job.array.as_ref().zip(job.task()) {
            self.set("SLURM_ARRAY_JOB_ID", array.id);
            self.set("SLURM_ARRAY_TASK_ID", task);
            self.set("SLURM_ARRAY_TASK_MIN", array.extent.min);
            self.set("SLURM_ARRAY_TASK_MAX", array.extent.max);
            self.set("SLURM_ARRAY_TASK_STEP", array.extent.step);
            self.set("SLURM_ARRAY_TASK_COUNT", array.extent.count);
        }
    }

    /// What `srun` reads back as its defaults. The submitting command has set those that only repeat an option.
    fn describe_request(&mut self, job: &Job, node: Option<&NodeSpec>) {
        let (needs, grants) = (&job.spec.needs, job.run().map_or(&[][..], |run| &run.nodes));
        let counts_tasks = needs.tasks.or(needs.tasks_per_node).or(needs.tasks_per_gpu).is_some();
        for name in ["SLURM_NTASKS", "SLURM_NPROCS"] {
            self.remove(name);
            self.set_some(name, counts_tasks.then(|| grants.iter().map(|grant| grant.tasks).sum::<u32>()));
        }
        // `mpirun` takes these for its slots, so where no count was given they fill the CPUs.
        let per_task = needs.cpus_per_task.unwrap_or(1).max(1);
        let room = |grant| if counts_tasks { 0 } else { usable_cpus(job, grant, node) / per_task };
        self.set("SLURM_TASKS_PER_NODE", repeats(grants.iter().map(|grant| grant.tasks.max(room(grant)))));
        self.set_some("SLURM_NTASKS_PER_NODE", needs.tasks_per_node);
        self.set_some("SLURM_CPUS_PER_TASK", needs.cpus_per_task);
        // The scheduler, or an update, may have changed the count since the submitting command wrote this.
        if let Some((cpus, per_task)) = needs.cpus_per_task.zip(self.get("SLURM_TRES_PER_TASK").and_then(OsStr::to_str))
        {
            let current = |item: &str| if item.starts_with("cpu=") { format!("cpu={cpus}") } else { item.into() };
            let items: Vec<_> = per_task.split(',').map(current).collect();
            self.set_list("SLURM_TRES_PER_TASK", items);
        }
        match job.terms.memory {
            Some(Memory::PerNode(0)) | None => {}
            Some(Memory::PerNode(megabytes)) => self.set("SLURM_MEM_PER_NODE", megabytes),
            Some(Memory::PerCpu(megabytes)) => self.set("SLURM_MEM_PER_CPU", megabytes),
            Some(Memory::PerGpu(megabytes)) => self.set("SLURM_MEM_PER_GPU", megabytes),
        }
    }

    fn describe_node(&mut self, host: &Host, grant: &Grant) {
        self.set("SLURMD_NODENAME", &host.node.name);
        let above: String = host.node.switches.iter().map(|switch| format!("{switch}.")).collect();
        self.set("SLURM_TOPOLOGY_ADDR", above + &host.node.name);
        self.set("SLURM_TOPOLOGY_ADDR_PATTERN", "switch.".repeat(host.node.switches.len()) + "node");
        self.set("SLURM_CPUS_ON_NODE", grant.cpu_count());
        self.set_os(RUN_DIR_VARIABLE, &host.run_dir);
        self.set_os("SLURM_CONF", &host.configuration);
        for (name, gres) in [("SLURM_GPUS_ON_NODE", GPU), ("SLURM_SHARDS_ON_NODE", SHARD)] {
            self.remove(name);
            self.set_some(name, Some(grant.gres_count(gres)).filter(|count| *count > 0));
        }
        if self.get("TMPDIR").is_none() {
            self.set("TMPDIR", "/tmp");
        }
    }

    fn list_gpus(&mut self, name: &str, grant: &Grant) {
        let positions = grant.gpus();
        self.remove(name);
        if !positions.is_empty() {
            self.set_list(name, positions.iter());
        }
    }

    pub(in crate::node) fn enter_batch(&mut self, host: &Host, job: &Job, grant: &Grant) {
        self.enter_job(job, &host.cluster, Some(&host.node));
        self.describe_node(host, grant);
        self.set_each(["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS", "SLURM_PRIO_PROCESS"], 0);
        self.set("SLURM_CPUS_ON_NODE", usable_cpus(job, grant, Some(&host.node)));
        self.set("ENVIRONMENT", "BATCH");
        self.set("HOSTNAME", &host.hostname);
        self.list_gpus("SLURM_JOB_GPUS", grant);
        self.expose_gpus(host, grant, &grant.gpus(), host.filters_devices());
    }

    /// Shows the runtimes some of the grant's GPUs. Under a filter, all of the grant's can be opened.
    pub(in crate::node) fn expose_gpus(&mut self, host: &Host, grant: &Grant, shown: &IndexSet, is_filtered: bool) {
        let own = grant.gpus();
        let roll = if host.gpus.is_empty() { Roll::default() } else { Roll::load(host.spool.directory()) };
        let mps = grant.gres.iter().find(|held| held.name == MPS && held.out_of > 0);
        let exposure = Exposure { shown, openable: is_filtered.then_some(&own), is_through_mps: mps.is_some() };
        gpus::expose(self, &host.node, &host.gpus, &roll, exposure);
        // The percentage of the job that submitted this one must not pass on. One that the user has set does.
        if self.get(MPS_GRANTED).is_some() && self.get(MPS_GRANTED) == self.get(MPS_PERCENTAGE) {
            self.remove(MPS_PERCENTAGE);
        }
        self.remove(MPS_GRANTED);
        if let Some(mps) = mps {
            self.set_each([MPS_PERCENTAGE, MPS_GRANTED], (mps.count.saturating_mul(100) / mps.out_of).clamp(1, 100));
        }
    }

    /// What all the tasks of a step on this node share. `position` is the node's among the step's.
    pub(in crate::node) fn enter_step(
        &mut self,
        host: &Host,
        job: &Job,
        step: &Step,
        position: usize,
        launch: &Launch,
    ) {
        // A script's own changes to its job's variables pass on to its steps.
        if self.get("SLURM_JOB_ID").is_some_and(|id| id == job.id.to_string().as_str()) {
            let inherited = std::mem::take(self);
            self.enter_job(job, &host.cluster, Some(&host.node));
            self.overlay(inherited);
        } else {
            self.enter_job(job, &host.cluster, Some(&host.node));
        }
        let Some(grant) = step.nodes.get(position) else { return };
        // An `srun` in this shell is to be as one in a script.
        if step.number == INTERACTIVE_STEP {
            self.describe_node(host, grant);
            self.set("SLURM_NODEID", 0);
            return self.list_gpus("SLURM_JOB_GPUS", grant);
        }
        let layout = repeats(step.nodes.iter().map(|grant| grant.tasks));
        if !launch.keep_job_counts {
            self.set_each(["SLURM_NTASKS", "SLURM_NPROCS"], step.tasks());
            self.set("SLURM_NNODES", step.nodes.len());
            self.set("SLURM_TASKS_PER_NODE", &layout);
        }
        self.describe_node(host, grant);
        self.set_each(["SLURM_STEP_ID", "SLURM_STEPID"], step.number);
        self.set("SLURM_JOB_GROUP", &job.owner.group);
        self.set("SLURM_STEP_NODELIST", node_list(&step.nodes));
        self.set("SLURM_STEP_NUM_NODES", step.nodes.len());
        self.set("SLURM_STEP_NUM_TASKS", step.tasks());
        self.set("SLURM_STEP_TASKS_PER_NODE", layout);
        self.set("SLURM_NODEID", position);
        self.set_list("SLURM_GTIDS", &launch.ranks);
        self.set_some("SLURM_CPUS_PER_TASK", launch.cpus_per_task);
        self.set_some("SLURM_NTASKS_PER_NODE", launch.tasks_per_node);
        self.set("SLURM_UMASK", format_args!("{:04o}", launch.context.umask));
        self.list_gpus("SLURM_STEP_GPUS", grant);
        for name in ["PMI_FD", "PMI_RANK", "PMI_SIZE", "PMI_JOBID"] {
            self.remove(name);
        }
        self.remove_prefixed(&["PMIX_RANK", "PMIX_NAMESPACE", "PMIX_SERVER_URI"]);
        self.overlay(Self::of_context(launch.whole.as_ref().map_or(&[], |whole| &whole.variables)));
    }

    /// For a program that runs as root: nothing in it comes from the job's own environment.
    pub(in crate::node) fn of_hook(host: &Host, job: Option<&Job>) -> Self {
        let mut environment = Self::default();
        environment.set("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        environment.set("SLURMD_NODENAME", &host.node.name);
        environment.set_os(RUN_DIR_VARIABLE, &host.run_dir);
        environment.set_os("SLURM_CONF", &host.configuration);
        let Some((job, grant)) = job.and_then(|job| Some((job, job.run()?.grant(&host.node.name)?))) else {
            return environment;
        };
        environment.describe_job(job, &host.cluster, Some(&host.node));
        environment.set("SLURM_UID", job.owner.uid);
        environment.set("SLURM_JOB_GROUP", &job.owner.group);
        environment.set("SLURM_JOB_RESTART_COUNT", job.restarts);
        environment.set_os("SLURM_JOB_WORK_DIR", OsStr::from_bytes(&job.spec.files.work_dir));
        environment.set_some("SLURM_JOB_COMMENT", job.spec.comment.as_ref());
        environment.set_some("SLURM_JOB_CONSTRAINTS", job.spec.needs.constraint.as_ref().map(|wanted| &wanted.text));
        environment.set_some("SLURM_JOB_NTASKS", job.spec.needs.tasks);
        environment.list_gpus("SLURM_JOB_GPUS", grant);
        if !grant.gpus().is_empty() {
            environment.expose_gpus(host, grant, &grant.gpus(), false);
        }
        environment
    }
}

fn describes_a_job(name: &str) -> bool {
    if !name.starts_with("SLURM") && !name.starts_with("PMI_") {
        return false;
    }
    let plain = name.split_once("_HET_GROUP_").map_or(name, |(plain, _)| plain);
    OF_A_JOB.split(' ').any(|known| known == plain)
}

/// The grant's CPUs, without the threads that `--threads-per-core` leaves idle.
fn usable_cpus(job: &Job, grant: &Grant, node: Option<&NodeSpec>) -> u32 {
    let (needs, all) = (&job.spec.needs, grant.cpu_count());
    let Some((used, threads)) = needs.threads_per_core.zip(node.map(cpus_per_core)) else { return all };
    let asked = grant.tasks.saturating_mul(needs.cpus_per_task.unwrap_or(1));
    (all.div_ceil(threads) * used.clamp(1, threads)).max(asked).min(all)
}

fn node_list(grants: &[Grant]) -> String {
    hostlist::fold(grants.iter().map(|grant| &grant.node))
}

/// Slurm's `2(x3),1`.
pub fn repeats(counts: impl Iterator<Item = u32>) -> String {
    let counts: Vec<u32> = counts.collect();
    let run =
        |equal: &[u32]| if equal.len() == 1 { equal[0].to_string() } else { format!("{}(x{})", equal[0], equal.len()) };
    Vec::from_iter(counts.chunk_by(u32::eq).map(run)).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_neighbours_are_counted() {
        assert_eq!(repeats([2, 2, 2, 1, 2].into_iter()), "2(x3),1,2");
    }

    #[test]
    fn a_users_own_variable_is_kept_however_it_begins() {
        let own = ["SLURM_JOB_FOO", "SLURM_JOBFOO", "SLURM_JOB_IDLE", "SLURM_ARRAY_TASK_OFFSET"];
        assert_eq!(own.map(describes_a_job), [false; 4]);
        assert_eq!(["SLURM_JOB_RESERVATION", "SLURM_JOB_ID_HET_GROUP_2"].map(describes_a_job), [true; 2]);
    }

    #[test]
    fn settings_for_srun_pass_into_a_job_and_the_description_of_another_does_not() {
        let settings = ["SLURM_STEP_GRES", "SLURM_TASK_EPILOG", "SLURM_TASK_PROLOG"];
        let mut environment = Environment::default();
        environment.set_each(settings, 1);
        environment.set_each(["SLURM_ARRAY_TASK_ID", "SLURM_STEP_ID", "SLURM_STEP_NUM_TASKS", "SLURM_TASK_PID"], 1);
        environment.remove_if(describes_a_job);
        assert_eq!(Vec::from_iter(environment.iter().map(|(name, _)| name)), settings);
    }
}
