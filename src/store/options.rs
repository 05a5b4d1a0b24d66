//! How a store is to be read.

use tensql_core::{Result, bail, fault, suggestion};

use crate::files::Format;
use crate::files::read::{Dialect, Manner, Rows};

const KEYS: [&str; 14] = [
    "col_cfg",
    "format",
    "split",
    "config",
    "row_index",
    "file_name",
    "rows",
    "along",
    "group",
    "decode",
    "delimiter",
    "header",
    "decimal",
    "date_format",
];

/// The options of [`TensorTable::open`](super::TensorTable::open).
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// Settings by column: YAML or JSON, or the path of a file of either. By default, the folder's `col_cfg.yaml`.
    pub col_cfg: Option<String>,
    /// `datasets`, `parquet`, `arrow`, `npy`, `npz`, `safetensors`, `zarr`, `netcdf`, `hdf5`, `jsonl` or `csv`. By default, what the files are.
    pub format: Option<String>,
    /// The split to read, of a store that has several.
    pub split: Option<String>,
    /// The configuration to read, of a Hub repository that has several.
    pub config: Option<String>,
    /// The name of a column to add, which numbers the rows from 0.
    pub row_index: Option<String>,
    /// The name of a column to add, which holds each row's file.
    pub file_name: Option<String>,
    /// `whole` reads arrays and grids as one row of whole arrays. By default, `first`, they are split into rows.
    pub rows: Option<String>,
    /// The dimension that a grid's rows run along. By default the unlimited one, else that of times, else the first.
    pub along: Option<String>,
    /// The group of Zarr, NetCDF or HDF5 to read. By default the root.
    pub group: Option<String>,
    /// `false` gives a grid's values as they are stored, without scales, missing values and times.
    pub decode: Option<String>,
    /// The character between a CSV file's cells. By default, the one of `,`, `;`, `|` and tab that splits its lines alike.
    pub delimiter: Option<String>,
    /// `true` or `false`: whether a CSV file names its columns.
    pub header: Option<String>,
    /// `.` or `,`: a CSV file's decimal mark.
    pub decimal: Option<String>,
    /// How a CSV file spells its dates, such as `%d/%m/%Y`.
    pub date_format: Option<String>,
}

impl ReadOptions {
    #[doc(hidden)]
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let option = match key.to_ascii_lowercase().as_str() {
            "col_cfg" => &mut self.col_cfg,
            "format" => &mut self.format,
            "split" => &mut self.split,
            "row_index" => &mut self.row_index,
            "rows" => &mut self.rows,
            "along" => &mut self.along,
            "group" => &mut self.group,
            "decode" => &mut self.decode,
            "config" => &mut self.config,
            "file_name" => &mut self.file_name,
            "delimiter" => &mut self.delimiter,
            "header" => &mut self.header,
            "decimal" => &mut self.decimal,
            "date_format" => &mut self.date_format,
            _ => bail!("no option '{key}'; the options are {}{}", KEYS.join(", "), suggestion(key, KEYS)),
        };
        *option = Some(value.to_owned());
        Ok(())
    }

    /// Whether any is set that rows in memory have no use for.
    pub(super) fn are_for_files(&self) -> bool {
        let Self {
            format,
            split,
            config,
            file_name,
            rows,
            along,
            group,
            decode,
            delimiter,
            header,
            decimal,
            date_format,
            ..
        } = self;
        [format, split, config, file_name, rows, along, group, decode, delimiter, header, decimal, date_format]
            .iter()
            .any(|option| option.is_some())
    }

    pub(super) fn manner(&self) -> Result<Manner> {
        let lower = |option: &Option<String>| option.as_deref().map(str::to_ascii_lowercase);
        let rows = match lower(&self.rows).as_deref() {
            None | Some("first") => Rows::First,
            Some("whole") => Rows::Whole,
            Some(other) => bail!("the option 'rows' is 'first' or 'whole', not '{other}'"),
        };
        let delimiter = match self.delimiter.as_deref().map(str::as_bytes) {
            None => None,
            Some(br"\t" | b"tab") => Some(b'\t'),
            Some(&[byte]) if !b"\"\r\n".contains(&byte) => Some(byte),
            Some(_) => bail!("the option 'delimiter' is one ASCII character, or 'tab'"),
        };
        let flag = |option: &Option<String>, name: &str| match lower(option).as_deref() {
            None => Ok(None),
            Some(word @ ("true" | "false")) => Ok(Some(word == "true")),
            Some(other) => Err(fault!("the option '{name}' is 'true' or 'false', not '{other}'")),
        };
        let (header, is_undecoded) = (flag(&self.header, "header")?, flag(&self.decode, "decode")? == Some(false));
        let decimal = match self.decimal.as_deref() {
            None => None,
            Some(mark @ ("." | ",")) => mark.chars().next(),
            Some(other) => bail!("the option 'decimal' is '.' or ',', not '{other}'"),
        };
        let dialect = Dialect { delimiter, header, decimal, date_format: self.date_format.clone() };
        Ok(Manner {
            format: self.format.as_deref().map(Format::named).transpose()?,
            rows,
            dialect,
            along: self.along.clone(),
            group: self.group.clone(),
            is_undecoded,
        })
    }
}
