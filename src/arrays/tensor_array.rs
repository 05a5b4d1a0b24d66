//! A column of tensors in memory.

use arrow::array::ArrayRef;
use arrow::datatypes::Field;
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use ndarray::{Array, ArrayViewD, Dimension, IxDyn, ShapeBuilder};
use tensql_core::column::{Extents, Stored, Tensors};
use tensql_core::eval::Chain;
use tensql_core::kernels::View;
use tensql_core::types::{ColumnType, Dim, TensorType, describe, element_count};

use super::Element;
use crate::error::running;

/// A column of tensors, which lends its rows as `ndarray` views.
///
/// Elements are not copied on the way in or out, except booleans, which Arrow packs into bits.
///
/// ```
/// use ndarray::{Axis, array};
/// use tensql::TensorArray;
///
/// # fn main() -> datafusion::error::Result<()> {
/// let column = TensorArray::from_ndarray(array![[[1.0f32, 2.0]], [[3.0, 5.0]]], &["lat", "time"])?;
/// let sums = column.map_rows(&"float32[lat=1]".parse().unwrap(), |row| row.mapv(|x: f32| x).sum_axis(Axis(1)))?;
/// assert_eq!(sums.view::<f32>()?, array![[3.0], [8.0]].into_dyn());
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct TensorArray {
    column: ColumnType,
    tensors: Tensors,
}

impl TensorArray {
    /// Reads an Arrow column of canonical tensors, of nested lists or of numbers.
    pub fn new(field: &Field, array: &ArrayRef) -> Result<Self> {
        let column = ColumnType::inferred(field).map_err(running)?.filter(|_| field.data_type() == array.data_type());
        let column = column.ok_or_else(|| {
            exec_datafusion_err!("'{}', of {}, is not a column of tensors", field.name(), describe(field))
        })?;
        let chain = Chain::input(0, column).plain().encoded(false);
        Ok(Self { tensors: chain.run(std::slice::from_ref(array)).map_err(running)?, column: chain.column() })
    }

    /// Takes over an array whose first axis is the rows. `names` are those of its other axes, or none.
    /// It is copied only if it is not row-major.
    pub fn from_ndarray<T: Element, D: Dimension>(array: Array<T, D>, names: &[&str]) -> Result<Self> {
        let Some((&len, shape)) = array.shape().split_first() else {
            return exec_err!("the array needs an axis for the rows");
        };
        let (shape, count) = (shape.to_vec(), array.len());
        let mut tensor = TensorType::new(T::DTYPE, shape.iter().map(|&size| Dim::new(None, Some(size))).collect())
            .map_err(running)?;
        if !names.is_empty() {
            tensor = tensor.named(&names.iter().map(|&name| name.into()).collect::<Vec<_>>()).map_err(running)?;
        }
        let (cells, start) = if array.is_standard_layout() {
            array.into_raw_vec_and_offset()
        } else {
            (array.iter().copied().collect(), None)
        };
        let values = T::into_array(cells).slice(start.unwrap_or(0), count);
        Self::of(tensor, Stored { values, len, nulls: None, extents: Extents::Uniform(shape) })
    }

    /// Collects rows of the type `tensor`, in which `None` is a null row.
    pub fn from_rows<T: Element, D: Dimension>(
        tensor: &TensorType,
        rows: impl IntoIterator<Item = Option<Array<T, D>>>,
    ) -> Result<Self> {
        expect_dtype::<T>(tensor)?;
        let (mut cells, mut offsets, mut shapes, mut valid) = (Vec::new(), vec![0], Vec::new(), Vec::new());
        for row in rows {
            valid.push(row.is_some());
            if let Some(row) = row {
                if row.ndim() != tensor.rank() || element_count(row.shape().iter().copied()).is_none() {
                    return exec_err!("a row of shape {:?} disagrees with its type, {tensor}", row.shape());
                }
                tensor.check_shape(row.shape()).map_err(running)?;
                shapes.extend(row.shape().iter().map(|&size| size as i32));
                cells.extend(row.iter().copied());
            }
            shapes.resize(valid.len() * tensor.rank(), 0);
            offsets.push(cells.len() as i64);
        }
        let extents = Extents::new(tensor.rank(), offsets, shapes);
        Self::of(
            tensor.clone(),
            Stored { values: T::into_array(cells), len: valid.len(), nulls: Some(valid.into()), extents },
        )
    }

