//! Deals rows out to a folder for each value of their keys.
//!
//! Rows wait in memory, and each file is written in one go, so any number of partitions takes one open file.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::row::{RowConverter, SortField};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use tensql_core::types::describe;
use tensql_core::{Result, bail};

use super::{Target, Writer};
use crate::files::batches::batch_bytes;
use crate::files::hive;

/// Past this, the largest partitions are written until half of it is left.
const MOST_WAITING_BYTES: usize = 256 << 20;

/// What a batch takes for each column beside its values.
const COLUMN_BYTES: usize = 256;

/// Which columns name the folders, and which the files hold.
#[derive(Debug, Clone)]
pub struct Keys {
    pub keys: Vec<usize>,
    pub kept: Vec<usize>,
    /// The names of the keys that are text.
    texts: Vec<String>,
}

impl Keys {
    /// The files hold all other columns, and those keys that `is_kept`.
    pub fn new(schema: &Schema, names: &[String], is_kept: impl Fn(&str) -> bool) -> Result<Self> {
        let keys = names.iter().map(|name| Ok(schema.index_of(name)?)).collect::<Result<Vec<_>>>()?;
        if let Some(key) = keys.iter().map(|&key| schema.field(key)).find(|key| key.data_type().is_nested()) {
            bail!("column '{}' cannot name partitions, because it is {}", key.name(), describe(key));
        }
        let kept = (0..schema.fields().len()).filter(|&at| !keys.contains(&at) || is_kept(schema.field(at).name()));
        let is_text = |key: &&Field| match key.data_type() {
            DataType::Dictionary(_, values) => values.is_string(),
            kind => kind.is_string(),
        };
        let texts = keys.iter().map(|&key| schema.field(key)).filter(is_text).map(|key| key.name().clone()).collect();
        Ok(Self { kept: kept.collect(), keys, texts })
    }

    pub fn check(&self, batch: &RecordBatch) -> Result<()> {
        match self.keys.iter().find(|&&key| batch.column(key).logical_null_count() > 0) {
            Some(&key) => bail!(
                "column '{}' of PARTITIONED BY has a null; give it a value with coalesce",
                batch.schema_ref().field(key).name()
            ),
            None => Ok(()),
        }
    }
}

#[derive(Default)]
struct Waiting {
    batches: Vec<RecordBatch>,
    bytes: usize,
}

pub(super) struct Partitions {
    /// Its path is the folder, and its schema that of the files.
    target: Target,
    extension: String,
    keys: Keys,
    waiting: HashMap<PathBuf, Waiting>,
    bytes: usize,
    files: usize,
}

impl Partitions {
    pub fn new(mut target: Target, extension: String, keys: Keys) -> Self {
        let metadata = &mut Arc::make_mut(&mut target.schema).metadata;
        metadata.remove(hive::TEXT_KEYS);
        if !keys.texts.is_empty() {
            metadata.insert(hive::TEXT_KEYS.to_owned(), serde_json::json!(keys.texts).to_string());
        }
        Self { target, extension, keys, waiting: HashMap::new(), bytes: 0, files: 0 }
    }

    fn folder(&self, batch: &RecordBatch, row: usize) -> Result<PathBuf> {
        let folder = |&key: &usize| {
            let value =
                ArrayFormatter::try_new(batch.column(key), &FormatOptions::new())?.value(row).try_to_string()?;
            Ok(hive::folder(batch.schema_ref().field(key).name(), &value))
        };
        self.keys.keys.iter().map(folder).collect()
    }

    fn write_down_to(&mut self, bytes: usize) -> Result<()> {
        let mut folders: Vec<_> = self.waiting.iter().map(|(folder, rows)| (rows.bytes, folder.clone())).collect();
        folders.sort_unstable();
        while let Some((_, folder)) = folders.pop().filter(|_| self.bytes > bytes) {
            let rows = self.waiting.remove(&folder).unwrap_or_default();
            let path = self.target.path.join(folder).join(format!("{}.{}", self.files, self.extension));
            let mut writer = Target { path, ..self.target.clone() }.open()?;
            rows.batches.iter().try_for_each(|batch| writer.write(batch))?;
            writer.finish()?;
            (self.bytes, self.files) = (self.bytes - rows.bytes, self.files + 1);
        }
        Ok(())
    }
}

impl Writer for Partitions {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let keys: Vec<_> = self.keys.keys.iter().map(|&key| Arc::clone(batch.column(key))).collect();
        self.keys.check(batch)?;
        let converter = RowConverter::new(keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
        let (values, mut groups) = (converter.convert_columns(&keys)?, HashMap::<_, Vec<u64>>::new());
        values.iter().zip(0..).for_each(|(value, row)| groups.entry(value).or_default().push(row));
        let kept = batch.project(&self.keys.kept)?;
        for rows in groups.into_values() {
            let folder = self.folder(batch, rows[0] as usize)?;
            let part = take_record_batch(&kept, &UInt64Array::from(rows))?;
            let (bytes, waiting) =
                (batch_bytes(&part) + COLUMN_BYTES * part.num_columns(), self.waiting.entry(folder).or_default());
            waiting.batches.push(part);
            waiting.bytes += bytes;
            self.bytes += bytes;
        }
        if self.bytes > MOST_WAITING_BYTES { self.write_down_to(MOST_WAITING_BYTES / 2) } else { Ok(()) }
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.write_down_to(0)
    }
}
