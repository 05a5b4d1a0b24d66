//! Sums of products over the dimensions that two tensors share.

use super::broadcast::Broadcast;
use super::operands::{Operand, meet};
use super::{Args, Bound};
use crate::eval::{Chain, Contract, Step};
use crate::types::{Constant, TensorType};
use crate::{Result, bail};

ops! {
    /// Multiplies and sums over `dims`, by default all that both have. Other shared dimensions are matched, as in a
    /// batched product. Without names or `dims`, it is NumPy's `matmul`.
    tensor_dot(a: Data, b: Data; dims: Constant) = Scalar(|args| contract(args, false)),
    is [Pairwise],
    methods [dot(other), dot_over(other, dims)],
    example "tensor_dot(tensor([1, 2], ['d']), tensor([[1, 0, 3], [0, 1, 4]], ['d', 'out']))" => "int64[out=3] [1, 2, 11]";

    /// The cosine similarity over the dimensions that `tensor_dot` would sum. With a vector of zeros it is NaN.
    tensor_cosine(a: Data, b: Data; dims: Constant) = Scalar(|args| contract(args, true)),
    is [Pairwise],
    methods [cosine(other), cosine_over(other, dims)],
    example "tensor_cosine(tensor([3, 4], ['d']), tensor([[0, 2], [5, 0]], ['key', 'd']))" => "float64[key=2] [0.8, 0.6]";
}

/// `[.., m, k]` and `[.., k, n]` as `[.., m, 1, k]` and `[.., 1, n, k]`. A vector has no `m` or `n`.
fn as_matmul(a: Chain, b: Chain) -> Result<Vec<Chain>> {
    let (left, right) = (a.tensor.rank(), b.tensor.rank());
    if left.min(right) == 0 {
        bail!("a number has no dimension to sum over; multiply with *");
    }
    let b = if right > 1 { b.swap(right - 2, right - 1) } else { b };
    Ok(if left.min(right) > 1 { vec![a.insert(left - 1, None)?, b.insert(right - 2, None)?] } else { vec![a, b] })
}

fn contract(args: &Args, cosine: bool) -> Result<Bound> {
    let operands = [Operand::new(args, 0)?, Operand::new(args, 1)?];
    if args.field(1).data_type().is_null() {
        return Ok(Bound::null());
    }
    let dtype = if cosine { meet(&operands)?.of_mean() } else { meet(&operands)?.of_sum() };
    let [a, b] = operands;
    let (left, right) = (a.chain.tensor.clone(), b.chain.tensor.clone());
    let (a, b) = (a.to(dtype)?, b.to(dtype)?);
    let is_matmul = !left.has_names() && !right.has_names() && args.is_null(2);
    let operands = if is_matmul { as_matmul(a, b)? } else { vec![a, b] };

    let mut broadcast = Broadcast::new(&operands)?;
    let (ours, theirs) = (&broadcast.places[0], &broadcast.places[1]);
    let mut summed: Vec<_> = match args.constant(2) {
        Constant::Null if is_matmul => vec![broadcast.dims.len() - 1],
        Constant::Null => ours.iter().copied().filter(|place| theirs.contains(place)).collect(),
        dims if left.has_names() || !right.has_names() => left.axes(dims)?.into_iter().map(|axis| ours[axis]).collect(),
        dims => right.axes(dims)?.into_iter().map(|axis| theirs[axis]).collect(),
    };
    if summed.is_empty() && args.is_null(2) {
        bail!("{left} and {right} share no dimension; give one the other's name with tensor_rename");
    }
    if let Some(&place) = summed.iter().find(|place| !ours.contains(place) || !theirs.contains(place)) {
        let dim = broadcast.dims[place].describe(place);
        bail!("to sum over dimension {dim}, both {left} and {right} must have it");
    }
    summed.sort_unstable();
    broadcast.put_last(&summed);
    let has_keys = left.dims().iter().chain(right.dims()).any(|dim| dim.has_keys());
    let (mut operands, fit) = broadcast.align(operands).map_err(|error| match is_matmul && !has_keys {
        true => crate::fault!("{left} and {right} do not match as matrices"),
        false => error,
    })?;
    let kept = broadcast.dims.len() - summed.len();
    let output = TensorType::new(dtype, broadcast.dims[..kept].to_vec())?;
    let other = operands.remove(1);
    let step = Step::Contract(Box::new(Contract { other, kept, fit, cosine, finite: Default::default() }));
    Ok(operands.remove(0).compute(step, output).into())
}
