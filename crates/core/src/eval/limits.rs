//! Finds the values that a spec's `finite` or `in low..high` rules out.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, UInt64Type};
use arrow::util::display::array_value_to_string;

use crate::Result;
use crate::column::{Sparse, Stored, plain_values};
use crate::types::{ColumnType, Spec};

/// For each row, what is wrong with its values, to follow the field's name.
pub fn breaches(array: &ArrayRef, column: &ColumnType, spec: &Spec) -> Result<Vec<Option<String>>> {
    // Each row's elements, and the number of zeros that are not among them.
    let (values, rows): (_, Vec<(Range<usize>, usize)>) = if column.is_sparse {
        let x = Sparse::read(array, column)?;
        let row = |row| (x.span(row), x.shape(row).iter().product::<usize>().saturating_sub(x.span(row).len()));
        (x.kept_values()?, (0..array.len()).map(row).collect())
    } else {
        let Stored { values, extents, len, .. } = Stored::read(array, column)?;
        (values, (0..len).map(|row| (extents.start(row)..extents.start(row + 1), 0)).collect())
    };
    let values = plain_values(&values);
    // As in a comparison, an end is the nearest number of the tensor's dtype.
    let rounded = |end: &crate::types::End| match values.data_type() {
        DataType::Float16 => half::f16::from_f64(end.float).to_f64(),
        DataType::Float32 => f64::from(end.float as f32),
        _ => end.float,
    };
    let ends =
        spec.range.as_ref().map(|[low, high]| (rounded(low), Some(rounded(high)).filter(|_| !high.text.is_empty())));
    let takes_float = |x: f64| {
        (!spec.is_finite || x.is_finite())
            && ends.is_none_or(|(low, high)| low <= x && high.is_none_or(|high| x < high))
    };
    let takes_integer =
        |x: i128| spec.range.as_ref().is_none_or(|[low, high]| (low.integer..high.integer).contains(&x));
    let wanted = [
        spec.is_finite.then(|| "finite".to_owned()),
        spec.range.as_ref().map(|[low, high]| format!("in {}..{}", low.text, high.text)),
    ];
    let wanted = Vec::from_iter(wanted.into_iter().flatten()).join(" and ");
    let breach = |(row, (span, zeros)): (usize, (Range<usize>, usize))| {
        if array.is_null(row) {
            return Ok(None);
        }
        let (mut first, mut count) = (None, if takes_integer(0) { 0 } else { zeros });
        // In pieces, so that the wide copy stays small.
        for start in span.clone().step_by(1 << 14) {
            let piece = values.slice(start, (span.end - start).min(1 << 14));
            let mut note = |takes: &mut dyn Iterator<Item = bool>| {
                for (at, _) in takes.enumerate().filter(|&(at, takes)| !takes && piece.is_valid(at)) {
                    (first, count) = (first.or(Some(start + at)), count + 1);
                }
            };
            match piece.data_type() {
                float if float.is_floating() => note(
                    &mut cast(&piece, &DataType::Float64)?
                        .as_primitive::<Float64Type>()
                        .values()
                        .iter()
                        .map(|&x| takes_float(x)),
                ),
                DataType::UInt64 => {
                    note(&mut piece.as_primitive::<UInt64Type>().values().iter().map(|&x| takes_integer(x.into())))
                }
                _ => note(
                    &mut cast(&piece, &DataType::Int64)?
                        .as_primitive::<Int64Type>()
                        .values()
                        .iter()
                        .map(|&x| takes_integer(x.into())),
                ),
            }
        }
        if count == 0 {
            return Ok(None);
        }
        let value = first.map_or_else(|| Ok("0".to_owned()), |at| array_value_to_string(&values, at))?;
        Ok(Some(match count {
            1 => format!("has the value {value}, which is not {wanted}"),
            _ => format!("has {count} values that are not {wanted}, such as {value}"),
        }))
    };
    rows.into_iter().enumerate().map(breach).collect()
}
