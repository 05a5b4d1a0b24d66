//! Compares whole tensors.

use std::sync::Arc;

use arrow::array::{BooleanArray, new_null_array};
use arrow::datatypes::DataType;

use super::align::align;
use super::{Args, Bound};
use crate::Result;
use crate::column::Tensors;
use crate::eval::Chain;
use crate::kernels::Rounding;
use crate::types::DType;

ops! {
    /// Whether two tensors have the same dimensions, sizes and elements, matched by name and label. Their dtypes may
    /// differ. NaN equals NaN.
    tensor_equal(a: Data, b: Data) = Scalar(equal),
    methods [equal(other)],
    example "tensor_equal(tensor([[1, 2]], ['y', 'x']), tensor([[1.0], [2.0]], ['x', 'y']))" => "true";

    /// Whether two tensors have the same dimensions and sizes, or `b` is a number, and every element has
    /// `|a - b| <= atol + rtol * |b|`. The defaults are NumPy's, 1e-5 and 1e-8, and NaN is close to nothing.
    tensor_allclose(a: Data, b: Data; rtol: Constant, atol: Constant) = Scalar(allclose),
    methods [allclose(other), allclose_within(other, rtol, atol)],
    example "tensor_allclose([1.0, 2.0], [1.0, 2.01], 0.01)" => "true";
}

fn floats(bytes: &[u8]) -> impl Iterator<Item = f64> + Clone {
    bytes.chunks_exact(8).map(bytemuck::pod_read_unaligned)
}

fn equal(args: &Args) -> Result<Bound> {
    let dtype = |index| args.column(index).map(|column| column.tensor.dtype());
    match (dtype(0)?, if args.is_null(1) { dtype(0) } else { dtype(1) }?) {
        (a, b) if a.is_float() || b.is_float() => compare(args, DType::Float64, false, |a, b| {
            floats(a).zip(floats(b)).all(|(a, b)| a == b || a.is_nan() && b.is_nan())
        }),
        (a, b) => compare(args, a.promote(b)?, false, |a, b| a == b),
    }
}

fn allclose(args: &Args) -> Result<Bound> {
    let tolerance = |index, default| if args.is_null(index) { Ok(default) } else { args.constant(index).as_float() };
    let (relative, absolute) = (tolerance(2, 1e-5)?, tolerance(3, 1e-8)?);
    let close = move |(a, b): (f64, f64)| a == b || b.is_finite() && (a - b).abs() <= absolute + relative * b.abs();
    compare(args, DType::Float64, true, move |a, b| floats(a).zip(floats(b).cycle()).all(close))
}

/// `same` gets the elements of two rows of one shape or, with `allow_number`, those of a row and one number.
fn compare(
    args: &Args,
    dtype: DType,
    allow_number: bool,
    same: impl Fn(&[u8], &[u8]) -> bool + Send + Sync + 'static,
) -> Result<Bound> {
    if args.field(1).data_type().is_null() {
        return Ok(Bound::new(DataType::Boolean, |_| Ok(new_null_array(&DataType::Boolean, 1))));
    }
    let (a, b) = (args.tensor(0)?, args.tensor(1)?);
    let is_number = allow_number && b.tensor.rank() == 0;
    let aligned = if is_number { Some(b.clone()) } else { align(b.clone(), &a.tensor, None).ok() };
    let alike = aligned.is_some();
    let [a, b] = [a, aligned.unwrap_or(b)].map(|side: Chain| side.cast(dtype, Rounding::Allowed));
    Ok(Bound::new(DataType::Boolean, move |inputs| {
        let (a, b) = (a.run(inputs).and_then(Tensors::dense)?, b.run(inputs).and_then(Tensors::dense)?);
        let rows = a.rows().and(b.rows());
        let row = |row| {
            let (ours, theirs) = (a.row_view(row), b.row_view(row));
            alike && (is_number || ours.shape() == theirs.shape()) && same(a.dense_bytes(&ours), b.dense_bytes(&theirs))
        };
        Ok(Arc::new((0..rows.len).map(|index| rows.is_valid(index).then(|| row(index))).collect::<BooleanArray>()))
    }))
}
