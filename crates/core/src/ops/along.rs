//! Functions of each run of elements along one dimension.

use std::sync::Arc;

use arrow::array::StructArray;
use arrow::datatypes::{DataType, Field, Fields};

use super::index::plan_gather;
use super::{Args, Bound};
use crate::eval::{self, Along, CrossEntropy, Inputs, Step};
use crate::types::{ColumnType, DType, Dim};
use crate::{Result, bail, fault};

ops! {
    /// Exponentials that sum to 1 along `dim`. A logit of minus infinity gets 0. A run that has NaN or plus infinity,
    /// or nothing finite, is all NaN.
    tensor_softmax(x: Data, dim: Constant) = Scalar(|args| along(args, Along::Softmax)),
    methods [softmax(dim)],
    example "tensor_softmax(tensor([1000, 1000, 0], ['vocab']), 'vocab')" => "float64[vocab=3] [0.5, 0.5, 0.0]";

    /// The logarithm of the softmax, without its underflow.
    tensor_log_softmax(x: Data, dim: Constant) = Scalar(|args| along(args, Along::LogSoftmax)),
    methods [log_softmax(dim)],
    example "tensor_log_softmax(tensor([1000, 0], ['vocab']), 'vocab')" => "float64[vocab=2] [0.0, -1000.0]";

    /// The running sums along `dim`.
    tensor_cumsum(x: Data, dim: Constant) = Scalar(|args| along(args, Along::Cumsum)),
    methods [cumsum(dim)],
    example "tensor_cumsum(tensor([1, 2, 3], ['pos']), 'pos')" => "int64[pos=3] [1, 3, 6]";

    /// Divides by the norm along `dim`. A run of zeros becomes NaN.
    tensor_normalize(x: Data, dim: Constant) = Scalar(|args| along(args, Along::Normalize)),
    methods [normalize(dim)],
    example "tensor_normalize(tensor([3, 4], ['d']), 'd')" => "float64[d=2] [0.6, 0.8]";

    /// Minus the log-softmax at each target. The targets are matched as the indices of `tensor_gather` are. One that
    /// equals `ignore` gives 0, and any other negative one is an error.
    tensor_cross_entropy(x: Data, dim: Constant, targets: Data; ignore: Data) = Scalar(cross_entropy),
    methods [cross_entropy(dim, targets), cross_entropy_ignoring(dim, targets, ignore)],
    example "tensor_cross_entropy(tensor([[1000, 0], [1, 2]], ['pos', 'vocab']), 'vocab', tensor([1, -100], ['pos']), -100)" => "float64[pos=2] [1000.0, 0.0]";

    /// The `k` largest elements along `dim`, as `{values, indices}`: NaN first, then the largest, and ties by lowest
    /// index. A dimension named `top` takes the place of `dim`.
    tensor_top_k(x: Data, dim: Constant, k: Constant) = Scalar(top_k),
    is [Records],
    methods [top_k(dim, k)],
    example "tensor_top_k(tensor([3, 9, 1, 9], ['latent']), 'latent', 3)['indices']" => "int64[top=3] [1, 3, 0]";
}

fn along(args: &Args, along: Along) -> Result<Bound> {
    let x = args.tensor(0)?;
    let (axis, dtype) = (x.tensor.axis(args.constant(1))?, along.dtype(x.tensor.dtype()));
    let output = x.tensor.with_dtype(dtype);
    Ok(x.compute(Step::Along(along, axis, dtype), output).into())
}

fn cross_entropy(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let (axis, dtype) = (x.tensor.axis(args.constant(1))?, x.tensor.dtype().of_mean());
    let (targets, output) = plan_gather(&x.tensor, axis, args.tensor(2)?, false)?;
    let ignore = (!args.is_null(3)).then(|| args.integer(3)).transpose()?;
    Ok(x.compute(Step::CrossEntropy(Box::new(CrossEntropy { targets, ignore })), output.with_dtype(dtype)).into())
}

fn top_k(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let (axis, k) =
        (x.tensor.axis(args.constant(1))?, args.constant(2).as_int().map_err(|error| error.context("'k'"))?);
    let (k, dim) =
        (usize::try_from(k).map_err(|_| fault!("k cannot be negative, as {k} is"))?, x.tensor.describe_in_full(axis));
    if let Some(size) = x.tensor.dims()[axis].size.filter(|&size| size < k) {
        bail!("k is {k}, but {dim} has size {size}");
    }
    let values = x.tensor.edit(|dims| dims[axis] = Dim::new(Some("top"), Some(k)))?;
    let columns = [ColumnType::from(values.clone()), values.with_dtype(DType::Int64).into()];
    let fields: Fields = ["values", "indices"]
        .iter()
        .zip(&columns)
        .map(|(name, column)| Field::new(*name, column.tagged(), true))
        .collect();
    let bound = Bound::new(DataType::Struct(fields.clone()), move |inputs| {
        let parts = Inputs::with(inputs, |inputs| eval::top_k(x.held(inputs)?, axis, k, &dim))?;
        let parts = parts.into_iter().zip(&columns).zip(&fields);
        let parts =
            parts.map(|((part, column), field)| part.finished()?.into_stored()?.to_array(column, field.data_type()));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let nulls = parts[0].nulls().cloned();
        Ok(Arc::new(StructArray::try_new(fields.clone(), parts, nulls)?))
    });
    Ok(bound.taking_calls())
}
