//! NVIDIA's cards, through NVML and `/proc/driver`. Any call here may block for ever.

use std::collections::BTreeMap;
use std::path::Path;

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError, Sampling};
use nvml_wrapper::enums::device::{SampleValue, UsedGpuMemory};
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::struct_wrappers::device::{PciInfo, ProcessInfo, ProcessUtilizationSample};
use nvml_wrapper::{Device, EventSet, Nvml};

use super::card::*;
use crate::model::Name;
use crate::node::hardware::Topology;

pub const LISTED_CARDS: &str = "/proc/driver/nvidia/gpus";
const MIG_MINORS: &str = "/proc/driver/nvidia-caps/mig-minors";
/// `NVML_NVLINK_MAX_LINKS`.
const MAX_LINKS: u32 = 18;
/// Room for 4096 CPUs in an affinity mask.
const MASK_WORDS: usize = 64;
/// A program that faults in a loop must not keep the reader from the next card.
const MOST_EVENTS: usize = 256;

pub struct Driver<'n> {
    nvml: &'n Nvml,
    topology: Topology,
    /// By NVML's index.
    known: BTreeMap<u32, Known<'n>>,
    counted: u32,
}

/// What is kept of a card from one look to the next.
struct Known<'n> {
    card: Card,
    /// One set for each card, since a card that refuses to join a set takes the set with it.
    events: Option<EventSet<'n>>,
    millijoules: Option<u64>,
    /// The driver's times of the last samples that were read: of the card, and of its processes.
    seen: (u64, u64),
}

impl<'n> Driver<'n> {
    pub fn new(nvml: &'n Nvml) -> Self {
        Self { nvml, topology: Topology::find(), known: BTreeMap::new(), counted: 0 }
    }

    /// False if it may see only some of the host's cards, as in a container.
    pub fn look(&mut self, survey: &mut Survey) -> Result<bool, NvmlError> {
        let (count, mut sees_all) = (self.nvml.device_count()?, true);
        if std::mem::replace(&mut self.counted, count) != count {
            self.known.clear();
        }
        for index in 0..count {
            match self.look_at(index, survey) {
                Err(NvmlError::NoPermission) => sees_all = false,
                Err(_) | Ok(()) => survey.counted += 1,
            }
        }
        Ok(sees_all)
    }

    fn look_at(&mut self, index: u32, survey: &mut Survey) -> Result<(), NvmlError> {
        let device = self.nvml.device_by_index(index)?;
        if !self.known.contains_key(&index) {
            let events = self.nvml.create_event_set().ok();
            let events = events.and_then(|set| device.register_events(EventTypes::CRITICAL_XID_ERROR, set).ok());
            let card = describe(&device, &self.topology)?;
            self.known.insert(index, Known { card, events, millijoules: None, seen: (0, 0) });
        }
        let Some(known) = self.known.get_mut(&index) else { return Ok(()) };
        if let Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) = device.utilization_rates() {
            return Err(error);
        }
        match instances(&device) {
            Some(instances) => {
                known.note_instances(&instances);
                let uuids = known.card.instances.iter().flatten().map(|instance| instance.uuid.clone());
                survey.readings.extend(uuids.zip(&instances).map(|(uuid, (_, instance))| read_memory(uuid, instance)));
            }
            None => {
                known.card.instances = None;
                survey.readings.push(known.read(&device));
            }
        }
        let uncorrected = device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile).ok();
        survey.cards.push(Sighting {
            card: known.card.clone(),
            is_lost: false,
            fatal_xid: known.fatal_xid(),
            uncorrected,
        });
        Ok(())
    }
}

