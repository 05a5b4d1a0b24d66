//! The one adapter from aggregate operations to DataFusion.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::row::{RowConverter, SortField};
use datafusion::common::{internal_err, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature, Volatility};
use datafusion::scalar::ScalarValue;
use tensql_core::ops::{BoundAggregate, Fused, Op};
use tensql_core::types::Constant;

use super::accumulators::{Feeder, Running};
use super::call::{Call, signature};
use super::shelf::Shelf;
use super::sliding::Sliding;

/// Marks the field of an aggregate's partial results.
const STATE_KEY: &str = "tensql.state";

/// Whether a field holds each group's running totals, whose size its type does not tell.
pub(crate) fn holds_totals(field: &Field) -> bool {
    *field.data_type() == DataType::LargeBinary && field.metadata().contains_key(STATE_KEY)
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct TensorUdaf {
    pub op: &'static Op,
    pub fused: Option<FusedAggregate>,
    pub call: Call<BoundAggregate>,
    shelves: Option<Shelves>,
    signature: Signature,
}

/// For a window that is given numbers in place of some tensors, and may give them too.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Shelves {
    pub arguments: Vec<Option<Arc<Shelf>>>,
    pub result: Option<Arc<Shelf>>,
}

/// An aggregate with the calls in its argument.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct FusedAggregate {
    pub calls: Fused,
    /// The name under which plans show it.
    name: String,
    /// For each input, its value if it is a literal. Those are no arguments, which DataFusion would copy for each row.
    pub literals: Vec<Option<ScalarValue>>,
}

impl FusedAggregate {
    /// The inputs of the calls: the arguments, and among them what `literal` makes of each literal.
    fn inputs<T: Clone>(&self, arguments: &[T], literal: impl Fn(&ScalarValue) -> T) -> Vec<T> {
        let mut arguments = arguments.iter().cloned();
        self.literals.iter().filter_map(|value| value.as_ref().map(&literal).or_else(|| arguments.next())).collect()
    }
}

pub(crate) fn aggregate_udf(op: &'static Op) -> AggregateUDF {
    TensorUdaf::of_op(op, None)
}

impl TensorUdaf {
    pub fn of(udaf: &AggregateUDF) -> Option<&Self> {
        udaf.inner().downcast_ref()
    }

    pub fn of_op(op: &'static Op, constants: Option<Vec<Option<Constant>>>) -> AggregateUDF {
        Self { op, fused: None, call: Call::new(constants), shelves: None, signature: signature(op) }.into()
    }

    pub fn with_constants(&self, constants: Vec<Option<Constant>>) -> AggregateUDF {
        Self::of_op(self.op, Some(constants))
    }

    /// Windows are never fused.
    pub fn with_shelves(&self, shelves: Shelves) -> AggregateUDF {
        let (call, signature) = (Call::new(self.call.constants.clone()), self.signature.clone());
        Self { op: self.op, fused: None, call, shelves: Some(shelves), signature }.into()
    }

    pub fn fused(calls: Fused, constants: Vec<Option<Constant>>, literals: Vec<Option<ScalarValue>>) -> AggregateUDF {
        let (op, signature) = (calls.op, Signature::user_defined(Volatility::Immutable));
        let fused = Some(FusedAggregate { name: calls.to_string(), calls, literals });
        Self { op, fused, call: Call::new(Some(constants)), shelves: None, signature }.into()
    }

    pub fn try_bind(&self, fields: &[FieldRef]) -> Result<Option<Arc<BoundAggregate>>> {
        let Some(fused) = &self.fused else {
            let shelf = |place: usize| self.shelves.as_ref()?.arguments.get(place)?.as_ref();
            let own = |(place, field)| shelf(place).map_or(field, |shelf| &shelf.field).clone();
            let fields: Vec<_> = fields.iter().enumerate().map(own).collect();
            return self.call.bind(Some(self.op), &fields, |_| None, |args| self.op.bind_aggregate(args));
        };
        let fields = fused.inputs(fields, |value| Arc::new(Field::new("", value.data_type(), true)));
        self.call.bind(None, &fields, |_| None, |args| fused.calls.bind_aggregate(args))
    }

    fn bind(&self, fields: &[FieldRef]) -> Result<Arc<BoundAggregate>> {
        let bound = self.try_bind(fields)?.filter(|_| self.call.is_analyzed());
        bound.ok_or_else(|| {
            plan_datafusion_err!("{} needs a context on which tensql::register was called", self.op.name)
        })
    }

    fn feeder(&self, args: &AccumulatorArgs) -> Result<Feeder> {
        if args.is_distinct {
            return plan_err!("{} does not take DISTINCT; aggregate over a SELECT DISTINCT", self.op.name);
        }
        let feeder = self.unordered_feeder(args.expr_fields)?;
        let sort_field = |key: &datafusion::physical_expr::PhysicalSortExpr| {
            Ok(SortField::new_with_options(key.expr.data_type(args.schema)?, key.options))
        };
        let order =
            args.order_bys.iter().filter(|_| feeder.bound.ordered).map(sort_field).collect::<Result<Vec<_>>>()?;
        let order = if order.is_empty() { None } else { Some(RowConverter::new(order)?) };
        Ok(Feeder { order, ..feeder })
    }

    /// A call with arguments of these fields and no `ORDER BY`, before any rows.
    pub fn start(&self, fields: &[FieldRef]) -> Result<Running> {
        self.unordered_feeder(fields).map(Running::new)
    }

    fn unordered_feeder(&self, fields: &[FieldRef]) -> Result<Feeder> {
        let literals = self.fused.iter().flat_map(|fused| fused.literals.iter().enumerate());
        let literals =
            literals.filter_map(|(index, value)| Some(value.as_ref()?.to_array().map(|array| (index, array))));
        Ok(Feeder {
            name: self.op.name,
            arguments: fields.len(),
            literals: literals.collect::<Result<_>>()?,
            order: None,
            shelves: self.shelves.clone(),
            bound: self.bind(fields)?,
        })
    }
}

impl AggregateUDFImpl for TensorUdaf {
    fn name(&self) -> &str {
        self.fused.as_ref().map_or(self.op.name, |fused| &fused.name)
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} is typed from its arguments' fields", self.name())
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        let output = match self.shelves {
            Some(Shelves { result: Some(_), .. }) => DataType::UInt64,
            _ => self.try_bind(fields)?.map_or(DataType::Null, |bound| bound.output.clone()),
        };
        Ok(Arc::new(Field::new(self.name(), output, true)))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let state = self.bind(args.input_fields)?.state.clone();
        let marks = HashMap::from([(STATE_KEY.to_owned(), String::new())]);
        Ok(vec![Arc::new(Field::new(format_state_name(args.name, "state"), state, true).with_metadata(marks))])
    }

    // The aggregate is handed its sort keys and sorts for itself, so large rows need not be sorted before it.
    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Beneficial
    }

    fn with_beneficial_ordering(self: Arc<Self>, _: bool) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Running::new(self.feeder(&args)?)))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Sliding::new(self.feeder(&args)?)))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Running::new(self.feeder(&args)?)))
    }
}
