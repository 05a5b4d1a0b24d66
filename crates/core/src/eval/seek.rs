//! Finds positions by their coordinates, and picks or interpolates the elements there.

use std::sync::Arc;

use bytemuck::cast_slice_mut;

use super::series::by_block;
use super::{Gather, Inputs, Lazy};
use crate::column::Tensors;
use crate::kernels::{Cell, Function};
use crate::types::{Coords, DType, Point};
use crate::{Result, bail};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Method {
    Exact,
    Nearest,
    Linear,
}

/// The coordinates of a dimension, in ascending order.
pub struct Finder {
    coords: Coords,
    /// Without NaN.
    sorted: Vec<(Point, usize)>,
    /// The dimension, for messages.
    dim: String,
    /// Whether what is sought was `float32`, and so meets the coordinates as that.
    pub seeks_singles: bool,
}

impl Finder {
    pub fn new(coords: &Coords, dim: String) -> Self {
        let mut sorted: Vec<_> = coords.points().zip(0..).filter(|(point, _)| !point.float().is_nan()).collect();
        sorted.sort_by(|a, b| a.0.order(b.0));
        Self { coords: coords.clone(), sorted, dim, seeks_singles: false }
    }

    fn text(&self, point: Point) -> String {
        self.coords.scale().text(point)
    }

    /// How many lie below a point.
    fn rank(&self, point: Point) -> usize {
        self.sorted.partition_point(|(own, _)| own.above(point) < 0.0)
    }

    /// The position of the one with this rank, if no other has its value.
    fn only(&self, rank: usize) -> Result<usize> {
        let (point, position) = self.sorted[rank];
        if [rank.wrapping_sub(1), rank + 1]
            .iter()
            .any(|&next| self.sorted.get(next).is_some_and(|next| next.0 == point))
        {
            bail!("the coordinate {} comes more than once in {}; pick by position", self.text(point), self.dim);
        }
        Ok(position)
    }

    fn rank_of_equal(&self, point: Point) -> Option<usize> {
        let point = self.coords.scale().rounded(point);
        let is_equal = |own: Point| match (own, self.seeks_singles) {
            (Point::Float(own), true) => own as f32 == point.float() as f32,
            _ => own.above(point) == 0.0,
        };
        let above = self.rank(point);
        [above, above.wrapping_sub(1)]
            .into_iter()
            .find(|&rank| self.sorted.get(rank).is_some_and(|own| is_equal(own.0)))
    }

    /// Of two that are as near, the greater.
    fn rank_of_nearest(&self, point: Point) -> Option<usize> {
        let distance = |&rank: &usize| self.sorted[rank].0.above(point).abs();
        let above = self.rank(point);
        let around = [above, above.wrapping_sub(1)].into_iter().filter(|&rank| rank < self.sorted.len());
        around.filter(|rank| !distance(rank).is_nan()).min_by(|a, b| distance(a).total_cmp(&distance(b)))
    }

    pub fn position(&self, point: Point, method: Method) -> Result<usize> {
        if let Some(rank) = self.rank_of_equal(point) {
            return self.only(rank);
        }
        let (wanted, dim) = (|| self.text(point), &self.dim);
        let Some(rank) = self.rank_of_nearest(point) else { bail!("no coordinate {} in {dim}", wanted()) };
        let (nearest, last) = (self.sorted[rank].0, self.sorted.len() - 1);
        if method == Method::Exact {
            bail!(
                "no coordinate {} in {dim}; the nearest is {}, which the method 'nearest' takes",
                wanted(),
                self.text(nearest)
            );
        }
        let is_outside = [0, last + 1].contains(&self.rank(point));
        let step = nearest.above(self.sorted[if rank == 0 { last.min(1) } else { rank - 1 }].0).abs();
        if is_outside && nearest.above(point).abs() > step {
            let [low, high] = [0, last].map(|rank| self.text(self.sorted[rank].0));
            bail!("{} is more than a step outside {dim}, whose coordinates run from {low} to {high}", wanted());
        }
        self.only(rank)
    }

    /// The positions on either side of a point, and the share of the second. Outside the range that is NaN.
    fn around(&self, point: Point) -> Result<([usize; 2], f64)> {
        if let Some(rank) = self.rank_of_equal(point) {
            // A half of each is exact, also for an infinity.
            return Ok(([self.only(rank)?; 2], 0.5));
        }
        let above = self.rank(point);
        if above == 0 || above == self.sorted.len() {
            return Ok(([0; 2], f64::NAN));
        }
        let (low, high) = (self.sorted[above - 1].0, self.sorted[above].0);
        Ok(([self.only(above - 1)?, self.only(above)?], point.above(low) / high.above(low)))
    }
}

/// A gather whose indices are coordinates: `float64`, or `int64` for integers, times and durations.
#[derive(Clone)]
pub struct Seek {
    pub gather: Gather,
    pub finder: Arc<Finder>,
    pub method: Method,
}

/// What `find` gives for each element.
fn found<T: Cell>(points: &Tensors, dtype: DType, find: impl Fn(Point) -> Result<T>) -> Result<Tensors> {
    let point = |at: usize| match points.dtype() {
        DType::Float64 => Point::Float(points.cells()[at]),
        _ => Point::Int(points.cells::<i64>()[at].into()),
    };
    by_block(
        points,
        points.rows(),
        dtype,
        |_| {},
        |_, view, out| {
            let mut cells = cast_slice_mut(out).iter_mut().zip(view.offset as usize..);
            cells.try_for_each(|(out, at)| find(point(at)).map(|value| *out = value))
        },
    )
}

impl Seek {
    /// To interpolate, the elements are floats.
    pub(super) fn run(&self, x: Lazy, inputs: &Inputs) -> Result<Lazy> {
        let (Gather { indices, picks }, finder) = (&self.gather, &self.finder);
        let points = inputs.tensors(indices)?.dense()?;
        if self.method != Method::Linear {
            return x
                .pick(picks, found(&points, DType::Int64, |point| Ok(finder.position(point, self.method)? as i64))?);
        }
        let side = |side: usize| {
            let positions = found(&points, DType::Int64, |point| Ok(finder.around(point)?.0[side] as i64))?;
            let share = |point| finder.around(point).map(|(_, share)| if side == 0 { 1.0 - share } else { share });
            let shares = Lazy::from(found(&points, DType::Float64, share)?).to(x.dtype());
            x.clone().pick(picks, positions)?.zip(Function::Mul, shares)
        };
        side(0)?.zip(Function::Add, side(1)?)
    }
}
