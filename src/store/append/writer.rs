//! Saves a run chunk by chunk. A shard holds whole chunks, and appears in one step when it is full.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use serde_json::{Value, json};
use tensql_core::column::{Rewrite, batch_of};
use tensql_core::eval::{LIST_DIMS_KEY, export};
use tensql_core::types::{ColumnType, children};
use tensql_core::{Result, bail, fault};

use super::{Addition, Form};
use crate::files::Format;
use crate::files::batches::{batch_bytes, in_column};
use crate::files::write::{COL_CFG_FILE, Folder, Mode, STATE_FILE, Target, WriteOptions, Writer, col_cfg_text};
use crate::store::neighbours::check_is_flat;
use crate::store::{ReadOptions, TensorTable, copy, unify};

/// The store, once it exists.
struct Existing {
    form: Form,
    /// Its columns, with any sizes that chunks have since left open.
    schema: SchemaRef,
}

enum Open {
    /// It makes the store.
    First {
        schema: SchemaRef,
        columns: Vec<Rewrite>,
        writer: Box<dyn Writer>,
        folder: Folder,
    },
    Later(Addition),
}

/// What Python's `tensql.writer` does.
pub struct StoreWriter {
    path: PathBuf,
    format: Format,
    options: ReadOptions,
    may_append: bool,
    shard_bytes: usize,
    store: Option<Existing>,
    open: Option<Open>,
    /// The bytes and the rows of the open shard.
    filled: (usize, usize),
    saved_rows: usize,
}

fn rewritten<'a>(batch: &RecordBatch, columns: impl Iterator<Item = (usize, &'a Rewrite)>) -> Result<RecordBatch> {
    let column = |(index, rewrite): (usize, &Rewrite)| {
        Ok((rewrite.field.clone(), rewrite.apply(batch.column(index)).map_err(|error| in_column(rewrite, 0, error))?))
    };
    let (fields, arrays): (Vec<_>, _) = columns.map(column).collect::<Result<_>>()?;
    Ok(batch_of(Arc::new(Schema::new(fields)), arrays, batch.num_rows())?)
}

/// The settings without which a file's plain lists of numbers would be read as tensors.
fn plain_lists(field: &FieldRef, path: &str, entries: &mut Vec<(String, Value)>) -> Result<()> {
    let dims = field.metadata().get(LIST_DIMS_KEY).and_then(|dims| serde_json::from_str::<Value>(dims).ok());
    if ColumnType::declared(field)?.is_some() {
        return Ok(());
    }
    if field.data_type().is_nested() && ColumnType::inferred(field)?.is_some() {
        entries.push((path.to_owned(), json!({ "non_tensor": true, "dims": dims })));
        return Ok(());
    }
    let is_struct = matches!(field.data_type(), DataType::Struct(_));
    let inner = |child: &FieldRef| {
        plain_lists(child, &if is_struct { format!("{path}.{}", child.name()) } else { path.to_owned() }, entries)
    };
    children(field.data_type()).iter().try_for_each(inner)
}

