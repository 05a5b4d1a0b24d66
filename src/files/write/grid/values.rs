//! A column's rows as the elements of one array.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, Scalar, StringArray, UInt64Array,
};
use arrow::buffer::Buffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;
use tensql_core::column::{cast_exactly, flatten};
use tensql_core::eval::Chain;
use tensql_core::types::times::{SECOND, TIME_UNITS};
use tensql_core::types::{Constant, DType, Scale};
use tensql_core::{Error, Result, fault};

use crate::files::grid::attributes::Attributes;
use crate::files::grid::{Calendar, NOT_A_TIME, bytes_of};

fn no_place_for_null(row: usize) -> Error {
    fault!("only floats and times have a place for a null there; filter with WHERE … IS NOT NULL, or use coalesce")
        .at_row(row)
}

/// Takes rows of one shape apart.
pub(super) struct Flattener {
    /// For tensors. Otherwise they are plain values, or lists of them.
    chain: Option<Chain>,
    /// One that the type leaves open is set by the first row.
    sizes: Vec<Option<usize>>,
}

impl Flattener {
    pub fn new(chain: Option<Chain>, sizes: Vec<Option<usize>>) -> Self {
        Self { chain, sizes }
    }

    pub fn shape(&self) -> Vec<usize> {
        self.sizes.iter().map(|size| size.unwrap_or(0)).collect()
    }

    /// In row-major order. All the elements of a null row are null.
    pub fn values(&mut self, array: &ArrayRef) -> Result<ArrayRef> {
        let stored = match &self.chain {
            Some(chain) => chain.store(std::slice::from_ref(array), &Vec::from_iter(0..self.sizes.len()))?,
            None if self.sizes.is_empty() => return Ok(array.clone()),
            None => flatten(array, &self.sizes)?,
        };
        for row in (0..stored.len).filter(|&row| stored.is_valid(row)) {
            if !self
                .sizes
                .iter_mut()
                .zip(stored.extents.shape(row))
                .all(|(known, size)| *known.get_or_insert(size) == size)
            {
                let shape = Vec::from_iter(stored.extents.shape(row));
                return Err(fault!(
                    "its shape is {shape:?}, and not {:?}; give the rows one shape with tensor_pad",
                    self.shape()
                )
                .at_row(row));
            }
        }
        let Some(null) = (0..stored.len).find(|&row| !stored.is_valid(row)) else { return Ok(stored.values) };
        if self.sizes.contains(&None) {
            return Err(
                fault!("a null has no shape, and its type tells none; filter with WHERE … IS NOT NULL").at_row(null)
            );
        }
        let count: usize = self.shape().iter().product();
        let cells = |row: usize| (stored.extents.start(row) as u64..).take(count).map(move |cell| (row, cell));
        let cells: UInt64Array =
            (0..stored.len).flat_map(cells).map(|(row, cell)| stored.is_valid(row).then_some(cell)).collect();
        Ok(take(&stored.values, &cells, None)?)
    }
}

/// Numbers or booleans as they are stored. A null float is NaN, and an error's row is the element's.
pub(super) fn as_bytes(values: &ArrayRef) -> Result<Buffer> {
    match values.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(present) if values.data_type().is_floating() => {
            let nan = Scalar::new(cast(&Float64Array::from(vec![f64::NAN]), values.data_type())?);
            Ok(bytes_of(&zip(&BooleanArray::new(present.inner().clone(), None), values, &nan)?))
        }
        Some(present) => Err(no_place_for_null(present.iter().take_while(|&is_there| is_there).count())),
        None if values.as_boolean_opt().is_some() => Ok(bytes_of(&cast(values, &DataType::UInt8)?)),
        None => Ok(bytes_of(values)),
    }
}

/// Nanoseconds as `int64` of the longest unit, up to a second, that counts them all.
fn counts(times: &[Option<i128>], since: &str, attributes: &mut Attributes) -> Result<ArrayRef> {
    let divides = |length: i64| length <= SECOND && times.iter().flatten().all(|time| time % i128::from(length) == 0);
    let &(length, word, _) = TIME_UNITS.iter().find(|(length, ..)| divides(*length)).expect("a nanosecond divides all");
    attributes.insert("units".to_owned(), format!("{word}s{since}").into());
    if times.contains(&None) {
        attributes.insert("_FillValue".to_owned(), NOT_A_TIME.into());
    }
    let count = |time: &Option<i128>| time.map_or(Ok(NOT_A_TIME), |time| (time / i128::from(length)).try_into());
    let counts =
        times.iter().map(count).collect::<Result<Vec<_>, _>>().map_err(|_| fault!("int64 cannot count its {word}s"))?;
    Ok(Arc::new(Int64Array::from(counts)))
}

/// Numbers or text for any values, and their dtype. Times follow the CF conventions, which adds to the `attributes`, and
/// so does text that is all dates of the `calendar`.
pub(super) fn stored(
    values: ArrayRef,
    calendar: Option<&str>,
    attributes: &mut Attributes,
) -> Result<(Option<DType>, ArrayRef)> {
    const SINCE: &str = " since 1970-01-01 00:00:00";
    if let Some(dtype) = DType::from_arrow(values.data_type()) {
        return Ok((Some(dtype), values));
    }
    let (times, since, (key, name)) = if values.data_type().is_string() {
        let texts = cast_exactly(&values, &DataType::Utf8)?;
        let dates = |known: Calendar, texts: &StringArray| {
            // The Julian calendar has another 1970-01-01.
            let origin = known.parse("1970-01-01")?;
            texts
                .iter()
                .map(|text| text.map_or(Some(None), |text| Some(Some(known.parse(text)? - origin))))
                .collect::<Option<Vec<_>>>()
        };
        match calendar.and_then(|name| Some((dates(Calendar::named(name)?, texts.as_string())?, name))) {
            Some((dates, name)) => (dates, SINCE, ("calendar", name)),
            None => {
                return (0..texts.len())
                    .find(|&row| texts.is_null(row))
                    .map_or(Ok((None, texts.clone())), |row| Err(no_place_for_null(row)));
            }
        }
    } else {
        let time = |time| if let Constant::Time(count) | Constant::Duration(count) = time { Some(count) } else { None };
        let times = Constant::from_array(&values)?.into_iter().map(time).collect();
        match Scale::of(values.data_type()) {
            Some(Scale::Time) => (times, SINCE, ("calendar", "proleptic_gregorian")),
            _ => (times, "", ("dtype", "timedelta64[ns]")),
        }
    };
    let counts = counts(&times, since, attributes)?;
    attributes.insert(key.to_owned(), name.into());
    Ok((Some(DType::Int64), counts))
}
