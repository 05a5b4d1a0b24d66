//! Joins several tensors of each row.

use super::align::align;
use super::{Args, Bound};
use crate::eval::{Chain, Concat, Step};
use crate::kernels::Rounding;
use crate::types::{Constant, Coords, Labels, TensorType};
use crate::{Result, bail, fault};

ops! {
    /// Joins tensors along `dim`, by default the one that has labels, which is what `a || b` means. The other
    /// dimensions are matched by name. Labels must be distinct, and on all sides or none. Coordinates are joined if
    /// all sides have them and none would repeat. A literal NULL is skipped.
    tensor_concat(a: Data; rest: Rest) = Scalar(concat),
    form "a, b, … [, dim]",
    methods [concat(other), concat_along(other, dim)],
    example "tensor_concat(tensor_label([3, 4], 0, ['u', 'v']), tensor_label([5], 0, ['t']))" => "int64[{u, v, t}] [3, 4, 5]";

    /// Joins tensors along a new dimension `name` at `position`, by default 0. Dimensions are matched by name.
    tensor_stack(a: Data, rest: Rest) = Scalar(stack),
    form "a, b, …, name [, position]",
    methods [stack(other, name), stack_at(other, name, position)],
    example "tensor_stack(tensor([1, 2], ['x']), tensor([3, 4], ['x']), 'member', -1)" => "int64[x=2, member=2] [[1, 3], [2, 4]]";
}

/// The first `count` arguments, without the literal NULLs.
fn tensors(args: &Args, count: usize) -> Result<Vec<Chain>> {
    let parts = (0..count).filter(|&index| !args.field(index).data_type().is_null()).map(|index| args.tensor(index));
    Some(parts.collect::<Result<Vec<_>>>()?)
        .filter(|parts| !parts.is_empty())
        .ok_or_else(|| fault!("there is no tensor to join"))
}

/// The parts in one dtype and one order, and a type with all that any of them knows about the axes but `free`.
fn aligned(parts: Vec<Chain>, free: Option<usize>) -> Result<(Vec<Chain>, TensorType)> {
    let dtype = parts.iter().try_fold(parts[0].tensor.dtype(), |dtype, part| dtype.promote(part.tensor.dtype()))?;
    let (mut lead, mut aligned) = (parts[0].tensor.clone(), Vec::new());
    for part in parts {
        let part = align(part, &lead, free)?;
        lead = lead.edit(|dims| {
            for (axis, (dim, other)) in dims.iter_mut().zip(part.tensor.dims()).enumerate() {
                dim.name = dim.name.take().or_else(|| other.name.clone());
                if Some(axis) != free {
                    dim.size = dim.size.or(other.size);
                    dim.adopt_keys(other);
                }
            }
        })?;
        aligned.push(part.cast(dtype, Rounding::Allowed));
    }
    Ok((aligned, lead.with_dtype(dtype)))
}

fn joined(mut parts: Vec<Chain>, axis: usize, tensor: TensorType) -> Bound {
    let first = parts.remove(0);
    if parts.is_empty() {
        return first.typed(tensor).into();
    }
    first.then(Step::Concat(Box::new(Concat { tensor: tensor.clone(), axis, rest: parts })), tensor).into()
}

fn concat(args: &Args) -> Result<Bound> {
    let last = args.count() - 1;
    let dim = args.known(last).filter(|last| matches!(last, Constant::Text(_) | Constant::Int(_)));
    let parts = tensors(args, if dim.is_some() { last } else { last + 1 })?;
    let lead = &parts.iter().find(|part| part.tensor.has_names()).unwrap_or(&parts[0]).tensor;
    let axis = match (dim, &lead.labelled_axes()[..]) {
        (Some(dim), _) => lead.axis(dim)?,
        (None, &[labelled]) => labelled,
        (None, _) if lead.rank() == 1 => 0,
        (None, _) => bail!(
            "{lead} does not have exactly one labelled dimension; give the dimension as the last argument of tensor_concat"
        ),
    };
    let (parts, lead) = aligned(parts, Some(axis))?;
    let dims = || parts.iter().map(|part| &part.tensor.dims()[axis]);
    let labels = match dims().map(|dim| dim.labels.as_deref()).collect::<Option<Vec<_>>>() {
        Some(labels) => Some(Labels::new(labels.concat()).map_err(|error| error.context(lead.describe_in_full(axis)))?),
        None if dims().all(|dim| dim.labels.is_none()) => None,
        None => {
            let types: Vec<_> = parts.iter().map(|part| part.tensor.to_string()).collect();
            bail!("dimension {} has labels in only some of {}", lead.describe(axis), types.join(" and "))
        }
    };
    let coords = dims().map(|dim| dim.coords.as_ref()).collect::<Option<Vec<_>>>().and_then(|all| Coords::joined(&all));
    let size = dims().map(|dim| dim.size).sum();
    let tensor = lead.edit(|all| (all[axis].size, all[axis].labels, all[axis].coords) = (size, labels, coords))?;
    // A size that only one part fixes is checked as the parts are joined; on this axis each must hold its own.
    let checked = |part: Chain| part.clone().then(Step::Conform(part.tensor.clone()), part.tensor);
    Ok(joined(parts.into_iter().map(checked).collect(), axis, tensor))
}

fn stack(args: &Args) -> Result<Bound> {
    let is_name = |&index: &usize| matches!(args.known(index), Some(Constant::Text(_)));
    let name = (args.count() - 2..args.count())
        .find(is_name)
        .ok_or_else(|| fault!("the new dimension needs a name, as in tensor_stack(a, b, 'member')"))?;
    let position = args.known(name + 1).ok_or_else(|| fault!("the position must be a constant"))?;
    let (parts, lead) = aligned(tensors(args, name)?, None)?;
    let axis = lead.insertion_axis(if *position == Constant::Null { 0 } else { position.as_int()? })?;
    let name = args.constant(name).as_name()?;
    let tensor = lead.edit(|dims| dims.insert(axis, crate::types::Dim::new(name, Some(parts.len()))))?;
    Ok(joined(parts.into_iter().map(|part| part.insert(axis, None)).collect::<Result<_>>()?, axis, tensor))
}
