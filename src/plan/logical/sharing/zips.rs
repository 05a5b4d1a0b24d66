//! An inner join of two grids on their rows' coordinate becomes one scan that reads both, and holds neither.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan, LogicalPlanBuilder, TableScan};

use crate::repairs::{named_as, project};
use crate::store::TensorTable;

/// What a join's input does to the rows of one scan, in terms of the scan that replaces the join.
struct Side<'a> {
    scan: &'a TableScan,
    columns: Vec<Expr>,
    /// In the order in which they are tested.
    conditions: Vec<Expr>,
}

/// `expr` with what stands for each column of `schema`, if it can be computed later than it was.
fn moved(expr: &Expr, schema: &DFSchema, columns: &[Expr]) -> Option<Expr> {
    let replace = |part| {
        Ok(match &part {
            Expr::Column(column) => Transformed::yes(columns[schema.index_of_column(column)?].clone()),
            _ => Transformed::no(part),
        })
    };
    let has_subquery =
        expr.exists(|part| Ok(matches!(part, Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_))));
    let is_fixed = expr.is_volatile() || has_subquery.unwrap_or(true);
    Some(expr.clone().unalias().transform_up(replace).ok().filter(|_| !is_fixed)?.data)
}

impl<'a> Side<'a> {
    /// `number` is 1 or 2.
    #[recursive::recursive]
    fn of(plan: &'a LogicalPlan, number: usize) -> Option<Self> {
        let below = || Self::of(plan.inputs().first()?, number);
        Some(match plan {
            LogicalPlan::TableScan(scan) => {
                let names = scan.projected_schema.fields().iter().map(|field| format!("{number}.{}", field.name()));
                Self {
                    scan,
                    columns: names.map(|name| Column::new_unqualified(name).into()).collect(),
                    conditions: Vec::new(),
                }
            }
            LogicalPlan::SubqueryAlias(_) => below()?,
            LogicalPlan::Filter(filter) => {
                let mut side = below()?;
                side.conditions.push(moved(&filter.predicate, filter.input.schema(), &side.columns)?);
                side
            }
            LogicalPlan::Projection(projection) => {
                let side = below()?;
                let columns = projection.expr.iter().map(|expr| moved(expr, projection.input.schema(), &side.columns));
                // A computed column that is used twice would double with each level.
                let are_plain = side.columns.iter().all(|column| matches!(column, Expr::Column(_)));
                let only_passes = projection.expr.iter().all(|expr| super::carried::passed(expr).is_some());
                Self { columns: columns.collect::<Option<_>>().filter(|_| are_plain || only_passes)?, ..side }
            }
            _ => return None,
        })
    }

    /// Its scan, and the place there of a column of the join's input.
    fn keyed(&self, key: &Expr, input: &LogicalPlan) -> Option<(&'a TableScan, usize)> {
        let own = self.columns[input.schema().maybe_index_of_column(key.try_as_col()?)?].try_as_col()?;
        let name = own.name.split_once('.')?.1;
        Some((self.scan, self.scan.projected_schema.fields().find(name)?.0))
    }
}

pub(super) fn zipped(join: &Join, session: &dyn Session) -> Result<Option<LogicalPlan>> {
    let (JoinType::Inner, [(left_key, right_key)]) = (join.join_type, &join.on[..]) else { return Ok(None) };
    let Some((left, right)) = Side::of(&join.left, 1).zip(Side::of(&join.right, 2)) else { return Ok(None) };
    let keyed = left.keyed(left_key, &join.left).zip(right.keyed(right_key, &join.right));
    let columns = [&left.columns[..], &right.columns].concat();
    let of_both = join.filter.as_ref().map_or(Some(None), |filter| moved(filter, &join.schema, &columns).map(Some));
    let Some((keyed, of_both)) = keyed.zip(of_both) else { return Ok(None) };
    let Some(table) = TensorTable::zipped(keyed.into(), session)? else { return Ok(None) };
    // DataFusion takes scans of one name for equal, and runs equal subqueries once.
    let name = TableReference::bare(format!("{} beside {}", keyed.0.0.table_name, keyed.1.0.table_name));
    let mut plan = LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(table)), None)?.build()?;
    for condition in left.conditions.into_iter().chain(right.conditions).chain(of_both) {
        plan = LogicalPlan::Filter(Filter::try_new(condition, Arc::new(plan))?);
    }
    project(plan, named_as(columns, &join.schema)).map(Some)
}
