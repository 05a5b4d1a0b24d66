//! `INSERT INTO` a store.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::datasource::sink::DataSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use futures::TryStreamExt;
use tensql_core::Result;

use super::Form;
use crate::error::running;
use crate::files::Place;
use crate::files::hive::{self, KeyType};
use crate::files::read::Manner;
use crate::store::locate::Found;
use crate::store::table::Shards;
use crate::store::{opening, unify};

pub(in crate::store) struct Insert {
    name: String,
    schema: SchemaRef,
    form: Form,
    key_types: Vec<KeyType>,
    /// The table's, which is given the new ones.
    shards: Shards,
}

impl Insert {
    pub fn new(name: &str, schema: SchemaRef, form: Form, key_types: &[KeyType], shards: Shards) -> Result<Self> {
        form.plan(&schema)?;
        Ok(Self { name: name.to_owned(), schema, form, key_types: key_types.into(), shards })
    }

    fn adopt(&self, files: Vec<PathBuf>) -> Result<()> {
        let found = |path: PathBuf| {
            let place = Place::Local(path);
            let parts = place.parts();
            let folders = &parts[parts.len() - 1 - self.key_types.len()..parts.len() - 1];
            let keys = folders.iter().filter_map(|folder| hive::parse(folder)).collect();
            Found { place, file: None, col_cfg: self.form.col_cfg.clone(), keys }
        };
        let mut shards =
            opening::open(files.into_iter().map(found).collect(), &Manner::default(), &self.key_types, None)?;
        shards.iter_mut().try_for_each(|shard| unify::fit(shard, &self.schema))?;
        self.shards.extend(shards);
        Ok(())
    }
}

impl fmt::Debug for Insert {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.form.format.title())
    }
}

impl DisplayAs for Insert {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[async_trait]
impl DataSink for Insert {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(
        &self,
        mut batches: SendableRecordBatchStream,
        _: &Arc<TaskContext>,
    ) -> datafusion::error::Result<u64> {
        let failed = |error: tensql_core::Error| running(error.context(&self.name));
        let (mut addition, mut rows) = (self.form.start(&self.schema).map_err(failed)?, 0);
        while let Some(batch) = batches.try_next().await? {
            addition.stored(&batch, rows).and_then(|stored| addition.writer.write(&stored)).map_err(failed)?;
            rows += batch.num_rows();
        }
        if rows > 0 {
            let files = addition.commit().map_err(failed)?;
            self.adopt(files)
                .map_err(|error| failed(error.context("the rows were added, but the store must be opened again")))?;
        }
        Ok(rows as u64)
    }
}
