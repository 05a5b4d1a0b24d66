//! A bare name that a subquery's tables have twice, and the outer query once.
//!
//! - Shown by: `SELECT k FROM c WHERE k IN (SELECT k FROM a JOIN b USING (k))`, which keeps every row. Where a name
//!   is not unique, DataFusion looks further out, also for the key of a join and for an output in `ORDER BY`.
//! - Upstream: none is known.
//! - It can go when DataFusion stops at the first tables that have the name. Version 56 was not tried.
//!
//! A plan does not tell `k` from `c.k`. It shows where this may have happened, and the statement is then planned again
//! with those names spelt out.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, plan_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{self, Ident, Query, Select, SelectItem, TableFactor, VisitMut, VisitorMut};

use super::{references, using_joins};

/// A column of the outer query that a subquery uses, though its own tables have several of that name.
pub(crate) struct Doubt {
    outer: Column,
    tables: Vec<String>,
    /// What the bare name means, if it is the key of joins.
    key: Column,
    /// Whether the plan itself shows that the bare name is valid there.
    is_valid: bool,
}

pub(crate) fn doubts(plan: &LogicalPlan) -> Result<Vec<Doubt>> {
    let mut doubts = Vec::new();
    plan.apply_with_subqueries(|node| {
        let mut used = Vec::new();
        node.apply_expressions(|expr| {
            expr.apply(|expr| {
                if let Expr::OuterReferenceColumn(_, column) = expr {
                    used.push(column.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        let mut passing = Vec::new();
        node.apply_subqueries(|query| {
            passing.extend(references(query));
            Ok(TreeNodeRecursion::Continue)
        })?;
        let joined = (used.len() + passing.len() > 0).then(|| joined_tables(node)).flatten();
        let Some(joined) = joined else { return Ok(TreeNodeRecursion::Continue) };
        used.extend(passing.into_iter().filter(|column| !joined.schema().has_column(column)));
        for outer in used {
            let namesakes = joined.schema().columns_with_unqualified_name(&outer.name);
            if namesakes.len() > 1 {
                let is_key = joined.using_columns()?.iter().any(|keys| namesakes.iter().all(|one| keys.contains(one)));
                let tables =
                    namesakes.iter().filter_map(|one| Some(one.relation.as_ref()?.table().to_owned())).collect();
                let is_valid = is_key || matches!(node, LogicalPlan::Sort(_));
                doubts.push(Doubt { outer, tables, key: namesakes[0].clone(), is_valid });
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(doubts)
}

/// `SessionContext::sql` gives no second planning, so where the bare name would be valid it is refused.
pub(super) fn refuse_unspelt(plan: &LogicalPlan) -> Result<()> {
    let Some(doubt) = doubts(plan)?.into_iter().find(|doubt| doubt.is_valid) else {
        return Ok(());
    };
    plan_err!(
        "a subquery may take '{}' from the outer query and not from its own tables; run the statement with tensql::sql, or give the outer column another name",
        doubt.outer.name
    )
}

/// The `FROM` of the query that a node belongs to, if that is a join.
fn joined_tables(mut node: &LogicalPlan) -> Option<&LogicalPlan> {
    loop {
        node = match (node, &node.inputs()[..]) {
            (LogicalPlan::Join(_), _) => return Some(node),
            (LogicalPlan::Projection(keys), _) if using_joins::merges_keys(keys) => return Some(node),
            (LogicalPlan::SubqueryAlias(_) | LogicalPlan::Subquery(_), _) => return None,
            (_, [input]) => input,
            _ => return None,
        };
    }
}

fn spelt(name: &Ident) -> String {
    IdentNormalizer::default().normalize(name.clone())
}

/// What a query's `FROM` has.
#[derive(Default)]
struct Tables {
    names: Vec<String>,
    /// Those that may have a given column as their key.
    joins_by_name: usize,
}

impl Tables {
    fn of(select: &Select, column: &str) -> Self {
        let mut tables = Self::default();
        select.from.iter().for_each(|from| tables.add(&mut from.clone(), column));
        tables
    }

    fn add(&mut self, from: &mut ast::TableWithJoins, column: &str) {
        let last = |name: &ast::ObjectName| name.0.last().and_then(|part| part.as_ident()).map(spelt);
        for join in &mut from.joins {
            self.joins_by_name += usize::from(using_joins::constraint(join).is_some_and(|by| match by {
                ast::JoinConstraint::Using(keys) => keys.iter().any(|key| last(key).as_deref() == Some(column)),
                _ => true,
            }));
        }
        for table in [&mut from.relation].into_iter().chain(from.joins.iter_mut().map(|join| &mut join.relation)) {
            match table {
                TableFactor::Table { alias: Some(alias), .. }
                | TableFactor::Derived { alias: Some(alias), .. }
                | TableFactor::UNNEST { alias: Some(alias), .. }
                | TableFactor::NestedJoin { alias: Some(alias), .. } => self.names.push(spelt(&alias.name)),
                TableFactor::Table { name, .. } => self.names.extend(last(name)),
                TableFactor::NestedJoin { table_with_joins, .. } => self.add(table_with_joins, column),
                _ => {}
            }
        }
    }
}

impl Doubt {
    fn tables_among(&self, tables: &Tables) -> usize {
        self.tables.iter().filter(|table| tables.names.contains(table)).count()
    }

    fn concerns(&self, select: &Select) -> bool {
        self.tables_among(&Tables::of(select, &self.outer.name)) > 1
    }

    fn ambiguous(&self) -> DataFusionError {
        let (name, table) = (&self.outer.name, self.tables.last().map_or("t", String::as_str));
        plan_datafusion_err!("several tables of a subquery have a column '{name}'; say which, as in {table}.{name}")
    }

    fn is_bare(&self, expr: &ast::Expr) -> bool {
        matches!(expr, ast::Expr::Identifier(name) if spelt(name) == self.outer.name)
    }

    /// The number of the output that has the name.
    fn position(&self, outputs: &[SelectItem]) -> Option<usize> {
        for (number, output) in (1..).zip(outputs) {
            let name = match output {
                SelectItem::ExprWithAlias { alias: name, .. }
                | SelectItem::UnnamedExpr(ast::Expr::Identifier(name)) => name,
                SelectItem::UnnamedExpr(ast::Expr::CompoundIdentifier(parts)) => parts.last()?,
                SelectItem::UnnamedExpr(_) => continue,
                _ => return None,
            };
            if spelt(name) == self.outer.name {
                return Some(number);
            }
        }
        None
    }
}

/// Looks through a statement for what a doubt is about.
pub(crate) struct Survey<'a> {
    doubt: &'a Doubt,
    /// The `FROM` of each query that it may be about.
    froms: HashSet<String>,
    /// Whether they join all the tables that have the name by it.
    is_key: bool,
    /// Whether the statement names the outer column in full.
    is_named: bool,
}

impl<'a> Survey<'a> {
    pub fn new(doubt: &'a Doubt) -> Self {
        Self { doubt, froms: HashSet::new(), is_key: false, is_named: false }
    }

    pub fn speller(&self) -> Speller<'a> {
        Speller {
            doubt: self.doubt,
            key: Some(&self.doubt.key).filter(|_| self.is_key && self.froms.len() == 1),
            depth: 0,
        }
    }

    /// For a doubt that is left after the names were spelt out.
    pub fn verdict(&self) -> Result<()> {
        if self.is_named { Ok(()) } else { Err(self.doubt.ambiguous()) }
    }
}

impl VisitorMut for Survey<'_> {
    type Break = DataFusionError;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<DataFusionError> {
        if self.doubt.concerns(select) {
            self.froms.insert(select.from.iter().map(|from| format!("{from},")).collect());
            let tables = Tables::of(select, &self.doubt.outer.name);
            self.is_key = tables.joins_by_name + 1 >= self.doubt.tables_among(&tables);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<DataFusionError> {
        if let (ast::Expr::CompoundIdentifier(parts), Some(table)) = (expr, &self.doubt.outer.relation) {
            let is_it = |pair: &[Ident]| spelt(&pair[0]) == table.table() && spelt(&pair[1]) == self.doubt.outer.name;
            self.is_named |= parts.windows(2).any(is_it);
        }
        ControlFlow::Continue(())
    }
}

/// Spells the bare name out in the queries that a doubt is about. At a depth above 0, it is inside one's own clauses.
pub(crate) struct Speller<'a> {
    doubt: &'a Doubt,
    key: Option<&'a Column>,
    depth: usize,
}

impl Speller<'_> {
    fn spell(&self, clause: &mut impl VisitMut) -> ControlFlow<DataFusionError> {
        clause.visit(&mut Speller { depth: 1, ..*self })
    }
}

impl VisitorMut for Speller<'_> {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<DataFusionError> {
        if self.depth > 0 {
            self.depth += 1;
        } else if let (ast::SetExpr::Select(select), Some(order)) = (&*query.body, &mut query.order_by)
            && self.doubt.concerns(select)
        {
            if let (ast::OrderByKind::Expressions(keys), Some(position)) =
                (&mut order.kind, self.doubt.position(&select.projection))
            {
                for key in keys.iter_mut().filter(|key| self.doubt.is_bare(&key.expr)) {
                    key.expr = ast::Expr::value(ast::Value::Number(position.to_string(), false));
                }
            }
            self.spell(order)?;
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<DataFusionError> {
        self.depth = self.depth.saturating_sub(1);
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<DataFusionError> {
        if self.depth == 0 && self.doubt.concerns(select) {
            self.spell(&mut select.projection)?;
            self.spell(&mut select.selection)?;
            self.spell(&mut select.group_by)?;
            self.spell(&mut select.having)?;
            self.spell(&mut select.qualify)?;
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<DataFusionError> {
        if self.depth == 1 && self.doubt.is_bare(expr) {
            let Some(Column { relation: Some(table), name, .. }) = self.key else {
                return ControlFlow::Break(self.doubt.ambiguous());
            };
            *expr = ast::Expr::CompoundIdentifier(vec![
                Ident::with_quote('"', table.table()),
                Ident::with_quote('"', name),
            ]);
        }
        ControlFlow::Continue(())
    }
}
