//! What a scan asks of a file: some rows of some columns, perhaps with fewer fields or a region of each tensor.
//!
//! A format decodes as little as it can. Whatever it gives beyond the request is dropped here.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, StructArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use tensql_core::column::batch_of;
use tensql_core::types::Region;
use tensql_core::{Result, fault};

use super::{Bands, Batches, Reader, guarded};

/// Rows that are not kept are read too, if they lie between kept ones and are no more than this.
const GAP_BYTES: usize = 64 << 10;

/// One column of an answer.
#[derive(Clone)]
pub struct Wanted {
    /// Its number in the file.
    pub column: usize,
    /// The file's own, but that it may lack fields of structs, or be that of the region.
    pub field: FieldRef,
    /// Of the stored axes. It is asked only of a reader that [takes it](Reader::takes_region).
    pub region: Option<Region>,
}

impl Wanted {
    /// Each of a file's columns, whole.
    pub fn all(schema: &Schema) -> Vec<Self> {
        let whole = |(column, field): (usize, &FieldRef)| Self { column, field: field.clone(), region: None };
        schema.fields().iter().enumerate().map(whole).collect()
    }

    pub fn schema(columns: &[Self]) -> SchemaRef {
        Arc::new(Schema::new(columns.iter().map(|wanted| wanted.field.clone()).collect::<Vec<_>>()))
    }
}

#[derive(Clone)]
pub struct Request {
    pub unit: usize,
    /// Counted from the unit's first.
    pub rows: Range<usize>,
    /// Which of those rows are wanted, if not all. It has no nulls.
    pub keep: Option<BooleanArray>,
    pub columns: Vec<Wanted>,
    /// A wish, for formats that decode row by row.
    pub batch_rows: usize,
    /// The scan's [grain](super::Pace::grain): no other of its requests has a row in a run of that many that this one touches.
    pub grain: usize,
    pub bands: Arc<Bands>,
}

impl Request {
    /// All of a unit, which has this many rows, as one batch.
    pub fn whole(unit: usize, rows: usize, columns: Vec<Wanted>) -> Self {
        Self { unit, rows: 0..rows, keep: None, columns, batch_rows: rows, grain: 1, bands: Arc::default() }
    }

    /// Exactly the rows and columns that are asked for, which may be in any order. Each batch is read when it is taken.
    pub fn read(mut self, reader: &Arc<dyn Reader>) -> Result<Batches> {
        let file = reader.schema();
        let is_narrower = |wanted: &Wanted| wanted.region.is_none() && wanted.field != file.fields()[wanted.column];
        if self.columns.is_sorted_by_key(|wanted| wanted.column) && !self.columns.iter().any(is_narrower) {
            return self.read_rows(reader);
        }
        let (schema, mut order) = (Wanted::schema(&self.columns), Vec::from_iter(0..self.columns.len()));
        order.sort_by_key(|&place| self.columns[place].column);
        self.columns.sort_by_key(|wanted| wanted.column);
        let places = tensql_core::types::order_by_place(&order);
        Ok(Box::new(self.read_rows(reader)?.map(move |batch| narrow_batch(&batch?.project(&places)?, &schema))))
    }

    /// The same as one batch.
    pub fn read_at_once(self, reader: &Arc<dyn Reader>) -> Result<RecordBatch> {
        let rows = self.rows.len();
        let batch = Self { batch_rows: rows, ..self }.read(reader)?.next().transpose()?;
        batch.filter(|batch| batch.num_rows() == rows).ok_or_else(cut_short)
    }

    fn read_rows(mut self, reader: &Arc<dyn Reader>) -> Result<Batches> {
        let unit = &reader.units()[self.unit];
        let wanted = match self.keep.take() {
            Some(keep) if reader.picks_rows() && keep.true_count() > 0 => 0..self.keep.insert(keep).true_count(),
            Some(keep) if unit.by_rows || keep.true_count() == 0 => return Ok(self.read_runs(reader.clone(), keep)),
            Some(keep) => {
                let mut of_unit = BooleanBufferBuilder::new(unit.rows);
                of_unit.append_n(self.rows.start, false);
                of_unit.append_buffer(keep.values());
                of_unit.append_n(unit.rows - self.rows.end, false);
                self.keep = Some(of_unit.finish().into());
                0..keep.true_count()
            }
            None if unit.by_rows => 0..self.rows.len(),
            None => self.rows.clone(),
        };
        if !unit.by_rows {
            self.rows = 0..unit.rows;
        }
        Ok(only(guarded(|| reader.decode(&self))?, wanted))
    }

    fn read_runs(self, reader: Arc<dyn Reader>, keep: BooleanArray) -> Batches {
        let bytes = self.columns.iter().map(|wanted| reader.bytes(self.unit, wanted)).fold(0, usize::saturating_add);
        let (row_bytes, mut runs) = (bytes.div_ceil(reader.units()[self.unit].rows), Vec::<Range<usize>>::new());
        for (start, end) in keep.values().set_slices() {
            match runs.last_mut() {
                Some(run) if (start - run.end).saturating_mul(row_bytes) <= GAP_BYTES => run.end = end,
                _ => runs.push(start..end),
            }
        }
        Box::new(runs.into_iter().map(move |run| {
            let (rows, keep) =
                (self.rows.start + run.start..self.rows.start + run.end, keep.slice(run.start, run.len()));
            let request = Self { rows, keep: Some(keep), ..self.clone() };
            guarded(|| reader.decode(&request)?.next().ok_or_else(cut_short)?)
        }))
    }

    /// The numbers of the columns in the file.
    pub fn numbers(&self) -> Vec<usize> {
        self.columns.iter().map(|wanted| wanted.column).collect()
    }

    /// The answer of a format that has decoded all of [`Self::rows`].
    pub fn answer(&self, batch: RecordBatch) -> Result<Batches> {
        let kept = self.keep.as_ref().map(|keep| filter_record_batch(&batch, keep)).transpose()?;
        Ok(Box::new(std::iter::once(Ok(kept.unwrap_or(batch)))))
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

fn narrow(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let (DataType::Struct(fields), Some(whole)) = (to, array.as_struct_opt()) else { return Ok(array.clone()) };
    if to == array.data_type() {
        return Ok(array.clone());
    }
    let columns = fields.iter().map(|field| {
        narrow(
            whole.column_by_name(field.name()).ok_or_else(|| fault!("no field '{}'", field.name()))?,
            field.data_type(),
        )
    });
    Ok(Arc::new(StructArray::try_new(fields.clone(), columns.collect::<Result<_>>()?, whole.nulls().cloned())?))
}

fn narrow_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields()).map(|(array, field)| narrow(array, field.data_type()));
    Ok(batch_of(schema.clone(), columns.collect::<Result<_>>()?, batch.num_rows())?)
}
