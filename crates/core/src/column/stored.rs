//! A column of tensors as Arrow stores it. Reading and writing check shapes, and touch no element where they can.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, LargeListArray, MutableArrayData, StructArray, make_array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Int32Type};

use super::extents::checked_count;
use super::lists::{fixed_list, offset_buffer};
use super::{Extents, Lists, Sparse, Tensors, cast_exactly, flatten, list_of, plain_values, with_nulls};
use crate::kernels::Isa;
use crate::types::{ColumnType, MAX_ELEMENTS, list_child};
use crate::{Error, Result, bail, fault};

/// Rows of elements, with their axes in stored order.
#[derive(Debug, Clone)]
pub struct Stored {
    /// The elements of all the rows and no others.
    pub values: ArrayRef,
    pub len: usize,
    pub nulls: Option<NullBuffer>,
    pub extents: Extents,
}

/// Checks that elements have their type's dtype, and gives those of `bfloat16` their fixed width.
pub(super) fn elements_for(column: &ColumnType, values: ArrayRef) -> Result<ArrayRef> {
    let wanted = column.tensor.dtype().to_arrow();
    if *values.data_type() == wanted {
        return Ok(values);
    }
    let pairs = || {
        let bytes = arrow::compute::cast(&values, &DataType::LargeBinary).ok()?;
        arrow::array::FixedSizeBinaryArray::try_from_sparse_iter_with_size(bytes.as_binary::<i64>().iter(), 2).ok()
    };
    let pairs = (wanted.is_binary() && values.data_type().is_binary()).then(pairs).flatten();
    Ok(std::sync::Arc::new(pairs.ok_or_else(|| fault!("{column} is stored as {}", values.data_type()))?))
}

impl Stored {
    /// Reads an array in any of the forms that [`ColumnType::inferred`] accepts, and checks it against its type.
    pub fn read(array: &ArrayRef, column: &ColumnType) -> Result<Self> {
        if column.is_sparse {
            return Sparse::read(array, column)?.dense()?.into_stored();
        }
        let sizes: Vec<_> = column.stored_dims().iter().map(|dim| dim.size).collect();
        let is_flat = |item: &DataType| list_child(item).is_none() && sizes.len() != 1;
        let mut stored = match array.data_type() {
            DataType::Struct(_) => Self::read_variable(array.as_struct(), sizes.len())?,
            list if list_child(list).is_some_and(|item| is_flat(item.data_type())) => Self::read_flat(array, &sizes)?,
            _ => flatten(array, &sizes)?,
        };
        stored.values = elements_for(column, stored.values)?;
        stored.check(column)?;
        Ok(stored)
    }

    /// As [`Self::read`], for a caller that looks at no element. There may be none.
    pub fn outline(array: &ArrayRef, column: &ColumnType) -> Result<Self> {
        if column.is_sparse { Ok(Sparse::read(array, column)?.outline()) } else { Self::read(array, column) }
    }

    /// Each row is one list, which the type gives its shape.
    fn read_flat(array: &ArrayRef, sizes: &[Option<usize>]) -> Result<Self> {
        let shape: Vec<_> = sizes.iter().map(|size| size.unwrap_or_default()).collect();
        let lists = Lists::expect(array)?;
        if lists.fixed_size() == Some(checked_count(&shape)?) {
            return Ok(Self {
                values: lists.used_values(),
                len: lists.len,
                nulls: lists.nulls,
                extents: Extents::Uniform(shape),
            });
        }
        let shapes = shape.iter().map(|&size| size as i32).cycle().take(lists.len * shape.len()).collect();
        Self::with_shapes(&lists, lists.nulls.clone(), shape.len(), shapes)
    }

