//! Reads rows of one variable.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use arrow::compute::{concat, take};
use arrow::datatypes::{Field, FieldRef};
use tensql_core::Result;
use tensql_core::column::{Extents, Stored, nest};
use tensql_core::types::{ColumnType, Cut, Region};

use super::bands::{BAND_BYTES, Key, Part};
use crate::files::grid::{Cells, Decoding, Selection, gather};
use crate::files::read::{Request, Wanted};

/// A variable that can be read.
pub struct Readable {
    pub cells: Cells,
    pub shape: Vec<usize>,
    /// The one that the rows run along. Without it, each row is all of the variable.
    pub axis: Option<usize>,
    /// Whether a later axis has the name of that one.
    pub has_rows_twice: bool,
    pub decoding: Decoding,
    pub is_far: bool,
    /// All its rows, if they were read when the file was opened.
    pub known: Option<ArrayRef>,
}

pub struct Column {
    pub field: FieldRef,
    pub readable: Result<Arc<Readable>>,
}

/// A variable's values as a column: tensors, nested lists, or plain values.
fn shaped(values: ArrayRef, len: usize, shape: Vec<usize>, field: &Field) -> Result<ArrayRef> {
    let stored = Stored { values, len, nulls: None, extents: Extents::Uniform(shape) };
    ColumnType::declared(field)?.map_or_else(|| nest(&stored), |column| stored.to_array(&column, field.data_type()))
}

impl Readable {
    pub fn row_shape(&self) -> Vec<usize> {
        (0..self.shape.len()).filter(|&axis| Some(axis) != self.axis).map(|axis| self.shape[axis]).collect()
    }

    pub fn region(&self, wanted: &Wanted) -> Region {
        wanted.region.clone().unwrap_or_else(|| Region::whole(self.shape.len() - usize::from(self.axis.is_some())))
    }

    /// The decoded bytes of a region of one row.
    pub fn row_bytes(&self, region: &Region) -> usize {
        let width = self.decoding.data_type().primitive_width().unwrap_or(self.cells.width());
        region.shape(&self.row_shape()).iter().fold(width, |bytes, &size| bytes.saturating_mul(size))
    }

    /// The rows of a chunk, if rows run along an axis.
    pub fn height(&self) -> Option<usize> {
        self.axis.filter(|_| self.known.is_none()).map(|axis| self.cells.chunk[axis].min(self.shape[axis]).max(1))
    }

    /// The most bytes of one band of chunks that are kept in memory.
    pub fn most_band_bytes(&self) -> usize {
        BAND_BYTES.max(2 * self.cells.chunk_bytes())
    }

    fn selection(&self, region: &Region, rows: &Cut) -> Result<Selection> {
        let mut whole = region.clone();
        self.axis.into_iter().for_each(|axis| whole.0.insert(axis, rows.clone()));
        Selection::new(&self.shape, &self.cells.chunk, &whole, self.axis)
    }

    /// The bytes that are decoded for each row of a region.
    pub fn row_work(&self, region: &Region) -> usize {
        let chunks = self.selection(region, &Cut::One(0)).map_or(0, |selection| selection.chunk_count());
        self.height().map_or(0, |height| chunks.saturating_mul(self.cells.chunk_bytes()) / height)
    }

    /// The stored elements of some rows, for each region.
    fn stored(&self, regions: &[Region], rows: &Cut, is_on_disk: bool) -> Result<Vec<ArrayRef>> {
        let selections = regions.iter().map(|region| self.selection(region, rows)).collect::<Result<Vec<_>>>()?;
        gather(&self.cells, &selections, self.is_far, is_on_disk)
    }

    /// All its stored elements.
    pub fn all_stored(&self) -> Result<ArrayRef> {
        Ok(self.stored(&[Region::whole(self.row_shape().len())], &Cut::All, false)?.remove(0))
    }

    fn key(self: &Arc<Self>, regions: &[Region], part: Part) -> Key {
        Key { variable: Arc::as_ptr(self).addr(), regions: regions.to_vec(), part }
    }

