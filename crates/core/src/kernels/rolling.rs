//! Totals of moving windows.
//!
//! The positions are cut into blocks of a window's length, so each window is the end of one block and the start of the
//! next. The cost does not depend on that length, and no term is ever taken away again, which would lose digits.

use std::str::FromStr;

use bytemuck::{cast_slice, cast_slice_mut};

use super::Isa;
use super::special::Float;
use crate::types::DType;
use crate::{Error, Result, bail};

/// How a window or a block becomes one element.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Summary {
    Mean,
    Sum,
    Min,
    Max,
}

impl FromStr for Summary {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.to_ascii_lowercase().as_str() {
            "mean" => Self::Mean,
            "sum" => Self::Sum,
            "min" => Self::Min,
            "max" => Self::Max,
            _ => bail!("'how' is 'mean', 'sum', 'min' or 'max', not '{text}'"),
        })
    }
}

#[inline(always)]
fn windows<T: Float>(
    cells: &[T],
    [size, inner, length]: [usize; 3],
    divisor: f64,
    out: &mut [T],
    join: impl Fn(f64, f64) -> f64,
) {
    // The totals from each position of the block before to its end, and from this block's start.
    let (mut ends, mut start) = (vec![0.0; if length < size { length * inner } else { 0 }], vec![0.0; inner]);
    for (part, out) in cells.chunks(size * inner).zip(out.chunks_mut(size * inner)) {
        let block_cells = length.min(size) * inner;
        for (number, (block, out)) in part.chunks(block_cells).zip(out.chunks_mut(block_cells)).enumerate() {
            for (at, (line, out)) in block.chunks_exact(inner).zip(out.chunks_exact_mut(inner)).enumerate() {
                for (total, &cell) in start.iter_mut().zip(line) {
                    *total = if at == 0 { cell.into() } else { join(*total, cell.into()) };
                }
                if at + 1 == length {
                    out.iter_mut().zip(&start).for_each(|(out, total)| *out = T::nearest(total / divisor));
                } else if number == 0 {
                    out.fill(T::nearest(f64::NAN));
                } else {
                    let totals = ends[(at + 1) * inner..].iter().zip(&start);
                    out.iter_mut()
                        .zip(totals)
                        .for_each(|(out, (&end, &start))| *out = T::nearest(join(end, start) / divisor));
                }
            }
            if (number + 1) * length < size {
                ends.iter_mut().zip(block).for_each(|(total, &cell)| *total = cell.into());
                for at in (1..length).rev() {
                    let (before, after) = ends[(at - 1) * inner..].split_at_mut(inner);
                    before.iter_mut().zip(&*after).for_each(|(total, &later)| *total = join(*total, later));
                }
            }
        }
    }
}

/// `cells` are `float32` or `float64`, in parts of the shape `[size, inner]`. `form` is those two and the window's length.
pub fn rolling(isa: Isa, dtype: DType, cells: &[u8], form: [usize; 3], how: Summary, out: &mut [u8]) {
    fn typed<T: Float>(isa: Isa, cells: &[T], form: [usize; 3], how: Summary, out: &mut [T]) {
        let divisor = if how == Summary::Mean { form[2] as f64 } else { 1.0 };
        isa.run(
            #[inline(always)]
            move || match how {
                Summary::Mean | Summary::Sum => windows(cells, form, divisor, out, |a, b| a + b),
                Summary::Min => windows(cells, form, 1.0, out, |a, b| if (b < a) | b.is_nan() { b } else { a }),
                Summary::Max => windows(cells, form, 1.0, out, |a, b| if (b > a) | b.is_nan() { b } else { a }),
            },
        );
    }
    match dtype {
        DType::Float32 => typed::<f32>(isa, cast_slice(cells), form, how, cast_slice_mut(out)),
        _ => typed::<f64>(isa, cast_slice(cells), form, how, cast_slice_mut(out)),
    }
}
