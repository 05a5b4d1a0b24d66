//! `COPY … TO`, which never leaves part of a result.
//!
//! DataFusion plans the statement, and an optimizer rule makes it an insert into an [`Output`]. That leaves DataFusion's
//! own Parquet and Arrow formats as they are, for reading and for their own options.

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
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::dml::{CopyTo, InsertOp};
use datafusion::logical_expr::{DmlStatement, EmptyRelation, LogicalPlan, WriteOp};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use tensql_core::bail;
use tensql_core::types::{ColumnType, children, describe};

use super::col_cfg::ColCfg;
use super::columns;
use super::output::{Encoder, Output};
use super::provenance::{self, Recoded};
use crate::error::planning;
use crate::files::write::{Keys, Layout, Mode, Target, Upload, WriteOptions, check_csv};
use crate::files::{Format, Packing};
use crate::render::secrets::shown;

/// Lets the planner accept the name of a format that DataFusion lacks.
#[derive(Debug)]
struct FormatName(&'static str);

pub(crate) fn format_names() -> impl Iterator<Item = Arc<dyn FileFormatFactory>> {
    let names = Format::NAMES.map(|(name, _)| name).into_iter().chain(Packing::ALL.map(|(name, ..)| name));
    names.filter(|name| !is_datafusions(name)).map(|name| Arc::new(FormatName(name)) as _)
}

fn is_datafusions(name: &str) -> bool {
    matches!(name, "parquet" | "arrow" | "csv" | "json")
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
pub(crate) struct CopyAtomically {
    /// A Rust program may have registered object stores here, which are left to DataFusion.
    pub runtime: Arc<RuntimeEnv>,
    pub recoded: Recoded,
}

impl OptimizerRule for CopyAtomically {
    fn name(&self) -> &str {
        "copy_atomically"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if let LogicalPlan::Dml(statement) = &plan
            && let Some(staged) = super::listed::staged(statement)
        {
            return Ok(Transformed::yes(LogicalPlan::Dml(staged)));
        }
        let LogicalPlan::Copy(copy) = &plan else { return Ok(Transformed::no(plan)) };
        let url = ListingTableUrl::parse(&copy.output_url).ok().filter(|url| url.scheme() != "file");
        if is_datafusions(&copy.file_type.get_ext()) && url.is_some_and(|url| self.runtime.object_store(url).is_ok()) {
            return Ok(Transformed::no(plan));
        }
        let keeps_keys = config.options().execution.keep_partition_by_columns;
        let output =
            output(copy, keeps_keys, self.recoded).map_err(|error| planning(error.context(shown(&copy.output_url))))?;
        let (name, output) = (TableReference::bare(&*shown(&copy.output_url)), provider_as_source(Arc::new(output)));
        let insert = DmlStatement::new(name, output, WriteOp::Insert(InsertOp::Append), copy.input.clone());
        Ok(Transformed::yes(LogicalPlan::Dml(insert)))
    }
}

/// The extension that a statement names or, if that is of a compressed file, the one before it.
fn extension_of(copy: &CopyTo) -> String {
    match copy.file_type.get_ext() {
        own if Packing::named(&own).is_none() => own,
        _ => Packing::split(&copy.output_url).0.rsplit_once('.').unwrap_or_default().1.to_ascii_lowercase(),
    }
}

pub(crate) fn written_format(copy: &CopyTo) -> Option<Format> {
    Format::named(&extension_of(copy)).ok()
}

fn output(copy: &CopyTo, keeps_keys: bool, recoded: Recoded) -> tensql_core::Result<Output> {
    let (path, schema) =
        (copy.output_url.strip_prefix("file://").unwrap_or(&copy.output_url), copy.input.schema().inner().clone());
    let (mut extension, packing) = (extension_of(copy), Packing::split(path).1);
    if extension != copy.file_type.get_ext() {
        Format::named(&extension)?;
    }
    let has_tensors = ColumnType::occurs_among(schema.fields());
    let format = match Format::named(&extension).ok() {
        // DataFusion's JSON would hold a tensor's storage, without its shape.
        Some(Format::Json) if has_tensors => Some(Format::Jsonl),
        Some(Format::Csv) => check_csv(&schema).map(|()| Some(Format::Csv))?,
        other => other,
    };
    // pandas calls a Parquet file so, whose pages are compressed.
    let packing = packing.filter(|_| format != Some(Format::Parquet));
    let only_ours =
        format.filter(|&format| !is_datafusions(&extension) || packing.is_some() || format == Format::Jsonl);
    if let Some(format) = format.filter(|format| packing.is_some() && !format.is_text()) {
        bail!("{} is not written inside a compressed file", format.title());
    }
    let is_one_folder = format.is_some_and(Format::is_folder);
    if let Some(format) = format.filter(|_| is_one_folder && !copy.partition_by.is_empty()) {
        bail!("{} is written without PARTITIONED BY", format.title());
    }

    let mut statement = copy.clone();
    let mode = statement.options.remove("format.mode");
    let mode = Mode::named(mode.as_deref())?;
    let is_folder = match statement.options.remove("single_file_output") {
        _ if !copy.partition_by.is_empty() => true,
        _ if format == Some(Format::Zarr) => false,
        Some(is_single) => is_single != "true",
        None if only_ours.is_some() => path.ends_with('/') && !is_one_folder,
        None => path.ends_with('/') || Path::new(path).extension().is_none(),
    };
    if mode == Mode::Append && format == Some(Format::Zarr) {
        bail!("rows are added to a Zarr store with INSERT INTO");
    }
    if mode == Mode::Append && !is_folder {
        bail!("mode 'append' adds a file to a folder of files, whose path ends in /");
    }
    let prefix = (is_folder || is_one_folder).then_some(mode);
    let upload = path.contains("://").then(|| Upload::new(path, prefix)).transpose()?;
    let given =
        statement.options.iter().map(|(key, value)| (key.strip_prefix("format.").unwrap_or(key), value.as_str()));
    let ours = format.filter(|_| !has_options_from_rust(&statement));
    let encoder = match ours.map(|format| (format, WriteOptions::new(format, given))) {
        Some((format, Ok(mut options))) => {
            options.packing = options.packing.or(packing);
            if let Some(packing) = options.packing {
                extension = format!("{extension}.{}", packing.extension());
            }
            if format == Format::Datasets {
                options.description = provenance::of_result(&copy.input, recoded);
            }
            if format.is_grid() {
                options.notes = provenance::notes_of(&copy.input, recoded).into();
            }
            let keys = Keys::new(&schema, &copy.partition_by, |_| keeps_keys)?;
            let target = Target { path: path.into(), format, schema: schema.project(&keys.kept)?.into(), options };
            check(&target)?;
            Encoder::Ours(Box::new(target), (!copy.partition_by.is_empty()).then_some(keys))
        }
        Some((_, Err(error))) if only_ours.is_some() || has_tensors && !is_folder => return Err(error),
        None if packing.is_some() => bail!("DataFusion's options do not apply to a compressed file"),
        _ => {
            let no_rows = EmptyRelation { produce_one_row: false, schema: copy.input.schema().clone() };
            Encoder::DataFusion(CopyTo { input: Arc::new(LogicalPlan::EmptyRelation(no_rows)), ..statement })
        }
    };
    Ok(Output {
        path: shown(path).as_ref().into(),
        upload,
        schema,
        extension,
        folder: is_folder.then_some(mode),
        encoder,
    })
}

/// Whether the format can hold the columns, and gives them back.
pub(super) fn check(target: &Target) -> tensql_core::Result<()> {
    target.check()?;
    if target.format == Format::Datasets { check_reads_back(&target.schema) } else { Ok(()) }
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
