//! Converts a column to another dtype.

use crate::column::{Tensors, produce};
use crate::kernels::{Isa, Rounding, convert};
use crate::types::DType;
use crate::{Result, fault};

pub(super) fn cast(tensors: Tensors, dtype: DType, rounding: Rounding) -> Result<Tensors> {
    if tensors.dtype() == dtype {
        return Ok(tensors);
    }
    let source = tensors.dense()?;
    // SAFETY: `convert` writes the whole target unless it fails.
    unsafe {
        produce(
            dtype,
            source.rank(),
            source.rows(),
            |row, shape| {
                shape.copy_from_slice(source.row_view(row).shape());
                Ok(())
            },
            |rows, target| {
                let view = source.view(rows.clone());
                let Err(position) =
                    convert(Isa::best(), (source.dtype(), source.dense_bytes(&view)), (dtype, target.bytes), rounding)
                else {
                    return Ok(());
                };
                let value = source.describe_cell(view.offset as usize + position)?;
                Err(fault!("{dtype} cannot hold the value {value}")
                    .at_row(rows.start + position / (view.count() / rows.len())))
            },
        )
    }
}
