//! The rows of two tables that have the same key, read side by side, where the keys are known and ascend.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{SortOptions, concat, concat_batches, filter, filter_record_batch};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::physical_plan::ExecutionPlan;
use tensql_core::Result;
use tensql_core::column::{Rewrite, batch_of};

use super::ScanExec;
use super::morsels::Piece;
use super::shard::Shard;
use crate::error::cause;
use crate::files::read::{Batches, Reader, Request, Unit};

/// A unit ends where the pieces of both sides do, so that no chunk is decoded twice, or else after this much.
const UNIT_BYTES: usize = 32 << 20;

/// A scan without a filter, and the key of each row of its table.
pub(crate) struct Keyed {
    scan: Arc<ScanExec>,
    column: usize,
    keys: ArrayRef,
    pieces: Vec<Piece>,
}

impl Keyed {
    /// `None` unless the files know a column of the scan, and each of its values is above the one before.
    pub(super) fn new(mut scan: ScanExec, shards: &[Arc<Shard>], column: usize) -> Option<Self> {
        scan.progress.take().iter().for_each(|bar| bar.dec_length(scan.rows() as u64));
        let stored = scan.stored[scan.sources[column]?];
        let parts = shards.iter().map(|shard| shard.known(stored)).collect::<Option<Vec<_>>>()?;
        let keys = concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref))).ok()?;
        // Floats have two zeros.
        let is_plain = keys.null_count() == 0 && !keys.data_type().is_floating();
        let compare = make_comparator(&keys, &keys, SortOptions::default()).ok().filter(|_| is_plain)?;
        let pieces = scan.morsels.iter().flatten().cloned().collect();
        (1..keys.len()).all(|row| compare(row - 1, row).is_lt()).then(|| Self {
            scan: scan.into(),
            column,
            keys,
            pieces,
        })
    }

    /// The number in the table of each row, with its piece.
    fn rows(&self) -> impl Iterator<Item = (usize, &Piece)> {
        self.pieces.iter().flat_map(|piece| (piece.table_row..).take(piece.len()).map(move |row| (row, piece)))
    }

    /// Those of some rows of the table that are marked.
    fn read(&self, rows: &Range<usize>, marked: &BooleanBuffer) -> Result<RecordBatch> {
        let first = self.pieces.partition_point(|piece| piece.table_row + piece.len() <= rows.start);
        let mut batches = Vec::new();
        for piece in self.pieces[first..].iter().take_while(|piece| piece.table_row < rows.end) {
            let (start, end) = (rows.start.max(piece.table_row), rows.end.min(piece.table_row + piece.len()));
            let mut own = marked.slice(start, end - start);
            if own.count_set_bits() == 0 {
                continue;
            }
            for batch in self.scan.clone().read(piece.part(start - piece.table_row..end - piece.table_row)) {
                let batch = batch.map_err(cause)?;
                batches.push(filter_record_batch(&batch, &own.slice(0, batch.num_rows()).into())?);
                own = own.slice(batch.num_rows(), own.len() - batch.num_rows());
            }
        }
        Ok(concat_batches(&self.scan.schema(), &batches)?)
    }
}

struct Zipped {
    sides: [Keyed; 2],
    /// For each side, which of its table's rows have a partner.
    marked: [BooleanBuffer; 2],
    schema: SchemaRef,
    units: Vec<Unit>,
    /// For each unit and side, the rows of the table that it spans.
    spans: Vec<[Range<usize>; 2]>,
}

/// A file that has the columns of the first side and then those of the second, each after its side's number.
pub(super) fn zipped(sides: [Keyed; 2]) -> Result<Shard> {
    let compare = make_comparator(&sides[0].keys, &sides[1].keys, SortOptions::default())?;
    let mut marked = sides.each_ref().map(|side| BooleanBufferBuilder::new(side.keys.len()));
    marked.iter_mut().zip(&sides).for_each(|(marked, side)| marked.append_n(side.keys.len(), false));
    let (mut units, mut spans) = (Vec::<Unit>::new(), Vec::<[Range<usize>; 2]>::new());
    let [mut left, mut right] = sides.each_ref().map(|side| side.rows().peekable());
    let (mut before, mut row_bytes) = (None::<[&Piece; 2]>, Vec::new());
    while let (Some(&(ours, our_piece)), Some(&(theirs, their_piece))) = (left.peek(), right.peek()) {
        let order = compare(ours, theirs);
        left.next_if(|_| order != Ordering::Greater);
        right.next_if(|_| order != Ordering::Less);
        if order != Ordering::Equal {
            continue;
        }
        let (rows, pieces) = ([ours, theirs], [our_piece, their_piece]);
        let are_new = [0, 1].map(|side| before.is_none_or(|before| !std::ptr::eq(before[side], pieces[side])));
        if are_new != [false; 2] {
            let each = sides.iter().zip(pieces);
            row_bytes = each
                .flat_map(|(side, piece)| (0..side.scan.sources.len()).map(|at| side.scan.bytes_in(piece, at)))
                .collect();
            if are_new == [true; 2] || units.last().is_some_and(|unit| unit.bytes.iter().sum::<usize>() >= UNIT_BYTES) {
                units.push(Unit { rows: 0, bytes: vec![0; row_bytes.len()], by_rows: false });
                spans.push(rows.map(|row| row..row));
            }
        }
        before = Some(pieces);
        if let (Some(unit), Some(span)) = (units.last_mut(), spans.last_mut()) {
            unit.rows += 1;
            unit.bytes.iter_mut().zip(&row_bytes).for_each(|(bytes, more)| *bytes += more);
            for side in 0..2 {
                span[side].end = rows[side] + 1;
                marked[side].set_bit(rows[side], true);
            }
        }
    }
    drop((left, right));
    let fields = sides.iter().zip(1..).flat_map(|(side, number)| {
        let fields = side.scan.schema().fields().to_vec().into_iter();
        fields.map(move |field| field.as_ref().clone().with_name(format!("{number}.{}", field.name())))
    });
    let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    let name = format!("{} beside {}", sides[0].scan.name, sides[1].scan.name);
    let is_near = sides.iter().flat_map(|side| &side.pieces).all(|piece| piece.shard.is_near);
    let columns = schema.fields().iter().map(Rewrite::unchanged).collect();
    let reader = Zipped { sides, marked: marked.map(|mut marked| marked.finish()), schema, units, spans };
    Ok(Shard { is_near, ..Shard::of_columns(name, Arc::new(reader), Arc::default(), columns) })
}

impl Reader for Zipped {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn units(&self) -> &[Unit] {
        &self.units
    }

    fn decode(&self, request: &Request) -> Result<Batches> {
        let mut columns = Vec::new();
        for ((side, rows), marked) in self.sides.iter().zip(&self.spans[request.unit]).zip(&self.marked) {
            columns.extend(side.read(rows, marked)?.into_parts().1);
        }
        let whole = batch_of(self.schema(), columns, self.units[request.unit].rows)?;
        request.answer(whole.project(&request.numbers())?)
    }

    fn known(&self, column: usize) -> Option<ArrayRef> {
        let [first, second] = &self.sides;
        let is_key = column == first.column || column == first.scan.sources.len() + second.column;
        is_key.then(|| filter(&first.keys, &BooleanArray::from(self.marked[0].clone())).ok())?
    }
}
