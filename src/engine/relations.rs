//! Plans what follows `FROM`.

use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, TableFactor};

use super::rules::import_columns;
use super::unbatch::plan_unbatch;

/// Plans `unbatch`, and tags the canonical tensors of any table, so that their names reach every expression.
#[derive(Debug)]
pub(crate) struct Relations;

/// A table hint that marks a table as seen. Planning it for DataFusion calls this planner again.
fn seen() -> ast::Expr {
    ast::Expr::Identifier(ast::Ident::new("tensql seen"))
}

/// DataFusion gives all scans of a table function one name, and takes scans of one name for equal. So each is named
/// by its whole call, under an alias that keeps the columns' names short.
fn read_tensors(mut call: TableFactor, context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
    let name = TableReference::bare(call.to_string());
    if let TableFactor::Table { name, with_hints, .. } = &mut call {
        *name = vec![ast::Ident::new("read_tensors")].into();
        with_hints.push(seen());
    }
    match context.plan(call)? {
        LogicalPlan::TableScan(scan) => {
            LogicalPlanBuilder::scan(name, scan.source, None)?.alias("read_tensors")?.build()
        }
        other => Ok(other),
    }
}

impl RelationPlanner for Relations {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let planned = |plan, alias| Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))));
        let TableFactor::Table { name, alias, args, with_hints, .. } = &mut relation else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        if with_hints.pop_if(|hint| *hint == seen()).is_some() {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        if let Some(args) = args.as_ref().filter(|_| name.to_string().eq_ignore_ascii_case("unbatch")) {
            return planned(plan_unbatch(&args.args, context)?, alias.take());
        }
        if args.is_some() && name.to_string().eq_ignore_ascii_case("read_tensors") {
            let alias = alias.take();
            return planned(read_tensors(relation, context)?, alias);
        }
        with_hints.push(seen());
        planned(import_columns(context.plan(relation)?)?, None)
    }
}
