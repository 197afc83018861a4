//! The cards that a node has had since it booted, and how each fares.
//!
//! A card that is lost stays on the roll, so that the others keep their positions. The agent keeps it in the spool,
//! where it outlives the agent, and where shepherds read it.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::card::{Address, Card, FALLEN_OFF, Instance, Survey, describe_xid};
use crate::model::{Device, GPU, GpuRuntime, GresSpec, Likeness, Name, NodeSpec, codec, deal_cards, likeness};

const FILE: &str = "gpus";
/// Far above any real node, against a mistyped count.
const MOST_GPUS: u64 = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roll {
    /// NVIDIA's in the order of the PCI bus, and then AMD's.
    pub(super) entries: Vec<Entry>,
    /// Cards that the driver counts, and of which nothing more is known.
    pub(super) nameless: usize,
    /// The keys of the units that have worked, as they are offered. One that is gone leaves a gap for the next new one.
    #[serde(default)]
    pub(super) order: Vec<Option<Name>>,
    /// The key of the unit that each position means. A job knows only positions, so they must not shift under it.
    #[serde(default)]
    pub(super) seats: Vec<Option<Name>>,
    /// The line that `seats` were dealt for: the type of each position that has no file.
    #[serde(default)]
    pub(super) line: Vec<Option<Name>>,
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
        self.update_order();
    }

    fn update_order(&mut self) {
        let units = self.entries.iter().flat_map(Entry::units);
        let keys: Vec<_> = units.filter_map(|unit| unit.lasting_key().cloned()).collect();
        self.order.iter_mut().for_each(|place| drop(place.take_if(|key| !keys.contains(key))));
        for key in keys.into_iter().map(Some) {
            match self.order.iter().position(Option::is_none) {
                _ if self.order.contains(&key) => {}
                Some(gap) => self.order[gap] = key,
                None => self.order.push(key),
            }
        }
    }

    /// Notes what each position means. It keeps that while the line fits, and in any case while its key is `held`.
    pub fn seat(&mut self, node: &NodeSpec, held: &[Name]) {
        let line: Vec<_> = positions(node).map(|(kind, device)| is_bare(device).then(|| kind.into())).collect();
        let located = self.locate(node);
        let is_misfit = |(kind, unit): (&Option<Name>, &Option<Unit>)| {
            kind.as_ref().zip(*unit).is_some_and(|(kind, unit)| likeness(kind, &unit.model()) == Likeness::OtherModel)
        };
        let stands = line == self.line && !line.iter().zip(&located).any(is_misfit);
        let is_kept = |at: usize, key: &Name| {
            held.contains(key) || stands && located.get(at).copied().flatten().is_some_and(|it| it.key() == Some(key))
        };
        let kept = self.seats.iter().enumerate().map(|(at, seat)| seat.clone().filter(|key| is_kept(at, key)));
        let mut kept: Vec<_> = kept.collect();
        kept.resize(kept.len().max(line.len()), None);
        (self.seats, self.line) = (kept.clone(), line);
        for (seat, unit) in kept.iter_mut().zip(self.locate(node)).filter(|(seat, _)| seat.is_none()) {
            *seat = unit
                .and_then(|unit| unit.lasting_key().cloned())
                .filter(|key| self.seat_of(key).is_none() || !held.contains(key));
        }
        self.seats = kept;
    }

    fn seat_of(&self, key: &Name) -> Option<usize> {
        self.seats.iter().position(|seat| seat.as_ref() == Some(key))
    }

    /// The other position under which a job holds the unit that files now put at `position`.
    pub(super) fn held_elsewhere(&self, position: usize, unit: Unit) -> Option<usize> {
        let key = unit.key()?;
        self.seat_of(key).filter(|_| self.seats.get(position).is_none_or(|own| own.as_ref() != Some(key)))
    }

    /// Whether a runtime could take the number of a position that has no card for some other position's card.
    pub(super) fn has_number(&self, position: usize) -> bool {
        position < self.entries.len() || self.entries.iter().any(|entry| entry.card.instances.is_some())
    }

    pub fn forgive(&mut self) {
        self.entries.iter_mut().for_each(|entry| (entry.xid, entry.forgiven) = (None, entry.uncorrected));
    }

    /// Those of one maker. Cards that have never worked come last, so a line that counts fewer passes over them.
    fn units(&self, prefers_amd: bool) -> Vec<Unit<'_>> {
        let has = |nvidia| self.entries.iter().any(|entry| entry.card.is_nvidia() == nvidia);
        let is_nvidia = if prefers_amd { !has(false) } else { has(true) || self.nameless > 0 };
        let entries = self.entries.iter().filter(|entry| entry.card.is_nvidia() == is_nvidia);
        let mut units: Vec<_> = entries.flat_map(Entry::units).collect();
        units.sort_by_cached_key(|unit| {
            self.order.iter().position(|key| key.as_ref() == unit.key()).unwrap_or(usize::MAX)
        });
        let nameless =
            std::iter::repeat_n(Unit { entry: None, instance: None }, self.nameless * usize::from(is_nvidia));
        units.into_iter().chain(nameless).collect()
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

    /// What each of the node's GPUs is. Those without files have their seats, or get the cards that are left.
    pub fn locate(&self, node: &NodeSpec) -> Vec<Option<Unit<'_>>> {
        let wanted: Vec<_> = positions(node).collect();
        let named = wanted.iter().map(|(_, device)| self.entries.iter().find_map(|entry| entry.unit_of((*device)?)));
        let mut located: Vec<_> = named.collect();
        let mut free = self.units(prefers_amd(node));
        free.retain(|unit| !located.contains(&Some(*unit)));
        let mut bare = Vec::new();
        for at in (0..wanted.len()).filter(|&at| is_bare(wanted[at].1)) {
            match self.seats.get(at).and_then(Option::as_ref) {
                Some(key) => located[at] = free.extract_if(.., |unit| unit.key() == Some(key)).next(),
                None => bare.push(at),
            }
        }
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

    /// A card that has never worked is no job's, so it keeps no place from one that does.
    fn lasting_key(&self) -> Option<&Name> {
        self.key().filter(|_| self.entry.is_some_and(|entry| entry.has_worked))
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

pub(super) fn is_bare(device: Option<&Device>) -> bool {
    device.is_none_or(|device| device.files.is_empty())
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
    use super::*;
    use crate::node::gpus::card::Sighting;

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

    pub fn divided(bus: u32, instances: u32) -> Card {
        let instance =
            |at| Instance { uuid: format!("MIG-{at}").into(), profile: "1g.5gb".into(), ..Instance::default() };
        Card { instances: Some((0..instances).map(instance).collect()), ..card("A100", bus) }
    }

    /// The last character of each position's key, while a job holds the cards of `held`.
    fn seated(roll: &mut Roll, gres: &str, held: &[u32]) -> String {
        let loaded = crate::config::from_text(&format!("GresTypes=gpu\nNodeName=g Gres={gres}"), "").unwrap();
        let node = &loaded.config.nodes[0];
        roll.seat(node, &Vec::from_iter(held.iter().map(|&bus| card("", bus).file)));
        roll.locate(node).iter().map(|unit| unit.and_then(|unit| unit.key()?.chars().last()).unwrap_or('-')).collect()
    }

    #[test]
    fn a_card_that_answers_late_moves_no_other() {
        let (mut roll, mut first) = (Roll::default(), survey((0..3).map(|bus| card("T4", bus))));
        first.cards[0].is_lost = true;
        roll.update(&first);
        let offered = roll.offer(false);
        assert_eq!(seated(&mut roll, "gpu:3", &[]), "120");
        roll.update(&survey((0..3).map(|bus| card("T4", bus))));
        assert_eq!((seated(&mut roll, "gpu:3", &[]), roll.offer(false)), ("120".into(), offered));
    }

    #[test]
    fn dividing_a_card_moves_no_other() {
        let mut roll = roll([card("A100", 4), card("A100", 5)]);
        assert_eq!(seated(&mut roll, "gpu:2", &[]), "45");
        for (first, expected) in [(divided(4, 0), "-5"), (divided(4, 2), "05"), (card("A100", 4), "45")] {
            roll.update(&survey([first, card("A100", 5)]));
            assert_eq!(seated(&mut roll, "gpu:2", &[]), expected);
            let second = roll.offer(false).into_iter().flat_map(|pool| pool.devices).nth(1);
            assert!(second.is_none_or(|device| device.files == [card("", 5).file]));
        }
    }

    #[test]
    fn a_new_line_is_dealt_anew_but_for_the_cards_that_jobs_hold() {
        let mut roll = roll([card("L4", 0), card("T4", 1)]);
        assert_eq!(seated(&mut roll, "gpu:2", &[]), "01");
        assert_eq!(seated(&mut roll, "gpu:t4:1,gpu:l4:1", &[1]), "01");
        assert_eq!(seated(&mut roll, "gpu:t4:1,gpu:l4:1", &[]), "10");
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
