//! Joins rows along one dimension, and cuts them into samples of one length.

use std::ops::Range;

use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::{Field, Schema};
use tensql_core::column::Tensors;
use tensql_core::eval::Chain;
use tensql_core::types::{ColumnType, Constant, DType, describe, element_count};
use tensql_core::{Result, bail, fault, first_repeated};

use super::format::{Loaded, Value};
use super::options::BatchOptions;
use super::stack::Dense;

/// A column's type, and the axis that a name or a position denotes in it.
pub fn packed_axis(field: &Field, dim: &str) -> Result<(ColumnType, usize)> {
    let position = |column: &ColumnType| {
        column.tensor.position(dim).or_else(|| column.tensor.axis(&Constant::Int(dim.parse().ok()?)).ok())
    };
    let found = ColumnType::stacked(field)?.and_then(|column| Some((position(&column)?, column)));
    found.map(|(axis, column)| (column, axis)).ok_or_else(|| {
        fault!(
            "pack joins every column along '{dim}', which '{}' lacks: it is {}; name its dimensions in col_cfg, or leave it out of the query",
            field.name(),
            describe(field)
        )
    })
}

struct Column {
    name: String,
    kind: ColumnType,
    axis: usize,
    fill: Tensors,
}

pub struct Packing {
    columns: Vec<Column>,
    length: usize,
    masks: bool,
    pad_left: bool,
}

/// Some positions of one row, and where they go.
struct Segment {
    /// The row's number among those that the batch was given, and its size.
    row: usize,
    size: usize,
    from: Range<usize>,
    sample: usize,
    to: usize,
}

impl Packing {
    pub fn new(schema: &Schema, (dim, length): &(String, usize), options: &BatchOptions) -> Result<Self> {
        let column = |field: &Field| {
            let ((kind, axis), name) = (packed_axis(field, dim)?, field.name().clone());
            let fill =
                options.pad_values.get(&name).or(options.pad_value.as_ref()).map(|fill| &fill.0).or(kind.fill.as_ref());
            let fill =
                Chain::scalar(fill.unwrap_or(&Constant::Int(0)), kind.tensor.dtype()).and_then(|fill| fill.run(&[]));
            Ok(Column {
                fill: fill.map_err(|error| error.context(format_args!("column '{name}': pad_value")))?,
                name,
                kind,
                axis,
            })
        };
        let columns = schema.fields().iter().map(|field| column(field)).collect::<Result<Vec<_>>>()?;
        let suffixes = ["", "_segments", "_mask"].into_iter().take(2 + usize::from(options.masks));
        let names: Vec<_> =
            suffixes.flat_map(|suffix| columns.iter().map(move |own| format!("{}{suffix}", own.name))).collect();
        if let Some(name) = first_repeated(&names) {
            bail!("pack would add '{name}', but that name is taken; rename it with AS");
        }
        Ok(Self { columns, length: *length, masks: options.masks, pad_left: options.pad_left })
    }

    pub fn load(&self, columns: &[arrow::array::ArrayRef]) -> Result<Loaded> {
        let load = |(own, array): (&Column, _)| {
            Loaded::tensors(array, &own.kind).map_err(|error| error.context(format_args!("'{}'", own.name)))
        };
        self.columns.iter().zip(columns).map(load).collect::<Result<_>>().map(Loaded::Fields)
    }

