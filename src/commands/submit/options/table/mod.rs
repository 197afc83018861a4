//! Every option of `sbatch`, `salloc` and `srun`.

mod inert;
mod job;
mod launch;

use super::{JobOption, Tool};

const ALL: &[Tool] = &[Tool::Sbatch, Tool::Salloc, Tool::Srun];
const SBATCH: &[Tool] = &[Tool::Sbatch];
const SALLOC: &[Tool] = &[Tool::Salloc];
const SRUN: &[Tool] = &[Tool::Srun];
const SBATCH_SRUN: &[Tool] = &[Tool::Sbatch, Tool::Srun];
const SALLOC_SRUN: &[Tool] = &[Tool::Salloc, Tool::Srun];
const SBATCH_SALLOC: &[Tool] = &[Tool::Sbatch, Tool::Salloc];

pub static SECTIONS: [(&str, &[JobOption]); 8] = [
    ("The job", job::JOB),
    ("Nodes, CPUs and memory", job::RESOURCES),
    ("GPUs", job::GPUS),
    ("Files and environment", launch::FILES),
    ("Running", launch::RUNNING),
    ("This command", launch::COMMAND),
    ("Other spellings", inert::ALIASES),
    ("Without effect", inert::INERT),
];

pub fn all() -> impl Iterator<Item = &'static JobOption> {
    SECTIONS.iter().flat_map(|(_, rows)| *rows)
}
