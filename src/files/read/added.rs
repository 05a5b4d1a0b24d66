//! Columns that a file does not hold, with one value for all its rows: a partition's keys, or the file's name.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use tensql_core::Result;
use tensql_core::column::{batch_of, cast_exactly};
use tensql_core::types::Region;

use super::{Batches, Pace, Reader, Request, Unit, Wanted};
use crate::files::hive::KeyType;

#[derive(Clone, Serialize, Deserialize)]
pub struct Added {
    pub name: String,
    pub kind: KeyType,
    pub value: Option<String>,
}

/// A file with such columns after its own.
pub struct WithAdded {
    file: Arc<dyn Reader>,
    own: usize,
    /// Each has one row.
    values: Vec<ArrayRef>,
    schema: SchemaRef,
    units: Vec<Unit>,
}

impl WithAdded {
    /// A key that the file holds as a column is read from there.
    pub fn around(file: Arc<dyn Reader>, added: &[Added]) -> Result<Arc<dyn Reader>> {
        let stored = file.schema();
        let added: Vec<_> = added.iter().filter(|added| stored.fields().find(&added.name).is_none()).collect();
        if added.is_empty() {
            return Ok(file);
        }
        let value = |added: &&Added| {
            let text = Arc::new(StringArray::from(vec![added.value.as_deref()])) as ArrayRef;
            cast_exactly(&text, &added.kind.to_arrow())
        };
        let fields = added.iter().map(|added| Arc::new(Field::new(&added.name, added.kind.to_arrow(), true)));
        let fields: Vec<_> = stored.fields().iter().cloned().chain(fields).collect();
        let unit = |unit: &Unit| {
            let width = |added: &&Added| size_of::<i64>() + added.value.as_ref().map_or(0, String::len);
            let bytes = added.iter().map(|added| unit.rows.saturating_mul(width(added)));
            Unit { bytes: unit.bytes.iter().copied().chain(bytes).collect(), ..*unit }
        };
        Ok(Arc::new(Self {
            own: stored.fields().len(),
            values: added.iter().map(value).collect::<Result<_>>()?,
            schema: Arc::new(Schema::new_with_metadata(fields, stored.metadata().clone())),
            units: file.units().iter().map(unit).collect(),
            file,
        }))
    }
}

impl Reader for WithAdded {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn units(&self) -> &[Unit] {
        &self.units
    }

    fn decode(&self, request: &Request) -> Result<Batches> {
        let (own, added) = request.columns.split_at(request.columns.partition_point(|wanted| wanted.column < self.own));
        let added: Vec<(FieldRef, ArrayRef)> =
            added.iter().map(|wanted| (wanted.field.clone(), self.values[wanted.column - self.own].clone())).collect();
        let extended = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let (mut fields, mut columns) = (batch.schema_ref().fields().to_vec(), batch.columns().to_vec());
            for (field, value) in &added {
                fields.push(field.clone());
                columns.push(take(value, &UInt32Array::from_value(0, batch.num_rows()), None)?);
            }
            Ok(batch_of(Arc::new(Schema::new(fields)), columns, batch.num_rows())?)
        };
        Ok(Box::new(self.file.decode(&Request { columns: own.to_vec(), ..request.clone() })?.map(extended)))
    }

    fn bytes(&self, unit: usize, wanted: &Wanted) -> usize {
        if wanted.column < self.own { self.file.bytes(unit, wanted) } else { self.units[unit].bytes[wanted.column] }
    }

    fn takes_region(&self, column: usize, region: &Region) -> bool {
        column < self.own && self.file.takes_region(column, region)
    }

    fn pace(&self, columns: &[&Wanted]) -> Pace {
        self.file.pace(&Vec::from_iter(columns.iter().copied().filter(|wanted| wanted.column < self.own)))
    }

    fn picks_rows(&self) -> bool {
        self.file.picks_rows()
    }

    fn known(&self, column: usize) -> Option<ArrayRef> {
        (column < self.own).then(|| self.file.known(column)).flatten()
    }

    fn constant(&self, column: usize) -> Option<ArrayRef> {
        self.values.get(column.checked_sub(self.own)?).cloned()
    }

    fn guesses_types(&self) -> bool {
        self.file.guesses_types()
    }
}
