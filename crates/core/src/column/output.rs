//! Allocates a result once, unzeroed, and has it written block by block.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

use arrow::buffer::Buffer;

use super::extents::checked_count;
use super::{Extents, Rows, Tensors};
use crate::kernels::{self, Cell, Isa, View, Window, Writes, with_width};
use crate::threads::{check_room, run_all};
use crate::types::DType;
use crate::{Result, fault};

/// The memory of one block of rows, not yet written.
pub struct Target<'a> {
    pub dtype: DType,
    pub bytes: &'a mut [MaybeUninit<u8>],
    view: View,
    pub writes: Writes,
}

impl Target<'_> {
    /// The whole block, row-major, with the rows as its first axis. For a part of one, it is what the part writes.
    pub fn view(&self) -> View {
        self.view
    }

    /// The memory as elements. `T` has the dtype's width.
    pub fn cells<T: Cell>(&mut self) -> &mut [MaybeUninit<T>] {
        assert_eq!(size_of::<T>(), self.dtype.width());
        // SAFETY: `MaybeUninit<T>` is valid for any bytes, and `align_to_mut` keeps to the slice.
        let (before, cells, after) = unsafe { self.bytes.align_to_mut() };
        assert!(before.is_empty() && after.is_empty());
        cells
    }

    /// Writes the part `to` of the block with the part `from` of `source`, which has the same dtype.
    #[inline]
    pub fn copy(&mut self, source: &Tensors, from: &View, to: &View) {
        if Window::pays(self.bytes.len()) && Window::pays(to.count() * self.dtype.width()) {
            self.copy_in_parts(source, from, to);
        } else {
            self.copy_whole(source, from, to);
        }
    }

    #[inline]
    fn copy_whole(&mut self, source: &Tensors, from: &View, to: &View) {
        let writes = self.writes;
        with_width!(self.dtype, T => kernels::copy::<T>(Isa::best(), source.cells(), from, self.cells(), to, writes));
    }

    fn copy_in_parts(&mut self, source: &Tensors, from: &View, to: &View) {
        let copied = self.in_parts(to, Window::cut_view(to, to.count() * self.dtype.width()), &|window, part| {
            let mut from = *from;
            window.narrow(&mut from);
            part.copy_whole(source, &from, &part.view());
            Ok(())
        });
        copied.expect("a copy cannot fail");
    }

    /// Has idle threads write each window of `to`, which is a view of the block in row-major order.
    pub fn in_parts(
        &mut self,
        to: &View,
        windows: Vec<Window>,
        write: &(dyn Fn(&Window, &mut Target) -> Result<()> + Sync),
    ) -> Result<()> {
        let (dtype, writes, mut rest, mut done) = (self.dtype, self.writes, &mut *self.bytes, 0);
        let part = |window: Window| {
            let mut view = *to;
            window.narrow(&mut view);
            let span = view.span();
            let bytes = rest.split_off_mut(..(span.end - done) * dtype.width()).expect("windows lie in the block");
            let bytes = &mut bytes[(span.start - done) * dtype.width()..];
            (done, view.offset) = (span.end, 0);
            (window, Target { dtype, bytes, view, writes })
        };
        let written = run_all(windows.into_iter().map(part).collect(), |(window, mut part)| {
            let outcome = write(&window, &mut part);
            writes.finish();
            outcome
        });
        written.map(drop)
    }
}

/// A column whose memory is allocated, and whose blocks any threads may write.
pub struct Output {
    /// The rows and their shapes, with no elements.
    shapes: Tensors,
    /// The memory, with a length of 0 until it becomes the buffer.
    words: Mutex<Vec<u64>>,
    buffer: OnceLock<Buffer>,
    first: *mut MaybeUninit<u8>,
}

// SAFETY: the pointer is to memory that the output owns, and the methods that use it leave it to their callers to keep
// writes apart from other uses.
unsafe impl Send for Output {}
// SAFETY: as above.
unsafe impl Sync for Output {}

impl Output {
    /// `shape` sets the sizes of the block that starts at a row.
    pub fn new(
        dtype: DType,
        rank: usize,
        rows: &Rows,
        shape: impl FnMut(usize, &mut [usize]) -> Result<()>,
    ) -> Result<Self> {
        let (extents, mut words) = (measure(rank, rows, shape)?, Vec::<u64>::new());
        let byte = |row| extents.start(row) * dtype.width();
        let size = byte(rows.len);
        check_room(size)?;
        words.try_reserve_exact(size.div_ceil(8)).map_err(|_| fault!("cannot allocate {size} bytes for a result"))?;
        let first = words.as_mut_ptr().cast::<MaybeUninit<u8>>();
        let nulls = (0..if rows.has_nulls() { rows.len } else { 0 }).filter(|&row| !rows.is_valid(row));
        for gap in nulls.map(|row| byte(row)..byte(row + 1)).chain(std::iter::once(size..size.next_multiple_of(8))) {
            // SAFETY: the vector has room for these bytes.
            unsafe { first.add(gap.start).write_bytes(0, gap.len()) };
        }
        let shapes = Tensors::new(dtype, Buffer::from_vec(Vec::<u64>::new()), extents, rows.clone());
        Ok(Self { shapes, words: Mutex::new(words), buffer: OnceLock::new(), first })
    }