    fn read_variable(array: &StructArray, rank: usize) -> Result<Self> {
        let part =
            |name| Lists::expect(array.column_by_name(name).ok_or_else(|| fault!("the tensor has no '{name}'"))?);
        let (data, shapes) = (part("data")?, part("shape")?);
        let sizes = cast_exactly(&shapes.used_values(), &DataType::Int32)?;
        if shapes.fixed_size() != Some(rank) {
            bail!("the tensor's shapes do not have {rank} sizes");
        }
        if data.nulls.is_some() || shapes.nulls.is_some() || sizes.null_count() > 0 {
            let whole =
                |row| data.is_valid(row) && shapes.is_valid(row) && shapes.range(row).all(|size| sizes.is_valid(size));
            if let Some(row) = (0..array.len()).find(|&row| array.is_valid(row) && !whole(row)) {
                return Err(fault!("the tensor is not null, but its data or its shape is").at_row(row));
            }
        }
        Self::with_shapes(&data, array.nulls().cloned(), rank, sizes.as_primitive::<Int32Type>().values().clone())
    }

    fn with_shapes(data: &Lists, nulls: Option<NullBuffer>, rank: usize, shapes: ScalarBuffer<i32>) -> Result<Self> {
        let offsets = data.wide_offsets();
        let shape = |row: usize| &shapes[row * rank..][..rank];
        let stored = |row: usize| (offsets[row + 1] - offsets[row]) as usize;
        // A negative size becomes a huge one, which has no count.
        let is_wrong = |&row: &usize| {
            crate::types::element_count(shape(row).iter().map(|&size| size as usize)) != Some(stored(row))
                && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
        };
        if !all_fill(rank, &shapes, &offsets)
            && let Some(row) = (0..data.len).find(is_wrong)
        {
            return Err(
                fault!("the shape {:?} disagrees with the row's {} values", shape(row), stored(row)).at_row(row)
            );
        }
        Ok(Self { values: data.used_values(), len: data.len, nulls, extents: Extents::new(rank, offsets, shapes) })
    }

    pub fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    fn valid_rows(&self) -> impl Iterator<Item = usize> {
        (0..self.len).filter(|&row| self.is_valid(row))
    }

    /// Checks every row against the sizes that the type fixes.
    pub fn check(&self, column: &ColumnType) -> Result<()> {
        let dims = column.order.iter().zip(column.tensor.dims());
        let fixed: Vec<_> = dims.filter_map(|(&axis, dim)| Some((axis, dim.size?))).collect();
        if fixed.iter().all(|&(axis, size)| self.extents.common_size(axis) == Some(size)) {
            return Ok(());
        }
        let mut rows = self.valid_rows().take(if self.extents.is_uniform() { 1 } else { self.len });
        match rows.find(|&row| fixed.iter().any(|&(axis, size)| self.extents.size(row, axis) != size)) {
            None => Ok(()),
            Some(row) => {
                let shape: Vec<_> = column.order.iter().map(|&axis| self.extents.size(row, axis)).collect();
                column.tensor.check_shape(&shape).map_err(|error| error.at_row(row))
            }
        }
    }

    pub fn has_null_element(&self, row: usize) -> bool {
        let (start, end) = (self.extents.start(row), self.extents.start(row + 1));
        self.values.nulls().is_some_and(|nulls| {
            nulls.null_count() > 0 && nulls.inner().slice(start, end - start).count_set_bits() < end - start
        })
    }

    /// Refuses null elements in rows that are not null themselves.
    pub fn check_elements(&self) -> Result<()> {
        if self.values.null_count() == 0 {
            return Ok(());
        }
        let error = || {
            Error::new(
                "a tensor has a null element; replace it with tensor_fill_null(x, value), or keep a store's lists as lists with non_tensor in its col_cfg",
            )
        };
        self.valid_rows().find(|&row| self.has_null_element(row)).map_or(Ok(()), |row| Err(error().at_row(row)))
    }

    /// The elements, with `gap` null ones in place of each null row.
    fn values_with_gaps(&self, gap: usize) -> Result<ArrayRef> {
        let data = self.values.to_data();
        let mut values = MutableArrayData::new(vec![&data], gap > 0, self.values.len());
        for row in 0..self.len {
            if self.is_valid(row) {
                values.try_extend(0, self.extents.start(row), self.extents.start(row + 1))?;
            } else if gap > 0 {
                values.try_extend_nulls(gap)?;
            }
        }
        Ok(make_array(values.freeze()))
    }

