//! Reads a scan's pieces, and formats the rows that pass its filter.

use std::sync::Arc;

use arrow::array::{ArrayData, make_array};
use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::buffer::Buffer;
use arrow::compute::filter_record_batch;
use bytes::Bytes;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use tensql_core::fault;

use super::ScanExec;
use super::filter::RowFilter;
use super::morsels::{BATCH_BYTES, Piece, rows_in_batch};
use crate::error::running;
use crate::sizes::batch_bytes;

/// The rows of plain columns that a filter is given at once.
const FILTER_ROWS: usize = 1 << 16;

/// Gives the number within its piece of each row of a batch.
pub(super) type Numbers<'a> = &'a dyn Fn(usize) -> usize;

impl ScanExec {
    pub(super) fn read(self: Arc<Self>, piece: Piece) -> Box<dyn Iterator<Item = Result<RecordBatch>> + Send> {
        self.start(piece).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
    }

    fn start(self: Arc<Self>, piece: Piece) -> Result<Box<dyn Iterator<Item = Result<RecordBatch>> + Send>> {
        let rows = rows_in_batch(piece.row_bytes, self.batch_rows);
        // What must be decoded is filtered beforehand. What is read in place costs nothing until it is formatted.
        let keep = self
            .filter
            .as_ref()
            .filter(|_| !piece.is_in_place())
            .map(|filter| self.passing(filter, &piece))
            .transpose()?;
        let kept: Option<Vec<_>> = keep.as_ref().map(|keep| keep.values().set_indices().collect());
        self.count(kept.as_ref().map_or(0, |kept| piece.len() - kept.len()));
        let batches = match keep {
            Some(keep) => piece.read_kept(&self.stored, rows, &keep),
            None => piece.read(&self.stored, rows),
        };
        let sized = batches.map_err(|error| in_file(error, &piece))?.flat_map(move |batch| {
            batch.map_or_else(|error| vec![Err(error)], |batch| cut(&batch, rows).into_iter().map(Ok).collect())
        });
        let mut done = 0;
        Ok(Box::new(sized.map(move |batch| {
            let (batch, first) = (batch.map_err(|error| in_file(error, &piece))?, done);
            done += batch.num_rows();
            self.count(batch.num_rows());
            match (&kept, &self.filter) {
                (Some(kept), _) => self.format(&piece, &batch, &|row| kept[first + row]),
                (None, Some(filter)) => {
                    let keep = self.evaluate(filter, &piece, &batch, first, &self.stored)?;
                    let kept: Vec<_> = keep.values().set_indices().collect();
                    self.format(&piece, &filter_record_batch(&batch, &keep)?, &|row| first + kept[row])
                }
                (None, None) => self.format(&piece, &batch, &|row| first + row),
            }
        })))
    }

    fn count(&self, rows: usize) {
        self.progress.iter().for_each(|bar| bar.inc(rows as u64));
    }

    /// Reads only the filter's columns.
    fn passing(&self, filter: &RowFilter, piece: &Piece) -> Result<BooleanArray> {
        let mut stored: Vec<_> =
            filter.columns.iter().filter_map(|&column| Some(self.stored[self.sources[column]?])).collect();
        stored.sort_unstable();
        let mut keep = BooleanBufferBuilder::new(0);
        for batch in piece.read(&stored, FILTER_ROWS).map_err(|error| in_file(error, piece))? {
            let batch = batch.map_err(|error| in_file(error, piece))?;
            keep.append_buffer(self.evaluate(filter, piece, &batch, keep.len(), &stored)?.values());
        }
        Ok(keep.finish().into())
    }

    /// `batch` has the `stored` columns of the rows from `first` on.
    fn evaluate(
        &self,
        filter: &RowFilter,
        piece: &Piece,
        batch: &RecordBatch,
        first: usize,
        stored: &[usize],
    ) -> Result<BooleanArray> {
        let column = |&column: &usize| self.format_column(piece, batch, stored, column, &|row| first + row);
        filter.evaluate(filter.columns.iter().map(column).collect::<Result<_>>()?)
    }

    fn format(&self, piece: &Piece, batch: &RecordBatch, numbers: Numbers) -> Result<RecordBatch> {
        let columns =
            (0..self.sources.len()).map(|column| self.format_column(piece, batch, &self.stored, column, numbers));
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(self.schema(), columns.collect::<Result<_>>()?, &options)?)
    }

    /// A column of the result, from a batch of the `stored` columns.
    pub(super) fn format_column(
        &self,
        piece: &Piece,
        batch: &RecordBatch,
        stored: &[usize],
        column: usize,
        numbers: Numbers,
    ) -> Result<ArrayRef> {
        let Some(source) = self.sources[column].map(|source| self.stored[source]) else {
            return Ok(Arc::new(Int64Array::from_iter_values(
                (0..batch.num_rows()).map(|row| (piece.table_row + numbers(row)) as i64),
            )));
        };
        let rewrite = &piece.shard.columns[source];
        rewrite.apply(batch.column(stored.partition_point(|&other| other < source))).map_err(|error| {
            let row = error.row().map_or_else(String::new, |row| describe_row(piece, numbers(row)));
            running(fault!("{}: column '{}'{row}: {error}", piece.shard.name, rewrite.field.name()))
        })
    }
}

fn in_file(error: tensql_core::Error, piece: &Piece) -> datafusion::error::DataFusionError {
    running(error.context(&piece.shard.name))
}

fn describe_row(piece: &Piece, row: usize) -> String {
    let (in_file, in_table) = (piece.file_row + row, piece.table_row + row);
    if in_file == in_table {
        format!(", row {in_file}")
    } else {
        format!(", row {in_file} (row {in_table} of the table)")
    }
}

/// Slices of at most `rows` rows, halved again wherever the rows are much larger than their mean.
fn cut(batch: &RecordBatch, rows: usize) -> Vec<RecordBatch> {
    let slices =
        (0..batch.num_rows()).step_by(rows).map(|start| batch.slice(start, rows.min(batch.num_rows() - start)));
    let halved = |slice: RecordBatch| {
        let too_large = slice.num_rows() > 1 && batch_bytes(&slice) > 2 * BATCH_BYTES;
        if too_large { cut(&slice, slice.num_rows().div_ceil(2)) } else { vec![slice] }
    };
    slices.flat_map(halved).collect()
}

/// The same batch, whose buffers no longer tell the size of the file or table that they are slices of. A memory limit
/// would count all of that for each batch.
pub(super) fn with_own_sizes(batch: RecordBatch) -> Result<RecordBatch> {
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
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(batch.schema(), columns, &options)?)
}
