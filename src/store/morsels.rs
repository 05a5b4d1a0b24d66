//! Cuts a table into morsels: runs of rows of a few megabytes, each of which one thread reads.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use tensql_core::Result;
use tensql_core::column::{BATCH_BYTES, Rewrite, batch_of};

use super::shard::Shard;
use crate::files::batches::in_column;
use crate::files::read::{Bands, Batches, Pace, Request};

/// The size of the blocks that a shuffle reads, in a table that then has no more than the most.
const BLOCK_BYTES: usize = 256 << 10;
const MOST_BLOCKS: usize = 1 << 18;

/// Some rows of one unit.
#[derive(Clone)]
pub(super) struct Piece {
    pub shard: Arc<Shard>,
    unit: usize,
    pub rows: Range<usize>,
    pub row_bytes: usize,
    pace: Pace,
    /// All the pieces of a scan have the same.
    bands: Arc<Bands>,
    /// The number of the first row in its file, and in the table.
    pub file_row: usize,
    pub table_row: usize,
}

pub(super) type Morsel = Vec<Piece>;

/// The pieces of the first `limit` rows, for a scan of these columns.
pub(super) fn pieces(shards: &[Arc<Shard>], columns: &[usize], limit: usize) -> Vec<Piece> {
    let (mut pieces, mut table_row) = (Vec::new(), 0usize);
    let bands = Arc::<Bands>::default();
    for shard in shards {
        let (mut file_row, pace) =
            (0, shard.reader.pace(&Vec::from_iter(columns.iter().map(|&column| &shard.wanted[column]))));
        for (index, unit) in shard.reader.units().iter().enumerate().filter(|(_, unit)| unit.rows > 0) {
            let rows = 0..unit.rows.min(limit - table_row);
            let row_bytes = columns
                .iter()
                .fold(0usize, |sum, &column| sum.saturating_add(shard.bytes(index, column)))
                .div_ceil(unit.rows);
            let whole = Piece {
                shard: shard.clone(),
                unit: index,
                rows,
                row_bytes,
                pace,
                bands: bands.clone(),
                file_row,
                table_row,
            };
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

/// Packs pieces into morsels of up to `bytes`, in order. There is at least one.
pub(super) fn pack(pieces: impl IntoIterator<Item = Piece>, bytes: usize) -> Vec<Morsel> {
    let (mut morsels, mut filled) = (vec![Morsel::new()], 0usize);
    for piece in pieces {
        if filled > 0 && filled.saturating_add(piece.work()) > bytes {
            morsels.push(Morsel::new());
            filled = 0;
        }
        filled = filled.saturating_add(piece.work());
        morsels.last_mut().expect("there is always a last morsel").push(piece);
    }
    morsels
}

/// The same rows, with pieces that follow one another in a unit as one.
pub(super) fn joined(morsel: &Morsel) -> impl Iterator<Item = Piece> {
    let follows =
        |a: &Piece, b: &Piece| Arc::ptr_eq(&a.shard, &b.shard) && (a.unit, a.rows.end) == (b.unit, b.rows.start);
    morsel.chunk_by(follows).map(|run| Piece { rows: run[0].rows.start..run[run.len() - 1].rows.end, ..run[0].clone() })
}

impl Piece {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn bytes(&self) -> usize {
        self.len().saturating_mul(self.row_bytes)
    }

    /// The bytes that are decoded for it.
    fn work(&self) -> usize {
        self.len().saturating_mul(self.row_bytes.max(self.pace.row_work))
    }

    /// From its first row that is marked among those of its file, to its last.
    pub fn within(&self, marked: &BooleanBuffer) -> Option<Self> {
        let own = marked.slice(self.file_row, self.len());
        Some(self.part(own.set_indices().next()?..own.set_slices().last()?.1))
    }

    pub fn row_bytes_of(&self, column: usize) -> usize {
        self.shard.bytes(self.unit, column).div_ceil(self.shard.reader.units()[self.unit].rows)
    }

    /// Some of its rows, counted from its own first.
    pub fn part(&self, rows: Range<usize>) -> Self {
        Self {
            rows: self.rows.start + rows.start..self.rows.start + rows.end,
            file_row: self.file_row + rows.start,
            table_row: self.table_row + rows.start,
            ..self.clone()
        }
    }

    /// Parts of about `bytes`. A unit that must be decoded stays whole.
    fn split(&self, bytes: usize) -> impl Iterator<Item = Self> {
        let (Pace { grain, row_work }, is_cut) = (self.pace, self.is_read_by_rows() && self.row_bytes > 0);
        let step =
            if is_cut { (bytes / self.row_bytes.max(row_work) / grain).max(1) * grain } else { self.len().max(1) };
        (0..self.len()).step_by(step).map(move |start| self.part(start..self.len().min(start + step)))
    }

    pub fn is_read_by_rows(&self) -> bool {
        self.shard.reader.units()[self.unit].by_rows
    }

    /// Whether one of its rows can be read from a local disk without decoding any other.
    pub fn is_plain(&self) -> bool {
        self.is_read_by_rows() && self.shard.is_near && self.pace.grain == 1 && self.pace.row_work <= self.row_bytes
    }

    /// What asks for some of its rows, counted from its own first.
    fn request(&self, columns: &[usize], rows: Range<usize>) -> Request {
        let columns = columns.iter().map(|&column| self.shard.wanted[column].clone()).collect();
        let rows = self.rows.start + rows.start..self.rows.start + rows.end;
        Request {
            unit: self.unit,
            batch_rows: rows.len(),
            rows,
            keep: None,
            columns,
            grain: 1,
            bands: self.bands.clone(),
        }
    }

    /// All of the unit that this is a piece of.
    pub fn whole_unit(&self, columns: &[usize]) -> Result<RecordBatch> {
        let rows = 0..self.shard.reader.units()[self.unit].rows;
        Request { rows, ..self.request(columns, 0..0) }.read_at_once(&self.shard.reader)
    }

    /// The piece's rows as the file has them: all, or those that `keep` marks.
    pub fn read(&self, columns: &[usize], batch_rows: usize, keep: Option<BooleanArray>) -> Result<Batches> {
        Request { batch_rows, keep, grain: self.pace.grain, ..self.request(columns, 0..self.len()) }
            .read(&self.shard.reader)
    }

    /// All its rows and columns, as those of `schema`.
    pub fn formatted(&self, columns: &[usize], schema: &SchemaRef) -> Result<RecordBatch> {
        let stored = self.read_rows(columns, 0..self.len())?;
        let column = |(rewrite, array): (&Rewrite, _)| {
            rewrite.apply(array).map_err(|error| in_column(rewrite, self.table_row, error))
        };
        let arrays = self.shard.columns.iter().zip(stored.columns()).map(column).collect::<Result<_>>()?;
        Ok(batch_of(schema.clone(), arrays, self.len())?)
    }

    /// Some rows of a piece that is read by rows, counted from its own first.
    pub fn read_rows(&self, columns: &[usize], rows: Range<usize>) -> Result<RecordBatch> {
        self.request(columns, rows).read_at_once(&self.shard.reader)
    }
}
