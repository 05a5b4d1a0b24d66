//! Sparse tensors as Arrow stores them: a struct of `shape`, `indices` and `values`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, Int64Array, StructArray, UInt64Array, new_empty_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Int64Type};

use super::tensors::to_values;
use super::{Extents, Lists, Rows, Shapes, Sparse, Stored, Tensors, list_of, with_nulls};
use crate::kernels::sparse::ascend_below;
use crate::types::{ColumnType, MAX_ELEMENTS, MAX_SPARSE_ELEMENTS, SPARSE_PARTS, count_within};
use crate::{Result, bail, fault};

/// The items of the rows that are not null, and where each row's start.
fn items(lists: &Lists) -> Result<(ArrayRef, Vec<i64>)> {
    let own = |row| if lists.is_valid(row) { lists.range(row) } else { 0..0 };
    let mut starts = vec![0; lists.len + 1];
    (0..lists.len).for_each(|row| starts[row + 1] = starts[row] + own(row).len() as i64);
    let mut items = lists.used_values();
    if items.len() as i64 != starts[lists.len] {
        items = take(
            &lists.values,
            &UInt64Array::from_iter_values((0..lists.len).flat_map(own).map(|at| at as u64)),
            None,
        )?;
    }
    Ok((items, starts))
}

/// As `int64`. One that is too large for that becomes null.
fn integers(items: &ArrayRef, name: &str) -> Result<Int64Array> {
    if !items.data_type().is_integer() {
        bail!("a sparse tensor has integers as its '{name}', not {}", items.data_type());
    }
    Ok(arrow::compute::cast(items, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

fn check_indices(indices: &[i64], shape: &[usize]) -> Result<()> {
    let count = shape.iter().product();
    if ascend_below(indices, count) {
        return Ok(());
    }
    if let Some(index) = indices.iter().find(|&&index| index as usize >= count) {
        bail!("the index {index} is out of range for a sparse tensor of shape {shape:?}");
    }
    let pair = indices.windows(2).find(|pair| pair[0] >= pair[1]).unwrap_or(indices);
    bail!("the indices of a sparse tensor must ascend, but {} follows {}", pair[1], pair[0])
}

impl Sparse {
    /// Checks every row against its type, and every index.
    pub fn read(array: &ArrayRef, column: &ColumnType) -> Result<Self> {
        let (rank, len, nulls) = (column.tensor.rank(), array.len(), array.nulls().cloned());
        let part = |name: &str| {
            let part = array.as_struct_opt().and_then(|parts| parts.column_by_name(name));
            let part = with_nulls(part.ok_or_else(|| fault!("the sparse tensor has no '{name}'"))?, nulls.as_ref())?;
            match (0..if part.null_count() > array.null_count() { len } else { 0 })
                .find(|&row| array.is_valid(row) && part.is_null(row))
            {
                Some(row) => Err(fault!("the tensor is not null, but its '{name}' is").at_row(row)),
                None => items(&Lists::expect(&part)?),
            }
        };
        let [shape, indices, values] = SPARSE_PARTS.map(part);
        let ((sizes, size_starts), (indices, starts), (values, value_starts)) = (shape?, indices?, values?);
        let (sizes, indices) = (integers(&sizes, "shape")?, integers(&indices, "indices")?);
        let values = super::stored::elements_for(column, values)?;
        let span = |starts: &[i64], row: usize| starts[row] as usize..starts[row + 1] as usize;
        let valid = || (0..len).filter(|&row| array.is_valid(row));
        let sizes_of = |row| &sizes.values()[span(&size_starts, row)];
        let check = |row| {
            let (kept, given) = (span(&starts, row), span(&value_starts, row));
            let has_null = |items: &dyn Array, mut own: std::ops::Range<usize>| {
                items.null_count() > 0 && own.any(|at| items.is_null(at))
            };
            if kept != given {
                bail!("the sparse tensor has {} indices but {} values", kept.len(), given.len());
            }
            if has_null(&sizes, span(&size_starts, row)) || has_null(&indices, kept) || has_null(&values, given) {
                bail!("the sparse tensor has a size, an index or a value that is null or out of range");
            }
            let own = sizes_of(row);
            if own.len() != rank || count_within(own.iter().map(|&size| size as usize), MAX_SPARSE_ELEMENTS).is_none() {
                bail!("{own:?} cannot be the shape of {column}");
            }
            Ok(())
        };
        valid().try_for_each(|row| check(row).map_err(|error: crate::Error| error.at_row(row)))?;
        let uniform = valid().next().is_none_or(|first| valid().all(|row| sizes_of(row) == sizes_of(first)));
        let shapes = Shapes::new(rank, Rows { len, nulls: nulls.clone(), uniform }, |row, shape| {
            shape.iter_mut().zip(sizes_of(row)).for_each(|(size, &given)| *size = given as usize);
            column.tensor.check_shape(shape)
        })?;
        let indices = indices.values().clone();
        valid().try_for_each(|row| {
            check_indices(&indices[span(&starts, row)], shapes.of(row)).map_err(|error| error.at_row(row))
        })?;
        let extents = Extents::Uniform(vec![values.len()]);
        let values = Tensors::load(Stored { values, len: 1, nulls: None, extents })?;
        Ok(Self { shapes: shapes.into(), starts: starts.into(), indices, values })
    }

    fn sizes(&self) -> Vec<i32> {
        (0..self.rows().len).flat_map(|row| self.shape(row)).map(|&size| size as i32).collect()
    }

    /// The rows and their shapes, with no elements.
    pub(super) fn outline(&self) -> Stored {
        let mut offsets = vec![0i64; self.rows().len + 1];
        (0..self.rows().len).for_each(|row| {
            offsets[row + 1] = offsets[row].saturating_add(self.shape(row).iter().product::<usize>() as i64)
        });
        let extents = match self.rows().uniform {
            true => Extents::Uniform(self.shape(0).to_vec()),
            false => Extents::Ragged {
                rank: self.shapes.rank(),
                offsets: offsets.into(),
                shapes: self.sizes().into(),
                varying: u32::MAX,
            },
        };
        Stored {
            values: new_empty_array(&DataType::Null),
            len: self.rows().len,
            nulls: self.rows().nulls.clone(),
            extents,
        }
    }

    /// The elements that all the rows keep.
    pub fn kept_values(&self) -> Result<ArrayRef> {
        to_values(self.dtype(), self.values.clone().into_buffer())
    }

    /// An array of `storage`, which is the tagged or the canonical form of `column`. That may be dense.
    pub fn to_array(self, column: &ColumnType, storage: &DataType) -> Result<ArrayRef> {
        let (true, DataType::Struct(fields)) = (column.is_sparse, storage) else {
            let in_order = self.permuted(&crate::types::order_by_place(&column.order))?;
            return in_order.dense()?.into_stored()?.to_array(column, storage);
        };
        let x = self.without_zeros()?;
        x.zeros().check_shapes(|shape| column.tensor.check_shape(shape))?;
        if let Some(row) = (0..x.rows().len).find(|&row| x.span(row).len() > MAX_ELEMENTS) {
            return Err(fault!("a sparse tensor passes the limit of {MAX_ELEMENTS} kept elements").at_row(row));
        }
        let (len, rank, starts) = (x.rows().len, x.shapes.rank(), || x.starts.iter().map(|&start| start as usize));
        let parts = vec![
            list_of(
                fields[0].data_type(),
                (0..=len).map(|row| row * rank),
                Arc::new(Int32Array::from(x.sizes())),
                None,
            )?,
            list_of(fields[1].data_type(), starts(), Arc::new(Int64Array::new(x.indices.clone(), None)), None)?,
            list_of(fields[2].data_type(), starts(), x.kept_values()?, None)?,
        ];
        Ok(Arc::new(StructArray::try_new(fields.clone(), parts, x.rows().nulls.clone())?))
    }
}
