//! The folder that `datasets` saves: IPC streams, and the JSON that lists them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::ipc::writer::StreamWriter;
use serde_json::{Map, Value, json};
use tensql_core::{Result, bail, fault};

use super::staging::{Out, Stage, buffered, flushed, sync_entries, take_turn};
use super::tables::SLICE_BYTES;
use super::{Layout, Target, Writer, slices};

pub const COL_CFG_FILE: &str = "col_cfg.yaml";
pub const STATE_FILE: &str = "state.json";
pub const INFO_FILE: &str = "dataset_info.json";

/// The key of a schema's metadata under which `datasets` keeps its features.
pub const FEATURES_KEY: &str = "huggingface";

/// What `datasets` knows of a store beyond its Arrow types.
#[derive(Debug, Clone, Default)]
pub struct Description {
    /// By column, such as a `ClassLabel` with its names.
    pub features: Map<String, Value>,
    /// The text under each of [`Self::CREDITS`].
    pub credits: [String; 4],
    pub split: Option<String>,
}

impl Description {
    pub const CREDITS: [&str; 4] = ["license", "citation", "description", "homepage"];
}

pub(super) struct Datasets {
    description: Description,
    /// The layout's, with the features.
    schema: Schema,
    layout: Layout,
    shard: StreamWriter<Out>,
    shards: usize,
    shard_bytes: usize,
    filled: usize,
    rows: usize,
    target: PathBuf,
    staged: Stage,
}

/// What a folder holds beside the store that is to be replaced.
fn other_files(folder: &Path) -> Result<Vec<fs::DirEntry>> {
    if !folder.exists() {
        return Ok(Vec::new());
    }
    if !folder.is_dir() {
        bail!("this is a file, which a datasets folder cannot replace");
    }
    let entries = folder.read_dir()?.collect::<Result<Vec<_>, _>>()?;
    if !entries.is_empty() && !folder.join(STATE_FILE).is_file() {
        bail!("the folder is neither empty nor a datasets folder, so it is not replaced");
    }
    if let Some(inner) = entries.iter().find(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        bail!("the folder has the subfolder '{}', so it is not replaced", inner.file_name().display());
    }
    let is_store = |name: &str| {
        let is_shard = name.ends_with(".arrow")
            && (name.starts_with("data-") && name.contains("-of-") || name.starts_with("cache-"));
        is_shard || [STATE_FILE, INFO_FILE, COL_CFG_FILE].contains(&name)
    };
    Ok(entries.into_iter().filter(|entry| !is_store(&entry.file_name().to_string_lossy())).collect())
}

/// Until the number of shards is known, each is called by its own.
fn start_shard(staged: &Stage, number: usize, schema: &Schema) -> Result<StreamWriter<Out>> {
    Ok(StreamWriter::try_new(buffered(File::create_new(staged.path().join(number.to_string()))?), schema)?)
}

/// It names the caches of `map`, and so must differ between stores, and change with the rows.
fn fingerprint() -> String {
    format!("{:016x}", fastrand::u64(..))
}

/// Moves a finished shard into a store, and then lists it. Until then no reader takes it.
pub(super) fn add_shard(shard: &Path, folder: &Path) -> Result<PathBuf> {
    let (list, new_list) = (folder.join(STATE_FILE), shard.with_file_name(STATE_FILE));
    let mut state: Value = crate::files::File::local(&list)?.json(usize::MAX)?;
    let files = state.get_mut("_data_files").and_then(Value::as_array_mut);
    let files = files.ok_or_else(|| fault!("{STATE_FILE} lists no shards"))?;
    let name = |count: usize| format!("data-{:05}-of-{count:05}.arrow", files.len());
    let is_listed = |name: &String| files.iter().any(|file| file["filename"] == **name);
    let name = (files.len() + 1..).map(name).find(|name| !is_listed(name)).unwrap_or_default();
    files.push(json!({ "filename": name }));
    state["_fingerprint"] = fingerprint().into();
    fs::write(&new_list, format!("{state:#}"))?;
    fs::set_permissions(&new_list, list.metadata()?.permissions())?;
    File::open(&new_list)?.sync_all()?;
    fs::rename(shard, folder.join(&name))?;
    sync_entries(folder)?;
    fs::rename(new_list, list)?;
    sync_entries(folder).map(|()| folder.join(name))
}

impl Datasets {
    pub fn new(target: &Target) -> Result<Self> {
        other_files(&target.path)?;
        let (layout, staged) = (Layout::new(&target.schema)?, Stage::for_folder(&target.path, None)?);
        let (description, mut schema) = (target.options.description.clone(), layout.schema.as_ref().clone());
        if !description.features.is_empty() {
            // `datasets` takes each of these whose type is its column's, and finds the other features itself.
            schema
                .metadata
                .insert(FEATURES_KEY.into(), json!({ "info": { "features": description.features } }).to_string());
        }
        let (shard, shard_bytes) = (start_shard(&staged, 0, &schema)?, target.options.shard_bytes);
        let target = target.path.clone();
        Ok(Self { description, schema, layout, shard, shards: 1, shard_bytes, filled: 0, rows: 0, target, staged })
    }
}

impl Writer for Datasets {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        for (slice, bytes) in slices(batch, (2 * SLICE_BYTES).min(self.shard_bytes / 8)) {
            if self.filled > 0 && self.filled + bytes > self.shard_bytes {
                let next = start_shard(&self.staged, self.shards, &self.schema)?;
                flushed(std::mem::replace(&mut self.shard, next).into_inner()?)?;
                (self.shards, self.filled) = (self.shards + 1, 0);
            }
            self.shard.write(&self.layout.apply(&slice, self.rows)?)?;
            (self.filled, self.rows) = (self.filled + bytes, self.rows + slice.num_rows());
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        flushed(self.shard.into_inner()?)?;
        let (folder, mut files) = (self.staged.path(), Vec::new());
        for number in 0..self.shards {
            let name = format!("data-{number:05}-of-{:05}.arrow", self.shards);
            fs::rename(folder.join(number.to_string()), folder.join(&name))?;
            files.push(json!({ "filename": name }));
        }
        let _turn = take_turn(&self.staged.target);
        other_files(&self.target)?
            .iter()
            .try_for_each(|file| fs::hard_link(file.path(), folder.join(file.file_name())))?;
        fs::write(folder.join(COL_CFG_FILE), &self.layout.col_cfg)?;
        // Without features, `datasets` takes them from the shards' schema.
        let credits = Description::CREDITS.into_iter().zip(self.description.credits);
        fs::write(folder.join(INFO_FILE), Value::from_iter(credits).to_string())?;
        let state = json!({
            "_data_files": files,
            "_fingerprint": fingerprint(),
            "_format_columns": null,
            "_format_kwargs": {},
            "_format_type": null,
            "_output_all_columns": false,
            "_split": self.description.split,
        });
        fs::write(folder.join(STATE_FILE), format!("{state:#}"))?;
        self.staged.commit()
    }
}
