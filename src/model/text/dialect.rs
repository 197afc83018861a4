//! What a job that came through `qsub` expects to find. `qsub` itself adds what only the submitter knows.

use std::path::Path;

use super::filename;
use crate::model::{Dialect, GPU, Grant, Job, Run};

/// `host_file` is where the agent has written what [`host_file`] gave it.
pub fn variables(job: &Job, host_file: &Path) -> Vec<(String, String)> {
    let Some(run) = job.run() else { return Vec::new() };
    let host_file = host_file.display().to_string();
    let variables = match job.spec.origin.dialect {
        Dialect::Slurm => Vec::new(),
        Dialect::Pbs => pbs_variables(job, run, host_file),
        Dialect::GridEngine => grid_engine_variables(job, run, host_file),
    };
    variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// `PBS_NODEFILE` has a line for each slot, and `PE_HOSTFILE` one for each node.
pub fn host_file(job: &Job) -> Option<String> {
    let run = job.run()?;
    let lines = |grant: &Grant| match job.spec.origin.dialect {
        Dialect::Slurm => None,
        Dialect::Pbs => Some(format!("{}\n", grant.node).repeat(slots(grant) as usize)),
        Dialect::GridEngine => Some(format!("{0} {1} {2}@{0} UNDEFINED\n", grant.node, slots(grant), run.partition)),
    };
    run.nodes.iter().map(lines).collect()
}

/// A job's id as PBS prints it: `7.host`, `7[3].host`, or `7[].host` for the waiting part of an array.
pub fn pbs_id(job: &Job) -> String {
    let server = pbs_server(&job.spec.origin.host);
    match (job.task(), &job.array) {
        (Some(task), _) => format!("{}[{task}].{server}", job.family()),
        (None, Some(_)) => format!("{}[].{server}", job.family()),
        (None, None) => format!("{}.{server}", job.id),
    }
}

/// The host that a job came from stands in for PBS's server. One that looks like task numbers would be misread.
pub fn pbs_server(host: &str) -> &str {
    host.split('.').next().filter(|name| name.contains(char::is_alphabetic)).unwrap_or("rota")
}

pub fn slots(grant: &Grant) -> u32 {
    grant.tasks.max(1)
}

fn pbs_variables(job: &Job, run: &Run, host_file: String) -> Vec<(&'static str, String)> {
    let first = run.nodes.first();
    let mut variables = vec![
        ("PBS_JOBID", pbs_id(job)),
        ("PBS_JOBNAME", job.spec.name.to_string()),
        ("PBS_QUEUE", run.partition.to_string()),
        ("PBS_O_QUEUE", run.partition.to_string()),
        ("PBS_NODEFILE", host_file),
        ("PBS_NODENUM", "0".into()),
        ("PBS_TASKNUM", "1".into()),
        ("PBS_NUM_NODES", run.nodes.len().to_string()),
        ("PBS_NUM_PPN", first.map_or(1, slots).to_string()),
        ("PBS_NP", run.nodes.iter().map(slots).sum::<u32>().to_string()),
        ("PBS_NGPUS", first.map_or(0, |grant| grant.gres_count(GPU)).to_string()),
        ("NCPUS", first.map_or(1, Grant::cpu_count).to_string()),
    ];
    variables.extend(job.terms.time_limit.seconds().map(|seconds| ("PBS_WALLTIME", seconds.to_string())));
    if let Some(task) = job.task() {
        variables.extend(["PBS_ARRAYID", "PBS_ARRAY_INDEX"].map(|name| (name, task.to_string())));
        variables.push(("PBS_ARRAY_ID", format!("{}[].{}", job.family(), pbs_server(&job.spec.origin.host))));
    }
    variables
}

fn grid_engine_variables(job: &Job, run: &Run, host_file: String) -> Vec<(&'static str, String)> {
    let of_array = |number: Option<u32>| number.map_or_else(|| "undefined".into(), |number| number.to_string());
    let extent = job.array.as_ref().map(|array| array.extent);
    let [stdin, stdout, stderr] = filename::batch_streams(job).map(|path| path.display().to_string());
    vec![
        ("JOB_ID", job.family().to_string()),
        ("JOB_NAME", job.spec.name.to_string()),
        ("REQUEST", job.spec.name.to_string()),
        ("QUEUE", run.partition.to_string()),
        ("NSLOTS", run.nodes.iter().map(slots).sum::<u32>().to_string()),
        ("NHOSTS", run.nodes.len().to_string()),
        ("NQUEUES", run.nodes.len().to_string()),
        ("PE_HOSTFILE", host_file),
        ("RESTARTED", u8::from(job.restarts > 0).to_string()),
        ("SGE_TASK_ID", of_array(job.task())),
        ("SGE_TASK_FIRST", of_array(extent.map(|extent| extent.min))),
        ("SGE_TASK_LAST", of_array(extent.map(|extent| extent.max))),
        ("SGE_TASK_STEPSIZE", of_array(extent.map(|extent| extent.step))),
        ("SGE_STDIN_PATH", stdin),
        ("SGE_STDOUT_PATH", stdout),
        ("SGE_STDERR_PATH", stderr),
    ]
}
