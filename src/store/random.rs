//! Reads rows by number, without a scan.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{FieldRef, Schema};
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use tensql_core::column::{Rewrite, batch_of};
use tensql_core::eval::Chain;
use tensql_core::types::{ColumnType, list_child};

use super::ScanExec;
use super::morsels::Piece;
use crate::error::running;

pub(crate) struct RandomAccess {
    scan: ScanExec,
    /// Each with the number of rows before it.
    pieces: Vec<(usize, Piece)>,
    /// The last unit that had to be decoded whole, and its first row in the table.
    decoded: Mutex<Option<(usize, RecordBatch)>>,
}

impl RandomAccess {
    pub fn new(scan: &ScanExec) -> Self {
        let numbered =
            |next: &mut usize, piece: &Piece| Some((std::mem::replace(next, *next + piece.len()), piece.clone()));
        Self {
            pieces: scan.morsels.iter().flatten().scan(0, numbered).collect(),
            scan: scan.clone(),
            decoded: Mutex::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.pieces.last().map_or(0, |(before, piece)| before + piece.len())
    }

    /// The rows of a range, in batches. With `uneven`, a column of plain lists that is not rectangular in some row
    /// is given as lists of tensors, so that the batches may differ in type.
    pub fn read(&self, rows: Range<usize>, uneven: bool) -> Result<Vec<RecordBatch>> {
        let first = self.pieces.partition_point(|(before, piece)| before + piece.len() <= rows.start);
        let read = |(before, piece): &(usize, Piece)| {
            let start = rows.start.saturating_sub(*before);
            self.scan.note_reading(piece.table_row);
            let stored = self.stored(piece, start..piece.len().min(rows.end - before));
            let stored = stored.map_err(|error| running(error.context(&piece.shard.name)))?;
            let (mut fields, mut columns) = (Vec::new(), Vec::new());
            for (index, field) in self.scan.schema().fields().iter().enumerate() {
                let column = self
                    .scan
                    .format_column(piece, &stored, &self.scan.stored, index, &|row| start + row)
                    .or_else(|error| {
                        let source = self.scan.sources[index].filter(|_| uneven);
                        source
                            .and_then(|source| {
                                uneven_lists(&stored.schema_ref().fields()[source], field, stored.column(source))
                            })
                            .ok_or(error)
                    })?;
                fields.push(field.as_ref().clone().with_data_type(column.data_type().clone()));
                columns.push(column);
            }
            Ok(batch_of(Arc::new(Schema::new(fields)), columns, stored.num_rows())?)
        };
        self.pieces[first..].iter().take_while(|(before, _)| *before < rows.end).map(read).collect()
    }

    /// Some of a piece's rows as the file has them, counted from its own first.
    fn stored(&self, piece: &Piece, rows: Range<usize>) -> tensql_core::Result<RecordBatch> {
        if piece.is_read_by_rows() {
            return piece.read_rows(&self.scan.stored, rows);
        }
        let mut decoded = self.decoded.lock().unwrap_or_else(PoisonError::into_inner);
        let first = piece.table_row - piece.rows.start;
        let unit = match decoded.take().filter(|(known, _)| *known == first) {
            Some((_, unit)) => unit,
            None => piece.whole_unit(&self.scan.stored)?,
        };
        Ok(decoded.insert((first, unit)).1.slice(piece.rows.start + rows.start, rows.len()))
    }
}

/// Nested lists with tensors at the outermost level that is rectangular, if nothing but their nesting made them a
/// tensor column.
fn uneven_lists(stored: &FieldRef, formatted: &FieldRef, array: &ArrayRef) -> Option<ArrayRef> {
    fn peeled(field: &FieldRef, levels: usize) -> Option<Rewrite> {
        if levels == 0 {
            let column = ColumnType::inferred(field).ok()?.filter(|column| column.tensor.rank() > 0)?;
            return Some(Chain::input(0, column.clone()).into_rewrite(field.name(), column));
        }
        Some(Rewrite::of_list(field, peeled(list_child(field.data_type())?, levels - 1)?))
    }
    if stored.extension_type_name().is_some() || peeled(stored, 0)?.field.data_type() != formatted.data_type() {
        return None;
    }
    (1..).map_while(|levels| peeled(stored, levels)).find_map(|rewrite| rewrite.apply(array).ok())
}
