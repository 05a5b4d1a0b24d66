//! Arithmetic over rows, element by element, for any number of groups.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray};
use arrow::buffer::{MutableBuffer, OffsetBuffer};
use bytemuck::cast_slice;

use super::lazy::{Finish, SHARED_TOTALS, Totals};
use super::outer_sums::{Factors, OuterSums};
use super::segmented::Terms;
use super::slab::Slab;
use super::{Aggregate, Chain, Grouping, Held, Inputs, Lazy, Statistic, Value, sparse};
use crate::column::{Move, Output, Rows, in_pieces, row_count};
use crate::kernels::{Floats, Function, Isa, NOWHERE, Pacer, Reducer, Rounding, Tile, Total, Weights, Window, Writes};
use crate::threads::run_all;
use crate::types::{ColumnType, DType, TensorType, order_by_place};
use crate::{Result, bail};

/// The bytes of totals that a thread finishes at a time.
const FINISHED_AT_ONCE: usize = 1 << 20;

/// An aggregate, with no rows yet. Its state is large binary.
pub struct Folding {
    /// With its axes in the order in which they are stored, which the totals keep.
    input: Chain,
    pooled: Vec<usize>,
    /// Puts the axes of the totals in the order of `output`.
    back: Vec<usize>,
    statistic: Statistic,
    total: Total,
    reducer: &'static dyn Reducer,
    terms: DType,
    /// Whether an extreme of no elements is an error.
    needs_terms: bool,
    outer: Option<OuterSums>,
    pub output: TensorType,
}

impl Folding {
    /// `statistic` is a sum, mean, extreme or deviation.
    pub fn new(x: Chain, pooled: &[usize], statistic: Statistic) -> Arc<Self> {
        Self::of(x, pooled, statistic, false)
    }

    /// With `has_gaps`, a deviation skips NaN, and an extreme may have no elements. That of a population needs it.
    pub fn of(x: Chain, pooled: &[usize], statistic: Statistic, has_gaps: bool) -> Arc<Self> {
        let output = x.tensor.without(pooled).with_dtype(statistic.dtype(x.tensor.dtype()));
        let stored = x.column().order;
        let order = order_by_place(&stored);
        let kept: Vec<_> = order.iter().copied().filter(|axis| !pooled.contains(axis)).collect();
        let back = order_by_place(&kept);
        let total = match statistic {
            Statistic::Min => Total::Min,
            Statistic::Max => Total::Max,
            Statistic::StdPop | Statistic::VarPop => Total::VarianceOfPresent { is_population: true },
            Statistic::Std | Statistic::Var if has_gaps => Total::VarianceOfPresent { is_population: false },
            Statistic::Std | Statistic::Var => Total::Variance,
            _ => Total::Sum,
        };
        let outer = OuterSums::of(&x, pooled).filter(|_| total == Total::Sum);
        // A product of booleans gives many counts at once.
        let is_counted = outer.is_some() && x.tensor.dtype() == DType::Bool;
        let x = if is_counted { x.cast(DType::Int64, Rounding::Allowed) } else { x };
        let (reducer, terms) = total.reducer(x.tensor.dtype());
        let pooled = pooled.iter().map(|&axis| stored[axis]).collect();
        let needs_terms = matches!(total, Total::Min | Total::Max) && !has_gaps;
        Arc::new(Self {
            input: x.permute(order),
            pooled,
            back,
            statistic,
            total,
            reducer,
            terms,
            needs_terms,
            outer,
            output,
        })
    }

    /// Whether idle threads share the groups of a large batch of long rows, and read those where they lie.
    pub fn shares_groups(&self) -> bool {
        let dtype = self.input.tensor.dtype();
        let Some(count) = self.output.fixed_shape().map(|shape| shape.iter().product::<usize>()) else { return false };
        let has_lines = Floats { dtype, cells: &[], weights: Weights::Picked(&[]) }.suit(self.total, [1, 1, count]);
        self.input.is_as_stored()
            && !self.input.is_sparse
            && self.pooled.iter().all(|&axis| axis < self.pooled.len())
            && count.saturating_mul(self.reducer.width()) <= SHARED_TOTALS
            && (has_lines || dtype == self.terms && dtype != DType::Bool)
    }

    pub fn start(self: &Arc<Self>) -> Box<dyn Aggregate> {
        Box::new(Groups {
            folding: self.clone(),
            groups: Vec::new(),
            slab: Slab::new(self.reducer),
            shape: Arc::default(),
        })
    }
}

