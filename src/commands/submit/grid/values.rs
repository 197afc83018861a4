//! Values as Torque, PBS and Grid Engine write them. An error is the fix.

use jiff::civil::DateTime;

use crate::model::text::{TextError, digits, duration};

pub fn yes(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "y" | "yes" | "true" | "1" | "" => Ok(true),
        "n" | "no" | "false" | "0" => Ok(false),
        _ => Err("write y or n".into()),
    }
}

pub fn count(text: &str) -> Result<u32, String> {
    digits(text).ok_or_else(|| TextError::new(text, "a count", "write a whole number").into())
}

/// `[[[DAYS:]HOURS:]MINUTES:]SECONDS`, as `--time` takes it.
pub fn time_limit(text: &str) -> Result<String, String> {
    if text.eq_ignore_ascii_case("infinity") {
        return Ok("0".into());
    }
    let units = [1, duration::MINUTE, duration::HOUR, duration::DAY];
    let part = |(index, part): (usize, &str)| {
        let count = if part.is_empty() && !text.is_empty() { 0 } else { digits::<u32>(part)? };
        Some(i64::from(count) * units.get(index)?)
    };
    let seconds: Option<i64> = text.rsplit(':').enumerate().map(part).sum();
    Ok(duration::long(seconds.ok_or_else(|| TextError::new(text, "a length of time", "write seconds, or HH:MM:SS"))?))
}

/// A bare number is bytes. Rounded up.
pub fn megabytes(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let unit = unit.to_ascii_lowercase();
    let (prefix, word) =
        unit.strip_suffix('w').map_or((unit.trim_end_matches(['b', 'i']), 1.0), |prefix| (prefix, 8.0));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix);
    let amount = number.parse::<f64>().ok().filter(|amount| (0.0..1e15).contains(amount));
    let amount = amount.zip(power).map(|(amount, power)| amount * word * 1024f64.powi(power as i32 - 2));
    match amount {
        Some(amount) if amount >= 1.0 || (amount > 0.0 && !unit.is_empty()) => Ok(amount.ceil() as u64),
        _ => Err(TextError::new(text, "an amount of memory", "write a number and a unit, as in 4gb or 500M").into()),
    }
}

/// `[[[[CC]YY]MM]DD]hhmm[.SS]`, as `--begin` takes it. A part that is left out makes it the next such moment.
pub fn moment(text: &str, today: DateTime) -> Result<String, String> {
    let (stamp, seconds) = text.split_once('.').unwrap_or((text, "00"));
    let refuse = || String::from(TextError::new(text, "a date and time", "write [[[[CC]YY]MM]DD]hhmm[.SS]"));
    let clock_at = digits::<u64>(stamp).and(stamp.len().checked_sub(4)).ok_or_else(refuse)?;
    let (date, clock) = stamp.split_at(clock_at);
    let time = format!("{}:{}:{seconds}", &clock[..2], &clock[2..]);
    match date.len() {
        0 => Ok(time),
        2 => {
            let month = if digits(date) < Some(today.day()) { today.month() % 12 + 1 } else { today.month() };
            Ok(format!("{month:02}{date}T{time}"))
        }
        4 => Ok(format!("{date}T{time}")),
        6 | 8 => {
            let date = format!("{}{date}", if date.len() == 6 { "20" } else { "" });
            Ok(format!("{}-{}-{}T{time}", &date[..4], &date[4..6], &date[6..]))
        }
        _ => Err(refuse()),
    }
}
