//! A `sum` of integers that does not fit.
//!
//! - Shown by: `sum(k)` of 9223372036854775807 and 1, which is negative.
//! - Upstream: <https://github.com/apache/datafusion/issues/17539>
//! - It can go when DataFusion can be told to check sums. Version 56.1 cannot.
//!
//! The terms are added as decimals of 128 bits, so only a total that does not fit is an error, whatever their order.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Field, FieldRef, Int64Type, UInt64Type};
use datafusion::common::{exec_datafusion_err, internal_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator, LogicalPlan};
use datafusion::scalar::ScalarValue;

use super::aggregates::{Repair, repair_calls};
use super::plans::Rewritten;

const WIDE: DataType = DataType::Decimal128(38, 0);

pub(super) fn repair(node: LogicalPlan) -> Rewritten {
    repair_calls(node, Repair::IntegerSums, &[sum_udaf()], |kind, _| matches!(kind, DataType::Int64 | DataType::UInt64))
}

pub(super) fn wide() -> FieldRef {
    Arc::new(Field::new("sum", WIDE, true))
}

#[derive(Debug)]
pub(super) struct Wide<A> {
    inner: A,
    result: DataType,
}

impl<A> Wide<A> {
    pub fn new(args: AccumulatorArgs, inner: impl FnOnce(AccumulatorArgs) -> Result<A>) -> Result<Self> {
        let result = args.return_type().clone();
        Ok(Self { inner: inner(AccumulatorArgs { return_field: wide(), ..args })?, result })
    }

    fn narrow(&self, totals: &ArrayRef) -> Result<ArrayRef> {
        fn narrow<T: ArrowPrimitiveType<Native: TryFrom<i128>>>(totals: &ArrayRef) -> Result<ArrayRef> {
            let too_large = |total| {
                exec_datafusion_err!(
                    "sum: the total {total} overflows {}; cast the terms to DOUBLE or DECIMAL(38, 0)",
                    T::DATA_TYPE
                )
            };
            let fit = |total: i128| total.try_into().map_err(|_| too_large(total));
            Ok(Arc::new(totals.as_primitive::<Decimal128Type>().try_unary::<_, T, _>(fit)?))
        }
        if self.result == DataType::UInt64 { narrow::<UInt64Type>(totals) } else { narrow::<Int64Type>(totals) }
    }
}

/// `sum(DISTINCT k)` over a moving frame, which DataFusion has only for 64 bits.
#[derive(Debug, Default)]
pub(super) struct DistinctFrame {
    copies: HashMap<i128, usize>,
    total: i128,
}

impl Accumulator for DistinctFrame {
    fn update_batch(&mut self, terms: &[ArrayRef]) -> Result<()> {
        for term in terms[0].as_primitive::<Decimal128Type>().iter().flatten() {
            let copies = self.copies.entry(term).or_default();
            self.total += if *copies == 0 { term } else { 0 };
            *copies += 1;
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, terms: &[ArrayRef]) -> Result<()> {
        for term in terms[0].as_primitive::<Decimal128Type>().iter().flatten() {
            match self.copies.get_mut(&term) {
                Some(copies @ 2..) => *copies -= 1,
                _ => self.total -= self.copies.remove(&term).map_or(0, |_| term),
            }
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window has no partial state")
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::new_primitive::<Decimal128Type>(Some(self.total).filter(|_| !self.copies.is_empty()), &WIDE)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.copies.capacity() * size_of::<(i128, usize)>()
    }
}

fn widen(terms: &[ArrayRef]) -> [ArrayRef; 1] {
    let wide = match terms[0].as_primitive_opt::<UInt64Type>() {
        Some(unsigned) => unsigned.unary::<_, Decimal128Type>(i128::from),
        None => terms[0].as_primitive::<Int64Type>().unary(i128::from),
    };
    [Arc::new(wide.with_data_type(WIDE))]
}

impl Accumulator for Wide<Box<dyn Accumulator>> {
    fn update_batch(&mut self, terms: &[ArrayRef]) -> Result<()> {
        self.inner.update_batch(&widen(terms))
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn retract_batch(&mut self, terms: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(&widen(terms))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let total = self.inner.evaluate()?.to_array()?;
        ScalarValue::try_from_array(&self.narrow(&total)?, 0)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}

impl GroupsAccumulator for Wide<Box<dyn GroupsAccumulator>> {
    fn update_batch(
        &mut self,
        terms: &[ArrayRef],
        groups: &[usize],
        keep: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.inner.update_batch(&widen(terms), groups, keep, count)
    }

    fn convert_to_state(&self, terms: &[ArrayRef], keep: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        self.inner.convert_to_state(&widen(terms), keep)
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        self.inner.state(groups)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.inner.merge_batch(states, groups, count)
    }

    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        let totals = self.inner.evaluate(groups)?;
        self.narrow(&totals)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}
