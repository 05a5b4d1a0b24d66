//! einops' `rearrange`, by name.

use super::shape::{merge, split};
use super::{Args, Bound};
use crate::eval::Chain;
use crate::types::{Constant, Dim, ELLIPSIS, Group, Pattern, TensorType};
use crate::{Result, bail, fault, suggestion};

ops! {
    /// Reorders, splits and merges dimensions by an einops pattern, with `sizes` a struct such as `{h: 2}`. Names on
    /// the left are matched to the tensor's, in any order; if it has none of them, they match by position. The
    /// result has the right side's names, and a merged group is named by its parts joined with `_`.
    tensor_rearrange(x: Data, pattern: Constant; sizes: Constant) = Scalar(rearrange),
    methods [rearrange(pattern), rearrange_with(pattern, sizes)],
    example "tensor_rearrange([1, 2, 3, 4, 5, 6], '(h w) -> (w h)', {h: 2})" => "int64[w_h=6] [1, 4, 2, 5, 3, 6]";
}

fn rearrange(args: &Args) -> Result<Bound> {
    let (x, text) = (args.tensor(0)?, args.constant(1).as_text()?);
    let context = format!("the pattern '{}' for {}", text.chars().take(200).collect::<String>(), x.tensor);
    let apply = || {
        let pattern = Pattern::parse(text)?;
        let sizes = sizes(args.constant(2), &pattern)?;
        let (x, keys) = decompose(x, &pattern.left, &sizes)?;
        compose(x, &keys, &pattern.right)
    };
    Ok(apply().map_err(|error| error.context(context))?.into())
}

fn sizes<'a>(given: &'a Constant, pattern: &Pattern) -> Result<Vec<(&'a str, usize)>> {
    let names = || pattern.left.iter().flat_map(|group| &group.names).map(String::as_str);
    let size = |(name, size): &'a (String, Constant)| {
        if !names().any(|known| known == name) {
            bail!("the sizes name '{name}', which is not in it{}", suggestion(name, names()));
        }
        Ok((name.as_str(), size.as_int()?.try_into().map_err(|_| fault!("the size {size} is negative"))?))
    };
    match given {
        Constant::Null => Ok(Vec::new()),
        Constant::Struct(entries) => entries.iter().map(size).collect(),
        other => bail!("the sizes are a struct such as {{h: 2}}, not {other}"),
    }
}

/// The tensor's axes in the order of the left side's groups.
fn matched_axes(tensor: &TensorType, left: &[Group]) -> Result<Vec<usize>> {
    let single = left.iter().filter(|group| !group.is_ellipsis()).count();
    if single > tensor.rank() || single < tensor.rank() && single == left.len() {
        bail!("its left side has {single} dimensions, not {}", tensor.rank());
    }
    let by_name: Vec<_> =
        left.iter().map(|group| tensor.position(&group.names.join("_")).filter(|_| !group.is_ellipsis())).collect();
    let own = || tensor.dims().iter().filter_map(|dim| dim.name.as_deref());
    for name in left.iter().zip(&by_name).filter(|(_, axis)| axis.is_none()).map(|(group, _)| group.names.join("_")) {
        if let Some(known) = own().find(|known| known.to_lowercase() == name.to_lowercase() && name != ELLIPSIS) {
            bail!("no dimension '{name}'; did you mean '{known}'?");
        }
    }
    let mut unmatched = (0..tensor.rank()).filter(|axis| !by_name.contains(&Some(*axis)));
    let mut order = Vec::new();
    for (group, named) in left.iter().zip(&by_name) {
        let count = if group.is_ellipsis() { tensor.rank() - single } else { 1 };
        order.extend(named.iter().copied().chain(unmatched.by_ref()).take(count));
        // Where some names are the tensor's, one that is not must be a slip, unless it stands for an unnamed axis.
        if let ([name], None, false) = (&group.names[..], named, group.is_ellipsis())
            && by_name.iter().any(Option::is_some)
            && tensor.dims()[order[order.len() - 1]].name.is_some()
        {
            bail!("no dimension '{name}'{}", suggestion(name, own()));
        }
    }
    if let Some(repeated) = (0..order.len()).find(|&position| order[..position].contains(&order[position])) {
        bail!("it names dimension {} twice", tensor.describe(order[repeated]));
    }
    Ok(order)
}

/// The tensor with one axis for each name on the left, and what the pattern calls each of its axes.
fn decompose<'a>(x: Chain, left: &'a [Group], sizes: &[(&str, usize)]) -> Result<(Chain, Vec<&'a str>)> {
    let (order, rank) = (matched_axes(&x.tensor, left)?, x.tensor.rank());
    let (mut x, mut keys) = (x.permute(order), Vec::new());
    let size_of = |name: &str| sizes.iter().find(|(known, _)| *known == name).map(|(_, size)| *size);
    for group in left {
        let axis = keys.len();
        if group.is_ellipsis() {
            keys.extend(std::iter::repeat_n(ELLIPSIS, rank + 1 - left.len()));
            continue;
        }
        x = match &group.names[..] {
            [] => x.expect(axis, 1)?.select(axis, Chain::int(0)?),
            [name] => size_of(name).into_iter().try_fold(x, |x, size| x.expect(axis, size))?,
            names => {
                if let [first, second, ..] = names.iter().filter(|name| size_of(name).is_none()).collect::<Vec<_>>()[..]
                {
                    bail!("the size of '{first}' or '{second}' is needed, as in {{{first}: 2}}");
                }
                split(x, axis, names.iter().map(|name| Dim::new(None, size_of(name))).collect())?
            }
        };
        keys.extend(group.names.iter().map(String::as_str));
    }
    let named = x.tensor.edit(|dims| {
        dims.iter_mut()
            .zip(&keys)
            .filter(|(_, key)| **key != ELLIPSIS)
            .for_each(|(dim, key)| dim.name = Some((*key).to_owned()));
    })?;
    Ok((x.typed(named), keys))
}

fn compose(x: Chain, keys: &[&str], right: &[Group]) -> Result<Chain> {
    let axes = |group: &Group| -> Vec<_> {
        group.names.iter().flat_map(|name| (0..keys.len()).filter(move |&axis| keys[axis] == name)).collect()
    };
    let (mut x, mut axis) = (x.permute(right.iter().flat_map(axes).collect()), 0);
    for group in right {
        let count = axes(group).len();
        if group.is_ellipsis() || count == 1 {
            axis += count;
            continue;
        }
        let names: Option<Vec<_>> = x.tensor.dims()[axis..axis + count].iter().map(|dim| dim.name.clone()).collect();
        x = merge(x, axis, count, names.filter(|names| !names.is_empty()).map(|names| names.join("_")).as_deref())?;
        axis += 1;
    }
    Ok(x)
}
