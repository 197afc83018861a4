//! Writes an attempt's record, and tells the agent what it adds.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;

use super::agent_channel::AgentChannel;
use crate::model::link::NodeEnd;
use crate::model::{Attempt, JobId};
use crate::node::messages::FromShepherd;
use crate::node::record::{Entry, RecordedEnd, ShepherdId};
use crate::node::spool::Spool;
use crate::protocol::frame;

pub struct Recorder {
    job: JobId,
    shepherd: ShepherdId,
    file: File,
    /// The steps that are admitted and not forgotten, with their ends, for an agent that cannot read the record.
    steps: BTreeMap<u32, Option<RecordedEnd>>,
}

impl Recorder {
    pub fn begin(spool: &Spool, attempt: Attempt, shepherd: ShepherdId) -> io::Result<Self> {
        let mut file = spool.begin(attempt)?;
        frame::write(&mut file, &Entry::Began(shepherd))?;
        Ok(Self { job: attempt.job, shepherd, file, steps: BTreeMap::new() })
    }

    pub fn has_step(&self, number: u32) -> bool {
        self.steps.contains_key(&number)
    }

    /// The agent is not told of this or of `forget_step`, since it has ordered both.
    pub fn admit_step(&mut self, number: u32) {
        self.append(&Entry::Admitted(number));
        self.steps.insert(number, None);
    }

    pub fn forget_step(&mut self, number: u32) {
        self.append(&Entry::StepForgotten(number));
        self.steps.remove(&number);
    }

    pub fn end_step(&mut self, number: u32, end: NodeEnd, agent: &mut AgentChannel) {
        let end = RecordedEnd::now(end);
        self.append(&Entry::StepEnded(number, end.clone()));
        self.steps.insert(number, Some(end));
        self.tell_step_end(number, agent);
    }

    pub fn end(&mut self, end: NodeEnd, agent: &mut AgentChannel) {
        let entry = Entry::Ended(RecordedEnd::now(end));
        self.append(&entry);
        agent.send(&FromShepherd::Entry(entry));
    }

    pub fn tell_beginning(&self, agent: &mut AgentChannel) {
        agent.send(&FromShepherd::Entry(Entry::Began(self.shepherd)));
    }

    /// Nothing is told of a step that has not ended.
    pub fn tell_step_end(&self, number: u32, agent: &mut AgentChannel) {
        if let Some(Some(end)) = self.steps.get(&number) {
            agent.send(&FromShepherd::Entry(Entry::StepEnded(number, end.clone())));
        }
    }

    pub fn tell_step_ends(&self, agent: &mut AgentChannel) {
        for number in self.steps.keys() {
            self.tell_step_end(*number, agent);
        }
    }

    fn append(&mut self, entry: &Entry) {
        if let Err(error) = frame::write(&mut self.file, entry) {
            tracing::error!("cannot write to the record of job {}: {error}", self.job);
        }
    }
}
