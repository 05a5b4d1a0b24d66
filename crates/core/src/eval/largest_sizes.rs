//! The aggregate of each dimension's largest size.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};

use super::{Aggregate, Grouping};
use crate::Result;
use crate::column::{Lists, Stored, list_of, nested_type};
use crate::types::ColumnType;

/// Its state and its result are both a list of `int64`.
pub struct LargestSizes {
    column: ColumnType,
    /// For each group, a size for each dimension, and whether it has had a row.
    sizes: Vec<i64>,
    seen: Vec<bool>,
}

impl LargestSizes {
    pub fn new(column: ColumnType) -> Self {
        Self { column, sizes: Vec::new(), seen: Vec::new() }
    }

    fn grow(&mut self, count: usize) {
        self.seen.resize(count.max(self.seen.len()), false);
        self.sizes.resize(self.seen.len() * self.column.order.len(), 0);
    }

    fn add(&mut self, group: usize, size: impl Fn(usize) -> i64) {
        let rank = self.column.order.len();
        self.seen[group] = true;
        for (axis, largest) in self.sizes[group * rank..][..rank].iter_mut().enumerate() {
            *largest = size(axis).max(*largest);
        }
    }
}

impl Aggregate for LargestSizes {
    fn update(&mut self, inputs: &[ArrayRef], _keys: Option<&ArrayRef>, grouping: Grouping) -> Result<()> {
        self.grow(grouping.total);
        let (stored, order) = (Stored::outline(&inputs[0], &self.column)?, self.column.order.clone());
        for row in (0..stored.len).filter(|&row| stored.is_valid(row)) {
            self.add(grouping.group(row), |axis| stored.extents.size(row, order[axis]) as i64);
        }
        Ok(())
    }

    fn merge(&mut self, states: &ArrayRef, grouping: Grouping) -> Result<()> {
        self.grow(grouping.total);
        let lists = Lists::expect(states)?;
        for row in (0..lists.len).filter(|&row| lists.is_valid(row)) {
            self.add(grouping.group(row), |axis| {
                lists.values.as_primitive::<Int64Type>().value(lists.start(row) + axis)
            });
        }
        Ok(())
    }

    fn state(&mut self, count: usize) -> Result<ArrayRef> {
        self.finish(count)
    }

    fn finish(&mut self, count: usize) -> Result<ArrayRef> {
        self.grow(count);
        let rank = self.column.order.len();
        let sizes = Arc::new(Int64Array::from(self.sizes[..count * rank].to_vec()));
        list_of(
            &nested_type(&DataType::Int64, 1),
            (0..=count).map(|group| group * rank),
            sizes,
            Some(self.seen[..count].into()),
        )
    }

    fn forget(&mut self, count: usize) {
        self.seen.drain(..count);
        self.sizes.drain(..count * self.column.order.len());
    }

    fn size(&self) -> usize {
        self.seen.capacity() + 8 * self.sizes.capacity()
    }
}
