//! Record batches that are already in memory.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use tensql_core::Result;
use tensql_core::column::referenced_bytes;

use super::{Batches, Reader, Request, Unit};

pub struct Memory {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    units: Vec<Unit>,
}

impl Memory {
    pub fn new(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        let unit = |batch: &RecordBatch| Unit {
            rows: batch.num_rows(),
            bytes: batch.columns().iter().map(|column| referenced_bytes(column)).collect(),
            by_rows: true,
        };
        Self { schema, units: batches.iter().map(unit).collect(), batches }
    }
}

impl Reader for Memory {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn is_in_memory(&self) -> bool {
        true
    }

    fn units(&self) -> &[Unit] {
        &self.units
    }

    fn decode(&self, request: &Request) -> Result<Batches> {
        request.answer(
            self.batches[request.unit].project(&request.numbers())?.slice(request.rows.start, request.rows.len()),
        )
    }
}
