//! The coordinates of a dimension: a number, a time or a duration for each of its positions.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, Float64Array, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};

use super::times::{duration_text, parse_duration, parse_period, time_text};
use super::{Constant, DType, MAX_LABELS};
use crate::{Result, bail, fault, first_repeated};

/// What coordinates measure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scale {
    /// Integers, `float32` or `float64`.
    Number(DType),
    /// Nanoseconds since 1970, in UTC.
    Time,
    /// Nanoseconds.
    Duration,
}

/// A place on a scale.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Point {
    Int(i128),
    Float(f64),
}

impl Point {
    pub fn float(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// How far it lies above another. Between integers the sign is exact.
    pub fn above(self, other: Self) -> f64 {
        match (self, other) {
            (Self::Int(ours), Self::Int(theirs)) => (ours - theirs) as f64,
            _ if self.float() == other.float() => 0.0,
            _ => self.float() - other.float(),
        }
    }

    /// Neither is NaN.
    pub fn order(self, other: Self) -> Ordering {
        self.above(other).total_cmp(&0.0)
    }
}

impl Scale {
    /// The scale of values of an Arrow type.
    pub fn of(data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::Timestamp(..) | DataType::Date32 | DataType::Date64 => Self::Time,
            DataType::Duration(_) | DataType::Interval(_) => Self::Duration,
            DataType::Float16 => Self::Number(DType::Float32),
            DataType::Boolean => return None,
            decimal if decimal.is_decimal() => Self::Number(DType::Float64),
            other => Self::Number(DType::from_arrow(other)?),
        })
    }

    pub fn to_arrow(self) -> DataType {
        match self {
            Self::Number(dtype) => dtype.to_arrow(),
            Self::Time => DataType::Timestamp(TimeUnit::Nanosecond, None),
            Self::Duration => DataType::Duration(TimeUnit::Nanosecond),
        }
    }

    pub(super) fn is_float(self) -> bool {
        matches!(self, Self::Number(dtype) if dtype.is_float())
    }

    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Number(_) => "numbers",
            Self::Time => "times",
            Self::Duration => "durations",
        }
    }

    /// The first and the last point that a value stands for. They differ for a date as text.
    pub fn span(self, value: &Constant) -> Result<[Point; 2]> {
        let point = match (self, value) {
            (Self::Time, Constant::Text(text)) if let Some(period) = parse_period(text) => {
                return Ok(period.map(Point::Int));
            }
            (Self::Duration, Constant::Text(text)) if let Some(length) = parse_duration(text) => Point::Int(length),
            (Self::Time, &Constant::Time(value))
            | (Self::Duration, &Constant::Duration(value))
            | (Self::Number(_), &Constant::Int(value)) => Point::Int(value),
            (Self::Number(_), &Constant::Float(value)) => Point::Float(value),
            (Self::Time, _) => bail!("expected a time, such as '2020-01-31T06:00', not {value}"),
            (Self::Duration, _) => bail!("expected a duration, such as '6h' or INTERVAL '6 hours', not {value}"),
            (Self::Number(_), _) => bail!("expected a number, not {value}"),
        };
        Ok([point; 2])
    }

    /// A point as it would be stored: `float32` rounds it.
    pub fn rounded(self, point: Point) -> Point {
        if self == Self::Number(DType::Float32) { Point::Float((point.float() as f32).into()) } else { point }
    }

    /// Floats are their bits, with one zero and one NaN.
    pub(super) fn word(self, point: Point) -> Option<i64> {
        match (self, self.rounded(point)) {
            (_, point) if self.is_float() => {
                Some(if point.float().is_nan() { f64::NAN } else { point.float() + 0.0 }.to_bits() as i64)
            }
            (Self::Number(dtype), Point::Int(value)) if !dtype.range().contains(&value) => None,
            (_, Point::Int(value)) => value.try_into().ok(),
            _ => None,
        }
    }

    pub fn text(self, point: Point) -> String {
        match (self, point) {
            (Self::Time, Point::Int(value)) => time_text(value),
            (Self::Duration, Point::Int(value)) => duration_text(value),
            (_, Point::Int(value)) => value.to_string(),
            (Self::Number(DType::Float32), Point::Float(value)) => format!("{:?}", value as f32),
            (_, Point::Float(value)) => format!("{value:?}"),
        }
    }

    /// The scale on which values of two are compared.
    fn shared(self, other: Self) -> Option<Self> {
        use DType::{Float32, Float64, Int64};
        match (self, other) {
            _ if self == other => Some(self),
            (Self::Number(ours), Self::Number(theirs)) => Some(Self::Number(
                [Float32, Float64].into_iter().find(|&of| of == ours || of == theirs).unwrap_or(Int64),
            )),
            _ => None,
        }
    }
}

