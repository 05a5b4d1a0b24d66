//! Pads rows to one shape and stacks them.

use std::ops::Range;

use super::Side;
use super::pad::place;
use crate::column::{Rows, Tensors, produce};
use crate::types::TensorType;
use crate::{Result, bail};

/// Rows that follow one another in a batch. None of them is null.
pub struct Piece<'a> {
    pub tensors: &'a Tensors,
    /// Scalars of the same dtype, for the same rows.
    pub fill: &'a Tensors,
    pub rows: Range<usize>,
}

impl Piece<'_> {
    fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        self.tensors.rows().blocks_in(self.rows.clone())
    }
}

#[derive(Debug, Clone)]
pub struct Collate {
    /// The type of the rows.
    pub tensor: TensorType,
    /// The axes whose sizes may differ.
    pub padded: Vec<usize>,
    pub side: Side,
}

impl Collate {
    /// One tensor for each group, in a new buffer, with a new first axis. A group without rows gives null.
    pub fn run(&self, groups: &[Vec<Piece>]) -> Result<Tensors> {
        let rows = Rows::one_by_one(groups.iter().map(|pieces| !pieces.is_empty()));
        let shape = |group: usize, shape: &mut [usize]| self.measure(&groups[group], shape);
        // SAFETY: `measure` counts the same blocks that are placed here one after another along the first axis, and
        // `place` writes all of each.
        unsafe {
            produce(self.tensor.dtype(), self.tensor.rank() + 1, &rows, shape, |group, target| {
                let mut done = 0;
                for piece in &groups[group.start] {
                    for block in piece.blocks() {
                        let mut to = target.view();
                        to.select(0, 0);
                        to.narrow(0, done, block.len());
                        done += block.len();
                        place(
                            target,
                            to,
                            (piece.tensors, piece.tensors.view(block.clone())),
                            (piece.fill, piece.fill.view(block)),
                            self.side,
                        );
                    }
                }
                Ok(())
            })
        }
    }

    fn measure(&self, pieces: &[Piece], shape: &mut [usize]) -> Result<()> {
        shape.fill(0);
        for view in pieces.iter().flat_map(|piece| piece.blocks().map(|block| piece.tensors.view(block))) {
            for (axis, &size) in view.shape()[1..].iter().enumerate() {
                let known = shape[axis + 1];
                if shape[0] > 0 && size != known && !self.padded.contains(&axis) {
                    let (dim, tensor) = (self.tensor.describe(axis), &self.tensor);
                    bail!(
                        "dimension {dim} of {tensor} has sizes {known} and {size}, and is not among those to pad with tensor_collate"
                    );
                }
                shape[axis + 1] = known.max(size);
            }
            shape[0] += view.shape()[0];
        }
        if shape[0] == 0 {
            shape[1..].iter_mut().zip(self.tensor.dims()).for_each(|(size, dim)| *size = dim.size.unwrap_or(0));
        }
        Ok(())
    }
}
