//! Lines up the dimensions and labels of two tensors, by name.

use crate::eval::{Chain, Fit};
use crate::types::{DType, TensorType, order_by_place};
use crate::{Result, bail, fault};

/// Gives `other` the order of dimensions and labels that `lead` has. Labels on the axis `free` are left alone.
///
/// If either has no names at all, dimensions match by position.
pub(super) fn align(other: Chain, lead: &TensorType, free: Option<usize>) -> Result<Chain> {
    let given = other.tensor.clone();
    let by_position = (given.rank() == lead.rank()).then(|| (0..lead.rank()).collect());
    let order = if given.has_names() && lead.has_names() { given.matching_axes(lead) } else { by_position };
    let mut other = other.permute(order.ok_or_else(|| fault!("{lead} and {given} do not have the same dimensions"))?);
    for (axis, dim) in lead.dims().iter().enumerate().filter(|(axis, _)| Some(*axis) != free) {
        if dim.size.zip(other.tensor.dims()[axis].size).is_some_and(|(ours, theirs)| ours != theirs) {
            bail!("dimension {} has different sizes in {lead} and {given}", lead.describe(axis));
        }
        other = other
            .align_labels(axis, dim)
            .map_err(|_| fault!("dimension {} has different labels in {lead} and {given}", lead.describe(axis)))?;
    }
    Ok(other)
}

/// Gives the mask the rank of `x` and its order of dimensions and labels, by the rules of broadcasting.
pub(super) fn align_mask(mut mask: Chain, x: &TensorType) -> Result<(Chain, Fit)> {
    let given = mask.tensor.clone();
    if given.dtype() != DType::Bool {
        bail!("the mask must be bool, not {given}");
    }
    let by_name = given.has_names() && x.has_names();
    let lines_up = given.rank() == x.rank()
        || given.rank() == 0
        || (given.rank() < x.rank() && !given.has_names() && !x.has_names());
    let mut unnamed = (0..x.rank()).filter(|&axis| x.dims()[axis].name.is_none());
    let axis_in_x = |(axis, dim): (usize, &crate::types::Dim)| match &dim.name {
        _ if !by_name => lines_up.then(|| axis + x.rank() - given.rank()),
        Some(name) => x.position(name),
        None => unnamed.next(),
    };
    let Some(axes) = given.dims().iter().enumerate().map(axis_in_x).collect::<Option<Vec<_>>>() else {
        bail!("the mask {given} does not match {x}; name its dimensions after some of the tensor's");
    };
    let order = order_by_place(&axes);
    mask = mask.permute(order);
    for (axis, dim) in x.dims().iter().enumerate() {
        if !axes.contains(&axis) {
            mask = mask.insert(axis, None)?;
            continue;
        }
        // Only a dimension that has a name on neither side may stretch.
        let named = mask.tensor.edit(|dims| dims[axis].name = dims[axis].name.take().or(dim.name.clone()))?;
        let own = &named.dims()[axis];
        if own.size.zip(dim.size).is_some_and(|(masked, size)| masked != size && (masked != 1 || own.name.is_some())) {
            bail!("dimension {} has different sizes in {x} and in the mask {given}", x.describe(axis));
        }
        mask = mask.typed(named).align_labels(axis, dim)?;
    }
    let named = mask.tensor.dims().iter().zip(0..).map(|(dim, axis)| u32::from(dim.name.is_some()) << axis).sum();
    let axes = (0..x.rank()).map(|axis| x.describe(axis)).collect();
    Ok((mask, Fit { axes, operands: vec![("the tensor", u32::MAX), ("the mask", named)] }))
}
