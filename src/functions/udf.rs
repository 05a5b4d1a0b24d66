//! The one adapter from scalar operations to DataFusion.

use std::sync::Arc;

use arrow::array::Array;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{internal_err, plan_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::scalar::ScalarValue;
use tensql_core::ops::{Bound, Fused, Op, Property};
use tensql_core::types::Constant;

use super::call::{Call, signature};
use super::internal::Internal;
use super::kept_names::KeptName;
use crate::cores::with_idle_cores;
use crate::error::running;
use crate::store::with_origin;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Function {
    Op(&'static Op),
    /// Nested calls, and the name under which plans show them.
    Fused(Fused, String),
    Internal(Internal),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct TensorUdf {
    pub function: Function,
    pub call: Call<Bound>,
    signature: Signature,
    pub(super) kept_name: KeptName,
}

pub(crate) fn scalar_udf(op: &'static Op) -> ScalarUDF {
    TensorUdf::of_op(op, None)
}

impl Internal {
    pub(crate) fn call(self, args: Vec<Expr>) -> Expr {
        Expr::ScalarFunction(ScalarFunction::new_udf(Arc::new(self.udf()), args))
    }

    pub(crate) fn udf(self) -> ScalarUDF {
        // An export must not be folded into a constant, which would lose the metadata of the tensors in its lists.
        let signature = Signature::user_defined(if matches!(self, Self::Export(_)) {
            Volatility::Volatile
        } else {
            Volatility::Immutable
        });
        TensorUdf::new(Function::Internal(self), Some(Vec::new()), signature).into()
    }

    pub(crate) fn is_called_by(&self, expr: &Expr) -> bool {
        Self::of(expr).is_some_and(|(called, _)| called == self)
    }

    /// The operand, if `expr` changes only the form in which its tensors are held.
    pub(crate) fn recoded(expr: &Expr) -> Option<&Expr> {
        Self::of(expr).filter(|(called, _)| matches!(called, Self::Import | Self::Export(_)))?.1.first()
    }

    /// The internal function that `expr` calls, if it calls one, and its arguments.
    pub(crate) fn of(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        match &TensorUdf::of(&call.func)?.function {
            Function::Internal(internal) => Some((internal, &call.args)),
            _ => None,
        }
    }
}

impl TensorUdf {
    fn new(function: Function, constants: Option<Vec<Option<Constant>>>, signature: Signature) -> Self {
        Self { function, call: Call::new(constants), signature, kept_name: KeptName::default() }
    }

    pub fn of(udf: &ScalarUDF) -> Option<&Self> {
        udf.inner().downcast_ref()
    }

    pub fn of_op(op: &'static Op, constants: Option<Vec<Option<Constant>>>) -> ScalarUDF {
        Self::new(Function::Op(op), constants, signature(op)).into()
    }

    pub fn with_constants(&self, constants: Vec<Option<Constant>>) -> ScalarUDF {
        Self::new(self.function.clone(), Some(constants), self.signature.clone()).into()
    }

    pub(super) fn with_name(op: &'static Op, kept_name: KeptName) -> ScalarUDF {
        Self { kept_name, ..Self::new(Function::Op(op), None, signature(op)) }.into()
    }

    pub fn fused(fused: Fused, constants: Vec<Option<Constant>>) -> ScalarUDF {
        let (name, signature) = (fused.to_string(), Signature::user_defined(Volatility::Immutable));
        Self::new(Function::Fused(fused, name), Some(constants), signature).into()
    }

    /// Whether it, or any call that is fused into it, has a property.
    pub fn has(&self, property: Property) -> bool {
        match &self.function {
            Function::Op(op) => op.is(property),
            Function::Fused(calls, _) => calls.has(property),
            Function::Internal(_) => false,
        }
    }

    /// Whether it refuses some rows of its arguments' types.
    pub fn may_fail(&self) -> bool {
        match &self.function {
            Function::Op(op) => !op.is(Property::Infallible),
            Function::Fused(..) => true,
            Function::Internal(internal) => !matches!(internal, Internal::Import | Internal::Comparable),
        }
    }

    pub fn bind<'a>(
        &self,
        fields: &[FieldRef],
        literal: impl Fn(usize) -> Option<&'a ScalarValue>,
    ) -> Result<Option<Arc<Bound>>> {
        match &self.function {
            Function::Op(op) => self.call.bind(Some(op), fields, literal, |args| op.bind_scalar(args)),
            Function::Fused(fused, _) => self.call.bind(None, fields, literal, |args| fused.bind(args)),
            Function::Internal(internal) => self.call.bind(None, fields, literal, |_| internal.bind(fields)),
        }
    }
}

impl ScalarUDFImpl for TensorUdf {
    fn name(&self) -> &str {
        match &self.function {
            Function::Op(op) => op.name,
            Function::Fused(_, name) => name,
            Function::Internal(internal) => internal.name(),
        }
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        let parts = || Vec::from_iter(args.iter().map(|arg| arg.schema_name().to_string()));
        Ok(self.kept_name.0.clone().unwrap_or_else(|| format!("{}({})", self.name(), parts().join(","))))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} is typed from its arguments' fields", self.name())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let bound = self.bind(args.arg_fields, |index| args.scalar_arguments.get(index).copied().flatten())?;
        let field = bound.map_or_else(|| Field::new("", DataType::Null, true), |bound| bound.field.clone());
        Ok(Arc::new(field.with_name(self.name())))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let literal = |index: usize| match &call.args[index] {
            ColumnarValue::Scalar(value) => Some(value),
            ColumnarValue::Array(_) => None,
        };
        let bound = self.bind(&call.arg_fields, literal)?;
        let bound = bound.ok_or_else(|| {
            plan_datafusion_err!("{} needs a context on which tensql::register was called", self.name())
        })?;
        let is_export = matches!(self.function, Function::Internal(Internal::Export(_)));
        let inputs = call.args.iter().map(|arg| match arg {
            ColumnarValue::Array(array) => Ok(array.clone()),
            ColumnarValue::Scalar(value) => value.to_array_of_size(if is_export { call.number_rows } else { 1 }),
        });
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let result = with_idle_cores(|| bound.run(&inputs)).map_err(|error| {
            let error = if self.has(Property::Decodes) { with_origin(error, &inputs) } else { error };
            running(match &self.function {
                Function::Op(op) | Function::Fused(Fused { op, .. }, _) => error.in_call(op.name),
                Function::Internal(internal) => error.context(internal.context(&call.arg_fields)),
            })
        })?;
        let all_constant = !is_export && (0..call.args.len()).all(|index| literal(index).is_some());
        Ok(if all_constant || result.len() != call.number_rows {
            ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?)
        } else {
            ColumnarValue::Array(result)
        })
    }
}
