//! Commands that show the cluster and change what is in it.

pub mod arrays;
mod cells;
mod job_fields;
mod job_json;
pub mod job_row;
pub mod node_fields;
mod options;
pub mod partition_fields;
mod plan;
pub mod reservation_fields;
pub mod sacct;
pub mod scontrol;
pub mod sdiag;
mod sinfo;
mod squeue;
mod step_fields;
mod summary_fields;

pub(super) use arrays::spread;
pub(super) use reservation_fields::flags as reservation_flags;

pub use reservation_fields::FLAGS as RESERVATION_FLAGS;
pub use scontrol::vocabulary as scontrol_words;

use super::Command;
use super::table::{Field, FieldNote};

pub(super) const COMMANDS: &[Command] = &[
    Command { name: "squeue", describe: squeue::describe, run: squeue::run },
    Command { name: "sinfo", describe: sinfo::describe, run: sinfo::run },
    Command { name: "sacct", describe: sacct::describe, run: sacct::run },
    Command { name: "scontrol", describe: scontrol::describe, run: scontrol::run },
    Command { name: "sdiag", describe: sdiag::describe, run: sdiag::run },
    Command { name: "plan", describe: plan::describe, run: plan::run },
];

/// The output fields of each command, for the compatibility page.
pub(super) fn field_notes() -> [(&'static str, Vec<FieldNote>); 4] {
    fn notes<R>(fields: &[Field<R>]) -> Vec<FieldNote> {
        fields.iter().filter(|field| field.listed).map(Field::note).collect()
    }
    [
        ("squeue", notes(job_row::JobRow::FIELDS)),
        ("squeue --steps", notes(step_fields::StepRow::FIELDS)),
        ("sinfo", notes(sinfo::Group::FIELDS)),
        ("sacct", notes(sacct::Record::FIELDS)),
    ]
}
