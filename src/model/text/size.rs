//! Amounts of memory and disk, counted in megabytes of 2^20 bytes.

use super::{TextError, digits, split_number};

/// A bare number is megabytes. Kilobytes are rounded up.
pub fn parse_mb(text: &str) -> Result<u64, TextError> {
    let (number, unit) = split_number(text);
    let megabytes = digits::<u64>(number).zip(kilobytes_in(unit));
    match megabytes.and_then(|(count, kilobytes)| count.checked_mul(kilobytes)) {
        Some(kilobytes) => Ok(kilobytes.div_ceil(1024)),
        None => Err(TextError::new(text, "a size", fix(text))),
    }
}

fn kilobytes_in(unit: &str) -> Option<u64> {
    match unit.to_ascii_lowercase().as_str() {
        "k" | "kb" | "kib" => Some(1),
        "" | "m" | "mb" | "mib" => Some(1 << 10),
        "g" | "gb" | "gib" => Some(1 << 20),
        "t" | "tb" | "tib" => Some(1 << 30),
        _ => None,
    }
}

fn fix(text: &str) -> String {
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    match number.parse::<f64>().ok().zip(kilobytes_in(unit)) {
        Some((count, kilobytes)) if count.fract() > 0.0 => {
            format!("write a whole number, here {}M", (count * kilobytes as f64 / 1024.0).ceil())
        }
        _ => "write a whole number of megabytes, or add K, M, G or T, as in 4G".into(),
    }
}

/// In the largest unit that leaves a whole or half number: `4000M`, `1.50G`, `2T`.
pub fn format_mb(megabytes: u64) -> String {
    let mut units = ["M", "G", "T", "P"].into_iter().peekable();
    let mut count = megabytes;
    while let Some(unit) = units.next() {
        match (units.peek(), count % 1024) {
            _ if count == 0 => break,
            (Some(_), 0) => count /= 1024,
            (Some(larger), 512) if count > 1024 => return format!("{}.50{larger}", count / 1024),
            _ => return [itoa::Buffer::new().format(count), unit].concat(),
        }
    }
    "0".into()
}
