//! Named tensors in Polars expressions.
//!
//! ```
//! use polars::prelude::*;
//! use tensql_polars::TensorExt;
//!
//! # fn main() -> PolarsResult<()> {
//! let rows = [Series::new("".into(), [1, 2, 6]), Series::new("".into(), [4, 8, 9])];
//! let frame = df!("x" => rows)?.lazy();
//!
//! let means = frame.select([col("x").tensor().named(["time"]).tensor().mean("time")]).collect()?;
//! assert_eq!(means["x"].f64()?.to_vec(), [Some(3.0), Some(7.0)]);
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod bridge;
mod expr;

use polars::prelude::{Expr, Field, PolarsResult};
use tensql_core::ops::Builder;
use tensql_core::types::ColumnType;
pub use tensql_core::types::{DType, Dim, TensorType};

/// The tensor methods of an expression, which [`TensorExt::tensor`] gives.
pub type TensorExpr = Builder<expr::Polars>;

/// Gives expressions the tensor functions as methods: `col("x").tensor().mean("time")`.
///
/// A method has its function's name without `tensor_`, except `tensor_type`, and `of_lists` and `named` for `tensor`.
/// Calls that follow one another become one function of Polars', which runs them fused.
pub trait TensorExt {
    /// The tensor methods of this expression.
    fn tensor(self) -> TensorExpr;
}

impl TensorExt for Expr {
    fn tensor(self) -> TensorExpr {
        Builder::new(self)
    }
}

/// The type of a field of tensors: `None` for any other field, and an error if its metadata is malformed.
pub fn tensor_type(field: &Field) -> PolarsResult<Option<TensorType>> {
    let column = ColumnType::declared(&*bridge::field_to_arrow(field)?).map_err(bridge::failed)?;
    Ok(column.map(|column| column.tensor))
}
