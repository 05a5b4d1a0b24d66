//! Values that are known when a query is planned.

use std::fmt;

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Float64Type, Int64Type, IntervalMonthDayNanoType, IntervalUnit, TimeUnit, UInt64Type,
};
use serde::{Deserialize, Serialize};

use super::times::{DAY, SECOND, duration_text, time_text};
use crate::{Result, bail};

/// A constant argument or setting, free of any engine's own scalar type.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Constant {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    /// Nanoseconds since 1970, in UTC.
    Time(i128),
    /// Nanoseconds.
    Duration(i128),
    List(Vec<Constant>),
    Struct(Vec<(String, Constant)>),
}

impl Constant {
    /// Every row of an array.
    pub fn from_array(array: &dyn Array) -> Result<Vec<Self>> {
        fn rows<T>(values: impl IntoIterator<Item = Option<T>>, wrap: impl Fn(T) -> Constant) -> Vec<Constant> {
            values.into_iter().map(|value| value.map_or(Constant::Null, &wrap)).collect()
        }
        let counted = |unit: i64, wrap: fn(i128) -> Self| {
            let counts = cast(array, &DataType::Int64)?;
            Result::<_>::Ok(rows(counts.as_primitive::<Int64Type>(), |count| {
                wrap(i128::from(count) * i128::from(unit))
            }))
        };
        let length = |unit: &TimeUnit| match unit {
            TimeUnit::Second => SECOND,
            TimeUnit::Millisecond => SECOND / 1_000,
            TimeUnit::Microsecond => SECOND / 1_000_000,
            TimeUnit::Nanosecond => 1,
        };
        let data_type = array.data_type();
        Ok(match data_type {
            DataType::Null => vec![Self::Null; array.len()],
            DataType::Boolean => rows(array.as_boolean(), Self::Bool),
            DataType::UInt64 => rows(array.as_primitive::<UInt64Type>(), |n| Self::Int(n.into())),
            _ if data_type.is_integer() => {
                rows(cast(array, &DataType::Int64)?.as_primitive::<Int64Type>(), |n| Self::Int(n.into()))
            }
            _ if data_type.is_numeric() => {
                rows(cast(array, &DataType::Float64)?.as_primitive::<Float64Type>(), Self::Float)
            }
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => {
                rows(cast(array, &DataType::LargeUtf8)?.as_string::<i64>(), |text| Self::Text(text.to_owned()))
            }
            DataType::Timestamp(unit, _) => counted(length(unit), Self::Time)?,
            DataType::Date32 => counted(DAY, Self::Time)?,
            DataType::Date64 => counted(length(&TimeUnit::Millisecond), Self::Time)?,
            DataType::Duration(unit) => counted(length(unit), Self::Duration)?,
            DataType::Interval(_) => {
                let intervals = cast(array, &DataType::Interval(IntervalUnit::MonthDayNano))?;
                let intervals = intervals.as_primitive::<IntervalMonthDayNanoType>();
                if intervals.iter().flatten().any(|interval| interval.months != 0) {
                    bail!("an interval of months has no one length, so it cannot be used here");
                }
                rows(intervals, |span| {
                    Self::Duration(i128::from(span.days) * i128::from(DAY) + i128::from(span.nanoseconds))
                })
            }
            DataType::Dictionary(_, values) if !values.is_nested() => Self::from_array(&cast(array, values)?)?,
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                let lists = cast(array, &DataType::LargeList(item.clone()))?;
                let row =
                    |list: Option<_>| list.map_or(Ok(Self::Null), |items| Self::from_array(&items).map(Self::List));
                lists.as_list::<i64>().iter().map(row).collect::<Result<_>>()?
            }
            DataType::Struct(fields) => {
                let columns = array.as_struct().columns().iter().map(|column| Self::from_array(column));
                let columns = columns.collect::<Result<Vec<_>>>()?;
                let entries =
                    |row: usize| fields.iter().zip(&columns).map(move |(f, c)| (f.name().clone(), c[row].clone()));
                rows((0..array.len()).map(|row| array.is_valid(row).then_some(row)), |row| {
                    Self::Struct(entries(row).collect())
                })
            }
            _ => bail!("a value of type {data_type} cannot be used here"),
        })
    }

    /// A boolean or a number, as [`Display`](fmt::Display) writes it.
    pub fn parse_number(text: &str) -> Option<Self> {
        (text.parse().map(Self::Bool).ok())
            .or_else(|| text.parse().map(Self::Int).ok())
            .or_else(|| text.parse().map(Self::Float).ok())
    }

    /// The items of a list; anything else counts as a list of one.
    pub fn items(&self) -> &[Constant] {
        match self {
            Self::List(items) => items,
            single => std::slice::from_ref(single),
        }
    }

    pub fn as_text(&self) -> Result<&str> {
        match self {
            Self::Text(text) => Ok(text),
            other => bail!("expected text, got {other}"),
        }
    }

    /// A dimension's name, or `NULL` for none.
    pub fn as_name(&self) -> Result<Option<&str>> {
        if *self == Self::Null { Ok(None) } else { self.as_text().map(Some) }
    }

    pub fn as_float(&self) -> Result<f64> {
        match *self {
            Self::Float(value) => Ok(value),
            Self::Int(value) => Ok(value as f64),
            _ => bail!("expected a number, got {self}"),
        }
    }

    pub fn as_int(&self) -> Result<i64> {
        match self {
            Self::Int(n) if i64::try_from(*n).is_ok() => Ok(*n as i64),
            other => bail!("expected an integer, got {other}"),
        }
    }
}

impl fmt::Display for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Text(text) => write!(f, "'{text}'"),
            Self::Time(time) => write!(f, "the time {}", time_text(*time)),
            Self::Duration(length) => write!(f, "the duration {}", duration_text(*length)),
            Self::List(items) => write!(f, "a list of {}", items.len()),
            Self::Struct(_) => f.write_str("a struct"),
        }
    }
}

macro_rules! constant_from {
    ($($source:ty => |$value:ident| $constant:expr,)*) => {
        $(impl From<$source> for Constant {
            fn from($value: $source) -> Self {
                $constant
            }
        })*
    };
}

constant_from! {
    () => |_unit| Self::Null,
    bool => |value| Self::Bool(value),
    i32 => |value| Self::Int(value.into()),
    i64 => |value| Self::Int(value.into()),
    usize => |value| Self::Int(value as i128),
    f64 => |value| Self::Float(value),
    &str => |value| Self::Text(value.to_owned()),
    String => |value| Self::Text(value),
}
