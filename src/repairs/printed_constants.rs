//! A large constant in a projection.
//!
//! - Shown by: `SELECT tensor_dot(x, $w) FROM t`. DataFusion prints each expression to label its metrics, once for each
//!   partition. For a matrix that takes longer than multiplying by it.
//! - Upstream: none is known.
//! - It can go when labels are made only if they are shown. Version 56 was not tried.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use tensql_core::types::describe;

use crate::functions::udf::TensorUdf;

type Expr = Arc<dyn PhysicalExpr>;

#[derive(Debug)]
pub(crate) struct UnprintConstants;

impl PhysicalOptimizerRule for UnprintConstants {
    fn name(&self) -> &str {
        "unprint_constants"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = plan.transform_up(|node| {
            let Some(projection) = node.downcast_ref::<ProjectionExec>() else { return Ok(Transformed::no(node)) };
            let (mut exprs, mut changed): (Vec<ProjectionExpr>, _) = (projection.expr().to_vec(), false);
            for each in &mut exprs {
                let wrapped = each.expr.clone().transform_up(wrap_arguments)?;
                (each.expr, changed) = (wrapped.data, changed | wrapped.transformed);
            }
            if !changed {
                return Ok(Transformed::no(node));
            }
            Ok(Transformed::yes(Arc::new(ProjectionExec::try_new(exprs, projection.input().clone())?)))
        })?;
        Ok(plan.data)
    }
}

fn wrap_arguments(call: Expr) -> Result<Transformed<Expr>> {
    if call.downcast_ref::<ScalarFunctionExpr>().and_then(|call| TensorUdf::of(call.fun())).is_none() {
        return Ok(Transformed::no(call));
    }
    call.map_children(|value| {
        let is_constant = value.is::<Literal>() || value.is::<ScalarSubqueryExpr>();
        let field = is_constant.then(|| value.return_field(&Schema::empty())).transpose()?;
        Ok(match field.filter(|field| field.data_type().is_nested()) {
            Some(field) => Transformed::yes(Arc::new(Unprinted { text: describe(&field), value })),
            None => Transformed::no(value),
        })
    })
}

/// A constant that prints as its type.
#[derive(Debug, Eq)]
pub(crate) struct Unprinted {
    value: Expr,
    text: String,
}

impl PartialEq for Unprinted {
    fn eq(&self, other: &Self) -> bool {
        *self.value == *other.value
    }
}

impl std::hash::Hash for Unprinted {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl fmt::Display for Unprinted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl PhysicalExpr for Unprinted {
    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        self.value.return_field(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.value.evaluate(batch)
    }

    fn children(&self) -> Vec<&Expr> {
        vec![&self.value]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Expr>) -> Result<Expr> {
        Ok(Arc::new(Self { value: children.swap_remove(0), text: self.text.clone() }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
