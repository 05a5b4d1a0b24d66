//! The type that holds all of a column's cells, and the array of them.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Date32Array, Float64Array, Int64Array, NullArray, StringArray, TimestampMicrosecondArray,
    UInt64Array,
};
use arrow::datatypes::{DataType, Date32Type, TimeUnit};
use tensql_core::Result;

use super::dates::{FORMATS, Moment};
use super::numbers::Number;
use super::shape::Shape;
use super::{Dialect, Fault};
use crate::files::file::changed;
use crate::files::read::text::is_exact_float;

/// What stands for a null in any column but one of text.
const MISSING: [&str; 10] = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None", "\\N"];

/// A cell, and the byte at which its record starts.
type Example = Option<(String, usize)>;

pub(super) enum Kind {
    Null,
    Boolean,
    /// With its decimal mark.
    Number(DataType, char),
    Moment(DataType, String),
    Text,
}

/// A column's cells as numbers with one decimal mark.
#[derive(Clone)]
struct AsNumbers {
    mark: char,
    are_whole: bool,
    are_signed: bool,
    are_unsigned: bool,
    /// An integer that no float holds.
    inexact: Example,
    sum: f64,
}

/// What the cells so far may be.
#[derive(Clone)]
pub(super) struct Guess {
    has_text: bool,
    has_values: bool,
    are_booleans: bool,
    numbers: Vec<AsNumbers>,
    with_point: Example,
    with_comma: Example,
    formats: Vec<String>,
    /// A cell that those formats read differently.
    unclear_date: Example,
    has_time: bool,
    has_zone: Option<bool>,
}

fn boolean(cell: &str) -> Option<bool> {
    [("true", true), ("false", false)]
        .into_iter()
        .find(|(word, _)| cell.eq_ignore_ascii_case(word))
        .map(|(_, value)| value)
}

impl Guess {
    pub fn new(dialect: &Dialect) -> Self {
        let numbers =
            |mark| AsNumbers { mark, are_whole: true, are_signed: true, are_unsigned: true, inexact: None, sum: 0.0 };
        let formats = match &dialect.date_format {
            Some(format) => vec![format.clone(), FORMATS[0].to_owned()],
            None => FORMATS.map(str::to_owned).into(),
        };
        Self {
            has_text: false,
            has_values: false,
            are_booleans: true,
            numbers: dialect.decimal.map_or(vec!['.', ','], |mark| vec![mark]).into_iter().map(numbers).collect(),
            with_point: None,
            with_comma: None,
            formats,
            unclear_date: None,
            has_time: false,
            has_zone: None,
        }
    }

    pub fn admit(&mut self, cell: &str, start: usize) {
        self.has_text |= !cell.is_empty();
        let cell = cell.trim();
        if MISSING.contains(&cell) {
            return;
        }
        let note = |example: &mut Example| _ = example.get_or_insert_with(|| (cell.to_owned(), start));
        self.has_values = true;
        self.are_booleans = self.are_booleans && boolean(cell).is_some();
        self.numbers.retain_mut(|known| {
            let Some(number) = Number::parse(cell, known.mark) else { return false };
            known.are_whole &= number.is_whole;
            known.sum += number.plain.parse().unwrap_or(0.0);
            if number.is_whole {
                known.are_signed &= number.plain.parse::<i64>().is_ok();
                known.are_unsigned = known.are_unsigned && number.plain.parse::<u64>().is_ok();
                if !is_exact_float(&number.plain) {
                    note(&mut known.inexact);
                }
            }
            true
        });
        for (mark, example) in [('.', &mut self.with_point), (',', &mut self.with_comma)] {
            if !self.numbers.is_empty() && example.is_none() && cell.contains(mark) {
                note(example);
            }
        }
        let mut first = None;
        self.formats.retain(|format| {
            let Some(moment) = Moment::parse(cell, format) else { return false };
            if *first.get_or_insert(moment) != moment {
                note(&mut self.unclear_date);
            }
            self.has_time |= moment.has_time;
            *self.has_zone.get_or_insert(moment.has_zone) == moment.has_zone
        });
    }

    /// Whether it has values, and they are not text.
    pub fn is_typed(&self) -> bool {
        self.has_values && (self.are_booleans || !self.numbers.is_empty() || !self.formats.is_empty())
    }

    /// Whether a cell is the sum of those so far, as a spreadsheet would round it.
    pub fn adds_up_to(&self, cell: &str) -> bool {
        self.numbers.iter().any(|known| {
            let value = Number::parse(cell.trim(), known.mark).and_then(|number| number.plain.parse::<f64>().ok());
            self.has_values && value.is_some_and(|value| (value - known.sum).abs() <= 1e-3 * value.abs())
        })
    }

    /// The decimal mark that this column shows the file to have. Points alone, as in `10.100.200.250`, show no comma.
    fn shown_mark(&self) -> Option<char> {
        match &self.numbers[..] {
            [only] if only.mark == '.' && (self.with_point.is_some() || self.with_comma.is_some()) => Some('.'),
            [only] if only.mark == ',' && self.with_comma.is_some() => Some(','),
            _ => None,
        }
    }

