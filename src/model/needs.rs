//! The resources that a job asks for.

use serde::{Deserialize, Serialize};

use super::Name;

/// As the user gave them: `None` and empty mean that nothing was said. Counts are never zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Needs {
    pub nodes: Option<NodeCount>,
    pub tasks: Option<u32>,
    /// Grid Engine's slot range: the job waits for `tasks`, and then takes up to this many.
    pub max_tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub tasks_per_socket: Option<u32>,
    pub tasks_per_core: Option<u32>,
    pub tasks_per_gpu: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub cpus_per_gpu: Option<u32>,
    pub min_cpus_per_node: Option<u32>,
    pub min_sockets: Option<u32>,
    pub min_cores_per_socket: Option<u32>,
    /// Also the most threads of each core that the job uses.
    pub threads_per_core: Option<u32>,
    pub min_tmp_mb: Option<u64>,
    pub memory: Option<Memory>,
    pub gres: Vec<GresNeed>,
    pub licenses: Vec<(Name, u32)>,
    pub constraint: Option<Box<Constraint>>,
    /// Like `constraint`, but dropped if the job could start sooner without it.
    pub preference: Option<Box<Constraint>>,
    pub required_nodes: Vec<Name>,
    pub excluded_nodes: Vec<Name>,
    pub sharing: Sharing,
    /// One CPU on each node, however many tasks it runs.
    pub overcommit: bool,
    pub contiguous: bool,
    /// As many nodes as there are tasks, if they can be had.
    pub spread: bool,
    pub use_min_nodes: bool,
    #[serde(default)]
    pub mcs: Option<Box<Mcs>>,
    /// `--distribution=arbitrary`: how many tasks each of the required nodes runs.
    #[serde(default)]
    pub layout: Option<Box<[(Name, u32)]>>,
}

/// Multi-category security: `--mcs-label` and `--exclusive=mcs`, and after admission what `MCSPlugin` makes of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mcs {
    pub label: Option<Name>,
    /// Shares nodes only with jobs of the same label.
    pub exclusive: bool,
}

impl Needs {
    /// `None` unless the layout is arbitrary.
    pub fn tasks_on(&self, node: &Name) -> Option<u32> {
        Some(self.layout.as_ref()?.iter().find(|(name, _)| name == node).map_or(0, |(_, tasks)| *tasks))
    }

    pub fn mcs_label(&self) -> Option<&Name> {
        self.mcs.as_ref()?.label.as_ref()
    }

    pub fn excludes_other_labels(&self) -> bool {
        self.mcs.as_ref().is_some_and(|mcs| mcs.exclusive)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeCount {
    pub min: u32,
    pub max: u32,
}

/// In megabytes. Zero means all of each node's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[expect(clippy::enum_variant_names, reason = "`Memory::Node` would not say that it is an amount for each")]
pub enum Memory {
    PerNode(u64),
    PerCpu(u64),
    PerGpu(u64),
}

impl Memory {
    pub fn megabytes(self) -> u64 {
        let (Self::PerNode(size) | Self::PerCpu(size) | Self::PerGpu(size)) = self;
        size
    }
}

/// A count of one generic resource, such as two `gpu` of kind `a100` on each node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GresNeed {
    pub name: Name,
    pub kind: Option<Name>,
    pub count: u64,
    pub per: Per,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Per {
    Job,
    Node,
    Socket,
    Task,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Sharing {
    #[default]
    Default,
    /// All the CPUs and generic resources of each node.
    Exclusive,
    /// Nodes shared only with the same user's jobs.
    ExclusiveUser,
    /// CPUs shared with other jobs, where the partition allows it.
    Oversubscribe,
}

/// A `--constraint` expression, flattened so that it needs no recursion.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Constraint {
    /// As it was typed.
    pub text: Name,
    /// What every node must satisfy.
    pub each: FeatureChoice,
    /// `[rack1|rack2]`: all the nodes satisfy one and the same of these. Empty if there is no such part.
    pub same: Vec<FeatureChoice>,
    /// `gpu*2`: at least so many of the nodes satisfy it.
    pub counted: Vec<(FeatureChoice, u32)>,
}

/// Alternatives, each a list of features that must all be present. With no alternatives, every node will do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FeatureChoice(pub Vec<Vec<Name>>);

impl FeatureChoice {
    pub fn accepts(&self, features: &[Name]) -> bool {
        self.0.is_empty() || self.0.iter().any(|all| all.iter().all(|feature| features.contains(feature)))
    }
}

impl Constraint {
    pub fn choices(&self) -> impl Iterator<Item = &FeatureChoice> {
        std::iter::once(&self.each).chain(&self.same).chain(self.counted.iter().map(|(choice, _)| choice))
    }

    /// Every feature that the expression names.
    pub fn features(&self) -> impl Iterator<Item = &Name> {
        self.choices().flat_map(|choice| choice.0.iter().flatten())
    }
}