#[derive(Debug)]
struct Values {
    scale: Scale,
    words: Vec<i64>,
    /// Every tag prints it.
    notation: OnceLock<String>,
}

/// The coordinates of a dimension. They need be neither sorted nor distinct, and cloning shares them.
#[derive(Debug, Clone)]
pub struct Coords(Arc<Values>);

impl PartialEq for Coords {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || (self.0.scale, &self.0.words) == (other.0.scale, &other.0.words)
    }
}

impl Eq for Coords {}

impl Hash for Coords {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.len(), self.0.words.first(), self.0.words.last()).hash(state);
    }
}

impl Coords {
    /// The number of positions.
    pub fn len(&self) -> usize {
        self.0.words.len()
    }

    /// Whether the dimension has no positions.
    pub fn is_empty(&self) -> bool {
        self.0.words.is_empty()
    }

    /// The values: numbers in their own dtype, or timestamps or durations in nanoseconds.
    pub fn to_array(&self) -> ArrayRef {
        let wide: ArrayRef = if self.scale().is_float() {
            Arc::new(Float64Array::from_iter_values(self.points().map(Point::float)))
        } else {
            Arc::new(Int64Array::from(self.0.words.clone()))
        };
        cast(&wide, &self.scale().to_arrow()).expect("a scale holds its own values")
    }
}

#[doc(hidden)]
impl Coords {
    pub fn new(scale: Scale, points: impl ExactSizeIterator<Item = Point>) -> Result<Self> {
        if points.len() > MAX_LABELS {
            bail!("{} coordinates pass the limit of {MAX_LABELS}", points.len());
        }
        let word = |point| {
            scale.word(point).ok_or_else(|| {
                let range = match scale {
                    Scale::Number(DType::UInt64) => "int64",
                    Scale::Number(dtype) => dtype.name(),
                    Scale::Time => "the years 1678 to 2261",
                    Scale::Duration => "292 years",
                };
                fault!("the coordinate {} does not fit in {range}", scale.text(point))
            })
        };
        Ok(Self::of_words(scale, points.map(word).collect::<Result<_>>()?))
    }

    fn of_words(scale: Scale, words: Vec<i64>) -> Self {
        Self(Arc::new(Values { scale, words, notation: OnceLock::new() }))
    }

    /// Without a scale, the values tell theirs. Text is then a time or a duration.
    pub fn of_constants(scale: Option<Scale>, values: &[Constant]) -> Result<Self> {
        let scale = scale.unwrap_or_else(|| match values.first() {
            Some(Constant::Text(text)) if parse_duration(text).is_some() => Scale::Duration,
            Some(Constant::Duration(_)) => Scale::Duration,
            Some(Constant::Text(_) | Constant::Time(_)) => Scale::Time,
            _ if values.iter().any(|value| matches!(value, Constant::Float(_))) => Scale::Number(DType::Float64),
            _ => Scale::Number(DType::Int64),
        });
        let points = values.iter().map(|value| Ok(scale.span(value)?[0])).collect::<Result<Vec<_>>>()?;
        Self::new(scale, points.into_iter())
    }

    pub fn of_array(values: &dyn Array) -> Result<Self> {
        let scale =
            Scale::of(values.data_type()).ok_or_else(|| fault!("coordinates cannot be {}", values.data_type()))?;
        Self::of_constants(Some(scale), &Constant::from_array(values)?)
    }

    pub fn scale(&self) -> Scale {
        self.0.scale
    }

