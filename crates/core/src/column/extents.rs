//! The shape of each row of a column, and where its elements start.

use arrow::buffer::ScalarBuffer;

use crate::kernels::Isa;
use crate::types::{MAX_ELEMENTS, element_count};
use crate::{Result, fault};

/// Where the rows lie among a column's elements. The first row starts at 0.
#[derive(Debug, Clone)]
pub enum Extents {
    /// Every row, null or not, has this shape and follows the one before it.
    Uniform(Vec<usize>),
    /// `rank` sizes for each row. A null row's shape means nothing.
    Ragged {
        rank: usize,
        offsets: ScalarBuffer<i64>,
        shapes: ScalarBuffer<i32>,
        /// A bit for each axis on which a row, null or not, may differ from the first.
        varying: u32,
    },
}

/// The rows that are compared side by side, so that the loop vectorises at any rank.
const COMPARED: usize = 64;

fn varying(rank: usize, shapes: &[i32]) -> u32 {
    let first = shapes[..rank].repeat(COMPARED.min(shapes.len() / rank));
    let mut changes = vec![0; first.len()];
    for sizes in shapes.chunks(first.len()) {
        changes.iter_mut().zip(sizes).zip(&first).for_each(|((changes, size), first)| *changes |= size ^ first);
    }
    changes.iter().zip((0..rank).cycle()).fold(0, |axes, (&changes, axis)| axes | u32::from(changes != 0) << axis)
}

impl Extents {
    /// Extents from each row's start (and the last one's end) and shape. They are uniform where that is true.
    pub fn new(rank: usize, offsets: impl Into<ScalarBuffer<i64>>, shapes: impl Into<ScalarBuffer<i32>>) -> Self {
        let (offsets, shapes) = (offsets.into(), shapes.into());
        let rows = offsets.len() - 1;
        let first = if rows == 0 { vec![0; rank] } else { shapes[..rank].iter().map(|&size| size as usize).collect() };
        let count = element_count(first.iter().copied()).map(|count| count as i64);
        let varying = if shapes.is_empty() { 0 } else { varying(rank, &shapes) };
        if varying == 0 && offsets.windows(2).all(|pair| Some(pair[1] - pair[0]) == count) {
            return Self::Uniform(first);
        }
        Self::Ragged { rank, offsets, shapes, varying }
    }

    /// Rows that start at these positions of their first axis, each of which has the shape `inner`.
    pub(super) fn of_starts<T: Copy + Into<i64>>(starts: &[T], inner: &[usize]) -> Self {
        let (line, rank) = (inner.iter().product::<usize>() as i64, 1 + inner.len());
        let lengths = || starts.iter().zip(&starts[1..]).map(|(&start, &end)| (end.into() - start.into()) as i32);
        let first = lengths().next().unwrap_or(0);
        let (lengths, offsets, changes) = Isa::best().run(
            #[inline(always)]
            || {
                let (mut own, mut offsets) = (vec![0; starts.len() - 1], vec![0; starts.len()]);
                own.iter_mut().zip(lengths()).for_each(|(own, length)| *own = length);
                offsets.iter_mut().zip(starts).for_each(|(offset, &start)| *offset = start.into() * line);
                let changes = own.iter().fold(0, |changes, length| changes | (length ^ first));
                (own, offsets, changes)
            },
        );
        let shapes = if inner.is_empty() {
            lengths
        } else {
            let shape: Vec<_> = [0].iter().chain(inner).map(|&size| size as i32).collect();
            let mut shapes = shape.repeat(lengths.len());
            shapes.chunks_exact_mut(rank).zip(lengths).for_each(|(shape, length)| shape[0] = length);
            shapes
        };
        if changes == 0 {
            return Self::new(rank, offsets, shapes);
        }
        Self::Ragged { rank, offsets: offsets.into(), shapes: shapes.into(), varying: 1 }
    }

    /// The size that every row has on an axis, if they are known to agree.
    pub(super) fn common_size(&self, axis: usize) -> Option<usize> {
        match self {
            Self::Ragged { varying, shapes, .. } if varying >> axis & 1 == 1 || shapes.is_empty() => None,
            _ => Some(self.size(0, axis)),
        }
    }

    pub fn rank(&self) -> usize {
        match self {
            Self::Uniform(shape) => shape.len(),
            Self::Ragged { rank, .. } => *rank,
        }
    }

    pub fn is_uniform(&self) -> bool {
        matches!(self, Self::Uniform(_))
    }

    /// The first element of `row`, which may be one past the last row.
    #[inline]
    pub fn start(&self, row: usize) -> usize {
        match self {
            Self::Uniform(shape) => row * shape.iter().product::<usize>(),
            Self::Ragged { offsets, .. } => offsets[row] as usize,
        }
    }

    #[inline]
    pub fn size(&self, row: usize, axis: usize) -> usize {
        match self {
            Self::Uniform(shape) => shape[axis],
            Self::Ragged { rank, shapes, .. } => shapes[row * rank + axis] as usize,
        }
    }

    #[inline]
    pub fn shape(&self, row: usize) -> impl Iterator<Item = usize> {
        (0..self.rank()).map(move |axis| self.size(row, axis))
    }
}

/// The number of elements of a shape that is within the limits.
pub fn checked_count(shape: &[usize]) -> Result<usize> {
    element_count(shape.iter().copied())
        .ok_or_else(|| fault!("the shape {shape:?} passes the limit of {MAX_ELEMENTS} elements in a row"))
}
