//! Sorts, quantiles and membership, over runs of `float32`, `float64`, `int64` or `uint64`.

use bytemuck::{cast_slice, cast_slice_mut};

use super::order::Ordered;
use crate::types::DType;

macro_rules! with_ordered {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_ordered!(@ $dtype, $T, $body, DType::Float32 => f32, DType::Float64 => f64, DType::Int64 => i64, _ => u64)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $($pattern:pat => $cell:ty),*) => {
        match $dtype {
            $($pattern => {
                type $T = $cell;
                $body
            })*
        }
    };
}

fn is_nan<T: Ordered>(cell: &T) -> bool {
    cell.partial_cmp(cell).is_none()
}

/// Writes each run of `size`, which is not 0, in ascending order with NaN last. Equal elements keep their order.
pub fn sort(dtype: DType, cells: &[u8], size: usize, out: &mut [u8]) {
    fn typed<T: Ordered>(cells: &[T], size: usize, out: &mut [T]) {
        let (mut keys, zero) = (Vec::with_capacity(size), T::default().key());
        for (run, out) in cells.chunks(size).zip(out.chunks_mut(size)) {
            keys.clear();
            keys.extend(run.iter().map(|cell| cell.key()));
            keys.sort_unstable();
            out.iter_mut().zip(&keys).for_each(|(out, &key)| *out = T::of_key(key));
            // The two zeros have one key.
            let zeros = keys.partition_point(|&key| key < zero)..keys.partition_point(|&key| key <= zero);
            out[zeros]
                .iter_mut()
                .zip(run.iter().filter(|cell| cell.key() == zero))
                .for_each(|(out, cell)| *out = *cell);
        }
    }
    with_ordered!(dtype, T => typed::<T>(cast_slice(cells), size, cast_slice_mut(out)));
}

/// The positions that would give that order.
pub fn argsort(dtype: DType, cells: &[u8], size: usize, out: &mut [i64]) {
    fn typed<T: Ordered>(cells: &[T], size: usize, out: &mut [i64]) {
        let mut pairs = Vec::with_capacity(size);
        for (run, out) in cells.chunks(size).zip(out.chunks_mut(size)) {
            // A narrow key and its position fit in the result itself.
            if size_of::<T>() == size_of::<u32>() {
                out.iter_mut()
                    .zip(run)
                    .zip(0..)
                    .for_each(|((out, cell), at): (_, i64)| *out = cell.key().into() << 32 | at);
                out.sort_unstable();
                out.iter_mut().for_each(|out| *out &= i64::from(u32::MAX));
                continue;
            }
            pairs.clear();
            pairs.extend(run.iter().zip(0..).map(|(cell, at): (_, i128)| i128::from(cell.key().into()) << 64 | at));
            pairs.sort_unstable();
            out.iter_mut().zip(&pairs).for_each(|(out, &pair)| *out = pair as i64);
        }
    }
    with_ordered!(dtype, T => typed::<T>(cast_slice(cells), size, out));
}

/// For each run of floats, one result for each of `shares`: linear between the two nearest ranks, or NaN if any is.
pub fn quantiles(dtype: DType, cells: &[u8], size: usize, shares: &[f64], out: &mut [f64]) {
    /// For more, sorting costs less than selecting each.
    const FEW: usize = 4;
    fn typed<T: Ordered + Into<f64>>(cells: &[T], size: usize, shares: &[f64], out: &mut [f64]) {
        let mut keys = Vec::with_capacity(size);
        for (run, out) in cells.chunks(size).zip(out.chunks_mut(shares.len())) {
            if run.iter().fold(false, |any, cell| any | is_nan(cell)) {
                out.fill(f64::NAN);
                continue;
            }
            keys.clear();
            keys.extend(run.iter().map(|cell| cell.key()));
            if shares.len() > FEW {
                keys.sort_unstable();
            }
            for (out, share) in out.iter_mut().zip(shares) {
                let rank = share * (size - 1) as f64;
                let (below, part) = (rank as usize, rank.fract());
                let (low, high) = if shares.len() > FEW {
                    (keys[below], keys.get(below + 1).copied())
                } else {
                    let (_, low, above) = keys.select_nth_unstable(below);
                    (*low, above.iter().copied().min())
                };
                let [low, high]: [f64; 2] = [low, high.unwrap_or(low)].map(|key| T::of_key(key).into());
                *out = match part {
                    _ if part == 0.0 || low == high => low,
                    _ if (high - low).is_infinite() => low * (1.0 - part) + high * part,
                    ..0.5 => low + (high - low) * part,
                    _ => high - (high - low) * (1.0 - part),
                };
            }
        }
    }
    match dtype {
        DType::Float32 => typed::<f32>(cast_slice(cells), size, shares, out),
        _ => typed::<f64>(cast_slice(cells), size, shares, out),
    }
}

/// Whether each element is among `values`. NaN never is.
pub fn members(dtype: DType, cells: &[u8], values: &[u8], out: &mut [u8]) {
    /// Up to this many, a pass for each is faster than a search.
    const FEW: usize = 16;
    fn typed<T: Ordered>(cells: &[T], values: &[T], out: &mut [u8]) {
        if values.len() <= FEW {
            out.fill(0);
            for (cells, out) in cells.chunks(1024).zip(out.chunks_mut(1024)) {
                for value in values {
                    out.iter_mut().zip(cells).for_each(|(out, cell)| *out |= u8::from(cell == value));
                }
            }
            return;
        }
        let mut keys: Vec<_> = values.iter().filter(|value| !is_nan(*value)).map(|value| value.key()).collect();
        keys.sort_unstable();
        out.iter_mut().zip(cells).for_each(|(out, cell)| *out = keys.binary_search(&cell.key()).is_ok().into());
    }
    if !cells.is_empty() {
        with_ordered!(dtype, T => typed::<T>(cast_slice(cells), if values.is_empty() { &[] } else { cast_slice(values) }, out));
    }
}
