//! The one process of a node that talks to the drivers.
//!
//! It is a process, and no thread of the agent, since a thread that hangs in a driver cannot be killed, and would keep
//! the agent from ever being restarted. It also leaves NVML's memory, and its crashes, out of the agent.

use std::io::{self, Read};
use std::path::Path;
use std::time::Instant;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::card::{Card, Sighting, Survey};
use super::roll::Roll;
use super::{amd, nvidia};
use crate::model::GresSpec;
use crate::protocol::frame;

/// With this, `rota agent` is the reader.
pub const READER_FLAG: &str = "read-gpus";

struct Reader<'n> {
    driver: Result<nvidia::Driver<'n>, &'n NvmlError>,
    listed: Vec<Card>,
    last_look: Option<Instant>,
}

/// Answers each byte of its input with a `Survey`.
pub fn serve_readings() -> io::Result<()> {
    nix::sys::prctl::set_name(c"rota-gpus")?;
    let (nvml, mut output) = (Nvml::init(), io::stdout().lock());
    let (mut reader, mut input) = (Reader::new(&nvml), io::stdin().lock());
    while input.read(&mut [0])? > 0 {
        frame::write(&mut output, &reader.look())?;
        io::Write::flush(&mut output)?;
    }
    Ok(())
}

/// The cards that work, for a command that describes this machine.
pub fn detect() -> Vec<GresSpec> {
    let mut survey = Reader::new(&Nvml::init()).look();
    survey.cards.retain(|sighting| !sighting.is_lost);
    survey.counted = 0;
    let mut roll = Roll::default();
    roll.update(&survey);
    roll.offer(false)
}

impl<'n> Reader<'n> {
    fn new(nvml: &'n Result<Nvml, NvmlError>) -> Self {
        let listed = nvidia::listed_cards(nvidia::LISTED_CARDS.as_ref());
        Self { driver: nvml.as_ref().map(nvidia::Driver::new), listed, last_look: None }
    }

    fn look(&mut self) -> Survey {
        let now = Instant::now();
        let span_ms = self.last_look.replace(now).map_or(0, |last| (now - last).as_millis() as u64);
        let mut survey = Survey { span_ms, ..Survey::default() };
        let present = || self.listed.iter().filter(|card| Path::new(card.file.as_str()).exists()).cloned();
        let outcome = match &mut self.driver {
            Ok(driver) => driver.look(&mut survey).map_err(|error| error.to_string()),
            // Without the library there are no readings, and every card is taken to work.
            Err(NvmlError::LibloadingError(_)) => {
                survey.cards.extend(present().map(|card| Sighting { card, ..Sighting::default() }));
                Ok(false)
            }
            Err(error) => Err(error.to_string()),
        };
        match outcome {
            Ok(true) => {
                let is_silent = |card: &Card| survey.cards.iter().all(|seen| seen.card.file != card.file);
                let silent =
                    present().filter(is_silent).map(|card| Sighting { card, is_lost: true, ..Sighting::default() });
                let silent: Vec<_> = silent.collect();
                survey.cards.extend(silent);
            }
            Err(failure) if self.driver.is_ok() || present().next().is_some() => survey.failure = Some(failure),
            Ok(false) | Err(_) => {}
        }
        if Path::new("/dev/kfd").exists() {
            amd::look("/sys/class/drm".as_ref(), &mut survey);
        }
        survey
    }
}
