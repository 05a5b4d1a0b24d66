//! A shape for each row, with no elements behind it.

use super::Rows;
use crate::Result;

#[derive(Debug)]
pub struct Shapes {
    pub rows: Rows,
    rank: usize,
    /// One shape in all, if the rows are uniform.
    sizes: Vec<usize>,
}

impl Shapes {
    /// `shape` sets the sizes of the block that starts at a row.
    pub fn new(rank: usize, rows: Rows, mut shape: impl FnMut(usize, &mut [usize]) -> Result<()>) -> Result<Self> {
        let count = if rows.uniform { 1 } else { rows.len };
        let mut sizes = vec![0; count * rank];
        for block in rows.blocks().take(count) {
            let first = if rows.uniform { 0 } else { block.start * rank };
            shape(block.start, &mut sizes[first..][..rank]).map_err(|error| error.at_row(block.start))?;
        }
        Ok(Self { rows, rank, sizes })
    }

    /// Those of some tensors.
    pub fn like(tensors: &super::Tensors) -> Result<Self> {
        Self::new(tensors.rank(), tensors.rows().clone(), |row, shape| {
            tensors.with_shape(row, |own| shape.copy_from_slice(own));
            Ok(())
        })
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    pub fn of(&self, row: usize) -> &[usize] {
        &self.sizes[if self.rows.uniform { 0 } else { row * self.rank }..][..self.rank]
    }
}
