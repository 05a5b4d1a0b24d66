//! Lines up the dimensions, labels and coordinates of two tensors, by name.

use crate::eval::Chain;
use crate::types::TensorType;
use crate::{Result, bail, fault};

/// Gives `other` the order of dimensions and positions that `lead` has. The axis `free` is left alone.
///
/// If either has no names at all, dimensions match by position.
pub(super) fn align(other: Chain, lead: &TensorType, free: Option<usize>) -> Result<Chain> {
    let given = other.tensor.clone();
    let by_position = (given.rank() == lead.rank()).then(|| (0..lead.rank()).collect());
    let order = if given.has_names() && lead.has_names() { given.matching_axes(lead) } else { by_position };
    let mut other = other.permute(order.ok_or_else(|| fault!("{lead} and {given} do not have the same dimensions"))?);
    for (axis, dim) in lead.dims().iter().enumerate().filter(|(axis, _)| Some(*axis) != free) {
        if dim.differs_in_size(&other.tensor.dims()[axis]) {
            bail!("dimension {} has different sizes in {lead} and {given}", lead.describe(axis));
        }
        other = other.align_keys(axis, dim, || format!("{lead} and {given}"))?;
    }
    Ok(other)
}
