//! Casts the types that Parquet or an IPC file would not give back.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, IntervalUnit, Schema, SchemaRef, TimeUnit};
use tensql_core::column::Rewrite;
use tensql_core::{Result, bail};

use super::Target;
use crate::files::Format;

pub(super) struct Retyped {
    pub schema: SchemaRef,
    columns: Vec<Rewrite>,
}

impl Retyped {
    pub fn new(target: &Target) -> Result<Self> {
        let column = |field: &FieldRef| {
            let (format, name) = (target.format.title(), field.name());
            plan(field, target.format)
                .map_err(|error| error.context(format_args!("{format} cannot hold column '{name}'")))
        };
        let columns = target.schema.fields().iter().map(column).collect::<Result<Vec<_>>>()?;
        let fields: Fields = columns.iter().map(|column| column.field.clone()).collect();
        Ok(Self { schema: Arc::new(Schema::new_with_metadata(fields, target.schema.metadata().clone())), columns })
    }

    pub fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.columns.iter().zip(batch.columns()).map(|(rewrite, column)| {
            rewrite.apply(column).map_err(|error| error.context(format_args!("column '{}'", rewrite.field.name())))
        });
        Ok(RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_>>()?)?)
    }
}

fn plan(field: &FieldRef, format: Format) -> Result<Rewrite> {
    Rewrite::plan(field, &mut |field, _| {
        let to = match (format, field.data_type()) {
            (Format::Parquet, kind) => for_parquet(kind)?,
            // A file has one dictionary for a column, and each batch of a query may have its own.
            (Format::ArrowFile, DataType::Dictionary(_, values)) => Some(values.as_ref().clone()),
            _ => None,
        };
        Ok(to.map(|to| Rewrite::cast(Field::new(field.name(), to, field.is_nullable()))))
    })
}

/// Parquet has no seconds and no dates in milliseconds, so other readers would find bare integers.
fn for_parquet(kind: &DataType) -> Result<Option<DataType>> {
    Ok(match kind {
        DataType::Timestamp(TimeUnit::Second, zone) => Some(DataType::Timestamp(TimeUnit::Millisecond, zone.clone())),
        DataType::Time32(TimeUnit::Second) => Some(DataType::Time32(TimeUnit::Millisecond)),
        DataType::Date64 => Some(DataType::Date32),
        // The writer would store such a dictionary in a form that only it can read.
        DataType::Dictionary(_, values) if matches!(**values, DataType::FixedSizeBinary(_)) => Some((**values).clone()),
        DataType::Dictionary(_, values) => for_parquet(values)?,
        DataType::Union(..) | DataType::Interval(IntervalUnit::MonthDayNano) => {
            bail!("it has no type for {kind}; write Arrow")
        }
        _ => None,
    })
}
