//! Running jobs that have given nodes back.

use serde::{Deserialize, Serialize};

use super::{Ending, Grant, Job, Outcome, Phase, Run, Seconds, Timestamp, Tres};

/// What a job held until it shrank.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resize {
    pub at: Timestamp,
    pub nodes: Vec<Grant>,
    pub tres: Tres,
    /// `Run::suspended_for` by then.
    pub suspended_for: Seconds,
}

impl Job {
    pub fn resized(&self) -> Option<Timestamp> {
        Some(self.run()?.resizes.last()?.at)
    }

    /// A record for each size that the attempt has had, as accounting shows them. Empty if it has had only one.
    pub fn sizes(&self) -> Vec<Self> {
        let Some(run) = self.run().filter(|run| !run.resizes.is_empty()) else { return Vec::new() };
        let (mut records, mut started, mut suspended_before) = (Vec::new(), run.started, 0);
        for Resize { at, nodes, tres, suspended_for: so_far } in run.resizes.iter().cloned() {
            let (partition, priority, suspended_for) = (run.partition.clone(), run.priority, so_far - suspended_before);
            let run = Some(Run { partition, started, nodes, tres, priority, suspended_for, ..Run::default() });
            let phase = Phase::Ended(Box::new(Ending { at, outcome: Outcome::Resized, run }));
            records.push(Self { phase, ..self.clone() });
            (started, suspended_before) = (at, so_far);
        }
        let run =
            Run { started, suspended_for: run.suspended_for - suspended_before, resizes: Vec::new(), ..run.clone() };
        let phase = match self.ending() {
            Some(ending) => {
                Phase::Ended(Box::new(Ending { at: ending.at, outcome: ending.outcome.clone(), run: Some(run) }))
            }
            None => Phase::Active(Box::new(run)),
        };
        records.push(Self { phase, ..self.clone() });
        records
    }
}
