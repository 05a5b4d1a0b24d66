//! A bounded set of rows, which are shuffled and sorted by length before they are cut into batches.

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Schema};
use fastrand::Rng;
use tensql_core::column::Stored;
use tensql_core::types::{ColumnType, describe};
use tensql_core::{Result, fault, suggestion};

use super::parts::{Part, Parts};

/// The batches whose rows are sorted together. With more, a row would have the same neighbours in every epoch.
const POOL_BATCHES: usize = 64;

/// The column that rows are sorted by.
#[derive(Clone)]
pub struct Lengths {
    index: usize,
    column: ColumnType,
}

impl Lengths {
    pub fn new(schema: &Schema, name: &str) -> Result<Self> {
        let (index, field) = schema.column_with_name(name).ok_or_else(|| {
            let nearest = suggestion(name, schema.fields().iter().map(|field| field.name().as_str()));
            fault!("bucket_by names '{name}', but there is no such column{nearest}")
        })?;
        let column = ColumnType::stacked(field)?.ok_or_else(|| {
            fault!("bucket_by needs a column of tensors or numbers, but '{name}' is {}", describe(field))
        })?;
        Ok(Self { index, column })
    }

    /// A number's value, or a tensor's count of elements.
    fn of(&self, batch: &RecordBatch) -> Result<Vec<f64>> {
        let array = batch.column(self.index);
        if self.column.tensor.rank() == 0 {
            return Ok(cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().values().to_vec());
        }
        let extents = Stored::read(array, &self.column)?.extents;
        Ok((0..array.len()).map(|row| (extents.start(row + 1) - extents.start(row)) as f64).collect())
    }
}

/// One row, and its length.
type Row = (Part, f64);

pub struct Window {
    most_bytes: usize,
    random: Option<Rng>,
    lengths: Option<Lengths>,
    rows: Vec<Row>,
    bytes: usize,
}

impl Window {
    pub fn new(most_bytes: usize, random: Option<Rng>, lengths: Option<Lengths>) -> Self {
        Self { most_bytes, random, lengths, rows: Vec::new(), bytes: 0 }
    }

    /// Adds single rows of a batch, all of whose `bytes` they keep in memory.
    pub fn add(&mut self, batch: &RecordBatch, bytes: usize, rows: impl Iterator<Item = Part>) -> Result<()> {
        let (lengths, before) = (self.lengths.as_ref().map(|lengths| lengths.of(batch)).transpose()?, self.rows.len());
        self.rows.extend(rows.map(|part| {
            let length = lengths.as_ref().map_or(0.0, |lengths| lengths[part.rows.start]);
            (part, length)
        }));
        self.bytes += bytes + (self.rows.len() - before) * 2 * size_of::<Row>();
        Ok(())
    }

    pub fn is_full(&self, size: usize) -> bool {
        self.bytes >= self.most_bytes && self.rows.len() >= size
    }

    /// Batches of `size` rows. The rows that are left over make a short last one if `all`, and otherwise stay.
    pub fn take(&mut self, size: usize, all: bool) -> Vec<Parts> {
        self.random.iter_mut().for_each(|random| random.shuffle(&mut self.rows));
        let whole = self.rows.len() / size;
        let left = self.rows.split_off(if all { self.rows.len() } else { whole * size });
        let mut rows = std::mem::replace(&mut self.rows, left);
        self.bytes = 0;
        if self.lengths.is_some() {
            rows.chunks_mut(size.saturating_mul(POOL_BATCHES))
                .for_each(|pool| pool.sort_by(|a, b| a.1.total_cmp(&b.1)));
        }
        let (count, mut parts) = (rows.len().div_ceil(size), rows.into_iter().map(|(part, _)| part));
        let mut batches: Vec<Parts> = (0..count).map(|_| parts.by_ref().take(size).collect()).collect();
        if let (Some(random), Some(_)) = (&mut self.random, &self.lengths) {
            random.shuffle(&mut batches[..whole]);
        }
        batches
    }
}
