//! Plans what follows `FROM`.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, TableFactor};

use super::unbatch::plan_unbatch;
use crate::plan::logical::import_columns;
use crate::render::secrets::without_secrets;
use crate::repairs::{after_planning, ignored_clauses, using_joins};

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
    static SALT: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let (text, shown) = (call.to_string(), without_secrets(&call.to_string()));
    // Calls that differ only in what is not shown must still differ.
    let name = TableReference::bare(if shown == text { text } else { format!("{shown} #{:x}", SALT.hash_one(text)) });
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
        ignored_clauses::check_table(&relation)?;
        let (name, alias, args, with_hints) = match &mut relation {
            TableFactor::Table { name, alias, args, with_hints, .. } => (name, alias, args, with_hints),
            TableFactor::NestedJoin { table_with_joins: tables, alias } => {
                if let Some(filtered) = using_joins::plan_condition(tables, context)? {
                    return planned(filtered, None);
                }
                if !using_joins::ends_with_join_by_names(tables) {
                    return Ok(RelationPlanning::Original(Box::new(relation)));
                }
                let joined = using_joins::plan(tables.clone(), context)?;
                return planned(if alias.is_some() { using_joins::merged(joined)? } else { joined }, alias.take());
            }
            // The parser gives no empty list of settings, so that marks a subquery as seen.
            TableFactor::Derived { subquery, .. } if !subquery.settings.as_ref().is_some_and(Vec::is_empty) => {
                subquery.settings = Some(Vec::new());
                return planned(after_planning(context.plan(relation)?)?, None);
            }
            _ => return Ok(RelationPlanning::Original(Box::new(relation))),
        };
        if with_hints.pop_if(|hint| *hint == seen()).is_some() {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        if let Some(args) = args.as_ref().filter(|_| name.to_string().eq_ignore_ascii_case("unbatch")) {
            return planned(after_planning(plan_unbatch(&args.args, context)?)?, alias.take());
        }
        if args.is_some() && name.to_string().eq_ignore_ascii_case("read_tensors") {
            let alias = alias.take();
            return planned(read_tensors(relation, context)?, alias);
        }
        with_hints.push(seen());
        planned(import_columns(after_planning(context.plan(relation)?)?)?, None)
    }
}
