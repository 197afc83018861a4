//! `--distribution=arbitrary`: a list says on which node each task runs.

use std::path::Path;

use super::values::{Bad, Parsed, file_contents};
use super::{Distribution, Mistake, Options};
use crate::model::text::{digits, hostlist};
use crate::model::{Name, NodeCount};

/// Tells the job's steps of a list that was not in `SLURM_HOSTFILE`.
const LIST_VARIABLE: &str = "SLURM_ARBITRARY_NODELIST";

/// With its repeats. A line may end in `*COUNT`.
pub fn hosts_in_file(path: &Path) -> Parsed<Vec<Name>> {
    let (contents, mut names) = (file_contents(path)?, Vec::new());
    for line in String::from_utf8_lossy(&contents).trim_start_matches('\u{feff}').lines() {
        let line = line.split('#').next().unwrap_or(line).trim();
        let (list, count) = line.split_once('*').map_or((line, Some(1)), |(list, count)| (list, digits(count.trim())));
        let count: usize = count.ok_or_else(|| Bad::Value(format!("{}: write NODE*COUNT", path.display())))?;
        for name in hostlist::expand(list)? {
            if count > hostlist::MAX_NAMES - names.len() {
                return Err(Bad::Value(format!("{} has over {} entries", path.display(), hostlist::MAX_NAMES)));
            }
            names.extend(std::iter::repeat_n(name, count));
        }
    }
    if names.is_empty() { Err(Bad::Value(format!("{} names no node", path.display()))) } else { Ok(names) }
}

impl Options {
    /// As in Slurm, `SLURM_HOSTFILE` asks for this layout by itself.
    pub(super) fn settle_layout(&mut self, is_typed: impl Fn(&str) -> bool) -> Result<(), Mistake> {
        let refuse = |fix: String| Mistake::error("Invalid arbitrary distribution").hint(fix);
        let file = self.environment.get("", "SLURM_HOSTFILE").filter(|path| !path.is_empty());
        if let Some(path) = file.filter(|_| self.launch.hosts.is_empty()) {
            let cause = |bad| if let Bad::Value(cause) = bad { cause } else { String::new() };
            self.launch.hosts =
                hosts_in_file(path.as_ref()).map_err(|bad| refuse(format!("SLURM_HOSTFILE: {}", cause(bad))))?;
            self.launch.distribution = Some(Distribution::Arbitrary);
        }
        if self.launch.distribution != Some(Distribution::Arbitrary) {
            return Ok(());
        }
        let has_own_counts = is_typed("nodes") || is_typed("ntasks-per-node");
        if has_own_counts && self.launch.hosts.is_empty() && !is_typed("distribution") {
            self.launch.distribution = None;
            return Ok(());
        }
        if let Some(list) = self.environment.get("", LIST_VARIABLE).filter(|_| self.launch.hosts.is_empty()) {
            self.launch.hosts = hostlist::expand(&list.to_string_lossy()).map_err(|error| refuse(error.into()))?;
        }
        let (needs, hosts) = (&mut self.job.spec.needs, &mut self.launch.hosts);
        let tasks = needs.tasks.filter(|_| is_typed("ntasks")).map_or(hosts.len(), |tasks| tasks as usize);
        if hosts.is_empty() || tasks > hosts.len() {
            return Err(refuse(format!(
                "--nodelist or SLURM_HOSTFILE has to name a node for each task, and names {}",
                hosts.len()
            )));
        }
        hosts.truncate(tasks);
        let mut counts = std::collections::BTreeMap::new();
        hosts.iter().for_each(|name| *counts.entry(name.clone()).or_insert(0) += 1);
        let count = counts.len() as u32;
        let most = counts.values().copied().max();
        if (is_typed("nodes") && needs.nodes.is_some_and(|nodes| !(nodes.min..=nodes.max).contains(&count)))
            || (is_typed("ntasks-per-node") && needs.tasks_per_node < most)
        {
            return Err(refuse("the list of nodes contradicts --nodes or --ntasks-per-node; leave those out".into()));
        }
        (needs.tasks, needs.tasks_per_node) = (Some(tasks as u32), None);
        (needs.nodes, needs.required_nodes) =
            (Some(NodeCount { min: count, max: count }), counts.keys().cloned().collect());
        needs.layout = Some(counts.into_iter().collect());
        let list = hosts.join(",");
        self.announce(LIST_VARIABLE, list);
        Ok(())
    }
}
