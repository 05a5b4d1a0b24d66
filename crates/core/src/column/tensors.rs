//! A column of tensors as strided views of one buffer.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, make_array};
use arrow::buffer::{BooleanBuffer, Buffer};

use super::{Extents, Rows, Stored, produce};
use crate::kernels::{Cell, View};
use crate::types::{ColumnType, DType};
use crate::{Result, fault};

/// A change to each row's view. Axes count from the tensor's first.
#[derive(Debug, Clone)]
pub enum Move {
    Permute(Vec<usize>),
    /// Adds an axis of size 1.
    Insert(usize),
    /// Keeps one position of an axis, given by an `int64` for each row that is known to be in range.
    Select(usize, Arc<Tensors>),
    /// Adds an axis along which the tensor repeats, with an `int64` size for each row that is known to be valid.
    Repeat(usize, Arc<Tensors>),
}

/// Tensors that kernels can read. Applying a [`Move`] costs the same for any number of rows and elements.
#[derive(Debug, Clone)]
pub struct Tensors {
    dtype: DType,
    cells: Buffer,
    extents: Extents,
    /// The buffer holds one row, which stands for all.
    repeated: bool,
    moves: Vec<Move>,
    rank: usize,
    rows: Rows,
}

impl Tensors {
    pub(super) fn new(dtype: DType, cells: Buffer, extents: Extents, rows: Rows) -> Self {
        let rows = Rows { uniform: extents.is_uniform(), ..rows };
        Self { dtype, cells, rank: extents.rank(), extents, repeated: rows.len == 1, moves: Vec::new(), rows }
    }

    /// The rows of `array`, with their dimensions in the order of its type.
    pub fn read(array: &ArrayRef, column: &ColumnType) -> Result<Self> {
        Ok(Self::load(Stored::read(array, column)?)?.moved(Move::Permute(column.order.clone())))
    }

    pub fn load(stored: Stored) -> Result<Self> {
        stored.check_elements()?;
        let values = &stored.values;
        let dtype = DType::from_arrow(values.data_type())
            .ok_or_else(|| fault!("a tensor cannot hold {}", values.data_type()))?;
        let cells = match values.as_boolean_opt() {
            Some(bits) => Buffer::from_vec(bits.values().iter().map(u8::from).collect()),
            None => {
                let data = values.to_data();
                data.buffers()[0].slice_with_length(data.offset() * dtype.width(), data.len() * dtype.width())
            }
        };
        Ok(Self::new(dtype, cells, stored.extents, Rows { len: stored.len, nulls: stored.nulls, uniform: false }))
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn rows(&self) -> &Rows {
        &self.rows
    }

    /// The buffer that views index into. `T` has the dtype's width.
    pub fn cells<T: Cell>(&self) -> &[T] {
        self.cells.typed_data()
    }

    /// The elements of a view that is dense, as bytes.
    pub fn dense_bytes(&self, view: &View) -> &[u8] {
        let width = self.dtype.width();
        if view.count() == 0 { &[] } else { &self.cells[view.offset as usize * width..][..view.count() * width] }
    }

    pub fn into_buffer(self) -> Buffer {
        self.cells
    }

    pub fn moved(mut self, change: Move) -> Self {
        match &change {
            Move::Permute(order) if order.is_sorted() => return self,
            Move::Permute(_) => {}
            Move::Insert(_) => self.rank += 1,
            Move::Select(_, index) => {
                self.rank -= 1;
                self.rows = self.rows.and(&index.per_row());
            }
            Move::Repeat(_, size) => {
                self.rank += 1;
                self.rows = self.rows.and(&size.per_row());
            }
        }
        self.moves.push(change);
        self
    }

    /// The rows of an operand whose values, and not only its shapes, decide each row's view or shape.
    pub fn per_row(&self) -> Rows {
        Rows { uniform: self.rows.len == 1, ..self.rows.clone() }
    }

    /// A view of a block of rows that are not null, with the rows as its first axis.
    #[inline]
    pub fn view(&self, rows: Range<usize>) -> View {
        let row = if self.repeated { 0 } else { rows.start };
        let mut view = View::dense(self.extents.start(row), std::iter::once(rows.len()).chain(self.extents.shape(row)));
        if self.repeated {
            view.stretch(0, rows.len());
        }
        for change in &self.moves {
            match change {
                Move::Permute(order) => view.permute(1, order),
                Move::Insert(axis) => view.insert(axis + 1, 1),
                Move::Repeat(axis, size) => view.insert(axis + 1, size.int(rows.start) as usize),
                Move::Select(axis, index) => {
                    let index = index.int(rows.start);
                    view.select(
                        axis + 1,
                        if index < 0 { index + view.shape()[axis + 1] as i64 } else { index } as usize,
                    );
                }
            }
        }
        view
    }

    /// A view of one row that is not null, with no axis for the rows.
    #[inline]
    pub fn row_view(&self, row: usize) -> View {
        let mut view = self.view(row..row + 1);
        view.select(0, 0);
        view
    }

    /// One row of a column of plain `int64`.
    pub fn int(&self, row: usize) -> i64 {
        self.cells()[self.row_view(row).offset as usize]
    }

    /// The same tensors in a buffer of their own order, which is a copy only if any element has to move.
    pub fn dense(self) -> Result<Self> {
        if self.moves.is_empty() {
            return Ok(self);
        }
        let first = self.rows.blocks().next();
        if let Some(block) = first.filter(|_| self.extents.is_uniform()) {
            let view = self.view(block.clone());
            let whole = block.len() == self.rows.len && view.count() * self.dtype.width() == self.cells.len();
            if whole && view.is_dense() {
                return Ok(Self::new(self.dtype, self.cells, Extents::Uniform(view.shape()[1..].to_vec()), self.rows));
            }
        }
        // SAFETY: the copy writes the whole target.
        unsafe {
            produce(
                self.dtype,
                self.rank,
                &self.rows,
                |row, shape| {
                    shape.copy_from_slice(self.row_view(row).shape());
                    Ok(())
                },
                |rows, target| {
                    target.copy(&self, &self.view(rows), &target.view());
                    Ok(())
                },
            )
        }
    }

    pub fn into_stored(self) -> Result<Stored> {
        let Self { dtype, cells, extents, rows, .. } = self.dense()?;
        Ok(Stored { values: elements(dtype, cells)?, len: rows.len, nulls: rows.nulls, extents })
    }

    /// Element `position` of the buffer, for messages.
    pub fn describe_cell(&self, position: usize) -> Result<String> {
        let cell = self.cells.slice_with_length(position * self.dtype.width(), self.dtype.width());
        Ok(arrow::util::display::array_value_to_string(&elements(self.dtype, cell)?, 0)?)
    }
}

fn elements(dtype: DType, cells: Buffer) -> Result<ArrayRef> {
    let count = cells.len() / dtype.width();
    if dtype == DType::Bool {
        return Ok(Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(count, |cell| cells[cell] != 0), None)));
    }
    Ok(make_array(ArrayData::builder(dtype.to_arrow()).len(count).add_buffer(cells).build()?))
}
