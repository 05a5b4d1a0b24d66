//! What stored numbers stand for under the CF conventions, as xarray reads them by default, and the way back.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringArray};
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use serde_json::Value;
use tensql_core::column::cast_exactly;
use tensql_core::kernels::packed::unpack;
use tensql_core::types::times::{DAY, time_unit};
use tensql_core::types::{Constant, DType, Point, Scale};
use tensql_core::{Result, bail, fault};

use super::attributes::{About, cell, items, point};
use super::{Calendar, Variable, bytes_of, held, numbers};

/// What NumPy stores for a time that is missing.
pub const NOT_A_TIME: i64 = i64::MIN;

#[derive(Clone, Copy, PartialEq)]
struct Times {
    /// In nanoseconds.
    unit: i64,
    /// `None` for durations.
    origin: Option<(Calendar, i128)>,
    as_text: bool,
}

impl Times {
    fn of(variable: &Variable) -> Option<Self> {
        let text = |name: &str| variable.attributes.get(name)?.as_str();
        let units = text("units")?.replace(" Since ", " since ").replace(" SINCE ", " since ");
        let Some((unit, origin)) = units.split_once(" since ") else {
            text("dtype").filter(|dtype| dtype.starts_with("timedelta64"))?;
            return Some(Self { unit: time_unit(units.trim())?, origin: None, as_text: false });
        };
        let calendar = Calendar::named(text("calendar").unwrap_or("standard"))?;
        let is_month = calendar == Calendar::Fixed(360) && unit.trim().trim_end_matches('s') == "month";
        let unit = if is_month { 30 * DAY } else { time_unit(unit.trim())? };
        let as_text = !matches!(calendar, Calendar::Standard | Calendar::Gregorian);
        Some(Self { unit, origin: Some((calendar, calendar.parse(origin)?)), as_text })
    }

    fn start(self) -> i128 {
        self.origin.map_or(0, |(_, start)| start)
    }

    fn nanoseconds(self, count: &Constant) -> Option<i128> {
        let since = match *count {
            Constant::Int(count) if count != NOT_A_TIME.into() => count * i128::from(self.unit),
            Constant::Float(count) if !count.is_nan() => {
                // A twenty-fourth of a day is an hour, though no float says so exactly.
                let grain = if (count.next_up() - count) * self.unit as f64 > 1.0 { 1_000 } else { 1 };
                let part = (count.fract() * self.unit as f64 / grain as f64).round() as i128 * grain;
                (count.trunc().clamp(-1e20, 1e20) as i128) * i128::from(self.unit) + part
            }
            _ => return None,
        };
        Some(self.start() + since)
    }

    fn data_type(self) -> DataType {
        match self.origin {
            _ if self.as_text => DataType::Utf8,
            Some(_) => Scale::Time.to_arrow(),
            None => Scale::Duration.to_arrow(),
        }
    }

    fn decode(self, counts: &[Constant]) -> Result<ArrayRef> {
        let times = counts.iter().map(|count| (count, self.nanoseconds(count)));
        let beyond = |count| fault!("the time {count} is out of range; read the numbers with the option decode: false");
        if let Some((calendar, _)) = self.origin.filter(|_| self.as_text) {
            let text = |(count, time): (_, Option<_>)| {
                time.map(|time| calendar.text(time).ok_or_else(|| beyond(count))).transpose()
            };
            return Ok(Arc::new(times.map(text).collect::<Result<StringArray>>()?));
        }
        let narrow =
            |(count, time): (_, Option<i128>)| time.map(|time| time.try_into().map_err(|_| beyond(count))).transpose();
        Ok(cast(&times.map(narrow).collect::<Result<Int64Array>>()?, &self.data_type())?)
    }

    fn encode(self, time: &Constant, is_float: bool) -> Result<Option<Point>> {
        let nanoseconds = match (time, self.origin) {
            (Constant::Null, _) => return Ok(None),
            (Constant::Time(count) | Constant::Duration(count), _) => Some(*count),
            (Constant::Text(text), Some((calendar, _))) => calendar.parse(text),
            _ => None,
        };
        let since = nanoseconds.ok_or_else(|| fault!("{time} is no date of its calendar"))? - self.start();
        let (whole, rest) = (since / i128::from(self.unit), since % i128::from(self.unit));
        match rest {
            0 => Ok(Some(Point::Int(whole))),
            _ if is_float => Ok(Some(Point::Float(whole as f64 + rest as f64 / self.unit as f64))),
            _ => bail!("{time} is no whole number of the units in which the store counts"),
        }
    }
}

