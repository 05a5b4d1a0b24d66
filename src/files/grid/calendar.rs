//! The calendars of the CF conventions, in which a date is nanoseconds after their own 1970-01-01.

use tensql_core::types::times::{DAY, SECOND};

/// In the metadata of a column of dates as text, the name of their calendar.
pub const CALENDAR_KEY: &str = "tensql:calendar";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Calendar {
    /// Julian up to 1582-10-04, and Gregorian from the next day, 1582-10-15.
    Standard,
    Gregorian,
    Julian,
    /// Every year has this many days: 360, 365 or 366.
    Fixed(i64),
}

const REFORM: [i64; 3] = [1582, 10, 15];

impl Calendar {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.trim().to_ascii_lowercase().as_str() {
            "standard" | "gregorian" => Self::Standard,
            "proleptic_gregorian" => Self::Gregorian,
            "julian" => Self::Julian,
            "noleap" | "365_day" => Self::Fixed(365),
            "all_leap" | "366_day" => Self::Fixed(366),
            "360_day" => Self::Fixed(360),
            _ => return None,
        })
    }

    /// The day on which a year starts. The Julian calendar counts the same days as the Gregorian.
    fn new_year(self, year: i64) -> i64 {
        const DAYS_BEFORE_1970: i64 = 719_528;
        let every = |years: i64| (year + years - 1).div_euclid(years);
        match self {
            Self::Fixed(days) => (year - 1970) * days,
            Self::Julian => 365 * year + every(4) - 2 - DAYS_BEFORE_1970,
            Self::Gregorian | Self::Standard => 365 * year + every(4) - every(100) + every(400) - DAYS_BEFORE_1970,
        }
    }

    fn months(self, year: i64) -> [i64; 12] {
        match self.new_year(year + 1) - self.new_year(year) {
            360 => [30; 12],
            days => [31, days - 337, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31],
        }
    }

    fn day(self, date @ [year, month, day]: [i64; 3]) -> Option<i64> {
        if self == Self::Standard && date < REFORM {
            return Self::Julian.day(date);
        }
        let (months, month) = (self.months(year), usize::try_from(month - 1).ok()?);
        (1..=*months.get(month)?)
            .contains(&day)
            .then(|| self.new_year(year) + months[..month].iter().sum::<i64>() + day - 1)
    }

    fn date(self, day: i64) -> [i64; 3] {
        if self == Self::Standard && Some(day) < Self::Gregorian.day(REFORM) {
            return Self::Julian.date(day);
        }
        let mut year = 1970 + day * 400 / (self.new_year(400) - self.new_year(0)) + 1;
        while self.new_year(year) > day {
            year -= 1;
        }
        let (months, mut month, mut rest) = (self.months(year), 0, day - self.new_year(year));
        while rest >= months[month] {
            (rest, month) = (rest - months[month], month + 1);
        }
        [year, month as i64 + 1, rest + 1]
    }

    /// Of a date as UDUNITS spells it, such as `1-1-1 0:0:0.0` or `1970-01-01T06:00 +02:00`.
    pub fn parse(self, text: &str) -> Option<i128> {
        let numbers = |text: &str, between: char, mut numbers: [i64; 3]| {
            // Without marks, as in `20000301T1200`, all parts but a year have two digits.
            let (first, lengths) = if between == '-' { (4, [8, 8]) } else { (2, [4, 6]) };
            if lengths.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit()) {
                let parts = [&text[..first], &text[first..first + 2], &text[first + 2..]];
                return Some(parts.map(|part| part.parse().unwrap_or(0)));
            }
            for (at, part) in text.split_terminator(between).enumerate() {
                *numbers.get_mut(at)? = part.parse::<i32>().ok()?.into();
            }
            Some(numbers)
        };
        let (date, rest) = text.trim().split_once([' ', 'T']).unwrap_or((text.trim(), ""));
        let (date, rest) = (date.trim_end_matches('Z'), rest.trim_start());
        let (sign, date) = date.strip_prefix('-').map_or((1, date), |date| (-1, date));
        let [year, month, day] = numbers(Some(date).filter(|date| !date.is_empty())?, '-', [0, 1, 1])?;
        let (time, zone) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != ':' && c != '.').unwrap_or(rest.len()));
        let (time, fraction) = time.split_once('.').unwrap_or((time, ""));
        let ([hours, minutes, seconds], fraction) =
            (numbers(time, ':', [0; 3])?, format!("{fraction:0<9.9}").parse::<i64>().ok()?);
        let offset = match zone.trim() {
            zone if ["", "z", "utc", "gmt"].contains(&zone.to_ascii_lowercase().as_str()) => 0,
            zone => {
                let (sign, digits) = (if zone.starts_with('-') { -1 } else { 1 }, zone.trim_start_matches(['+', '-']));
                let [hours, minutes, _] = numbers(digits, ':', [0; 3])?;
                sign * (hours * 60 + minutes)
            }
        };
        let seconds = self.day([sign * year, month, day])? * 86_400 + (hours * 60 + minutes - offset) * 60 + seconds;
        Some(i128::from(seconds) * i128::from(SECOND) + i128::from(fraction))
    }

    /// Of a time, the year, quarter, month, day, day of the year, hour, minute and second.
    pub fn parts(self, time: i128) -> Option<[i64; 8]> {
        let (days, seconds) =
            (i64::try_from(time.div_euclid(DAY.into())).ok()?, time.rem_euclid(DAY.into()) as i64 / SECOND);
        let [year, month, day] = self.date(days);
        let of_year = days - self.day([year, 1, 1])? + 1;
        Some([year, (month + 2) / 3, month, day, of_year, seconds / 3_600, seconds / 60 % 60, seconds % 60])
    }

    /// In ISO form, unless it lies more than a billion years away.
    pub fn text(self, time: i128) -> Option<String> {
        let day = i64::try_from(time.div_euclid(DAY.into())).ok().filter(|day| day.unsigned_abs() < 1 << 39)?;
        let ([year, month, day], rest) = (self.date(day), time.rem_euclid(DAY.into()) as i64);
        let (seconds, micros) = (rest / SECOND, rest % SECOND / 1_000);
        let fraction = if micros == 0 { String::new() } else { format!(".{micros:06}") };
        Some(format!(
            "{year:04}-{month:02}-{day:02}T{:02}:{:02}:{:02}{fraction}",
            seconds / 3_600,
            seconds / 60 % 60,
            seconds % 60
        ))
    }
}
