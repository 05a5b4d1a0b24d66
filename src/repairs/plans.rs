//! What the repairs share: rules made of a function, and a few ways to rebuild a plan.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Between, BinaryExpr, Case, Expr, LogicalPlan, Operator, Projection, SortExpr, Window, WindowFrame,
};
use datafusion::optimizer::{AnalyzerRule, ApplyOrder, OptimizerConfig, OptimizerRule};

pub(crate) type Rewritten = Result<Transformed<LogicalPlan>>;

/// An optimizer rule that is offered each node, from the leaves up.
pub(super) struct NodeRule(pub &'static str, pub fn(LogicalPlan, &dyn OptimizerConfig) -> Rewritten);

/// A rule of the analyzer or the optimizer that is given the whole plan.
pub(super) struct PlanRule(pub &'static str, pub fn(LogicalPlan) -> Rewritten);

impl fmt::Debug for NodeRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl fmt::Debug for PlanRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl OptimizerRule for NodeRule {
    fn name(&self) -> &str {
        self.0
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, node: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
        tensql_core::threads::checkpoint().map_err(crate::error::planning)?;
        self.1(node, config)
    }
}

impl OptimizerRule for PlanRule {
    fn name(&self) -> &str {
        self.0
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Rewritten {
        self.1(plan)
    }
}

impl AnalyzerRule for PlanRule {
    fn name(&self) -> &str {
        self.0
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(self.1(plan)?.data)
    }
}

/// Whether any of a node's own expressions, or a part of one, passes `test`.
pub(crate) fn has_expr(node: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> bool {
    let mut found = false;
    let searched = node.apply_expressions(|expr| {
        found = found || expr.exists(|expr| Ok(test(expr)))?;
        Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
    });
    searched.is_ok() && found
}

/// The columns that a node's expressions can use.
pub(crate) fn visible_columns(plan: &LogicalPlan) -> Result<DFSchema> {
    let mut schema = merge_schema(&plan.inputs());
    if let LogicalPlan::TableScan(scan) = plan {
        schema.merge(&DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?);
    }
    Ok(schema)
}

/// Offers `change` the parts of a node's expressions, from the leaves up, if any part `concerns` it. Columns keep their
/// names.
pub(crate) fn change_exprs(
    node: LogicalPlan,
    concerns: impl Fn(&Expr) -> bool,
    mut change: impl FnMut(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Rewritten {
    if !has_expr(&node, concerns) {
        return Ok(Transformed::no(node));
    }
    let (schema, names) = (visible_columns(&node)?, NamePreserver::new(&node));
    let mut change_one = |expr: Expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(|expr| change(expr, &schema))?.update_data(|expr| name.restore(expr)))
    };
    // Each key of grouping sets is a column of its own.
    node.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(&mut change_one),
        other => change_one(other),
    })
}

/// The operands that an expression compares with one another.
pub(super) fn compared(expr: &mut Expr) -> Vec<&mut Expr> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
            right,
        }) => {
            vec![left, right]
        }
        Expr::Between(Between { expr, low, high, .. }) => vec![expr, low, high],
        Expr::InList(test) => [&mut *test.expr].into_iter().chain(&mut test.list).collect(),
        Expr::Case(Case { expr: Some(subject), when_then_expr, .. }) => {
            [&mut **subject].into_iter().chain(when_then_expr.iter_mut().map(|(when, _)| &mut **when)).collect()
        }
        _ => Vec::new(),
    }
}

pub(crate) fn columns(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

pub(crate) fn project(input: LogicalPlan, exprs: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    Projection::try_new(exprs.into_iter().collect(), Arc::new(input)).map(LogicalPlan::Projection)
}

/// Gives each expression the name of the column at its position in `schema`.
pub(crate) fn named_as(exprs: Vec<Expr>, schema: &DFSchema) -> impl Iterator<Item = Expr> {
    exprs.into_iter().zip(schema.columns()).map(|(expr, name)| match &expr {
        Expr::Column(column) if *column == name => expr,
        Expr::Alias(alias) if alias.relation == name.relation && alias.name == name.name => expr,
        _ => expr.unalias().alias_qualified(name.relation, name.name),
    })
}

/// `input` with one more column, `name`, that counts the rows of each partition from 1.
pub(super) fn numbered(input: LogicalPlan, by: Vec<Expr>, order: Vec<SortExpr>, name: &Column) -> Result<LogicalPlan> {
    let mut number = WindowFunction::new(row_number_udwf(), Vec::new());
    number.params.window_frame = WindowFrame::new(None);
    (number.params.partition_by, number.params.order_by) = (by, order);
    Window::try_new(vec![Expr::from(number).alias(&name.name)], Arc::new(input)).map(LogicalPlan::Window)
}
