//! How the pages write figures. Each kind has one unit, whatever its size.

use crate::model::text::duration::{DAY, HOUR, MINUTE};
use crate::model::text::{moment, size};
use crate::model::{Seconds, Timestamp};

/// `12,345`.
pub fn number(count: u64) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", number(count / 1000), count % 1000) }
}

/// `1 CPU` or `2 CPUs`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// With decimals only where they matter.
pub fn amount(value: f64) -> String {
    let decimals = match value {
        100.0.. => return number(value.round() as u64),
        1.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').into()
}

pub fn memory(megabytes: u64) -> String {
    match megabytes {
        1..6 => "under 0.01\u{a0}GiB".into(),
        _ => format!("{}\u{a0}GiB", amount(megabytes as f64 / 1024.0)),
    }
}

/// A size that `memory` writes as no more than it is, so that a job which asks for that fits.
pub fn rounded_down(megabytes: u64) -> u64 {
    match megabytes {
        102_400.. => megabytes / 1024 * 1024,
        1024.. => megabytes * 10 / 1024 * 1024 / 10,
        _ => megabytes * 100 / 1024 * 1024 / 100,
    }
}

/// A sentence of the scheduler's. If it is about memory, its `7808M` and `14.50G` are given in the pages' unit.
pub fn in_one_unit(sentence: &str) -> String {
    if !sentence.to_lowercase().contains("mem") {
        return sentence.into();
    }
    let converted = |word: &str| {
        let figure = word.trim_end_matches([',', '.', ';', ':', ')']);
        let digits = figure.strip_suffix(['M', 'G', 'T'])?;
        let unit = size::parse_mb(&format!("1{}", &figure[digits.len()..])).ok()?;
        let value: f64 = digits.parse().ok().filter(|_| digits.starts_with(|first: char| first.is_ascii_digit()))?;
        Some(memory((value * unit as f64) as u64) + &word[figure.len()..])
    };
    sentence.split(' ').map(|word| converted(word).unwrap_or_else(|| word.into())).collect::<Vec<_>>().join(" ")
}

pub fn percent(part: f64) -> String {
    format!("{:.0}%", if part.is_finite() { 100.0 * part } else { 0.0 })
}

/// `3 d 4 h` or `5 min 2 s`: the two largest units.
pub fn span(seconds: Seconds) -> String {
    let units = [(DAY, "d"), (HOUR, "h"), (MINUTE, "min"), (1, "s")];
    let first = units.iter().position(|(length, _)| seconds >= *length).unwrap_or(3);
    let (length, unit) = units[first];
    let rest = units.get(first + 1).map(|(next, unit)| (seconds % length / next, unit)).filter(|(count, _)| *count > 0);
    let rest = rest.map(|(count, unit)| format!(" {count}\u{a0}{unit}")).unwrap_or_default();
    format!("{}\u{a0}{unit}{rest}", seconds.max(0) / length)
}

/// With the date, unless it is today's, and with the year, unless it is this one.
pub fn when(at: Timestamp, now: Timestamp) -> String {
    let shares = |pattern| moment::strftime(at, pattern) == moment::strftime(now, pattern);
    let pattern = match (shares("%F"), shares("%Y")) {
        (true, _) => "today %H:%M",
        (_, true) => "%a %-d %b %H:%M",
        _ => "%-d %b %Y %H:%M",
    };
    moment::strftime(at, pattern)
}

/// `in 3 h` or `5 min ago`.
pub fn how_far(at: Timestamp, now: Timestamp) -> String {
    if at > now { format!("in {}", span(at - now)) } else { format!("{} ago", span(now - at)) }
}

/// `4 CPUs, 8 GiB, 1 GPU`.
pub fn size_of(cpus: u64, memory_mb: u64, gpus: f64) -> String {
    let gpus = (gpus > 0.0).then(|| format!("{} GPU{}", amount(gpus), if gpus == 1.0 { "" } else { "s" }));
    let parts = [Some(counted(cpus, "CPU")), (memory_mb > 0).then(|| memory(memory_mb)), gpus];
    parts.into_iter().flatten().map(|part| part.replace(' ', "\u{a0}")).collect::<Vec<_>>().join(", ")
}

/// For a list, whose rows lead to a page that has the whole text.
pub fn shortened(text: &str) -> String {
    const MOST: usize = 100;
    let cut = |characters| text.char_indices().nth(characters).map(|(at, _)| at);
    match cut(MOST) {
        // Names that a program has made often differ only at their end.
        Some(_) => {
            format!("{}…{}", &text[..cut(MOST - 30).unwrap_or(0)], &text[text.floor_char_boundary(text.len() - 29)..])
        }
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(text: String) -> String {
        text.replace('\u{a0}', " ")
    }

    #[test]
    fn memory_has_one_unit() {
        let sizes = [0, 100, 1024, 14_848, 4_096_000].map(memory).map(plain);
        assert_eq!(sizes, ["0 GiB", "0.1 GiB", "1 GiB", "14.5 GiB", "4,000 GiB"]);
        assert_eq!([7844, 110_000].map(rounded_down).map(memory).map(plain), ["7.6 GiB", "107 GiB"]);
        let sentence = plain(in_one_unit("it needs 14.50G, and 512M of 2T. Try --mem=4G on M"));
        assert_eq!(sentence, "it needs 14.5 GiB, and 0.5 GiB of 2,048 GiB. Try --mem=4G on M");
    }

    #[test]
    fn spans_have_two_units_at_most() {
        assert_eq!(
            [0, 59, 3600, 3725, 2_600_000].map(span).map(plain),
            ["0 s", "59 s", "1 h", "1 h 2 min", "30 d 2 h"]
        );
    }

    #[test]
    fn a_moment_of_another_day_has_its_date() {
        let now = Timestamp(1_781_000_000);
        assert!(when(now, now).starts_with("today"));
        assert!(when(now + 30 * DAY, now).contains(" Jul ") && when(now + 365 * DAY, now).contains(" 2027 "));
    }

    #[test]
    fn a_long_name_keeps_both_its_ends() {
        let short = shortened(&format!("start{}end", "é".repeat(500)));
        assert!(short.starts_with("starté") && short.ends_with("éend") && short.chars().count() <= 100);
    }
}
