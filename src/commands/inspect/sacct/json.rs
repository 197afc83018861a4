//! `sacct --json`: a job's fields, with what has no column.

use serde_json::{Value, json};

use super::record::{Across, Record, cpu_ms};
use crate::commands::accounts::amount_json;
use crate::commands::inspect::cells::{ExitJson, granted_hosts};
use crate::commands::inspect::job_row::stream;
use crate::commands::table::json::{self, Shape::*};
use crate::model::accounts::BUILT_IN_RESOURCES;
use crate::model::{Memory, Tres, Usage};
use crate::protocol::views::task_label;

impl Record<'_> {
    /// A job's line, with the lines of its steps inside it.
    pub fn json(&self, steps: impl Iterator<Item = Self>) -> Value {
        let (job, array) = (self.job, self.job.array.as_deref());
        let mut object = json::object(Self::FIELDS, self);
        let mut put = |path: &str, value| json::put(&mut object, path, value);
        put("job_id", json!(job.id.0));
        put("array.job_id", json!(array.map_or(0, |array| array.id.0)));
        put("array.limits.max.running.tasks", json!(array.and_then(|array| array.throttle).unwrap_or(0)));
        put("array.task_id", Optional.of(&job.task().into()));
        put("array.task", json!(job.waiting_tasks().and(task_label(job)).unwrap_or_default()));
        let (account, cluster) = (job.terms.account.as_deref().unwrap_or(""), &self.history.cluster);
        put("association", json!({"account": account, "cluster": cluster, "partition": "", "user": job.owner.name}));
        put("het.job_id", json!(job.component().map_or(0, |component| component.leader.0)));
        put("het.job_offset", Optional.of(&job.component().map(|component| component.offset).into()));
        put("wckey.flags", json!([]));
        put("script", json!(""));
        put("used_gres", json!(""));
        put("hold", json!(job.hold.is_some()));
        put("derived_exit_code", json!(ExitJson(self.derived_exit())));
        put("exit_code", json!(ExitJson(self.exit())));
        put("state.current", json!([self.state().name()]));
        let (per_cpu, per_node) = match job.terms.memory {
            Some(Memory::PerCpu(size)) => (Some(size), None),
            Some(Memory::PerNode(size)) => (None, Some(size)),
            _ => (None, None),
        };
        put("required.memory_per_cpu", Optional.of(&per_cpu.into()));
        put("required.memory_per_node", Optional.of(&per_node.into()));
        for (descriptor, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
            put(&format!("{name}_expanded"), json!(stream(job, descriptor, true).unwrap_or_default()));
        }
        put("tres.allocated", tres_json(self.allocated().into_iter().flat_map(Tres::iter)));
        put("tres.requested", tres_json(self.requested().iter()));
        put("steps", steps.map(|step| step.step_json()).collect());
        self.with_cpu_times(object)
    }

    fn step_json(&self) -> Value {
        let used = |how, rss_kb: Option<u64>, cpu: Option<u64>| {
            let (memory, gpu_memory) =
                (rss_kb.map(|kb| kb.saturating_mul(1024)), self.gpu_memory_mb(how).map(|mb| mb << 20));
            let all =
                [("cpu", cpu), ("mem", memory), ("gres/gpumem", gpu_memory), ("gres/gpuutil", self.gpu_percent(how))];
            tres_json(all.into_iter().map(|(name, count)| (name, count.unwrap_or(0))))
        };
        let hosts: Vec<_> = self.grants().iter().map(|grant| &grant.node).collect();
        self.with_cpu_times(json!({
            "step": {"id": self.with_step(self.job.id.to_string()).to_string(), "name": self.step.map(|(_, it)| &it.name)},
            "state": [self.state().name()],
            "exit_code": ExitJson(self.exit()),
            "time": {
                "elapsed": self.elapsed(),
                "start": Set.of(&self.start().into()),
                "end": Set.of(&self.end().into()),
                "suspended": self.suspended(),
            },
            "nodes": {"count": hosts.len(), "range": granted_hosts(self.grants(), "").to_string(), "list": hosts},
            "tasks": {"count": self.step.map(|(_, step)| step.tasks())},
            "tres": {
                "requested": {
                    "max": used(Across::Most, self.measured().map(|step| step.usage.peak_rss_kb), self.of_only_task(cpu_ms)),
                    "average": used(Across::Mean, self.mean(|used| used.summed_rss_kb), self.mean(cpu_ms)),
                    "total": used(Across::Total, self.total(|used| used.summed_rss_kb), self.total(cpu_ms)),
                },
                "allocated": tres_json(self.requested().iter()),
            },
        }))
    }

    fn with_cpu_times(&self, mut object: Value) -> Value {
        let Usage { user_ms, system_ms, .. } = self.usage();
        for (key, ms) in [("user", user_ms), ("system", system_ms), ("total", user_ms.saturating_add(system_ms))] {
            object["time"][key] = json!({"seconds": ms / 1000, "microseconds": ms % 1000 * 1000});
        }
        object
    }
}

fn tres_json<'t>(amounts: impl Iterator<Item = (&'t str, u64)>) -> Value {
    let entry = |(name, count): (&str, u64)| {
        // Only these have the same ids at every site.
        amount_json(name, BUILT_IN_RESOURCES.iter().position(|each| *each == name).map_or(0, |at| at + 1), count)
    };
    amounts.filter(|(_, count)| *count > 0).map(entry).collect()
}
