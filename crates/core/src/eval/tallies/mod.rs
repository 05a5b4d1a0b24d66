//! Aggregates that keep more than a total for each element: its largest values, its histogram, its covariances.
//!
//! Each sees a row as samples, one for each position of the pooled dimensions, that all have the same elements.

mod candidates;
mod covariance;
mod histogram;
mod leaders;

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, AsArray, LargeBinaryArray, StructArray, make_array};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field};
use bytemuck::{Pod, cast_slice, pod_read_unaligned};

use super::sparse::computed;
use super::{Aggregate, Chain, Grouping, Held, Inputs, Lazy};
use crate::column::{Extents, Rows, Stored, Tensors, checked_count, in_pieces, row_count};
use crate::kernels::Cell;
use crate::threads::{check_room, checkpoint};
use crate::types::{ColumnType, DType, TensorType};
use crate::{Result, bail};
pub use covariance::Covariance;
pub use histogram::Histogram;
pub use leaders::Leaders;

/// The elements that a row keeps, by sample and then by element.
pub struct SparseRow<'a, T> {
    samples: usize,
    values: &'a [T],
    /// For each value, the number of its sample, and of its element there.
    positions: &'a [isize],
    elements: &'a [isize],
}

type AddSparse<T> = fn(&mut T, SparseRow<<T as Tally>::Element>, i64);

/// What one group keeps.
pub trait Tally: Sized + Send + Sync + 'static {
    type Element: Cell;

    /// Adds the samples of one row.
    fn add(&mut self, samples: &[Self::Element], id: i64) -> Result<()>;

    /// The same for a sparse row, if the tally has a way to.
    const ADD_SPARSE: Option<AddSparse<Self>> = None;

    /// Appends its state.
    fn write(&mut self, state: &mut Vec<u8>) -> Result<()>;
    /// Adds what another one wrote.
    fn merge(&mut self, state: &[u8]);
    /// Appends the elements of each part of its result.
    fn finish(&mut self, parts: &mut [Vec<u8>]) -> Result<()>;
    /// The bytes that it has allocated, which are none at first.
    fn size(&self) -> usize;
}

/// The sample and the element of each of a sparse row's indices. They ascend, so most have the last one's sample.
fn split(indices: &[i64], size: usize, positions: &mut Vec<isize>, elements: &mut Vec<isize>) {
    let (size, mut sample, mut start) = (size as isize, 0, 0);
    positions.resize(indices.len(), 0);
    elements.resize(indices.len(), 0);
    for ((&index, position), element) in indices.iter().zip(positions).zip(elements) {
        let index = index as isize;
        if index - start >= size {
            sample = index / size;
            start = sample * size;
        }
        (*position, *element) = (sample, index - start);
    }
}

/// The values in bytes that need not be aligned.
fn values_in<T: Pod>(bytes: &[u8]) -> impl Iterator<Item = T> {
    bytes.chunks_exact(size_of::<T>()).map(pod_read_unaligned)
}

/// A part of a result: a sample's dimensions, and one more. If that has no fixed size, it is as long as the one before.
pub struct Part {
    /// Where there are several, they are the fields of a struct.
    pub name: &'static str,
    pub tensor: TensorType,
    /// The dtype in which the tally gives it.
    pub wide: DType,
}

pub struct Tallying {
    /// Its pooled dimensions come first.
    pub samples: Chain,
    pub sample: TensorType,
    pub ids: Option<Chain>,
    pub parts: Vec<Part>,
}

impl Part {
    fn shape(&self, sample: &[usize]) -> Vec<usize> {
        let last = self.tensor.dims().last().and_then(|dim| dim.size).or(sample.last().copied());
        sample.iter().copied().chain(last).collect()
    }

    fn field(&self) -> Field {
        Field::new(self.name, ColumnType::from(self.tensor.clone()).tagged(), true)
    }

