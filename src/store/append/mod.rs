//! Adds rows to a store, a shard at a time, in the form that its files have.

mod insert;
mod stored_form;
mod writer;
mod zarr;

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use tensql_core::column::Rewrite;
use tensql_core::types::describe;
use tensql_core::{Result, bail};

use super::col_cfg::ColCfg;
use super::locate::Home;
use super::shard::Shard;
use super::unify::is_untyped;
use crate::files::Format;
use crate::files::batches::in_column;
use crate::files::write::{Folder, Keys, Mode, Target, WriteOptions, Writer};
pub(super) use insert::Insert;
pub(super) use stored_form::picked;
pub use writer::StoreWriter;
pub(super) use zarr::ZarrInsert;

/// How a store keeps its rows.
#[derive(Clone)]
pub(super) struct Form {
    home: Home,
    format: Format,
    extension: String,
    /// Of its files, before any formatting.
    stored: SchemaRef,
    col_cfg: Arc<ColCfg>,
}

/// A shard that is being written. If it is dropped, it leaves nothing behind.
pub(super) struct Addition {
    /// The number of each column in the table, and its way back to the stored form. Keys that no file holds come last.
    columns: Vec<(usize, Rewrite)>,
    schema: SchemaRef,
    keys: Option<Keys>,
    writer: Box<dyn Writer>,
    folder: Folder,
}

impl Form {
    pub fn of(home: Option<&Home>, shards: &[Arc<Shard>]) -> Result<Self> {
        let last = &shards[shards.len() - 1];
        let extension = last.name.rsplit_once('.').unwrap_or_default().1;
        let (home, format) = match (home, Format::named(extension)) {
            (Some(home), _) if home.is_datasets => (home, Format::ArrowStream),
            (Some(home), Ok(format @ (Format::Parquet | Format::ArrowFile | Format::ArrowStream))) => (home, format),
            _ => bail!(
                "rows can be added only to a datasets folder, a Zarr store, or all the Parquet or Arrow files directly in a folder or its partitions, on disk"
            ),
        };
        // A column that is all null tells nothing of its type.
        let typed = |field: &FieldRef| {
            let mut fields = shards
                .iter()
                .rev()
                .filter_map(|shard| Some(shard.reader.schema().fields().find(field.name())?.1.clone()));
            fields.find(|field| !is_untyped(field)).unwrap_or_else(|| field.clone())
        };
        let schema = last.reader.schema();
        let own = schema.fields().iter().enumerate().filter(|(column, _)| last.reader.constant(*column).is_none());
        let stored =
            Schema::new_with_metadata(Vec::from_iter(own.map(|(_, field)| typed(field))), schema.metadata().clone());
        Ok(Self {
            home: home.clone(),
            format,
            extension: extension.to_owned(),
            stored: stored.into(),
            col_cfg: last.col_cfg.clone(),
        })
    }

    /// Fails if rows of these columns, which are formatted, cannot be stored.
    fn plan(&self, table: &Schema) -> Result<Vec<(usize, Rewrite)>> {
        let column = |stored: &FieldRef| {
            let (name, index) = (stored.name(), table.index_of(stored.name())?);
            let rewrite = stored_form::plan(&table.fields()[index], stored, &[name], &self.col_cfg)
                .map_err(|error| error.context(format_args!("column '{name}'")))?;
            if self.home.is_datasets && rewrite.field != *stored {
                bail!(
                    "column '{name}' would become {}, but all shards of a datasets folder have one type; to leave a size open, give the first chunk as a list of arrays",
                    describe(table.field(index))
                );
            }
            Ok((index, rewrite))
        };
        let mut columns = self.stored.fields().iter().map(column).collect::<Result<Vec<_>>>()?;
        for (index, field) in
            table.fields().iter().enumerate().filter(|(_, field)| self.stored.index_of(field.name()).is_err())
        {
            if !self.home.keys.contains(field.name()) {
                bail!("no file holds the column '{}'; open the store without row_index and file_name", field.name());
            }
            columns.push((index, Rewrite::unchanged(field)));
        }
        Ok(columns)
    }

    pub fn start(&self, table: &Schema) -> Result<Addition> {
        let Home { path, is_datasets, keys, .. } = &self.home;
        let columns = self.plan(table)?;
        let fields: Vec<_> = columns.iter().map(|(_, rewrite)| rewrite.field.clone()).collect();
        let schema = Arc::new(Schema::new_with_metadata(fields, self.stored.metadata().clone()));
        let keys = (!keys.is_empty())
            .then(|| Keys::new(&schema, keys, |key| self.stored.index_of(key).is_ok()))
            .transpose()?;
        let target = Target {
            path: path.clone(),
            format: self.format,
            schema: schema.project(&Vec::from_iter(0..self.stored.fields().len()))?.into(),
            options: WriteOptions::new(self.format, std::iter::empty())?,
        };
        let folder = if *is_datasets {
            Folder::of_datasets(path)
        } else {
            Folder::unchecked(path, Mode::Append, &self.extension)
        }?;
        Ok(Addition { writer: target.open_in(&folder, keys.as_ref())?, columns, schema, keys, folder })
    }
}

impl Addition {
    /// Formatted rows as they are to be stored. `first_row` is for messages.
    fn stored(&self, batch: &RecordBatch, first_row: usize) -> Result<RecordBatch> {
        let column = |(index, rewrite): &(usize, Rewrite)| {
            rewrite.apply(batch.column(*index)).map_err(|error| in_column(rewrite, first_row, error))
        };
        let batch = RecordBatch::try_new(self.schema.clone(), self.columns.iter().map(column).collect::<Result<_>>()?)?;
        self.keys.iter().try_for_each(|keys| keys.check(&batch)).map(|()| batch)
    }

    /// Gives its files.
    fn commit(self) -> Result<Vec<PathBuf>> {
        self.writer.finish()?;
        self.folder.commit()
    }
}
