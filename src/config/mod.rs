//! `slurm.conf` and its neighbours.

mod cgroup;
mod cluster;
mod gres;
mod keys;
mod losses;
mod nodes;
mod parameters;
mod partitions;
mod patterns;
mod power;
mod settings;
mod sources;
mod syntax;
mod table;
mod topology;
mod values;
mod writing;

#[cfg(test)]
mod tests;

use crate::model::NodeSpec;
use std::path::{Path, PathBuf};

pub use nodes::set_node;
pub use partitions::{expand_node_sets, new_partition, set_partition};
pub use patterns::matching;
pub use power::{KeptState, PowerTimes};
pub use settings::*;
pub use sources::Sources;
pub use syntax::{ConfigError, Warning};
use syntax::{Line, Warnings};
pub use table::{KeyInfo, Support};
pub use values::{LIMITS, limit_numbers};
pub use writing::file_text;

const VARIABLES: [&str; 2] = ["ROTA_CONF", "SLURM_CONF"];
const DIRECTORIES: [&str; 3] = ["/etc/rota", "/etc/slurm", "/etc/slurm-llnl"];
/// The row of `scontrol show config` that names the file.
pub const PATH_ROW: &str = "SLURM_CONF";
const MAIN_FILE: &str = "slurm.conf";

#[derive(Clone, Debug)]
pub struct Loaded {
    pub config: Config,
    /// What has no effect or looks wrong, each with its file and line.
    pub warnings: Vec<String>,
    /// The same, with what `rota doctor` ranks them by.
    pub remarks: Vec<Warning>,
    /// The rows of `scontrol show config`.
    pub shown: Vec<(String, String)>,
}

/// The path of `slurm.conf`. One that a variable names is returned whether or not it exists.
pub fn locate() -> Result<PathBuf, ConfigError> {
    let named = VARIABLES.iter().filter_map(std::env::var_os).find(|path| !path.is_empty()).map(PathBuf::from);
    let named = named.map(|path| if path.is_dir() { path.join(MAIN_FILE) } else { path });
    let mut usual = DIRECTORIES.iter().map(|directory| Path::new(directory).join(MAIN_FILE));
    named.or_else(|| usual.find(|path| path.exists())).ok_or_else(|| ConfigError {
        file: MAIN_FILE.into(),
        line: None,
        message: "not found; run `rota init` for a new cluster, copy the cluster's to /etc/rota, or set ROTA_CONF"
            .into(),
    })
}

pub fn key_path(conf: &Path) -> PathBuf {
    conf.with_file_name("cluster.key")
}

/// Reads the file, and `gres.conf`, `cgroup.conf` and `topology.conf` if they are beside it.
pub fn load(path: &Path) -> Result<Loaded, ConfigError> {
    load_with(Some(path), &[])
}

/// As if `extra_lines` ended the file. A key among them replaces the file's, even one that otherwise adds up.
pub fn load_with(path: Option<&Path>, extra_lines: &[String]) -> Result<Loaded, ConfigError> {
    let mut main = path.map(syntax::read_file).transpose()?.unwrap_or_default();
    if let Some(path) = path.filter(|_| extra_lines.is_empty()) {
        refuse_empty(path, &main)?;
    }
    let extra = syntax::read_text(Path::new("(added settings)"), &extra_lines.join("\n"))?;
    for line in main.iter_mut().filter(|line| line.subject().is_none()) {
        let replacements = extra.iter().filter(|line| line.subject().is_none()).flat_map(|line| &line.pairs);
        line.pairs.retain(|pair| !replacements.clone().any(|new| new.is(&pair.key) || table::overrules(pair, new)));
    }
    main.extend(extra);
    let neighbour = |name| match path.map(|path| path.with_file_name(name)).filter(|path| path.exists()) {
        Some(path) => syntax::read_file(&path),
        None => Ok(Vec::new()),
    };
    let mut loaded =
        build(path, &main, &neighbour("gres.conf")?, &neighbour("cgroup.conf")?, || neighbour("topology.conf"))?;
    cluster::show(&mut loaded.shown, PATH_ROW, path.map_or("(null)".into(), |path| path.display().to_string()));
    Ok(loaded)
}

/// A failed copy or template must not take every node away.
fn refuse_empty(path: &Path, main: &[Line]) -> Result<(), ConfigError> {
    let message = "holds no settings; it needs at least a SlurmctldHost line".into();
    if main.is_empty() { Err(ConfigError { file: path.into(), line: None, message }) } else { Ok(()) }
}

#[cfg(any(test, feature = "internals"))]
pub fn from_text(slurm_conf: &str, gres_conf: &str) -> Result<Loaded, ConfigError> {
    let main = syntax::read_text(Path::new(MAIN_FILE), slurm_conf)?;
    build(None, &main, &syntax::read_text(Path::new("gres.conf"), gres_conf)?, &[], || Ok(Vec::new()))
}

