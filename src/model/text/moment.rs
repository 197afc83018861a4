//! Dates and times of day, in the local time zone.

use std::sync::LazyLock;

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
use jiff::tz::TimeZone;

use super::duration::{DAY, HOUR, MINUTE};
use super::{TextError, digits, split_number};
use crate::model::{Seconds, Timestamp};

static LOCAL: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);
static STYLE: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("SLURM_TIME_FORMAT").ok());

const NAMED_HOURS: [(&str, i8); 5] = [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];
const UNITS: [(&str, Seconds); 5] =
    [("seconds", 1), ("minutes", MINUTE), ("hours", HOUR), ("days", DAY), ("weeks", 7 * DAY)];

/// Which way a missing day or year is filled in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tense {
    Future,
    Past,
}

/// A bare time of day, or a date without a year, is its next occurrence.
pub fn parse(text: &str, now: Timestamp) -> Result<Timestamp, TextError> {
    parse_in(&LOCAL, text, now, Tense::Future)
}

/// A bare time of day is today's, and a date without a year is its last occurrence.
pub fn parse_past(text: &str, now: Timestamp) -> Result<Timestamp, TextError> {
    parse_in(&LOCAL, text, now, Tense::Past)
}

pub(super) fn parse_in(zone: &TimeZone, text: &str, now: Timestamp, tense: Tense) -> Result<Timestamp, TextError> {
    let lower = text.trim().to_ascii_lowercase();
    let moment = if let Some(offset) = lower.strip_prefix("now") {
        read_offset(offset.trim_start()).map(|seconds| now + seconds)
    } else if let Some(seconds) = lower.strip_prefix("uts") {
        digits(seconds).map(Timestamp)
    } else {
        civil(zone, now)
            .and_then(|now| read_civil(&lower, now, tense))
            .and_then(|civil| zone.to_timestamp(civil).ok())
            .map(|moment| Timestamp(moment.as_second()))
    };
    let fix = "write YYYY-MM-DD[THH:MM[:SS]], HH:MM[:SS], tomorrow, or an offset such as now+2hours";
    moment.filter(|&moment| civil(zone, moment).is_some()).ok_or_else(|| TextError::new(text, "a date or time", fix))
}

fn read_offset(text: &str) -> Option<Seconds> {
    let (sign, amount) = match text.split_at_checked(1) {
        Some(("+", amount)) => (1, amount),
        Some(("-", amount)) => (-1, amount),
        _ => return text.is_empty().then_some(0),
    };
    let (count, unit) = split_number(amount.trim_start());
    let (_, seconds) = UNITS.iter().find(|(name, _)| name.starts_with(unit.trim_start()))?;
    Some(sign * Seconds::from(digits::<u32>(count)?) * seconds)
}

fn read_civil(text: &str, now: DateTime, tense: Tense) -> Option<DateTime> {
    if let Some(time) = read_time(text) {
        let is_over = tense == Tense::Future && time <= now.time();
        return Some(if is_over { now.date().tomorrow().ok()? } else { now.date() }.to_datetime(time));
    }
    // No date is longer than ten characters, nor is any time with its suffix longer than eleven.
    (1..=text.len().min(11)).rev().filter_map(|at| text.split_at_checked(at)).find_map(|(head, tail)| {
        let date = |text| read_date(text, now.date(), tense);
        if tail.is_empty() {
            return Some(date(head)?.to_datetime(Time::midnight()));
        }
        let tail = tail.strip_prefix(['t', '-', ' '])?.trim_start();
        let (date, time) = date(head).zip(read_time(tail)).or_else(|| date(tail).zip(read_time(head)))?;
        Some(date.to_datetime(time))
    })
}

fn read_time(text: &str) -> Option<Time> {
    if let Some(&(_, hour)) = NAMED_HOURS.iter().find(|(name, _)| *name == text) {
        return Time::new(hour, 0, 0, 0).ok();
    }
    let half = [("am", 0), ("pm", 12)].iter().find_map(|&(suffix, hours)| Some((text.strip_suffix(suffix)?, hours)));
    let clock = half.map_or(text, |(clock, _)| clock.trim_end());
    let parts: Vec<i8> = clock.splitn(3, ':').map(digits).collect::<Option<_>>()?;
    let hour = match half {
        Some((_, hours)) if parts[0] <= 12 => parts[0] % 12 + hours,
        None if parts.len() > 1 => parts[0],
        _ => return None,
    };
    Time::new(hour, parts.get(1).copied().unwrap_or(0), parts.get(2).copied().unwrap_or(0), 0).ok()
}

