//! Lengths of time: `20`, `5:00`, `6:00:00`, `2-0`, `0-8:00`, `2-00:00:00`.

use super::{TextError, digits};
use crate::model::{Seconds, TimeLimit};

pub const MINUTE: Seconds = 60;
pub const HOUR: Seconds = 60 * MINUTE;
pub const DAY: Seconds = 24 * HOUR;

/// A hundred years, which leaves room to round up within a `TimeLimit`.
const LONGEST: Seconds = 36_500 * DAY;

pub fn is_unlimited(text: &str) -> bool {
    ["unlimited", "infinite", "-1"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Rounded up to whole minutes. Zero is no limit.
pub fn parse_limit(text: &str) -> Result<TimeLimit, TextError> {
    match if is_unlimited(text) { 0 } else { parse_seconds(text)? } {
        0 => Ok(TimeLimit::Unlimited),
        seconds => Ok(TimeLimit::of(round_up(seconds))),
    }
}

/// To whole minutes.
pub fn round_up(seconds: Seconds) -> Seconds {
    seconds.saturating_add(MINUTE - 1) / MINUTE * MINUTE
}

/// A bare number is minutes.
pub fn parse_seconds(text: &str) -> Result<Seconds, TextError> {
    let refuse = |fix| TextError::new(text, "a length of time", fix);
    match read(text) {
        Some(seconds) if seconds <= LONGEST => Ok(seconds),
        Some(_) => Err(refuse("it is over a hundred years")),
        None => Err(refuse("write minutes, minutes:seconds, hours:minutes:seconds or days-hours[:minutes[:seconds]]")),
    }
}

fn read(text: &str) -> Option<Seconds> {
    let number = |text| digits::<u32>(text).map(Seconds::from);
    let (days, clock) = match text.split_once('-') {
        Some((days, "")) => return Some(number(days)? * DAY),
        Some((days, clock)) => (Some(number(days)?), clock),
        None => (None, text),
    };
    let parts: Vec<Seconds> = clock.splitn(3, ':').map(number).collect::<Option<_>>()?;
    let units: &[Seconds] = if days.is_some() || parts.len() == 3 { &[HOUR, MINUTE, 1] } else { &[MINUTE, 1] };
    Some(days.unwrap_or(0) * DAY + parts.iter().zip(units).map(|(part, unit)| part * unit).sum::<Seconds>())
}

/// As `squeue` prints: `5:00`, `1:02:00`, `1-00:00:00`.
pub fn short(seconds: Seconds) -> String {
    let mut text = String::new();
    push_short(&mut text, seconds);
    text
}

/// As `scontrol` and `sacct` print: `00:05:00`, `1-00:00:00`.
pub fn long(seconds: Seconds) -> String {
    let mut text = String::new();
    push_long(&mut text, seconds);
    text
}

/// `short` for long listings, in which `format!` would take most of the time.
pub fn push_short(text: &mut String, seconds: Seconds) {
    match split(seconds) {
        (0, 0, minutes, seconds) => push_parts(text, minutes, &[(':', seconds)]),
        (0, hours, minutes, seconds) => push_parts(text, hours, &[(':', minutes), (':', seconds)]),
        _ => push_long(text, seconds),
    }
}

pub fn push_long(text: &mut String, seconds: Seconds) {
    match split(seconds) {
        (0, hours, minutes, seconds) => {
            text.extend((hours < 10).then_some('0'));
            push_parts(text, hours, &[(':', minutes), (':', seconds)]);
        }
        (days, hours, minutes, seconds) => push_parts(text, days, &[('-', hours), (':', minutes), (':', seconds)]),
    }
}

/// Each of the `rest` is a separator and two digits.
fn push_parts(text: &mut String, first: Seconds, rest: &[(char, Seconds)]) {
    text.push_str(itoa::Buffer::new().format(first));
    for &(separator, number) in rest {
        text.extend([separator, char::from(b'0' + number as u8 / 10), char::from(b'0' + number as u8 % 10)]);
    }
}

fn split(seconds: Seconds) -> (Seconds, Seconds, Seconds, Seconds) {
    let seconds = seconds.max(0);
    (seconds / DAY, seconds % DAY / HOUR, seconds % HOUR / MINUTE, seconds % MINUTE)
}