    /// The same rows, with no elements under the null ones.
    pub(super) fn without_gaps(&self) -> Result<Self> {
        if self.nulls.is_none() || self.extents.rank() == 0 {
            return Ok(self.clone());
        }
        let mut offsets = vec![0];
        for row in 0..self.len {
            let count = if self.is_valid(row) { self.extents.start(row + 1) - self.extents.start(row) } else { 0 };
            offsets.push(offsets[row] + count as i64);
        }
        let (rank, shapes) = (self.extents.rank(), self.shapes());
        let extents = Extents::Ragged { rank, offsets: offsets.into(), shapes, varying: u32::MAX };
        Ok(Self { values: self.values_with_gaps(0)?, extents, ..self.clone() })
    }

    fn shapes(&self) -> ScalarBuffer<i32> {
        match &self.extents {
            Extents::Uniform(shape) => {
                shape.iter().map(|&size| size as i32).collect::<Vec<_>>().repeat(self.len).into()
            }
            Extents::Ragged { shapes, .. } => shapes.clone(),
        }
    }

    /// Each row's elements as one list of the type `kind`.
    pub fn to_flat_lists(&self, kind: &DataType) -> Result<ArrayRef> {
        let (values, nulls) = (self.values.clone(), self.nulls.clone());
        match (&self.extents, kind) {
            (Extents::Ragged { offsets, .. }, DataType::LargeList(item)) => {
                Ok(Arc::new(LargeListArray::try_new(item.clone(), offset_buffer(offsets.clone()), values, nulls)?))
            }
            (Extents::Ragged { offsets, .. }, _) => {
                list_of(kind, offsets.iter().map(|&start| start as usize), values, nulls)
            }
            (uniform, _) => list_of(kind, (0..self.len + 1).map(|row| uniform.start(row)), values, nulls),
        }
    }

    /// An array of `storage`, which is the tagged or the canonical form of `column`.
    pub fn to_array(&self, column: &ColumnType, storage: &DataType) -> Result<ArrayRef> {
        self.check(column)?;
        match storage {
            _ if column.is_sparse => Sparse::of(Tensors::load(self.clone())?)?.to_array(column, storage),
            DataType::FixedSizeList(item, size) => {
                let in_place = self.extents.is_uniform() && self.values.len() == self.len * *size as usize;
                let values = if in_place { self.values.clone() } else { self.values_with_gaps(*size as usize)? };
                fixed_list(item, *size, values, self.nulls.clone(), self.len)
            }
            DataType::LargeList(_) => self.to_flat_lists(storage),
            DataType::Struct(fields) => {
                let DataType::FixedSizeList(size, rank) = fields[1].data_type() else {
                    bail!("{storage} is not a tensor")
                };
                let shapes = fixed_list(size, *rank, Arc::new(Int32Array::new(self.shapes(), None)), None, self.len)?;
                let data = self.to_flat_lists(fields[0].data_type())?;
                Ok(Arc::new(StructArray::try_new(fields.clone(), vec![data, shapes], self.nulls.clone())?))
            }
            _ if self.values.len() == self.len => with_nulls(&plain_values(&self.values), self.nulls.as_ref()),
            _ => Ok(plain_values(&self.values_with_gaps(1)?)),
        }
    }
}

/// Whether rows of rank 1 or 2 all have as many elements as their shapes, in a loop that vectorises.
fn all_fill(rank: usize, shapes: &[i32], offsets: &[i64]) -> bool {
    #[inline(always)]
    fn of_rank<const RANK: usize>(shapes: &[i32], offsets: &[i64]) -> bool {
        let mut all = true;
        for ((shape, start), end) in shapes.as_chunks::<RANK>().0.iter().zip(offsets).zip(&offsets[1..]) {
            let (a, b, count) = (i64::from(shape[0]), i64::from(*shape.get(1).unwrap_or(&1)), end - start);
            all &= (a.min(b) >= 0) & (a * b == count) & (count <= MAX_ELEMENTS as i64);
        }
        all
    }
    Isa::best().run(
        #[inline(always)]
        || rank == 1 && of_rank::<1>(shapes, offsets) || rank == 2 && of_rank::<2>(shapes, offsets),
    )
}
