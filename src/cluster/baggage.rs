//! The constants of a fragment, which travel beside its operators as Arrow IPC.
//!
//! That keeps their types whole, and lets a subquery's value, which the client finds first, go as a constant.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array};
use arrow::datatypes::{DataType, Schema};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{Literal, lit};
use datafusion::scalar::ScalarValue;
use tensql_core::column::batch_of;

use super::Expr;
use super::functions;

#[derive(Debug, Clone)]
enum Item {
    /// An expression that reads no row.
    Value(Expr),
    Type(DataType),
}

#[derive(Debug, Default)]
pub(super) struct Baggage(Mutex<Vec<Item>>);

impl Baggage {
    fn items(&self) -> MutexGuard<'_, Vec<Item>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn pack(&self, item: Item) -> usize {
        let mut items = self.items();
        items.push(item);
        items.len() - 1
    }

    pub fn pack_expr(&self, expr: &Expr) -> usize {
        self.pack(Item::Value(expr.clone()))
    }

    pub fn expr(&self, number: usize) -> Result<Expr> {
        match self.items().get(number) {
            Some(Item::Value(expr)) => Ok(expr.clone()),
            _ => Err(internal_datafusion_err!("the plan lacks its constant {number}")),
        }
    }

    /// A stream for each item: a value has one row, and a type has none.
    pub fn write(&self) -> Result<Vec<Bytes>> {
        let write = |item: &Item| {
            let batch = match item {
                Item::Type(data_type) => RecordBatch::try_from_iter([("", new_empty_array(data_type))])?,
                Item::Value(expr) => {
                    let field = expr.return_field(&Schema::empty())?.as_ref().clone().with_nullable(true);
                    RecordBatch::try_new(Arc::new(Schema::new(vec![field])), vec![evaluate(expr)?])?
                }
            };
            let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
            writer.write(&batch)?;
            Ok(writer.into_inner()?.into())
        };
        self.items().iter().map(write).collect()
    }

    pub fn read(streams: &[Bytes]) -> Result<Self> {
        let read = |stream: &Bytes| {
            let batch = StreamReader::try_new(&stream[..], None)?.next();
            let batch = batch.ok_or_else(|| internal_datafusion_err!("a constant is cut short"))??;
            let (field, array) = (batch.schema_ref().field(0), batch.column(0));
            if array.is_empty() {
                return Ok(Item::Type(field.data_type().clone()));
            }
            let metadata = Some(field.metadata()).filter(|metadata| !metadata.is_empty()).map(Into::into);
            Ok(Item::Value(Arc::new(Literal::new_with_metadata(ScalarValue::try_from_array(array, 0)?, metadata))))
        };
        Ok(Self(Mutex::new(streams.iter().map(read).collect::<Result<_>>()?)))
    }
}

fn evaluate(expr: &Expr) -> Result<ArrayRef> {
    expr.evaluate(&batch_of(Arc::new(Schema::empty()), Vec::new(), 1)?)?.into_array(1)
}

impl functions::Baggage for Baggage {
    fn pack_value(&self, value: &ScalarValue) -> usize {
        self.pack(Item::Value(lit(value.clone())))
    }

    fn pack_type(&self, data_type: &DataType) -> usize {
        self.pack(Item::Type(data_type.clone()))
    }

    fn value(&self, number: usize) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&evaluate(&self.expr(number)?)?, 0)
    }

    fn data_type(&self, number: usize) -> Result<DataType> {
        match self.items().get(number) {
            Some(Item::Type(data_type)) => Ok(data_type.clone()),
            _ => Err(internal_datafusion_err!("the plan lacks its type {number}")),
        }
    }
}