    /// The parts have the `rows` of each sample in turn. `starts` has where each row starts once all are joined.
    pub fn apply(
        &self,
        parts: &[(&Loaded, Range<usize>)],
        samples: &[(usize, Range<usize>)],
        starts: &[usize],
    ) -> Result<Value> {
        let (length, mut segments, mut given) = (self.length, Vec::new(), 0..);
        let cells = samples.len().checked_mul(length).filter(|&cells| element_count([cells]).is_some());
        let mut numbers =
            vec![0i64; cells.ok_or_else(|| fault!("a batch of samples of length {length} is too large"))?];
        for (sample, (number, rows)) in samples.iter().enumerate() {
            let (first, last) = (number * length, starts[starts.len() - 1].min((number + 1) * length));
            let (shift, mut count) = (if self.pad_left { length - (last - first) } else { 0 }, 0);
            for (stored, row) in rows.clone().zip(&mut given) {
                let (start, end) = (starts[stored], starts[stored + 1]);
                let (from, to) = (start.max(first) - start..end.min(last) - start, shift + start.max(first) - first);
                count += i64::from(!from.is_empty());
                numbers[sample * length + to..][..from.len()].fill(count);
                segments.push(Segment { row, size: end - start, from, sample, to });
            }
        }
        let mut entries = Vec::new();
        let sheet = |dtype, cells| {
            Value::Array(Dense { tensors: Tensors::vector(dtype, cells), shape: vec![samples.len(), length] })
        };
        for (index, column) in self.columns.iter().enumerate() {
            let joined = column.joined(index, parts, &segments, [samples.len(), length]);
            entries.push((
                column.name.clone(),
                Value::Array(joined.map_err(|error| error.context(format_args!("'{}'", column.name)))?),
            ));
            entries.push((format!("{}_segments", column.name), sheet(DType::Int64, Buffer::from_slice_ref(&numbers))));
            if self.masks {
                entries.push((
                    format!("{}_mask", column.name),
                    sheet(DType::Bool, numbers.iter().map(|&number| u8::from(number > 0)).collect()),
                ));
            }
        }
        Ok(Value::Dict(entries))
    }
}

impl Column {
    fn joined(
        &self,
        index: usize,
        parts: &[(&Loaded, Range<usize>)],
        segments: &[Segment],
        [samples, length]: [usize; 2],
    ) -> Result<Dense> {
        let owned = parts
            .iter()
            .map(|(loaded, rows)| loaded.field(index).rows(rows.clone(), &self.kind))
            .collect::<Result<Vec<_>>>()?;
        let rows: Vec<_> =
            owned.iter().flat_map(|(tensors, rows)| rows.clone().map(move |row| (&**tensors, row))).collect();
        if rows.iter().any(|(tensors, row)| !tensors.rows().is_valid(*row)) {
            bail!("a row is null; filter with WHERE … IS NOT NULL");
        }
        // A row without elements may not know its other sizes.
        let model = segments.iter().find(|own| !own.from.is_empty()).map_or(rows[0], |own| rows[own.row]);
        let mut shape = [&[samples], model.0.row_view(model.1).shape()].concat();
        shape[1 + self.axis] = length;
        let count = element_count(shape.iter().copied())
            .ok_or_else(|| fault!("a batch of the shape {shape:?} is too large"))?;
        let (dtype, whole) = (self.kind.tensor.dtype(), tensql_core::kernels::View::dense(0, shape.iter().copied()));
        let mut cells = MutableBuffer::from_len_zeroed(count * dtype.width());
        if self.fill.bytes().iter().any(|&byte| byte != 0) {
            cells.chunks_mut(dtype.width()).for_each(|cell| cell.copy_from_slice(self.fill.bytes()));
        }
        for Segment { row, size, from, sample, to } in segments {
            let (source, mut view, mut target) = (rows[*row].0, rows[*row].0.row_view(rows[*row].1), whole);
            if view.shape()[self.axis] != *size {
                bail!(
                    "a row has the size {} along the packed dimension, and {size} in the first column",
                    view.shape()[self.axis]
                );
            }
            if from.is_empty() {
                continue;
            }
            target.select(0, *sample);
            target.narrow(self.axis, *to, from.len());
            view.narrow(self.axis, from.start, from.len());
            if view.shape() != target.shape() {
                bail!("its rows differ in other sizes than the packed one; give them one with tensor_pad");
            }
            source.copy_into(&view, &mut cells, &target);
        }
        Ok(Dense { tensors: Tensors::vector(dtype, cells.into()), shape })
    }
}
