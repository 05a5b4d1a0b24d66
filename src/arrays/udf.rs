//! Row closures as SQL functions.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{internal_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use ndarray::{Array, ArrayViewD, Dimension};
use tensql_core::types::{ColumnType, DType, TensorType, describe};

use super::{Element, TensorArray};
use crate::error::planning;

/// A function of one tensor, which `function` computes for each row that is not null. Its results must have the
/// type `output`; at rank 0 they are plain SQL values.
pub fn map_rows<T: Element, U: Element, D: Dimension>(
    name: &str,
    output: TensorType,
    function: impl Fn(ArrayViewD<T>) -> Array<U, D> + Send + Sync + 'static,
) -> ScalarUDF {
    RowFunction::udf(name, 1, output, move |row, _| function(row))
}

/// As [`map_rows`], for a function of a tensor and an integer, such as the `row_index` of `read_tensors`.
pub fn map_rows_with_indices<T: Element, U: Element, D: Dimension>(
    name: &str,
    output: TensorType,
    function: impl Fn(ArrayViewD<T>, i64) -> Array<U, D> + Send + Sync + 'static,
) -> ScalarUDF {
    RowFunction::udf(name, 2, output, function)
}

type Run = dyn Fn(&TensorArray, &Int64Array) -> Result<TensorArray> + Send + Sync;

struct RowFunction {
    name: String,
    signature: Signature,
    input: DType,
    output: DataType,
    run: Box<Run>,
}

impl RowFunction {
    fn udf<T: Element, U: Element, D: Dimension>(
        name: &str,
        arguments: usize,
        output: TensorType,
        function: impl Fn(ArrayViewD<T>, i64) -> Array<U, D> + Send + Sync + 'static,
    ) -> ScalarUDF {
        let storage = ColumnType::from(output.clone()).tagged();
        let run = move |tensors: &TensorArray, indices: &Int64Array| {
            let rows = indices
                .iter()
                .enumerate()
                .map(|(row, index)| Ok(tensors.row(row)?.zip(index)))
                .collect::<Result<Vec<_>>>()?;
            TensorArray::from_rows(&output, rows.into_iter().map(|row| row.map(|(row, index)| function(row, index))))
        };
        Self {
            name: name.to_owned(),
            signature: Signature::any(arguments, Volatility::Immutable),
            input: T::DTYPE,
            output: storage,
            run: Box::new(run),
        }
        .into()
    }
}

impl ScalarUDFImpl for RowFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} is typed from its arguments' fields", self.name)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let (tensor, index) = (&args.arg_fields[0], args.arg_fields.get(1));
        if ColumnType::inferred(tensor)
            .map_err(planning)?
            .is_none_or(|column| column.tensor.dtype().plain() != self.input)
        {
            return plan_err!("{} takes a tensor of {}, not {}", self.name, self.input, describe(tensor));
        }
        if let Some(index) = index.filter(|index| !index.data_type().is_integer()) {
            return plan_err!("{} takes an integer index, not {}", self.name, describe(index));
        }
        Ok(Arc::new(arrow::datatypes::Field::new(&self.name, self.output.clone(), true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let tensors = TensorArray::new(&call.arg_fields[0], &call.args[0].to_array(call.number_rows)?)?;
        let indices = match call.args.get(1) {
            Some(indices) => {
                indices.cast_to(&DataType::Int64, None)?.to_array(call.number_rows)?.as_primitive().clone()
            }
            None => Int64Array::from_value(0, call.number_rows),
        };
        let results = (self.run)(&tensors, &indices).and_then(|results| results.to_storage(&self.output));
        results.map(ColumnarValue::Array).map_err(|error| {
            datafusion::common::exec_datafusion_err!("{}: {}", self.name, crate::error_message(&error))
        })
    }
}

/// Closures cannot be compared, so a function equals only itself.
impl PartialEq for RowFunction {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for RowFunction {}

impl Hash for RowFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl std::fmt::Debug for RowFunction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}