impl StoreWriter {
    /// `col_cfg` formats each chunk. Without `format`, it is that of the store, or of the path's extension, or Parquet.
    pub fn new(
        path: &Path,
        col_cfg: Option<String>,
        format: Option<&str>,
        append: bool,
        shard_bytes: Option<usize>,
    ) -> Result<Self> {
        if path.to_string_lossy().contains("://") {
            bail!("a writer needs a folder on disk; COPY can then put it in S3");
        }
        let new = || {
            let asked = format.map(Format::named).transpose()?;
            let format = asked.or(Format::of_file(&path.to_string_lossy())).unwrap_or(Format::Parquet);
            if !matches!(format.as_read(), Format::Parquet | Format::ArrowFile) {
                bail!("a writer's format is parquet, arrow or datasets, not {}", format.title());
            }
            col_cfg.as_deref().map(crate::store::col_cfg::ColCfg::load).transpose()?;
            let mut writer = Self {
                path: std::path::absolute(path)?,
                format,
                options: ReadOptions { col_cfg, ..ReadOptions::default() },
                may_append: append,
                shard_bytes: shard_bytes.unwrap_or(WriteOptions::new(format, std::iter::empty())?.shard_bytes),
                store: None,
                open: None,
                filled: (0, 0),
                saved_rows: 0,
            };
            if path.metadata().is_ok_and(|old| !old.is_dir()) {
                bail!("this is a file, and a writer makes a folder");
            }
            check_is_flat(path)?;
            if path.join(STATE_FILE).exists()
                || path.join("dataset_dict.json").exists()
                || Folder::unchecked(path, Mode::Create, "parquet")?.holds_data()?
            {
                writer.check_may_append()?;
                writer.saved_rows = writer.join()?;
            } else if path.join(COL_CFG_FILE).exists() {
                bail!(
                    "the folder has a {COL_CFG_FILE} and no rows; give the writer those settings, from a file elsewhere"
                );
            }
            let found = writer
                .store
                .as_ref()
                .map(|Existing { form, .. }| if form.home.is_datasets { Format::Datasets } else { form.format });
            match asked.zip(found) {
                Some((asked, found)) if asked != found => {
                    bail!("the store's format is {}, not {}", found.title(), asked.title())
                }
                _ => Ok(writer),
            }
        };
        new().map_err(|error: tensql_core::Error| error.context(path.display()))
    }

    fn check_may_append(&self) -> Result<()> {
        if self.may_append { Ok(()) } else { bail!("the folder already holds data; add to it with append=True") }
    }

    /// Learns the form of the store that is there, and gives its rows.
    fn join(&mut self) -> Result<usize> {
        let table = TensorTable::at(&self.path.to_string_lossy(), &ReadOptions::default())?;
        self.store = Some(Existing { form: table.form()?, schema: table.schema() });
        Ok(table.rows())
    }

    /// Those that the store had, and all that were written since.
    pub fn rows(&self) -> usize {
        self.saved_rows + self.filled.1
    }

    /// A chunk that is refused changes nothing.
    pub fn write(&mut self, schema: SchemaRef, batches: Vec<RecordBatch>) -> Result<()> {
        let chunk = TensorTable::of_batches("the chunk", schema, batches, &self.options);
        let added = chunk.and_then(|chunk| self.add(&chunk.schema(), chunk.batches().collect::<Result<_>>()?));
        added.map_err(|error| error.context(self.path.display()))?;
        if self.filled.0 >= self.shard_bytes { self.flush() } else { Ok(()) }
    }

    fn add(&mut self, schema: &SchemaRef, batches: Vec<RecordBatch>) -> Result<()> {
        if let Some(Open::First { schema: first, .. }) = &self.open
            && first != schema
        {
            unify::widened(first, schema)?;
            self.finish_shard()?;
        }
        let batches = match &self.store {
            None if self.open.is_none() => self.start_store(schema).map(|()| batches)?,
            None => batches,
            Some(_) => self.fitted(schema, &batches)?,
        };
        let Some(open) = &mut self.open else { return Ok(()) };
        let stored = |batch: &RecordBatch| match &*open {
            Open::First { columns, .. } => rewritten(batch, columns.iter().enumerate()),
            Open::Later(addition) => addition.stored(batch, 0),
        };
        let batches = batches.iter().map(stored).collect::<Result<Vec<_>>>()?;
        let (Open::First { writer, .. } | Open::Later(Addition { writer, .. })) = open;
        if let Err(error) = batches.iter().try_for_each(|batch| writer.write(batch)) {
            self.open = None;
            return Err(self.lost(error));
        }
        self.filled.0 += batches.iter().map(batch_bytes).sum::<usize>();
        self.filled.1 += batches.iter().map(RecordBatch::num_rows).sum::<usize>();
        Ok(())
    }

