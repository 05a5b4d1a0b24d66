//! `epoch()`: the loader's epoch, and 0 outside a loader.

use std::sync::LazyLock;

use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use datafusion::scalar::ScalarValue;

/// It is volatile, so that nothing folds it before the loader has put its own in the plan.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Epoch(pub i64);

impl Epoch {
    pub fn is(function: &ScalarUDF) -> bool {
        function.inner().is::<Self>()
    }

    /// Whether a function may give another value each time that it is called, as `random()` does.
    pub fn is_random(function: &ScalarUDF) -> bool {
        function.signature().volatility == Volatility::Volatile && !Self::is(function)
    }
}

impl ScalarUDFImpl for Epoch {
    fn name(&self) -> &str {
        "epoch"
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::nullary(Volatility::Volatile));
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Scalar(ScalarValue::Int64(Some(self.0))))
    }
}