fn read_date(text: &str, today: Date, tense: Tense) -> Option<Date> {
    let parts: Vec<&str> = match text {
        "today" => return Some(today),
        "tomorrow" => return today.tomorrow().ok(),
        "yesterday" => return today.yesterday().ok(),
        _ if matches!(text.len(), 4 | 6) && digits::<u32>(text).is_some() => {
            (0..text.len()).step_by(2).map(|at| &text[at..at + 2]).collect()
        }
        _ => text.split(['-', '/', '.']).collect(),
    };
    let date = |year, month, day| Date::new(year, digits(month)?, digits(day)?).ok();
    match parts[..] {
        [year, month, day] if year.len() == 4 => date(digits(year)?, month, day),
        _ if text.contains('-') => None,
        [month, day, year] if year.len() == 2 => date(2000 + digits::<i16>(year)?, month, day),
        [month, day, year] if year.len() == 4 => date(digits(year)?, month, day),
        [month, day] => {
            let step = if tense == Tense::Future { 1 } else { -1 };
            let mut dates = (0..=8).filter_map(|years| date(today.year() + years * step, month, day));
            dates.find(|&date| if tense == Tense::Future { date >= today } else { date <= today })
        }
        _ => None,
    }
}

/// When the month after this moment's begins.
pub fn next_month(moment: Timestamp) -> Option<Timestamp> {
    let zone = TimeZone::system();
    let first = civil(&zone, moment)?.date().last_of_month().tomorrow().ok()?;
    Some(Timestamp(zone.to_timestamp(first.into()).ok()?.as_second()))
}

pub fn zone() -> &'static TimeZone {
    &LOCAL
}

/// The same time of day, so many days on. `None` beyond the calendar.
pub fn days_later(zone: &TimeZone, moment: Timestamp, days: i64) -> Option<Timestamp> {
    let later = civil(zone, moment)?.checked_add(jiff::SignedDuration::from_secs(days.checked_mul(DAY)?)).ok()?;
    Some(Timestamp(zone.to_timestamp(later).ok()?.as_second()))
}

pub fn civil(zone: &TimeZone, moment: Timestamp) -> Option<DateTime> {
    Some(zone.to_datetime(jiff::Timestamp::from_second(moment.0).ok()?))
}

/// `2026-01-02T03:04:05`, or `Unknown` beyond the calendar.
pub fn iso(moment: Timestamp) -> String {
    civil(&LOCAL, moment).map_or_else(|| "Unknown".into(), |civil| civil.to_string())
}

/// In the style that `SLURM_TIME_FORMAT` asks for: `standard`, `relative` or a `strftime` pattern.
pub fn format(moment: Timestamp, now: Timestamp) -> String {
    match STYLE.as_deref() {
        Some("relative") => strftime(moment, relative_pattern(&LOCAL, moment, now).unwrap_or("%FT%T")),
        Some(pattern) if pattern.contains('%') => strftime(moment, pattern),
        _ => iso(moment),
    }
}

/// By a `strftime` pattern. One that cannot be followed gives the standard form.
pub fn strftime(moment: Timestamp, pattern: &str) -> String {
    let styled = jiff::Timestamp::from_second(moment.0).ok().and_then(|moment| {
        let config = Config::new().custom(PosixCustom::new()).lenient(true);
        BrokenDownTime::from(&moment.to_zoned_datetime(LOCAL.clone())).to_string_with_config(&config, pattern).ok()
    });
    styled.unwrap_or_else(|| iso(moment))
}

pub(super) fn relative_pattern(zone: &TimeZone, moment: Timestamp, now: Timestamp) -> Option<&'static str> {
    let (date, today) = (civil(zone, moment)?.date(), civil(zone, now)?.date());
    Some(match date.duration_since(today).as_secs() / DAY {
        _ if date.year() != today.year() => "%-d %b %Y",
        -1 => "Ystday %H:%M",
        0 => "%H:%M:%S",
        1 => "Tomorr %H:%M",
        2..=6 => "%a %H:%M",
        _ => "%-d %b %H:%M",
    })
}