/// How one variable's values are found.
#[derive(Clone, PartialEq)]
pub struct Decoding {
    /// After `_Unsigned`. `None` for text.
    stored: Option<DType>,
    /// Elements of that dtype.
    missing: Vec<Vec<u8>>,
    /// The scale and the offset.
    factors: Option<[f64; 2]>,
    /// Unless they are times.
    result: Option<DType>,
    times: Option<Times>,
    /// Without the attributes that decoding has used up.
    pub about: About,
}

fn with_sign(dtype: DType, is_signed: bool) -> DType {
    let name = dtype.name().trim_start_matches('u');
    format!("{}{name}", if is_signed { "" } else { "u" }).parse().unwrap_or(dtype)
}

impl Decoding {
    /// Unless it `decodes`, the values are those that are stored.
    pub fn new(variable: &Variable, dtype: Option<DType>, decodes: bool) -> Result<Self> {
        let about = About { attributes: variable.attributes.clone(), ..About::default() };
        let mut own = Self { stored: dtype, missing: Vec::new(), factors: None, result: dtype, times: None, about };
        let Some(dtype) = dtype.filter(|&dtype| decodes && dtype != DType::Bool) else { return Ok(own) };
        own.times = Times::of(variable);
        let mut take = |name: &str| own.about.attributes.shift_remove(name);
        let stored = match take("_Unsigned").as_ref().and_then(Value::as_str).map(str::to_ascii_lowercase).as_deref() {
            Some(word @ ("true" | "false")) => with_sign(dtype, word == "false"),
            _ => dtype,
        };
        // Some writers give a number as text.
        let number = |value: &Value| point(value).or_else(|| value.as_str()?.trim().parse().ok().map(Point::Float));
        let fills = [take("_FillValue"), take("missing_value")];
        let fills: Vec<_> =
            fills.iter().flatten().flat_map(items).filter_map(number).filter(|fill| !fill.float().is_nan()).collect();
        let mut factor = |name: &str| match take(name) {
            Some(value) => match items(&value) {
                [only] if let Some(only) = number(only) => {
                    Ok(Some((only.float(), variable.singles.iter().any(|own| own == name))))
                }
                _ => bail!("its {name} is {value}, and not a number"),
            },
            None => Result::<_>::Ok(None),
        };
        let (scale, offset) = (factor("scale_factor")?, factor("add_offset")?);
        let is_flag = variable.attributes.get("dtype").is_some_and(|dtype| dtype == "bool") && dtype.width() == 1;
        if is_flag || own.times.is_some_and(|times| times.origin.is_none()) {
            take("dtype");
        }
        if let Some(times) = own.times {
            take("units");
            let calendar = take("calendar").and_then(|name| name.as_str().map(str::to_owned));
            own.about.calendar =
                Some(calendar.unwrap_or_else(|| "standard".to_owned())).filter(|_| times.origin.is_some());
        }
        own.stored = Some(stored);
        own.missing = fills.iter().filter_map(|&fill| cell(stored, fill).or_else(|| cell(dtype, fill))).collect();
        own.factors = (scale.is_some() || offset.is_some())
            .then(|| [scale.map_or(1.0, |own| own.0), offset.map_or(-0.0, |own| own.0)]);
        own.result = Some(match (scale, offset) {
            (Some((_, true)), Some((_, true))) if stored.is_float() || stored.width() != 4 => DType::Float32,
            (Some((_, true)), None) => DType::Float32,
            (Some(_), _) | (_, Some(_)) => DType::Float64,
            _ if is_flag => DType::Bool,
            _ if fills.is_empty() || stored.is_float() => stored,
            _ if stored.width() <= 2 => DType::Float32,
            _ => DType::Float64,
        });
        Ok(own)
    }

