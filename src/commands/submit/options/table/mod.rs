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

pub static SECTIONS: [(&str, &[JobOption]); 9] = [
    ("Parallel run options", job::JOB),
    ("Constraint options", job::RESOURCES),
    ("GPU scheduling options", job::GPUS),
    ("File and environment options", launch::FILES),
    ("Launch options", launch::RUNNING),
    ("Container options", launch::CONTAINERS),
    ("Other options", launch::COMMAND),
    ("Other spellings", inert::ALIASES),
    ("Without effect", inert::INERT),
];

pub fn all() -> impl Iterator<Item = &'static JobOption> {
    SECTIONS.iter().flat_map(|(_, rows)| *rows)
}
