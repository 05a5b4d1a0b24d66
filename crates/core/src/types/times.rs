//! Times and durations as nanoseconds, and as text.

use arrow::compute::kernels::cast_utils::string_to_datetime;
use chrono::{DateTime, Months, NaiveDate, NaiveDateTime, TimeDelta, Utc};

pub const SECOND: i64 = 1_000_000_000;
pub const DAY: i64 = 86_400 * SECOND;

/// From the longest: each unit's nanoseconds, its word, and its short forms.
pub const TIME_UNITS: [(i64, &str, &[&str]); 7] = [
    (DAY, "day", &["d"]),
    (3_600 * SECOND, "hour", &["h", "hr", "hrs"]),
    (60 * SECOND, "minute", &["min", "mins", "m"]),
    (SECOND, "second", &["s", "sec", "secs"]),
    (1_000_000, "millisecond", &["ms", "msec", "msecs"]),
    (1_000, "microsecond", &["us", "usec", "usecs"]),
    (1, "nanosecond", &["ns"]),
];

/// The nanoseconds in a unit such as `hours` or `h`.
pub fn time_unit(name: &str) -> Option<i64> {
    let name = name.to_ascii_lowercase();
    let is_it = |word: &str, short: &[&str]| name.strip_suffix('s').unwrap_or(&name) == word || short.contains(&&*name);
    TIME_UNITS.iter().find(|(_, word, short)| is_it(word, short)).map(|&(length, ..)| length)
}

/// Of text such as `6h` or `10 days`.
pub(super) fn parse_duration(text: &str) -> Option<i128> {
    let (count, unit) = text.split_at(text.find(char::is_alphabetic)?);
    Some(i128::from(count.trim().parse::<i64>().ok()?) * i128::from(time_unit(unit.trim())?))
}

/// In hours, or the longest unit below them that divides it.
pub(super) fn duration_text(nanoseconds: i128) -> String {
    let divides = |(length, ..): &&(i64, _, _)| nanoseconds % i128::from(*length) == 0;
    let (length, _, short) = TIME_UNITS[1..].iter().find(divides).expect("a nanosecond divides all");
    format!("{}{}", nanoseconds / i128::from(*length), short[0])
}

fn since_1970(time: NaiveDateTime) -> i128 {
    i128::from(time.and_utc().timestamp()) * i128::from(SECOND) + i128::from(time.and_utc().timestamp_subsec_nanos())
}

/// The first and last nanosecond of a year, month, day, hour or minute in ISO form. Anything finer is one instant.
pub(super) fn parse_period(text: &str) -> Option<[i128; 2]> {
    let text = text.trim();
    // An offset may follow the hour or the minute.
    if let Some(at @ (13 | 16)) = text.get(11..).and_then(|time| time.find(['Z', '+', '-'])).map(|at| at + 11) {
        return parse_period(&format!("{}{}{}", &text[..at], &":00:00"[..19 - at], &text[at..]));
    }
    let parts: Option<Vec<u32>> = text.split(['-', 'T', ' ', ':']).map(|part| part.parse().ok()).collect();
    let Some(parts) = parts.filter(|parts| parts.len() <= 5 && text.find('-').unwrap_or(text.len()) == 4) else {
        return string_to_datetime(&Utc, text).ok().map(|time| [since_1970(time.naive_utc()); 2]);
    };
    let part = |at: usize, first: u32| parts.get(at).copied().unwrap_or(first);
    let start =
        NaiveDate::from_ymd_opt(parts[0] as i32, part(1, 1), part(2, 1))?.and_hms_opt(part(3, 0), part(4, 0), 0)?;
    let end = match parts.len() {
        1 => start + Months::new(12),
        2 => start + Months::new(1),
        3 => start + TimeDelta::days(1),
        4 => start + TimeDelta::hours(1),
        _ => start + TimeDelta::minutes(1),
    };
    Some([since_1970(start), since_1970(end) - 1])
}

/// In ISO form.
pub(super) fn time_text(nanoseconds: i128) -> String {
    let (seconds, rest) = (nanoseconds.div_euclid(SECOND.into()), nanoseconds.rem_euclid(SECOND.into()));
    let time = i64::try_from(seconds).ok().and_then(|seconds| DateTime::from_timestamp(seconds, rest as u32));
    time.map_or_else(|| format!("{seconds} seconds after 1970"), |time| format!("{:?}", time.naive_utc()))
}
