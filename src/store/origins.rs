//! Finds the stored row that holds a file which a function could not decode.
//!
//! A function sees batches, whose rows no longer have their numbers. So each thread notes the scan that it last read.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use arrow::array::{Array, ArrayRef, AsArray};
use tensql_core::Error;
use tensql_core::eval::encoded_images;

use super::ScanExec;
use super::morsels::{Morsel, Piece};
use super::reading::describe_row;

/// A scan's morsels and columns, and the first row of the piece that was started.
type Note = (Weak<[Morsel]>, Arc<[usize]>, usize);

thread_local! {
    static LAST: RefCell<Option<Note>> = const { RefCell::new(None) };
}

pub(super) fn note(scan: &ScanExec, piece: &Piece) {
    LAST.set(Some((Arc::downgrade(&scan.morsels), scan.stored.clone(), piece.table_row)));
}

/// The error of a row of these inputs, with the file, column and row of the table that has the same bytes.
pub(crate) fn with_origin(error: Error, inputs: &[ArrayRef]) -> Error {
    let bytes = error.row().and_then(|row| inputs.iter().find_map(|input| encoded_images(input)?.nth(row)?));
    match bytes.zip(LAST.take()).and_then(|(bytes, note)| find(bytes, note)) {
        Some(origin) => error.context(origin),
        None => error,
    }
}

fn find(bytes: &[u8], (morsels, stored, started): Note) -> Option<String> {
    let morsels = morsels.upgrade()?;
    let mut pieces: Vec<_> = morsels.iter().flatten().collect();
    pieces.sort_by_key(|piece| piece.table_row.abs_diff(started));
    for piece in pieces {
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
    match encoded_images(column) {
        Some(mut files) => files.position(|file| file == Some(bytes)),
        None => column.as_struct_opt()?.columns().iter().find_map(|field| position(bytes, field)),
    }
}
