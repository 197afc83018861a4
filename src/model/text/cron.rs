//! The times of a scrontab's entry.

use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::{TextError, digits, moment};
use crate::model::Timestamp;

const WORDS: [(&str, &str); 10] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
    ("@elevenses", "0 11 * * *"),
    ("@fika", "0 15 * * *"),
    ("@teatime", "0 16 * * *"),
];
const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
/// From one 29th of February to the next, across a century's turn.
const MOST_DAYS: usize = 8 * 366;

/// Each field as a set of bits.
#[derive(Clone, Copy, Debug)]
pub struct Times {
    minutes: u64,
    hours: u64,
    days: u64,
    months: u64,
    weekdays: u64,
    /// Both kinds of day are given, and either will do.
    is_either_day: bool,
}

pub fn parse(text: &str) -> Result<Times, TextError> {
    let spelt = WORDS.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map_or(text, |(_, fields)| fields);
    let [minute, hour, day, month, weekday] = spelt.split_whitespace().collect::<Vec<_>>()[..] else {
        let fix = "write MINUTE HOUR DAY MONTH WEEKDAY, or one of @hourly, @daily, @weekly, @monthly and @yearly";
        return Err(TextError::new(text, "a schedule", fix));
    };
    let weekdays = field(weekday, "a day of the week", (0, 7), &WEEKDAYS)?;
    Ok(Times {
        minutes: field(minute, "a minute", (0, 59), &[])?,
        hours: field(hour, "an hour", (0, 23), &[])?,
        days: field(day, "a day of the month", (1, 31), &[])?,
        months: field(month, "a month", (1, 12), &MONTHS)?,
        weekdays: weekdays | weekdays >> 7,
        is_either_day: !day.starts_with('*') && !weekday.starts_with('*'),
    })
}

fn field(text: &str, what: &'static str, (least, most): (u32, u32), names: &[&str]) -> Result<u64, TextError> {
    let number = |word: &str| {
        let named = (least..).zip(names).find_map(|(number, name)| name.eq_ignore_ascii_case(word).then_some(number));
        named.or_else(|| digits(word)).filter(|number| (least..=most).contains(number))
    };
    let bits = |item: &str| {
        let (range, step) = item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)));
        let (first, last) = match range.split_once('-') {
            _ if range == "*" => (least, most),
            Some((first, last)) => (number(first)?, number(last)?),
            None => (number(range)?, if step.is_some() { most } else { number(range)? }),
        };
        let step = digits(step.unwrap_or("1")).filter(|&step: &usize| step > 0 && first <= last)?;
        Some((first..=last).step_by(step).fold(0, |all, bit| all | 1_u64 << bit))
    };
    let all = text.split(',').try_fold(0, |all, item| Some(all | bits(item)?));
    all.ok_or_else(|| {
        TextError::new(text, what, format_args!("write numbers from {least} to {most}, as in *, 1,3 or 1-5/2"))
    })
}

impl Times {
    /// `None` for a day that never comes.
    pub fn next_after(&self, after: Timestamp) -> Option<Timestamp> {
        self.next_in(moment::zone(), after)
    }

    /// A time that daylight saving skips comes an hour later, and one that it repeats comes once.
    fn next_in(&self, zone: &TimeZone, after: Timestamp) -> Option<Timestamp> {
        let has = |bits: u64, number: i8| bits >> number & 1 == 1;
        let is_its_day = |date: &Date| {
            let (day, weekday) =
                (has(self.days, date.day()), has(self.weekdays, date.weekday().to_sunday_zero_offset()));
            has(self.months, date.month()) && if self.is_either_day { day || weekday } else { day && weekday }
        };
        let now = moment::civil(zone, after)?;
        let days = std::iter::successors(Some(now.date()), |date| date.tomorrow().ok()).take(MOST_DAYS);
        let hours = days
            .filter(is_its_day)
            .flat_map(|date| (0..24).filter(|&hour| has(self.hours, hour)).map(move |hour| (date, hour)));
        let times = hours.flat_map(|(date, hour)| {
            (0..60).filter(|&minute| has(self.minutes, minute)).map(move |minute| date.at(hour, minute, 0, 0))
        });
        let moments = times.filter(|time| *time > now).filter_map(|time| zone.to_timestamp(time).ok());
        moments.map(|moment| Timestamp(moment.as_second())).find(|&moment| moment > after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(times: &str, after: &str) -> Option<String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let after = Timestamp(zone.to_timestamp(after.parse().unwrap()).unwrap().as_second());
        Some(moment::civil(&zone, parse(times).unwrap().next_in(&zone, after)?)?.to_string()[..16].into())
    }

    #[test]
    fn the_next_time_is_crons() {
        for (times, after, expected) in [
            ("* * * * *", "2027-01-01T10:00:00", "2027-01-01T10:01"),
            ("*/20 9-17 * * MON-fri", "2027-01-01T17:40:00", "2027-01-04T09:00"),
            ("30 4 29 2 *", "2027-01-01T00:00:00", "2028-02-29T04:30"),
            ("0 0 13 * 7", "2027-01-04T00:00:00", "2027-01-10T00:00"),
            ("0 0 13 * 7", "2027-01-10T00:00:00", "2027-01-13T00:00"),
            ("@Yearly", "2027-06-01T00:00:00", "2028-01-01T00:00"),
            ("30 2 * * *", "2027-03-28T01:00:00", "2027-03-28T03:30"),
            ("30 2 * * *", "2027-10-31T02:30:00", "2027-11-01T02:30"),
        ] {
            assert_eq!(next(times, after).as_deref(), Some(expected), "{times} after {after}");
        }
        assert_eq!(next("0 0 30 2 *", "2027-01-01T00:00:00"), None);
    }

    #[test]
    fn a_wrong_field_is_refused() {
        for times in ["61 * * * *", "* * 0 * *", "5-1 * * * *", "*/0 * * * *", "* * * *", "@reboot", "1,,2 * * * *"] {
            assert!(parse(times).is_err(), "{times}");
        }
    }
}
