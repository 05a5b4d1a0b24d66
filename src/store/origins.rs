//! Finds the stored row that holds a file which a function could not decode.
//!
//! A function sees batches, whose rows no longer have their numbers. So each thread notes the scan that it last read.
//! Where rows have changed threads, the scans of binaries that were last planned are tried too.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, Weak};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use datafusion::physical_plan::ExecutionPlan;
use tensql_core::Error;
use tensql_core::eval::encoded_images;

use super::ScanExec;
use super::morsels::pieces;
use super::reading::describe_row;
use super::shard::Shard;

/// A scan's files and columns, and the first row of the piece that was started.
type Note = (Arc<[Weak<Shard>]>, Arc<[usize]>, usize);

thread_local! {
    static LAST: RefCell<Option<Note>> = const { RefCell::new(None) };
}

static PLANNED: Mutex<Vec<Note>> = Mutex::new(Vec::new());
const MOST_PLANNED: usize = 8;

fn has_binaries(kind: &DataType) -> bool {
    kind.is_binary()
        || matches!(kind, DataType::Struct(fields) if fields.iter().any(|field| has_binaries(field.data_type())))
}

impl ScanExec {
    /// The lock is only tried, because a fork may have left it held.
    pub(super) fn noted(self) -> Self {
        if self.schema().fields().iter().any(|field| has_binaries(field.data_type()))
            && let Ok(mut planned) = PLANNED.try_lock()
        {
            planned.retain(|(table, ..)| table[0].strong_count() > 0 && !table[0].ptr_eq(&self.table[0]));
            planned.insert(0, (self.table.clone(), self.stored.clone(), 0));
            planned.truncate(MOST_PLANNED);
        }
        self
    }

    /// Makes this the scan in which the thread looks, from this row of its table outwards.
    pub(crate) fn note_reading(&self, row: usize) {
        LAST.set(Some((self.table.clone(), self.stored.clone(), row)));
    }
}

/// What tells each image from others: its bytes, or else its path.
fn marks(column: &dyn Array) -> Option<impl Iterator<Item = Option<&[u8]>>> {
    let paths = column
        .as_struct_opt()
        .and_then(|image| image.column_by_name("path"))
        .filter(|paths| paths.data_type().is_string());
    let path = move |row: usize| {
        let paths = paths.filter(|paths| column.is_valid(row) && paths.is_valid(row))?;
        let plain = paths.as_string_opt::<i32>().map(|paths| paths.value(row));
        let large = || paths.as_string_opt::<i64>().map(|paths| paths.value(row));
        Some(plain.or_else(large).unwrap_or_else(|| paths.as_string_view().value(row)).as_bytes())
    };
    Some(encoded_images(column)?.enumerate().map(move |(row, bytes)| bytes.or_else(|| path(row))))
}

/// The error of a row of these inputs, with the file, column and row of the table that has the same bytes.
pub(crate) fn with_origin(error: Error, inputs: &[ArrayRef]) -> Error {
    let bytes = error.row().and_then(|row| inputs.iter().find_map(|input| marks(input)?.nth(row)?));
    let planned = PLANNED.try_lock().map(|planned| planned.clone()).unwrap_or_default();
    match bytes.and_then(|bytes| LAST.take().into_iter().chain(planned).find_map(|note| find(bytes, note))) {
        Some(origin) => error.context(origin),
        None => error,
    }
}

fn find(bytes: &[u8], (shards, stored, started): Note) -> Option<String> {
    let mut pieces = pieces(&shards.iter().map(Weak::upgrade).collect::<Option<Vec<_>>>()?, &stored, usize::MAX);
    pieces.sort_by_key(|piece| piece.table_row.abs_diff(started));
    for piece in &pieces {
        let mut first = 0;
        for batch in piece.read(&stored, 64, None).ok()? {
            let batch = tensql_core::threads::checkpoint().and(batch).ok()?;
            for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
                if let Some(row) = position(bytes, column) {
                    return Some(format!(
                        "{}: column '{}'{}",
                        piece.shard.name,
                        field.name(),
                        describe_row(piece, first + row)
                    ));
                }
            }
            first += batch.num_rows();
        }
    }
    None
}

fn position(bytes: &[u8], column: &dyn Array) -> Option<usize> {
    match marks(column) {
        Some(mut files) => files.position(|file| file == Some(bytes)),
        None => column.as_struct_opt()?.columns().iter().find_map(|field| position(bytes, field)),
    }
}
