//! A node's GPUs: which card each position means, and how a job is told of its own.

mod detect;

use std::path::Path;

use serde::{Deserialize, Serialize};

pub use detect::{detect, detect_in_background};

use super::environment::Environment;
use crate::model::{GPU, Grant, GresSpec, IndexSet, Name, NodeSpec, SHARD};

const NVIDIA_CARDS: &str = "/proc/driver/nvidia/gpus";

/// Far above any real node, against a mistyped count.
const MOST_GPUS: u64 = 1024;

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const ROCM: &str = "ROCR_VISIBLE_DEVICES";
const ALL_RUNTIMES: &[&str] = &[CUDA, ROCM, "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub files: Vec<Name>,
    pub cores: IndexSet,
    /// The number by which its runtime and `nvidia-smi` know it when every card is visible.
    ordinal: u32,
}

impl Gpu {
    /// ROCm honours CUDA's variable as well as its own, and would apply one filter on top of the other.
    fn variables(&self) -> &'static [&'static str] {
        match self.files.first() {
            Some(file) if file.starts_with("/dev/nvidia") => &[CUDA],
            Some(file) if file.starts_with("/dev/dri/") && Path::new("/dev/kfd").exists() => &[ROCM],
            _ => ALL_RUNTIMES,
        }
    }
}

/// The node's GPUs by position. The controller has put those that were detected into `node`.
pub fn of(node: &NodeSpec) -> Vec<Gpu> {
    list(node, &minors_in_bus_order(NVIDIA_CARDS.as_ref()))
}

fn list(node: &NodeSpec, minors: &[u32]) -> Vec<Gpu> {
    let devices = node.gres.iter().filter(|gres| gres.name == GPU).flat_map(|gres| {
        (0..gres.count.min(MOST_GPUS) as usize).map(|index| gres.devices.get(index).cloned().unwrap_or_default())
    });
    let numbered = (0..).zip(devices).map(|(position, device)| {
        let minor = device.files.first().and_then(|file| file.strip_prefix("/dev/nvidia")?.parse::<u32>().ok());
        let on_bus = minor.and_then(|minor| minors.iter().position(|each| *each == minor));
        let ordinal = on_bus.map(|place| place as u32).or(minor).unwrap_or(position);
        Gpu { files: device.files, cores: device.cores, ordinal }
    });
    numbered.collect()
}

/// The `N` of each card's `/dev/nvidiaN`, in the order of the PCI bus, which need not be theirs.
fn minors_in_bus_order(cards: &Path) -> Vec<u32> {
    let mut cards: Vec<_> = std::fs::read_dir(cards).into_iter().flatten().flatten().map(|card| card.path()).collect();
    cards.sort();
    let minor = |card: &std::path::PathBuf| {
        let text = std::fs::read_to_string(card.join("information")).ok()?;
        text.lines().find_map(|line| line.strip_prefix("Device Minor:")?.trim().parse().ok())
    };
    cards.iter().filter_map(minor).collect()
}

/// What is missing of the node's devices.
pub fn problems(node: &NodeSpec, gpus: &[Gpu], detected: &[GresSpec]) -> Vec<String> {
    let detected: usize = detected.iter().map(|gres| gres.devices.len()).sum();
    let others = node.gres.iter().filter(|gres| gres.name != GPU).flat_map(|gres| {
        (0..).zip(&gres.devices).map(|(position, device)| (gres.name.as_str(), position, &device.files))
    });
    let devices = (0..).zip(gpus).map(|(position, gpu)| (GPU, position, &gpu.files)).chain(others);
    let problem = |(name, position, files): (&str, u32, &Vec<Name>)| {
        if files.is_empty() && node.detect_gpus && position as usize >= detected {
            return Some(format!("{name} {position} is not among those that the driver reports"));
        }
        let missing = files.iter().find(|file| !Path::new(file.as_str()).exists())?;
        Some(format!("{name} {position} is missing: there is no {missing}"))
    };
    devices.filter_map(problem).collect()
}

/// The positions of the GPUs that a grant may use, whole or in shards.
pub fn granted(grant: &Grant) -> IndexSet {
    grant.devices(GPU).iter().chain(grant.devices(SHARD).iter()).collect()
}

