//! Folds that read their terms where they lie, with no tile in between.

use std::ops::Range;

use super::folder::bits;
use super::leaf::{Leaf, Region};
use super::{Lazy, Node};
use crate::Result;
use crate::column::Tensors;
use crate::kernels::{
    Floats, Function, MANY_LINES, Pacer, Reducer, SHORTEST_RUN, Total, View, Weights, Window, suits_as_stored,
};
use crate::types::DType;

/// A tree that is one leaf: perhaps widened from 16 bits, and perhaps multiplied by another or masked.
pub(super) struct Direct<'a> {
    total: Total,
    reducer: &'static dyn Reducer,
    cells: Leaf<'a>,
    other: Option<Leaf<'a>>,
}

/// A region's elements, in the shape `[outer, count, inner]`.
pub struct Dense<'a> {
    pub form: [usize; 3],
    floats: Floats<'a>,
    total: Total,
    /// Where [`Floats`] has no loop.
    reducer: Option<&'static dyn Reducer>,
}

fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::Float16 | DType::BFloat16)
}

pub(super) fn unwidened(lazy: &Lazy) -> &Lazy {
    match &lazy.node {
        Node::Cast(_, half) if is_half(half.dtype) && lazy.dtype == DType::Float32 => half,
        _ => lazy,
    }
}

fn leaf(lazy: &Lazy) -> Option<Leaf<'_>> {
    Some(unwidened(lazy)).filter(|lazy| lazy.is_plain_leaf()).map(Leaf::new)
}

/// A row-major shape as kept, reduced and kept axes, with a bit for each axis before the last of those.
fn form_of(shape: &[usize], reduced: u32) -> Option<([usize; 3], u32)> {
    let is_reduced = |&axis: &usize| reduced >> axis & 1 == 1 && shape[axis] > 1;
    let end = (0..shape.len()).rfind(is_reduced).map_or(0, |last| last + 1);
    let start = (0..end).find(is_reduced).unwrap_or(0);
    let form = [&shape[..start], &shape[start..end], &shape[end..]].map(|sizes| sizes.iter().product());
    (start..end).all(|axis| is_reduced(&axis) || shape[axis] == 1).then_some((form, (1 << end) - 1))
}

impl<'a> Direct<'a> {
    pub fn of(source: &'a Lazy, total: Total) -> Option<Self> {
        let is_neutral = |fill: &Lazy| matches!(&fill.node, Node::Stored(own) if own.bytes() == fill.number(total.neutral()).lead().bytes());
        let (cells, other) = match (&unwidened(source).node, total) {
            (Node::Map(Function::Mul, factors), Total::Products) => {
                let mut factors = [leaf(&factors[0])?, leaf(&factors[1])?];
                factors.sort_by_key(|factor| factor.node().stored_count());
                let [fewer, more] = factors;
                (more, Some(fewer))
            }
            (_, Total::Products) => return None,
            (Node::Map(Function::Where, operands), _) if is_neutral(&operands[2]) => {
                (leaf(&operands[1])?, Some(leaf(&operands[0])?))
            }
            _ => (leaf(source)?, None),
        };
        Some(Self { total, reducer: total.reducer(source.dtype).0, cells, other })
    }