struct Group {
    shape: Arc<[usize]>,
    /// The terms in each total.
    count: u64,
    /// The bytes of its totals in the slab.
    place: Range<usize>,
}

impl Group {
    /// An empty list does not tell the sizes below it, so such a row agrees with any shape.
    fn tells_nothing(shape: &[usize], count: u64) -> bool {
        count == 0 && shape.contains(&0)
    }
}

struct Groups {
    folding: Arc<Folding>,
    /// `None` until a group has a row that is not null.
    groups: Vec<Option<Group>>,
    slab: Slab,
    /// The shape of the totals that are being added, which new groups share.
    shape: Arc<[usize]>,
}

impl Groups {
    fn grow(&mut self, count: usize) {
        if count > self.groups.len() {
            self.groups.resize_with(count, || None);
        }
    }

    fn expect(&mut self, shape: &[usize]) {
        if *self.shape != *shape {
            self.shape = shape.into();
        }
    }

    /// Makes a group ready for `count` more terms in each total of the expected shape. False if they change nothing.
    #[inline]
    fn admit(&mut self, index: usize, count: u64) -> Result<bool> {
        match &mut self.groups[index] {
            Some(group) if Arc::ptr_eq(&group.shape, &self.shape) => group.count += count,
            _ => return self.admit_another(index, count),
        }
        Ok(true)
    }

    fn admit_another(&mut self, index: usize, count: u64) -> Result<bool> {
        let shape = &self.shape;
        match &mut self.groups[index] {
            Some(group) if group.shape == *shape => group.count += count,
            Some(_) if Group::tells_nothing(shape, count) => return Ok(false),
            Some(group) if !Group::tells_nothing(&group.shape, group.count) => {
                let shown = |shape: &[usize]| self.folding.back.iter().map(|&axis| shape[axis]).collect::<Vec<_>>();
                bail!(
                    "rows of {} have the shapes {:?} and {:?}; pool the dimensions that differ, or pad them with tensor_pad",
                    self.folding.output.with_dtype(self.folding.input.tensor.dtype()),
                    shown(&group.shape),
                    shown(shape)
                )
            }
            slot => {
                let place = self.slab.append(shape.iter().product::<usize>() * self.folding.reducer.width());
                *slot = Some(Group { shape: shape.clone(), count, place });
            }
        }
        Ok(true)
    }

    fn add_segments(&mut self, terms: &Terms, grouping: Grouping) -> Result<()> {
        let (all, reducer, mut places) = (terms.segments.rows(), self.folding.reducer, Vec::new());
        self.expect(&terms.kept);
        terms.fold(|rows, totals| {
            places.clear();
            for row in rows {
                let (group, count) = (grouping.group(row), terms.segments.range(row).len() * terms.lines);
                let counts = all.is_valid(row) && self.admit(group, count as u64)?;
                places.push(if counts { self.place(group).start } else { NOWHERE });
            }
            reducer.merge_each(Isa::best(), self.slab.bytes(), &places, totals, terms.kept.iter().product());
            Ok(())
        })
    }

    fn add_sparse(&mut self, mut terms: sparse::Terms, grouping: Grouping) -> Result<()> {
        let rows = terms.x.rows().clone();
        for (group, rows) in rows.blocks().flat_map(|block| grouping.runs(block)) {
            let (shape, count) = terms.split_shape(rows.start);
            self.expect(&shape);
            if self.admit(group, count * rows.len() as u64)? {
                let place = self.place(group);
                terms.add(rows, &mut self.slab.bytes()[place]);
            }
        }
        Ok(())
    }

    fn add_products(&mut self, factors: &Factors) -> Result<()> {
        for rows in factors.rows.chunk_by(|a, b| a.0 == b.0) {
            let (sums, count) = factors.sum(rows)?;
            let (sums, group) = (sums.to(self.folding.terms).computed()?.dense()?, rows[0].0);
            sums.with_shape(0, |shape| self.expect(shape));
            if self.admit(group, count as u64)? {
                let (place, form) = (self.place(group), [1, 1, sums.row_view(0).count()]);
                self.folding.reducer.add(
                    &Pacer::new(Isa::best()),
                    sums.bytes(),
                    form,
                    0,
                    &mut self.slab.bytes()[place],
                    0,
                );
            }
        }
        Ok(())
    }