    /// As [`Self::stored`], from bands that other requests need too.
    fn shared(
        self: &Arc<Self>,
        regions: &[Region],
        rows: &Cut,
        request: &Request,
        [height, size]: [usize; 2],
    ) -> Result<Vec<ArrayRef>> {
        let (shape, mut parts) = (self.row_shape(), vec![Vec::new(); regions.len()]);
        let row_bytes: usize = regions.iter().map(|region| self.row_bytes(region)).sum();
        let rows = Vec::from_iter((0..rows.count(size)).map(|at| rows.position(at)));
        for rows in rows.chunk_by(|a, b| a / height == b / height) {
            let band = rows[0] / height * height..size.min((rows[0] / height + 1) * height);
            let (bytes, taken) = (band.len().saturating_mul(row_bytes), overlap(&band, &request.rows));
            let decode = || {
                self.stored(
                    regions,
                    &Cut::Even { start: band.start, size: band.len(), step: 1 },
                    bytes > self.most_band_bytes(),
                )
            };
            let whole = request.bands.get(
                self.key(regions, Part::Band(band.start / height)),
                [bytes, band.len(), taken],
                decode,
            )?;
            for ((values, region), parts) in whole.iter().zip(regions).zip(&mut parts) {
                let count: usize = region.shape(&shape).iter().product();
                let runs = rows.chunk_by(|a, b| a + 1 == *b);
                parts.extend(runs.map(|run| values.slice((run[0] - band.start) * count, run.len() * count)));
            }
        }
        parts.iter().map(|parts| Ok(concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?)).collect()
    }

    fn columns(&self, stored: Vec<ArrayRef>, wanted: &[&Wanted], len: usize) -> Result<Vec<ArrayRef>> {
        let column = |(values, wanted): (ArrayRef, &&Wanted)| {
            shaped(self.decoding.decode(values)?, len, self.region(wanted).shape(&self.row_shape()), &wanted.field)
        };
        stored.into_iter().zip(wanted).map(column).collect()
    }

    /// A column for each of `wanted`, which are all of this variable. `rows` ascend, and are some of the request's.
    pub fn read(self: &Arc<Self>, wanted: &[&Wanted], rows: &Cut, request: &Request) -> Result<Vec<ArrayRef>> {
        let (regions, len) = (Vec::from_iter(wanted.iter().map(|wanted| self.region(wanted))), rows.count(0));
        if let Some(known) = &self.known {
            let picked =
                || take(known, &UInt64Array::from_iter_values((0..len).map(|at| rows.position(at) as u64)), None);
            return Ok(vec![rows.run().map_or_else(picked, |run| Ok(known.slice(run.start, len)))?; wanted.len()]);
        }
        if request.bands.is_new(Arc::as_ptr(self).addr()) {
            self.cells.source.check(true)?;
        }
        let Some((height, size)) = self.height().zip(self.axis.map(|axis| self.shape[axis])) else {
            return self.repeated(wanted, &regions, len, request);
        };
        let is_edge = |row: usize| row.is_multiple_of(height) || row == size;
        let is_alone = request.grain.is_multiple_of(height) || is_edge(request.rows.start) && is_edge(request.rows.end);
        let stored = if is_alone {
            self.stored(&regions, rows, false)
        } else {
            self.shared(&regions, rows, request, [height, size])
        };
        self.columns(stored?, wanted, len)
    }

    /// Arrow cannot repeat a row by a stride, so all the batches of a scan are slices of one that repeats it.
    fn repeated(
        self: &Arc<Self>,
        wanted: &[&Wanted],
        regions: &[Region],
        len: usize,
        request: &Request,
    ) -> Result<Vec<ArrayRef>> {
        let (times, bytes) =
            (len.next_power_of_two(), regions.iter().map(|region| self.row_bytes(region)).sum::<usize>());
        let once = || self.columns(self.stored(regions, &Cut::All, false)?, wanted, 1);
        let once = || request.bands.get(self.key(regions, Part::Repeats(0)), [bytes, 1, 0], once);
        let repeat = || {
            once()?
                .iter()
                .map(|row| {
                    Ok(if times == 1 { row.clone() } else { take(row, &UInt64Array::from_value(0, times), None)? })
                })
                .collect()
        };
        let all =
            request.bands.get(self.key(regions, Part::Repeats(times)), [bytes.saturating_mul(times), 1, 0], repeat)?;
        Ok(all.iter().map(|column| column.slice(0, len)).collect())
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> usize {
    (a.start.max(b.start)..a.end.min(b.end)).len()
}
