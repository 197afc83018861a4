//! The variables that show a runtime its GPUs.

use std::path::Path;

use super::card::NVIDIA_FILE;
use super::gpu::Gpu;
use super::roll::{Entry, Roll, Unit};
use crate::model::GpuRuntime::{self, *};
use crate::model::{IndexSet, NodeSpec};
use crate::node::environment::Environment;

const RUNTIMES: [(GpuRuntime, &str); 4] = [
    (Cuda, "CUDA_VISIBLE_DEVICES"),
    (Rocm, "ROCR_VISIBLE_DEVICES"),
    (OpenCl, "GPU_DEVICE_ORDINAL"),
    (LevelZero, "ZE_AFFINITY_MASK"),
];

/// Positions on the node.
pub struct Exposure<'a> {
    pub shown: &'a IndexSet,
    /// Under a device filter, those that can be opened.
    pub openable: Option<&'a IndexSet>,
    /// An MPS server numbers the cards in its own way.
    pub is_through_mps: bool,
}

struct Naming<'a> {
    gpus: &'a [Gpu],
    roll: &'a Roll,
    units: Vec<Option<Unit<'a>>>,
    openable: Option<&'a IndexSet>,
}

/// Shows the runtimes some GPUs and no others: by number where that is sure to mean the card, and else by UUID.
pub fn expose(environment: &mut Environment, node: &NodeSpec, gpus: &[Gpu], roll: &Roll, exposure: Exposure) {
    if node.gpu_runtimes.as_ref().is_some_and(Vec::is_empty) {
        return;
    }
    let naming = Naming { gpus, roll, units: roll.locate(node), openable: exposure.openable };
    for (runtime, variable) in RUNTIMES {
        let own: Vec<usize> = (0..gpus.len()).filter(|&gpu| naming.is_told(node, gpu, runtime)).collect();
        let shown = || own.iter().copied().filter(|&gpu| exposure.shown.contains(gpu as u32));
        let wants_uuids =
            runtime == Cuda && (exposure.is_through_mps || !shown().all(|gpu| naming.is_number_sure(gpu)));
        match shown().map(|gpu| naming.uuid(gpu)).collect::<Option<Vec<_>>>() {
            _ if own.is_empty() => environment.remove(variable),
            Some(uuids) if wants_uuids => environment.set_list(variable, uuids),
            _ => environment.set_list(variable, shown().map(|gpu| naming.number(gpu))),
        }
        if runtime == Cuda && shown().any(|gpu| naming.maker(gpu) == Some(Cuda)) {
            // Left to itself, CUDA puts the fastest card first.
            environment.set("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
        }
    }
}

impl Naming<'_> {
    fn entry(&self, gpu: usize) -> Option<&Entry> {
        self.units[gpu]?.entry
    }

    /// The runtime of the card's own maker.
    fn maker(&self, gpu: usize) -> Option<GpuRuntime> {
        match (self.entry(gpu), self.gpus[gpu].files.first()) {
            (Some(entry), _) => Some(if entry.card.is_nvidia() { Cuda } else { Rocm }),
            (None, Some(file)) if file.starts_with(NVIDIA_FILE) => Some(Cuda),
            (None, Some(file)) if file.starts_with("/dev/dri/") && Path::new("/dev/kfd").exists() => Some(Rocm),
            _ => None,
        }
    }

    /// ROCm honours CUDA's variable as well as its own, and would apply one filter on top of the other.
    fn is_told(&self, node: &NodeSpec, gpu: usize, runtime: GpuRuntime) -> bool {
        match (&node.gpu_runtimes, self.maker(gpu)) {
            (Some(chosen), Some(Rocm)) if runtime == Cuda => chosen.contains(&Cuda) && !chosen.contains(&Rocm),
            (Some(chosen), _) => chosen.contains(&runtime),
            (None, Some(Cuda)) if self.gpus[gpu].files.is_empty() => true,
            (None, maker) => maker.is_none_or(|maker| maker == runtime),
        }
    }

    /// A filter denies only files that the configuration names, and that no openable GPU has too.
    fn is_denied(&self, file: &str) -> bool {
        let mut owners = (0..).zip(self.gpus).filter(|(_, gpu)| gpu.files.iter().any(|each| each == file)).peekable();
        self.openable.is_some_and(|openable| owners.peek().is_some() && !owners.any(|(at, _)| openable.contains(at)))
    }

    /// The cards that a runtime finds, in its order, each with whether it comes before this one.
    fn visible<'e>(&'e self, own: &'e Entry) -> impl Iterator<Item = (&'e Entry, bool)> {
        let at = self.roll.entries.iter().position(|entry| entry == own);
        let all = self.roll.entries.iter().enumerate().map(move |(index, entry)| (entry, Some(index) < at));
        all.filter(|(entry, _)| entry.card.is_nvidia() == own.card.is_nvidia() && !self.is_denied(&entry.card.file))
    }

    /// CUDA may or may not count a lost card, and beside a MIG instance it counts no whole one.
    fn is_number_sure(&self, gpu: usize) -> bool {
        let is_counted =
            |(entry, is_before): (&Entry, bool)| entry.card.instances.is_none() && !(is_before && entry.is_lost());
        self.entry(gpu).is_none_or(|own| self.roll.nameless == 0 && self.visible(own).all(is_counted))
    }

    fn number(&self, gpu: usize) -> u32 {
        if let Some(own) = self.entry(gpu) {
            return self.visible(own).filter(|(entry, is_before)| *is_before && !entry.is_lost()).count() as u32;
        }
        let ordinal = self.gpus[gpu].ordinal;
        let is_hidden = |other: &&Gpu| other.ordinal < ordinal && other.files.iter().any(|file| self.is_denied(file));
        ordinal.saturating_sub(self.gpus.iter().filter(is_hidden).count() as u32)
    }

    fn uuid(&self, gpu: usize) -> Option<&str> {
        let unit = self.units[gpu].as_ref()?;
        unit.instance.map(|instance| instance.uuid.as_str()).or_else(|| unit.entry?.card.uuid.as_deref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::gpus::card::{Card, Instance};
    use crate::node::gpus::roll::tests::{card, roll, survey};

    fn told(gres: &str, gres_conf: &str, roll: &Roll, shown: &[u32], openable: Option<&[u32]>) -> [Option<String>; 2] {
        let loaded = crate::config::from_text(&format!("GresTypes=gpu\nNodeName=g Gres={gres}"), gres_conf).unwrap();
        let (node, set) = (&loaded.config.nodes[0], |all: &[u32]| IndexSet::from_iter(all.iter().copied()));
        let (mut environment, openable) = (Environment::default(), openable.map(set));
        environment.set("CUDA_VISIBLE_DEVICES", "7");
        let exposure = Exposure { shown: &set(shown), openable: openable.as_ref(), is_through_mps: false };
        expose(&mut environment, node, &crate::node::gpus::gpu::of(node), roll, exposure);
        [RUNTIMES[0].1, RUNTIMES[1].1].map(|name| environment.get(name).map(|value| value.to_string_lossy().into()))
    }

    fn cuda(gres: &str, gres_conf: &str, roll: &Roll, shown: &[u32], openable: Option<&[u32]>) -> String {
        told(gres, gres_conf, roll, shown, openable)[0].clone().unwrap()
    }

    const FILES: &str = "Name=gpu File=/dev/nvidia[0-2]";

    #[test]
    fn the_number_means_the_card_of_the_file_when_minors_are_out_of_bus_order() {
        let roll = roll(
            [0xc1, 0x41, 0x01]
                .into_iter()
                .zip(0..)
                .map(|(bus, minor)| Card { address: (0, bus, 0), ..card("", minor) }),
        );
        assert_eq!(cuda("gpu:3", FILES, &roll, &[0], None), "2");
        assert_eq!(cuda("gpu:3", FILES, &roll, &[0], Some(&[0])), "0");
        assert_eq!(cuda("gpu:3", FILES, &roll, &[0], Some(&[0, 2])), "1");
    }

    #[test]
    fn a_filter_hides_only_the_cards_whose_files_are_named() {
        for roll in [Roll::default(), roll((0..3).map(|bus| card("", bus)))] {
            assert_eq!(cuda("gpu:2", "Name=gpu File=/dev/nvidia[1-2]", &roll, &[1], Some(&[1])), "1");
            assert_eq!(cuda("gpu:3", "", &roll, &[2], Some(&[2])), "2");
            assert_eq!(cuda("gpu:3", FILES, &roll, &[], None), "");
        }
    }

    #[test]
    fn a_card_behind_a_lost_one_goes_by_its_uuid_unless_a_filter_hides_that() {
        let mut roll = roll((0..3).map(|bus| card("", bus)));
        roll.update(&survey([card("", 0), card("", 2)]));
        assert_eq!(cuda("gpu:3", FILES, &roll, &[0], None), "0");
        assert_eq!(cuda("gpu:3", FILES, &roll, &[0, 2], None), "GPU-0,GPU-2");
        assert_eq!(cuda("gpu:3", FILES, &roll, &[0, 2], Some(&[0, 2])), "0,1");
    }

    #[test]
    fn instances_go_by_their_uuids_and_so_does_a_card_beside_them() {
        let instance = |at| Instance {
            uuid: format!("MIG-{at}").into(),
            profile: "3g.20gb".into(),
            capabilities: vec![format!("/cap{at}").into()],
        };
        let roll = roll([Card { instances: Some(vec![instance(0), instance(1)]), ..card("", 1) }, card("", 0)]);
        let files = "Name=gpu File=/dev/nvidia0\nName=gpu MultipleFiles=/dev/nvidia1,/cap0\nName=gpu MultipleFiles=/dev/nvidia1,/cap1";
        assert_eq!(cuda("gpu:3", files, &roll, &[1, 2], Some(&[1, 2])), "MIG-0,MIG-1");
        assert_eq!(cuda("gpu:3", files, &roll, &[0], None), "GPU-0");
        assert_eq!(cuda("gpu:3", files, &roll, &[0], Some(&[0])), "0");
    }

    #[test]
    fn an_amd_card_is_named_to_rocm_alone() {
        let amd = roll((128..130).map(|at| Card { file: format!("/dev/dri/renderD{at}").into(), ..Card::default() }));
        let amd = Roll { nameless: 0, ..amd };
        for (gres_conf, roll) in
            [("AutoDetect=rsmi", &Roll::default()), ("Name=gpu Flags=amd_gpu_env", &amd), ("", &amd)]
        {
            assert_eq!(told("gpu:2", gres_conf, roll, &[1], None), [None, Some("1".into())], "{gres_conf}");
        }
        assert_eq!(told("gpu:2", "Name=gpu Flags=no_gpu_env", &amd, &[1], None), [Some("7".into()), None]);
    }
}
