//! Columns side by side.

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Fields, SchemaRef};
use arrow::error::ArrowError;

use crate::{Result, bail, first_repeated};

/// A batch that has its `rows` even if it has no columns.
pub fn batch_of(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch, ArrowError> {
    RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))
}

/// In a file or a dict, a repeated name would hide a value.
pub fn check_distinct(fields: &Fields) -> Result<()> {
    match first_repeated(fields.iter().map(|field| field.name())) {
        Some(name) => bail!("two columns are called '{name}'; rename one with AS"),
        None => Ok(()),
    }
}
