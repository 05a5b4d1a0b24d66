//! Picks positions of a dimension.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;

use super::{Args, Bound};
use crate::column::{OPEN_END, resolve_slice};
use crate::eval::{Chain, Fit, Gather, Picks, Split, Step, Take, position_of};
use crate::kernels::Rounding;
use crate::types::{Constant, Cut, DType, Dim, Region, TensorType, order_by_place};
use crate::{Result, bail, fault, suggestion};

ops! {
    /// Takes one index or label of a dimension, and removes the dimension. The index may be a column. With a label,
    /// `dim` may be NULL for the dimension that has it, which is what `x['u']` means.
    tensor_select(x: Data, dim: Constant, index: Data) = Scalar(select),
    is [Picks],
    methods [select(dim, index)],
    example "tensor_select(tensor([[1, 2, 3], [4, 5, 6]], ['y', 'x']), 'x', -1)" => "int64[y=2] [3, 6]";

    /// Keeps the positions of a dimension that a list of indices, of labels or of booleans gives. Labels and
    /// coordinates follow, unless the list is a column. With labels, `dim` may be NULL, which is what `x[['u', 'v']]` means.
    tensor_take(x: Data, dim: Constant, indices: Data) = Scalar(take),
    is [Picks],
    methods [take(dim, indices)],
    example "tensor_take(tensor_label([3, 4, 5], 0, ['u', 'v', 'w']), 0, ['w', 'u'])" => "int64[{w, u}] [5, 3]";

    /// A Python slice of a dimension. NULL is an open end. Labels and coordinates follow, unless a bound is a column.
    tensor_slice(x: Data, dim: Constant, start: Data; stop: Data, step: Data) = Scalar(bind_slice),
    is [Picks],
    methods [slice(dim, start, stop), slice_by(dim, start, stop, step)],
    example "tensor_slice(tensor([1, 2, 3, 4, 5], ['pos']), 'pos', -2, NULL, -2)" => "int64[pos=2] [4, 2]";

    /// For each index, one element of `dim`. The indices' dimensions that `x` has are matched by name, and the rest
    /// take the place of `dim`. Without names, the indices have the rank of `x`, as in torch, or one less.
    tensor_gather(x: Data, dim: Constant, indices: Data) = Scalar(gather),
    methods [gather(dim, indices)],
    example "tensor_gather(tensor([[1, 2, 3], [4, 5, 6]], ['pos', 'vocab']), 'vocab', tensor([2, 0], ['pos']))" => "int64[pos=2] [3, 4]";

    /// The list of a tensor's slices along a dimension, for `unnest`.
    tensor_unstack(x: Data, dim: Constant) = Scalar(unstack),
    is [Picks],
    methods [unstack(dim)],
    example "tensor_unstack(tensor([[1, 2, 3], [4, 5, 6]], ['y', 'x']), 'y')" => "[int64[x=3] [1, 2, 3], int64[x=3] [4, 5, 6]]";
}

/// The axis that `dim` gives or, if that is NULL, the one that has the first of the labels wanted.
fn indexed_axis(tensor: &TensorType, dim: &Constant, wanted: Option<&Constant>) -> Result<usize> {
    let (Constant::Null, Some(Constant::Text(label))) = (dim, wanted.and_then(|wanted| wanted.items().first())) else {
        return tensor.axis(dim);
    };
    let labels = |axis: usize| tensor.dims()[axis].labels.iter().flat_map(|labels| labels.iter().map(String::as_str));
    let labelled = tensor.labelled_axes();
    match labelled.iter().filter(|&&axis| labels(axis).any(|known| known == label)).collect::<Vec<_>>()[..] {
        [&axis] => Ok(axis),
        [] => {
            bail!("no label '{label}' in {tensor}{}", suggestion(label, labelled.iter().flat_map(|&axis| labels(axis))))
        }
        _ => bail!("more than one dimension of {tensor} has the label '{label}'; say which"),
    }
}

