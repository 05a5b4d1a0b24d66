//! Numbers as spreadsheets show them, with either decimal mark.

use std::borrow::Cow;

pub(super) struct Number<'a> {
    /// As Rust parses it.
    pub plain: Cow<'a, str>,
    pub is_whole: bool,
}

/// The ASCII of a character of full width, as East Asian keyboards type them.
fn narrow(letter: char) -> char {
    if ('\u{ff01}'..='\u{ff5e}').contains(&letter) { char::from((u32::from(letter) - 0xfee0) as u8) } else { letter }
}

fn are_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

impl<'a> Number<'a> {
    /// Thousands may be set apart. A leading zero makes it a code, such as `007`, and no number.
    pub fn parse(cell: &'a str, mark: char) -> Option<Self> {
        let owned = |text: String| {
            Number::parse_usual(&text, mark)
                .map(|number| Self { plain: number.plain.into_owned().into(), is_whole: number.is_whole })
        };
        // Accountants' negatives. Without a mark they may be a list's numbers, such as (1).
        let negated = cell.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).or(cell.strip_suffix('-'));
        match negated {
            Some(digits) if digits.contains(['.', ',']) => owned(format!("-{digits}")),
            _ if !cell.is_ascii() && cell.chars().any(|letter| narrow(letter) != letter) => {
                owned(cell.chars().map(narrow).collect())
            }
            _ => Self::parse_usual(cell, mark),
        }
    }

    fn parse_usual(cell: &'a str, mark: char) -> Option<Self> {
        let unsigned = cell.strip_prefix(['-', '+', '\u{2212}']).unwrap_or(cell);
        let (digits, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
        let (whole, fraction) = digits.split_once(mark).map_or((digits, None), |(whole, rest)| (whole, Some(rest)));
        let separators = [if mark == '.' { ',' } else { '.' }, '\u{a0}', '\u{202f}', '\'', '\u{2019}'];
        let mut groups = whole.split(separators);
        let first = groups.next().unwrap_or_default();
        let is_grouped = first.len() < whole.len();
        let power = exponent.get(1..).map(|power| power.strip_prefix(['-', '+']).unwrap_or(power));
        let is_finite = are_digits(first)
            && (!is_grouped || (1..=3).contains(&first.len()) && first != "0")
            && (first.len() < 2 || !first.starts_with('0'))
            && groups.all(|group| group.len() == 3 && are_digits(group))
            && fraction.is_none_or(are_digits)
            && first.len() + fraction.map_or(0, str::len) > 0
            && power.is_none_or(|power| !power.is_empty() && are_digits(power));
        if !is_finite && !["nan", "inf", "infinity"].iter().any(|word| unsigned.eq_ignore_ascii_case(word)) {
            return None;
        }
        let plain = if is_grouped || mark != '.' && fraction.is_some() || !cell.is_ascii() {
            cell.replace(separators, "").replace(mark, ".").replace('\u{2212}', "-").into()
        } else {
            Cow::from(cell)
        };
        // A hash such as 12e3456 is no number either.
        let overflows = power.is_some_and(|power| power.len() > 2) && plain.parse().is_ok_and(f64::is_infinite);
        (!overflows).then_some(Self { plain, is_whole: is_finite && fraction.is_none() && exponent.is_empty() })
    }
}
