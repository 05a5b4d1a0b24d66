//! Constants that DataFusion never sees as literals.
//!
//! It prints a literal each time that it types an expression around it, which for a matrix takes a second. So a large
//! one is a function of a variable, and what depends on a variable it does not fold.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::create_physical_expr;
use datafusion::scalar::ScalarValue;
use datafusion::variable::{VarProvider, VarType};
use tensql_core::column::batch_of;

pub(crate) const VARIABLE: &str = "@@constant";

/// Provides the variable, whose value means nothing. A context needs it to run opaque constants.
#[derive(Debug)]
pub(crate) struct OpaqueVariable;

impl VarProvider for OpaqueVariable {
    fn get_value(&self, _: Vec<String>) -> Result<ScalarValue> {
        Ok(ScalarValue::Null)
    }

    fn get_type(&self, names: &[String]) -> Option<DataType> {
        (names == [VARIABLE]).then_some(DataType::Null)
    }
}

/// A function that gives `value`. Called with no argument it is folded, and with [`VARIABLE`] it is opaque.
pub(crate) fn constant_function(name: String, value: ScalarValue) -> ScalarUDF {
    ConstantFunction { name, value, signature: Signature::user_defined(Volatility::Immutable) }.into()
}

pub(crate) fn opaque(name: String, value: ScalarValue) -> Expr {
    let variable = Expr::ScalarVariable(Arc::new(Field::new("", DataType::Null, true)), vec![VARIABLE.to_owned()]);
    constant_function(name, value).call(vec![variable])
}

pub(crate) fn has_opaque(expr: &Expr) -> Result<bool> {
    expr.exists(|part| Ok(matches!(part, Expr::ScalarVariable(_, names) if *names == [VARIABLE])))
}

/// The value of an expression that reads no row, if it has an opaque constant and so cannot be simplified.
pub(crate) fn opaque_value(expr: &Expr) -> Result<Option<ScalarValue>> {
    if !has_opaque(expr)? {
        return Ok(None);
    }
    let mut properties = ExecutionProps::new();
    properties.add_var_provider(VarType::System, Arc::new(OpaqueVariable));
    let one_row = batch_of(Arc::new(Schema::empty()), Vec::new(), 1)?;
    Ok(Some(
        match create_physical_expr(expr, &DFSchema::empty(), &properties, &Default::default())?.evaluate(&one_row)? {
            ColumnarValue::Scalar(value) => value,
            ColumnarValue::Array(array) => ScalarValue::try_from_array(&array, 0)?,
        },
    ))
}

#[derive(PartialEq, Eq)]
pub(crate) struct ConstantFunction {
    name: String,
    value: ScalarValue,
    signature: Signature,
}

impl std::fmt::Debug for ConstantFunction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl Hash for ConstantFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for ConstantFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn schema_name(&self, _: &[Expr]) -> Result<String> {
        Ok(self.name.clone())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.value.data_type())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Scalar(self.value.clone()))
    }
}