/// `topology` is read only if the main file asks for it.
fn build(
    path: Option<&Path>,
    main: &[Line],
    gres: &[Line],
    cgroup: &[Line],
    topology: impl FnOnce() -> Result<Vec<Line>, ConfigError>,
) -> Result<Loaded, ConfigError> {
    let mut warnings = Warnings::default();
    let (mut draft, mut shown) = cluster::read(main, &mut warnings)?;
    cgroup::read(cgroup, &mut draft, &mut warnings)?;
    let mut config = draft.config;
    config.agent.sample_interval = Some(draft.sample_interval).filter(|&seconds| seconds > 0);
    config.agent.memory_check = config.agent.sample_interval.filter(|_| draft.kills_over_memory);
    config.nodes = nodes::read(main, draft.agent_port, &mut warnings)?;
    gres::merge(gres, &mut config, &mut warnings)?;
    if draft.has_switches {
        topology::read(&topology()?, &mut config, &mut warnings)?;
    }
    partitions::read(main, &mut config, draft.disable_root_jobs, &mut warnings)?;
    for position in 0..config.power.kept_nodes.len() {
        let nodes = expand_node_sets(&config, &config.power.kept_nodes[position].nodes);
        config.power.kept_nodes[position].nodes = nodes;
    }
    for name in config.jobs.idle_gpus.partitions() {
        if !config.partitions.iter().any(|partition| partition.name.eq_ignore_ascii_case(name)) {
            warnings.add_general(
                "SchedulerParameters",
                format!("SchedulerParameters limits idle GPUs in {name}, which is no partition"),
            );
        }
    }
    let most_nodes = config.nodes.len().max(config.dynamic.most_nodes.unwrap_or(0) as usize);
    cluster::show(&mut shown, "MaxNodeCount", most_nodes.to_string());
    check_power(&config, &mut warnings);
    if let Some(main) = path {
        losses::of_plugstack(
            &main.with_file_name("").join(draft.plugstack.as_deref().unwrap_or("plugstack.conf")),
            0,
            &mut warnings,
        );
    }
    let remarks = warnings.into_list();
    Ok(Loaded { config, warnings: remarks.iter().map(|remark| remark.text.clone()).collect(), remarks, shown })
}

fn check_power(config: &Config, warnings: &mut Warnings) {
    let power = &config.power;
    let is_asked_for = power.suspend_time.seconds().is_some() || config.nodes.iter().any(|node| node.is_cloud);
    if is_asked_for && !power.is_on() {
        let text = "no node is switched off or on, since that takes both SuspendProgram and ResumeProgram";
        warnings.add_general("SuspendProgram", text.into());
    }
}

/// The nodes of a `NodeName` line, as they would be if the file had it. So `gres.conf` and `topology.conf` apply.
pub fn describe_nodes(path: &Path, line: &str) -> Result<Vec<NodeSpec>, String> {
    let read = syntax::read_text(Path::new("(new nodes)"), line).map_err(|error| error.message)?;
    let names = match &read[..] {
        [only] => only.about("NodeName").map(|(names, _)| names),
        _ => None,
    };
    let names = crate::model::text::hostlist::expand(names.ok_or("write one line that starts with NodeName=")?)?;
    let loaded = load_with(Some(path), &[line.into()]).map_err(|error| error.message)?;
    // A misspelt key is only a warning in a file.
    nodes::check_keys(&read[0].pairs[1..])?;
    Ok(loaded.config.nodes.into_iter().filter(|node| names.contains(&node.name)).collect())
}

/// The file beside `slurm.conf` that takes this key. One that a `NodeName` line takes too could be meant for either.
fn neighbour_with(key: &str) -> Option<&'static str> {
    fn has<T>(keys: &[table::Key<T>], name: &str) -> bool {
        keys.iter().any(|key| key.name.eq_ignore_ascii_case(name))
    }
    if has(cgroup::KEYS, key) {
        Some("cgroup.conf")
    } else if has(gres::KEYS, key) && !has(nodes::KEYS, key) {
        Some("gres.conf")
    } else {
        None
    }
}

/// Every key that rota knows, under the name of the file or line that takes it.
pub fn key_tables() -> [(&'static str, Vec<KeyInfo>); 6] {
    [
        ("slurm.conf", table::describe(keys::all())),
        ("NodeName lines", table::describe(nodes::KEYS)),
        ("PartitionName lines", table::describe(partitions::KEYS)),
        ("gres.conf", table::describe(gres::KEYS)),
        ("cgroup.conf", table::describe(cgroup::KEYS)),
        ("topology.conf", table::describe(topology::KEYS)),
    ]
}
