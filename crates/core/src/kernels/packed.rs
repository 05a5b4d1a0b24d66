//! The forms in which files pack elements: another byte order, shuffled bytes, differences, and scaled integers.
//!
//! Slices of elements are aligned to them.

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16};

use super::special::Float;
use super::{Cell, Isa, with_cell, with_width};
use crate::types::DType;

/// Turns each element of `width` bytes round. They need not be aligned.
pub fn swap_bytes(width: usize, bytes: &mut [u8]) {
    Isa::best().run(
        #[inline(always)]
        move || match width {
            2 => bytes.as_chunks_mut().0.iter_mut().for_each(|cell| *cell = u16::from_be_bytes(*cell).to_le_bytes()),
            4 => bytes.as_chunks_mut().0.iter_mut().for_each(|cell| *cell = u32::from_be_bytes(*cell).to_le_bytes()),
            8 => bytes.as_chunks_mut().0.iter_mut().for_each(|cell| *cell = u64::from_be_bytes(*cell).to_le_bytes()),
            _ => {}
        },
    );
}

/// Elements of `width` bytes, from all their first bytes, then all their second ones, and so on. Any rest stays last.
pub fn unshuffled(width: usize, planes: &[u8]) -> Vec<u8> {
    #[inline(always)]
    fn fixed<const N: usize>(planes: &[u8], out: &mut [u8]) {
        let cells = out.as_chunks_mut::<N>().0;
        let planes: [_; N] = std::array::from_fn(|plane| &planes[plane * cells.len()..][..cells.len()]);
        for (at, cell) in cells.iter_mut().enumerate() {
            // SAFETY: each plane has a byte for each cell.
            *cell = std::array::from_fn(|plane| unsafe { *planes[plane].get_unchecked(at) });
        }
    }
    let (mut out, count) = (planes.to_vec(), planes.len() / width.max(1));
    Isa::best().run(
        #[inline(always)]
        || match width {
            2 => fixed::<2>(planes, &mut out),
            4 => fixed::<4>(planes, &mut out),
            8 => fixed::<8>(planes, &mut out),
            _ => (0..count * width).for_each(|at| out[at] = planes[at % width * count + at / width]),
        },
    );
    out
}

/// The reverse of [`unshuffled`].
pub fn shuffled(width: usize, cells: &[u8]) -> Vec<u8> {
    let planes = (0..width).flat_map(|plane| cells.chunks_exact(width).map(move |cell| cell[plane]));
    planes.chain(cells[cells.len() / width.max(1) * width..].iter().copied()).collect()
}

/// Replaces differences between integers, which wrap round, by their running sums.
pub fn sum_differences(dtype: DType, cells: &mut [u8]) {
    with_width!(dtype, T => {
        let mut sum: T = 0;
        for cell in cells.as_chunks_mut().0 {
            sum = sum.wrapping_add(T::from_le_bytes(*cell));
            *cell = sum.to_le_bytes();
        }
    });
}

trait Number: Cell {
    fn float(self) -> f64;
}

macro_rules! numbers {
    ($($cell:ty),*) => {$(
        impl Number for $cell {
            #[inline(always)]
            fn float(self) -> f64 {
                self as f64
            }
        }
    )*};
}

numbers!(u8, u16, u32, u64, i8, i16, i32, i64, f32, f64);

impl Number for bf16 {
    #[inline(always)]
    fn float(self) -> f64 {
        self.to_f64_const()
    }
}

impl Number for f16 {
    #[inline(always)]
    fn float(self) -> f64 {
        self.to_f64_const()
    }
}

/// Writes each element times `scale`, plus `offset`, rounded after both as `to` is `float32` or `float64`. One that is
/// among `missing`, which have its dtype, becomes NaN.
pub fn unpack(from: DType, cells: &[u8], missing: &[u8], [scale, offset]: [f64; 2], to: DType, out: &mut [u8]) {
    fn typed<T: Number, R: Float + std::ops::Mul<Output = R> + std::ops::Add<Output = R>>(
        cells: &[T],
        missing: &[u8],
        factors: [f64; 2],
        out: &mut [R],
    ) {
        let missing: Vec<T> = missing.chunks(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect();
        let ([scale, offset], nan) = (factors.map(R::nearest), R::nearest(f64::NAN));
        Isa::best().run(
            #[inline(always)]
            move || {
                for (cells, out) in cells.chunks(2048).zip(out.chunks_mut(2048)) {
                    out.iter_mut().zip(cells).for_each(|(out, cell)| *out = R::nearest(cell.float()) * scale + offset);
                    for value in &missing {
                        out.iter_mut().zip(cells).for_each(|(out, cell)| *out = if cell == value { nan } else { *out });
                    }
                }
            },
        );
    }
    if !cells.is_empty() {
        with_cell!(from, T => match to {
            DType::Float32 => typed::<T, f32>(cast_slice(cells), missing, [scale, offset], cast_slice_mut(out)),
            _ => typed::<T, f64>(cast_slice(cells), missing, [scale, offset], cast_slice_mut(out)),
        });
    }
}
