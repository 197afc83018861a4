//! What each node has to know of the whole step: for MPI, and for the variables of a step across components.

use std::os::unix::ffi::OsStrExt;

use super::layout;
use crate::commands::submit::options::Mpi;
use crate::model::text::hostlist;
use crate::model::{INTERACTIVE_STEP, Job};
use crate::node::variables::{Environment, repeats};
use crate::protocol::requests::{Attach, CreatedStep};
use crate::protocol::step::{Launch, PmixWorld, Whole};

/// `own_job` is the one that `srun` has asked for itself.
pub fn describe(launches: &mut [(Attach, Launch)], first: &CreatedStep, asked: Option<Mpi>, own_job: Option<&Job>) {
    let name = format!("{}.{}", first.job.family(), first.step.number);
    let by_default = match first.settings.mpi_default.as_str() {
        _ if first.step.number == INTERACTIVE_STEP => Mpi::None,
        "pmi2" => Mpi::Pmi2,
        "pmix" => Mpi::Pmix,
        _ => Mpi::None,
    };
    let mpi = asked.unwrap_or(by_default);
    let pmi =
        (mpi == Mpi::Pmi2).then(|| layout::pmi_mapping(&Vec::from_iter(launches.iter().map(|it| it.1.ranks.clone()))));
    let pmix = (mpi == Mpi::Pmix).then(|| PmixWorld {
        namespace: format!("rota.pmix.{name}.{}", first.job.restarts),
        nodes: launches.iter().map(|(to, launch)| (to.node.clone(), launch.ranks.iter().copied().collect())).collect(),
        is_required: asked.is_some(),
    });
    let tasks = launches.iter().map(|(_, launch)| launch.ranks.len() as u32).sum();
    let shared = first.job.component().map(|_| across_components(launches, first, tasks, own_job));
    for (position, (_, launch)) in launches.iter_mut().enumerate() {
        (launch.pmi, launch.pmix) = (pmi.clone(), pmix.clone());
        if let Some(mut environment) = shared.clone() {
            environment.set("SLURM_NODEID", position);
            let variables =
                environment.iter().map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'=').into());
            launch.whole = Some(Whole { name: name.clone(), tasks, variables: variables.collect() });
        }
    }
}

fn across_components(
    launches: &[(Attach, Launch)],
    first: &CreatedStep,
    tasks: u32,
    own_job: Option<&Job>,
) -> Environment {
    let mut environment = Environment::default();
    match own_job {
        Some(job) => environment.describe_components(job, &first.cluster),
        None => {
            for (name, value) in std::env::vars_os() {
                name.to_str()
                    .filter(|name| name.contains("_HET_GROUP_"))
                    .inspect(|name| environment.set_os(name, &value));
            }
        }
    }
    environment.set_each(["SLURM_JOB_ID", "SLURM_JOBID"], first.job.family());
    if launches.len() > first.step.nodes.len() {
        let nodes = hostlist::fold(launches.iter().map(|(to, _)| &to.node));
        let layout = repeats(launches.iter().map(|(_, launch)| launch.ranks.len() as u32));
        environment.set_each(["SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"], tasks);
        environment.set_each(["SLURM_NNODES", "SLURM_JOB_NUM_NODES", "SLURM_STEP_NUM_NODES"], launches.len());
        environment.set_each(["SLURM_NODELIST", "SLURM_JOB_NODELIST", "SLURM_STEP_NODELIST"], nodes);
        environment.set_each(["SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE"], layout);
    }
    environment
}
