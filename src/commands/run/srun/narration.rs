//! What `srun -v` says as it starts a step. Programs read the ids of the job and the step from it.

use crate::model::IndexSet;
use crate::model::text::hostlist;
use crate::protocol::requests::CreatedStep;

/// `ranks` are those of each of the step's nodes.
pub fn of_launch(created: &CreatedStep, ranks: &[Vec<u32>]) -> Vec<String> {
    let (id, step) = (created.job.id, created.step.number);
    let grants = created.job.run().map_or(&[][..], |run| &run.nodes);
    let nodes = hostlist::fold(grants.iter().map(|grant| &grant.node));
    let alike = grants.chunk_by(|left, right| left.cpus.len() == right.cpus.len());
    let counts: Vec<_> = alike.map(|grants| format!("{}(x{})", grants[0].cpus.len(), grants.len())).collect();
    let mut lines = vec![format!("jobid {id}: nodes({}):`{nodes}', cpu counts: {}", grants.len(), counts.join(","))];
    for (grant, ranks) in created.step.nodes.iter().zip(ranks) {
        let set: IndexSet = ranks.iter().copied().collect();
        let listed = if ranks.len() == 1 { set.to_string() } else { format!("[{set}]") };
        lines.push(format!("launching StepId={id}.{step} on host {}, {} tasks: {listed}", grant.node, ranks.len()));
    }
    lines
}
