//! Sums of products: as matrix products where there are matrices, and else tile by tile like any other expression.

use std::mem::MaybeUninit;

use super::directions::cosine;
use super::lazy::Finish;
use super::{Chain, Fit, Lazy, Value};
use crate::Result;
use crate::column::{Rows, Target, Tensors, produce};
use crate::kernels::{Factor, Function, Isa, Tile, Total, View, list_positions, merge_axes, multiply};
use crate::types::DType;

/// Packing a matrix pays once the other has this many rows or columns, and the product this many terms.
pub(super) const SHORTEST_SIDE: usize = 4;
const FEWEST_TERMS: usize = 2048;

/// A product with another tensor of the same rank, or the cosine similarity.
#[derive(Clone)]
pub struct Contract {
    pub other: Chain,
    /// The axes after this many are summed.
    pub kept: usize,
    pub fit: Fit,
    pub cosine: bool,
    pub finite: std::sync::Arc<super::sparse::Finite>,
}

impl Contract {
    pub(super) fn run(&self, operands: Vec<Value>) -> Result<Value> {
        // Each row's own matrix would be copied for every position.
        let repeats = |operand, axis, rows: &Rows| rows.len == 1 && self.fit.stretches(operand, axis);
        let is_constant = |value: &Value| value.joint.is_none() && value.x.rows().len == 1;
        let only_a_is_constant = is_constant(&operands[0]) && !is_constant(&operands[1]);
        let (mut operands, joint) = Value::together(operands, |axis| axis < self.kept, repeats)?;
        let (b, a) = (operands.remove(1), operands.remove(0));
        let x = if self.cosine {
            cosine([a, b], usize::from(!only_a_is_constant), self.kept, &self.fit)?.into()
        } else {
            let count = a.rank() - self.kept;
            contract(a, b, count, &self.fit)?
        };
        Ok(Value { x, joint })
    }
}

/// Sums `a * b` over their last `count` axes. They have one rank, and one dtype that sums have.
pub(super) fn contract(a: Lazy, b: Lazy, count: usize, fit: &Fit) -> Result<Lazy> {
    let (kept, dtype) = (a.rank() - count, a.dtype());
    let shapes = fit.shapes(&[a.lead(), b.lead()])?;
    let has_matrices = |rows: std::ops::Range<usize>| {
        let shape = shapes.of(rows.start);
        let lacked_by = |operand: &Lazy| {
            let lacked = |own: &[usize]| (0..kept).filter(|&axis| own[axis] == 1).map(|axis| shape[axis]).product();
            operand.lead().with_shape::<usize>(rows.start, lacked)
                * if operand.rows().len == 1 { rows.len() } else { 1 }
        };
        let (m, n, k) = (lacked_by(&b), lacked_by(&a), shape[kept..].iter().product::<usize>());
        m.min(n) >= SHORTEST_SIDE && m.saturating_mul(n).saturating_mul(k) >= FEWEST_TERMS
    };
    if !dtype.is_float() || !shapes.rows.blocks().any(has_matrices) {
        let axes: Vec<_> = (kept..a.rank()).collect();
        return a.zip(Function::Mul, b)?.reduce(&axes, Total::Products, Finish { dtype, mean: false });
    }
    let stored = |operand: Lazy| Lazy::from(operand.computed()?).merged(kept, count);
    let operands = Fit::default().stretch(vec![stored(a)?, stored(b)?])?;
    let (a, b, mut packed) = (operands[0].lead(), operands[1].lead(), Tile::default());
    let shape = |row, shape: &mut [usize]| {
        shape.copy_from_slice(&shapes.of(row)[..kept]);
        Ok(())
    };
    let write = if dtype == DType::Float32 { products::<f32> } else { products::<f64> };
    // SAFETY: `products` writes the whole target.
    let result = unsafe {
        produce(dtype, kept, a.rows(), shape, |rows, target| {
            write([(a, a.view(rows.clone())), (b, b.view(rows))], target, &mut packed)
        })
    };
    Ok(result?.into())
}

/// An axis of the result, with its strides in the two operands and in the result.
type Axis = (usize, [isize; 3]);

/// The views have the axes of the target, and then the one that is summed.
fn products<T: Factor>(operands: [(&Tensors, View); 2], target: &mut Target, packed: &mut Tile) -> Result<()> {
    let views = [operands[0].1, operands[1].1, target.view()];
    let summed = views[2].shape().len();
    let depth = views[0].shape()[summed];
    if depth == 0 || target.bytes.is_empty() {
        target.bytes.fill(MaybeUninit::new(0));
        return Ok(());
    }
    let sizes = views[2].shape().iter().enumerate().filter(|(_, size)| **size > 1);
    let mut axes: Vec<Axis> =
        sizes.map(|(axis, &size)| (size, views.each_ref().map(|view| view.strides()[axis]))).collect();
    let count = merge_axes(&mut axes, |axis| &mut axis.0, |axis| axis.1);
    axes.truncate(count);
    // Each operand's longest axis that the other lacks.
    let own = [1, 0].map(|other| {
        let longest = (0..axes.len()).filter(|&axis| axes[axis].1[other] == 0).max_by_key(|&axis| axes[axis].0);
        longest.map_or((1, [0, 0, isize::MAX]), |axis| axes.remove(axis))
    });
    // The columns are the axis along which the result is contiguous.
    let (left, right) = if own[0].1[2] < own[1].1[2] { (1, 0) } else { (0, 1) };
    let along = |own: Axis, view: usize| (own.0, if own.0 == 1 { 0 } else { own.1[view] });
    let mut a = View::strided([along(own[left], left), (depth, views[left].strides()[summed])]);
    let mut b = View::strided([(depth, views[right].strides()[summed]), along(own[right], right)]);
    let mut out = View::strided([along(own[left], 2), along(own[right], 2)]);
    let starts = [left, right, 2].map(|view| {
        let mut starts = Vec::new();
        list_positions(&View::strided(axes.iter().map(|axis| (axis.0, axis.1[view]))), axes.len(), &mut starts);
        starts.into_iter().map(move |start| start + views[view].offset)
    });
    let [a_starts, b_starts, out_starts] = starts;
    for ((a_start, b_start), out_start) in a_starts.zip(b_starts).zip(out_starts) {
        (a.offset, b.offset, out.offset) = (a_start, b_start, out_start);
        let (a, b) = ((operands[left].0.cells(), a), (operands[right].0.cells(), b));
        multiply::<T>(Isa::best(), a, b, (target.cells(), out), packed)?;
    }
    Ok(())
}
