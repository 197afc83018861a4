//! From `--config` and `--set` to the configurations that are compared.

use std::path::Path;

use anyhow::{Context, bail};

use super::NAME;
use crate::commands::cli;
use crate::config::{self, Config, Loaded};

const MOST_VARIANTS: usize = 16;

pub struct Variant {
    pub settings: Vec<String>,
    pub config: Config,
    /// As the file has them.
    pub scheduler_parameters: String,
}

impl Variant {
    fn new(settings: Vec<String>, loaded: Loaded) -> Self {
        let shown = loaded.shown.into_iter().find(|(key, value)| key == "SchedulerParameters" && value != "(null)");
        Self { settings, config: loaded.config, scheduler_parameters: shown.unwrap_or_default().1 }
    }

    pub fn label(&self) -> String {
        if self.settings.is_empty() { "the unchanged settings".into() } else { self.settings.join(" ") }
    }
}

/// `processors` makes a cluster of one pool, if the file describes none. `with_baseline` puts the file as it is first.
pub fn load(
    file: Option<&Path>,
    settings: &[String],
    processors: Option<u32>,
    with_baseline: bool,
) -> anyhow::Result<Vec<Variant>> {
    if file.is_none() && processors.is_none() {
        bail!("replaying history needs the cluster's slurm.conf: give --config FILE");
    }
    let baseline = read(file, &[], processors)?;
    // Without its place, since an added setting repeats the words of the file's own line.
    let gist = |warning: &String| warning.split_once(": ").map_or(warning.as_str(), |(_, gist)| gist).to_owned();
    let mut said = std::collections::HashSet::<String>::from_iter(baseline.warnings.iter().map(gist));
    let mut variants = Vec::new();
    for settings in combinations(settings)? {
        let loaded = read(file, &settings, processors)?;
        loaded
            .warnings
            .iter()
            .filter(|warning| said.insert(gist(warning)))
            .for_each(|warning| cli::hint(NAME, warning));
        variants.push(Variant::new(settings, loaded));
    }
    if with_baseline && !settings.is_empty() {
        variants.insert(0, Variant::new(Vec::new(), baseline));
    }
    Ok(variants)
}

fn read(file: Option<&Path>, settings: &[String], processors: Option<u32>) -> anyhow::Result<Loaded> {
    let has_nodes =
        file.is_some() && config::load_with(file, settings).is_ok_and(|loaded| !loaded.config.nodes.is_empty());
    let Some(processors) = processors.filter(|_| !has_nodes) else { return Ok(config::load_with(file, settings)?) };
    let pool = ["SelectTypeParameters=CR_CPU", "NodeName=pool", "PartitionName=all Nodes=pool Default=YES"];
    let mut loaded = config::load_with(file, &[&pool.map(String::from), settings].concat())?;
    // A pool may be larger than any node that a file can describe, and its queue longer than any real one.
    let node = loaded.config.nodes.iter_mut().find(|node| node.name == "pool").context("the pool is missing")?;
    (node.cpus, node.sockets, node.cores_per_socket, node.threads_per_core) = (processors, 1, processors, 1);
    loaded.config.jobs.max_job_count = u32::MAX;
    Ok(loaded)
}

/// Each way of taking one value for every key.
fn combinations(settings: &[String]) -> anyhow::Result<Vec<Vec<String>>> {
    let mut keys: Vec<(String, Vec<&String>)> = Vec::new();
    for setting in settings {
        let (key, value) =
            setting.split_once('=').with_context(|| format!("--set takes KEY=VALUE, and `{setting}` has no ="))?;
        let mut key = key.trim().to_lowercase();
        if key == "nodename" || key == "partitionname" {
            key.extend(value.split_whitespace().next());
        }
        match keys.iter_mut().find(|(each, _)| *each == key) {
            Some((_, values)) => values.push(setting),
            None => keys.push((key, vec![setting])),
        }
    }
    let mut all = vec![Vec::new()];
    for (_, values) in keys {
        all = all
            .iter()
            .flat_map(|start| values.iter().map(|value| [&start[..], &[String::clone(value)]].concat()))
            .collect();
        if all.len() > MOST_VARIANTS {
            bail!("those settings make more than {MOST_VARIANTS} combinations");
        }
    }
    Ok(all)
}
