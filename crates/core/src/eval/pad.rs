//! Pads or cuts each row to given lengths.

use std::str::FromStr;

use arrow::array::ArrayRef;

use super::Chain;
use crate::column::{Target, Tensors, produce};
use crate::kernels::View;
use crate::{Error, Result, bail, fault};

/// The end of a dimension that is padded or cut.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Side {
    #[default]
    Right,
    Left,
}

impl FromStr for Side {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "right" => Ok(Self::Right),
            "left" => Ok(Self::Left),
            _ => bail!("the side is 'right' or 'left', not '{text}'"),
        }
    }
}

#[derive(Clone)]
pub struct Pad {
    /// An `int64` for each axis that changes.
    pub lengths: Vec<Option<Chain>>,
    /// A scalar of the tensor's dtype.
    pub fill: Chain,
    pub side: Side,
}

impl Pad {
    pub(super) fn run(&self, source: &Tensors, inputs: &[ArrayRef]) -> Result<Tensors> {
        let fill = self.fill.run(inputs)?;
        let lengths = self.lengths.iter().map(|length| length.as_ref().map(|length| length.run(inputs)).transpose());
        let lengths = lengths.collect::<Result<Vec<_>>>()?;
        let rows =
            lengths.iter().flatten().fold(source.rows().and(fill.rows()), |rows, length| rows.and(&length.per_row()));
        let shape = |row, shape: &mut [usize]| {
            shape.copy_from_slice(source.row_view(row).shape());
            for (size, length) in shape.iter_mut().zip(&lengths) {
                if let Some(length) = length.as_ref().map(|length| length.int(row)) {
                    *size = usize::try_from(length).map_err(|_| fault!("the length {length} is negative"))?;
                }
            }
            Ok(())
        };
        // SAFETY: `place` writes all of the view that it is given, which is the whole target.
        unsafe {
            produce(source.dtype(), source.rank(), &rows, shape, |rows, target| {
                place(target, target.view(), (source, source.view(rows.clone())), (&fill, fill.view(rows)), self.side);
                Ok(())
            })
        }
    }
}

/// Writes every element of `to` exactly once: the source where it reaches, and the fill around it.
/// The first axis of all three views is the rows.
pub(super) fn place(
    target: &mut Target,
    mut to: View,
    (source, mut from): (&Tensors, View),
    (fill, fills): (&Tensors, View),
    side: Side,
) {
    for axis in 1..to.shape().len() {
        let (have, want) = (from.shape()[axis], to.shape()[axis]);
        let start = if side == Side::Left { have.abs_diff(want) } else { 0 };
        if have > want {
            from.narrow(axis, start, want);
        } else if have < want {
            let mut gap = to;
            gap.narrow(axis, if side == Side::Left { 0 } else { have }, want - have);
            let mut fills = fills;
            for (axis, &size) in gap.shape().iter().enumerate().skip(1) {
                fills.insert(axis, size);
            }
            target.copy(fill, &fills, &gap);
            to.narrow(axis, start, have);
        }
    }
    target.copy(source, &from, &to);
}
