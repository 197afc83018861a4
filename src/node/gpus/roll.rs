//! The cards that a node has had since it booted, and how each fares.
//!
//! A card that is lost stays on the roll, so that the others keep their positions. The agent keeps it in the spool,
//! where it outlives the agent, and where shepherds read it.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::card::{Address, Card, FALLEN_OFF, Instance, Survey, describe_xid};
use crate::model::{Device, GPU, GpuRuntime, GresSpec, Name, NodeSpec, codec, deal_cards};

const FILE: &str = "gpus";
/// Far above any real node, against a mistyped count.
const MOST_GPUS: u64 = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roll {
    /// NVIDIA's in the order of the PCI bus, and then AMD's.
    pub(super) entries: Vec<Entry>,
    /// Cards that the driver counts, and of which nothing more is known.
    pub(super) nameless: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub card: Card,
    has_worked: bool,
    is_silent: bool,
    /// Stays until it is forgiven, since the driver tells it only once.
    xid: Option<u64>,
    uncorrected: u64,
    forgiven: u64,
}

/// What one GPU of the node's line is: a card, or a MIG instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit<'r> {
    /// `None` for a nameless card.
    pub(super) entry: Option<&'r Entry>,
    pub(super) instance: Option<&'r Instance>,
}

impl Roll {
    /// Empty if there is none yet.
    pub fn load(spool: &Path) -> Self {
        std::fs::read(spool.join(FILE)).ok().and_then(|bytes| codec::decode(&bytes).ok()).unwrap_or_default()
    }

    pub fn save(&self, spool: &Path) -> io::Result<()> {
        let draft = spool.join(FILE).with_extension("new");
        std::fs::write(&draft, codec::encode(self))?;
        // A task reads it as the job's owner.
        std::fs::set_permissions(&draft, PermissionsExt::from_mode(0o644))?;
        std::fs::rename(draft, spool.join(FILE))
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.nameless == 0
    }

    pub fn update(&mut self, survey: &Survey) {
        if survey.failure.is_some() {
            return;
        }
        self.entries.iter_mut().for_each(|entry| entry.is_silent = true);
        for seen in &survey.cards {
            let known = self.entries.iter().position(|entry| entry.card.place() == seen.card.place());
            let at = known.unwrap_or_else(|| {
                self.entries.push(Entry { card: seen.card.clone(), is_silent: true, ..Entry::default() });
                self.entries.len() - 1
            });
            let entry = &mut self.entries[at];
            if !seen.is_lost {
                (entry.card, entry.has_worked, entry.is_silent) = (seen.card.clone(), true, false);
                entry.xid = entry.xid.or(seen.fatal_xid);
                entry.uncorrected = seen.uncorrected.unwrap_or(entry.uncorrected);
                entry.forgiven = entry.forgiven.min(entry.uncorrected);
            }
        }
        self.entries.sort_by(|a, b| a.card.place().cmp(&b.card.place()));
        self.nameless = survey.counted.saturating_sub(self.entries.iter().filter(|it| it.card.is_nvidia()).count());
    }

    pub fn forgive(&mut self) {
        self.entries.iter_mut().for_each(|entry| (entry.xid, entry.forgiven) = (None, entry.uncorrected));
    }

    /// Those of one maker. Cards that have never worked come last, so a line that counts fewer passes over them.
    fn units(&self, prefers_amd: bool) -> Vec<Unit<'_>> {
        let has = |nvidia| self.entries.iter().any(|entry| entry.card.is_nvidia() == nvidia);
        let is_nvidia = if prefers_amd { !has(false) } else { has(true) || self.nameless > 0 };
        let mut entries: Vec<_> = self.entries.iter().filter(|entry| entry.card.is_nvidia() == is_nvidia).collect();
        entries.sort_by_key(|entry| !entry.has_worked);
        let nameless =
            std::iter::repeat_n(Unit { entry: None, instance: None }, self.nameless * usize::from(is_nvidia));
        entries.into_iter().flat_map(Entry::units).chain(nameless).collect()
    }

    /// What `AutoDetect` finds. Neighbours of one model make one entry, so the order stays.
    pub fn offer(&self, prefers_amd: bool) -> Vec<GresSpec> {
        let units = self.units(prefers_amd);
        let mut pools: Vec<GresSpec> = Vec::new();
        for (unit, links) in units.iter().zip(links(&units)) {
            let cores = unit.entry.map(|entry| entry.card.cores.clone()).unwrap_or_default();
            let instance = unit.instance.map(|instance| instance.uuid.clone());
            let kind = Some(unit.model()).filter(|model| !model.is_empty()).map(Name::from);
            if pools.last().is_none_or(|last| last.kind != kind) {
                pools.push(GresSpec { name: GPU.into(), kind, ..GresSpec::default() });
            }
            if let Some(pool) = pools.last_mut() {
                pool.count += 1;
                pool.devices.push(Device { files: unit.files(), cores, links, instance });
            }
        }
        pools
    }

    /// What each of the node's GPUs is. Those without files get the cards that no file names, as if detected.
    pub fn locate(&self, node: &NodeSpec) -> Vec<Option<Unit<'_>>> {
        let wanted: Vec<_> = positions(node).collect();
        let named = wanted.iter().map(|(_, device)| self.entries.iter().find_map(|entry| entry.unit_of((*device)?)));
        let mut located: Vec<_> = named.collect();
        let mut free = self.units(prefers_amd(node));
        free.retain(|unit| !located.contains(&Some(*unit)));
        let bare = (0..wanted.len()).filter(|&at| wanted[at].1.is_none_or(|device| device.files.is_empty()));
        let bare: Vec<_> = bare.collect();
        let pools: Vec<_> = bare.chunk_by(|&a, &b| wanted[a].0 == wanted[b].0).collect();
        let counts: Vec<_> = pools.iter().map(|pool| (wanted[pool[0]].0, pool.len())).collect();
        let models: Vec<_> = free.iter().map(Unit::model).collect();
        let hands = deal_cards(&counts, &Vec::from_iter(models.iter().map(String::as_str)));
        for (&position, card) in pools.iter().zip(hands).flat_map(|(pool, hand)| pool.iter().zip(hand)) {
            located[position] = Some(free[card]);
        }
        located
    }
}

