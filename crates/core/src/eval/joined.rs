//! Rows that differ in one size, computed as one long row.
//!
//! A step that leaves that axis alone cannot tell the difference, so it plans once for the whole batch. One that works
//! along the axis has a segmented form for short rows, or first takes the rows apart.

use std::ops::Range;
use std::sync::Arc;

use super::{Fit, Lazy, Picks, SHARED_ROWS};
use crate::column::{Move, Rows, Segments, Tensors, produce, resolve_slice};
use crate::kernels::{Isa, SHORTEST_RUN, copy_lines};
use crate::types::{DType, element_count, order_by_place};
use crate::{Result, bail};

/// Rows of more elements than this, on average, are worth planning one by one.
const SHORT_ROW: usize = 4096;

/// The elements of a line that fills vectors, and whose totals stay in the nearest cache.
const LINE: Range<usize> = SHORTEST_RUN..4097;

/// The tensors of a batch between two steps.
#[derive(Clone)]
pub struct Value {
    /// With a `joint`, one row that holds all.
    pub x: Lazy,
    pub joint: Option<Joint>,
}

/// How rows were laid end to end.
#[derive(Clone, PartialEq)]
pub struct Joint {
    pub axis: usize,
    pub segments: Arc<Segments>,
}

impl From<Lazy> for Value {
    fn from(x: Lazy) -> Self {
        Self { x, joint: None }
    }
}

impl Value {
    /// Whether the rows are joined, and long enough to be taken apart for a step along their axis.
    pub(super) fn has_long_rows(&self) -> bool {
        let is_long =
            |joint: &Joint| shape_of(&self.x).iter().product::<usize>() > SHORT_ROW * joint.segments.rows().len;
        self.joint.as_ref().is_some_and(is_long)
    }

    /// Whether the rows are joined stored floats, in lines of the axes from `kept` on, and too small for threads to share.
    pub(super) fn has_stored_lines(&self, kept: usize) -> bool {
        let (Some(joint @ Joint { axis: 0, .. }), Some(x)) = (&self.joint, self.x.stored()) else { return false };
        let view = x.row_view(0);
        x.dtype().is_float()
            && view.is_dense()
            && LINE.contains(&view.shape()[kept..].iter().product())
            && view.count() * x.dtype().width() / joint.segments.rows().len < SHARED_ROWS.end
    }

    /// Each row on its own, for a step to follow.
    pub fn apart(self) -> Result<Lazy> {
        // That would store them, where rows that were never joined run through the step tile by tile.
        if self.has_long_rows() && !self.x.is_plain_leaf() {
            bail!("the rows cannot stay joined");
        }
        self.apart_by(Lazy::computed)
    }

    /// Each row on its own, where `compute` stores joined rows.
    pub(super) fn apart_by(self, compute: fn(Lazy) -> Result<Tensors>) -> Result<Lazy> {
        let Some(joint) = self.joint else { return Ok(self.x) };
        let order = joint.order(self.x.rank());
        let rows = compute(self.x.moved(Move::Permute(order.clone())))?.into_segments(&joint.segments)?;
        Ok(rows.moved(Move::Permute(order_by_place(&order))).into())
    }

    /// Stays joined only as one row that has elements.
    ///
    /// Joined rows are stored where rows apart would be streamed, so a broadcast may not make more than `most`.
    pub(super) fn settled(self, most: usize) -> Result<Self> {
        let Some(joint) = &self.joint else { return Ok(self) };
        let shape = (self.x.rows().len == 1 && !self.x.rows().has_nulls()).then(|| shape_of(&self.x));
        let shape = shape.filter(|shape| shape[joint.axis] == joint.segments.total());
        match shape.and_then(element_count) {
            Some(0) => self.apart().map(Self::from),
            Some(count) if count <= most.max(self.x.stored_count()) => Ok(self),
            _ => bail!("the rows cannot stay joined"),
        }
    }

    /// Operands of one rank, all joined alike or all apart.
    ///
    /// They stay joined along an axis that `suits`. An operand that is not joined then needs size 1 there, and leave
    /// from `repeats`, which gets its number, the axis and its rows.
    pub(super) fn together(
        operands: Vec<Self>,
        suits: impl Fn(usize) -> bool,
        repeats: impl Fn(usize, usize, &Rows) -> bool,
    ) -> Result<(Vec<Lazy>, Option<Joint>)> {
        let are_long = operands.iter().any(Self::has_long_rows);
        let joins = |joint: &Joint| {
            operands.iter().enumerate().all(|(number, Self { x, joint: own })| match own {
                Some(own) => own == joint,
                None if are_long && x.rows().len > 1 => false,
                None => repeats(number, joint.axis, x.rows()) && joint.can_spread(x),
            })
        };
        let joint = operands.iter().find_map(|operand| operand.joint.clone());
        let joint = joint.filter(|joint| suits(joint.axis) && joins(joint));
        let each = |operand: Self| match &joint {
            Some(joint) if operand.joint.is_none() => joint.spread(operand.x),
            Some(_) => Ok(operand.x),
            None => operand.apart(),
        };
        Ok((operands.into_iter().map(each).collect::<Result<_>>()?, joint))
    }
}

