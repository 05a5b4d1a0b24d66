//! Picks elements by position.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use arrow::compute::take;

use super::lazy::Picks;
use super::{Chain, Fit, Inputs, Lazy};
use crate::column::{Move, Stored, Tensors, flatten, nest, produce};
use crate::types::{DType, MAX_RANK, TensorType};
use crate::{Result, bail};

/// Keeps some positions of an axis.
#[derive(Clone)]
pub struct Take {
    /// For each row, a list of `int64` or a mask.
    pub(super) indices: Chain,
    pub(super) picks: Arc<Picks>,
}

impl Take {
    pub fn new(tensor: &TensorType, axis: usize, indices: Chain) -> Self {
        let picks = Picks { axis, added: 1, fit: Fit::default(), dim: tensor.describe_in_full(axis), from_end: true };
        Self { indices, picks: Arc::new(picks) }
    }

    pub(super) fn axis(&self) -> usize {
        self.picks.axis
    }

    /// The positions at which a mask is true.
    fn positions(&self, source: &Tensors, mask: Tensors) -> Result<Tensors> {
        let mask = mask.dense()?;
        let entries = |row| mask.dense_bytes(&mask.row_view(row));
        for block in source.rows().and(mask.rows()).blocks() {
            let (count, size) =
                (entries(block.start).len(), source.with_shape(block.start, |shape| shape[self.picks.axis]));
            if count != size {
                bail!("the mask has {count} entries, but {} has size {size}", self.picks.dim);
            }
        }
        let kept = |row| entries(row).iter().zip(0i64..).filter(|(keep, _)| **keep != 0).map(|(_, position)| position);
        let shape = |row, shape: &mut [usize]| {
            shape.fill(kept(row).count());
            Ok(())
        };
        // SAFETY: the rows of a block have one mask, and one element for each position that it keeps.
        unsafe {
            produce(DType::Int64, 1, &mask.per_row(), shape, |rows, target| {
                let count = target.view().shape()[1].max(1);
                for cells in target.cells().chunks_mut(count) {
                    cells.iter_mut().zip(kept(rows.start)).for_each(|(cell, position)| _ = cell.write(position));
                }
                Ok(())
            })
        }
    }

    /// For each row, the `int64` indices that it takes.
    pub(super) fn list(&self, source: &Tensors, inputs: &Inputs) -> Result<Tensors> {
        let given = inputs.tensors(&self.indices)?;
        if given.dtype() == DType::Bool { self.positions(source, given) } else { Ok(given) }
    }

    pub(super) fn run(&self, x: Lazy, inputs: &Inputs) -> Result<Lazy> {
        let list = self.list(x.lead(), inputs)?;
        let others = (0..x.rank()).filter(|&axis| axis != self.picks.axis);
        x.pick(&self.picks, others.fold(list, |list, axis| list.moved(Move::Insert(axis))))
    }
}

/// Replaces an axis by the element that each index picks.
#[derive(Clone)]
pub struct Gather {
    /// `int64` of the result's rank.
    pub indices: Chain,
    pub picks: Arc<Picks>,
}

impl Gather {
    pub(super) fn run(&self, x: Lazy, inputs: &Inputs) -> Result<Lazy> {
        x.pick(&self.picks, inputs.tensors(&self.indices)?)
    }
}

/// Swaps the first of `rank` levels of nested lists with another. The items may be of any type, and may be null.
pub fn swap_list_axes(lists: &ArrayRef, rank: usize, axis: usize) -> Result<ArrayRef> {
    if rank > MAX_RANK {
        bail!("lists that are nested {rank} deep cannot be swapped; the limit is {MAX_RANK}");
    }
    let items = flatten(lists, &vec![None; rank])?;
    let positions = Arc::new(UInt64Array::from_iter_values(0..items.values.len() as u64));
    let mut order: Vec<_> = (0..rank).collect();
    order.swap(0, axis);
    let swapped =
        Tensors::load(Stored { values: positions, ..items.clone() })?.moved(Move::Permute(order)).into_stored()?;
    nest(&Stored { values: take(&items.values, &swapped.values, None)?, ..swapped })
}
