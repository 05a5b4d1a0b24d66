//! The rule that runs after type coercion.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, SubqueryAlias, TryCast, WriteOp};
use datafusion::optimizer::AnalyzerRule;
use tensql_core::eval::export;
use tensql_core::types::{ColumnType, Compact, describe};

use super::insert::for_table;
use super::struct_fields::narrow_structs;
use super::unify::converted;
use super::{concerns_tensors, map_columns, refusal, rewrite_expressions};
use crate::error::planning;
use crate::files::Format;
use crate::functions::internal::Internal;
use crate::plan::MakesTable;
use crate::store::written_format;

/// An alias around a whole plan that asks for its results as they are inside it.
const KEEP_TAGGED: &str = "tensql tagged results";

/// Marks a plan whose tensors are wanted tagged, and so not yet copied into row-major order.
pub(crate) fn keep_tagged(plan: LogicalPlan) -> Result<LogicalPlan> {
    SubqueryAlias::try_new(Arc::new(plan), datafusion::common::TableReference::bare(KEEP_TAGGED))
        .map(LogicalPlan::SubqueryAlias)
}

#[derive(Debug)]
pub(crate) struct Finish;

impl AnalyzerRule for Finish {
    fn name(&self) -> &str {
        "finish_tensors"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        if !concerns_tensors(&plan)? {
            return Ok(plan);
        }
        let plan = narrow_structs(plan)?;
        let checked = |node| rewrite_expressions(node, check_cast)?.recompute_schema().map(Transformed::yes);
        match plan.transform_up_with_subqueries(checked)?.data {
            LogicalPlan::SubqueryAlias(alias) if alias.alias.table() == KEEP_TAGGED => {
                Ok(Arc::unwrap_or_clone(alias.input))
            }
            LogicalPlan::Dml(mut dml) if matches!(dml.op, WriteOp::Insert(_)) => {
                dml.input = Arc::new(for_table(Arc::unwrap_or_clone(dml.input), &dml.target.schema())?);
                Ok(LogicalPlan::Dml(dml))
            }
            plan @ (LogicalPlan::Copy(_) | LogicalPlan::Analyze(_)) => {
                let format = if let LogicalPlan::Copy(copy) = &plan { written_format(copy) } else { None };
                let taken = format.map_or(Compact::NONE, Format::compact);
                Ok(plan.map_children(|input| export_columns(input, taken).map(Transformed::yes))?.data)
            }
            plan if config.extensions.get::<MakesTable>().is_some() => export_columns(plan, Compact::ALL),
            plan => export_columns(plan, Compact::RESULTS),
        }
    }
}

pub(super) fn check_casts(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(expr.transform_up(|expr| check_cast(expr, schema).map(Transformed::yes))?.data)
}

/// Turns a cast of tensors into a true conversion, or refuses it.
fn check_cast(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let (Expr::Cast(Cast { expr: operand, field: target }) | Expr::TryCast(TryCast { expr: operand, field: target })) =
        &mut expr
    else {
        return Ok(expr);
    };
    let source = operand.to_field(schema)?.1;
    if ColumnType::occurs_in(&source) && !ColumnType::occurs_in(target) {
        return Err(refusal(&format!("a cast to {}", describe(target)), "CAST", &source));
    }
    if let Some(converted) = converted(operand, &source, target.data_type())? {
        **operand = converted;
    }
    Ok(expr)
}

fn export_columns(plan: LogicalPlan, taken: Compact) -> Result<LogicalPlan> {
    map_columns(plan, |_, field, column| {
        let tagged = ColumnType::occurs_in(field) && export(field, taken).map_err(planning)?.changes();
        Ok(tagged.then(|| Internal::Export(taken).call(vec![column])))
    })
}
