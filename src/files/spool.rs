//! Keeps batches on disk, in a temporary file that has no name.

use std::io::{BufWriter, IntoInnerError};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::ipc::writer::StreamWriter;
use tensql_core::Result;

use super::read::{Manner, Request, Wanted, open};
use super::{File, Place};

pub struct Spool(StreamWriter<BufWriter<std::fs::File>>);

impl Spool {
    pub fn new(schema: &Schema) -> Result<Self> {
        Self::in_file(tempfile::tempfile()?, schema)
    }

    /// The file has no name, and is empty.
    pub fn in_file(file: std::fs::File, schema: &Schema) -> Result<Self> {
        Ok(Self(StreamWriter::try_new_buffered(file, schema)?))
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        Ok(self.0.write(batch)?)
    }

    /// The batches again, read in place.
    pub fn finish(self) -> Result<Vec<RecordBatch>> {
        Self::read(self.close()?)
    }

    pub fn close(self) -> Result<std::fs::File> {
        Ok(self.0.into_inner()?.into_inner().map_err(IntoInnerError::into_error)?)
    }

    /// Those of a file that has been finished.
    pub fn read(file: std::fs::File) -> Result<Vec<RecordBatch>> {
        let reader = open(&Place::Local("".into()), File::map_temporary(file)?, &Manner::default())?;
        let (columns, mut batches) = (Wanted::all(&reader.schema()), Vec::new());
        for (unit, about) in reader.units().iter().enumerate() {
            let request = Request::whole(unit, about.rows, columns.clone());
            batches.push(if about.rows == 0 {
                RecordBatch::new_empty(reader.schema())
            } else {
                request.read_at_once(&reader)?
            });
        }
        Ok(batches)
    }
}