    /// `samples` has the shape of each group's, if it had any.
    fn array(&self, bytes: Vec<u8>, samples: &[Option<Vec<usize>>], nulls: &NullBuffer) -> Result<ArrayRef> {
        let data = ArrayData::builder(self.wide.to_arrow()).len(bytes.len() / self.wide.width());
        let values = make_array(data.add_buffer(Buffer::from_vec(bytes)).align_buffers(true).build()?);
        let (column, mut offsets, mut sizes) = (ColumnType::from(self.tensor.clone()), vec![0], Vec::new());
        for sample in samples {
            let shape = sample.as_ref().map_or_else(|| vec![0; self.tensor.rank()], |sample| self.shape(sample));
            offsets.push(offsets[offsets.len() - 1] + shape.iter().product::<usize>() as i64);
            sizes.extend(shape.iter().map(|&size| size as i32));
        }
        let extents = Extents::new(self.tensor.rank(), offsets, sizes);
        let stored = Stored { values, len: samples.len(), nulls: Some(nulls.clone()), extents };
        let narrow = Lazy::from(Tensors::load(stored)?).to(self.tensor.dtype());
        narrow.finished()?.into_stored()?.to_array(&column, &column.tagged())
    }
}

/// Makes the tally for samples of a shape.
pub type Start<T> = Arc<dyn Fn(&[usize]) -> T + Send + Sync>;

impl Tallying {
    pub fn output(&self) -> DataType {
        match &self.parts[..] {
            [only] => only.field().data_type().clone(),
            parts => DataType::Struct(parts.iter().map(Part::field).collect()),
        }
    }

    pub fn start(self: &Arc<Self>, start: Start<impl Tally>) -> Box<dyn Aggregate> {
        Box::new(Tallies { tallying: self.clone(), start, groups: Vec::new(), bytes: 0 })
    }

    fn result_bytes(&self, sample: &[usize]) -> Result<usize> {
        self.parts.iter().map(|part| Ok(checked_count(&part.shape(sample))? * part.wide.width())).sum()
    }
}

struct Tallies<T> {
    tallying: Arc<Tallying>,
    start: Start<T>,
    /// With the shape of its samples.
    groups: Vec<Option<(Vec<usize>, T)>>,
    bytes: usize,
}

impl<T: Tally> Tallies<T> {
    fn grow(&mut self, count: usize) {
        self.groups.resize_with(count.max(self.groups.len()), || None);
    }

    /// Starts the group if it has had no row.
    fn change(&mut self, group: usize, shape: &[usize], change: impl FnOnce(&mut T) -> Result<()>) -> Result<()> {
        let (own, tally) = match &mut self.groups[group] {
            Some(started) => started,
            empty => {
                check_room(self.tallying.result_bytes(shape)?)?;
                empty.insert((shape.to_vec(), (self.start)(shape)))
            }
        };
        if own != shape {
            bail!(
                "rows of {} have the shapes {own:?} and {shape:?}; put what differs among 'dims', or use tensor_pad",
                self.tallying.sample
            );
        }
        let before = tally.size();
        let outcome = change(tally);
        self.bytes = self.bytes - before + tally.size();
        outcome
    }

    fn add(&mut self, inputs: &[ArrayRef], grouping: Grouping) -> Result<()> {
        let (tallying, rows) = (self.tallying.clone(), Rows::plain(row_count(inputs)));
        let in_rows = |x: Tensors| Lazy::from(x).for_rows(&rows)?.computed()?.dense();
        let (samples, sparse) = Inputs::with(inputs, |inputs| match (tallying.samples.held(inputs)?, T::ADD_SPARSE) {
            (Held::Sparse(x), Some(add)) => x.for_rows(&rows).map(|x| (x.zeros(), Some((x, add)))),
            (held, _) => Ok((in_rows(computed(held.dense()?)?)?, None)),
        })?;
        let ids = tallying.ids.as_ref().map(|ids| in_rows(ids.run(inputs)?)).transpose()?;
        let (pooled, is_fixed) = (samples.rank() - tallying.sample.rank(), tallying.sample.fixed_shape().is_some());
        let (mut positions, mut elements) = (Vec::new(), Vec::new());
        for row in samples.rows().blocks().flatten() {
            let id = match &ids {
                Some(ids) if !ids.rows().is_valid(row) => bail!("a row's id cannot be NULL"),
                Some(ids) => ids.int(row),
                None => 0,
            };
            let add = |tally: &mut T| {
                let Some((x, add)) = &sparse else { return tally.add(cast_slice(samples.dense_row(row)), id) };
                let (outer, inner) = x.shape(row).split_at(pooled);
                split(x.indices_of(row), checked_count(inner)?, &mut positions, &mut elements);
                let (samples, values) = (checked_count(outer)?, &x.values.cells()[x.span(row)]);
                add(tally, SparseRow { samples, values, positions: &positions, elements: &elements }, id);
                Ok(())
            };
            samples.with_shape(row, |shape| match shape.split_at(pooled) {
                // An empty list tells nothing of the sizes inside it.
                (pooled, _) if pooled.contains(&0) && !is_fixed => Ok(()),
                (_, sample) => self.change(grouping.group(row), sample, add),
            })?;
        }
        Ok(())
    }

