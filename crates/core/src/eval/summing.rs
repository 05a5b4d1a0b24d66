//! Element-wise sums and means over rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeBinaryBuilder};

use bytemuck::{Zeroable, pod_read_unaligned};

use super::sum::store_totals;
use super::{Aggregate, Chain, Grouping, Sum};
use crate::column::{Rows, produce};
use crate::kernels::{Isa, Summand, Total, accumulate, with_cell};
use crate::types::ColumnType;
use crate::{Result, bail};

/// The aggregate that sums `input` over rows and over the axes of `sum`. Its state is large binary.
pub fn summing(input: Chain, sum: Sum) -> Box<dyn Aggregate> {
    with_cell!(input.tensor.dtype(), T => Box::new(Summing::<T> { input, sum, groups: Vec::new(), bytes: 0 }))
}

struct Group<A> {
    shape: Vec<usize>,
    /// The elements in each total.
    count: u64,
    totals: Vec<A>,
}

impl<A> Group<A> {
    fn bytes(&self) -> usize {
        size_of_val(&self.shape[..]) + size_of_val(&self.totals[..])
    }
}

struct Summing<T: Summand> {
    input: Chain,
    sum: Sum,
    /// `None` until a group has a row that is not null.
    groups: Vec<Option<Group<T::Total>>>,
    bytes: usize,
}

impl<T: Summand> Summing<T> {
    fn grow(&mut self, count: usize) {
        if count > self.groups.len() {
            self.groups.resize_with(count, || None);
        }
    }

    /// The group to which `count` elements are about to be added for each total, or `None` if that changes nothing.
    fn group(&mut self, index: usize, shape: &[usize], count: u64) -> Result<Option<&mut Group<T::Total>>> {
        // An empty list does not tell the sizes below it, so such a row agrees with any shape.
        let tells_nothing = |shape: &[usize], count| count == 0 && shape.contains(&0);
        let slot = &mut self.groups[index];
        if slot.is_some() && tells_nothing(shape, count) {
            return Ok(None);
        }
        self.bytes -= slot.take_if(|group| tells_nothing(&group.shape, group.count)).map_or(0, |group| group.bytes());
        let group = slot.get_or_insert_with(|| {
            let group =
                Group { shape: shape.to_vec(), count: 0, totals: vec![T::Total::zeroed(); shape.iter().product()] };
            self.bytes += group.bytes();
            group
        });
        if group.shape != shape {
            bail!(
                "rows of {} have the shapes {:?} and {shape:?}; pool the dimensions that differ, or pad them with tensor_pad",
                self.sum.tensor.without(&self.sum.axes),
                group.shape
            );
        }
        group.count += count;
        Ok(Some(group))
    }
}

impl<T: Summand> Aggregate for Summing<T> {
    fn update(&mut self, inputs: &[ArrayRef], _keys: Option<&ArrayRef>, grouping: Grouping) -> Result<()> {
        self.grow(grouping.total);
        let source = self.input.run(inputs)?;
        let mut shape = Vec::new();
        for (index, rows) in source.rows().blocks().flat_map(|block| grouping.runs(block)) {
            let from = source.view(rows.clone());
            let mut to = self.sum.totals_view(&from);
            to.stretch(0, rows.len());
            shape.clear();
            shape.extend(self.sum.kept(&from));
            let added = (rows.len() * self.sum.summed(&from)) as u64;
            let Some(group) = self.group(index, &shape, added)? else { continue };
            accumulate::<T>(Isa::best(), source.cells(), &from, &mut group.totals, &to);
        }
        Ok(())
    }

    // A state is the count and the shape, as `u64`, and then the totals.
    fn state(&mut self, count: usize) -> Result<ArrayRef> {
        self.grow(count);
        let mut states = LargeBinaryBuilder::new();
        for group in &self.groups[..count] {
            states.append_option(group.as_ref().map(|group| {
                let header: Vec<_> =
                    std::iter::once(group.count).chain(group.shape.iter().map(|&size| size as u64)).collect();
                [bytemuck::cast_slice::<_, u8>(&header), bytemuck::cast_slice(&group.totals)].concat()
            }));
        }
        Ok(Arc::new(states.finish()))
    }

    fn merge(&mut self, states: &ArrayRef, grouping: Grouping) -> Result<()> {
        self.grow(grouping.total);
        let rank = self.sum.tensor.rank() - self.sum.axes.len();
        for (row, state) in states.as_binary::<i64>().iter().enumerate() {
            let Some(state) = state else { continue };
            let (header, totals) = state.split_at(8 * (1 + rank));
            let shape: Vec<_> =
                header[8..].chunks_exact(8).map(|size| pod_read_unaligned::<u64>(size) as usize).collect();
            let Some(group) = self.group(grouping.group(row), &shape, pod_read_unaligned(&header[..8]))? else {
                continue;
            };
            for (total, other) in group.totals.iter_mut().zip(totals.chunks_exact(size_of::<T::Total>())) {
                *total = total.plus(pod_read_unaligned(other));
            }
        }
        Ok(())
    }

    fn finish(&mut self, count: usize) -> Result<ArrayRef> {
        self.grow(count);
        let column = ColumnType::from(self.sum.output());
        let rows = Rows::one_by_one(self.groups[..count].iter().map(Option::is_some));
        let group = |row: usize| self.groups[row].as_ref().expect("a row that is not null has a group");
        let shape = |row, shape: &mut [usize]| {
            shape.copy_from_slice(&group(row).shape);
            Ok(())
        };
        // SAFETY: a group has one total for each element of its shape, and all are stored.
        let results = unsafe {
            produce(column.tensor.dtype(), column.tensor.rank(), &rows, shape, |rows, target| {
                let group = group(rows.start);
                store_totals(target, 0, &group.totals, self.sum.mean.then_some(group.count))
            })
        };
        results?.into_stored()?.to_array(&column, &column.tagged())
    }

    fn forget(&mut self, count: usize) {
        self.bytes -= self.groups.drain(..count).flatten().map(|group| group.bytes()).sum::<usize>();
        self.groups.shrink_to(2 * self.groups.len());
    }

    fn size(&self) -> usize {
        self.bytes + self.groups.capacity() * size_of::<Option<Group<T::Total>>>()
    }
}
