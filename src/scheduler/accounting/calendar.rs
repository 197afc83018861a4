//! The periods of `PriorityUsageResetPeriod`, which begin at local midnight.

use jiff::civil::Weekday;
use jiff::tz::TimeZone;

use crate::model::Timestamp;

/// The start of the first period after `after`. `None` if `period` does not recur.
pub fn next_period(period: &str, after: Timestamp) -> Option<Timestamp> {
    let begins: fn(&jiff::civil::Date) -> bool = match period {
        "DAILY" => |_| true,
        "WEEKLY" => |date| date.weekday() == Weekday::Sunday,
        "MONTHLY" => |date| date.day() == 1,
        "QUARTERLY" => |date| date.day() == 1 && date.month() % 3 == 1,
        "YEARLY" => |date| date.day() == 1 && date.month() == 1,
        _ => return None,
    };
    let zone = TimeZone::system();
    let today = zone.to_datetime(jiff::Timestamp::from_second(after.0).ok()?).date();
    let first = std::iter::successors(today.tomorrow().ok(), |date| date.tomorrow().ok()).find(begins)?;
    Some(Timestamp(zone.to_timestamp(first.at(0, 0, 0, 0)).ok()?.as_second()))
}
