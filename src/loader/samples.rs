//! Which rows make each sample.

use std::ops::Range;

use arrow::array::{ArrayRef, AsArray, RecordBatch, new_empty_array};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Float64Type, Schema};
use tensql_core::column::Stored;
use tensql_core::types::{ColumnType, describe};
use tensql_core::{Result, bail, fault, suggestion};

use super::options::BatchOptions;
use super::packing::packed_axis;
use super::sequences;

pub enum Samples {
    /// Each starts at one of `starts`, or else at every row.
    Runs { rows: usize, starts: Option<Vec<usize>> },
    /// Where each row starts once all are joined, and where the last ends.
    Packed { length: usize, starts: Vec<usize> },
}

impl Samples {
    pub fn new(options: &BatchOptions, measured: &Measured) -> Result<Self> {
        if let Some((_, length)) = options.pack {
            let ends = measured.lengths.iter().scan(0, |end, &length| {
                *end += length as usize;
                Some(*end)
            });
            return Ok(Self::Packed { length, starts: [0].into_iter().chain(ends).collect() });
        }
        let rows = options.sequence.unwrap_or(1);
        let starts = options.sequence_by.as_ref().map(|name| {
            let steps = concat(&Vec::from_iter(measured.steps.iter().map(AsRef::as_ref)))?;
            sequences::starts(&steps, rows).map_err(|error| error.context(format_args!("sequence_by: column '{name}'")))
        });
        Ok(Self::Runs { rows, starts: starts.transpose()? })
    }

    /// How many this many rows make.
    pub fn count(&self, all: usize) -> usize {
        match self {
            Self::Runs { rows, starts } => starts.as_ref().map_or(all.saturating_sub(rows - 1), Vec::len),
            Self::Packed { length, starts } => starts[starts.len() - 1].div_ceil(*length),
        }
    }

    /// Later samples have no earlier rows.
    pub fn rows(&self, sample: usize) -> Range<usize> {
        match self {
            Self::Runs { rows, starts } => {
                let start = starts.as_ref().map_or(sample, |starts| starts[sample]);
                start..start + rows
            }
            Self::Packed { length, starts } => {
                let (ends, first) = (&starts[1..], sample * length);
                ends.partition_point(|&end| end <= first)
                    ..starts[..ends.len()].partition_point(|&start| start < first + length)
            }
        }
    }

    /// How many of them fill about as much as this many rows.
    pub fn as_many_as(&self, rows: usize) -> usize {
        match self {
            Self::Runs { .. } => rows,
            Self::Packed { starts, .. } => rows.saturating_mul(self.count(0)) / starts.len(),
        }
    }
}

/// What is known of every row before a pass starts.
#[derive(Default)]
pub struct Measured {
    /// Of `bucket_by`, or along the packed dimension.
    pub lengths: Vec<f64>,
    /// The column `sequence_by`.
    steps: Vec<ArrayRef>,
}

/// Reads that from the columns that the options name.
pub struct Measure {
    /// A column, and the stored axes whose sizes multiply. Of a number, the value counts.
    length: Option<(usize, ColumnType, Vec<usize>)>,
    step: Option<usize>,
    pub measured: Measured,
}

impl Measure {
    pub fn new(schema: &Schema, options: &BatchOptions) -> Result<Self> {
        let find = |option: &str, name: &str| {
            schema.column_with_name(name).ok_or_else(|| {
                let nearest = suggestion(name, schema.fields().iter().map(|field| field.name().as_str()));
                fault!("{option} names '{name}', but there is no such column{nearest}")
            })
        };
        let mut measure = Self { length: None, step: None, measured: Measured::default() };
        if let Some(name) = &options.bucket_by {
            let (index, field) = find("bucket_by", name)?;
            let column = ColumnType::stacked(field)?.ok_or_else(|| {
                fault!("bucket_by needs a column of tensors or numbers, but '{name}' is {}", describe(field))
            })?;
            let varying = column.order.iter().zip(column.tensor.dims()).filter(|(_, dim)| dim.size.is_none());
            let axes: Vec<_> = varying.map(|(&axis, _)| axis).collect();
            if options.max_tokens.is_some() && axes.is_empty() && column.tensor.rank() > 0 {
                bail!("max_tokens counts a size that differs by row, but '{name}' is {column}, which has no '?'");
            }
            measure.length = Some((index, column, axes));
        }
        if let Some(((dim, _), field)) = options.pack.as_ref().zip(schema.fields().first()) {
            let (column, axis) = packed_axis(field, dim)?;
            measure.length = Some((0, column.clone(), vec![column.order[axis]]));
        }
        if let Some(name) = &options.sequence_by {
            let (index, field) = find("sequence_by", name)?;
            if !sequences::has_steps(field.data_type()) {
                bail!("sequence_by needs a column of numbers, dates or times, but '{name}' is {}", describe(field));
            }
            (measure.step, measure.measured.steps) = (Some(index), vec![new_empty_array(field.data_type())]);
        }
        Ok(measure)
    }

    /// The places of the columns that it reads.
    pub fn columns(&self) -> Vec<usize> {
        let mut columns: Vec<_> = self.length.iter().map(|length| length.0).chain(self.step).collect();
        columns.dedup();
        columns
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        if let Some(index) = self.step {
            self.measured.steps.push(crate::functions::owned(batch.column(index))?);
        }
        let Some((index, column, axes)) = &self.length else { return Ok(()) };
        let (array, lengths) = (batch.column(*index), &mut self.measured.lengths);
        if column.tensor.rank() == 0 {
            lengths.extend(
                cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().iter().map(Option::unwrap_or_default),
            );
            return Ok(());
        }
        let rows = Stored::outline(array, column)?;
        let size = |row| axes.iter().map(|&axis| rows.extents.size(row, axis) as f64).product();
        lengths.extend((0..rows.len).map(|row| if rows.is_valid(row) { size(row) } else { 0.0 }));
        Ok(())
    }
}
