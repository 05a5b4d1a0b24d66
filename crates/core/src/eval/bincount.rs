//! Counts how often each integer comes in a row.

use bytemuck::cast_slice_mut;

use super::series::by_block;
use super::{Chain, Fit, Inputs, Lazy};
use crate::column::Tensors;
use crate::types::DType;
use crate::{Result, fault};

/// Its input is `int64`, and its weights `float64` of the same rank.
#[derive(Clone)]
pub struct Bincount {
    pub size: usize,
    pub weights: Option<(Chain, Fit)>,
}

impl Bincount {
    pub(super) fn run(&self, x: Lazy, inputs: &Inputs) -> Result<Tensors> {
        let both = match &self.weights {
            Some((weights, fit)) => fit.stretch(vec![x, inputs.tensors(weights)?.into()])?,
            None => vec![x],
        };
        let flat = |part: Lazy| {
            let rank = part.rank();
            if rank == 0 { part.inserted([0]) } else { part.merged(0, rank)? }.computed()?.dense()
        };
        let both = both.into_iter().map(flat).collect::<Result<Vec<_>>>()?;
        let (x, weights, size) = (&both[0], both.get(1), self.size);
        let rows = weights.map_or_else(|| x.rows().clone(), |weights| x.rows().and(weights.rows()));
        let dtype = if weights.is_some() { DType::Float64 } else { DType::Int64 };
        let write = |first: usize, _: &_, out: &mut [u8]| {
            out.fill(0);
            for (out, row) in out.chunks_mut(size * dtype.width()).zip(first..) {
                let weights = weights.map(|weights| &weights.cells::<f64>()[weights.dense_span(row)]);
                for (at, &value) in x.cells::<i64>()[x.dense_span(row)].iter().enumerate() {
                    let bin = usize::try_from(value).ok().filter(|&bin| bin < size);
                    let bin = bin.ok_or_else(|| fault!("{value} is not from 0 to {}", size - 1).at_row(row))?;
                    match weights {
                        Some(weights) => cast_slice_mut::<_, f64>(out)[bin] += weights[at],
                        None => cast_slice_mut::<_, i64>(out)[bin] += 1,
                    }
                }
            }
            Ok(())
        };
        by_block(x, &rows, dtype, |shape| shape[0] = size, write)
    }
}
