//! The core's aggregates as DataFusion's accumulators.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, LargeBinaryArray};
use arrow::compute::filter;
use arrow::row::RowConverter;
use datafusion::error::Result;
use datafusion::logical_expr::{Accumulator, ColumnarValue, EmitTo, GroupsAccumulator};
use datafusion::scalar::ScalarValue;
use tensql_core::eval::{Aggregate, Grouping};
use tensql_core::ops::BoundAggregate;
use tensql_core::threads::checkpoint;

use super::packing::stow;
use super::shelf::Shelf;
use super::udaf::Shelves;
use crate::cores::with_idle_cores;
use crate::error::running;

/// Hands DataFusion's batches to an aggregate.
pub(super) struct Feeder {
    pub name: &'static str,
    /// The columns after this many are sort keys.
    pub arguments: usize,
    /// Inputs of one row, each with its place among all.
    pub literals: Vec<(usize, ArrayRef)>,
    pub order: Option<RowConverter>,
    pub shelves: Option<Shelves>,
    pub bound: Arc<BoundAggregate>,
}

impl Feeder {
    fn named<T>(&self, result: tensql_core::Result<T>) -> Result<T> {
        result.map_err(|error| running(error.in_call(self.name)))
    }

    /// Adds the rows that pass `keep`.
    pub fn feed(
        &self,
        aggregate: &mut dyn Aggregate,
        columns: &[ArrayRef],
        grouping: Grouping,
        keep: Option<&BooleanArray>,
    ) -> Result<()> {
        if let Some(keep) = keep {
            let columns = columns.iter().map(|column| filter(column, keep)).collect::<Result<Vec<_>, _>>()?;
            let kept = |groups: &[usize]| {
                groups
                    .iter()
                    .zip(keep)
                    .filter(|(_, keep)| *keep == Some(true))
                    .map(|(&group, _)| group)
                    .collect::<Vec<_>>()
            };
            return self.feed(
                aggregate,
                &columns,
                Grouping { groups: grouping.groups.map(kept).as_deref(), ..grouping },
                None,
            );
        }
        let Some(rows) = self.all_shelves().map(|shelf| shelf.batch_rows()).min() else {
            return self.add(aggregate, columns, grouping);
        };
        let (shelves, all) = (self.shelves.iter().flat_map(|shelves| &shelves.arguments), columns[0].len());
        for start in (0..all).step_by(rows) {
            let part = start..all.min(start + rows);
            let mut columns: Vec<_> = columns.iter().map(|column| column.slice(start, part.len())).collect();
            for (column, shelf) in columns.iter_mut().zip(shelves.clone()) {
                if let Some(shelf) = shelf {
                    *column = self.named(shelf.fetch(column))?;
                }
            }
            self.add(aggregate, &columns, Grouping { groups: grouping.groups.map(|all| &all[part]), ..grouping })?;
        }
        Ok(())
    }

    pub fn all_shelves(&self) -> impl Iterator<Item = &Arc<Shelf>> {
        self.shelves.iter().flat_map(|shelves| shelves.arguments.iter().chain([&shelves.result]).flatten())
    }

    fn add(&self, aggregate: &mut dyn Aggregate, columns: &[ArrayRef], grouping: Grouping) -> Result<()> {
        checkpoint().map_err(running)?;
        let (inputs, keys) = columns.split_at(self.arguments);
        let keys = self.order.as_ref().map(|order| order.convert_columns(keys)).transpose()?;
        let keys = keys
            .map(|keys| Arc::new(LargeBinaryArray::from_iter_values(keys.iter().map(|key| key.data()))) as ArrayRef);
        let mut inputs = inputs.to_vec();
        self.literals.iter().for_each(|(place, literal)| inputs.insert(*place, literal.clone()));
        self.named(with_idle_cores(|| aggregate.update(&inputs, keys.as_ref(), grouping)))
    }

