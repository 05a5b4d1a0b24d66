//! Sums of outer products over rows, as one product of matrices for each group.

use super::contract::{SHORTEST_SIDE, contract};
use super::sparse::computed;
use super::{Chain, Fit, Formula, Grouping, Held, Inputs, Lazy};
use crate::Result;
use crate::column::{Move, Rows, Tensors, produce};
use crate::kernels::{Function, View};
use crate::types::DType;

/// The two factors of an aggregate's terms.
pub(super) struct OuterSums {
    factors: [Chain; 2],
    fit: Fit,
    pooled: Vec<usize>,
}

/// The factors of one batch, each of which lacks some axes that the other has.
pub(super) struct Factors {
    /// With the pooled axes first.
    sides: [Tensors; 2],
    /// The sizes that each has on the other axes. They are the same in all rows.
    kept: [Vec<usize>; 2],
    /// The rows that are not null, with their groups, by group.
    pub rows: Vec<(usize, usize)>,
}

impl OuterSums {
    /// `None` unless `x` is a product of floats or of booleans.
    pub fn of(x: &Chain, pooled: &[usize]) -> Option<Self> {
        let (first, map) = x.last_map()?;
        let ([second], Formula::Apply(Function::Mul)) = (&map.others[..], &map.formula) else { return None };
        let is_lacked =
            |axis: usize| second.tensor.dims()[axis].size == Some(1) && x.tensor.dims()[axis].size != Some(1);
        (matches!(map.dtype, DType::Float32 | DType::Float64 | DType::Bool)
            && (0..x.tensor.rank()).any(|axis| !pooled.contains(&axis) && is_lacked(axis))
            && second
                .tensor
                .dims()
                .iter()
                .enumerate()
                .any(|(axis, dim)| !pooled.contains(&axis) && dim.size != Some(1)))
        .then(|| Self { factors: [first, second.clone()], fit: map.fit.clone(), pooled: pooled.to_vec() })
    }

    /// `None` if the matrices would be too thin to pay.
    pub fn factors(&self, inputs: &Inputs, len: usize, grouping: Grouping) -> Result<Option<Factors>> {
        let held = [self.factors[0].held(inputs)?, self.factors[1].held(inputs)?];
        let leads = held.each_ref().map(Held::lead);
        let kept_axes: Vec<_> = (0..leads[0].rank()).filter(|axis| !self.pooled.contains(axis)).collect();
        let kept_of = |side: &Tensors, row| {
            side.with_shape(row, |shape| Vec::from_iter(kept_axes.iter().map(|&axis| shape[axis])))
        };
        let [Some(a), Some(b)] = leads.each_ref().map(|side| Some(kept_of(side, side.rows().blocks().next()?.start)))
        else {
            return Ok(None);
        };
        let alone = |own: &[usize], other: &[usize]| {
            own.iter().zip(other).filter(|(_, other)| **other == 1).map(|(own, _)| own).product()
        };
        if usize::min(alone(&a, &b), alone(&b, &a)) < SHORTEST_SIDE || a.contains(&0) || b.contains(&0) {
            return Ok(None);
        }
        let [first, second] =
            held.map(|side| Lazy::from(computed(side.dense()?)?).for_rows(&Rows::plain(len))?.computed());
        let (sides, kept) = ([first?, second?], [a, b]);
        let shapes = self.fit.shapes(&[&sides[0], &sides[1]])?;
        let is_usual = |row: usize| {
            let pooled = |side: &Tensors| {
                side.with_shape(row, |own| self.pooled.iter().all(|&axis| own[axis] == shapes.of(row)[axis]))
            };
            sides.iter().zip(&kept).all(|(side, kept)| kept_of(side, row) == *kept && pooled(side))
        };
        let mut rows: Vec<_> = shapes.rows.blocks().flatten().map(|row| (grouping.group(row), row)).collect();
        rows.sort_unstable();
        let samples =
            |&(_, row): &(usize, usize)| self.pooled.iter().map(|&axis| shapes.of(row)[axis]).product::<usize>();
        let (samples, groups) = (rows.iter().map(samples).sum::<usize>(), rows.chunk_by(|a, b| a.0 == b.0).count());
        // Counts of booleans stay exact in `float32` up to the limit.
        if !(SHORTEST_SIDE * groups..1 << 24).contains(&samples)
            || !shapes.rows.blocks().all(|rows| is_usual(rows.start))
        {
            return Ok(None);
        }
        let order = Move::Permute([&self.pooled[..], &kept_axes].concat());
        Ok(Some(Factors { sides: sides.map(|side| side.moved(order.clone())), kept, rows }))
    }
}

impl Factors {
    /// The sum over some rows, and the number of terms in each of its elements.
    pub fn sum(&self, rows: &[(usize, usize)]) -> Result<(Lazy, usize)> {
        let (rank, cells) = (self.kept[0].len(), self.kept[0].iter().product::<usize>());
        let count = rows.iter().map(|&(_, row)| self.sides[0].row_view(row).count() / cells).sum();
        let matrix = |side: usize| {
            let (source, kept) = (&self.sides[side], &self.kept[side]);
            let shape = |_, shape: &mut [usize]| {
                shape.copy_from_slice(&[&[count], &kept[..]].concat());
                Ok(())
            };
            // SAFETY: the rows have `count` samples in all, which are copied end to end.
            let samples = unsafe {
                produce(source.dtype(), 1 + rank, &Rows::plain(1), shape, |_, target| {
                    let mut done = 0;
                    for run in rows.chunk_by(|a, b| source.rows().uniform && a.1 + 1 == b.1) {
                        let from = source.view(run[0].1..run[0].1 + run.len());
                        target.copy(source, &from, &View::dense(done, from.shape().iter().copied()));
                        done += from.count();
                    }
                    Ok(())
                })
            };
            let samples = Lazy::from(samples?).to(source.dtype().of_mean());
            Result::<_>::Ok(samples.moved(Move::Permute((1..=rank).chain([0]).collect())))
        };
        Ok((contract(matrix(0)?, matrix(1)?, 1, &Fit::default())?, count))
    }
}
