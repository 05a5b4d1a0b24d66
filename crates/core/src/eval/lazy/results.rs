//! The ways in which a tree becomes a result: stored now, kept for later, or reduced.

use std::ops::Range;

use super::deferred::Deferred;
use super::folder::{Finish, Reduction, bits};
use super::{Lazy, Node};
use crate::Result;
use crate::column::Tensors;
use crate::kernels::{Total, View, Writes, suits_as_stored};

/// Runs of fewer bytes than this are gathered in tiles, which can be written past the cache.
const SHORT_RUN: usize = 512;

/// Whether rows of one shape are a view that is copied in short pieces.
fn is_scattered(tensors: &Tensors) -> bool {
    let Some(block) = tensors.rows().blocks().next().filter(|_| tensors.rows().uniform) else { return false };
    let (view, width) = (tensors.view(block), tensors.dtype().width());
    let mut run = 1;
    for (&size, &stride) in view.shape().iter().zip(view.strides()).rev().filter(|(size, _)| **size > 1) {
        if stride != run as isize {
            return run * width < SHORT_RUN
                && Writes::for_result(view.count().saturating_mul(width)) == Writes::Streamed;
        }
        run *= size;
    }
    false
}

impl Lazy {
    /// The tensors, for another step to read while they are still in cache.
    pub fn computed(self) -> Result<Tensors> {
        self.store(Some(Writes::Cached))
    }

    /// The tensors, as a result.
    pub fn finished(self) -> Result<Tensors> {
        self.store(None)
    }

    pub(super) fn store(mut self, writes: Option<Writes>) -> Result<Tensors> {
        if self.is_plain_leaf() {
            self.enlarge_parts();
        }
        match &self.node {
            Node::Stored(tensors) if writes.is_some() || !is_scattered(tensors) => Ok(tensors.clone()),
            Node::Deferred(views, deferred) => {
                Ok(views.clone().over(deferred.finish(writes).map_err(|error| self.named(error))?))
            }
            _ => self.store_flat(writes).map_or_else(|| Deferred::new(self, None, false)?.finish(writes), Ok),
        }
    }

    /// The same tensors as a leaf, of which each element is computed once, however many steps read it.
    pub fn kept(self) -> Result<Self> {
        if self.is_plain_leaf() {
            return Ok(self);
        }
        let flat = self.store_flat(Some(Writes::Cached));
        flat.map_or_else(|| Deferred::new(self, None, true)?.into_lazy(), |tensors| Ok(tensors.into()))
    }

    /// One total of each row along `axes`, which it removes. A total of positions takes one axis.
    pub fn reduce(self, axes: &[usize], total: Total, finish: Finish) -> Result<Self> {
        let (reducer, dtype) = total.reducer(self.dtype);
        let terms = self.to(dtype);
        match terms.short_rows(axes)? {
            Some(slices) => slices.reduced(reducer, finish).map(Self::from),
            None => Deferred::new(terms, Some(Reduction { total, axes: bits(axes), finish }), true)?.into_lazy(),
        }
    }

    /// Whether the terms of each total along `axes` lie side by side, in runs that a fold takes whole.
    pub fn has_long_runs(&self, axes: &[usize]) -> bool {
        let (&[axis], Some(block)) = (axes, self.rows().blocks().next()) else { return false };
        let view = self.lead().row_view(block.start);
        view.strides()[axis] == 1 && suits_as_stored(Total::Variance, [1, view.shape()[axis], 1], true)
    }

    /// The same tree, with every leaf computed.
    pub(super) fn resolved(mut self) -> Result<Self> {
        self.node = match self.node {
            Node::Deferred(..) => Node::Stored(self.clone().computed()?),
            Node::Map(function, operands) => {
                Node::Map(function, operands.into_iter().map(Self::resolved).collect::<Result<_>>()?)
            }
            Node::Cast(rounding, operand) => Node::Cast(rounding, Box::new(operand.resolved()?)),
            leaf => leaf,
        };
        Ok(self)
    }

    /// The most that `measure` gives for a result that the tree waits for, or 0.
    pub(super) fn awaited(&self, measure: fn(&Deferred) -> usize) -> usize {
        match &self.node {
            Node::Deferred(_, deferred) => measure(deferred),
            _ => self.operands().iter().map(|operand| operand.awaited(measure)).max().unwrap_or(0),
        }
    }

    pub(super) fn waiting_leaves(&self) -> usize {
        usize::from(matches!(self.node, Node::Deferred(..)))
            + self.operands().iter().map(Self::waiting_leaves).sum::<usize>()
    }

    pub(super) fn elements(&self) -> usize {
        self.rows().blocks().map(|rows| self.elements_in(&rows)).fold(0, usize::saturating_add)
    }

    pub(super) fn elements_in(&self, block: &Range<usize>) -> usize {
        block.len().saturating_mul(self.lead().with_shape(block.start, |shape| shape.iter().product()))
    }

    /// Roughly the bytes that are read or written for this many elements.
    pub(super) fn work(&self, elements: usize) -> usize {
        elements.saturating_mul(self.dtype.width().max(self.lead().dtype().width()))
    }

    /// The sizes of a row's axes but `axes`, and the product of theirs.
    pub fn split_shape(&self, row: usize, axes: &[usize], kept: &mut [usize]) -> u64 {
        self.lead().with_shape(row, |shape| {
            let sizes = shape.iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
            kept.iter_mut().zip(sizes).for_each(|(kept, (_, &size))| *kept = size);
            axes.iter().map(|&axis| shape[axis] as u64).product()
        })
    }

    /// A block's row-major totals, seen with the axes that are reduced into them.
    pub(super) fn block_totals(&self, rows: &Range<usize>, reduced: u32) -> View {
        self.lead().with_shape(rows.start, |shape| {
            let axes = || std::iter::once(rows.len()).chain(shape.iter().copied()).enumerate();
            let is_reduced = |axis: usize| reduced >> axis & 1 == 1;
            let mut view = View::dense(0, axes().map(|(axis, size)| if is_reduced(axis) { 1 } else { size }));
            axes().filter(|&(axis, _)| is_reduced(axis)).for_each(|(axis, size)| view.stretch(axis, size));
            view
        })
    }
}