    fn add(&mut self, inputs: &[ArrayRef], grouping: Grouping) -> Result<()> {
        let (folding, rows) = (self.folding.clone(), Rows::plain(row_count(inputs)));
        if let Some(outer) = &folding.outer
            && let Some(factors) = Inputs::with(inputs, |read| outer.factors(read, rows.len, grouping))?
        {
            return self.add_products(&factors);
        }
        let held = Inputs::with(inputs, |read| {
            let value = match folding.input.held(read)? {
                Held::Sparse(x) if sparse::Terms::take(folding.total) => return x.for_rows(&rows).map(Held::Sparse),
                held => held.dense()?,
            };
            let is_pooled = value.joint.as_ref().is_some_and(|joint| folding.pooled.contains(&joint.axis));
            let is_apart = || value.has_long_rows() || value.x.is_shared_by_group(rows.len);
            if is_pooled && (grouping.groups.is_none() || !is_apart()) {
                return Ok(Held::Dense(value));
            }
            value.apart()?.to(folding.terms).for_rows(&rows).map(Held::from)
        })?;
        let Value { x, joint } = match held {
            Held::Sparse(x) => {
                return self.add_sparse(sparse::Terms::new(x, &folding.pooled, folding.total)?, grouping);
            }
            Held::Dense(value) => value,
        };
        // In one group, rows that are pooled along their joined axis add up to the same as one row.
        if let Some(joint) = joint.filter(|_| grouping.groups.is_some()) {
            return self.add_segments(&joint.terms(x, &folding.pooled, folding.total)?, grouping);
        }
        let x = x.to(folding.terms);
        let mut batch = Batch { groups: self, x: &x, grouping, sizes: vec![0; folding.back.len()] };
        x.accumulate(&folding.pooled, folding.total, grouping, &mut batch)
    }

    #[inline]
    fn place(&self, index: usize) -> Range<usize> {
        self.groups[index].as_ref().expect("the group has had a row").place.clone()
    }
}

/// The groups while one batch is added to them.
struct Batch<'a> {
    groups: &'a mut Groups,
    x: &'a Lazy,
    grouping: Grouping<'a>,
    /// Room for the shape of a block's totals.
    sizes: Vec<usize>,
}

impl Totals for Batch<'_> {
    fn prepare(&mut self, mut rows: Range<usize>) -> Result<()> {
        let count = self.x.split_shape(rows.start, &self.groups.folding.pooled, &mut self.sizes);
        self.groups.expect(&self.sizes);
        match self.grouping.groups {
            Some(groups) => rows.try_for_each(|row| self.groups.admit(groups[row], count).map(drop)),
            None => self.groups.admit(0, count * rows.len() as u64).map(drop),
        }
    }

    #[inline]
    fn place(&self, group: usize) -> Range<usize> {
        self.groups.place(group)
    }

    #[inline]
    fn slab(&mut self) -> &mut [u8] {
        self.groups.slab.bytes()
    }
}

impl Aggregate for Groups {
    fn update(&mut self, inputs: &[ArrayRef], _keys: Option<&ArrayRef>, grouping: Grouping) -> Result<()> {
        self.grow(grouping.total);
        in_pieces(inputs, &mut |inputs, rows| self.add(inputs, grouping.of_rows(rows)))
    }

    // A state is the count and the shape, as `u64`, and then the totals.
    fn state(&mut self, count: usize) -> Result<ArrayRef> {
        self.grow(count);
        let groups = &self.groups[..count];
        let words = |group: &Option<Group>| {
            group.as_ref().map_or(0, |group| 1 + group.shape.len() + group.place.len().div_ceil(8))
        };
        let mut states = MutableBuffer::with_capacity(8 * groups.iter().map(words).sum::<usize>());
        for group in groups.iter().flatten() {
            states.push(group.count);
            group.shape.iter().for_each(|&size| states.push(size as u64));
            states.extend_from_slice(&self.slab.bytes()[group.place.clone()]);
            states.resize(states.len().next_multiple_of(8), 0);
        }
        let offsets = OffsetBuffer::from_lengths(groups.iter().map(|group| 8 * words(group)));
        let nulls = groups.iter().map(Option::is_some).collect();
        Ok(Arc::new(LargeBinaryArray::try_new(offsets, states.into(), Some(nulls))?))
    }