impl Known<'_> {
    fn read(&mut self, device: &Device) -> Reading {
        let mut reading = read_memory(self.card.file.clone(), device);
        let counter = device.total_energy_consumption().ok();
        let before = std::mem::replace(&mut self.millijoules, counter);
        reading.millijoules = counter.zip(before).and_then(|(now, before)| now.checked_sub(before));
        reading.busy = self.busy(device);
        let samples = device.process_utilization_stats(self.seen.1).unwrap_or_default();
        self.seen.1 = samples.iter().map(|sample| sample.timestamp).fold(self.seen.1, u64::max);
        let engines = [device.encoder_utilization(), device.decoder_utilization()];
        reading.is_coding = engines.into_iter().flatten().any(|engine| engine.utilization > 0);
        weigh(&mut reading, &samples);
        reading
    }

    /// The driver keeps some seconds of samples, so a short burst between two looks is not missed.
    fn busy(&mut self, device: &Device) -> Option<f64> {
        let samples = device.samples(Sampling::GpuUtilization, self.seen.0).unwrap_or_default();
        let fresh = samples.iter().filter(|sample| sample.timestamp > self.seen.0);
        let percents = fresh.filter_map(|sample| if let SampleValue::U32(it) = sample.value { Some(it) } else { None });
        let mut percents: Vec<u32> = percents.collect();
        self.seen.0 = samples.iter().map(|sample| sample.timestamp).fold(self.seen.0, u64::max);
        if percents.is_empty() {
            percents.push(device.utilization_rates().ok()?.gpu);
        }
        Some(percents.iter().map(|&percent| f64::from(percent.min(100))).sum::<f64>() / 100.0 / percents.len() as f64)
    }

    fn fatal_xid(&self) -> Option<u64> {
        let events = std::iter::from_fn(|| self.events.as_ref()?.wait(0).ok()).take(MOST_EVENTS);
        let xids =
            events.filter_map(|event| if let XidError::Value(xid) = event.event_data? { Some(xid) } else { None });
        xids.filter(|&xid| describe_xid(xid).is_some()).reduce(|first, _| first)
    }

    fn note_instances(&mut self, found: &[(Name, Device)]) {
        let uuids = || found.iter().map(|(uuid, _)| uuid);
        if self.card.instances.as_ref().is_some_and(|known| known.iter().map(|it| &it.uuid).eq(uuids())) {
            return;
        }
        let minors = std::fs::read_to_string(MIG_MINORS).unwrap_or_default();
        let describe = |(uuid, device): &(Name, Device)| Instance {
            uuid: uuid.clone(),
            profile: device.name().unwrap_or_default().rsplit(' ').next().unwrap_or_default().into(),
            capabilities: instance_ids(device).map_or(Vec::new(), |ids| capabilities(&minors, &self.card.file, ids)),
        };
        self.card.instances = Some(found.iter().map(describe).collect());
    }
}

fn describe(device: &Device, topology: &Topology) -> Result<Card, NvmlError> {
    let address = |pci: PciInfo| (pci.domain, pci.bus, pci.device);
    let links = (0..MAX_LINKS).map(|link| device.link_wrapper_for(link));
    let active = links.filter(|link| link.is_active().unwrap_or(false));
    let (mask, bits) = (device.cpu_affinity(MASK_WORDS).unwrap_or_default(), std::ffi::c_ulong::BITS);
    let is_near = |cpu: u32| mask.get((cpu / bits) as usize).is_some_and(|word| word >> (cpu % bits) & 1 == 1);
    Ok(Card {
        address: address(device.pci_info()?),
        file: format!("{NVIDIA_FILE}{}", device.minor_number()?).into(),
        model: device.name()?,
        uuid: device.uuid().ok().map(Name::from),
        cores: topology.cores_with(is_near).collect(),
        peers: active.filter_map(|link| link.remote_pci_info().ok()).map(address).collect(),
        instances: None,
    })
}

/// `None` unless MIG is on.
fn instances<'n>(device: &Device<'n>) -> Option<Vec<(Name, Device<'n>)>> {
    device.mig_mode().ok().filter(|mode| mode.current == 1)?;
    let instances = (0..device.mig_device_count().unwrap_or(0)).filter_map(|at| device.mig_device_by_index(at).ok());
    Some(instances.filter_map(|instance| Some((instance.uuid().ok()?.into(), instance))).collect())
}

/// Those of its GPU instance and of its compute instance, for which the wrapper has no call.
fn instance_ids(instance: &Device) -> Result<(u32, u32), NvmlError> {
    let library = instance.nvml().lib();
    let of_gpu = nvml_sym(library.nvmlDeviceGetGpuInstanceId.as_ref())?;
    let of_compute = nvml_sym(library.nvmlDeviceGetComputeInstanceId.as_ref())?;
    let (mut gpu, mut compute) = (0, 0);
    // SAFETY: the handle is NVML's own and is not kept, and each call writes one `unsigned int`.
    unsafe {
        nvml_try(of_gpu(instance.handle(), &mut gpu))?;
        nvml_try(of_compute(instance.handle(), &mut compute))?;
    }
    Ok((gpu, compute))
}

/// `minors` has lines like `gpu0/gi1/ci0/access 13`, where a card goes by its own minor number.
fn capabilities(minors: &str, card_file: &str, (gpu, compute): (u32, u32)) -> Vec<Name> {
    let card = card_file.trim_start_matches(NVIDIA_FILE);
    let file = |name: String| {
        let minor = minors.lines().find_map(|line| line.strip_prefix(&name))?;
        Some(format!("/dev/nvidia-caps/nvidia-cap{}", minor.trim()).into())
    };
    let names = [format!("gpu{card}/gi{gpu}/access "), format!("gpu{card}/gi{gpu}/ci{compute}/access ")];
    names.into_iter().filter_map(file).collect()
}

