//! Functions that change the form of a tensor while one of DataFusion's operators has it, and change it back.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt64Array};
use arrow::datatypes::{DataType, Field, FieldRef, UInt64Type};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::scalar::ScalarValue;
use tensql_core::column::{Stored, from_keys, to_keys};
use tensql_core::fault;
use tensql_core::types::ColumnType;

use super::shelf::Shelf;
use crate::error::running;

/// Holds the tag of the tensors that a field of bytes stands for.
const KEY_TAG: &str = "tensql.key";

static SIGNATURE: std::sync::LazyLock<Signature> =
    std::sync::LazyLock::new(|| Signature::any(1, Volatility::Immutable));

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Packing {
    /// Rows to their numbers on a shelf.
    Stow(Arc<Shelf>),
    Fetch(Arc<Shelf>),
    /// For an argument of one of our functions: a row that the whole batch has is one constant, and is not copied.
    Share(Arc<Shelf>),
    /// The same elements in this kind of list.
    Relist(DataType),
    /// Tensors of this tagged type to bytes, and back.
    ToKeys(DataType),
    FromKeys(DataType),
}

impl Packing {
    pub fn of(udf: &ScalarUDF) -> Option<&Self> {
        udf.inner().downcast_ref()
    }

    pub fn call(self, operand: Expr) -> Expr {
        ScalarUDF::from(self).call(vec![operand])
    }

    /// The field of the rows that it takes from a shelf.
    pub fn fetched(&self) -> Option<&FieldRef> {
        if let Self::Fetch(shelf) | Self::Share(shelf) = self { Some(&shelf.field) } else { None }
    }

    fn apply(&self, array: &ArrayRef) -> tensql_core::Result<ArrayRef> {
        let column = |kind| ColumnType::from_tag(kind)?.ok_or_else(|| fault!("{kind} is not a tensor"));
        match self {
            Self::Stow(shelf) => stow(shelf, array),
            Self::Fetch(shelf) | Self::Share(shelf) => shelf.fetch(array),
            Self::Relist(kind) => column(kind).and_then(|column| Stored::read(array, &column)?.to_array(&column, kind)),
            Self::ToKeys(kind) => to_keys(array, &column(kind)?),
            Self::FromKeys(kind) => from_keys(array, &column(kind)?),
        }
    }
}

/// A null row has a null number, so that `IGNORE NULLS` sees it.
pub(super) fn stow(shelf: &Shelf, array: &ArrayRef) -> tensql_core::Result<ArrayRef> {
    Ok(Arc::new(UInt64Array::new(shelf.stow(array)?.collect(), array.logical_nulls())))
}

/// The type of the tensors that a field holds as keys.
pub(crate) fn keyed_type(field: &Field) -> Option<ColumnType> {
    let tag = field.metadata().get(KEY_TAG).filter(|_| *field.data_type() == DataType::LargeBinary)?;
    Some(ColumnType::parse_tag(tag).ok()?.0)
}

fn is_one_row(numbers: &ArrayRef) -> bool {
    let all = numbers.as_primitive::<UInt64Type>().values();
    numbers.null_count() == 0 && all.first().is_some_and(|first| all.iter().all(|number| number == first))
}

impl ScalarUDFImpl for Packing {
    fn name(&self) -> &str {
        match self {
            Self::Stow(_) => "tensql_stow",
            Self::Fetch(_) | Self::Share(_) => "tensql_fetch",
            Self::Relist(_) => "tensql_relist",
            Self::ToKeys(_) => "tensql_to_keys",
            Self::FromKeys(_) => "tensql_from_keys",
        }
    }

    fn signature(&self) -> &Signature {
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} is typed from its argument's field", self.name())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let (operand, plain) = (&args.arg_fields[0], |kind| Field::new("", kind, true));
        let field = match self {
            Self::Stow(_) => plain(DataType::UInt64),
            Self::Fetch(shelf) | Self::Share(shelf) => shelf.field.as_ref().clone(),
            Self::Relist(kind) => operand.as_ref().clone().with_data_type(kind.clone()),
            Self::FromKeys(kind) => plain(kind.clone()),
            Self::ToKeys(kind) => {
                let tag = ColumnType::from_tag(kind).map_err(running)?.map(|column| (KEY_TAG.to_owned(), column.tag()));
                plain(DataType::LargeBinary).with_metadata(HashMap::from_iter(tag))
            }
        };
        Ok(Arc::new(field.with_name(self.name()).with_nullable(operand.is_nullable())))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let one = match &call.args[0] {
            ColumnarValue::Scalar(value) => value.to_array()?,
            ColumnarValue::Array(numbers) if matches!(self, Self::Share(_)) && is_one_row(numbers) => {
                numbers.slice(0, 1)
            }
            ColumnarValue::Array(array) => return self.apply(array).map(ColumnarValue::Array).map_err(running),
        };
        ScalarValue::try_from_array(&self.apply(&one).map_err(running)?, 0).map(ColumnarValue::Scalar)
    }
}
