//! `DESCRIBE` and `SUMMARIZE`, of a table, a path or a query.

use arrow::datatypes::{DataType, Field};
use datafusion::common::{Column, ScalarValue, UnnestOptions};
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::functions::expr_fn::{concat, get_field};
use datafusion::functions_aggregate::expr_fn::{avg, count, max, min, sum};
use datafusion::functions_nested::expr_fn::make_array;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, ident, lit, when};
use datafusion::sql::parser::{DFParser, Statement};
use datafusion::sql::sqlparser::ast::{self, DescribeAlias, SetExpr, TableFactor};
use tensql_core::types::{ColumnType, DType, UNREADABLE_KEY, describe};

use crate::error::planning;

#[derive(Clone, Copy)]
pub(crate) enum Report {
    Types,
    Summary,
}

impl Report {
    /// If the statement asks for one, it becomes the query that is reported on.
    pub fn take(statement: &mut Statement) -> Result<Option<Self>> {
        use DescribeAlias::{Desc, Describe};
        let Statement::Statement(inner) = statement else { return Ok(None) };
        let (query, report) = match &**inner {
            ast::Statement::Explain { describe_alias: Describe | Desc, analyze, statement, .. }
                if matches!(**statement, ast::Statement::Query(_)) =>
            {
                (Statement::Statement(statement.clone()), if *analyze { Self::Summary } else { Self::Types })
            }
            ast::Statement::ExplainTable { describe_alias: Describe | Desc, table_name, .. } => {
                let mut query = DFParser::parse_sql("SELECT * FROM t")?[0].clone();
                if let Statement::Statement(query) = &mut query
                    && let ast::Statement::Query(query) = &mut **query
                    && let SetExpr::Select(select) = &mut *query.body
                    && let TableFactor::Table { name, .. } = &mut select.from[0].relation
                {
                    name.clone_from(table_name);
                }
                (query, Self::Types)
            }
            _ => return Ok(None),
        };
        *statement = query;
        Ok(Some(report))
    }

    pub fn plan(self, state: &SessionState, query: LogicalPlan) -> Result<LogicalPlan> {
        match self {
            Self::Types => types(state, query),
            Self::Summary => summary(state, query),
        }
    }
}

/// A row for each of `lines`, from an input of one row.
fn table<const N: usize>(input: LogicalPlanBuilder, names: [&str; N], lines: &[[Expr; N]]) -> Result<LogicalPlan> {
    let lists = (0..N).map(|part| make_array(lines.iter().map(|line| line[part].clone()).collect()).alias(names[part]));
    let options = UnnestOptions::new().with_preserve_nulls(false);
    input.project(lists)?.unnest_columns_with_options(names.map(Column::new_unqualified).into(), options)?.build()
}

fn types(state: &SessionState, query: LogicalPlan) -> Result<LogicalPlan> {
    let query = state.analyzer().execute_and_check(
        crate::plan::logical::keep_tagged(query)?,
        state.config_options(),
        |_, _| {},
    )?;
    let line = |field: &Field| {
        let is_ours = ColumnType::occurs_in(field) || field.metadata().contains_key(UNREADABLE_KEY);
        let kind = if is_ours { describe(field) } else { field.data_type().to_string() };
        [lit(field.name()), lit(kind), lit(if field.is_nullable() { "YES" } else { "NO" })]
    };
    let lines: Vec<_> = query.schema().fields().iter().map(|field| line(field)).collect();
    table(LogicalPlanBuilder::empty(true), ["column_name", "data_type", "is_nullable"], &lines)
}

/// The aggregates of one pass over the rows, and a line of the result for each column.
struct Summary<'a> {
    state: &'a SessionState,
    totals: Vec<Expr>,
    lines: Vec<[Expr; 9]>,
}

fn summary(state: &SessionState, query: LogicalPlan) -> Result<LogicalPlan> {
    let mut summary = Summary { state, totals: vec![count(lit(1)).alias("rows")], lines: Vec::new() };
    for (table, field) in query.schema().iter() {
        summary.add(field.name(), field, Column::from((table, field)).into())?;
    }
    let totals = LogicalPlanBuilder::from(query).aggregate(Vec::<Expr>::new(), summary.totals)?;
    table(totals, ["column_name", "data_type", "rows", "nulls", "shapes", "min", "max", "mean", "nans"], &summary.lines)
}