impl Card {
    /// What it is known and ordered by. An AMD card in partitions has several render nodes at one address.
    fn place(&self) -> (bool, Option<Address>, Option<&Name>) {
        if self.is_nvidia() { (false, Some(self.address), None) } else { (true, None, Some(&self.file)) }
    }
}

impl Entry {
    fn units(&self) -> Vec<Unit<'_>> {
        let unit = |instance| Unit { entry: Some(self), instance };
        self.card.instances.as_ref().map_or(vec![unit(None)], |all| all.iter().map(Some).map(unit).collect())
    }

    fn unit_of(&self, device: &Device) -> Option<Unit<'_>> {
        // Compute instances share the file of their GPU instance, so the one with the most of the files is meant.
        let named = |instance: &&Instance| match &device.instance {
            Some(uuid) => usize::from(*uuid == instance.uuid),
            None => instance.capabilities.iter().filter(|file| device.files.contains(file)).count(),
        };
        let instance = self.card.instances.iter().flatten().filter(|it| named(it) > 0).rev().max_by_key(named);
        device.files.contains(&self.card.file).then_some(Unit { entry: Some(self), instance })
    }

    /// Whether CUDA may pass over it, so that the cards after it have other numbers.
    pub fn is_lost(&self) -> bool {
        self.is_silent || self.xid == Some(FALLEN_OFF)
    }
}

impl Unit<'_> {
    /// As a type: `nvidia_a100-sxm4-40gb`, or for an instance `nvidia_a100-sxm4-40gb_1g.5gb`. Empty if unknown.
    pub fn model(&self) -> String {
        let words = self.entry.map(|entry| &entry.card.model).into_iter().chain(self.instance.map(|it| &it.profile));
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-.".contains(letter);
        Vec::from_iter(words.cloned()).join(" ").to_lowercase().replace(|letter| !is_plain(letter), "_")
    }

    /// That of its readings.
    pub fn key(&self) -> Option<&Name> {
        self.instance.map(|instance| &instance.uuid).or(self.entry.map(|entry| &entry.card.file))
    }

    pub fn is_instance(&self) -> bool {
        self.instance.is_some()
    }

    fn files(&self) -> Vec<Name> {
        let capabilities = self.instance.into_iter().flat_map(|instance| &instance.capabilities);
        self.entry.map(|entry| &entry.card.file).into_iter().chain(capabilities).cloned().collect()
    }

    /// What is wrong with its card.
    pub fn damage(&self) -> Option<String> {
        let Some(entry) = self.entry else { return Some("does not answer its driver".into()) };
        let ((domain, bus, device), errors) = (entry.card.address, entry.uncorrected - entry.forgiven);
        let what = match entry.xid.and_then(|xid| Some((xid, describe_xid(xid)?))) {
            Some((xid, meaning)) => format!("has reported Xid {xid}: {meaning}"),
            None if entry.is_silent && entry.has_worked => "has fallen off the bus".into(),
            None if entry.is_silent => "does not answer its driver".into(),
            None if errors > 0 => "has had uncorrectable memory errors (ECC)".into(),
            None => return None,
        };
        Some(format!("{what} [PCI {domain:04x}:{bus:02x}:{device:02x}]"))
    }
}

