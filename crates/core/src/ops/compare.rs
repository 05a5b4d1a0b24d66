//! Compares whole tensors.

use std::sync::Arc;

use arrow::array::{BooleanArray, new_null_array};
use arrow::datatypes::DataType;
use bytemuck::pod_read_unaligned;

use super::align::align;
use super::{Args, Bound};
use crate::column::Tensors;
use crate::{Result, bail};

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
    bytes.chunks_exact(8).map(pod_read_unaligned)
}

/// The widest dtype of the same kind, which holds every value exactly.
fn widest(dtype: DType) -> DType {
    if dtype.is_float() { DType::Float64 } else { dtype.of_sum() }
}

/// An element of one of the widest dtypes, in a form that is equal exactly where the numbers are.
#[derive(PartialEq)]
enum Exact {
    Whole(i128),
    Float(f64),
    NotANumber,
}

fn exact(dtype: DType, bytes: &[u8]) -> impl Iterator<Item = Exact> {
    bytes.chunks_exact(8).map(move |cell| match (dtype, pod_read_unaligned::<f64>(cell)) {
        (DType::Int64, _) => Exact::Whole(pod_read_unaligned::<i64>(cell).into()),
        (DType::UInt64, _) => Exact::Whole(pod_read_unaligned::<u64>(cell).into()),
        (_, value) if value.is_nan() => Exact::NotANumber,
        (_, value) if value.fract() == 0.0 && value.abs() <= u64::MAX as f64 => Exact::Whole(value as i128),
        (_, value) => Exact::Float(value),
    })
}

fn equal(args: &Args) -> Result<Bound> {
    let dtype = |index| args.column(index).map(|column| widest(column.tensor.dtype()));
    let dtypes = [dtype(0)?, dtype(usize::from(!args.is_null(1)))?];
    compare(args, dtypes, false, move |a, b| exact(dtypes[0], a).eq(exact(dtypes[1], b)))
}

fn allclose(args: &Args) -> Result<Bound> {
    let tolerance = |index, default| if args.is_null(index) { Ok(default) } else { args.constant(index).as_float() };
    let (relative, absolute) = (tolerance(2, 1e-5)?, tolerance(3, 1e-8)?);
    if !(relative >= 0.0 && absolute >= 0.0) {
        bail!("a tolerance cannot be negative or NaN");
    }
    let close = move |(a, b): (f64, f64)| a == b || b.is_finite() && (a - b).abs() <= absolute + relative * b.abs();
    compare(args, [DType::Float64; 2], true, move |a, b| floats(a).zip(floats(b).cycle()).all(close))
}

/// `same` gets the elements of two rows of one shape or, with `allow_number`, those of a row and one number.
fn compare(
    args: &Args,
    dtypes: [DType; 2],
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
    let [a, b] =
        [(a, dtypes[0]), (aligned.unwrap_or(b), dtypes[1])].map(|(side, dtype)| side.cast(dtype, Rounding::Allowed));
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
