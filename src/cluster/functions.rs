//! Our functions as values that can be sent to another process. A name is not enough: each call has its own constants.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::scalar::ScalarValue;
use serde::{Deserialize, Serialize};
use tensql_core::ops::{Fused, Op};
use tensql_core::types::{Constant, DType, TensorType};

use crate::error::planning;
use crate::functions::internal::Internal;
use crate::functions::opaque::ConstantFunction;
use crate::functions::udaf::TensorUdaf;
use crate::functions::udf::{Function, TensorUdf};
use crate::repairs::Unprinted;
use crate::repairs::interval_products::IntervalProduct;
use crate::repairs::{CalendarPart, Checked, DateBin, IntervalLength, Repair, Repaired};

type Constants = Vec<Option<Constant>>;

/// Holds Arrow's values and types, which travel beside the plan and are known in it by a number.
pub(crate) trait Baggage {
    fn pack_value(&self, value: &ScalarValue) -> usize;
    fn pack_type(&self, data_type: &DataType) -> usize;
    fn value(&self, number: usize) -> Result<ScalarValue>;
    fn data_type(&self, number: usize) -> Result<DataType>;
}

/// Whether an expression has one value for all rows, which DataFusion could not write, or not whole.
pub(crate) fn is_baggage(expr: &Arc<dyn PhysicalExpr>) -> bool {
    let is_nested = |literal: &Literal| literal.value().data_type().is_nested();
    let is_opaque = |call: &ScalarFunctionExpr| call.fun().inner().is::<ConstantFunction>();
    expr.is::<Unprinted>()
        || expr.is::<ScalarSubqueryExpr>()
        || expr.downcast_ref().is_some_and(is_nested)
        || expr.downcast_ref().is_some_and(is_opaque)
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Scalar {
    Op(&'static Op, Constants),
    Fused(Fused, Constants),
    Import,
    Export(tensql_core::types::Compact),
    Convert(usize),
    Indices {
        dim: String,
        columns: Vec<String>,
    },
    /// This and the next are in the exact notation.
    Parts(String),
    Coordinate(String),
    IntervalProduct,
    IntervalLength,
    CalendarPart,
    Comparable,
    Copied,
    Checked(Checked),
    DateBin,
}

impl Scalar {
    /// `None` if it is not ours, or was not analyzed.
    pub fn of(udf: &ScalarUDF, baggage: &impl Baggage) -> Option<Self> {
        if let Some(checked) = udf.inner().downcast_ref() {
            return Some(Self::Checked(*checked));
        }
        if udf.inner().is::<DateBin>() {
            return Some(Self::DateBin);
        }
        if udf.inner().is::<IntervalProduct>() {
            return Some(Self::IntervalProduct);
        }
        if udf.inner().is::<IntervalLength>() {
            return Some(Self::IntervalLength);
        }
        if udf.inner().is::<CalendarPart>() {
            return Some(Self::CalendarPart);
        }
        let udf = TensorUdf::of(udf)?;
        let constants = udf.call.constants.clone()?;
        Some(match udf.function.clone() {
            Function::Op(op) => Self::Op(op, constants),
            Function::Fused(fused, _) => Self::Fused(fused, constants),
            Function::Internal(Internal::Import) => Self::Import,
            Function::Internal(Internal::Export(taken)) => Self::Export(taken),
            Function::Internal(Internal::Comparable) => Self::Comparable,
            Function::Internal(Internal::Copied) => Self::Copied,
            Function::Internal(Internal::Convert(target)) => Self::Convert(baggage.pack_type(&target)),
            Function::Internal(Internal::Indices { dim, columns }) => Self::Indices { dim, columns },
            Function::Internal(Internal::Parts(dim)) => {
                Self::Parts(format!("{:#}", TensorType::new(DType::Bool, vec![dim]).ok()?))
            }
            Function::Internal(Internal::Coordinate(coords)) => Self::Coordinate(format!("{coords:#}")),
        })
    }

    pub fn into_udf(self, baggage: &impl Baggage) -> Result<ScalarUDF> {
        Ok(match self {
            Self::Op(op, constants) => TensorUdf::of_op(op, Some(constants)),
            Self::Fused(fused, constants) => TensorUdf::fused(fused, constants),
            Self::Import => Internal::Import.udf(),
            Self::Export(taken) => Internal::Export(taken).udf(),
            Self::Comparable => Internal::Comparable.udf(),
            Self::Copied => Internal::Copied.udf(),
            Self::Checked(checked) => checked.into(),
            Self::DateBin => Arc::unwrap_or_clone(DateBin::udf()),
            Self::Convert(target) => Internal::Convert(baggage.data_type(target)?).udf(),
            Self::Indices { dim, columns } => Internal::Indices { dim, columns }.udf(),
            Self::Parts(tensor) => {
                Internal::Parts(tensor.parse::<TensorType>().map_err(planning)?.dims()[0].clone()).udf()
            }
            Self::Coordinate(coords) => Internal::Coordinate(coords.parse().map_err(planning)?).udf(),
            Self::IntervalProduct => IntervalProduct::udf(),
            Self::IntervalLength => IntervalLength::udf(),
            Self::CalendarPart => CalendarPart::udf(),
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Aggregate {
    Op(&'static Op, Constants),
    /// With the number of each literal.
    Fused(Fused, Constants, Vec<Option<usize>>),
    /// DataFusion's function of this name.
    Repaired(String, Repair),
}

impl Aggregate {
    /// `None` if it is not ours, or was not analyzed.
    pub fn of(udaf: &AggregateUDF, baggage: &impl Baggage) -> Option<Self> {
        if let Some(Repaired { inner, repair }) = udaf.inner().downcast_ref() {
            return Some(Self::Repaired(inner.name().to_owned(), *repair));
        }
        let udaf = TensorUdaf::of(udaf)?;
        let constants = udaf.call.constants.clone()?;
        let Some(fused) = &udaf.fused else { return Some(Self::Op(udaf.op, constants)) };
        let literals = fused.literals.iter().map(|literal| literal.as_ref().map(|value| baggage.pack_value(value)));
        Some(Self::Fused(fused.calls.clone(), constants, literals.collect()))
    }

    pub fn into_udaf(self, baggage: &impl Baggage) -> Result<AggregateUDF> {
        Ok(match self {
            Self::Op(op, constants) => TensorUdaf::of_op(op, Some(constants)),
            Self::Repaired(name, repair) => {
                let inner = all_default_aggregate_functions().into_iter().find(|function| function.name() == name);
                Repaired { inner: inner.ok_or_else(|| internal_datafusion_err!("no aggregate {name}"))?, repair }.into()
            }
            Self::Fused(calls, constants, literals) => {
                let literals =
                    literals.into_iter().map(|number| number.map(|number| baggage.value(number)).transpose());
                TensorUdaf::fused(calls, constants, literals.collect::<Result<_>>()?)
            }
        })
    }
}