pub(super) fn prefers_amd(node: &NodeSpec) -> bool {
    node.gpu_runtimes.as_ref().is_some_and(|all| all.contains(&GpuRuntime::Rocm) && !all.contains(&GpuRuntime::Cuda))
}

/// The type and the device of each GPU of the node's line.
pub(super) fn positions(node: &NodeSpec) -> impl Iterator<Item = (&str, Option<&Device>)> {
    node.gres.iter().filter(|pool| pool.name == GPU).flat_map(|pool| {
        (0..pool.count.min(MOST_GPUS) as usize).map(|at| (pool.kind.as_deref().unwrap_or(""), pool.devices.get(at)))
    })
}

/// Counts the NVLinks between each pair. A link to anything but a card leads to a switch, which joins all that have one.
fn links(units: &[Unit]) -> Vec<Vec<i32>> {
    let cards: Vec<_> =
        units.iter().map(|unit| unit.entry.filter(|_| !unit.is_instance()).map(|it| &it.card)).collect();
    if !cards.iter().flatten().any(|card| card.is_nvidia()) {
        return vec![Vec::new(); units.len()];
    }
    let count = |card: Option<&Card>, leads: &dyn Fn(Address) -> bool| {
        card.map_or(0, |card| card.peers.iter().filter(|peer| leads(**peer)).count() as i32)
    };
    let is_switch = |peer| units.iter().filter_map(|unit| unit.entry).all(|entry| entry.card.address != peer);
    let switched: Vec<i32> = cards.iter().map(|card| count(*card, &is_switch)).collect();
    let strength = |own: usize, other: usize| {
        let direct = count(cards[own], &|peer| cards[other].is_some_and(|other| other.address == peer));
        if own == other { -1 } else { direct + switched[own].min(switched[other]) }
    };
    (0..cards.len()).map(|own| (0..cards.len()).map(|other| strength(own, other)).collect()).collect()
}

#[cfg(test)]
pub(super) mod tests {
    use super::super::card::Sighting;
    use super::*;

    /// Its minor number is its place on the bus.
    pub fn card(model: &str, bus: u32) -> Card {
        let (file, uuid) = (format!("/dev/nvidia{bus}").into(), Some(format!("GPU-{bus}").into()));
        Card { model: model.into(), address: (0, bus, 0), file, uuid, ..Card::default() }
    }

    pub fn survey(cards: impl IntoIterator<Item = Card>) -> Survey {
        let cards: Vec<_> = cards.into_iter().map(|card| Sighting { card, ..Sighting::default() }).collect();
        Survey { counted: cards.len(), cards, ..Survey::default() }
    }

    pub fn roll(cards: impl IntoIterator<Item = Card>) -> Roll {
        let mut roll = Roll::default();
        roll.update(&survey(cards));
        roll
    }

    #[test]
    fn links_are_counted_directly_and_through_switches() {
        let peers: [&[u32]; 4] = [&[2, 2], &[1, 1], &[9, 9, 9], &[8, 9, 9]];
        let linked =
            |(bus, peers): (u32, &[u32])| Card { peers: peers.iter().map(|&to| (0, to, 0)).collect(), ..card("", bus) };
        let links: Vec<_> =
            roll((1..).zip(peers).map(linked)).offer(false).remove(0).devices.into_iter().map(|it| it.links).collect();
        assert_eq!(links, [[-1, 2, 0, 0], [2, -1, 0, 0], [0, 0, -1, 3], [0, 0, 3, -1]]);
    }

    #[test]
    fn models_become_types_in_bus_order_and_a_lost_card_keeps_its_place() {
        let mut roll = roll([card("Tesla T4", 3), card("NVIDIA A100-SXM4", 1), card("NVIDIA A100-SXM4", 2)]);
        let whole = roll.offer(false);
        let kinds: Vec<_> = whole.iter().map(|gres| (gres.kind.as_deref().unwrap(), gres.count)).collect();
        assert_eq!(kinds, [("nvidia_a100-sxm4", 2), ("tesla_t4", 1)]);
        roll.update(&survey([card("Tesla T4", 3)]));
        assert_eq!(roll.offer(false), whole);
    }

    #[test]
    fn memory_errors_count_until_they_are_forgiven_and_again_after_a_reset() {
        let mut roll = Roll::default();
        let is_damaged_with = |roll: &mut Roll, errors| {
            let mut survey = survey([card("", 0)]);
            survey.cards[0].uncorrected = errors;
            roll.update(&survey);
            roll.units(false)[0].damage().is_some()
        };
        assert!(is_damaged_with(&mut roll, Some(2)) && is_damaged_with(&mut roll, None));
        roll.forgive();
        assert!(!is_damaged_with(&mut roll, Some(2)) && !is_damaged_with(&mut roll, Some(0)));
        assert!(is_damaged_with(&mut roll, Some(1)));
    }
}
