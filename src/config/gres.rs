//! `gres.conf`: the devices behind the counts that the `NodeName` lines give.

use std::collections::{BTreeMap, HashSet};

use super::settings::Config;
use super::syntax::{ConfigError, Line, Warnings};
use super::table::{Key, Table, put, works};
use super::values::*;
use crate::model::text::{TextError, array, hostlist, items, scaled_count};
use crate::model::{Device, GPU, GpuRuntime, GresSpec, IndexSet, Name, NodeSpec, divides_gpus};

#[derive(Default)]
pub struct Record {
    /// `None` is every node.
    nodes: Option<HashSet<Name>>,
    name: Name,
    kind: Option<Name>,
    /// The files of each device.
    files: Vec<Vec<Name>>,
    count: Option<u64>,
    cores: IndexSet,
    links: Vec<i32>,
    flags: Vec<Name>,
    detect: Option<Detection>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Detection {
    Off,
    Nvidia,
    Amd,
    /// Intel's cards, which are not detected.
    OneApi,
    Unsupported,
}

const RUNTIME_FLAGS: [(&str, Option<GpuRuntime>); 5] = [
    ("nvidia_gpu_env", Some(GpuRuntime::Cuda)),
    ("amd_gpu_env", Some(GpuRuntime::Rocm)),
    ("opencl_env", Some(GpuRuntime::OpenCl)),
    ("intel_gpu_env", Some(GpuRuntime::LevelZero)),
    ("no_gpu_env", None),
];
const OTHER_FLAGS: [&str; 3] = ["countonly", "one_sharing", "all_sharing"];

#[rustfmt::skip]
pub static KEYS: &[Key<Record>] = &[
    works("NodeName", "", "The nodes that the line is about; without it, all",
        |r, v| put(&mut r.nodes, hostlist::expand(v).map(HashSet::from_iter))),
    works("Name", "", "The resource, such as gpu, shard or mps", |r, v| put(&mut r.name, text(v))),
    works("Type", "", "Its kind, such as a100", |r, v| put(&mut r.kind, optional::<Name>(v))),
    works("File", "", "One device file for each device",
        |r, v| put(&mut r.files, hostlist::expand(v).map(|files| Vec::from_iter(files.into_iter().map(|f| vec![f]))))),
    works("MultipleFiles", "", "The files of one device",
        |r, v| put(&mut r.files, hostlist::expand(v).map(|files| vec![files]))),
    works("Count", "", "Checked against File; for shard and mps, how many parts those GPUs have",
        |r, v| put(&mut r.count, scaled_count(v).ok_or_else(|| TextError::new(v, "a count", "write a whole number")))),
    works("Cores", "", "The cores nearest to the device", |r, v| put(&mut r.cores, array::parse_indexes(v))),
    works("CPUs", "", "Old name of Cores", |r, v| put(&mut r.cores, array::parse_indexes(v))),
    works("Links", "", "The strength of its link to each device; -1 for itself", |r, v| put(&mut r.links, links(v))),
    works("Flags", "", "CountOnly, one_sharing, all_sharing, and the five that end in _env",
        |r, v| put(&mut r.flags, names(&v.to_ascii_lowercase()))),
    works("AutoDetect", "", "nvml, nvidia or rsmi asks the driver for the GPUs",
        |r, v| put(&mut r.detect, detection(v))),
];

fn links(text: &str) -> Result<Vec<i32>, TextError> {
    let refuse = |_| TextError::new(text, "a list of links", "write a number for each device, as in -1,2,0,0");
    items(text).map(|link| link.parse().map_err(refuse)).collect()
}

fn detection(text: &str) -> Result<Detection, TextError> {
    use Detection::*;
    choice(
        text,
        &[("nvml", Nvidia), ("nvidia", Nvidia), ("off", Off), ("rsmi", Amd), ("oneapi", OneApi), ("nrt", Unsupported)],
    )
}

impl Record {
    fn covers(&self, node: &NodeSpec) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| nodes.contains(&node.name))
    }

    /// Shards and MPS name the files of the GPUs that they divide, and have none of their own.
    fn has_devices(&self) -> bool {
        let divides = self.count.is_some_and(|count| count != self.files.len() as u64) || divides_gpus(&self.name);
        !divides && !self.has_flag("countonly")
    }

    fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|each| each == flag)
    }
}

