//! Reads a scan's pieces, and formats the rows that pass its filter.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, Int64Array, RecordBatch};
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use tensql_core::column::batch_of;
use tensql_core::fault;

use super::ScanExec;
use super::filter::RowFilter;
use super::morsels::Piece;
use crate::error::running;
use crate::files::batches::cut;

/// The rows of plain columns that a filter is given at once.
const FILTER_ROWS: usize = 1 << 16;

/// Gives the number within its piece of each row of a batch.
pub(super) type Numbers<'a> = &'a dyn Fn(usize) -> usize;

impl ScanExec {
    pub(super) fn read(self: Arc<Self>, piece: Piece) -> Box<dyn Iterator<Item = Result<RecordBatch>> + Send> {
        self.start(piece).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
    }

    fn start(self: Arc<Self>, piece: Piece) -> Result<Box<dyn Iterator<Item = Result<RecordBatch>> + Send>> {
        let (rows, most_bytes) = (self.rows_at_once(&piece), 2 * self.batch_bytes);
        let keep = self.filter.as_ref().map(|filter| self.passing(filter, &piece)).transpose()?;
        let kept: Option<Vec<_>> = keep.as_ref().map(|keep| keep.values().set_indices().collect());
        self.count(kept.as_ref().map_or(0, |kept| piece.len() - kept.len()));
        let batches = piece.read(&self.stored, rows, keep);
        let sized = batches.map_err(|error| in_file(error, &piece))?.flat_map(move |batch| {
            batch.map_or_else(
                |error| vec![Err(error)],
                |batch| cut(&batch, rows, most_bytes).into_iter().map(Ok).collect(),
            )
        });
        let mut done = 0;
        Ok(Box::new(sized.map(move |batch| {
            tensql_core::threads::checkpoint().map_err(running)?;
            let (batch, first) = (batch.map_err(|error| in_file(error, &piece))?, done);
            done += batch.num_rows();
            self.count(batch.num_rows());
            self.note_reading(piece.table_row);
            self.format(&piece, &batch, &|row| kept.as_ref().map_or(first + row, |kept| kept[first + row]))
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
        for batch in piece.read(&stored, FILTER_ROWS, None).map_err(|error| in_file(error, piece))? {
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
        Ok(batch_of(self.schema(), columns.collect::<Result<_>>()?, batch.num_rows())?)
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

pub(super) fn describe_row(piece: &Piece, row: usize) -> String {
    let (in_file, in_table) = (piece.file_row + row, piece.table_row + row);
    if in_file == in_table {
        format!(", row {in_file}")
    } else {
        format!(", row {in_file} (row {in_table} of the table)")
    }
}