    /// The terms of a region that has some, if a loop takes them as they lie. The pacer then follows them.
    pub fn read(&mut self, pacer: &Pacer, region: &Region, reduced: u32, afresh: bool) -> Result<Option<Dense<'a>>> {
        let (view, dtype) = (self.cells.view(region), self.cells.tensors().dtype());
        let Some((form, leading)) = form_of(view.shape(), reduced).filter(|_| view.is_dense()) else { return Ok(None) };
        let other = self.other.as_ref().map(|other| (other.view(region), other.tensors().dtype()));
        let weights: fn(&'a [u8]) -> Weights<'a> = match other {
            None => |_| Weights::None,
            Some((mask, _)) if self.total != Total::Products && mask.is_dense_along(leading) => Weights::Mask,
            Some(_) if self.total != Total::Products => return Ok(None),
            Some((factors, own)) if own == dtype && factors.is_dense() => Weights::Each,
            Some((factors, own)) if own == dtype.of_sum() && factors.is_dense_along(reduced) => Weights::Run,
            Some(_) => return Ok(None),
        };
        let has_loop = Floats { dtype, cells: &[], weights: weights(&[]) }.suit(self.total, form);
        // Booleans across totals are counted in bytes first.
        let is_plain = other.is_none() && !is_half(dtype) && (dtype != DType::Bool || form[2] == 1);
        if !(has_loop || is_plain && suits_as_stored(self.total, form, afresh)) {
            return Ok(None);
        }

        let weights = match (&mut self.other, other) {
            (Some(leaf), Some((view, _))) => weights(in_memory(leaf, &view)?.2),
            _ => Weights::None,
        };
        let (memory, start, cells) = in_memory(&mut self.cells, &view)?;
        // Many short lines are added as fewer long ones.
        let is_quick = has_loop || dtype.is_float() && form[1] >= MANY_LINES;
        pacer.follow_fold(memory, start, [form[2], dtype.width()], is_quick);
        let (floats, reducer) = (Floats { dtype, cells, weights }, (!has_loop).then_some(self.reducer));
        Ok(Some(Dense { form, floats, total: self.total, reducer }))
    }
}

impl Lazy {
    /// The tensors, if these are stored floats of 16 bits that were widened.
    pub fn stored_halves(&self) -> Option<&Tensors> {
        unwidened(self).stored().filter(|own| own.dtype() != self.dtype)
    }

    /// One row as `[count, inner]`, to be folded along its first `axes` axes, if it is stored floats in lines that
    /// a loop takes as they lie. The pacer then follows them.
    pub fn stored_lines(
        &self,
        pacer: &Pacer,
        total: Total,
        axes: usize,
        size: [usize; 2],
    ) -> Result<Option<Dense<'_>>> {
        let Some(mut direct) = Direct::of(self, total).filter(|_| size[0] > 0 && size[1] >= SHORTEST_RUN) else {
            return Ok(None);
        };
        let dense = direct.read(pacer, &(0..1, &Window::default()), bits(&Vec::from_iter(0..axes)), true)?;
        Ok(dense.filter(|dense| dense.reducer.is_none() && dense.form == [1, size[0], size[1]]))
    }
}

/// A leaf's memory, where a view starts in it, and the bytes that the view spans.
fn in_memory<'a>(leaf: &mut Leaf<'a>, view: &View) -> Result<(&'a [u8], usize, &'a [u8])> {
    let ((memory, first), width, span) = (leaf.memory(view)?, leaf.tensors().dtype().width(), view.span());
    let start = (span.start - first as usize) * width;
    Ok((memory, start, &memory[start..][..span.len() * width]))
}

impl Dense<'_> {
    /// Adds all to row-major totals. `first` is the position of each total's first term.
    pub fn add(&self, pacer: &Pacer, first: usize, totals: &mut [u8]) {
        match self.reducer {
            Some(reducer) => reducer.add(pacer, self.floats.cells, self.form, first, totals, 0),
            None => self.floats.add(pacer, self.total, self.form, totals, 0),
        }
    }

    /// Adds some of the [stored lines](Lazy::stored_lines) to the totals from number `at` on.
    pub fn add_lines(&self, pacer: &Pacer, lines: Range<usize>, totals: &mut [u8], at: usize) {
        let [.., inner] = self.form;
        self.floats.part(lines.clone(), [self.form[1], 1, inner]).add(
            pacer,
            self.total,
            [1, lines.len(), inner],
            totals,
            at,
        );
    }

    /// Sets the results of some positions of the outer axis in one step, if they are short dot products in `float32`.
    pub fn set_products(&self, pacer: &Pacer, outer: Range<usize>, results: &mut [u8]) -> bool {
        self.form[2] == 1 && self.floats.part(outer, self.form).set_short_products(pacer, self.form[1], results)
    }

    /// Sets the totals of some positions of the outer axis.
    pub fn start(&self, pacer: &Pacer, outer: Range<usize>, totals: &mut [u8]) {
        let (form, floats) = ([outer.len(), self.form[1], self.form[2]], self.floats.part(outer, self.form));
        if let Some(reducer) = self.reducer {
            return reducer.start_with(pacer, floats.cells, form, totals);
        }
        self.total.reducer(floats.dtype).0.start(totals);
        floats.add(pacer, self.total, form, totals, 0);
    }
}
