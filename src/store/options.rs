//! How a store is to be read.

use tensql_core::{Result, bail, suggestion};

const KEYS: [&str; 5] = ["col_cfg", "format", "split", "row_index", "rows"];

/// The options of [`TensorTable::open`](super::TensorTable::open).
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// Settings by column: YAML or JSON, or the path of a file of either. By default, the folder's `col_cfg.yaml`.
    pub col_cfg: Option<String>,
    /// `datasets`, `parquet`, `arrow`, `npy`, `npz`, `safetensors` or `jsonl`. By default, what the files are.
    pub format: Option<String>,
    /// The split to read, of a `datasets` folder that has several.
    pub split: Option<String>,
    /// The name of a column to add, which numbers the rows from 0.
    pub row_index: Option<String>,
    /// `whole` reads npy, npz or safetensors as one row of whole arrays. By default, `first`, their first axis is the rows.
    pub rows: Option<String>,
}

impl ReadOptions {
    pub(super) fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let option = match key.to_ascii_lowercase().as_str() {
            "col_cfg" => &mut self.col_cfg,
            "format" => &mut self.format,
            "split" => &mut self.split,
            "row_index" => &mut self.row_index,
            "rows" => &mut self.rows,
            _ => bail!("no option '{key}'; the options are {}{}", KEYS.join(", "), suggestion(key, KEYS)),
        };
        *option = Some(value.to_owned());
        Ok(())
    }
}
