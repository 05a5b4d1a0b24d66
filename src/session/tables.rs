//! A context's tables: each is replaced in one step, and one in memory owns its rows.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use async_trait::async_trait;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, SchemaProvider,
    TableProvider,
};
use datafusion::common::TableReference;
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::{DataFrame, SessionContext};

use crate::plan::MakesTable;
use crate::plan::physical::owned_batch;
use crate::render::secrets::without_secrets;

/// Unlike DataFusion's own schema, it lets a table take another's place.
#[derive(Debug, Default)]
struct Tables(RwLock<HashMap<String, Arc<dyn TableProvider>>>);

#[async_trait]
impl SchemaProvider for Tables {
    fn table_names(&self) -> Vec<String> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).keys().cloned().collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        Ok(self.0.read().unwrap_or_else(PoisonError::into_inner).get(name).cloned())
    }

    fn table_exist(&self, name: &str) -> bool {
        self.0.read().unwrap_or_else(PoisonError::into_inner).contains_key(name)
    }

    fn register_table(&self, name: String, table: Arc<dyn TableProvider>) -> Result<Option<Arc<dyn TableProvider>>> {
        Ok(self.0.write().unwrap_or_else(PoisonError::into_inner).insert(name, table))
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        Ok(self.0.write().unwrap_or_else(PoisonError::into_inner).remove(name))
    }
}

/// Makes the schema of this name, which must be empty, one whose tables can be replaced in one step.
pub(crate) fn make_replaceable(context: &SessionContext, schema: Option<&str>) -> Result<()> {
    let defaults = context.copied_config().options().catalog.clone();
    let schema = schema.unwrap_or(&defaults.default_schema);
    let (catalog, schema) = schema.split_once('.').unwrap_or((&defaults.default_catalog, schema));
    context
        .catalog(catalog)
        .iter()
        .try_for_each(|catalog| catalog.register_schema(schema, Arc::new(Tables::default())).map(drop))
}

/// Registers a table in place of any other of its name. A query on another thread finds one of the two.
pub fn replace_table(context: &SessionContext, name: TableReference, table: Arc<dyn TableProvider>) -> Result<()> {
    if context.register_table(name.clone(), table.clone()).is_err() {
        // A schema that the program brought may not allow that.
        context.deregister_table(name.clone())?;
        context.register_table(name, table)?;
    }
    Ok(())
}

/// Runs a statement that makes or drops something.
///
/// `CREATE OR REPLACE` would drop the old table first, and so lose it to an error. A table is therefore made aside.
pub(crate) async fn define(
    context: &SessionContext,
    mut state: SessionState,
    mut statement: DdlStatement,
) -> Result<DataFrame> {
    let (name, replaces) = match &mut statement {
        DdlStatement::CreateMemoryTable(table) => (&mut table.name, table.or_replace && !table.if_not_exists),
        DdlStatement::CreateExternalTable(table) => (&mut table.name, table.or_replace && !table.if_not_exists),
        DdlStatement::CreateView(view) => {
            view.definition = view.definition.as_deref().map(without_secrets);
            (&mut view.name, view.or_replace)
        }
        DdlStatement::CreateCatalogSchema(schema) if !schema.if_not_exists => {
            let name = schema.schema_name.clone();
            let nothing = context.execute_logical_plan(LogicalPlan::Ddl(statement)).await?;
            return make_replaceable(context, Some(&name)).map(|()| nothing);
        }
        _ => return context.execute_logical_plan(LogicalPlan::Ddl(statement)).await,
    };
    if context.table_exist(name.clone())? && !replaces {
        return context.execute_logical_plan(LogicalPlan::Ddl(statement)).await;
    }
    state.config_mut().options_mut().extensions.insert(MakesTable::default());
    let (name, defaults) = (name.clone(), &state.config_options().catalog);
    let place = name.clone().resolve(&defaults.default_catalog, &defaults.default_schema);
    let (catalogs, catalog) = (MemoryCatalogProviderList::new(), MemoryCatalogProvider::new());
    catalog.register_schema(&place.schema, Arc::new(Tables::default()))?;
    catalogs.register_catalog(place.catalog.to_string(), Arc::new(catalog));
    let aside = SessionContext::from(
        SessionStateBuilder::new_from_existing(state).with_catalog_list(Arc::new(catalogs)).build(),
    );
    aside.execute_logical_plan(LogicalPlan::Ddl(statement)).await?;

    let table = aside.table_provider(name.clone()).await?;
    for partition in table.downcast_ref::<MemTable>().iter().flat_map(|table| &table.batches) {
        for batch in partition.write().await.iter_mut() {
            *batch = owned_batch(batch)?;
        }
    }
    replace_table(context, name, table)?;
    Ok(DataFrame::new(context.state(), datafusion::logical_expr::LogicalPlanBuilder::empty(false).build()?))
}
