//! `NodeName` and `DownNodes` lines.

use std::collections::HashMap;

use super::syntax::{ConfigError, Line, Warnings};
use super::table::{Key, Table, missing, put, unneeded, works};
use super::values::*;
use crate::model::text::{TextError, array, hostlist, items, scaled_count, size};
use crate::model::{GresSpec, IndexSet, InitialState, Name, NodeSpec};

const MAX_CPUS: u32 = 65_533;

/// What a line says of all its nodes. In `spec`, zero CPUs or sockets means unsaid, and sockets are of one board.
#[derive(Clone, Default)]
pub struct Draft {
    spec: NodeSpec,
    hostnames: Vec<Name>,
    addresses: Vec<Name>,
    ports: Vec<u16>,
    reserved_cores: u32,
    state: Option<InitialState>,
    reason: Name,
}

#[rustfmt::skip]
pub static KEYS: &[Key<Draft>] = &[
    works("NodeHostname", "", "The hosts' names, if they are not the nodes'",
        |d, v| put(&mut d.hostnames, hostlist::expand(v))),
    works("NodeAddr", "", "The hosts' addresses", |d, v| put(&mut d.addresses, hostlist::expand(v))),
    works("Port", "", "In place of SlurmdPort; may be a range", |d, v| put(&mut d.ports, ports(v))),
    works("CPUs", "", "Defaults to the product of the topology", |d, v| put(&mut d.spec.cpus, units(v))),
    works("Procs", "", "Old name of CPUs", |d, v| put(&mut d.spec.cpus, units(v))),
    works("Boards", "1", "Boards in the node", |d, v| put(&mut d.spec.boards, units(v))),
    works("Sockets", "", "Sockets on each board", |d, v| put(&mut d.spec.sockets, units(v))),
    works("SocketsPerBoard", "", "The same as Sockets", |d, v| put(&mut d.spec.sockets, units(v))),
    works("CoresPerSocket", "1", "Cores in each socket", |d, v| put(&mut d.spec.cores_per_socket, units(v))),
    works("ThreadsPerCore", "1", "Threads in each core", |d, v| put(&mut d.spec.threads_per_core, units(v))),
    works("RealMemory", "1", "Megabytes of memory", |d, v| put(&mut d.spec.memory_mb, size::parse_mb(v))),
    works("MemSpecLimit", "", "Megabytes kept for the system",
        |d, v| put(&mut d.spec.reserved_memory_mb, size::parse_mb(v))),
    works("CoreSpecCount", "", "Cores kept for the system", |d, v| put(&mut d.reserved_cores, count(v))),
    works("CpuSpecList", "", "CPUs kept for the system",
        |d, v| put(&mut d.spec.reserved_cpus, array::parse_indexes(v))),
    works("TmpDisk", "", "Megabytes of temporary disk", |d, v| put(&mut d.spec.tmp_disk_mb, size::parse_mb(v))),
    works("Weight", "1", "Lighter nodes are used first",
        |d, v| put(&mut d.spec.weight, ceiling(v).map(|weight| weight.unwrap_or(u32::MAX - 1)))),
    works("Features", "", "Names that --constraint can ask for", |d, v| put(&mut d.spec.features, names(v))),
    works("Feature", "", "The same as Features", |d, v| put(&mut d.spec.features, names(v))),
    works("Gres", "", "Generic resources, as NAME[:TYPE][:no_consume][:COUNT]", |d, v| put(&mut d.spec.gres, gres(v))),
    works("State", "", "DOWN, DRAIN or FUTURE keeps jobs off the node; CLOUD is off until a job needs it", set_state),
    works("Reason", "", "Why it is down or drained", |d, v| put(&mut d.reason, text(v))),
    works("Comment", "", "A note that scontrol shows", |d, v| put(&mut d.spec.comment, optional::<Name>(v))),
    unneeded("BcastAddr", "", "files travel as the streams of steps do"),
    missing("CpuBind", "use srun --cpu-bind"),
    missing("RestrictedCoresPerGPU", "use MaxCPUsPerNode on the partitions without GPUs"),
];

fn units(text: &str) -> Result<u32, TextError> {
    count_within(text, 1, MAX_CPUS)
}

fn ports(text: &str) -> Result<Vec<u16>, TextError> {
    let list = if text.starts_with('[') { text.to_owned() } else { format!("[{text}]") };
    hostlist::expand(&list)?.iter().map(|port| number(port)).collect()
}

fn set_state(draft: &mut Draft, text: &str) -> Result<(), String> {
    draft.spec.is_cloud = text.eq_ignore_ascii_case("cloud");
    put(&mut draft.state, state(text))
}

pub fn check_keys(pairs: &[super::syntax::Pair]) -> Result<(), String> {
    pairs.iter().try_for_each(|pair| KEYS.named(&pair.key).map(drop))
}