    fn of(tensor: TensorType, stored: Stored) -> Result<Self> {
        Ok(Self { column: tensor.into(), tensors: Tensors::load(stored).map_err(running)? })
    }

    /// The type of the rows.
    pub fn tensor_type(&self) -> &TensorType {
        &self.column.tensor
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.tensors.rows().len
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// One row, or `None` if it is null.
    pub fn row<T: Element>(&self, row: usize) -> Result<Option<ArrayViewD<'_, T>>> {
        expect_dtype::<T>(self.tensor_type())?;
        if row >= self.len() {
            return exec_err!("row {row} is out of range for {} rows", self.len());
        }
        self.tensors.rows().is_valid(row).then(|| self.borrow(&self.tensors.row_view(row))).transpose()
    }

    /// All the rows, along a new first axis. They must have one shape, and none may be null.
    pub fn view<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        expect_dtype::<T>(self.tensor_type())?;
        if !self.tensors.rows().uniform || self.tensors.rows().has_nulls() {
            return exec_err!(
                "the rows of {} differ in shape, or some are null; read them one by one",
                self.tensor_type()
            );
        }
        self.borrow(&self.tensors.view(0..self.len()))
    }

    fn borrow<T: Element>(&self, view: &View) -> Result<ArrayViewD<'_, T>> {
        let strides: Vec<_> =
            view.strides().iter().map(|&stride| if view.count() == 0 { 0 } else { stride as usize }).collect();
        let cells = &T::cells(&self.tensors)[view.offset as usize..];
        ArrayViewD::from_shape(IxDyn(view.shape()).strides(IxDyn(&strides)), cells)
            .map_err(|error| exec_datafusion_err!("{error}"))
    }

    /// The column of what `function` makes of each row, which must have the type `output`. Null rows stay null.
    pub fn map_rows<T: Element, U: Element, D: Dimension>(
        &self,
        output: &TensorType,
        mut function: impl FnMut(ArrayViewD<T>) -> Array<U, D>,
    ) -> Result<Self> {
        self.map_rows_with_indices(output, |row, _| function(row))
    }

    /// As [`Self::map_rows`], with each row's position too.
    pub fn map_rows_with_indices<T: Element, U: Element, D: Dimension>(
        &self,
        output: &TensorType,
        mut function: impl FnMut(ArrayViewD<T>, usize) -> Array<U, D>,
    ) -> Result<Self> {
        let rows = (0..self.len()).map(|index| self.row(index)).collect::<Result<Vec<_>>>()?;
        Self::from_rows(output, rows.into_iter().enumerate().map(|(index, row)| row.map(|row| function(row, index))))
    }

    /// The column as one of Arrow's canonical tensor types.
    pub fn to_arrow(&self, name: &str) -> Result<(Field, ArrayRef)> {
        let field = self.column.canonical_field(name);
        let array = self.to_storage(field.data_type())?;
        Ok((field, array))
    }

    pub(super) fn to_storage(&self, storage: &arrow::datatypes::DataType) -> Result<ArrayRef> {
        self.tensors
            .clone()
            .into_stored()
            .and_then(|stored| stored.to_array(&self.column.row_major(), storage))
            .map_err(running)
    }
}

pub(super) fn expect_dtype<T: Element>(tensor: &TensorType) -> Result<()> {
    if tensor.dtype() == T::DTYPE { Ok(()) } else { exec_err!("{tensor} does not have elements of {}", T::DTYPE) }
}
