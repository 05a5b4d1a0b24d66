//! Views, selections and casts of sparse tensors.
//!
//! Each step first runs on zeros of the same shapes, which take no memory. That checks it, and gives the new shapes.

use std::sync::Arc;

use super::super::step::with_open_ends;
use super::super::{Inputs, Lazy, Step, position_of};
use crate::Result;
use crate::column::{Move, Shapes, Sparse, resolve_slice};
use crate::kernels::View;

/// `None` if the step needs the dense tensor.
pub(super) fn run(step: &Step, x: &Sparse, inputs: &Inputs) -> Result<Option<Sparse>> {
    let shapes = || Shapes::like(step.run(Lazy::from(x.zeros()).into(), inputs)?.x.lead()).map(Arc::new);
    Ok(Some(match step {
        Step::Move(Move::Permute(order)) => x.clone().permuted(order)?,
        Step::Move(Move::Insert(_)) | Step::Split { .. } | Step::Merge { .. } | Step::Expect { .. } => {
            Sparse { shapes: shapes()?, ..x.clone() }
        }
        Step::Conform(tensor) => x.zeros().check_shapes(|shape| tensor.check_shape(shape)).map(|()| x.clone())?,
        Step::Cast(dtype, rounding) => {
            Sparse { values: Lazy::from(x.values.clone()).cast(*dtype, *rounding).computed()?.dense()?, ..x.clone() }
        }
        Step::Select { axis, index, dim } => {
            let index = inputs.tensors(index)?;
            picked(x, *axis, shapes()?, |row, size| {
                Ok(Picks::Even { start: position_of(index.int(row), size, dim)?, count: 1, step: 1 })
            })?
        }
        Step::Slice { axis, bounds } => {
            let bounds = bounds.iter().map(|bound| with_open_ends(bound, inputs)).collect::<Result<Vec<_>>>()?;
            picked(x, *axis, shapes()?, |row, size| {
                let (start, count, step) = resolve_slice(size, [0, 1, 2].map(|bound| bounds[bound].int(row)));
                Ok(Picks::Even { start, count, step })
            })?
        }
        Step::Take(take) => {
            let (list, mut last) = (take.list(&x.zeros(), inputs)?.dense()?, None);
            picked(x, take.axis(), shapes()?, |row, size| {
                // A constant list is sorted once.
                if let Some((_, picks)) = last.as_ref().filter(|(known, _)| list.is_constant() && *known == size) {
                    return Ok(Picks::Listed(Arc::clone(picks)));
                }
                let indices =
                    list.cells::<i64>()[list.dense_span(if list.rows().len == 1 { 0 } else { row })].iter().zip(0..);
                let pick = |(&index, new)| Ok((position_of(index, size, &take.picks.dim)?, new));
                let mut picks = indices.map(pick).collect::<Result<Vec<_>>>()?;
                picks.sort_unstable();
                Ok(Picks::Listed(last.insert((size, Arc::<[_]>::from(picks))).1.clone()))
            })?
        }
        _ => return Ok(None),
    }))
}

/// The positions that a row keeps of an axis.
enum Picks {
    Even {
        start: usize,
        count: usize,
        step: isize,
    },
    /// Old positions with their new ones, in order.
    Listed(Arc<[(usize, usize)]>),
}

/// `picks` is given a row and its size on the axis. The new shapes may lack the axis, if one position is kept.
fn picked(
    x: &Sparse,
    axis: usize,
    shapes: Arc<Shapes>,
    mut picks: impl FnMut(usize, usize) -> Result<Picks>,
) -> Result<Sparse> {
    let (mut positions, mut others) = (Vec::new(), Vec::new());
    Sparse::listed(shapes, &x.values, |row, pairs| {
        let (old, picks) = (x.shape(row), picks(row, x.shape(row)[axis])?);
        let count = match &picks {
            Picks::Even { count, .. } => *count,
            Picks::Listed(listed) => listed.len(),
        };
        let new = View::dense(0, old.iter().enumerate().map(|(at, &size)| if at == axis { count } else { size }));
        x.locate(row, |at| isize::from(at == axis), &mut positions);
        x.locate(row, |at| if at == axis { 0 } else { new.strides()[at] }, &mut others);
        for ((&position, &rest), place) in positions.iter().zip(&others).zip(x.span(row)) {
            let pair = |at: usize| ((rest + at as isize * new.strides()[axis]) as i64, place);
            match &picks {
                &Picks::Even { start, step, .. } => {
                    let distance = position - start as isize;
                    let at = if step == 1 {
                        distance
                    } else if distance % step == 0 {
                        distance / step
                    } else {
                        -1
                    };
                    pairs.extend(((at as usize) < count).then(|| pair(at as usize)));
                }
                Picks::Listed(listed) => {
                    let from = listed[listed.partition_point(|pick| pick.0 < position as usize)..].iter();
                    pairs.extend(from.take_while(|pick| pick.0 == position as usize).map(|pick| pair(pick.1)));
                }
            }
        }
        Ok(())
    })
}
