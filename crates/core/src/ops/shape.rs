//! Reorders, merges, splits, adds and removes dimensions.

use arrow::datatypes::DataType;

use super::facts::SPATIAL_DIMS;
use super::{Args, Bound};
use crate::column::Rewrite;
use crate::eval::{Chain, Step, check_split};
use crate::types::{ColumnType, Constant, Dim};
use crate::{Result, bail, fault};

ops! {
    /// Exchanges two dimensions. No element moves until the result leaves the query.
    tensor_swap(x: Data, first: Constant, second: Constant) = Scalar(swap),
    methods [swap(first, second)],
    example "tensor_swap(tensor([[1, 2, 3], [4, 5, 6]], ['y', 'x']), 'x', 'y')" => "int64[x=3, y=2] [[1, 4], [2, 5], [3, 6]]";

    /// Puts all the dimensions in a new order. No element moves until the result leaves the query.
    tensor_permute(x: Data, dims: Constant) = Scalar(permute),
    methods [permute(dims)],
    example "tensor_permute(tensor([[[1, 2], [3, 4]]], ['h', 'w', 'c']), ['c', 'h', 'w'])" => "int64[c=2, h=1, w=2] [[[1, 3]], [[2, 4]]]";

    /// Exchanges dimensions 0 and `k`, in a tensor or in every tensor of a struct. A tensor whose rank is `k` or
    /// less is unchanged.
    dyn_dim(x: Data, k: Constant) = Scalar(dyn_dim),
    methods [dyn_dim(k)],
    example "dyn_dim([[1, 2, 3], [4, 5, 6]], 1)" => "int64[3, 2] [[1, 4], [2, 5], [3, 6]]";

    /// Merges neighbouring dimensions into one called `name`. Their labels and coordinates are dropped.
    tensor_flatten(x: Data, dims: Constant, name: Constant) = Scalar(flatten),
    methods [flatten(dims, name)],
    example "tensor_flatten(tensor([[1, 2, 3], [4, 5, 6]], ['lat', 'lon']), ['lat', 'lon'], 'ngrid')" => "int64[ngrid=6] [1, 2, 3, 4, 5, 6]";

    /// Splits a dimension into several with these sizes and names. One size may be -1, and follows from the rest.
    tensor_unflatten(x: Data, dim: Constant, sizes: Constant, names: Constant) = Scalar(unflatten),
    methods [unflatten(dim, sizes, names)],
    example "tensor_unflatten([1, 2, 3, 4, 5, 6], 0, [2, -1], ['lat', 'lon'])" => "int64[lat=2, lon=3] [[1, 2, 3], [4, 5, 6]]";

    /// Removes dimensions of size 1: `dims`, or by default all whose size is fixed at 1.
    tensor_squeeze(x: Data; dims: Constant) = Scalar(squeeze),
    is [Picks],
    methods [squeeze(dims)],
    example "tensor_squeeze(tensor([[1, 2]], ['level', 'x']), 'level')" => "int64[x=2] [1, 2]";

    /// Adds a dimension of size 1 at `position`, by default 0. A position of -1 puts it last.
    tensor_unsqueeze(x: Data, name: Constant; position: Constant) = Scalar(unsqueeze),
    methods [unsqueeze(name, position)],
    example "tensor_unsqueeze(tensor([1, 2], ['x']), 'level', -1)" => "int64[x=2, level=1] [[1], [2]]";

    /// Repeats `x` along those of `other`'s `dims` that it lacks, by default `lat`, `lon` and `ngrid`. Each goes
    /// after the nearest dimension that comes before it in `other` and that `x` has, or else first.
    tensor_expand_like(x: Data, other: Data; dims: Constant) = Scalar(expand_like),
    methods [expand_like(other), expand_like_over(other, dims)],
    example "tensor_expand_like(tensor([7, 8], ['time']), tensor([[0, 0, 0]], ['time', 'ngrid']))" => "int64[time=2, ngrid=3] [[7, 7, 7], [8, 8, 8]]";
}

fn swap(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let (first, second) = (x.tensor.axis(args.constant(1))?, x.tensor.axis(args.constant(2))?);
    Ok(x.swap(first, second).into())
}

fn permute(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let order = x.tensor.axes(args.constant(1))?;
    if let Some(missing) = (0..x.tensor.rank()).find(|axis| !order.contains(axis)) {
        bail!("the new order leaves out dimension {} of {}", x.tensor.describe(missing), x.tensor);
    }
    Ok(x.permute(order).into())
}

/// The axis that `dyn_dim` exchanges with the first, if a tensor of this rank has it and it is another one.
pub fn dyn_dim_axis(rank: usize, k: i64) -> Option<usize> {
    usize::try_from(if k < 0 { k + rank as i64 } else { k }).ok().filter(|&axis| 0 < axis && axis < rank)
}