    /// `mark` is the file's, if that is known.
    fn kind(&self, mark: Option<char>, delimiter: u8) -> Result<Kind, Fault> {
        let numbers = match (&self.numbers[..], self.with_comma.as_ref().or(self.with_point.as_ref())) {
            _ if !self.has_values => return Ok(if self.has_text { Kind::Text } else { Kind::Null }),
            _ if self.are_booleans => return Ok(Kind::Boolean),
            ([], _) => return self.moments(),
            ([only], _) if only.mark == ',' && self.with_comma.is_none() && mark != Some(',') => return Ok(Kind::Text),
            ([only], _) | ([only, _], None) => only,
            ([_, with_comma], _) if mark == Some(',') => with_comma,
            ([with_point, _], _) if mark.is_some() || self.with_comma.is_none() && delimiter != b';' => with_point,
            (_, example) => {
                let (cell, start) = example.cloned().unwrap_or_default();
                return Err(Fault(
                    start,
                    format!("{cell} may be a fraction or thousands; give the option decimal '.' or ','"),
                ));
            }
        };
        let kind = match numbers {
            AsNumbers { are_whole: true, are_signed: true, .. } => DataType::Int64,
            AsNumbers { are_whole: true, are_unsigned: true, .. } => DataType::UInt64,
            AsNumbers { are_whole: true, .. } => return Ok(Kind::Text),
            AsNumbers { inexact: Some((cell, start)), .. } => {
                return Err(Fault(
                    *start,
                    format!("the integer {cell} would be rounded, because the column has floats too"),
                ));
            }
            _ => DataType::Float64,
        };
        Ok(Kind::Number(kind, numbers.mark))
    }

    fn moments(&self) -> Result<Kind, Fault> {
        let kind = match self.has_zone {
            _ if !self.has_time => DataType::Date32,
            has_zone => DataType::Timestamp(TimeUnit::Microsecond, (has_zone == Some(true)).then(|| "+00:00".into())),
        };
        match (&self.formats[..], &self.unclear_date) {
            ([], _) => Ok(Kind::Text),
            ([first, second, ..], Some((cell, start))) if FORMATS.contains(&first.as_str()) => Err(Fault(
                *start,
                format!(
                    "the day and the month of {cell} cannot be told apart; give the option date_format '{first}' or '{second}'"
                ),
            )),
            ([format, ..], _) => Ok(Kind::Moment(kind, format.clone())),
        }
    }
}

/// One column's decimal mark settles those of the others.
pub(super) fn decide(guesses: &[Guess], shape: &Shape, dialect: &Dialect) -> Result<Vec<Kind>, Fault> {
    let mut shown = guesses.iter().filter_map(Guess::shown_mark);
    let mark = dialect.decimal.or_else(|| shown.next().filter(|&first| shown.all(|other| other == first)));
    let kind = |(guess, name): (&Guess, &String)| {
        guess
            .kind(mark, shape.delimiter)
            .map_err(|Fault(start, cause)| Fault(start, format!("column '{name}': {cause}")))
    };
    guesses.iter().zip(&shape.names).map(kind).collect()
}

fn parsed<'a, T, A: FromIterator<Option<T>>>(
    cells: impl Iterator<Item = &'a str>,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<A> {
    let value = |cell: &str| if MISSING.contains(&cell) { Ok(None) } else { parse(cell).map(Some).ok_or_else(changed) };
    cells.map(str::trim).map(value).collect()
}

impl Kind {
    pub fn to_arrow(&self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Number(kind, _) | Self::Moment(kind, _) => kind.clone(),
            Self::Text => DataType::Utf8,
        }
    }

    pub fn array<'a>(&self, cells: impl Iterator<Item = &'a str>) -> Result<ArrayRef> {
        fn number<T: std::str::FromStr>(mark: char) -> impl Fn(&str) -> Option<T> {
            move |cell| Number::parse(cell, mark)?.plain.parse().ok()
        }
        Ok(match self {
            Self::Null => Arc::new(NullArray::new(cells.count())),
            Self::Text => {
                Arc::new(cells.map(|cell| Some(cell).filter(|cell| !cell.is_empty())).collect::<StringArray>())
            }
            Self::Boolean => Arc::new(parsed::<_, BooleanArray>(cells, boolean)?),
            Self::Number(DataType::Int64, mark) => Arc::new(parsed::<i64, Int64Array>(cells, number(*mark))?),
            Self::Number(DataType::UInt64, mark) => Arc::new(parsed::<u64, UInt64Array>(cells, number(*mark))?),
            Self::Number(_, mark) => Arc::new(parsed::<f64, Float64Array>(cells, number(*mark))?),
            Self::Moment(DataType::Date32, format) => {
                let days = |cell: &str| Some(Date32Type::from_naive_date(Moment::parse(cell, format)?.at.date()));
                Arc::new(parsed::<_, Date32Array>(cells, days)?)
            }
            Self::Moment(kind, format) => {
                let micros = |cell: &str| Some(Moment::parse(cell, format)?.at.and_utc().timestamp_micros());
                Arc::new(parsed::<_, TimestampMicrosecondArray>(cells, micros)?.with_data_type(kind.clone()))
            }
        })
    }
}
