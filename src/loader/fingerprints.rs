//! An order for rows that have none of their own: by what is in them.
//!
//! A join or `GROUP BY` gives its rows in another order under another memory limit, and may round floats otherwise. So
//! floats only decide between rows that are alike in all else.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field};
use arrow::row::{RowConverter, SortField};
use tensql_core::Result;
use tensql_core::column::Lists;
use tensql_core::ops::{mixed, mixed_bytes};
use tensql_core::types::children;

fn has_floats(field: &Field) -> bool {
    field.data_type().is_floating() || children(field.data_type()).iter().any(|child| has_floats(child))
}

/// For each row, a hash of its columns without floats, and one of the others. The order of the columns does not count.
pub fn fingerprints(batch: &RecordBatch) -> Result<Vec<[u64; 2]>> {
    let mut all = vec![[0u64; 2]; batch.num_rows()];
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let (name, part) = (mixed_bytes(0, field.name().as_bytes()), usize::from(has_floats(field)));
        all.iter_mut().zip(hashes(column)?).for_each(|(row, own)| row[part] = row[part].wrapping_add(mixed(name, own)));
    }
    Ok(all)
}

fn hashes(array: &ArrayRef) -> Result<Vec<u64>> {
    let mut own: Vec<_> = match (Lists::of(array), array.data_type()) {
        (Some(lists), _) => {
            let items = lists.used_values();
            let spans =
                (0..lists.len).map(|row| lists.start(row) - lists.start(0)..lists.start(row + 1) - lists.start(0));
            let (data, width) = (items.to_data(), items.data_type().primitive_width());
            let each = if width.is_none() || items.null_count() > 0 { hashes(&items)? } else { Vec::new() };
            // A row has the same hash, whether or not another in its batch has a null.
            let of_span = |span: Range<usize>| match width {
                Some(width) if items.null_count() == 0 || span.clone().all(|item| items.is_valid(item)) => {
                    mixed_bytes(0, &data.buffers()[0][data.offset() * width..][span.start * width..span.end * width])
                }
                _ => each[span].iter().fold(1, |state, &item| mixed(state, item)),
            };
            spans.map(of_span).collect()
        }
        (_, DataType::Struct(_)) => {
            array.as_struct().columns().iter().try_fold(vec![0; array.len()], |states, field| {
                Result::<_>::Ok(states.into_iter().zip(hashes(field)?).map(|(state, own)| mixed(state, own)).collect())
            })?
        }
        (_, kind) => {
            let rows =
                RowConverter::new(vec![SortField::new(kind.clone())])?.convert_columns(std::slice::from_ref(array))?;
            rows.iter().map(|row| mixed_bytes(0, row.data())).collect()
        }
    };
    own.iter_mut().enumerate().filter(|(row, _)| array.is_null(*row)).for_each(|(_, own)| *own = 0);
    Ok(own)
}
