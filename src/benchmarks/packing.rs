//! How many GPUs placement strands when a cluster is filled with the pods of Alibaba's GPU trace of 2023.
//!
//! Pods come in random order and never leave; one that fits nowhere is passed over. The scheduler knows only the pods
//! that it has been given so far.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};

use crate::config::{self, Config};
use crate::model::accounts::Directory;
use crate::model::edits::NewJob;
use crate::model::*;
use crate::simulator::VirtualCluster;
use crate::simulator::faults::dice::Dice;

/// Pods are dealt until they have asked for this much of the GPUs.
const DEMAND_PERCENT: u64 = 130;

/// Thousandths of a CPU, mebibytes and GPUs.
type Size = [u32; 3];

pub fn run(nodes: &Path, pods: &Path, seed: u64) -> anyhow::Result<String> {
    let nodes = read(nodes, ["cpu_milli", "memory_mib", "gpu"])?;
    let pods = read(pods, ["cpu_milli", "memory_mib", "num_gpu"])?;
    ensure!(pods.iter().any(|pod| pod[2] > 0), "no pod asks for a GPU");
    let capacity: u64 = nodes.iter().map(|node| u64::from(node[2])).sum();
    let mut cluster = VirtualCluster::new(configuration(&nodes)?, Directory::initial(), Timestamp(0));
    let (mut dice, mut asked, mut placed) = (Dice(seed), 0, 0);
    for pod in std::iter::repeat_with(|| shuffled(&pods, &mut dice)).flatten() {
        if cluster.submit(&User::default(), job(pod), Seconds::MAX).is_ok() {
            placed += u64::from(pod[2]);
        }
        cluster.settle();
        asked += u64::from(pod[2]);
        if asked * 100 >= capacity * DEMAND_PERCENT {
            break;
        }
    }
    let stranded = capacity - placed;
    let percent = 100.0 * stranded as f64 / capacity as f64;
    Ok(format!("packing with seed {seed}: {stranded} of {capacity} GPUs stranded ({percent:.2}%)\n"))
}

/// Some columns of a CSV file, which is unpacked if its name ends in `.gz`. An empty cell is zero.
pub fn read<const N: usize>(path: &Path, columns: [&str; N]) -> anyhow::Result<Vec<[u32; N]>> {
    let (mut file, mut text) = (std::fs::File::open(path).with_context(|| path.display().to_string())?, String::new());
    if path.extension().is_some_and(|extension| extension == "gz") {
        flate2::read::MultiGzDecoder::new(file).read_to_string(&mut text)?
    } else {
        file.read_to_string(&mut text)?
    };
    let mut rows = text.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let header = rows.next().unwrap_or_default();
    let size = |row: Vec<&str>| {
        let cell = |column| match *row.get(header.iter().position(|name| *name == column)?)? {
            "" => Some(0),
            text => text.parse().ok(),
        };
        columns.into_iter().map(cell).collect::<Option<Vec<_>>>()?.try_into().ok()
    };
    rows.map(size).collect::<Option<_>>().with_context(|| format!("{} needs numbers under {columns:?}", path.display()))
}

/// Each thousandth of a CPU is a core here.
fn configuration(nodes: &[Size]) -> anyhow::Result<Config> {
    let line =
        |(index, [_, memory, gpus]): (usize, &Size)| format!("NodeName=n{index} RealMemory={memory} Gres=gpu:{gpus}\n");
    let mut text: String = nodes.iter().enumerate().map(line).collect();
    text += "GresTypes=gpu\nSelectTypeParameters=CR_Core_Memory\nSchedulerParameters=max_reservation=0\nMaxJobCount=1000000\n";
    let mut config = config::from_text(&format!("{text}PartitionName=all Nodes=ALL Default=YES"), "")?.config;
    for (node, &[cpus, ..]) in config.nodes.iter_mut().zip(nodes) {
        (node.cpus, node.cores_per_socket) = (cpus, cpus);
    }
    Ok(config)
}

fn job([cpus, memory, gpus]: Size) -> NewJob {
    let needs = Needs {
        cpus_per_task: Some(cpus.max(1)),
        memory: Some(Memory::PerNode(memory.max(1).into())),
        gres: Vec::from_iter((gpus > 0).then(|| GresNeed {
            name: GPU.into(),
            kind: None,
            count: gpus.into(),
            per: Per::Node,
        })),
        ..Needs::default()
    };
    NewJob { spec: JobSpec { needs, ..JobSpec::default() }, immediate: true, ..NewJob::default() }
}

fn shuffled(pods: &[Size], dice: &mut Dice) -> Vec<Size> {
    let mut pods = pods.to_vec();
    for index in (1..pods.len()).rev() {
        pods.swap(index, dice.below(index + 1));
    }
    pods
}
