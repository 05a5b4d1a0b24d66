//! `COPY … TO`, through our own writers.
//!
//! DataFusion plans the statement, and an optimizer rule makes it an insert into an [`Output`]. That leaves DataFusion's
//! own Parquet and Arrow formats as they are, for reading and for what only they do, such as partitions.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{Field, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{GetExt, plan_err};
use datafusion::datasource::file_format::arrow::ArrowFormat;
use datafusion::datasource::file_format::csv::CsvFormatFactory;
use datafusion::datasource::file_format::json::JsonFormatFactory;
use datafusion::datasource::file_format::parquet::ParquetFormatFactory;
use datafusion::datasource::file_format::{FileFormat, FileFormatFactory, file_type_to_format};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::dml::{CopyTo, InsertOp};
use datafusion::logical_expr::{DmlStatement, LogicalPlan, WriteOp};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use tensql_core::bail;
use tensql_core::types::{ColumnType, children, describe};

use super::col_cfg::ColCfg;
use super::columns;
use super::output::Output;
use crate::error::planning;
use crate::files::Format;
use crate::files::write::{Layout, Target, WriteOptions, check_csv};

/// Lets the planner accept the name of a format that DataFusion lacks.
#[derive(Debug)]
struct FormatName(&'static str);

pub(crate) fn format_names() -> impl Iterator<Item = Arc<dyn FileFormatFactory>> {
    Format::NAMES.into_iter().filter(|(name, _)| !is_datafusions(name)).map(|(name, _)| Arc::new(FormatName(name)) as _)
}

fn is_datafusions(name: &str) -> bool {
    matches!(name, "parquet" | "arrow")
}

impl GetExt for FormatName {
    fn get_ext(&self) -> String {
        self.0.to_owned()
    }
}

impl FileFormatFactory for FormatName {
    fn create(&self, _: &dyn Session, _: &HashMap<String, String>) -> Result<Arc<dyn FileFormat>> {
        plan_err!("read {} with read_tensors or STORED AS TENSORS", self.0)
    }

    fn default(&self) -> Arc<dyn FileFormat> {
        Arc::new(ArrowFormat)
    }
}

#[derive(Debug)]
pub(crate) struct CopyAtomically;

impl OptimizerRule for CopyAtomically {
    fn name(&self) -> &str {
        "copy_atomically"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Copy(copy) = &plan else { return Ok(Transformed::no(plan)) };
        let Some(target) = target(copy).map_err(|error| planning(error.context(&copy.output_url)))? else {
            return Ok(Transformed::no(plan));
        };
        let (name, output) = (
            datafusion::common::TableReference::bare(&*copy.output_url),
            provider_as_source(Arc::new(Output(Arc::new(target)))),
        );
        Ok(Transformed::yes(LogicalPlan::Dml(DmlStatement::new(
            name,
            output,
            WriteOp::Insert(InsertOp::Append),
            copy.input.clone(),
        ))))
    }
}

/// `None` leaves the statement to DataFusion.
fn target(copy: &CopyTo) -> tensql_core::Result<Option<Target>> {
    let (name, schema) = (copy.file_type.get_ext(), copy.input.schema().inner().clone());
    let has_tensors = ColumnType::occurs_among(schema.fields());
    let format = match name.as_str() {
        // DataFusion's JSON would hold a tensor's storage, without its shape.
        "json" if has_tensors => Format::Jsonl,
        "json" => Format::Json,
        "csv" => check_csv(&schema).map(|()| Format::Csv)?,
        other if let Ok(format) = Format::named(other) => format,
        _ => return Ok(None),
    };
    let path = copy.output_url.strip_prefix("file://").unwrap_or(&copy.output_url);
    let given = copy.options.iter().map(|(key, value)| (key.strip_prefix("format.").unwrap_or(key), value.as_str()));
    let options = WriteOptions::new(format, given);
    let is_plain_file = !path.contains("://") && copy.partition_by.is_empty();
    if is_datafusions(&name) || matches!(format, Format::Csv | Format::Json) {
        let is_folder = path.ends_with('/') || Path::new(path).extension().is_none();
        if !is_plain_file || is_folder || has_options_from_rust(copy) || options.is_err() && !has_tensors {
            return Ok(None);
        }
    } else if !is_plain_file {
        bail!("{} is written only to a local path, and without PARTITIONED BY", format.title());
    }
    let target = Target { path: path.into(), format, schema, options: options? };
    target.check()?;
    if format == Format::Datasets {
        check_reads_back(&target.schema)?;
    }
    Ok(Some(target))
}

/// Whether this is a method such as `DataFrame::write_parquet`, with settings.
fn has_options_from_rust(copy: &CopyTo) -> bool {
    let has_settings = |factory: Arc<dyn FileFormatFactory>| {
        factory.downcast_ref::<ParquetFormatFactory>().is_some_and(|parquet| parquet.options.is_some())
            || factory.downcast_ref::<CsvFormatFactory>().is_some_and(|csv| csv.options.is_some())
            || factory.downcast_ref::<JsonFormatFactory>().is_some_and(|json| json.options.is_some())
    };
    copy.options.keys().any(|key| !key.contains('.')) || file_type_to_format(&copy.file_type).is_ok_and(has_settings)
}

/// Plans to read a `datasets` folder before it is written. Names with dots, for one, could give a field another's settings.
fn check_reads_back(schema: &SchemaRef) -> tensql_core::Result<()> {
    fn is_alike(written: &Field, read: &Field) -> bool {
        let tensors = |field| {
            ColumnType::declared(field)
                .ok()
                .flatten()
                .map(|column| (column.tensor, column.fill.map(|fill| fill.to_string())))
        };
        let (ours, theirs) = (children(written.data_type()), children(read.data_type()));
        match (tensors(written), tensors(read)) {
            (None, None) => {
                ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(ours, theirs)| is_alike(ours, theirs))
            }
            (written, read) => written == read,
        }
    }
    let layout = Layout::new(schema)?;
    let columns = columns::plan(&layout.schema, &ColCfg::parse("its col_cfg", &layout.col_cfg)?)?;
    match schema.fields().iter().zip(columns).find(|(written, read)| !is_alike(written, &read.field)) {
        Some((written, read)) => {
            let (name, [was, becomes]) = (written.name(), [written, &read.field].map(|field| describe(field)));
            bail!("datasets cannot hold column '{name}': it is {was}, and would be read as {becomes}")
        }
        None => Ok(()),
    }
}
