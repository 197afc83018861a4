//! What leaves the controller once a commit justifies it: orders for nodes, hooks and mail.

use std::sync::Arc;

use foldhash::HashMap;
use tracing::warn;

use super::Engine;
use crate::controller::agents::Outgoing;
use crate::controller::hooks;
use crate::model::link::{NodeEnd, Order, Report};
use crate::model::{BlobId, Bytes, Context, Job, Name, Outcome, Payload, codec};
use crate::scheduler::Effect;

impl Engine {
    pub(super) fn carry_out(&mut self, effect: Effect, payloads: &mut HashMap<[BlobId; 2], Arc<(Bytes, Context)>>) {
        let config = &self.scheduler.state().config;
        match effect {
            Effect::Order(node, order) => {
                // A node that is away is told everything anew when it registers.
                let Some(link) = self.links.get(&node) else { return };
                if let Order::Launch(job, _) = &order
                    && let Some(ids) =
                        job.payload.as_deref().filter(|_| job.run().is_some_and(|run| run.nodes[0].node == node))
                {
                    let key = [ids.script, ids.context];
                    match payloads.get(&key).cloned().map_or_else(|| self.read_payload(ids), Ok) {
                        Ok(payload) => {
                            payloads.insert(key, payload.clone());
                            link.outgoing.send(Outgoing::Payload(job.attempt(), payload)).ok();
                        }
                        Err(cause) => return self.fail_launch(node, job, cause),
                    }
                }
                link.outgoing.send(Outgoing::Order(order)).ok();
            }
            Effect::Prolog(job) => drop(self.runtime.spawn(hooks::prolog(self.shared.clone(), config.clone(), job))),
            Effect::Epilog(job) => drop(self.runtime.spawn(hooks::epilog(config.clone(), job))),
            Effect::Mail(job, event) => drop(self.runtime.spawn(hooks::mail(config.clone(), job, event))),
            Effect::Log(message) => warn!("{}", message.escape_debug()),
        }
    }

    fn read_payload(&self, ids: &Payload) -> Result<Arc<(Bytes, Context)>, String> {
        let read = |id| self.shared.store.blob(id).map_err(|error| error.to_string())?.ok_or("it is gone".to_owned());
        let context = codec::decode(&read(ids.context)?).map_err(|error| error.to_string())?;
        Ok(Arc::new((read(ids.script)?.into(), context)))
    }

    fn fail_launch(&self, node: Name, job: &Job, cause: String) {
        let outcome = Outcome::LaunchFailed(format!("the controller cannot read the job's script: {cause}"));
        let end = Box::new(NodeEnd { ago: 0, exit: None, usage: Default::default(), outcome, node_fault: None });
        let report = Report::Ended(job.attempt(), end);
        self.shared.post(move |engine| engine.scheduler.report(&node, report));
    }

    /// A `PrologSlurmctld` whose result was lost runs again.
    pub(super) fn resume_prologs(&mut self) {
        let is_waiting = |job: &&Arc<Job>| job.active().is_some_and(|run| run.configuring && run.stop.is_none());
        for job in self.scheduler.state().active_jobs().filter(is_waiting).cloned().collect::<Vec<_>>() {
            self.carry_out(Effect::Prolog(job), &mut HashMap::default());
        }
    }
}
