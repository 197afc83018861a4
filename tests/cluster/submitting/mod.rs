//! What people type: `sbatch`, `scancel`, the `qsub` family and `rota doctor`, against a running cluster.

mod batch;
mod cancel;
mod grid;
mod windows;
