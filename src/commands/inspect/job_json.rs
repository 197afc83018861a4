//! A job in the queue as JSON, for `--json` and the REST API. It is written straight out, as lists of jobs are long.

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value, json};

use super::cells::{ExitJson, granted_hosts};
use super::job_row::{JobRow, granted_gres};
use crate::commands::table::json::{Parser, Shape, Shaped};
use crate::model::{Grant, Run};

impl Serialize for JobRow<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for field in Self::FIELDS.iter().chain(Self::DETAILS) {
            if let Some((key, shape)) = field.json {
                map.serialize_entry(key, &Shaped(shape, &field.value(self)))?;
            }
        }
        map.serialize_entry("exit_code", &ExitJson(self.job.exit()))?;
        map.serialize_entry("derived_exit_code", &ExitJson(self.derived_exit()))?;
        let gres: Vec<_> = self.grants().iter().map(granted_gres).filter(|gres| !gres.is_empty()).collect();
        map.serialize_entry("gres_detail", &gres)?;
        map.serialize_entry("job_resources", &self.job.run().map_or(json!({}), |run| self.resources(run)))?;
        map.end()
    }
}

impl JobRow<'_> {
    /// A job's record does not say how its nodes' CPUs lie in sockets, so those lists are empty.
    fn resources(&self, run: &Run) -> Value {
        let list = granted_hosts(&run.nodes, "").to_string();
        if self.listing.parser == Parser::V40 {
            let part =
                |grant: &Grant| json!({"nodename": grant.node, "memory_allocated": grant.memory_mb, "sockets": {}});
            return json!({
                "nodes": list,
                "allocated_cores": run.tres.cpus,
                "allocated_cpus": run.tres.cpus,
                "allocated_hosts": run.nodes.len(),
                "allocated_nodes": run.nodes.iter().map(part).collect::<Value>(),
            });
        }
        let part = |(index, grant): (usize, &Grant)| {
            json!({
                "index": index,
                "name": grant.node,
                "cpus": {"count": grant.cpu_count()},
                "memory": {"allocated": grant.memory_mb},
                "sockets": [],
            })
        };
        let allocation: Value = run.nodes.iter().enumerate().map(part).collect();
        json!({
            "select_type": [],
            "nodes": {"count": run.nodes.len(), "list": list, "allocation": allocation},
            "cpus": run.tres.cpus,
            "threads_per_core": Shape::Optional.of(&self.needs().threads_per_core.into()),
        })
    }
}
