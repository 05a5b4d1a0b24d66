//! A context and its tables.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use pyo3::prelude::*;
use tensql::internal::{Reach, attach, new_context, parse_bytes, plan_text, replace_table, start_plan};
use tensql::{ReadOptions, TensorTable};

use crate::effect::{Effect, full_name};
use crate::frame::Frame;
use crate::runtime::Runtime;
use crate::states::States;
use crate::table::Table;
use crate::{Error, raise, raise_core, wire};

#[pyclass(frozen, module = "tensql._native")]
pub struct Session {
    context: SessionContext,
    states: States,
    runtime: Arc<Runtime>,
}

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python, memory_limit: Option<&str>, threads: Option<usize>, cluster: Option<&str>) -> PyResult<Self> {
        let memory_limit = memory_limit.map(parse_bytes).transpose().map_err(Error::new_err)?;
        let mut context = new_context(threads, memory_limit).map_err(raise)?;
        let runtime = Runtime::new(threads, tensql::internal::memory_limit(&context));
        if let Some(url) = cluster {
            context = runtime.wait_quietly(py, &runtime.bounds(), attach(context, url, Reach::Stores))?;
        }
        Ok(Self { context, states: States::default(), runtime: Arc::new(runtime) })
    }

    fn full_name(&self, name: &str) -> String {
        full_name(&self.context, &name.into())
    }

    fn register_path(&self, py: Python, name: &str, path: &str, given: Vec<(String, String)>) -> PyResult<()> {
        let options = options(&given)?;
        py.detach(|| self.replace(name, Arc::new(TensorTable::open(path, &options)?))).map_err(raise)
    }

    fn register_table(&self, py: Python, name: &str, table: &Table, given: Vec<(String, String)>) -> PyResult<()> {
        let options = options(&given)?;
        let open = || TensorTable::from_batches(name, table.schema.clone(), table.batches.clone(), &options);
        py.detach(|| self.replace(name, Arc::new(open()?))).map_err(raise)
    }

    /// Registers a query's result as it is, so that its plain lists stay plain.
    fn register_result(&self, name: &str, table: &Table) -> PyResult<()> {
        let table = MemTable::try_new(table.schema.clone(), vec![table.batches.clone()]).map_err(raise)?;
        self.replace(name, Arc::new(table)).map_err(raise)
    }

    /// Shares another session's table or view.
    fn adopt(&self, py: Python, name: &str, other: &Self) -> PyResult<()> {
        self.runtime.wait(py, async { self.replace(name, other.context.table_provider(name).await?) })
    }

    /// The tables that a statement reads and the session lacks. Running a bad statement is what reports it.
    fn table_names(&self, query: &str) -> Vec<String> {
        let mut names = tensql::internal::table_names(&self.context.state(), query).unwrap_or_default();
        names.retain(|name| !self.context.table_exist(TableReference::bare(name.as_str())).unwrap_or(true));
        names
    }

    fn forget(&self, name: &str) -> PyResult<()> {
        self.context.deregister_table(name).map(drop).map_err(raise)
    }

    fn sql(&self, py: Python, query: &str, parameters: Option<&[u8]>) -> PyResult<(Frame, Effect)> {
        let parameters = parameters.map(wire::parameters).transpose().map_err(raise_core)?;
        let (state, version) = self.states.take(py, &self.context);
        let started = self.runtime.wait(py, async {
            let (state, plan) = plan_text(state, query, parameters.as_ref()).await?;
            let effect = Effect::of(&self.context, &plan)?;
            let frame = start_plan(&self.context, state, plan).await?;
            // DataFusion leaves a statement that writes until its result is read, and would run it again each time.
            if matches!(frame.logical_plan(), LogicalPlan::Dml(_) | LogicalPlan::Copy(_) | LogicalPlan::Analyze(_)) {
                return Ok((self.context.read_batches(frame.collect().await?)?, effect));
            }
            Ok((frame, effect))
        });
        let started = started.map(|(frame, effect)| (Frame::new(frame, self.runtime.clone()), effect));
        match &started {
            Ok((frame, effect)) if effect.only_reads() => self.states.keep(py, frame.state(), version),
            _ => self.states.forget(py),
        }
        started
    }

    fn table(&self, py: Python, name: &str) -> PyResult<Frame> {
        let frame =
            self.runtime.wait(py, async { tensql::resolve(self.context.table(TableReference::from(name)).await?) })?;
        Ok(Frame::new(frame, self.runtime.clone()))
    }
}

impl Session {
    fn replace(&self, name: &str, table: Arc<dyn TableProvider>) -> Result<()> {
        replace_table(&self.context, name.into(), table)
    }
}

fn options(given: &[(String, String)]) -> PyResult<ReadOptions> {
    let mut options = ReadOptions::default();
    given.iter().try_for_each(|(key, value)| options.set(key, value)).map_err(raise_core)?;
    Ok(options)
}
