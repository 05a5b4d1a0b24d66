//! Reads parts of a variable. Each chunk that any of them touches is decoded once, and no other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use arrow::array::{Array, ArrayRef, new_empty_array};
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::compute::{concat, take};
use arrow::datatypes::DataType;
use bytes::Bytes;
use memmap2::MmapMut;
use rustix::fs::{FallocateFlags, fallocate};
use tensql_core::kernels::boxes::{Run, Side, contiguous, copy_box};
use tensql_core::threads::{checkpoint, run_all, with_threads};
use tensql_core::types::{Cut, DType, Region};
use tensql_core::{Error, Result, fault};

use super::{Cells, Chunk, bytes_of, numbers, strides};
use crate::cores::with_idle_cores;
use crate::files::read::check_room;

/// The chunks that are fetched from a server at one time, and the most bytes that they may decode to.
const AT_ONCE: usize = 16;
const BYTES_AT_ONCE: usize = 256 << 20;

/// Less is not worth another thread.
const SHARED_BYTES: usize = 16 << 20;

/// The most that one read may touch.
const MOST_CHUNKS: usize = 1 << 22;

fn too_many(chunk: &[usize]) -> Error {
    fault!("one read would take more than {MOST_CHUNKS} chunks of {chunk:?}")
}

/// A region of a variable, cut at the edges of its chunks.
pub struct Selection {
    /// For each axis and each chunk along it, the runs from their place in that chunk to their place in the result.
    axes: Vec<BTreeMap<usize, Vec<Run>>>,
    /// Of the result.
    strides: Vec<usize>,
    pub count: usize,
}

fn runs(cut: &Cut, size: usize, chunk: usize) -> BTreeMap<usize, Vec<Run>> {
    let (mut by_chunk, mut at, count) = (BTreeMap::<_, Vec<Run>>::new(), 0, cut.count(size));
    let is_run = *cut == Cut::All || cut.run().is_some();
    while at < count {
        let (position, runs) = (cut.position(at) % chunk, by_chunk.entry(cut.position(at) / chunk).or_default());
        let len = if is_run { (chunk - position).min(count - at) } else { 1 };
        match runs.last_mut() {
            Some(last) if last.starts.map(|start| start + last.len) == [position, at] => last.len += len,
            _ => runs.push(Run { starts: [position, at], len }),
        }
        at += len;
    }
    by_chunk
}

impl Selection {
    /// The result is row-major, but for the axis that is to come `first`.
    pub fn new(shape: &[usize], chunk: &[usize], region: &Region, first: Option<usize>) -> Result<Self> {
        let sizes: Vec<_> = region.0.iter().zip(shape).map(|(cut, &size)| cut.count(size)).collect();
        if (0..shape.len()).any(|axis| sizes[axis] / chunk[axis] > MOST_CHUNKS) {
            return Err(too_many(chunk));
        }
        let order = first.into_iter().chain((0..shape.len()).filter(|&axis| Some(axis) != first));
        let axes = (0..shape.len()).map(|axis| runs(&region.0[axis], shape[axis], chunk[axis])).collect();
        Ok(Self { axes, strides: strides(&sizes, order), count: sizes.iter().product() })
    }

    pub fn chunk_count(&self) -> usize {
        self.axes.iter().map(BTreeMap::len).fold(1, usize::saturating_mul)
    }

    /// The index of each chunk that it touches.
    pub fn chunks(&self) -> impl Iterator<Item = Vec<usize>> {
        let along: Vec<Vec<_>> = self.axes.iter().map(|axis| axis.keys().copied().collect()).collect();
        let steps = strides(&Vec::from_iter(along.iter().map(Vec::len)), 0..along.len());
        (0..self.chunk_count())
            .map(move |at| along.iter().zip(&steps).map(|(axis, step)| axis[at / step % axis.len()]).collect())
    }

    /// The copy from a chunk with these strides, if it touches that.
    pub fn sides(&self, index: &[usize], strides: &[usize]) -> Option<Vec<Side<'_>>> {
        let side = |axis: usize| {
            Some(Side { runs: self.axes[axis].get(&index[axis])?, strides: [strides[axis], self.strides[axis]] })
        };
        let mut sides = (0..index.len()).map(side).collect::<Option<Vec<_>>>()?;
        sides.sort_by_key(|side| std::cmp::Reverse(side.strides[1]));
        Some(sides)
    }
}

/// The memory of a result, or a temporary file in its place.
enum Room {
    Memory(MutableBuffer),
    File(MmapMut),
}