    pub fn data_type(&self) -> DataType {
        self.times.map_or_else(|| self.result.map_or(DataType::Utf8, DType::to_arrow), Times::data_type)
    }

    pub fn has_dates(&self) -> bool {
        self.times.is_some_and(|times| times.origin.is_some())
    }

    /// The same with dates as text, for those that timestamps cannot hold.
    pub fn with_text_dates(&self) -> Self {
        Self { times: self.times.map(|times| Times { as_text: times.origin.is_some(), ..times }), ..self.clone() }
    }

    pub fn decode(&self, values: ArrayRef) -> Result<ArrayRef> {
        let (Some(stored), Some(result)) = (self.stored, self.result) else { return Ok(values) };
        let cells = bytes_of(&values);
        let unpacked = |to: DType| {
            let mut out = MutableBuffer::from_len_zeroed(values.len() * to.width());
            unpack(stored, &cells, &self.missing.concat(), self.factors.unwrap_or([1.0, -0.0]), to, &mut out);
            numbers(to, out.into())
        };
        match self.times {
            Some(times) if self.factors.is_some() => times.decode(&Constant::from_array(&unpacked(DType::Float64)?)?),
            Some(times) => {
                let mut counts = Constant::from_array(&numbers(stored, cells.clone())?)?;
                let gaps = counts
                    .iter_mut()
                    .zip(cells.chunks(stored.width()))
                    .filter(|(_, cell)| self.missing.iter().any(|own| own == cell));
                gaps.for_each(|(count, _)| *count = Constant::Null);
                times.decode(&counts)
            }
            None if result == DType::Bool => Ok(cast(&values, &DataType::Boolean)?),
            None if result == stored && self.missing.is_empty() && self.factors.is_none() => numbers(stored, cells),
            None if result == DType::Float16 => Ok(cast(&unpacked(DType::Float32)?, &DataType::Float16)?),
            None => unpacked(result),
        }
    }

    /// The elements to store for some values, among which NaN and null are missing. Packing rounds them.
    pub fn encode(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let (Some(stored), Some(result)) = (self.stored.map(held), self.result) else {
            return if values.null_count() > 0 {
                bail!("text cannot be null there")
            } else {
                cast_exactly(values, &DataType::Utf8)
            };
        };
        let is_as_stored = self.times.is_none() && self.factors.is_none() && self.missing.is_empty();
        if values.null_count() == 0 && (is_as_stored && result == stored || result == DType::Bool) {
            return cast_exactly(values, &stored.to_arrow());
        }
        let points: Vec<_> = match self.times {
            Some(times) => {
                let is_float = stored.is_float() || self.factors.is_some();
                Constant::from_array(values)?.iter().map(|time| times.encode(time, is_float)).collect::<Result<_>>()?
            }
            None => {
                let floats = cast(values, &DataType::Float64)?;
                floats
                    .as_primitive::<Float64Type>()
                    .iter()
                    .map(|value| value.filter(|value| !value.is_nan()).map(Point::Float))
                    .collect()
            }
        };
        let gap = self.missing.first().cloned().or_else(|| match stored {
            DType::Int64 if self.times.is_some() => cell(stored, Point::Int(NOT_A_TIME.into())),
            _ => cell(stored, Point::Float(f64::NAN)),
        });
        let mut bytes = Vec::with_capacity(points.len() * stored.width());
        for point in points {
            let Some(point) = point else {
                bytes.extend(
                    gap.as_ref()
                        .ok_or_else(|| fault!("{stored} without a _FillValue has no place for a null or NaN"))?,
                );
                continue;
            };
            let packed = self.factors.map_or(point, |[scale, offset]| {
                let packed = (point.float() - offset) / scale;
                Point::Float(if stored.is_float() { packed } else { packed.round_ties_even() })
            });
            let moves_time =
                self.times.is_some() && stored == DType::Float32 && f64::from(packed.float() as f32) != packed.float();
            let fitting = cell(stored, packed).filter(|cell| !self.missing.contains(cell) && !moves_time);
            bytes.extend(
                fitting.ok_or_else(|| fault!("{} does not fit in the {stored} that it is stored as", point.float()))?,
            );
        }
        numbers(stored, Buffer::from_vec(bytes))
    }
}