/// Shows the runtimes the GPUs at these positions and no others. Under a device filter they count only the cards
/// that they can open, which are the `openable` ones and those that the node does not schedule.
pub fn expose(environment: &mut Environment, gpus: &[Gpu], shown: &IndexSet, openable: Option<&IndexSet>) {
    for name in ALL_RUNTIMES {
        environment.remove(name);
    }
    let is_denied = |position| openable.is_some_and(|openable| !openable.contains(position));
    let number = |gpu: &Gpu| {
        let hidden_before =
            (0..).zip(gpus).filter(|(position, other)| is_denied(*position) && other.ordinal < gpu.ordinal);
        gpu.ordinal.saturating_sub(hidden_before.count() as u32)
    };
    let shown = || shown.iter().filter_map(|position| gpus.get(position as usize));
    for name in ALL_RUNTIMES.iter().filter(|name| gpus.iter().any(|gpu| gpu.variables().contains(name))) {
        environment.set_list(name, shown().filter(|gpu| gpu.variables().contains(name)).map(number));
    }
    if shown().any(|gpu| gpu.variables() == [CUDA]) {
        // Left to itself, CUDA puts the fastest card first.
        environment.set("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Device;

    fn gres(kind: &str, count: u64, files: &[&str]) -> GresSpec {
        let devices = files.iter().map(|file| Device { files: vec![Name::new(file)], ..Device::default() }).collect();
        GresSpec { name: GPU.into(), kind: Some(kind.into()), count, devices, inexhaustible: false }
    }

    fn cuda(gpus: &[Gpu], shown: &[u32], openable: Option<&[u32]>) -> Option<String> {
        let set = |positions: &[u32]| IndexSet::from_iter(positions.iter().copied());
        let mut environment = Environment::default();
        environment.set(CUDA, "7");
        expose(&mut environment, gpus, &set(shown), openable.map(set).as_ref());
        environment.get(CUDA).map(|value| value.to_string_lossy().into())
    }

    #[test]
    fn the_variable_means_the_card_of_the_device_file_when_minors_are_out_of_bus_order() {
        let cards = tempfile::tempdir().unwrap();
        for (address, minor) in [("0000:c1:00.0", 0), ("0000:01:00.0", 2), ("0000:41:00.0", 1)] {
            std::fs::create_dir(cards.path().join(address)).unwrap();
            let information = format!("Model: \t\t Card\nDevice Minor: \t {minor}\n");
            std::fs::write(cards.path().join(address).join("information"), information).unwrap();
        }
        let node = NodeSpec {
            gres: vec![gres("a", 3, &["/dev/nvidia0", "/dev/nvidia1", "/dev/nvidia2"])],
            ..Default::default()
        };
        let gpus = list(&node, &minors_in_bus_order(cards.path()));
        assert_eq!(cuda(&gpus, &[0], None).unwrap(), "2");
        assert_eq!(cuda(&gpus, &[0], Some(&[0])).unwrap(), "0");
        assert_eq!(cuda(&gpus, &[0], Some(&[0, 2])).unwrap(), "1");
    }

    #[test]
    fn a_card_that_is_not_scheduled_still_counts_under_a_filter() {
        let node = NodeSpec { gres: vec![gres("a", 2, &["/dev/nvidia1", "/dev/nvidia2"])], ..Default::default() };
        assert_eq!(cuda(&list(&node, &[0, 1, 2]), &[1], Some(&[1])).unwrap(), "1");
    }

    #[test]
    fn a_job_without_gpus_sees_none() {
        let node = NodeSpec { gres: vec![gres("a", 1, &["/dev/nvidia0"])], ..Default::default() };
        assert_eq!(cuda(&list(&node, &[]), &[], None).unwrap(), "");
        assert_eq!(cuda(&[], &[], None), None);
    }

    #[test]
    fn a_card_that_the_driver_lacks_is_named() {
        let node = NodeSpec { gres: vec![gres("a", 2, &[])], detect_gpus: true, ..Default::default() };
        let found = |files| problems(&node, &list(&node, &[]), &[gres("a", 0, files)]);
        assert_eq!(found(&["/dev/null"]), ["gpu 1 is not among those that the driver reports"]);
        assert_eq!(found(&["/dev/null", "/dev/zero"]), [""; 0]);
    }
}
