//! Gives one axis another size.

use bytemuck::{cast_slice, cast_slice_mut};

use super::Lazy;
use super::series::by_block;
use crate::kernels::resample::{Taps, nearest};
use crate::types::DType;
use crate::{Result, bail};

#[derive(Clone)]
pub struct Resize {
    pub axis: usize,
    pub size: usize,
    /// Otherwise the elements are `uint8`, `float32` or `float64`.
    pub is_nearest: bool,
    /// The axis, for messages.
    pub dim: String,
}

impl Resize {
    pub(super) fn run(&self, x: Lazy) -> Result<Lazy> {
        x.lead()
            .check_shapes(|shape| if shape[self.axis] == 0 { bail!("{} has no elements", self.dim) } else { Ok(()) })?;
        let (x, axis) = (x.computed()?.dense()?, self.axis + 1);
        let resized = by_block(
            &x,
            x.rows(),
            x.dtype(),
            |shape| shape[self.axis] = self.size,
            |_, view, out| {
                let (cells, size, inner) =
                    (x.dense_bytes(view), view.shape()[axis], view.shape()[axis + 1..].iter().product::<usize>());
                let taps = || Taps::bilinear(size, self.size);
                match x.dtype() {
                    dtype if self.is_nearest => nearest(cells, [size, self.size, inner * dtype.width()], out),
                    DType::UInt8 => taps().bytes(cells, inner, out),
                    DType::Float32 => taps().floats::<f32>(cast_slice(cells), inner, cast_slice_mut(out)),
                    _ => taps().floats::<f64>(cast_slice(cells), inner, cast_slice_mut(out)),
                }
                Ok(())
            },
        );
        resized.map(Lazy::from)
    }
}