    pub fn point(&self, position: usize) -> Point {
        let word = self.0.words[position];
        if self.scale().is_float() { Point::Float(f64::from_bits(word as u64)) } else { Point::Int(word.into()) }
    }

    pub fn points(&self) -> impl ExactSizeIterator<Item = Point> {
        (0..self.len()).map(|position| self.point(position))
    }

    pub fn text(&self, position: usize) -> String {
        self.scale().text(self.point(position))
    }

    pub(super) fn notation(&self, write: impl FnOnce() -> String) -> &str {
        self.0.notation.get_or_init(write)
    }

    /// The position of the first that has come before.
    pub fn first_repeated(&self) -> Option<usize> {
        let repeated = first_repeated(&self.0.words)?;
        self.0.words.iter().position(|word| word == repeated)
    }

    /// Those at some positions, unless a position comes twice.
    pub fn at(&self, positions: &[usize]) -> Option<Self> {
        let is_run = positions.is_sorted_by(|a, b| a < b);
        (is_run || first_repeated(positions).is_none())
            .then(|| Self::of_words(self.scale(), positions.iter().map(|&position| self.0.words[position]).collect()))
    }

    /// One after another, if that repeats none.
    pub fn joined(parts: &[&Self]) -> Option<Self> {
        let scale = parts.iter().try_fold(parts.first()?.scale(), |scale, part| scale.shared(part.scale()))?;
        let points: Vec<_> = parts.iter().flat_map(|part| part.points()).collect();
        Self::new(scale, points.into_iter()).ok().filter(|all| all.first_repeated().is_none())
    }

    /// The mean of each run of `count`.
    pub fn means(&self, count: usize) -> Result<Self> {
        let scale = match self.scale() {
            Scale::Number(dtype) if !dtype.is_float() => Scale::Number(DType::Float64),
            other => other,
        };
        let mean = |run: usize| {
            let positions = run * count..(run + 1) * count;
            if scale.is_float() {
                Point::Float(positions.map(|position| self.point(position).float()).sum::<f64>() / count as f64)
            } else {
                Point::Int(self.0.words[positions].iter().map(|&word| i128::from(word)).sum::<i128>() / count as i128)
            }
        };
        Self::new(scale, (0..self.len() / count).map(mean))
    }

    /// Where each of `wanted` stands among these, or `None` if each is in its place. The error tells how they differ,
    /// with `wanted` first.
    pub fn order_for(&self, wanted: &Self) -> Result<Option<Vec<usize>>> {
        if self == wanted {
            return Ok(None);
        }
        let Some(scale) = self.scale().shared(wanted.scale()) else {
            bail!("one has {} and the other {}", wanted.scale().title(), self.scale().title());
        };
        let [ours, theirs] = [self, wanted].map(|side| Vec::from_iter(side.points().map(|point| scale.word(point))));
        if ours == theirs {
            return Ok(None);
        }
        let places: HashMap<_, _> = ours.iter().zip(0..).collect();
        let found: Vec<_> = theirs.iter().map_while(|word| places.get(word).copied()).collect();
        let are_distinct = places.len() == ours.len() && first_repeated(&found).is_none();
        if are_distinct && found.len() == theirs.len() && found.len() == ours.len() {
            return Ok(Some(found));
        }
        let at = ours.iter().zip(&theirs).take_while(|(ours, theirs)| ours == theirs).count();
        let shown = |side: &Self, at: usize| if at < side.len() { side.text(at) } else { "none".to_owned() };
        // In two orders, the first position would not show what keeps them from being aligned.
        if at < found.len().min(ours.len()) && are_distinct {
            let used: std::collections::HashSet<_> = found.iter().collect();
            let only = match (0..ours.len()).find(|position| !used.contains(position)) {
                Some(position) if found.len() == theirs.len() => self.text(position),
                _ => shown(wanted, found.len()),
            };
            bail!("only one has {only}, and at position {at} they are {} and {}", shown(wanted, at), shown(self, at));
        }
        bail!("at position {at} they are {} and {}", shown(wanted, at), shown(self, at))
    }
}
