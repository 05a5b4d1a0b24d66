//! `COPY … TO`, which never leaves part of a result.
//!
//! DataFusion plans the statement, and an optimizer rule makes it an insert into an [`Output`]. That leaves DataFusion's
//! own Parquet and Arrow formats as they are, for reading and for what only they do, such as partitions.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{Field, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{GetExt, TableReference, plan_err};
use datafusion::datasource::file_format::arrow::ArrowFormat;
use datafusion::datasource::file_format::csv::CsvFormatFactory;
use datafusion::datasource::file_format::json::JsonFormatFactory;
use datafusion::datasource::file_format::parquet::ParquetFormatFactory;
use datafusion::datasource::file_format::{FileFormat, FileFormatFactory, file_type_to_format};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::dml::{CopyTo, InsertOp};
use datafusion::logical_expr::{DmlStatement, EmptyRelation, LogicalPlan, WriteOp};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use tensql_core::bail;
use tensql_core::types::{ColumnType, children, describe};

use super::col_cfg::ColCfg;
use super::columns;
use super::output::{Encoder, Output};
use crate::error::planning;
use crate::files::Format;
use crate::files::write::{Layout, Mode, Target, WriteOptions, check_csv};
use crate::render::secrets::shown;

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
        let Some(output) = output(copy).map_err(|error| planning(error.context(shown(&copy.output_url))))? else {
            return Ok(Transformed::no(plan));
        };
        let (name, output) = (TableReference::bare(&*copy.output_url), provider_as_source(Arc::new(output)));
        let insert = DmlStatement::new(name, output, WriteOp::Insert(InsertOp::Append), copy.input.clone());
        Ok(Transformed::yes(LogicalPlan::Dml(insert)))
    }
}

/// `None` leaves the statement to DataFusion, for an object store that a Rust program has registered.
fn output(copy: &CopyTo) -> tensql_core::Result<Option<Output>> {
    let (extension, schema) = (copy.file_type.get_ext(), copy.input.schema().inner().clone());
    let has_tensors = ColumnType::occurs_among(schema.fields());
    let format = match extension.as_str() {
        // DataFusion's JSON would hold a tensor's storage, without its shape.
        "json" if has_tensors => Some(Format::Jsonl),
        "json" => Some(Format::Json),
        "csv" => check_csv(&schema).map(|()| Some(Format::Csv))?,
        other => Format::named(other).ok(),
    };
    let only_ours =
        format.filter(|format| !is_datafusions(&extension) && !matches!(format, Format::Csv | Format::Json));
    let path = copy.output_url.strip_prefix("file://").unwrap_or(&copy.output_url);
    if let Some(format) = only_ours.filter(|_| path.contains("://") || !copy.partition_by.is_empty()) {
        bail!("{} is written only to a local path, and without PARTITIONED BY", format.title());
    }
    if path.contains("://") {
        return Ok(None);
    }

    let mut statement = copy.clone();
    let mode = statement.options.remove("format.mode");
    let mode = Mode::named(mode.as_deref())?;
    let is_folder = match statement.options.remove("single_file_output") {
        _ if !copy.partition_by.is_empty() => true,
        Some(is_single) => is_single != "true",
        None if only_ours.is_some() => path.ends_with('/') && format != Some(Format::Datasets),
        None => path.ends_with('/') || Path::new(path).extension().is_none(),
    };
    if mode == Mode::Append && !is_folder {
        bail!("mode 'append' adds a file to a folder of files, whose path ends in /");
    }
    let given =
        statement.options.iter().map(|(key, value)| (key.strip_prefix("format.").unwrap_or(key), value.as_str()));
    let ours = format.filter(|_| copy.partition_by.is_empty() && !has_options_from_rust(&statement));
    let encoder = match ours.map(|format| (format, WriteOptions::new(format, given))) {
        Some((format, Ok(options))) => {
            let target = Target { path: path.into(), format, schema: schema.clone(), options };
            target.check()?;
            if format == Format::Datasets {
                check_reads_back(&target.schema)?;
            }
            Encoder::Ours(target)
        }
        Some((_, Err(error))) if only_ours.is_some() || has_tensors && !is_folder => return Err(error),
        _ => {
            let no_rows = EmptyRelation { produce_one_row: false, schema: copy.input.schema().clone() };
            Encoder::DataFusion(CopyTo { input: Arc::new(LogicalPlan::EmptyRelation(no_rows)), ..statement })
        }
    };
    Ok(Some(Output { path: path.into(), schema, extension, folder: is_folder.then_some(mode), encoder }))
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
