//! `FROM unbatch(t, name)`: one row for each index of a dimension.

use std::sync::Arc;

use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Column, DFSchema, TableReference, UnnestOptions, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, ObjectName, TableFactor};
use futures::FutureExt;
use tensql_core::eval::Split;
use tensql_core::types::{Dim, describe};

use crate::error::planning;
use crate::functions::internal::Internal;
use crate::plan::logical::import_columns;

const USAGE: &str =
    "unbatch takes a table, view, CTE or subquery, and a dimension's name in quotes: unbatch(t, 'prompt')";

pub(super) fn plan_unbatch(args: &[FunctionArg], context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(table)), FunctionArg::Unnamed(FunctionArgExpr::Expr(dim))] = args
    else {
        return plan_err!("{USAGE}");
    };
    let (Some(table), Ok(Expr::Literal(ScalarValue::Utf8(Some(dim)), _))) =
        (relation(table), context.sql_to_expr(dim.clone(), &DFSchema::empty()))
    else {
        return plan_err!("{USAGE}");
    };
    let input = match (context.plan(table.clone()), table) {
        (Err(not_found), TableFactor::Table { name, args: None, .. }) => {
            let name = context.object_name_to_table_reference(name)?;
            let source = context
                .context_provider()
                .get_table_function_source(FindTable::NAME, vec![lit(name.to_quoted_string())])
                .map_err(|_| not_found)?;
            import_columns(LogicalPlanBuilder::scan(name, source, None)?.build()?)
        }
        (planned, _) => planned,
    };
    unbatch(input?, &dim)
}

/// Looks up a table for `unbatch`. The SQL planner can reach only the tables that a query names after `FROM`, but a
/// table function is given the session.
#[derive(Debug)]
pub(crate) struct FindTable;

impl FindTable {
    /// No query can call a table function by this name.
    pub const NAME: &str = "tensql find table";
}

impl TableFunctionImpl for FindTable {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let (session, name) =
            (args.session(), args.exprs().first().and_then(Expr::as_literal).map(ScalarValue::to_string));
        let defaults = &session.config_options().catalog;
        let name =
            TableReference::from(name.unwrap_or_default()).resolve(&defaults.default_catalog, &defaults.default_schema);
        let schema = session.catalog_list().catalog(&name.catalog).and_then(|catalog| catalog.schema(&name.schema));
        // Planning cannot wait. A catalog in memory answers at once; for any other, a subquery names the table.
        let table = schema.and_then(|schema| schema.table(&name.table).now_or_never()).transpose()?.flatten();
        table.map_or_else(|| plan_err!("table '{name}' not found"), Ok)
    }
}

/// The relation that a call of `unbatch` splits.
pub(super) fn unbatched(call: &TableFactor) -> Option<TableFactor> {
    let TableFactor::Table { name, args: Some(args), .. } = call else { return None };
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(table)), _] = &args.args[..] else { return None };
    relation(table).filter(|_| name.to_string().eq_ignore_ascii_case("unbatch"))
}

/// An argument, which was parsed as an expression, as the relation that it names.
fn relation(argument: &ast::Expr) -> Option<TableFactor> {
    let (name, args) = match argument {
        ast::Expr::Identifier(name) => (ObjectName::from(vec![name.clone()]), None),
        ast::Expr::CompoundIdentifier(parts) => (ObjectName::from(parts.clone()), None),
        ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }) => {
            (name.clone(), Some(ast::TableFunctionArgs { args: list.args.clone(), settings: None }))
        }
        ast::Expr::Subquery(subquery) => {
            return Some(TableFactor::Derived {
                lateral: false,
                subquery: subquery.clone(),
                alias: None,
                sample: None,
            });
        }
        _ => return None,
    };
    Some(TableFactor::Table {
        name,
        args,
        alias: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    })
}

/// Lists each row's indices, then each column's parts, and unnests them all together.
fn unbatch(input: LogicalPlan, dim: &str) -> Result<LogicalPlan> {
    let (schema, index_name) = (input.schema().clone(), format!("{dim}_index"));
    let mut keys = Dim::new(Some(dim), None);
    let splits = schema.fields().iter().map(|field| Split::plan(field, dim, &mut keys)).collect::<Result<Vec<_>, _>>();
    let splits = splits.map_err(|error| planning(error.context("unbatch")))?;
    let columns: Vec<_> = schema.columns().into_iter().zip(splits).collect();
    let split_columns = || columns.iter().filter(|(_, split)| split.is_some()).map(|(column, _)| column);
    if split_columns().next().is_none() {
        let found: Vec<_> =
            schema.fields().iter().map(|field| format!("{} {}", field.name(), describe(field))).collect();
        return plan_err!("unbatch: no column has a dimension '{dim}'; the columns are {}", found.join(", "));
    }
    let coordinate = keys.coords.clone().map(|coords| (format!("{dim}_coord"), Internal::Coordinate(coords)));
    let mut added = std::iter::once(&index_name).chain(coordinate.iter().map(|(name, _)| name));
    if let Some(name) = added.find(|name| schema.has_column_with_unqualified_name(name)) {
        return plan_err!("unbatch: the table already has a column '{name}'");
    }

    let index = Column::from_name(&index_name);
    let indices =
        Internal::Indices { dim: dim.to_owned(), columns: split_columns().map(|column| column.name.clone()).collect() };
    let indices = indices.call(split_columns().cloned().map(Expr::Column).collect()).alias(&index_name);
    let parts = columns.iter().map(|(column, split)| match split {
        Some(_) => Internal::Parts(keys.clone())
            .call(vec![Expr::Column(column.clone()), Expr::Column(index.clone())])
            .alias(&column.name),
        None => Expr::Column(column.clone()),
    });
    // Unnesting drops a field's metadata, which holds the names of a plain list's other levels.
    let results = columns.iter().map(|(column, split)| match split {
        Some(split) => {
            let metadata = Some(split.field.metadata()).filter(|metadata| !metadata.is_empty()).map(Into::into);
            Expr::Column(Column::from_name(&column.name)).alias_qualified_with_metadata(
                column.relation.clone(),
                &column.name,
                metadata,
            )
        }
        None => Expr::Column(column.clone()),
    });
    let unnested = split_columns().map(|column| Column::from_name(&column.name)).chain([index.clone()]).collect();
    let coordinate = coordinate.map(|(name, at)| at.call(vec![Expr::Column(index.clone())]).alias(name));
    LogicalPlanBuilder::from(input)
        .project(schema.columns().into_iter().map(Expr::Column).chain([indices]))?
        .project(parts.chain([Expr::Column(index.clone())]))?
        .unnest_columns_with_options(unnested, UnnestOptions::new().with_preserve_nulls(true))?
        .project(results.chain([Expr::Column(index)]).chain(coordinate))?
        .build()
}