    pub fn scalar(&self, one_group: tensql_core::Result<ArrayRef>) -> Result<ScalarValue> {
        let result = match self.shelves.as_ref().and_then(|shelves| shelves.result.as_ref()) {
            Some(shelf) => one_group.and_then(|result| stow(shelf, &result)),
            None => one_group,
        };
        ScalarValue::try_from_array(&self.named(result)?, 0)
    }
}

/// An aggregate under way, for one group or many.
pub(crate) struct Running {
    feeder: Feeder,
    aggregate: Box<dyn Aggregate>,
    groups: usize,
    /// What one group last gave, if it has had no rows since. A window asks for each row.
    result: Option<ScalarValue>,
}

impl Running {
    pub(super) fn new(feeder: Feeder) -> Self {
        Self { aggregate: (feeder.bound.start)(), feeder, groups: 0, result: None }
    }

    /// Adds this many rows. An aggregate that takes calls needs no constant repeated, if its first argument counts them.
    pub fn add(&mut self, arguments: Vec<ColumnarValue>, rows: usize, grouping: Grouping) -> Result<()> {
        let is_counted = self.feeder.bound.takes_calls && matches!(arguments.first(), Some(ColumnarValue::Array(_)));
        let columns = arguments.into_iter().map(|argument| argument.into_array(if is_counted { 1 } else { rows }));
        self.feeder.add(self.aggregate.as_mut(), &columns.collect::<Result<Vec<_>>>()?, grouping)
    }

    /// Adds the rows that another has had, of which all were in one group.
    pub fn absorb(&mut self, mut other: Self) -> Result<()> {
        self.feeder.named(other.aggregate.state(1).and_then(|state| self.aggregate.merge(&state, Grouping::SINGLE)))
    }

    pub fn finish(mut self, groups: usize) -> Result<ArrayRef> {
        self.feeder.named(self.aggregate.finish(groups))
    }

    pub fn bytes(&self) -> usize {
        self.aggregate.size()
    }

    fn emit(
        &mut self,
        emit: EmitTo,
        take: fn(&mut dyn Aggregate, usize) -> tensql_core::Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        let count = if let EmitTo::First(count) = emit { count } else { self.groups };
        let array = self.feeder.named(with_idle_cores(|| take(self.aggregate.as_mut(), count)))?;
        self.aggregate.forget(count);
        self.groups -= count;
        Ok(array)
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.feeder.name)
    }
}

impl Accumulator for Running {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.result = None;
        self.feeder.feed(self.aggregate.as_mut(), columns, Grouping::SINGLE, None)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.result = None;
        self.feeder.named(self.aggregate.merge(&states[0], Grouping::SINGLE))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&self.feeder.named(self.aggregate.state(1))?, 0)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let result = self.result.take().map_or_else(|| self.feeder.scalar(self.aggregate.finish(1)), Ok)?;
        Ok(self.result.insert(result).clone())
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.aggregate.size()
    }
}

impl GroupsAccumulator for Running {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        keep: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.groups = total;
        self.feeder.feed(self.aggregate.as_mut(), columns, Grouping { groups: Some(groups), total }, keep)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.groups = total;
        self.feeder.named(self.aggregate.merge(&states[0], Grouping { groups: Some(groups), total }))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.emit(emit, |aggregate, count| aggregate.state(count))?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        self.emit(emit, |aggregate, count| aggregate.finish(count))
    }

    fn convert_to_state(&self, columns: &[ArrayRef], keep: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let own_groups: Vec<_> = (0..columns[0].len()).collect();
        let mut aggregate = (self.feeder.bound.start)();
        self.feeder.feed(
            aggregate.as_mut(),
            columns,
            Grouping { groups: Some(&own_groups), total: own_groups.len() },
            keep,
        )?;
        Ok(vec![self.feeder.named(aggregate.state(own_groups.len()))?])
    }

    fn size(&self) -> usize {
        self.aggregate.size()
    }
}