/// Constant labels or indices as indices, checked as far as the type allows.
pub(super) fn indices_of(tensor: &TensorType, axis: usize, wanted: &[Constant]) -> Result<Vec<i64>> {
    let (dim, described) = (&tensor.dims()[axis], tensor.describe_in_full(axis));
    let labels = dim.labels.as_deref().unwrap_or_default();
    let by_label: HashMap<_, _> =
        labels.iter().zip(0..).filter(|_| matches!(wanted.first(), Some(Constant::Text(_)))).collect();
    let index = |wanted: &Constant| match (wanted, dim.size) {
        (Constant::Text(_) | Constant::Float(_) | Constant::Time(_) | Constant::Duration(_), _)
            if dim.coords.is_some() =>
        {
            bail!("an index of {described} is an integer, not {wanted}; tensor_sel picks by coordinate")
        }
        (Constant::Text(label), _) if dim.labels.is_none() => bail!("{described} has no labels, so no '{label}'"),
        (Constant::Text(label), _) => by_label.get(label).copied().ok_or_else(|| {
            fault!("no label '{label}' in {described}{}", suggestion(label, labels.iter().map(String::as_str)))
        }),
        (other, _) if other.as_int().is_err() => bail!("an index of {described} is an integer or a label, not {other}"),
        (index, Some(size)) => position_of(index.as_int()?, size, &described).map(|position| position as i64),
        (index, None) => index.as_int(),
    };
    wanted.iter().map(index).collect()
}

/// The type with `size` positions on an axis, of which nothing more is known.
pub(super) fn resized(tensor: &TensorType, axis: usize, size: Option<usize>) -> Result<TensorType> {
    tensor.edit(|dims| dims[axis] = Dim::new(dims[axis].name.as_deref(), size))
}

/// What a cut leaves of an axis whose size is fixed.
pub(super) fn keep(x: Chain, axis: usize, cut: Cut) -> Result<Bound> {
    let region = Region::along(x.tensor.rank(), axis, cut);
    let mut bound = Bound::from(x.cut(axis, &region.0[axis])?);
    bound.region = Some(region);
    Ok(bound)
}

fn select(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let axis = indexed_axis(&x.tensor, args.constant(1), args.known(2))?;
    let Some(wanted) = args.known(2).filter(|_| !args.is_null(2)) else {
        return Ok(x.select(axis, args.integer(2)?).into());
    };
    let index = indices_of(&x.tensor, axis, std::slice::from_ref(wanted))?[0];
    match x.tensor.dims()[axis].size {
        Some(_) => keep(x, axis, Cut::One(index as usize)),
        None => Ok(x.select(axis, Chain::int(index)?).into()),
    }
}

fn take(args: &Args) -> Result<Bound> {
    let mut x = args.tensor(0)?;
    let axis = indexed_axis(&x.tensor, args.constant(1), args.known(2))?;
    let dim = x.tensor.describe_in_full(axis);
    let known = match args.known(2).map(Constant::items) {
        Some(mask @ [Constant::Bool(_), ..]) => {
            x = x
                .expect(axis, mask.len())
                .map_err(|error| error.context(format_args!("the mask has {} entries", mask.len())))?;
            let kept = |(keep, position): (&Constant, i64)| match keep {
                Constant::Bool(keep) => keep.then_some(Ok(position)),
                other => Some(Err(fault!("a mask holds true and false, not {other}"))),
            };
            Some(mask.iter().zip(0..).filter_map(kept).collect::<Result<Vec<_>>>()?)
        }
        wanted => wanted.map(|wanted| indices_of(&x.tensor, axis, wanted)).transpose()?,
    };
    let (indices, size) = match (&known, args.tensor(2)) {
        (Some(known), _) if args.column(0)?.tensor.dims()[axis].size.is_some() => {
            return keep(x, axis, Cut::of(known.iter().map(|&position| position as usize).collect()));
        }
        (Some(known), _) => (Chain::indices(known.iter().copied())?, Some(known.len())),
        (None, Ok(mask)) if mask.tensor.dtype() == DType::Bool && mask.tensor.rank() == 1 => {
            let (own, named) = (&x.tensor.dims()[axis], &mask.tensor.dims()[0]);
            if own.name.as_ref().zip(named.name.as_ref()).is_some_and(|(ours, theirs)| ours != theirs)
                || own.differs_in_size(named)
            {
                bail!("the mask {} does not match {dim}", mask.tensor);
            }
            (mask.clone().align_keys(0, own, || format!("{} and the mask {}", x.tensor, mask.tensor))?, None)
        }
        (None, _) => args.integers(2, 1).map(|indices| (indices.clone(), indices.tensor.dims()[0].size))?,
    };
    let tensor = resized(&x.tensor, axis, size)?;
    let take = Take::new(&x.tensor, axis, indices);
    Ok(x.then(Step::Take(Box::new(take)), tensor).into())
}

pub(super) fn slice(x: Chain, axis: usize, bounds: [Chain; 3], tensor: TensorType) -> Chain {
    x.then(Step::Slice { axis, bounds: Box::new(bounds) }, tensor)
}

