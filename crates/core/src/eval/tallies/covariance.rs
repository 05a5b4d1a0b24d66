//! The covariances of a vector's elements.
//!
//! Samples wait until they fill a block. That is centred on its own mean and multiplied by itself in the samples' dtype,
//! and then joins the totals, which are `float64`.

use std::mem::MaybeUninit;

use bytemuck::cast_slice;

use super::{Tally, values_in};
use crate::Result;
use crate::kernels::{Factor, Float, Isa, Tile, View, multiply};

const BLOCK_SAMPLES: usize = 512;

/// The rows of the product that are computed at once, from the diagonal on.
const BAND: usize = 96;

pub struct Covariance<T> {
    /// A sample is this many vectors, each of `size`.
    vectors: usize,
    size: usize,
    waiting: Vec<T>,
    count: f64,
    means: Vec<f64>,
    /// For each vector, the sums of products of deviations: of each row, those from the diagonal on.
    sums: Vec<f64>,
}

impl<T: Factor + Float> Covariance<T> {
    /// The vectors of a sample lie along its last axis.
    pub fn new(shape: &[usize]) -> Self {
        let (size, vectors) = shape.split_last().map_or((1, 1), |(&size, others)| (size, others.iter().product()));
        Self { vectors, size, waiting: Vec::new(), count: 0.0, means: Vec::new(), sums: Vec::new() }
    }

    fn prepare(&mut self) {
        self.means.resize(self.vectors * self.size, 0.0);
        self.sums.resize(self.vectors * self.size * (self.size + 1) / 2, 0.0);
    }

    /// The sums of one element with itself and those after it.
    fn line(&mut self, element: usize) -> &mut [f64] {
        let (size, vector, row) = (self.size, element / self.size, element % self.size);
        &mut self.sums[vector * size * (size + 1) / 2 + row * (2 * size + 1 - row) / 2..][..size - row]
    }

    /// Moves the means for `count` more samples, and gives how far each was from theirs, with the weight of that.
    fn join(&mut self, count: f64, means: impl Iterator<Item = f64>) -> (Vec<f64>, f64) {
        let (before, all) = (self.count, self.count + count);
        let apart: Vec<_> = means.zip(&self.means).map(|(theirs, ours)| theirs - ours).collect();
        self.means.iter_mut().zip(&apart).for_each(|(mean, apart)| *mean += apart * (count / all));
        self.count = all;
        (apart, before * count / all)
    }

    fn flush(&mut self) -> Result<()> {
        self.prepare();
        if self.waiting.is_empty() {
            return Ok(());
        }
        let (isa, size, elements) = (Isa::chosen()?, self.size, self.means.len());
        let mut block = std::mem::take(&mut self.waiting);
        let samples = block.len() / elements;
        let (centres, rest) = isa.run(
            #[inline(always)]
            || centred(&mut block, elements),
        );
        let count = samples as f64;
        let (apart, weight) = self.join(count, centres.iter().zip(&rest).map(|(&centre, rest)| centre.into() + rest));
        let (mut product, mut packed) = (vec![MaybeUninit::new(T::zeroed()); BAND.min(size) * size], Tile::default());
        for first in (0..elements).filter(|element| (element % size).is_multiple_of(BAND)) {
            let (columns, step) = (size - first % size, elements as isize);
            let (rows, cells) = (columns.min(BAND), &block[first..]);
            let (left, right) =
                (View::strided([(rows, 1), (samples, step)]), View::strided([(samples, step), (columns, 1)]));
            multiply(isa, (cells, left), (cells, right), (&mut product, View::dense(0, [rows, columns])), &mut packed)?;
            // SAFETY: every element was zeroed, and a product writes only numbers.
            let product = unsafe { product.assume_init_ref() };
            for (element, line) in (first..first + rows).zip(product.chunks(columns)) {
                let (moved, left_over) = (weight * apart[element], count * rest[element]);
                let terms = line[element - first..].iter().zip(&apart[element..]).zip(&rest[element..]);
                for (sum, ((&product, apart), rest)) in self.line(element).iter_mut().zip(terms) {
                    *sum += product.into() - left_over * rest + moved * apart;
                }
            }
        }
        block.clear();
        self.waiting = block;
        Ok(())
    }
}

/// Takes from each element its mean as the dtype has it. Gives those, and the means of what is left.
#[inline(always)]
fn centred<T: Float>(block: &mut [T], elements: usize) -> (Vec<T>, Vec<f64>) {
    let (count, mut sums) = ((block.len() / elements) as f64, vec![0.0; elements]);
    for sample in block.chunks(elements) {
        sums.iter_mut().zip(sample).for_each(|(sum, &value)| *sum += value.into());
    }
    let centres: Vec<_> = sums.iter().map(|sum| T::nearest(sum / count)).collect();
    sums.fill(0.0);
    for sample in block.chunks_mut(elements) {
        for ((value, &centre), sum) in sample.iter_mut().zip(&centres).zip(&mut sums) {
            *value = T::nearest((*value).into() - centre.into());
            *sum += (*value).into();
        }
    }
    (centres, sums.iter().map(|sum| sum / count).collect())
}

impl<T: Factor + Float> Tally for Covariance<T> {
    type Element = T;

    fn add(&mut self, mut samples: &[T], _: i64) -> Result<()> {
        let block = BLOCK_SAMPLES * self.vectors * self.size;
        while !samples.is_empty() {
            let (fitting, rest) = samples.split_at(samples.len().min(block - self.waiting.len()));
            self.waiting.extend_from_slice(fitting);
            samples = rest;
            if self.waiting.len() == block {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn write(&mut self, state: &mut Vec<u8>) -> Result<()> {
        self.flush()?;
        [&[self.count], &self.means[..], &self.sums]
            .into_iter()
            .for_each(|part| state.extend_from_slice(cast_slice(part)));
        Ok(())
    }

    fn merge(&mut self, state: &[u8]) {
        self.prepare();
        let (mut values, elements) = (values_in::<f64>(state), self.means.len());
        let Some(count) = values.next().filter(|&count| count > 0.0) else { return };
        let (apart, weight) = self.join(count, values.by_ref().take(elements));
        for element in 0..elements {
            for ((sum, other), more) in self.line(element).iter_mut().zip(&apart[element..]).zip(&mut values) {
                *sum += more + weight * apart[element] * other;
            }
        }
    }

    fn finish(&mut self, parts: &mut [Vec<u8>]) -> Result<()> {
        self.flush()?;
        let (size, freedom) = (self.size, if self.count > 1.0 { self.count - 1.0 } else { f64::NAN });
        let mut matrix = vec![0.0; size * size];
        for vector in 0..self.vectors {
            for row in 0..size {
                for (sum, column) in self.line(vector * size + row).iter().zip(row..) {
                    (matrix[row * size + column], matrix[column * size + row]) = (sum / freedom, sum / freedom);
                }
            }
            parts[0].extend_from_slice(cast_slice(&matrix));
        }
        Ok(())
    }

    fn size(&self) -> usize {
        self.waiting.capacity() * size_of::<T>() + (self.means.capacity() + self.sums.capacity()) * size_of::<f64>()
    }
}
