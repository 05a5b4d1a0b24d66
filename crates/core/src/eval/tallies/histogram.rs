//! Counts the values of each element between edges.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::cast_slice;

use super::{AddSparse, Tally, values_in};
use crate::Result;
use crate::kernels::Cell;

pub struct Histogram<T> {
    /// At least two, of which none is below the one before.
    edges: Arc<[f64]>,
    elements: usize,
    /// By element and then by bin.
    counts: Vec<i64>,
    /// The samples of sparse rows, for which every element's bin of 0 is still to be raised.
    zeros: i64,
    element: PhantomData<T>,
}

impl<T> Histogram<T> {
    pub fn new(edges: Arc<[f64]>, elements: usize) -> Self {
        Self { edges, elements, counts: Vec::new(), zeros: 0, element: PhantomData }
    }

    fn counts(&mut self) -> &mut [i64] {
        self.counts.resize(self.elements * (self.edges.len() - 1), 0);
        &mut self.counts
    }
}

/// The last bin alone holds its upper edge.
#[inline(always)]
fn bin_of(edges: &[f64], value: f64) -> Option<usize> {
    let (&last, lower) = edges.split_last()?;
    (edges[0]..=last).contains(&value).then(|| lower.partition_point(|&edge| edge <= value) - 1)
}

impl<T: Cell + Into<f64>> Tally for Histogram<T> {
    type Element = T;

    fn add(&mut self, samples: &[T], _: i64) -> Result<()> {
        let edges = self.edges.clone();
        let (counts, bins) = (self.counts(), edges.len() - 1);
        let (first, scale, mut start) = (edges[0], bins as f64 / (edges[bins] - edges[0]), 0);
        for &value in samples {
            // Edges are mostly even, and then this is nearly always the bin.
            let value: f64 = value.into();
            let guess = (((value - first) * scale) as u32 as usize).min(bins - 1);
            if (edges[guess] <= value) & (value < edges[guess + 1]) {
                counts[start + guess] += 1;
            } else if let Some(bin) = bin_of(&edges, value) {
                counts[start + bin] += 1;
            }
            start = if start + bins == counts.len() { 0 } else { start + bins };
        }
        Ok(())
    }

    const ADD_SPARSE: Option<AddSparse<Self>> = Some(|this, row, _| {
        this.zeros += row.samples as i64;
        let edges = this.edges.clone();
        let (counts, bins, of_zero) = (this.counts(), edges.len() - 1, bin_of(&edges, 0.0));
        for (&value, &element) in row.values.iter().zip(row.elements) {
            of_zero.inspect(|bin| counts[element as usize * bins + bin] -= 1);
            bin_of(&edges, value.into()).inspect(|bin| counts[element as usize * bins + bin] += 1);
        }
    });

    fn write(&mut self, state: &mut Vec<u8>) -> Result<()> {
        if let (Some(bin), zeros @ 1..) = (bin_of(&self.edges, 0.0), std::mem::take(&mut self.zeros)) {
            let bins = self.edges.len() - 1;
            self.counts().chunks_mut(bins).for_each(|counts| counts[bin] += zeros);
        }
        state.extend_from_slice(cast_slice(self.counts()));
        Ok(())
    }

    fn merge(&mut self, state: &[u8]) {
        self.counts().iter_mut().zip(values_in::<i64>(state)).for_each(|(count, more)| *count += more);
    }

    fn finish(&mut self, parts: &mut [Vec<u8>]) -> Result<()> {
        self.write(&mut parts[0])
    }

    fn size(&self) -> usize {
        self.counts.capacity() * size_of::<i64>()
    }
}