fn bind_slice(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let axis = x.tensor.axis(args.constant(1))?;
    let bounds = [args.integer(2)?, args.integer(3)?, args.integer(4)?];
    let known = |index| args.known(index).map(|bound| bound.as_int().map_or(OPEN_END, |bound| bound.max(OPEN_END + 1)));
    if known(4) == Some(0) {
        bail!("the step for {} cannot be 0", x.tensor.describe_in_full(axis));
    }
    let resolved = (|| Some(resolve_slice(x.tensor.dims()[axis].size?, [known(2)?, known(3)?, known(4)?])))();
    let Some((start, size, step)) = resolved else {
        let tensor = resized(&x.tensor, axis, None)?;
        return Ok(slice(x, axis, bounds, tensor).into());
    };
    keep(x, axis, if size == 0 { Cut::NONE } else { Cut::Even { start, size, step } })
}

fn gather(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let (gather, output) = plan_gather(&x.tensor, x.tensor.axis(args.constant(1))?, args.tensor(2)?, true)?;
    Ok(x.then(Step::Gather(Box::new(gather)), output).into())
}

/// A gather from tensors of the type `x`, and the type that it gives.
pub(super) fn plan_gather(x: &TensorType, axis: usize, indices: Chain, from_end: bool) -> Result<(Gather, TensorType)> {
    let given = indices.tensor.clone();
    if !given.dtype().is_integer() {
        bail!("the indices must be integers, not {given}");
    }
    // For each of the indices' axes, the one of `x` that it matches, or `axis` if it takes that one's place.
    let matched: Vec<_> = if given.has_names() && x.has_names() {
        given.dims().iter().map(|dim| dim.name.as_deref().and_then(|name| x.position(name)).unwrap_or(axis)).collect()
    } else if given.rank() == x.rank() || given.rank() == 0 {
        (0..given.rank()).collect()
    } else if given.rank() + 1 == x.rank() {
        (0..x.rank()).filter(|&other| other != axis).collect()
    } else {
        bail!("the indices {given} do not match {x}; name the dimensions of both");
    };
    plan_picks(x, axis, indices.cast(DType::Int64, Rounding::Refused), &matched, from_end)
}

/// The same for indices of any dtype, each of whose axes matches one of `x`'s or takes the place of `axis`.
pub(super) fn plan_picks(
    x: &TensorType,
    axis: usize,
    indices: Chain,
    matched: &[usize],
    from_end: bool,
) -> Result<(Gather, TensorType)> {
    let given = indices.tensor.clone();
    let mut indices = indices.permute(order_by_place(matched));
    let (mut dims, mut stretched) = (Vec::new(), Vec::new());
    for (position, dim) in x.dims().iter().enumerate() {
        let (next, count) = (dims.len(), matched.iter().filter(|&&other| other == position).count());
        if position == axis {
            let inherited = dim.name.as_ref().filter(|_| !given.has_names());
            dims.extend(
                indices.tensor.dims()[next..next + count]
                    .iter()
                    .map(|own| Dim { name: own.name.clone().or(inherited.cloned()), ..own.clone() }),
            );
            continue;
        }
        if count == 0 {
            stretched.push(next);
            indices = indices.insert(next, None)?;
        } else if dim.differs_in_size(&indices.tensor.dims()[next]) {
            bail!("dimension {} has different sizes in {x} and in the indices {given}", x.describe(position));
        }
        indices = indices.align_keys(next, dim, || format!("{x} and the indices {given}"))?;
        dims.push(dim.clone());
        dims[next].adopt_coords(&indices.tensor.dims()[next]);
    }
    let output = TensorType::new(x.dtype(), dims)?;
    let (added, dim) = (output.rank() + 1 - x.rank(), x.describe_in_full(axis));
    let bits = |axes: &mut dyn Iterator<Item = usize>| axes.map(|axis| 1u32 << axis).sum::<u32>();
    let fit = Fit {
        axes: (0..output.rank()).map(|axis| output.describe(axis)).collect(),
        operands: vec![
            ("the tensor", !bits(&mut (axis..axis + added))),
            ("the indices", !bits(&mut stretched.into_iter())),
        ],
    };
    Ok((Gather { indices, picks: Arc::new(Picks { axis, added, fit, dim, from_end }) }, output))
}

fn unstack(args: &Args) -> Result<Bound> {
    let column = args.column(0)?;
    let split = Split::of_tensor("item", column.clone(), column.tensor.axis(args.constant(1))?);
    let output = DataType::List(Arc::clone(&split.field));
    Ok(Bound::new(output.clone(), move |inputs| split.to_lists(&inputs[0], &output)))
}
