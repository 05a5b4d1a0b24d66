//! A column of tensors as strided views of one buffer.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, Float32Array, make_array};
use arrow::buffer::{BooleanBuffer, Buffer};

use super::{Extents, Move, Rows, Segments, Shapes, Stored, produce};
use crate::kernels::{Cell, Isa, View, Writes, copy, with_width};
use crate::types::{ColumnType, DType, MAX_RANK};
use crate::{Result, fault};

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
    /// One value for every row, as a constant of rank 0. `T` has the dtype's width.
    pub fn constant<T: Cell>(dtype: DType, value: T) -> Self {
        Self::numbers(dtype, Buffer::from_slice_ref(bytemuck::bytes_of(&value)))
    }

    /// One row of `int64`.
    pub fn list(values: Vec<i64>) -> Self {
        Self::vector(DType::Int64, Buffer::from_vec(values))
    }

    /// One row of rank 1.
    pub fn vector(dtype: DType, cells: Buffer) -> Self {
        let extents = Extents::Uniform(vec![cells.len() / dtype.width()]);
        Self::new(dtype, cells, extents, Rows::plain(1))
    }

    /// A row of rank 0 for each element.
    fn numbers(dtype: DType, cells: Buffer) -> Self {
        let rows = Rows::plain(cells.len() / dtype.width());
        Self::new(dtype, cells, Extents::Uniform(Vec::new()), rows)
    }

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
        let dtype = DType::of_elements(values.data_type())
            .ok_or_else(|| fault!("a tensor cannot hold {}", values.data_type()))?;
        let cells = match values.as_boolean_opt() {
            Some(bits) => unpacked(bits.values()),
            None => {
                let data = values.to_data();
                let cells =
                    data.buffers()[0].slice_with_length(data.offset() * dtype.width(), data.len() * dtype.width());
                // Arrow takes `bfloat16` for bytes, which may lie anywhere.
                if cells.as_ptr().addr().is_multiple_of(dtype.width()) {
                    cells
                } else {
                    Buffer::from_slice_ref(&*cells)
                }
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
        if self.cells.is_empty() { &[] } else { bytemuck::cast_slice(&self.cells) }
    }

    /// The elements of a view that is dense, as bytes.
    pub fn dense_bytes(&self, view: &View) -> &[u8] {
        let width = self.dtype.width();
        if view.count() == 0 { &[] } else { &self.cells[view.offset as usize * width..][..view.count() * width] }
    }

    /// Copies a view of its elements to one of `cells`, which are aligned and of the same dtype.
    pub fn copy_into(&self, from: &View, cells: &mut [u8], to: &View) {
        with_width!(self.dtype, T => {
            let cells: &mut [T] = bytemuck::cast_slice_mut(cells);
            // SAFETY: the two types have one layout, and a copy writes only elements.
            let cells = unsafe { &mut *(std::ptr::from_mut(cells) as *mut [MaybeUninit<T>]) };
            copy::<T>(Isa::best(), self.cells(), from, cells, to, Writes::Cached);
        });
    }

    pub fn bytes(&self) -> &[u8] {
        &self.cells
    }

    pub fn into_buffer(self) -> Buffer {
        self.cells
    }

    pub(super) fn extents(&self) -> &Extents {
        &self.extents
    }

    pub(super) fn with_buffer(self, cells: Buffer) -> Self {
        Self { cells, ..self }
    }

    /// The same views of an [output](super::Output), now that it has its elements.
    pub fn over(self, written: Self) -> Self {
        self.with_buffer(written.cells)
    }

    /// Whether it is one value, for every row.
    pub fn is_constant(&self) -> bool {
        self.rows.len == 1 && !self.rows.has_nulls()
    }

    pub fn moved(mut self, change: Move) -> Self {
        let changes = match &change {
            Move::Permute(order) => !order.is_sorted(),
            Move::Stretch(shapes) => !self.is_stored_as(shapes),
            _ => true,
        };
        if changes {
            self.rank = change.rank_after(self.rank);
            self.rows = change.rows_after(self.rows);
            self.moves.pop_if(|last| matches!((last, &change), (Move::Stretch(_), Move::Stretch(_))));
            self.moves.push(change);
        }
        self
    }

    /// Whether the buffer holds these rows in these shapes as they are.
    fn is_stored_as(&self, shapes: &Shapes) -> bool {
        let alike = self.moves.is_empty() && self.rows.len == shapes.rows.len && !shapes.rows.has_nulls();
        let is_same = |rows: Range<usize>| self.extents.shape(rows.start).eq(shapes.of(rows.start).iter().copied());
        alike && self.rows.uniform == shapes.rows.uniform && shapes.rows.blocks().all(is_same)
    }

    /// The one element that every position of every row has, if the buffer holds no other.
    pub fn only_element(&self) -> Option<Self> {
        (self.cells.len() == self.dtype.width()).then(|| self.elements())
    }

    /// Each element of [dense](Self::dense) tensors as a row of rank 0.
    pub fn elements(&self) -> Self {
        Self::numbers(self.dtype, self.cells.clone())
    }

    /// The rows and shapes of [dense](Self::dense) tensors, around other [elements](Self::elements).
    pub fn with_elements(self, elements: Self) -> Self {
        assert_eq!(self.cells.len() / self.dtype.width(), elements.rows.len);
        Self { dtype: elements.dtype, cells: elements.cells, ..self }
    }

    /// Where the elements of one row of [dense](Self::dense) tensors lie.
    #[inline]
    pub fn dense_span(&self, row: usize) -> Range<usize> {
        self.extents.start(row)..self.extents.start(row + 1)
    }

    /// Those elements.
    #[inline]
    pub fn dense_row(&self, row: usize) -> &[u8] {
        let (span, width) = (self.dense_span(row), self.dtype.width());
        &self.cells[span.start * width..span.end * width]
    }

    /// The rows of an operand whose values, and not only its shapes, decide each row's view or shape.
    pub fn per_row(&self) -> Rows {
        Rows { uniform: self.repeated && self.rows.uniform, ..self.rows.clone() }
    }

    /// The product of the sizes of some axes in each row, as `int64`.
    pub fn sizes(&self, axes: &[usize]) -> Self {
        let product = |shape: &[usize]| axes.iter().map(|&axis| shape[axis] as i64).product();
        let size = |row| if self.rows.is_valid(row) { self.with_shape(row, product) } else { 0 };
        let sizes: Vec<_> = if self.rows.uniform {
            vec![self.rows.blocks().next().map_or(0, |block| size(block.start))]
        } else {
            (0..self.rows.len).map(size).collect()
        };
        Self {
            repeated: sizes.len() == 1,
            ..Self::new(DType::Int64, Buffer::from_vec(sizes), Extents::Uniform(Vec::new()), self.rows.clone())
        }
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
            change.apply(&mut view, rows.start);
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

    /// Calls `read` with the shape of a row that is not null.
    #[inline]
    pub fn with_shape<R>(&self, row: usize, read: impl FnOnce(&[usize]) -> R) -> R {
        match self.moves.last() {
            Some(Move::Stretch(shapes)) => read(shapes.of(row)),
            None => {
                let mut shape = [0; MAX_RANK];
                shape
                    .iter_mut()
                    .zip(self.extents.shape(if self.repeated { 0 } else { row }))
                    .for_each(|(to, size)| *to = size);
                read(&shape[..self.rank])
            }
            _ => read(&self.view(row..row + 1).shape()[1..]),
        }
    }

    /// Checks the shape of one row of each block.
    pub fn check_shapes(&self, check: impl Fn(&[usize]) -> Result<()>) -> Result<()> {
        let check_row = |row| self.with_shape(row, &check).map_err(|error| error.at_row(row));
        self.rows.blocks().try_for_each(|block| check_row(block.start))
    }

    /// One row of a column of plain `int64`.
    pub fn int(&self, row: usize) -> i64 {
        self.cells()[self.row_view(row).offset as usize]
    }

    /// The extents after the moves, if those left every element where it was, as a reshape does.
    fn extents_in_place(&self) -> Option<Extents> {
        let in_place = |block: Range<usize>| {
            let (view, start) = (self.view(block.clone()), self.extents.start(block.start));
            Some(view).filter(|view| {
                view.is_dense()
                    && view.offset as usize == start
                    && view.count() == self.extents.start(block.end) - start
            })
        };
        if self.repeated && self.rows.len != 1 || self.rank == 0 && self.rows.has_nulls() {
            return None;
        }
        if self.rows.uniform {
            return Some(Extents::Uniform(in_place(self.rows.blocks().next()?)?.shape()[1..].to_vec()));
        }
        let mut shapes = vec![0; self.rows.len * self.rank];
        for block in self.rows.blocks() {
            let sizes = shapes[block.start * self.rank..].iter_mut();
            sizes.zip(&in_place(block)?.shape()[1..]).for_each(|(stored, &size)| *stored = size as i32);
        }
        let offsets: Vec<_> = (0..=self.rows.len).map(|row| self.extents.start(row) as i64).collect();
        Some(Extents::new(self.rank, offsets, shapes))
    }

    /// The same tensors in a buffer of their own order, which is a copy only if any element has to move.
    pub fn dense(self) -> Result<Self> {
        if self.moves.is_empty() && (!self.repeated || self.rows.len == 1) {
            return Ok(self);
        }
        if let Some(extents) = self.extents_in_place() {
            return Ok(Self::new(self.dtype, self.cells, extents, self.rows));
        }
        let is_number = self.extents.rank() == 0 && self.extents.is_uniform();
        // SAFETY: the fill and the copy write the whole target.
        unsafe {
            produce(
                self.dtype,
                self.rank,
                &self.rows,
                |row, shape| {
                    self.with_shape(row, |sizes| shape.copy_from_slice(sizes));
                    Ok(())
                },
                |rows, target| {
                    if is_number && rows.len() == 1 {
                        let cell = if self.repeated { 0 } else { rows.start };
                        with_width!(self.dtype, T => target.cells().fill(MaybeUninit::new(self.cells::<T>()[cell])));
                    } else {
                        target.copy(&self, &self.view(rows), &target.view());
                    }
                    Ok(())
                },
            )
        }
    }

    /// Rows of one shape as one row, along a new first axis.
    pub fn into_one_row(self) -> Result<Self> {
        let Self { dtype, cells, extents, rows, .. } = self.dense()?;
        let Extents::Uniform(shape) = extents else { return Err(fault!("the rows differ in shape")) };
        Ok(Self::new(dtype, cells, Extents::Uniform([&[rows.len], &shape[..]].concat()), Rows::plain(1)))
    }

    /// One row, whose first axis becomes `rows`.
    pub fn into_rows(self, rows: Rows) -> Result<Self> {
        let Self { dtype, cells, extents, .. } = self.dense()?;
        Ok(Self::new(dtype, cells, Extents::Uniform(extents.shape(0).skip(1).collect()), rows))
    }

    /// One row, which is cut along its first axis.
    pub fn into_segments(self, segments: &Segments) -> Result<Self> {
        let Self { dtype, cells, extents, .. } = self.dense()?;
        let inner: Vec<_> = extents.shape(0).skip(1).collect();
        Ok(Self::new(dtype, cells, Extents::of_starts(segments.starts(), &inner), segments.rows()))
    }

    pub fn into_stored(self) -> Result<Stored> {
        let Self { dtype, cells, extents, rows, .. } = self.dense()?;
        Ok(Stored { values: to_values(dtype, cells)?, len: rows.len, nulls: rows.nulls, extents })
    }
}

/// A byte for each bit.
fn unpacked(bits: &BooleanBuffer) -> Buffer {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // Each byte of the product keeps its own bit, which the sum then carries to its top.
    let spread = |byte: u8| ((((u64::from(byte) * ONES) & 0x8040_2010_0804_0201) + 0x7f * ONES) >> 7 & ONES).to_le();
    let words: Vec<_> = bits.sliced()[..bits.len().div_ceil(8)].iter().map(|&byte| spread(byte)).collect();
    Buffer::from_vec(words).slice_with_length(0, bits.len())
}

/// The first element of some bytes, for messages.
pub fn describe_cell(dtype: DType, cell: &[u8]) -> Result<String> {
    Ok(arrow::util::display::array_value_to_string(
        &plain_values(&to_values(dtype, Buffer::from_slice_ref(&cell[..dtype.width()]))?),
        0,
    )?)
}

/// A tensor's elements as SQL reads them.
pub fn plain_values(elements: &ArrayRef) -> ArrayRef {
    let Some(brains) = elements.as_fixed_size_binary_opt() else { return elements.clone() };
    let pairs = brains.value_data().as_chunks().0.iter().take(brains.len());
    let floats = pairs.map(|&pair| half::bf16::from_ne_bytes(pair).to_f32()).collect();
    Arc::new(Float32Array::new(floats, brains.nulls().cloned()))
}

pub(super) fn to_values(dtype: DType, cells: Buffer) -> Result<ArrayRef> {
    let count = cells.len() / dtype.width();
    if dtype == DType::Bool {
        return Ok(Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(count, |cell| cells[cell] != 0), None)));
    }
    Ok(make_array(ArrayData::builder(dtype.to_arrow()).len(count).add_buffer(cells).build()?))
}