    /// The rows and their shapes, for views to be taken of before there are elements.
    pub fn shapes(&self) -> Tensors {
        self.shapes.clone()
    }

    /// The first element of `row`, which may be one past the last row.
    pub fn start(&self, row: usize) -> usize {
        self.shapes.extents().start(row)
    }

    fn size(&self) -> usize {
        self.start(self.shapes.rows().len) * self.shapes.dtype().width()
    }

    /// The writes that suit its size.
    pub fn writes(&self) -> Writes {
        Writes::for_result(self.size())
    }

    #[inline]
    fn view(&self, rows: Range<usize>, window: &Window) -> View {
        let shape = std::iter::once(rows.len()).chain(self.shapes.extents().shape(rows.start));
        let mut view = View::dense(self.start(rows.start), shape);
        window.narrow(&mut view);
        view
    }

    /// The elements of a window of a block's leading axes.
    pub fn span(&self, rows: Range<usize>, window: &Window) -> Range<usize> {
        let view = self.view(rows, window);
        view.offset as usize..view.offset as usize + view.count()
    }

    /// The memory of such a window.
    ///
    /// # Safety
    /// Nothing else uses those elements while the target lives.
    #[inline]
    pub unsafe fn target(&self, rows: Range<usize>, window: &Window, writes: Writes) -> Target<'_> {
        let (mut view, dtype) = (self.view(rows, window), self.shapes.dtype());
        let (start, len) = (std::mem::take(&mut view.offset) as usize * dtype.width(), view.count() * dtype.width());
        assert!(start + len <= self.size());
        // SAFETY: the bytes lie in the memory, and the caller has them to itself.
        Target { dtype, bytes: unsafe { std::slice::from_raw_parts_mut(self.first.add(start), len) }, view, writes }
    }

    /// # Safety
    /// These elements have been written, or are those of null rows. None is written again.
    pub unsafe fn bytes(&self, cells: Range<usize>) -> &[u8] {
        let width = self.shapes.dtype().width();
        assert!(cells.start <= cells.end && cells.end * width <= self.size());
        // SAFETY: the bytes lie in the memory, and the rest is as the caller promises.
        unsafe { std::slice::from_raw_parts(self.first.add(cells.start * width).cast(), cells.len() * width) }
    }

    /// # Safety
    /// As for [`Self::bytes`], of all elements.
    pub unsafe fn tensors(&self) -> Tensors {
        let buffer = self.buffer.get_or_init(|| {
            let mut words = std::mem::take(&mut *self.words.lock().unwrap_or_else(PoisonError::into_inner));
            // SAFETY: the blocks were written, and everything between and after them was zeroed.
            unsafe { words.set_len(self.size().div_ceil(8)) };
            Buffer::from_vec(words).slice_with_length(0, self.size())
        });
        self.shapes.clone().with_buffer(buffer.clone())
    }
}

/// Builds a column. `shape` is as for [`Output::new`], and `write` fills a block. It may leave streamed writes unfinished.
///
/// # Safety
/// Whenever `write` returns `Ok`, it must have written every element of its target.
pub unsafe fn produce(
    dtype: DType,
    rank: usize,
    rows: &Rows,
    shape: impl FnMut(usize, &mut [usize]) -> Result<()>,
    mut write: impl FnMut(Range<usize>, &mut Target) -> Result<()>,
) -> Result<Tensors> {
    let output = Output::new(dtype, rank, rows, shape)?;
    let (writes, whole) = (output.writes(), Window::default());
    // SAFETY: blocks do not overlap, and each target ends with its call.
    let outcome =
        rows.blocks().try_for_each(|block| write(block.clone(), &mut unsafe { output.target(block, &whole, writes) }));
    writes.finish();
    // SAFETY: the caller wrote every block.
    outcome.map(|()| unsafe { output.tensors() })
}

fn measure(rank: usize, rows: &Rows, mut shape_of: impl FnMut(usize, &mut [usize]) -> Result<()>) -> Result<Extents> {
    let mut shape = vec![0; rank];
    let mut measure_row = |row, shape: &mut [usize]| {
        shape_of(row, shape).and_then(|()| checked_count(shape)).map_err(|error| error.at_row(row))
    };
    if rows.uniform {
        if let Some(block) = rows.blocks().next() {
            measure_row(block.start, &mut shape)?;
        }
        return Ok(Extents::Uniform(shape));
    }
    let (mut offsets, mut shapes) = (vec![0], Vec::with_capacity(rows.len * rank));
    for row in 0..rows.len {
        let count = if rows.is_valid(row) { measure_row(row, &mut shape)? } else { usize::from(rank == 0) };
        offsets.push(offsets[row] + count as i64);
        shapes.extend(shape.iter().map(|&size| size as i32));
    }
    Ok(Extents::new(rank, offsets, shapes))
}
