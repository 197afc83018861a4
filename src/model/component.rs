//! Heterogeneous jobs. Each component is a job of its own, and their ids follow each other.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Grant, Job, JobId, JobKind, JobSpec, Name, Phase, Run, Terms};

/// As in Slurm.
pub const MOST_COMPONENTS: usize = 128;

/// A job's place in a heterogeneous one. The first is its leader, which has the script or the attending command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Component {
    pub leader: JobId,
    pub offset: u32,
    /// How many there are.
    pub count: u32,
}

/// What a component was given, as its leader's script is to be told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ComponentRun {
    pub id: JobId,
    pub spec: Arc<JobSpec>,
    pub terms: Terms,
    pub partition: Name,
    pub nodes: Vec<Grant>,
}

impl Job {
    pub fn component(&self) -> Option<Component> {
        self.spec.component.as_deref().copied()
    }

    /// A component other than the leader.
    pub fn is_follower(&self) -> bool {
        self.spec.component.as_ref().is_some_and(|component| component.offset > 0)
    }

    pub fn has_script(&self) -> bool {
        self.spec.kind == JobKind::Batch && !self.is_follower()
    }

    /// Whether its family's id names other records too.
    pub fn has_relatives(&self) -> bool {
        self.array.is_some() || self.spec.component.is_some()
    }

    /// For a leader that has started: the record of each component, as it was then.
    pub fn started_components(&self) -> impl Iterator<Item = Self> {
        self.run().into_iter().flat_map(move |own| {
            own.components.iter().cloned().map(move |ComponentRun { id, spec, terms, partition, nodes }| {
                let run = Run { partition, nodes, started: own.started, ..Run::default() };
                Self { id, spec, terms, phase: Phase::Active(Box::new(run)), ..self.clone() }
            })
        })
    }
}
