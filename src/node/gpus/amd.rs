//! AMD's cards, as the kernel's driver shows them in sysfs.

use std::path::{Path, PathBuf};

use super::card::{Card, Reading, Sighting, Survey, parse_address};

const VENDOR: &str = "0x1002";

/// Adds the cards under `drm`, in the order of their render nodes, which is also ROCm's.
pub fn look(drm: &Path, survey: &mut Survey) {
    let mut nodes: Vec<_> = entries(drm).filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect();
    nodes.sort();
    for node in nodes.iter().filter(|node| node.starts_with("renderD")) {
        let device = drm.join(node).join("device");
        if text(&device.join("vendor")).as_deref() != Some(VENDOR) {
            continue;
        }
        let address = device.canonicalize().ok().and_then(|path| parse_address(path.file_name()?.to_str()?));
        let (file, model) = (format!("/dev/dri/{node}").into(), text(&device.join("product_name")).unwrap_or_default());
        let card = Card { address: address.unwrap_or_default(), file, model, ..Card::default() };
        let megabytes = |file| number(&device.join(file)).map(|bytes| bytes >> 20);
        let power =
            |monitor: PathBuf| ["power1_average", "power1_input"].iter().find_map(|it| number(&monitor.join(it)));
        let microwatts = entries(&device.join("hwmon")).find_map(power);
        survey.readings.push(Reading {
            key: card.file.clone(),
            busy: number(&device.join("gpu_busy_percent")).map(|percent| percent as f64 / 100.0),
            memory_mb: megabytes("mem_info_vram_used").zip(megabytes("mem_info_vram_total")),
            millijoules: microwatts.map(|microwatts| microwatts.saturating_mul(survey.span_ms) / 1_000_000),
            ..Reading::default()
        });
        survey.cards.push(Sighting { card, ..Sighting::default() });
    }
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn text(path: &Path) -> Option<String> {
    std::fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

fn number(path: &Path) -> Option<u64> {
    text(path)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_amds_render_nodes_are_taken_for_its_cards() {
        let drm = tempfile::tempdir().unwrap();
        for (name, vendor) in [("renderD129", VENDOR), ("card1", VENDOR), ("renderD128", "0x8086")] {
            let device = drm.path().join(name).join("device");
            std::fs::create_dir_all(device.join("hwmon/hwmon3")).unwrap();
            for (file, text) in
                [("vendor", vendor), ("gpu_busy_percent", "40"), ("hwmon/hwmon3/power1_average", "90000000")]
            {
                std::fs::write(device.join(file), format!("{text}\n")).unwrap();
            }
        }
        let mut survey = Survey { span_ms: 2000, ..Survey::default() };
        look(drm.path(), &mut survey);
        let [reading] = &survey.readings[..] else { panic!("{survey:?}") };
        assert_eq!((reading.key.as_str(), reading.busy), ("/dev/dri/renderD129", Some(0.4)));
        assert_eq!((reading.millijoules, reading.memory_mb), (Some(180_000), None));
    }
}