fn shape_of(one_row: &Lazy) -> Vec<usize> {
    one_row.lead().with_shape(0, <[usize]>::to_vec)
}

impl Joint {
    pub(super) fn at(&self, axis: usize) -> Self {
        Self { axis, segments: self.segments.clone() }
    }

    /// The axes, with ours first.
    pub(super) fn order(&self, rank: usize) -> Vec<usize> {
        std::iter::once(self.axis).chain((0..rank).filter(|&axis| axis != self.axis)).collect()
    }

    /// Some positions of the joined row, in any order.
    fn pick(&self, x: Lazy, positions: Vec<i64>) -> Result<Lazy> {
        let picks = Picks { axis: self.axis, added: 1, fit: Fit::default(), dim: String::new(), from_end: true };
        let others = (0..x.rank()).filter(|&axis| axis != self.axis);
        x.pick(&Arc::new(picks), others.fold(Tensors::list(positions), |list, axis| list.moved(Move::Insert(axis))))
    }

    fn can_spread(&self, x: &Lazy) -> bool {
        let (own, rows) = (x.rows(), self.segments.rows());
        let is_one = |row| x.lead().with_shape(row, |shape| shape.get(self.axis) == Some(&1));
        own.uniform
            && (own.len == 1 || own.len == rows.len)
            && (!own.has_nulls() || own.nulls == rows.nulls)
            && own.blocks().next().is_some_and(|block| is_one(block.start))
    }

    /// Tensors of one shape, which has size 1 on our axis, at every position of their rows. A constant stays as it is.
    pub(super) fn spread(&self, x: Lazy) -> Result<Lazy> {
        if x.rows().len == 1 {
            return Ok(x);
        }
        let mut owners = vec![0; self.segments.total() + 1];
        self.segments.starts()[1..].iter().for_each(|&start| owners[start as usize] += 1);
        owners.pop();
        owners.iter_mut().fold(0, |before, owner| {
            *owner += before;
            *owner
        });
        let order = self.order(x.rank());
        let lines = x.moved(Move::Select(self.axis, Arc::new(Tensors::constant(DType::Int64, 0i64))));
        let lines = lines.computed()?.into_one_row()?.moved(Move::Permute(order_by_place(&order)));
        self.pick(lines.into(), owners)
    }

    /// The product of each row's sizes on `axes`, as `int64`.
    pub(super) fn sizes(&self, x: &Lazy, axes: &[usize]) -> Result<Lazy> {
        let (shape, is_ours) = (shape_of(x), axes.contains(&self.axis));
        let others: usize = axes.iter().filter(|&&axis| axis != self.axis).map(|&axis| shape[axis]).product();
        let sizes = self.segments.ranges().map(|range| (others * if is_ours { range.len() } else { 1 }) as i64);
        Ok(Tensors::list(sizes.collect()).into_rows(self.segments.rows())?.into())
    }

    /// One position of each row, without the axis.
    pub(super) fn select(&self, x: Lazy, index: i64) -> Result<Lazy> {
        if !self.segments.all_reach(if index < 0 { index.unsigned_abs() } else { index as u64 + 1 } as usize) {
            bail!("a row is too short for the index");
        }
        let position = |range: Range<usize>| match index {
            _ if range.is_empty() => 0,
            ..0 => range.end as i64 + index,
            _ => range.start as i64 + index,
        };
        let order = self.order(x.rank());
        let (lines, rows) = (x.clone().moved(Move::Permute(order.clone())), self.segments.rows());
        let Some((lines, view)) =
            lines.stored().map(|lines| (lines, lines.row_view(0))).filter(|(_, view)| view.is_dense())
        else {
            let lines = self.pick(x, self.segments.ranges().map(position).collect())?.moved(Move::Permute(order));
            return Ok(lines.computed()?.into_rows(rows)?.into());
        };
        let starts = &self.segments.starts()[usize::from(index < 0)..][..rows.len];
        let numbers: Vec<_> = starts.iter().map(|start| start.wrapping_add(index as u32)).collect();
        let (cells, inner) = (lines.dense_bytes(&view), &view.shape()[1..]);
        let shape = |_, shape: &mut [usize]| {
            shape.copy_from_slice(inner);
            Ok(())
        };
        // SAFETY: each row of the target is one line, which is copied.
        let selected = unsafe {
            produce(lines.dtype(), inner.len(), &rows, shape, |rows, target| {
                copy_lines(Isa::best(), cells, cells.len() / view.shape()[0], &numbers[rows], target.bytes);
                Ok(())
            })
        };
        selected.map(Lazy::from)
    }

    /// The same Python slice of each row.
    pub(super) fn slice(&self, x: Lazy, bounds: [i64; 3]) -> Result<Value> {
        let segments = self.segments.shortened(|length| resolve_slice(length, bounds).1);
        let mut positions = Vec::with_capacity(segments.total());
        for range in self.segments.ranges() {
            let (start, count, step) = resolve_slice(range.len(), bounds);
            positions.extend((0..count as i64).map(|at| (range.start + start) as i64 + at * step as i64));
        }
        Ok(Value { x: self.pick(x, positions)?, joint: Some(Self { axis: self.axis, segments: Arc::new(segments) }) })
    }
}
