//! Dates as people spell them, perhaps with a time.

use chrono::{Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, Timelike};

pub(super) const FORMATS: [&str; 12] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%B %d, %Y",
    "%B %d %Y",
];

const TIMES: [&str; 4] = ["%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Moment {
    /// In UTC, if it has a zone.
    pub at: NaiveDateTime,
    pub has_time: bool,
    pub has_zone: bool,
}

impl Moment {
    /// `format` is that of the date. A year has four digits, unless the format says otherwise.
    pub fn parse(cell: &str, format: &str) -> Option<Self> {
        let (date, rest) = NaiveDate::parse_and_remainder(cell, format).ok()?;
        if !(1000..=9999).contains(&date.year()) {
            return None;
        }
        if rest.is_empty() {
            return Some(Self { at: date.into(), has_time: false, has_zone: false });
        }
        let rest = rest.strip_prefix(['T', ' '])?.trim_start();
        let (time, zone) = TIMES.iter().find_map(|format| NaiveTime::parse_and_remainder(rest, format).ok())?;
        let zone = match zone.trim_start() {
            "" => None,
            "Z" | "UTC" => FixedOffset::east_opt(0),
            offset if offset.len() <= "+00:00".len() => Some(offset.parse().ok()?),
            _ => return None,
        };
        let at = zone.map_or(Some(date.and_time(time)), |zone| date.and_time(time).checked_sub_offset(zone))?;
        // What is finer than a microsecond stays text, and so is kept.
        (time.nanosecond() % 1000 == 0).then_some(Self { at, has_time: true, has_zone: zone.is_some() })
    }
}
