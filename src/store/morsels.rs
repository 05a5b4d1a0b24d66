//! Cuts a table into morsels: runs of rows of a few megabytes, each of which one thread reads.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use tensql_core::{Result, fault};

use super::shard::{Batches, Shard, guarded};

/// The size that batches and morsels aim for: large enough to hide the cost of each, small enough to stay in cache.
pub(super) const BATCH_BYTES: usize = 4 << 20;

/// How many rows of this size make a batch, if at most `most` may.
pub(crate) fn rows_in_batch(row_bytes: usize, most: usize) -> usize {
    (BATCH_BYTES / row_bytes.max(1)).clamp(1, most)
}

/// A unit that several pieces share. The first to come decodes it, and the last lets it go.
struct Shared {
    pieces: usize,
    decoded: Mutex<Option<(RecordBatch, usize)>>,
}

/// Some rows of one unit.
#[derive(Clone)]
pub(super) struct Piece {
    pub shard: Arc<Shard>,
    unit: usize,
    pub rows: Range<usize>,
    pub row_bytes: usize,
    /// The number of the first row in its file, and in the table.
    pub file_row: usize,
    pub table_row: usize,
    shared: Option<Arc<Shared>>,
}

pub(super) type Morsel = Vec<Piece>;

/// The morsels of the first `limit` rows, for a scan of these columns.
pub(super) fn plan(shards: &[Arc<Shard>], columns: &[usize], limit: usize) -> Vec<Morsel> {
    let (mut morsels, mut filled, mut table_row) = (vec![Morsel::new()], 0usize, 0usize);
    for shard in shards {
        let mut file_row = 0;
        for (index, unit) in shard.reader.units().iter().enumerate().filter(|(_, unit)| unit.rows > 0) {
            let wanted = unit.rows.min(limit - table_row);
            let row_bytes =
                columns.iter().fold(0usize, |sum, &column| sum.saturating_add(unit.bytes[column])).div_ceil(unit.rows);
            let step = if unit.in_place && row_bytes > 0 { rows_in_batch(row_bytes, usize::MAX) } else { unit.rows };
            let shared =
                (wanted > step).then(|| Arc::new(Shared { pieces: wanted.div_ceil(step), decoded: Mutex::new(None) }));
            for start in (0..wanted).step_by(step) {
                let rows = start..wanted.min(start + step);
                let bytes = rows.len().saturating_mul(row_bytes);
                if filled > 0 && filled.saturating_add(bytes) > BATCH_BYTES {
                    morsels.push(Morsel::new());
                    filled = 0;
                }
                filled = filled.saturating_add(bytes);
                let piece = Piece {
                    shard: shard.clone(),
                    unit: index,
                    rows,
                    row_bytes,
                    file_row: file_row + start,
                    table_row: table_row + start,
                    shared: shared.clone(),
                };
                morsels.last_mut().expect("there is always a last morsel").push(piece);
            }
            file_row += wanted;
            table_row += wanted;
        }
    }
    morsels
}

impl Piece {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_in_place(&self) -> bool {
        self.shard.reader.units()[self.unit].in_place
    }

    /// All of the unit that this is a piece of.
    pub fn whole_unit(&self, columns: &[usize]) -> Result<RecordBatch> {
        let rows = self.shard.reader.units()[self.unit].rows;
        let batch = guarded(|| self.shard.reader.read(self.unit, columns, rows)?.next().transpose())?;
        batch.filter(|batch| batch.num_rows() == rows).ok_or_else(cut_short)
    }

    /// The piece's rows as the file has them.
    pub fn read(&self, columns: &[usize], batch_rows: usize) -> Result<Batches> {
        let Some(shared) = &self.shared else {
            return Ok(first_rows(guarded(|| self.shard.reader.read(self.unit, columns, batch_rows))?, self.len()));
        };
        let mut decoded = shared.decoded.lock().unwrap_or_else(PoisonError::into_inner);
        let (batch, waiting) = match decoded.take() {
            Some(known) => known,
            None => (self.whole_unit(columns)?, shared.pieces),
        };
        let rows = batch.slice(self.rows.start, self.len());
        *decoded = (waiting > 1).then_some((batch, waiting - 1));
        Ok(Box::new(std::iter::once(Ok(rows))))
    }
}

fn cut_short() -> tensql_core::Error {
    fault!("the file has fewer rows than it states")
}

/// Exactly the first `left` rows of some batches.
fn first_rows(mut batches: Batches, mut left: usize) -> Batches {
    Box::new(std::iter::from_fn(move || {
        let wanted = Some(std::mem::take(&mut left)).filter(|&wanted| wanted > 0)?;
        Some(guarded(|| batches.next().ok_or_else(cut_short)?).map(|batch| {
            left = wanted.saturating_sub(batch.num_rows());
            batch.slice(0, wanted - left)
        }))
    }))
}