/// All that NVML tells of a MIG instance.
fn read_memory(key: Name, device: &Device) -> Reading {
    let process = |info: ProcessInfo| GpuProcess {
        pid: info.pid as i32,
        memory_mb: if let UsedGpuMemory::Used(bytes) = info.used_gpu_memory { Some(bytes >> 20) } else { None },
        ..GpuProcess::default()
    };
    let with_graphics = |computing: Vec<ProcessInfo>| {
        let mut drawing = device.running_graphics_processes().unwrap_or_default();
        drawing.retain(|info| computing.iter().all(|other| other.pid != info.pid));
        let drawing = drawing.into_iter().map(|info| GpuProcess { is_unlisted: true, ..process(info) });
        computing.into_iter().map(process).chain(drawing).collect()
    };
    Reading {
        key,
        memory_mb: device.memory_info().ok().map(|memory| (memory.used >> 20, memory.total >> 20)),
        processes: device.running_compute_processes().ok().map(with_graphics),
        ..Reading::default()
    }
}

/// Gives each process its part in the work, and adds those that have worked and are on no list.
fn weigh(reading: &mut Reading, samples: &[ProcessUtilizationSample]) {
    reading.is_coding |= samples.iter().any(|sample| sample.enc_util > 0 || sample.dec_util > 0);
    let Some(processes) = &mut reading.processes else { return };
    let mut percents = BTreeMap::<i32, Vec<u64>>::new();
    samples.iter().for_each(|sample| percents.entry(sample.pid as i32).or_default().push(sample.sm_util.into()));
    // A process has no sample for a period in which it did nothing.
    let periods = percents.values().map(Vec::len).fold(1, usize::max) as u64;
    for (pid, percents) in percents {
        let weight = percents.iter().sum::<u64>().div_ceil(periods);
        match processes.iter_mut().find(|process| process.pid == pid) {
            Some(process) => process.weight = weight,
            None if weight > 0 => {
                processes.push(GpuProcess { pid, weight, is_unlisted: true, ..GpuProcess::default() })
            }
            None => {}
        }
    }
}

/// The cards that the kernel's driver has taken, whether they work or not. It also lists those that it was told to leave.
pub fn listed_cards(directory: &Path) -> Vec<Card> {
    let card = |entry: std::fs::DirEntry| {
        let text = std::fs::read_to_string(entry.path().join("information")).ok()?;
        let value = |key: &str| text.lines().find_map(|line| Some(line.strip_prefix(key)?.trim()));
        value("GPU Excluded:").or(value("Blacklisted:")).is_none_or(|word| word != "Yes").then_some(())?;
        Some(Card {
            address: parse_address(entry.file_name().to_str()?)?,
            file: format!("{NVIDIA_FILE}{}", value("Device Minor:")?.parse::<u32>().ok()?).into(),
            model: value("Model:").filter(|model| *model != "Unknown").unwrap_or_default().into(),
            uuid: value("GPU UUID:").filter(|uuid| !uuid.contains('?')).map(Name::from),
            ..Card::default()
        })
    };
    std::fs::read_dir(directory).into_iter().flatten().flatten().filter_map(card).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excluded_card_is_not_listed() {
        let cards = tempfile::tempdir().unwrap();
        for (address, minor, excluded) in [("0000:c1:00.0", 0, "No"), ("0000:01:00.0", 2, "Yes")] {
            std::fs::create_dir(cards.path().join(address)).unwrap();
            let text =
                format!("Model: \t\t T4\nGPU UUID: \t GPU-???\nDevice Minor: \t {minor}\nGPU Excluded:\t {excluded}\n");
            std::fs::write(cards.path().join(address).join("information"), text).unwrap();
        }
        let expected =
            Card { address: (0, 0xc1, 0), file: "/dev/nvidia0".into(), model: "T4".into(), ..Card::default() };
        assert_eq!(listed_cards(cards.path()), [expected]);
    }

    #[test]
    fn an_instance_has_the_capabilities_of_its_own_card() {
        let minors = "gpu0/gi1/access 12\ngpu1/gi1/access 147\ngpu1/gi1/ci0/access 148\ngpu1/gi11/access 237\n";
        let files = capabilities(minors, "/dev/nvidia1", (1, 0));
        assert_eq!(files, ["/dev/nvidia-caps/nvidia-cap147", "/dev/nvidia-caps/nvidia-cap148"]);
    }

    #[test]
    fn the_work_of_every_process_counts_whether_it_is_listed_or_not() {
        let sample = |(pid, sm_util, enc_util)| ProcessUtilizationSample {
            pid,
            timestamp: 0,
            sm_util,
            mem_util: 0,
            enc_util,
            dec_util: 0,
        };
        let listed = GpuProcess { pid: 1, ..GpuProcess::default() };
        let mut reading = Reading { processes: Some(vec![listed]), ..Reading::default() };
        weigh(&mut reading, &[(1, 20, 0), (1, 40, 0), (2, 50, 0), (3, 0, 9)].map(sample));
        let found = Vec::from_iter(reading.processes.iter().flatten().map(|it| (it.pid, it.weight, it.is_unlisted)));
        assert_eq!((found, reading.is_coding), (vec![(1, 30, false), (2, 25, true)], true));
    }
}
