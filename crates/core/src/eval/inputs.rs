//! The columns of one call, while its chains run.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::ArrayRef;

use super::{Chain, Held, Joint, Lazy, Value};
use crate::Result;
use crate::column::{Move, Segments, Sparse, Stored, Tensors};
use crate::types::ColumnType;

/// Joined rows may grow to this many times the largest joined input, and always to this many elements.
const GROWTH: usize = 4;
const FEW_ELEMENTS: usize = 1 << 18;

pub struct Inputs<'a> {
    pub arrays: &'a [ArrayRef],
    may_join: bool,
    /// A column that several arguments name is checked and joined once.
    read: RefCell<Vec<(ArrayRef, ColumnType, Held)>>,
}

impl<'a> Inputs<'a> {
    /// Runs `work` with rows joined. An error then knows neither its row nor that row's sizes, and may come from
    /// elements that no row needs, so `work` runs again with the rows apart.
    pub fn with<R>(arrays: &'a [ArrayRef], work: impl Fn(&Self) -> Result<R>) -> Result<R> {
        let inputs = |may_join| Self { arrays, may_join, read: RefCell::default() };
        let first = inputs(true);
        match work(&first) {
            Err(_) if first.read.borrow().iter().any(|(.., held)| held.joined().is_some()) => work(&inputs(false)),
            result => result,
        }
    }

    /// The most elements that joined rows may grow to.
    pub(super) fn most_joined(&self) -> usize {
        let joined = |(.., held): &(_, _, Held)| held.joined().map_or(0, Lazy::stored_count);
        (GROWTH * self.read.borrow().iter().map(joined).max().unwrap_or(0)).max(FEW_ELEMENTS)
    }

    pub(super) fn operands<'c>(&self, first: Value, others: impl IntoIterator<Item = &'c Chain>) -> Result<Vec<Value>> {
        std::iter::once(Ok(first)).chain(others.into_iter().map(|other| other.value(self))).collect()
    }

    /// The computed tensors of a chain.
    pub(super) fn tensors(&self, chain: &Chain) -> Result<Tensors> {
        chain.value(self)?.apart_by(Lazy::computed)?.computed()
    }

    /// The rows of `array`, with their dimensions in the order of its type.
    pub(super) fn read(&self, array: ArrayRef, column: &ColumnType) -> Result<Held> {
        let is_it = |(known, kind, _): &&(ArrayRef, ColumnType, Held)| Arc::ptr_eq(known, &array) && kind == column;
        if let Some((.., held)) = self.read.borrow().iter().find(is_it) {
            return Ok(held.clone());
        }
        let held = match column.is_sparse {
            true => Held::Sparse(Sparse::read(&array, column)?),
            false => Held::Dense(self.dense(&array, column)?),
        };
        self.read.borrow_mut().push((array, column.clone(), held.clone()));
        Ok(held)
    }

    fn dense(&self, array: &ArrayRef, column: &ColumnType) -> Result<Value> {
        let stored = Stored::read(array, column)?;
        // Rows with null elements stay apart, so that the error has its row.
        let joined = if self.may_join && stored.values.null_count() == 0 { Segments::join(&stored) } else { None };
        let (stored, joint) = match joined.zip(column.order.iter().position(|&axis| axis == 0)) {
            Some(((one_row, segments), axis)) => (one_row, Some(Joint { axis, segments: Arc::new(segments) })),
            None => (stored, None),
        };
        Ok(Value { x: Lazy::from(Tensors::load(stored)?.moved(Move::Permute(column.order.clone()))), joint })
    }
}
