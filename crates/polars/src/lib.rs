//! Named tensors in Polars expressions.
//!
//! [`TensorExt`] gives them the tensor functions as methods. `docs/polars.md` is the guide, with an example.

#![warn(missing_docs)]

mod bridge;
mod expr;

use polars::prelude::{Expr, Field, PolarsResult};
pub use tensql_core::Error as ParseError;
use tensql_core::ops::Builder;
pub use tensql_core::ops::IntoArg;
use tensql_core::types::ColumnType;
pub use tensql_core::types::{Coords, DType, Dim, Labels, TensorType};

pub use expr::Polars;

/// The tensor methods of an expression, which [`TensorExt::tensor`] gives.
pub type TensorExpr = Builder<Polars>;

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

#[cfg(doctest)]
#[doc = include_str!("../../../docs/polars.md")]
struct Guide;
