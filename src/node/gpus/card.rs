//! What a driver says of its cards.

use serde::{Deserialize, Serialize};

use crate::model::{IndexSet, Name};

/// Followed by the card's minor number.
pub const NVIDIA_FILE: &str = "/dev/nvidia";

/// A card's place on the PCI bus: domain, bus and device.
pub type Address = (u32, u32, u32);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub address: Address,
    pub file: Name,
    pub model: String,
    pub uuid: Option<Name>,
    pub cores: IndexSet,
    /// The far end of each active NVLink.
    pub peers: Vec<Address>,
    /// `Some` while MIG is on, even with no instance.
    pub instances: Option<Vec<Instance>>,
}

impl Card {
    pub fn is_nvidia(&self) -> bool {
        self.file.starts_with(NVIDIA_FILE)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub uuid: Name,
    /// Such as `1g.5gb`.
    pub profile: String,
    /// The files that admit to its GPU instance and its compute instance.
    pub capabilities: Vec<Name>,
}

/// One look at all the cards.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    pub cards: Vec<Sighting>,
    /// How many cards NVIDIA's driver counts, those that do not answer included.
    pub counted: usize,
    /// Why the driver cannot be asked, though it has cards.
    pub failure: Option<String>,
    pub readings: Vec<Reading>,
    /// Since the look before. Zero for a reader's first.
    pub span_ms: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sighting {
    pub card: Card,
    pub is_lost: bool,
    /// The first that it has reported since the look before.
    pub fatal_xid: Option<u64>,
    /// Memory errors since the driver was loaded or the card reset.
    pub uncorrected: Option<u64>,
}

/// Of a card or a MIG instance. Whatever could not be read is `None`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    /// An instance's UUID, or a card's file.
    pub key: Name,
    /// For how much of the time since the look before kernels ran, from 0 to 1.
    pub busy: Option<f64>,
    /// Its video engines work, which `busy` does not count.
    pub is_coding: bool,
    /// In use, and in all.
    pub memory_mb: Option<(u64, u64)>,
    /// Since the look before.
    pub millijoules: Option<u64>,
    /// Those that have it open, or have worked on it since the look before.
    pub processes: Option<Vec<GpuProcess>>,
    /// The agent adds this: why the card is out of service, if it is at fault itself.
    pub damage: Option<Name>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GpuProcess {
    pub pid: i32,
    pub memory_mb: Option<u64>,
    /// Its part in `Reading::busy`, in percent of the time.
    pub weight: u64,
    /// The agent adds this: it is known to be some job's.
    pub is_of_a_job: bool,
    /// It is not listed as computing: it draws, as a display server does, or has ended.
    #[serde(default)]
    pub is_unlisted: bool,
}

/// The fatal ones, after which a card needs a reset. Other Xids come of a program's own faults, or only inform.
pub fn describe_xid(xid: u64) -> Option<&'static str> {
    Some(match xid {
        48 => "a double-bit memory error",
        62 => "its microcontroller has halted",
        64 => "a failing row of memory could not be replaced",
        74 => "an NVLink error",
        FALLEN_OFF => "it has fallen off the bus",
        95 => "a memory error that was not contained",
        119 | 120 => "its system processor has failed",
        140 => "a memory error that was not recovered from",
        143 => "it could not be initialised",
        _ => return None,
    })
}

pub const FALLEN_OFF: u64 = 79;

/// `0000:c1:00.0`.
pub fn parse_address(text: &str) -> Option<Address> {
    let mut parts = text.split([':', '.']).map(|part| u32::from_str_radix(part, 16).ok());
    Some((parts.next()??, parts.next()??, parts.next()??))
}