impl Summary<'_> {
    fn total(&mut self, aggregate: Expr) -> Expr {
        let name = self.totals.len().to_string();
        self.totals.push(aggregate.alias(&name));
        ident(name)
    }

    fn call(&self, function: &str, args: &[&Expr]) -> Result<Expr> {
        Ok(self.state.udf(function)?.call(args.iter().map(|&arg| arg.clone()).collect()))
    }

    /// A struct has a line for each field.
    fn add(&mut self, name: &str, field: &Field, x: Expr) -> Result<()> {
        let column = ColumnType::stacked(field).map_err(planning)?;
        let (is_sparse, tensor) =
            (column.as_ref().is_some_and(|column| column.is_sparse), column.map(|column| column.tensor));
        if let (DataType::Struct(fields), None) = (field.data_type(), &tensor) {
            return fields.iter().try_for_each(|inner| {
                self.add(
                    &format!("{name}['{}']", inner.name().replace('\'', "''")),
                    inner,
                    get_field(x.clone(), inner.name().as_str()),
                )
            });
        }
        let text = |value: Expr| cast(value, DataType::Utf8);
        let [mut shapes, mut least, mut most] = [(); 3].map(|()| lit(ScalarValue::Utf8(None)));
        let (mut mean, mut nans, mut nulls) =
            (lit(ScalarValue::Float64(None)), lit(ScalarValue::Int64(None)), lit(ScalarValue::Int64(None)));
        if !field.metadata().contains_key(UNREADABLE_KEY) {
            nulls = self.total(count(when(x.clone().is_null(), lit(1)).end()?));
        }
        match (&tensor, field.data_type()) {
            (Some(tensor), _) => {
                let mut parts = Vec::new();
                for axis in 0..tensor.rank() {
                    let size = self.call("tensor_size", &[&x, &lit(axis as i64)])?;
                    let (low, high) = (self.total(min(size.clone())), self.total(max(size)));
                    let rest = when(low.clone().lt(high.clone()), concat(vec![lit(" to "), text(high)])).end()?;
                    parts.extend([lit(if axis == 0 { "[" } else { ", " }), text(low), rest]);
                }
                if !parts.is_empty() {
                    shapes = when(nulls.clone().lt(ident("rows")), concat([parts, vec![lit("]")]].concat())).end()?;
                }
                let (dtype, size) = (tensor.dtype(), self.call("tensor_size", &[&x])?);
                let may_have_nulls = tensor.rank() > 0 && !is_sparse;
                let filled = |value: Expr| {
                    if may_have_nulls { self.call("tensor_fill_null", &[&x, &value]) } else { Ok(x.clone()) }
                };
                let [zero, one] =
                    [false, true].map(|bit| filled(if dtype == DType::Bool { lit(bit) } else { lit(i64::from(bit)) }));
                let (zero, one) = (zero?, one?);
                let count = |flags| self.call("tensor_count_nonzero", &[&flags]);
                let own_nans = dtype.is_float().then(|| count(self.call("tensor_isnan", &[&zero])?)).transpose()?;
                // The elements that are neither null nor NaN.
                let numbers = match may_have_nulls {
                    true => count(self.call("tensor_eq", &[&zero, &one])?)?,
                    false => size - own_nans.clone().unwrap_or(lit(0)),
                };
                let extreme = |name: &str, neutral: Option<ScalarValue>| {
                    let own = match neutral {
                        // A `CASE` of booleans would not keep `tensor_min` from an empty row.
                        _ if dtype == DType::Bool && name == "min" => self.call("tensor_all", &[&one])?,
                        _ if dtype == DType::Bool => self.call("tensor_any", &[&zero])?,
                        Some(neutral) if !dtype.is_float() => {
                            self.call(&format!("tensor_{name}"), &[&filled(lit(neutral))?])?
                        }
                        _ => self.call(&format!("tensor_nan{name}"), &[&filled(lit(f64::NAN))?])?,
                    };
                    let own = if dtype == DType::Float16 { cast(own, DataType::Float32) } else { own };
                    when(numbers.clone().gt(lit(0)), own).end()
                };
                let kind = dtype.to_arrow();
                let (low, high) = (extreme("min", ScalarValue::max(&kind))?, extreme("max", ScalarValue::min(&kind))?);
                let wide = self.call("tensor_cast", &[&zero, &lit(DType::Float64.name())])?;
                let (total, counted) =
                    (self.total(sum(self.call("tensor_nansum", &[&wide])?)), self.total(sum(numbers)));
                (least, most) = (text(self.total(min(low))), text(self.total(max(high))));
                nans = own_nans.map_or(nans, |own| self.total(sum(own)));
                mean = when(counted.clone().gt(lit(0)), total / cast(counted, DataType::Float64)).end()?;
            }
            (None, kind)
                if kind.is_string()
                    || kind.is_numeric()
                    || kind.is_temporal() && !matches!(kind, DataType::Interval(_)) =>
            {
                (least, most) = (text(self.total(min(x.clone()))), text(self.total(max(x.clone()))));
                if kind.is_numeric() {
                    mean = self.total(avg(cast(x, DataType::Float64)));
                }
            }
            (None, DataType::Dictionary(_, values)) if values.is_string() => {
                (least, most) = (self.total(min(text(x.clone()))), self.total(max(text(x))));
            }
            _ => {}
        }
        self.lines.push([lit(name), lit(describe(field)), ident("rows"), nulls, shapes, least, most, mean, nans]);
        Ok(())
    }
}
