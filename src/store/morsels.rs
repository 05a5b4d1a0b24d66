//! Cuts a table into morsels: runs of rows of a few megabytes, each of which one thread reads.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use tensql_core::column::BATCH_BYTES;
use tensql_core::{Result, fault};

use super::shard::Shard;
use crate::files::read::{Batches, guarded};

/// The size of the blocks that a shuffle reads, in a table that then has no more than the most.
const BLOCK_BYTES: usize = 256 << 10;
const MOST_BLOCKS: usize = 1 << 18;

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

/// The pieces of the first `limit` rows, for a scan of these columns.
pub(super) fn pieces(shards: &[Arc<Shard>], columns: &[usize], limit: usize) -> Vec<Piece> {
    let (mut pieces, mut table_row) = (Vec::new(), 0usize);
    for shard in shards {
        let mut file_row = 0;
        for (index, unit) in shard.reader.units().iter().enumerate().filter(|(_, unit)| unit.rows > 0) {
            let rows = 0..unit.rows.min(limit - table_row);
            let row_bytes =
                columns.iter().fold(0usize, |sum, &column| sum.saturating_add(unit.bytes[column])).div_ceil(unit.rows);
            let whole = Piece { shard: shard.clone(), unit: index, rows, row_bytes, file_row, table_row, shared: None };
            pieces.extend(whole.split(BATCH_BYTES));
            file_row += whole.len();
            table_row += whole.len();
        }
    }
    pieces
}

/// Small blocks of the pieces, in random order.
pub(super) fn shuffled<'a>(pieces: impl Iterator<Item = &'a Piece> + Clone, seed: u64) -> Vec<Piece> {
    let bytes = pieces.clone().map(Piece::bytes).fold(0, usize::saturating_add);
    let mut blocks: Vec<_> = pieces.flat_map(|piece| piece.split(BLOCK_BYTES.max(bytes / MOST_BLOCKS))).collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut blocks);
    blocks
}

/// The parts of the pieces that hold these rows, counted through them all.
pub(super) fn sliced<'a>(pieces: impl Iterator<Item = &'a Piece>, rows: Range<usize>) -> Vec<Piece> {
    let mut end = 0;
    let part = |piece: &Piece| {
        let start = end;
        end += piece.len();
        piece.part(rows.start.clamp(start, end) - start..rows.end.clamp(start, end) - start)
    };
    pieces.map(part).filter(|piece| piece.len() > 0).collect()
}

/// Packs pieces into morsels, in order. There is at least one.
pub(super) fn pack(mut pieces: Vec<Piece>) -> Vec<Morsel> {
    let mut by_unit = HashMap::<_, Vec<&mut Piece>>::new();
    for piece in pieces.iter_mut().filter(|piece| piece.is_in_place()) {
        by_unit.entry((Arc::as_ptr(&piece.shard), piece.unit)).or_default().push(piece);
    }
    for of_unit in by_unit.into_values().filter(|of_unit| of_unit.len() > 1) {
        let shared = Arc::new(Shared { pieces: of_unit.len(), decoded: Mutex::new(None) });
        of_unit.into_iter().for_each(|piece| piece.shared = Some(shared.clone()));
    }
    let (mut morsels, mut filled) = (vec![Morsel::new()], 0usize);
    for piece in pieces {
        if filled > 0 && filled.saturating_add(piece.bytes()) > BATCH_BYTES {
            morsels.push(Morsel::new());
            filled = 0;
        }
        filled = filled.saturating_add(piece.bytes());
        morsels.last_mut().expect("there is always a last morsel").push(piece);
    }
    morsels
}

impl Piece {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn bytes(&self) -> usize {
        self.len().saturating_mul(self.row_bytes)
    }

    /// Some of its rows, counted from its own first.
    fn part(&self, rows: Range<usize>) -> Self {
        Self {
            rows: self.rows.start + rows.start..self.rows.start + rows.end,
            file_row: self.file_row + rows.start,
            table_row: self.table_row + rows.start,
            shared: None,
            ..self.clone()
        }
    }

    /// Parts of about `bytes`. A unit that must be decoded stays whole.
    fn split(&self, bytes: usize) -> impl Iterator<Item = Self> {
        let step = if self.is_in_place() && self.row_bytes > 0 { bytes / self.row_bytes } else { self.len() }.max(1);
        (0..self.len()).step_by(step).map(move |start| self.part(start..self.len().min(start + step)))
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

    /// Those of the piece's rows that `keep` marks.
    pub fn read_kept(&self, columns: &[usize], batch_rows: usize, keep: &BooleanArray) -> Result<Batches> {
        if keep.true_count() == 0 {
            return Ok(Box::new(std::iter::empty()));
        }
        let mut of_unit = BooleanBufferBuilder::new(0);
        of_unit.append_n(self.rows.start, false);
        of_unit.append_buffer(keep.values());
        of_unit.append_n(self.shard.reader.units()[self.unit].rows - self.rows.end, false);
        let batches = guarded(|| self.shard.reader.read_kept(self.unit, columns, batch_rows, of_unit.finish().into()))?;
        Ok(only(batches, 0..keep.true_count()))
    }

    /// The piece's rows as the file has them.
    pub fn read(&self, columns: &[usize], batch_rows: usize) -> Result<Batches> {
        let Some(shared) = &self.shared else {
            return Ok(only(guarded(|| self.shard.reader.read(self.unit, columns, batch_rows))?, self.rows.clone()));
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

/// Exactly these rows of some batches.
fn only(mut batches: Batches, mut rows: Range<usize>) -> Batches {
    let in_range = std::iter::from_fn(move || {
        let wanted = Some(std::mem::take(&mut rows)).filter(|wanted| !wanted.is_empty())?;
        Some(guarded(|| batches.next().ok_or_else(cut_short)?).map(|batch| {
            let (start, end) = (wanted.start.min(batch.num_rows()), wanted.end.min(batch.num_rows()));
            rows = wanted.start - start..wanted.end - end;
            batch.slice(start, end - start)
        }))
    });
    Box::new(in_range.filter(|batch| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0)))
}
