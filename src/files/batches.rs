//! Measures record batches, and cuts them by their bytes.

use arrow::array::{ArrayData, RecordBatch, make_array};
use arrow::buffer::Buffer;
use bytes::Bytes;
use datafusion::error::Result;
use tensql_core::column::{Rewrite, batch_of, referenced_bytes};

/// The bytes of a batch's own rows, not of the buffers that it is a slice of.
pub(crate) fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| referenced_bytes(column)).sum()
}

/// Slices of at most `rows` rows, halved again while they have more than `most_bytes` and more than one row.
pub fn cut(batch: &RecordBatch, rows: usize, most_bytes: usize) -> Vec<RecordBatch> {
    let slices =
        (0..batch.num_rows()).step_by(rows).map(|start| batch.slice(start, rows.min(batch.num_rows() - start)));
    let halved = |slice: RecordBatch| {
        let too_large = slice.num_rows() > 1 && batch_bytes(&slice) > most_bytes;
        if too_large { cut(&slice, slice.num_rows().div_ceil(2), most_bytes) } else { vec![slice] }
    };
    slices.flat_map(halved).collect()
}

/// Slices of about `bytes` each, or of one row, with their sizes.
pub(crate) fn slices(batch: &RecordBatch, bytes: usize) -> impl Iterator<Item = (RecordBatch, usize)> {
    let rows = (bytes / batch_bytes(batch).div_ceil(batch.num_rows().max(1)).max(1)).max(1);
    cut(batch, rows, usize::MAX).into_iter().map(|slice| {
        let bytes = batch_bytes(&slice);
        (slice, bytes)
    })
}

/// The same batch, whose buffers no longer tell the size of the file or table that they are slices of. A memory limit
/// would count all of that for each batch.
pub(crate) fn with_own_sizes(batch: RecordBatch) -> Result<RecordBatch> {
    struct Slice(Buffer);

    impl AsRef<[u8]> for Slice {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    fn own(data: &ArrayData) -> ArrayData {
        let buffers = data.buffers().iter().map(|buffer| match buffer.len() {
            0 => buffer.clone(),
            _ => Bytes::from_owner(Slice(buffer.clone())).into(),
        });
        let builder = data
            .clone()
            .into_builder()
            .buffers(buffers.collect())
            .child_data(data.child_data().iter().map(own).collect());
        // SAFETY: every buffer has the same bytes, at the same address, as in the valid array that this is made from.
        unsafe { builder.build_unchecked() }
    }
    let columns = batch.columns().iter().map(|column| make_array(own(&column.to_data()))).collect();
    Ok(batch_of(batch.schema(), columns, batch.num_rows())?)
}

/// An error of a column's rewrite, in a batch whose first row has this number.
pub fn in_column(rewrite: &Rewrite, first_row: usize, error: tensql_core::Error) -> tensql_core::Error {
    let row = error.row().map_or_else(String::new, |row| format!(", row {}", first_row + row));
    tensql_core::fault!("column '{}'{row}: {error}", rewrite.field.name())
}
