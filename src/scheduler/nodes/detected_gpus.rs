//! Matching the GPUs that an agent has found with those of its node's line.

use crate::model::{GPU, GresSpec, Name, NodeSpec, deal_cards};

/// Gives the GPUs of a node's line the devices that were found, each type those of its model. A line with no GPUs takes them all.
pub fn adopt_gpus(spec: &mut NodeSpec, found: &[GresSpec]) {
    let devices =
        found.iter().flat_map(|pool| pool.devices.iter().map(|device| (pool.kind.as_deref().unwrap_or(""), device)));
    let (models, devices): (Vec<_>, Vec<_>) = devices.unzip();
    if spec.gres.iter().all(|pool| pool.name != GPU) {
        let mut kinds: Vec<_> = found.iter().map(|pool| &pool.kind).collect();
        kinds.sort_by_key(|kind| found.iter().position(|pool| pool.kind == **kind));
        kinds.dedup();
        let count = |kind: &Option<Name>| {
            found.iter().filter(|pool| pool.kind == *kind).map(|pool| pool.devices.len() as u64).sum()
        };
        let pool = |kind: &Option<Name>| GresSpec {
            name: GPU.into(),
            kind: kind.clone(),
            count: count(kind),
            ..GresSpec::default()
        };
        spec.gres.splice(0..0, kinds.into_iter().map(pool));
    }
    let is_bare = |pool: &GresSpec| pool.name == GPU && pool.devices.is_empty();
    let wanted = spec.gres.iter().filter(|pool| is_bare(pool));
    let wanted: Vec<_> = wanted.map(|pool| (pool.kind.as_deref().unwrap_or(""), pool.count as usize)).collect();
    let (hands, mut bus_order) = (deal_cards(&wanted, &models), Vec::new());
    for (pool, hand) in spec.gres.iter_mut().filter(|pool| is_bare(pool)).zip(hands) {
        if hand.len() as u64 == pool.count {
            pool.devices = hand.iter().map(|&position| devices[position].clone()).collect();
            bus_order.extend(hand);
        }
    }
    // Links were found by position on the bus, and are read by position on the line.
    let adopted = spec.gres.iter_mut().filter(|pool| pool.name == GPU).flat_map(|pool| &mut pool.devices);
    for device in adopted.filter(|device| !device.links.is_empty() && !bus_order.is_empty()) {
        device.links = bus_order.iter().map(|&position| device.links.get(position).copied().unwrap_or(0)).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Device;

    #[test]
    fn a_type_gets_the_cards_of_its_model_wherever_they_are_on_the_bus() {
        let card = |model: &str, file: &str, links: [i32; 3]| {
            let device = Device { files: vec![file.into()], links: links.into(), ..Device::default() };
            GresSpec {
                name: GPU.into(),
                kind: Some(model.into()),
                count: 1,
                devices: vec![device],
                ..GresSpec::default()
            }
        };
        let found = [
            card("nvidia_a100", "0", [-1, 0, 4]),
            card("tesla_t4", "1", [0, -1, 0]),
            card("nvidia_a100", "2", [4, 0, -1]),
        ];
        let pool =
            |kind: &str, count| GresSpec { name: GPU.into(), kind: Some(kind.into()), count, ..GresSpec::default() };
        for line in [vec![pool("a100", 2), pool("t4", 1)], Vec::new()] {
            let mut spec = NodeSpec { gres: line, ..NodeSpec::default() };
            adopt_gpus(&mut spec, &found);
            let devices: Vec<_> = spec.gres.iter().flat_map(|pool| &pool.devices).collect();
            assert_eq!(devices.iter().map(|device| device.files[0].as_str()).collect::<Vec<_>>(), ["0", "2", "1"]);
            assert_eq!(devices[0].links, [-1, 4, 0]);
        }
    }
}