fn dyn_dim(args: &Args) -> Result<Bound> {
    let k = args.constant(1).as_int()?;
    let swapped = |x: Chain| match dyn_dim_axis(x.tensor.rank(), k) {
        Some(axis) => x.swap(0, axis),
        None => x,
    };
    if !matches!(args.field(0).data_type(), DataType::Struct(_) | DataType::Map(..)) {
        return Ok(swapped(args.tensor(0)?).into());
    }
    let rewrite = Rewrite::plan(args.field(0), &mut |field, _| {
        let chain = ColumnType::inferred(field)?
            .filter(|column| column.tensor.rank() > 0)
            .map(|column| swapped(Chain::input(0, column)));
        Ok(chain.map(|chain| chain.clone().into_rewrite(field.name(), chain.column())))
    })?;
    Ok(rewrite.into())
}

/// Merges `count` axes from `axis` on.
pub(super) fn merge(x: Chain, axis: usize, count: usize, name: Option<&str>) -> Result<Chain> {
    let tensor = x.tensor.edit(|dims| {
        let merged: Vec<_> = dims.drain(axis..axis + count).collect();
        dims.insert(axis, Dim::new(name, merged.iter().map(|dim| dim.size).product()));
        if let [only] = &merged[..] {
            dims[axis].adopt_keys(only);
        }
    })?;
    Ok(x.then(Step::Merge { axis, count }, tensor))
}

/// Splits an axis into `parts`, of which at most one has no size.
pub(super) fn split(x: Chain, axis: usize, mut parts: Vec<Dim>) -> Result<Chain> {
    let (sizes, dim): (Vec<_>, _) = (parts.iter().map(|part| part.size).collect(), x.tensor.describe_in_full(axis));
    if let Some(size) = x.tensor.dims()[axis].size {
        check_split(size, &sizes, &dim)?;
        parts
            .iter_mut()
            .for_each(|part| _ = part.size.get_or_insert_with(|| size / sizes.iter().flatten().product::<usize>()));
    }
    let tensor = x.tensor.edit(|dims| _ = dims.splice(axis..=axis, parts))?;
    Ok(x.then(Step::Split { axis, sizes, dim }, tensor))
}

fn flatten(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let axes = x.tensor.axes(args.constant(1))?;
    if let Some(pair) = axes.windows(2).find(|pair| pair[0] + 1 != pair[1]) {
        let (first, second) = (x.tensor.describe(pair[0]), x.tensor.describe(pair[1]));
        bail!(
            "dimension {second} does not follow {first} in {}; reorder them first, or use tensor_rearrange",
            x.tensor
        );
    }
    Ok(merge(x, axes.first().copied().unwrap_or(0), axes.len(), args.constant(2).as_name()?)?.into())
}

fn unflatten(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let (axis, sizes, names) = (x.tensor.axis(args.constant(1))?, args.constant(2).items(), args.constant(3).items());
    if sizes.len() != names.len() {
        bail!("{} sizes and {} names for {}", sizes.len(), names.len(), x.tensor.describe_in_full(axis));
    }
    let part = |(size, name): (&Constant, &Constant)| match size.as_int()? {
        -1 => Ok(Dim::new(name.as_name()?, None)),
        size => {
            Ok(Dim::new(name.as_name()?, Some(size.try_into().map_err(|_| fault!("the size {size} is negative"))?)))
        }
    };
    let parts = sizes.iter().zip(names).map(part).collect::<Result<Vec<_>>>()?;
    if parts.iter().filter(|part| part.size.is_none()).count() > 1 {
        bail!("only one of the sizes for {} may be -1", x.tensor.describe_in_full(axis));
    }
    Ok(split(x, axis, parts)?.into())
}

fn squeeze(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let mut axes = x.tensor.axes(args.constant(1))?;
    axes.retain(|&axis| !args.is_null(1) || x.tensor.dims()[axis].size == Some(1));
    axes.sort_unstable();
    let x = axes.iter().try_fold(x, |x, &axis| x.expect(axis, 1))?;
    Ok(axes.into_iter().try_rfold(x, |x, axis| Chain::int(0).map(|first| x.select(axis, first)))?.into())
}

fn unsqueeze(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let axis = x.tensor.insertion_axis(if args.is_null(2) { 0 } else { args.constant(2).as_int()? })?;
    Ok(x.insert(axis, args.constant(1).as_name()?)?.into())
}

fn expand_like(args: &Args) -> Result<Bound> {
    let (mut x, other) = (args.tensor(0)?, args.tensor(1)?);
    let wanted = if args.has(2) {
        other.tensor.axes(args.constant(2))?
    } else {
        SPATIAL_DIMS.iter().filter_map(|name| other.tensor.position(name)).collect()
    };
    let mut next = 0;
    for (axis, dim) in other.tensor.dims().iter().enumerate() {
        match dim.name.as_deref().map(|name| x.tensor.position(name)) {
            Some(Some(shared)) => next = shared + 1,
            _ if !wanted.contains(&axis) => {}
            Some(None) => {
                x = x.repeat(next, dim.clone(), other.clone().size(axis))?;
                next += 1;
            }
            None => bail!("{} has no name to match it by", other.tensor.describe_in_full(axis)),
        }
    }
    Ok(x.into())
}
