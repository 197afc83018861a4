//! Finds GPUs by asking their drivers.

use std::path::Path;
use std::time::Duration;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use crate::model::{Device, GPU, GresSpec, Name};
use crate::node::hardware::Topology;

/// `NVML_NVLINK_MAX_LINKS`.
const MAX_LINKS: u32 = 18;
/// Room for 4096 CPUs in an affinity mask.
const MASK_WORDS: usize = 64;
/// A driver can take seconds for each card, and never answers once a card has hung.
const DRIVER_TIMEOUT: Duration = Duration::from_secs(120);
const AMD: &str = "0x1002";

/// A card's place on the PCI bus: domain, bus and device.
type Address = (u32, u32, u32);

#[derive(Default)]
struct Card {
    model: Option<String>,
    address: Address,
    device: Device,
    /// The far end of each active NVLink.
    peers: Vec<Address>,
}

/// In the order of the PCI bus, which is also that of `nvidia-smi`. A host without a driver has none.
pub fn detect(topology: &Topology) -> Vec<GresSpec> {
    let mut cards = nvidia_cards(topology).unwrap_or_else(|error| {
        tracing::debug!("NVML finds no GPU: {error}");
        Vec::new()
    });
    cards.sort_by_key(|card| card.address);
    link(&mut cards);
    if cards.is_empty() && Path::new("/dev/kfd").exists() {
        cards = amd_cards(Path::new("/sys/class/drm"));
    }
    group(cards)
}

/// A driver that hangs has no cards, and is not asked again while it does.
pub async fn detect_in_background(topology: Topology) -> Vec<GresSpec> {
    static DRIVER: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let ask = async {
        let turn = DRIVER.lock().await;
        let detecting = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            detect(&topology)
        });
        detecting.await.unwrap_or_default()
    };
    tokio::time::timeout(DRIVER_TIMEOUT, ask).await.unwrap_or_default()
}

/// A card that does not answer is left out, and its node is drained for lacking it.
fn nvidia_cards(topology: &Topology) -> Result<Vec<Card>, NvmlError> {
    let nvml = Nvml::init()?;
    let describe = |index| -> Result<Card, NvmlError> {
        let card = nvml.device_by_index(index)?;
        let address = |pci: nvml_wrapper::struct_wrappers::device::PciInfo| (pci.domain, pci.bus, pci.device);
        let links = (0..MAX_LINKS).map(|link| card.link_wrapper_for(link));
        let active = links.filter(|link| link.is_active().unwrap_or(false));
        let mask = card.cpu_affinity(MASK_WORDS).unwrap_or_default();
        let bits = std::ffi::c_ulong::BITS;
        let is_near = |cpu: u32| mask.get((cpu / bits) as usize).is_some_and(|word| word >> (cpu % bits) & 1 == 1);
        let files = vec![format!("/dev/nvidia{}", card.minor_number()?).into()];
        Ok(Card {
            model: Some(card.name()?),
            address: address(card.pci_info()?),
            device: Device { files, cores: topology.cores_with(is_near).collect(), links: Vec::new() },
            peers: active.filter_map(|link| link.remote_pci_info().ok()).map(address).collect(),
        })
    };
    Ok((0..nvml.device_count()?).filter_map(|index| describe(index).ok()).collect())
}

fn amd_cards(drm: &Path) -> Vec<Card> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(drm).into_iter().flatten().flatten() {
        let (name, device) = (entry.file_name().to_string_lossy().into_owned(), entry.path().join("device"));
        let read = |file| std::fs::read_to_string(device.join(file)).ok().map(|text| text.trim().to_owned());
        if name.starts_with("renderD") && read("vendor").as_deref() == Some(AMD) {
            let model = read("product_name").filter(|model| !model.is_empty());
            let files = vec![format!("/dev/dri/{name}").into()];
            found.push(Card { model, device: Device { files, ..Device::default() }, ..Card::default() });
        }
    }
    // ROCm numbers the cards in the order in which the driver took them, as their render nodes are.
    found.sort_by(|a, b| a.device.files.cmp(&b.device.files));
    found
}

/// Counts the NVLinks between each pair. A link to anything but a card leads to a switch, which joins all that have one.
fn link(cards: &mut [Card]) {
    let addresses: Vec<Address> = cards.iter().map(|card| card.address).collect();
    let count =
        |card: &Card, leads: &dyn Fn(&Address) -> bool| card.peers.iter().filter(|peer| leads(peer)).count() as i32;
    let switched: Vec<i32> = cards.iter().map(|card| count(card, &|peer| !addresses.contains(peer))).collect();
    for (own, card) in cards.iter_mut().enumerate() {
        let strength = |(other, address): (usize, &Address)| {
            if other == own { -1 } else { count(card, &|peer| peer == address) + switched[own].min(switched[other]) }
        };
        card.device.links = addresses.iter().enumerate().map(strength).collect();
    }
}

/// Neighbours of one model make one entry, so the order stays.
fn group(cards: Vec<Card>) -> Vec<GresSpec> {
    let mut groups: Vec<GresSpec> = Vec::new();
    for card in cards {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-.".contains(letter);
        let kind = card.model.map(|model| Name::from(model.to_lowercase().replace(|letter| !is_plain(letter), "_")));
        match groups.last_mut().filter(|last| last.kind == kind) {
            Some(last) => {
                last.count += 1;
                last.devices.push(card.device);
            }
            None => groups.push(GresSpec {
                name: GPU.into(),
                kind,
                count: 1,
                devices: vec![card.device],
                inexhaustible: false,
            }),
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(model: &str, bus: u32, peers: &[u32]) -> Card {
        let peers = peers.iter().map(|&bus| (0, bus, 0)).collect();
        Card { model: Some(model.into()), address: (0, bus, 0), peers, ..Card::default() }
    }

    #[test]
    fn links_are_counted_directly_and_through_switches() {
        let mut cards = [card("", 1, &[2, 2]), card("", 2, &[1, 1]), card("", 3, &[9, 9, 9]), card("", 4, &[8, 9, 9])];
        link(&mut cards);
        assert_eq!(cards.map(|card| card.device.links), [[-1, 2, 0, 0], [2, -1, 0, 0], [0, 0, -1, 3], [0, 0, 3, -1]]);
    }

    #[test]
    fn models_become_kinds_in_bus_order() {
        let groups =
            group(vec![card("NVIDIA A100-SXM4", 1, &[]), card("NVIDIA A100-SXM4", 2, &[]), card("Tesla T4", 3, &[])]);
        let kinds: Vec<_> = groups.iter().map(|gres| (gres.kind.as_deref().unwrap(), gres.count)).collect();
        assert_eq!(kinds, [("nvidia_a100-sxm4", 2), ("tesla_t4", 1)]);
    }

    #[test]
    fn only_amds_render_nodes_are_taken_for_its_cards() {
        let drm = tempfile::tempdir().unwrap();
        for (name, vendor) in [("renderD129", AMD), ("card1", AMD), ("renderD128", "0x8086")] {
            std::fs::create_dir_all(drm.path().join(name).join("device")).unwrap();
            std::fs::write(drm.path().join(name).join("device/vendor"), format!("{vendor}\n")).unwrap();
        }
        assert_eq!(
            Vec::from_iter(amd_cards(drm.path()).iter().map(|card| card.device.files.concat())),
            ["/dev/dri/renderD129"]
        );
    }
}