impl Room {
    fn new(bytes: usize, is_on_disk: bool) -> Result<Self> {
        if !is_on_disk || bytes == 0 {
            return check_room(bytes).map(|()| Self::Memory(MutableBuffer::from_len_zeroed(bytes)));
        }
        let file = tempfile::tempfile()?;
        fallocate(&file, FallocateFlags::empty(), 0, bytes as u64).map_err(|error| {
            fault!(
                "its chunks span so many rows that they need a temporary file of {bytes} bytes, under TMPDIR: {error}"
            )
        })?;
        // SAFETY: no other program can open the file, and its blocks are reserved, so no write to them can fail.
        Ok(Self::File(unsafe { MmapMut::map_mut(&file) }?))
    }

    fn bytes(&mut self) -> &mut [u8] {
        match self {
            Self::Memory(bytes) => bytes,
            Self::File(mapped) => mapped,
        }
    }

    fn into_buffer(self) -> Buffer {
        match self {
            Self::Memory(bytes) => bytes.into(),
            Self::File(mapped) => Bytes::from_owner(mapped).into(),
        }
    }
}

/// Text is gathered as its numbers among all the chunks' texts.
#[derive(Default)]
struct Texts {
    chunks: Vec<ArrayRef>,
    count: u64,
}

fn read(cells: &Cells, index: &[usize]) -> Result<Chunk> {
    checkpoint()?;
    cells.source.read(index).map_err(|error| error.context(format_args!("chunk {index:?}")))
}

/// The elements of each selection. A variable that `is_far` is on a server.
pub fn gather(cells: &Cells, selections: &[Selection], is_far: bool, is_on_disk: bool) -> Result<Vec<ArrayRef>> {
    if selections.iter().any(|selection| selection.chunk_count() > MOST_CHUNKS) {
        return Err(too_many(&cells.chunk));
    }
    let indices = Vec::from_iter(selections.iter().flat_map(Selection::chunks).collect::<BTreeSet<_>>());
    let mut only = None;
    if let ([index], [selection]) = (&indices[..], selections) {
        let chunk = read(cells, index)?;
        if let Some(([], [start, _], len)) = selection.sides(index, &chunk.strides).as_deref().map(contiguous)
            && 2 * len >= chunk.values.len()
        {
            return cells.source.check(false).map(|()| vec![chunk.values.slice(start, len)]);
        }
        only = Some(chunk);
    }
    let (dtype, texts) = (cells.dtype.unwrap_or(DType::UInt64), Mutex::new(Texts::default()));
    let room = |selection: &Selection| Room::new(selection.count * dtype.width(), is_on_disk).map(Mutex::new);
    let rooms = selections.iter().map(room).collect::<Result<Vec<_>>>()?;
    let place = |index: &[usize], Chunk { values, strides }: Chunk| {
        let source = cells.dtype.map_or_else(
            || {
                let mut texts = texts.lock().unwrap_or_else(PoisonError::into_inner);
                texts.chunks.push(values.clone());
                texts.count += values.len() as u64;
                Buffer::from_iter(texts.count - values.len() as u64..texts.count)
            },
            |_| bytes_of(&values),
        );
        for (sides, room) in selections.iter().map(|selection| selection.sides(index, &strides)).zip(&rooms) {
            if let Some(sides) = sides {
                copy_box(&source, room.lock().unwrap_or_else(PoisonError::into_inner).bytes(), dtype.width(), &sides);
            }
        }
    };
    let (work, tasks) = (indices.len().saturating_mul(cells.chunk_bytes()), Vec::from_iter(&indices));
    let all = || run_all(tasks, |index| read(cells, index).map(|chunk| place(index, chunk))).map(drop);
    match only {
        Some(chunk) => place(&indices[0], chunk),
        None if is_far => with_threads((BYTES_AT_ONCE / cells.chunk_bytes()).clamp(2, AT_ONCE), all)?,
        None if work >= SHARED_BYTES => with_idle_cores(all)?,
        None => all()?,
    }
    cells.source.check(false)?;
    let texts = texts.into_inner().unwrap_or_else(PoisonError::into_inner).chunks;
    let texts = if texts.is_empty() {
        new_empty_array(&DataType::Utf8)
    } else {
        concat(&Vec::from_iter(texts.iter().map(AsRef::as_ref)))?
    };
    let result = |room: Mutex<Room>| {
        let values = numbers(dtype, room.into_inner().unwrap_or_else(PoisonError::into_inner).into_buffer())?;
        Ok(if cells.dtype.is_some() { values } else { take(&texts, &values, None)? })
    };
    rooms.into_iter().map(result).collect()
}
