//! Signals by name or number, and the warning that `--signal` asks for.

use nix::sys::signal::Signal;

use super::{TextError, digits};
use crate::model::Warning;

/// `USR1`, `sigusr1` or `10`.
pub fn parse(text: &str) -> Result<i32, TextError> {
    let name = format!("SIG{}", text.trim().to_ascii_uppercase().trim_start_matches("SIG"));
    let named = || name.parse::<Signal>().ok().map(|signal| signal as i32);
    let numbered = digits(text.trim()).filter(|number| (1..=64).contains(number));
    numbered.or_else(named).ok_or_else(|| TextError::new(text, "a signal", "write a name such as USR1, or a number"))
}

/// `[B:]SIGNAL[@SECONDS]`.
pub fn parse_warning(text: &str) -> Result<Warning, TextError> {
    let (flags, rest) = text.split_once(':').unwrap_or(("", text));
    let (signal, seconds) = rest.split_once('@').unwrap_or((rest, "60"));
    let known_flags = flags.chars().all(|flag| "BbRr".contains(flag));
    let Some(seconds_before) = digits::<u16>(seconds).filter(|_| known_flags) else {
        return Err(TextError::new(text, "a warning", "write [B:]SIGNAL[@SECONDS], with at most 65535 seconds"));
    };
    Ok(Warning {
        signal: parse(signal)?,
        seconds_before: seconds_before.into(),
        batch_only: flags.contains(['B', 'b']),
        yields_to_reservation: flags.contains(['R', 'r']),
    })
}