    fn shapes(&mut self, count: usize) -> Vec<Option<Vec<usize>>> {
        self.grow(count);
        self.groups[..count].iter().map(|group| group.as_ref().map(|(shape, _)| shape.clone())).collect()
    }
}

impl<T: Tally> Aggregate for Tallies<T> {
    fn update(&mut self, inputs: &[ArrayRef], _keys: Option<&ArrayRef>, grouping: Grouping) -> Result<()> {
        self.grow(grouping.total);
        in_pieces(inputs, &mut |inputs, rows| self.add(inputs, grouping.of_rows(rows)))
    }

    // A state is the shape of a sample, as `u64`, and then what the tally writes.
    fn merge(&mut self, states: &ArrayRef, grouping: Grouping) -> Result<()> {
        self.grow(grouping.total);
        for (row, state) in states.as_binary::<i64>().iter().enumerate() {
            if let Some((shape, state)) = state.map(|state| state.split_at(8 * self.tallying.sample.rank())) {
                let shape = Vec::from_iter(values_in::<u64>(shape).map(|size| size as usize));
                self.change(grouping.group(row), &shape, |tally| checkpoint().map(|()| tally.merge(state)))?;
            }
        }
        Ok(())
    }

    fn state(&mut self, count: usize) -> Result<ArrayRef> {
        let (shapes, mut states, mut ends) = (self.shapes(count), Vec::new(), vec![0]);
        for (group, shape) in shapes.iter().enumerate() {
            if let Some(shape) = shape {
                states.extend(shape.iter().flat_map(|&size| (size as u64).to_ne_bytes()));
                self.change(group, shape, |tally| tally.write(&mut states))?;
            }
            ends.push(states.len() as i64);
        }
        let nulls = shapes.iter().map(Option::is_some).collect();
        Ok(Arc::new(LargeBinaryArray::try_new(OffsetBuffer::new(ends.into()), Buffer::from_vec(states), Some(nulls))?))
    }

    fn finish(&mut self, count: usize) -> Result<ArrayRef> {
        let (tallying, shapes) = (self.tallying.clone(), self.shapes(count));
        check_room(shapes.iter().flatten().map(|shape| tallying.result_bytes(shape)).sum::<Result<_>>()?)?;
        let mut bytes = vec![Vec::new(); tallying.parts.len()];
        for (group, shape) in shapes.iter().enumerate() {
            shape.iter().try_for_each(|shape| self.change(group, shape, |tally| tally.finish(&mut bytes)))?;
        }
        let nulls: NullBuffer = shapes.iter().map(Option::is_some).collect();
        let arrays = tallying.parts.iter().zip(bytes).map(|(part, bytes)| part.array(bytes, &shapes, &nulls));
        let mut arrays = arrays.collect::<Result<Vec<_>>>()?;
        if arrays.len() == 1 {
            return Ok(arrays.remove(0));
        }
        Ok(Arc::new(StructArray::try_new(tallying.parts.iter().map(Part::field).collect(), arrays, Some(nulls))?))
    }

    fn forget(&mut self, count: usize) {
        self.bytes -= self.groups.drain(..count).flatten().map(|(_, tally)| tally.size()).sum::<usize>();
    }

    fn size(&self) -> usize {
        self.bytes + self.groups.capacity() * size_of::<Option<(Vec<usize>, T)>>()
    }
}