    fn merge(&mut self, states: &ArrayRef, grouping: Grouping) -> Result<()> {
        self.grow(grouping.total);
        let (reducer, rank, mut aligned) = (self.folding.reducer, self.folding.back.len(), Tile::default());
        for (row, state) in states.as_binary::<i64>().iter().enumerate() {
            let Some(state) = state else { continue };
            let state = if state.as_ptr().cast::<u64>().is_aligned() {
                state
            } else {
                aligned.resized(state.len()).copy_from_slice(state);
                aligned.bytes()
            };
            let (header, totals) = state.split_at(8 * (1 + rank));
            let (header, group) = (cast_slice::<_, u64>(header), grouping.group(row));
            self.expect(&header[1..].iter().map(|&size| size as usize).collect::<Vec<_>>());
            let totals = &totals[..self.shape.iter().product::<usize>() * reducer.width()];
            if self.groups[group].is_none() {
                let place = self.slab.append(totals.len());
                self.slab.bytes()[place.clone()].copy_from_slice(totals);
                self.groups[group] = Some(Group { shape: self.shape.clone(), count: header[0], place });
            } else if self.admit(group, header[0])? {
                let place = self.place(group);
                reducer.merge(&mut self.slab.bytes()[place], totals);
            }
        }
        Ok(())
    }

    fn finish(&mut self, count: usize) -> Result<ArrayRef> {
        self.grow(count);
        let Folding { statistic, reducer, terms, output, back, .. } = &*self.folding;
        let dtype = match statistic {
            Statistic::Sum | Statistic::Mean => output.dtype(),
            Statistic::Min | Statistic::Max => *terms,
            _ => DType::Float64,
        };
        let (finish, groups) = (Finish { dtype, mean: *statistic == Statistic::Mean }, &self.groups[..count]);
        let present: Vec<_> =
            groups.iter().enumerate().filter_map(|(row, group)| Some((row, group.as_ref()?))).collect();
        if self.folding.needs_terms && present.iter().any(|(_, group)| group.count == 0) {
            bail!("a group's rows have no elements along the pooled dimensions of {}", self.folding.input.tensor);
        }
        let results =
            Output::new(dtype, back.len(), &Rows::one_by_one(groups.iter().map(Option::is_some)), |row, shape| {
                shape.copy_from_slice(&groups[row].as_ref().expect("a row that is not null has a group").shape);
                Ok(())
            })?;
        let shares = present.iter().map(|(_, group)| group.place.len()).sum::<usize>() / FINISHED_AT_ONCE;
        let slab = &*self.slab.bytes();
        run_all(present.chunks(present.len().div_ceil(shares.max(1)).max(1)).collect(), |share| {
            let mut tile = Tile::default();
            share.iter().try_for_each(|&(row, group)| {
                finish.write(*reducer, &slab[group.place.clone()], group.count, &mut tile)?;
                // SAFETY: each row is in one share.
                let target = unsafe { results.target(row..row + 1, &Window::default(), Writes::Cached) };
                target.bytes.write_copy_of_slice(tile.bytes());
                Ok(())
            })
        })?;
        // SAFETY: every row that is not null was filled from a tile of its own size.
        let finished = Lazy::from(unsafe { results.tensors() }).moved(Move::Permute(back.clone()));
        let finished = if matches!(statistic, Statistic::Std | Statistic::StdPop) {
            finished.map(Function::Sqrt)
        } else {
            finished
        };
        let column = ColumnType::from(output.clone());
        finished.to(output.dtype()).with_plain_nan()?.finished()?.into_stored()?.to_array(&column, &column.tagged())
    }

    fn forget(&mut self, count: usize) {
        self.groups.drain(..count);
        self.groups.shrink_to(2 * self.groups.len());
        // Closing the gaps only once they are half the slab keeps many small steps linear.
        if 2 * self.groups.iter().flatten().map(|group| group.place.len()).sum::<usize>() > self.slab.size() {
            return;
        }
        let mut before = std::mem::replace(&mut self.slab, Slab::new(self.folding.reducer));
        for group in self.groups.iter_mut().flatten() {
            let totals = &before.bytes()[group.place.clone()];
            group.place = self.slab.append(totals.len());
            self.slab.bytes()[group.place.clone()].copy_from_slice(totals);
        }
    }

    fn size(&self) -> usize {
        self.slab.size() + self.groups.capacity() * size_of::<Option<Group>>()
    }
}