    fn start_store(&mut self, schema: &SchemaRef) -> Result<()> {
        let columns =
            schema.fields().iter().map(|field| export(field, self.format.compact())).collect::<Result<Vec<_>>>()?;
        let mut options = WriteOptions::new(self.format, std::iter::empty())?;
        options.shard_bytes = usize::MAX;
        let extension =
            Format::NAMES.into_iter().find(|(_, format)| *format == self.format).unwrap_or(Format::NAMES[0]).0;
        let folder = Folder::unchecked(&self.path, Mode::Create, extension)?;
        let canonical = Arc::new(Schema::new(Vec::from_iter(columns.iter().map(|column| column.field.clone()))));
        let target = Target { path: folder.path().to_owned(), format: self.format, schema: canonical, options };
        copy::check(&target)?;
        let mut entries = Vec::new();
        schema.fields().iter().try_for_each(|field| plain_lists(field, field.name(), &mut entries))?;
        if !entries.is_empty() && self.format != Format::Datasets {
            std::fs::write(folder.path().join(COL_CFG_FILE), col_cfg_text(&entries))?;
        }
        let writer = if self.format == Format::Datasets { target.open() } else { target.open_in(&folder, None) }?;
        self.open = Some(Open::First { schema: schema.clone(), columns, writer, folder });
        Ok(())
    }

    /// A chunk in the store's types, for a shard that is then open. A size that differs is left open from a new shard on.
    fn fitted(&mut self, schema: &SchemaRef, batches: &[RecordBatch]) -> Result<Vec<RecordBatch>> {
        let Some(Existing { form, schema: old }) = &self.store else { return Ok(batches.to_vec()) };
        let (form, wide) = (form.clone(), unify::widened(old, schema)?);
        let is_same = wide == *old;
        let columns = unify::columns_for(schema, &wide)?;
        let fit = |batch| rewritten(batch, columns.iter().map(|(index, rewrite)| (*index, rewrite)));
        let batches = batches.iter().map(fit).collect::<Result<_>>()?;
        if !is_same || self.open.is_none() {
            let next = form.start(&wide)?;
            self.finish_shard()?;
            (self.open, self.store) = (Some(Open::Later(next)), Some(Existing { form, schema: wide }));
        }
        Ok(batches)
    }

    /// Makes all that was written a part of the store.
    pub fn flush(&mut self) -> Result<()> {
        self.finish_shard().map_err(|error| error.context(self.path.display()))
    }

    fn finish_shard(&mut self) -> Result<()> {
        let finished = match self.open.take() {
            Some(Open::First { writer, folder, .. }) => writer.finish().and_then(|()| self.make_store(&folder)),
            Some(Open::Later(addition)) if self.filled.1 > 0 => addition.commit().map(drop),
            _ => Ok(()),
        };
        finished.map_err(|error| self.lost(error))?;
        self.saved_rows += std::mem::take(&mut self.filled).1;
        Ok(())
    }

    /// Where another writer has made the store meanwhile, our first shard is written again, in that store's form.
    fn make_store(&mut self, folder: &Folder) -> Result<()> {
        if folder.commit_as_first()? {
            return self.join().map(drop);
        }
        self.check_may_append()?;
        self.join()?;
        let ours = TensorTable::at(&folder.path().to_string_lossy(), &ReadOptions::default())?;
        let filled = std::mem::take(&mut self.filled);
        let added = ours.batches().try_for_each(|batch| self.add(&ours.schema(), vec![batch?]));
        self.filled = filled;
        match (added, self.open.take()) {
            (Ok(()), Some(Open::Later(addition))) => addition.commit().map(drop),
            (added, _) => added,
        }
    }

    fn lost(&mut self, error: tensql_core::Error) -> tensql_core::Error {
        match std::mem::take(&mut self.filled) {
            (_, 0) => error,
            (_, rows) => fault!("{error}; the last {rows} rows, of a shard that was not finished, are not saved"),
        }
    }
}