fn read(line: &Line, warnings: &mut Warnings) -> Result<Record, ConfigError> {
    let mut record = Record::default();
    KEYS.apply(&mut record, line, &line.pairs, warnings)?;
    if record.name.is_empty() && record.detect.is_none() {
        return Err(line.error("the line names no resource; add Name=gpu or the like"));
    }
    if record.name == GPU
        && !record.files.is_empty()
        && record.count.is_some_and(|count| count != record.files.len() as u64)
    {
        return Err(
            line.error(format_args!("Count differs from the {} devices in File; leave Count out", record.files.len()))
        );
    }
    let is_known = |flag: &str| OTHER_FLAGS.contains(&flag) || RUNTIME_FLAGS.iter().any(|(name, _)| *name == flag);
    for flag in record.flags.iter().filter(|flag| !is_known(flag)) {
        warnings.add(line, format!("no effect comes from the flag {flag}"));
    }
    if matches!(record.detect, Some(Detection::OneApi | Detection::Unsupported)) {
        warnings.add(line, "AutoDetect is not supported for these GPUs: list them with File=");
    }
    Ok(record)
}

pub fn merge(lines: &[Line], config: &mut Config, warnings: &mut Warnings) -> Result<(), ConfigError> {
    let records: Vec<Record> = lines.iter().map(|line| read(line, warnings)).collect::<Result<_, _>>()?;
    let mut problems: BTreeMap<String, Vec<Name>> = BTreeMap::new();
    for node in &mut config.nodes {
        let own: Vec<&Record> = records.iter().filter(|record| record.covers(node)).collect();
        let detection = own.iter().filter(|record| record.detect.is_some()).max_by_key(|record| record.nodes.is_some());
        let detection = detection.and_then(|record| record.detect).unwrap_or(Detection::Off);
        node.detect_gpus = matches!(detection, Detection::Nvidia | Detection::Amd);
        node.gpu_runtimes = runtimes(&own, detection);
        let mut listed = std::mem::take(&mut node.gres);
        while let Some(name) = listed.first().map(|gres| gres.name.clone()) {
            let wanted = listed.extract_if(.., |gres| gres.name == name).collect();
            let mut report = |problem| problems.entry(problem).or_default().push(node.name.clone());
            if !config.gres_types.contains(&name) {
                report(format!("{name} is used although GresTypes does not list it"));
                config.gres_types.push(name.clone());
            }
            let mut specs = equip(wanted, devices(&own, &name, node), node.detect_gpus, report);
            specs.iter_mut().filter(|pool| divides_gpus(&pool.name)).for_each(|pool| divide(pool, &own));
            node.gres.extend(specs);
        }
    }
    for (problem, nodes) in problems {
        warnings.add_general("Gres", format!("gres.conf: {}: {problem}", hostlist::fold(nodes)));
    }
    Ok(())
}

/// Flags outweigh the way of detecting.
fn runtimes(records: &[&Record], detection: Detection) -> Option<Vec<GpuRuntime>> {
    let is_flagged = |flag| records.iter().any(|record| record.name == GPU && record.has_flag(flag));
    let flagged: Vec<_> = RUNTIME_FLAGS.into_iter().filter(|(flag, _)| is_flagged(flag)).collect();
    match detection {
        _ if !flagged.is_empty() => Some(flagged.into_iter().filter_map(|(_, runtime)| runtime).collect()),
        Detection::Amd => Some(vec![GpuRuntime::Rocm]),
        Detection::OneApi => Some(vec![GpuRuntime::LevelZero]),
        Detection::Off | Detection::Nvidia | Detection::Unsupported => None,
    }
}

/// Says of a pool of parts which GPUs it lies on. A line's count is spread over its files.
fn divide(pool: &mut GresSpec, records: &[&Record]) {
    let is_of_type =
        |record: &Record| record.kind.as_ref().zip(pool.kind.as_ref()).is_none_or(|(a, b)| a.eq_ignore_ascii_case(b));
    for record in records.iter().filter(|record| record.name == pool.name && is_of_type(record)) {
        let among = record.files.len() as u64;
        let total = record.count.unwrap_or(pool.count);
        // Of a MIG instance's files, the last is its own.
        let each = (0..).zip(record.files.iter().filter_map(|files| files.last()));
        pool.parts.extend(each.map(|(rank, file)| (file.clone(), total / among + u64::from(rank < total % among))));
        if record.has_flag("one_sharing") || record.has_flag("all_sharing") {
            pool.one_gpu = Some(record.has_flag("one_sharing"));
        }
    }
}

