//! Gives the middle axis of `[outer, size, inner]` another size. The weights and the rounding of bytes are Pillow's.

use std::ops::Range;

use super::{Float, Isa};

/// The bits after the point of a weight for bytes.
const PRECISION: u32 = 22;

/// Lines of up to this many bytes, such as pixels, are summed as one small vector.
const PIXEL: usize = 4;

/// For each new position, the old ones that it is made of, and their weights.
pub struct Taps {
    size: usize,
    /// The first old position, and its part of `weights`.
    windows: Vec<(usize, Range<usize>)>,
    weights: Vec<f64>,
}

impl Taps {
    /// A triangle around each new position, which widens to cover all the old ones where those are more.
    pub fn bilinear(size: usize, new: usize) -> Self {
        let scale = size as f64 / new as f64;
        let (reach, mut windows, mut weights) = (scale.max(1.0), Vec::with_capacity(new), Vec::new());
        for centre in (0..new).map(|at| (at as f64 + 0.5) * scale) {
            let weight = |old: usize| 1.0 - ((old as f64 - centre + 0.5) * (1.0 / reach)).abs();
            let near = (centre - reach + 0.5) as usize..size.min((centre + reach + 0.5) as usize);
            let (counted, start) = (near.filter(|&old| weight(old) > 0.0), weights.len());
            let total: f64 = counted.clone().map(weight).sum();
            weights.extend(counted.clone().map(|old| weight(old) / total));
            windows.push((counted.min().unwrap_or(0), start..weights.len()));
        }
        Self { size, windows, weights }
    }

    pub fn floats<T: Float>(&self, cells: &[T], inner: usize, out: &mut [T]) {
        let mut sums = vec![0.0; inner];
        Isa::best().run(
            #[inline(always)]
            || {
                for (cells, out) in cells.chunks(self.size * inner).zip(out.chunks_mut(self.windows.len() * inner)) {
                    for ((first, own), out) in self.windows.iter().zip(out.chunks_mut(inner)) {
                        sums.fill(0.0);
                        for (line, weight) in cells[first * inner..].chunks(inner).zip(&self.weights[own.clone()]) {
                            sums.iter_mut().zip(line).for_each(|(sum, &cell)| *sum += weight * cell.into());
                        }
                        out.iter_mut().zip(&sums).for_each(|(out, &sum)| *out = T::nearest(sum));
                    }
                }
            },
        );
    }

    pub fn bytes(&self, cells: &[u8], inner: usize, out: &mut [u8]) {
        let weights: Vec<_> =
            self.weights.iter().map(|weight| (weight * f64::from(1 << PRECISION) + 0.5) as u32).collect();
        let mut sums = vec![0; inner];
        let mut padded = vec![0; if inner <= PIXEL { self.size * inner + PIXEL } else { 0 }];
        Isa::best().run(
            #[inline(always)]
            || {
                for (cells, out) in cells.chunks(self.size * inner).zip(out.chunks_mut(self.windows.len() * inner)) {
                    if inner <= PIXEL {
                        padded[..cells.len()].copy_from_slice(cells);
                        match inner {
                            1 => self.pixels::<1>(&weights, &padded, out),
                            2 => self.pixels::<2>(&weights, &padded, out),
                            3 => self.pixels::<3>(&weights, &padded, out),
                            _ => self.pixels::<PIXEL>(&weights, &padded, out),
                        }
                        continue;
                    }
                    for ((first, own), out) in self.windows.iter().zip(out.chunks_mut(inner)) {
                        sums.fill(0);
                        for (line, weight) in cells[first * inner..].chunks(inner).zip(&weights[own.clone()]) {
                            sums.iter_mut().zip(line).for_each(|(sum, &cell)| *sum += weight * u32::from(cell));
                        }
                        out.iter_mut().zip(&sums).for_each(|(out, &sum)| *out = rounded(sum));
                    }
                }
            },
        );
    }

    /// A whole [`PIXEL`] can be read at each of the `cells`.
    #[inline(always)]
    fn pixels<const INNER: usize>(&self, weights: &[u32], cells: &[u8], out: &mut [u8]) {
        for ((first, own), out) in self.windows.iter().zip(out.as_chunks_mut::<INNER>().0) {
            let mut sums = [0; PIXEL];
            for (&weight, old) in weights[own.clone()].iter().zip(*first..) {
                let pixel = &cells[old * INNER..][..PIXEL];
                (0..PIXEL).for_each(|lane| sums[lane] += weight * u32::from(pixel[lane]));
            }
            out.copy_from_slice(&sums.map(rounded)[..INNER]);
        }
    }
}

#[inline(always)]
fn rounded(sum: u32) -> u8 {
    ((sum + (1 << (PRECISION - 1))) >> PRECISION).min(255) as u8
}

/// Copies, for each new position, the line of `inner` bytes that has its centre.
pub fn nearest(cells: &[u8], [size, new, inner]: [usize; 3], out: &mut [u8]) {
    let step = size as f64 / new as f64;
    let centres = std::iter::successors(Some(step / 2.0), |centre| Some(centre + step));
    let picks: Vec<_> = centres.take(new).map(|centre| (centre as usize).min(size - 1)).collect();
    for (cells, out) in cells.chunks(size * inner).zip(out.chunks_mut(new * inner)) {
        out.chunks_mut(inner).zip(&picks).for_each(|(out, old)| out.copy_from_slice(&cells[old * inner..][..inner]));
    }
}
