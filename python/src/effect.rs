//! What a statement reads and changes, from which the package knows how to make a frame again in another process.

use datafusion::common::TableReference;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, Statement};
use datafusion::prelude::SessionContext;
use pyo3::prelude::*;

#[derive(IntoPyObject)]
pub struct Effect {
    /// `reads`; `declares` a view or a file's table; `fills` a table in memory; `drops` one; `sets` something up for
    /// all later statements; or `other`.
    kind: &'static str,
    table: Option<String>,
    /// These include aliases, because a view is planned as one.
    reads: Vec<String>,
}

impl Effect {
    pub fn only_reads(&self) -> bool {
        self.kind == "reads"
    }

    /// It must be asked before the statement runs.
    pub fn of(context: &SessionContext, plan: &LogicalPlan) -> Result<Self> {
        let creates = |kind, name, if_not_exists: bool| -> Result<_> {
            Ok(if if_not_exists && context.table_exist(Clone::clone(name))? {
                ("other", None)
            } else {
                (kind, Some(name))
            })
        };
        let (kind, table): (_, Option<&TableReference>) = match plan {
            LogicalPlan::Ddl(DdlStatement::CreateView(view)) => ("declares", Some(&view.name)),
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table)) => {
                creates("declares", &table.name, table.if_not_exists)?
            }
            LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) => {
                creates("fills", &table.name, table.if_not_exists)?
            }
            LogicalPlan::Ddl(DdlStatement::DropTable(table)) => ("drops", Some(&table.name)),
            LogicalPlan::Ddl(DdlStatement::DropView(view)) => ("drops", Some(&view.name)),
            LogicalPlan::Ddl(
                DdlStatement::CreateCatalog(_)
                | DdlStatement::CreateCatalogSchema(_)
                | DdlStatement::DropCatalogSchema(_),
            )
            | LogicalPlan::Statement(Statement::SetVariable(_) | Statement::ResetVariable(_)) => ("sets", None),
            LogicalPlan::Ddl(_)
            | LogicalPlan::Statement(_)
            | LogicalPlan::Dml(_)
            | LogicalPlan::Copy(_)
            | LogicalPlan::Explain(_)
            | LogicalPlan::Analyze(_)
            | LogicalPlan::DescribeTable(_) => ("other", None),
            _ => ("reads", None),
        };
        let mut reads = Vec::new();
        plan.apply_with_subqueries(|node| {
            match node {
                LogicalPlan::TableScan(scan) => reads.push(full_name(context, &scan.table_name)),
                LogicalPlan::SubqueryAlias(alias) => reads.push(full_name(context, &alias.alias)),
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Self { kind, table: table.map(|name| full_name(context, name)), reads })
    }
}

/// The one spelling of a table's name.
pub fn full_name(context: &SessionContext, name: &TableReference) -> String {
    let state = context.state_ref();
    let state = state.read();
    let defaults = &state.config_options().catalog;
    TableReference::from(name.clone().resolve(&defaults.default_catalog, &defaults.default_schema)).to_quoted_string()
}