/// A device, with its type and its position among those of its name in `gres.conf`.
struct Found {
    position: usize,
    kind: Option<Name>,
    device: Device,
}

fn devices(records: &[&Record], name: &str, node: &NodeSpec) -> Vec<Found> {
    let cores = IndexSet::from(vec![(0, (node.sockets * node.cores_per_socket).saturating_sub(1))]);
    let mut seen = HashSet::new();
    let records = records.iter().filter(|record| record.name == name && record.has_devices());
    let each = records.flat_map(|record| record.files.iter().map(move |files| (record, files)));
    let found = |(position, (record, files)): (usize, (&&Record, &Vec<Name>))| Found {
        position,
        kind: record.kind.clone(),
        device: Device {
            files: files.clone(),
            cores: record.cores.intersection(&cores),
            links: record.links.clone(),
            instance: None,
        },
    };
    each.filter(|(_, files)| seen.insert(*files)).enumerate().map(found).collect()
}

/// Hands the devices of one name to the entries that the node's line has for it.
fn equip(
    mut wanted: Vec<GresSpec>,
    mut found: Vec<Found>,
    detects: bool,
    mut report: impl FnMut(String),
) -> Vec<GresSpec> {
    let name = wanted[0].name.clone();
    if found.is_empty() || (detects && name == GPU && (found.len() as u64) < wanted.iter().map(|gres| gres.count).sum())
    {
        if name == GPU && !detects {
            report("no File= or AutoDetect= says which devices its GPUs are, so they are only counted".into());
        }
        return wanted;
    }
    let total = found.len();
    // Entries with a type choose first, and one without takes on the types of what is left.
    wanted.sort_by_key(|gres| gres.kind.is_none());
    let mut taken: Vec<(GresSpec, Found)> = Vec::new();
    for gres in wanted {
        let fits = |each: &mut Found| {
            each.kind.as_ref().zip(gres.kind.as_ref()).is_none_or(|(a, b)| a.eq_ignore_ascii_case(b))
        };
        let own: Vec<_> = found.extract_if(.., fits).take(usize::try_from(gres.count).unwrap_or(usize::MAX)).collect();
        if (own.len() as u64) < gres.count {
            report(format!(
                "Gres asks for {} of {name}, and only the {} with a matching File= are used",
                gres.count,
                own.len()
            ));
        }
        let entry = |each: &Found| GresSpec { kind: gres.kind.clone().or(each.kind.clone()), count: 0, ..gres.clone() };
        taken.extend(own.into_iter().map(|each| (entry(&each), each)));
    }
    if !found.is_empty() {
        report(format!("{} of the {total} {name} devices are unused, as Gres does not count them", found.len()));
    }
    group(taken, total)
}

/// One entry for each type, in the order of their first devices, with links renumbered to match.
fn group(mut taken: Vec<(GresSpec, Found)>, total: usize) -> Vec<GresSpec> {
    taken.sort_by_key(|(_, found)| found.position);
    let kinds: Vec<_> = taken.iter().map(|(gres, _)| gres.kind.clone()).collect();
    taken.sort_by_key(|(gres, _)| kinds.iter().position(|kind| *kind == gres.kind));
    let order: Vec<usize> = taken.iter().map(|(_, found)| found.position).collect();
    let mut specs: Vec<GresSpec> = Vec::new();
    for (gres, Found { position, mut device, .. }) in taken {
        let link = |&other: &usize| if other == position { -1 } else { device.links[other].max(0) };
        device.links = if device.links.len() == total { order.iter().map(link).collect() } else { Vec::new() };
        match specs.last_mut().filter(|last| last.kind == gres.kind) {
            Some(last) => {
                last.count += 1;
                last.devices.push(device);
            }
            None => specs.push(GresSpec { count: 1, devices: vec![device], ..gres }),
        }
    }
    specs
}
