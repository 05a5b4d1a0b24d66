//! Rows of any type, chosen from several arrays. Arrow's `take` would move a fixed-size list element by element.

use arrow::array::{Array, ArrayRef, MutableArrayData, make_array, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::DataType;

use crate::Result;

/// Up to so many runs are sliced and joined, which allocates their size exactly but costs more for each.
const FEW_RUNS: usize = 256;

/// Each pick is an array and a row of it, or a null. Rows that follow one another in one array are not copied.
pub fn pick_rows(
    kind: &DataType,
    arrays: &[ArrayRef],
    picks: impl Iterator<Item = Option<(usize, usize)>>,
) -> Result<ArrayRef> {
    let mut runs: Vec<(Option<(usize, usize)>, usize)> = Vec::new();
    for pick in picks {
        match runs.last_mut() {
            Some((first, len)) if first.map(|(array, row)| (array, row + *len)) == pick => *len += 1,
            _ => runs.push((pick, 1)),
        }
    }
    let part = |&(first, len): &(Option<(usize, usize)>, usize)| match first {
        Some((array, row)) => arrays[array].slice(row, len),
        None => new_null_array(kind, len),
    };
    match &runs[..] {
        [] => Ok(new_null_array(kind, 0)),
        [only] => Ok(part(only)),
        few if few.len() <= FEW_RUNS => {
            let parts: Vec<_> = few.iter().map(part).collect();
            Ok(concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?)
        }
        many => {
            let sources: Vec<_> = arrays.iter().map(|array| array.to_data()).collect();
            let (has_nulls, rows) = (many.iter().any(|run| run.0.is_none()), many.iter().map(|run| run.1).sum());
            let mut picked = MutableArrayData::new(sources.iter().collect(), has_nulls, rows);
            for &(first, len) in many {
                match first {
                    Some((array, row)) => picked.try_extend(array, row, row + len)?,
                    None => picked.try_extend_nulls(len)?,
                }
            }
            Ok(make_array(picked.freeze()))
        }
    }
}