fn state(text: &str) -> Result<Option<InitialState>, TextError> {
    use InitialState::*;
    let usable = ["UNKNOWN", "IDLE", "UP", "CLOUD"].map(|name| (name, None));
    let drained = ["DRAIN", "DRAINED", "FAIL", "FAILING"].map(|name| (name, Some(Drain)));
    choice(text, &[&usable[..], &drained, &[("DOWN", Some(Down)), ("FUTURE", Some(Future))]].concat())
}

fn gres(text: &str) -> Result<Vec<GresSpec>, TextError> {
    let mut all: Vec<GresSpec> = Vec::new();
    // `scontrol show node` adds the sockets, as in `gpu:2(S:0,1)`, and people paste that back.
    let text: String = text.split('(').map(|piece| piece.rsplit(')').next().unwrap_or(piece)).collect();
    for item in items(&text).filter(|item| !item.eq_ignore_ascii_case("none")) {
        let refuse = || TextError::new(item, "a generic resource", "write NAME[:TYPE][:COUNT], as in gpu:a100:4");
        let new = one_gres(item).ok_or_else(refuse)?;
        match all.iter_mut().find(|known| (&known.name, &known.kind) == (&new.name, &new.kind)) {
            Some(known) => known.count = known.count.saturating_add(new.count),
            None => all.extend((new.count > 0).then_some(new)),
        }
    }
    Ok(all)
}

fn one_gres(item: &str) -> Option<GresSpec> {
    let (flags, parts): (Vec<_>, Vec<_>) = item.split(':').partition(|part| part.eq_ignore_ascii_case("no_consume"));
    let (name, kind, count) = match parts[..] {
        _ if parts.contains(&"") => return None,
        [name] => (name, None, 1),
        [name, last] => scaled_count(last).map_or((name, Some(last), 1), |count| (name, None, count)),
        [name, kind, count] => (name, Some(kind), scaled_count(count)?),
        _ => return None,
    };
    let spec = GresSpec { name: name.into(), kind: kind.map(Into::into), count, ..GresSpec::default() };
    (name != crate::model::GPU || count <= 1024).then_some(GresSpec { inexhaustible: !flags.is_empty(), ..spec })
}

/// Changes one of the settings that `scontrol update` may change.
pub fn set_node(node: &mut NodeSpec, key: &str, value: &str) -> Result<(), String> {
    let mut draft = Draft { spec: node.clone(), ..Draft::default() };
    match key.to_ascii_lowercase().as_str() {
        "features" | "weight" | "gres" | "comment" => KEYS.named(key)?.apply(&mut draft, value)?,
        "nodeaddr" if !value.is_empty() => draft.spec.address = value.into(),
        "nodehostname" if !value.is_empty() => draft.spec.hostname = value.into(),
        _ => {
            return Err(format!(
                "{key} cannot be set on a running node; edit slurm.conf and run `scontrol reconfigure`"
            ));
        }
    }
    for new in &mut draft.spec.gres {
        let same = node.gres.iter().find(|old| (&old.name, &old.kind) == (&new.name, &new.kind));
        let devices = same.map_or(&[][..], |old| &old.devices);
        if devices.len() as u64 != new.count
            && node.gres.iter().any(|old| old.name == new.name && !old.devices.is_empty())
        {
            return Err(format!(
                "{} has device files; change it in gres.conf and run `scontrol reconfigure`",
                new.name
            ));
        }
        new.devices = devices.to_vec();
        (new.parts, new.one_gpu) = same.map(|old| (old.parts.clone(), old.one_gpu)).unwrap_or_default();
    }
    *node = draft.spec;
    Ok(())
}

/// The nodes, in order of name.
pub fn read(lines: &[Line], agent_port: u16, warnings: &mut Warnings) -> Result<Vec<NodeSpec>, ConfigError> {
    let mut defaults = Draft { ports: vec![agent_port], ..KEYS.defaults() };
    let mut nodes: HashMap<Name, NodeSpec> = HashMap::new();
    for line in lines {
        if line.about("FrontendName").is_some() {
            warnings.add(line, "FrontendName is not supported: each node runs its own agent");
        }
        let Some((names, pairs)) = line.about("NodeName") else { continue };
        let mut draft = defaults.clone();
        KEYS.apply(&mut draft, line, pairs, warnings)?;
        if draft.spec.boards > 1 && pairs.iter().any(|pair| pair.is("Sockets")) {
            warnings.add(line, "Sockets counts those of one board, where Slurm counts all; write SocketsPerBoard");
        }
        if names.eq_ignore_ascii_case("DEFAULT") {
            defaults = draft;
            continue;
        }
        if let Some(remark) = draft.settle().map_err(|problem| line.error(problem))? {
            warnings.add(line, remark);
        }
        for node in draft.into_nodes(names).map_err(|problem| line.error(problem))? {
            if let Some(twice) = nodes.insert(node.name.clone(), node) {
                return Err(line.error(format_args!("node {} is defined twice; keep one of its lines", twice.name)));
            }
        }
        if nodes.len() > hostlist::MAX_NAMES {
            return Err(line.error(format_args!("a cluster may have at most {} nodes", hostlist::MAX_NAMES)));
        }
    }
    lines.iter().try_for_each(|line| take_down(line, &mut nodes, warnings))?;
    let mut nodes: Vec<_> = nodes.into_values().collect();
    nodes.sort_by(|left, right| hostlist::compare(&left.name, &right.name));
    Ok(nodes)
}

fn take_down(line: &Line, nodes: &mut HashMap<Name, NodeSpec>, warnings: &mut Warnings) -> Result<(), ConfigError> {
    let Some((names, pairs)) = line.about("DownNodes") else { return Ok(()) };
    let mut draft = Draft { state: Some(InitialState::Down), ..Draft::default() };
    KEYS.apply(&mut draft, line, pairs, warnings)?;
    for name in hostlist::expand(names).map_err(|problem| line.error(problem))? {
        match nodes.get_mut(&name) {
            Some(node) => node.initial = draft.initial(),
            None => warnings.add(line, format_args!("DownNodes names {name}, which has no NodeName line")),
        }
    }
    Ok(())
}

impl Draft {
    fn initial(&self) -> Option<(InitialState, Name)> {
        let reason = if self.reason.is_empty() { "Set in slurm.conf".into() } else { self.reason.clone() };
        self.state.map(|state| (state, reason))
    }

    /// Fills in the topology as Slurm does, and returns a remark if the line contradicts itself.
    fn settle(&mut self) -> Result<Option<String>, String> {
        let spec = &mut self.spec;
        let per_socket = spec.cores_per_socket.saturating_mul(spec.threads_per_core);
        spec.sockets = match spec.sockets {
            0 => (spec.cpus / per_socket).max(spec.boards),
            per_board => per_board.saturating_mul(spec.boards),
        };
        let (cores, threads) =
            (spec.sockets.saturating_mul(spec.cores_per_socket), spec.sockets.saturating_mul(per_socket));
        if threads > MAX_CPUS {
            return Err(format!("the topology multiplies to over {MAX_CPUS} CPUs; check Sockets and CoresPerSocket"));
        }
        let agrees = [spec.sockets, cores, threads].contains(&spec.cpus);
        let remark = (!agrees && spec.cpus > 0)
            .then(|| format!("CPUs={} does not match the sockets, cores and threads, so {threads} is used", spec.cpus));
        spec.cpus = if agrees { spec.cpus } else { threads };
        self.reserve_cores(cores)?;
        Ok(remark)
    }

    /// Whole cores are kept: those that `CpuSpecList` touches, or the last of each socket in turn.
    fn reserve_cores(&mut self, cores: u32) -> Result<(), String> {
        let spec = &mut self.spec;
        let per_core = (spec.cpus / cores).max(1);
        let last_of_socket =
            |nth: u32| (spec.sockets - nth % spec.sockets) * spec.cores_per_socket - 1 - nth / spec.sockets;
        let counted = (0..self.reserved_cores.min(cores)).map(last_of_socket);
        let kept: IndexSet = spec.reserved_cpus.iter().map(|cpu| cpu / per_core).chain(counted).collect();
        if kept.len() >= u64::from(cores) || kept.last().is_some_and(|core| core >= cores) {
            return Err(format!(
                "CoreSpecCount and CpuSpecList must stay within the node's {cores} cores and leave one"
            ));
        }
        if spec.reserved_memory_mb >= spec.memory_mb.max(1) {
            return Err("MemSpecLimit leaves no memory for jobs; make it less than RealMemory".into());
        }
        spec.reserved_cpus = kept
            .iter()
            .flat_map(|core| core * per_core..(core + 1) * per_core)
            .filter(|&cpu| cpu < spec.cpus)
            .collect();
        Ok(())
    }

    fn into_nodes(self, list: &str) -> Result<Vec<NodeSpec>, String> {
        let names = hostlist::expand(list)?;
        let is_plain =
            |name: &Name| name.chars().all(|character| character.is_alphanumeric() || "-_.".contains(character));
        if names.is_empty() || !names.iter().all(is_plain) {
            return Err(
                TextError::new(list, "a node's name", "use letters, digits, dots, dashes and underscores").into()
            );
        }
        let node = |(index, name): (usize, &Name)| {
            let hostname = nth("NodeHostname", &self.hostnames, index, names.len())?.unwrap_or(name).clone();
            let address = nth("NodeAddr", &self.addresses, index, names.len())?.unwrap_or(&hostname).clone();
            let port = nth("Port", &self.ports, index, names.len())?.copied().unwrap_or_default();
            Ok(NodeSpec { name: name.clone(), hostname, address, port, initial: self.initial(), ..self.spec.clone() })
        };
        names.iter().enumerate().map(node).collect()
    }
}

/// A list has one value for all the nodes of a line, or one for each.
fn nth<'a, T>(key: &str, list: &'a [T], index: usize, nodes: usize) -> Result<Option<&'a T>, String> {
    match list.len() {
        0 | 1 => Ok(list.first()),
        length if length >= nodes => Ok(list.get(index)),
        length => Err(format!("{key} has {length} values for {nodes} nodes; give one for each")),
    }
}
