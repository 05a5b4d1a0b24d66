//! Functions that take the elements along one axis as a series: sorts, quantiles, shifts, differences and windows.

use std::sync::Arc;

use bytemuck::cast_slice_mut;

use super::{Chain, Concat, Fit, Inputs, Lazy, Picks};
use crate::Result;
use crate::column::{Move, OPEN_END, Rows, Tensors, produce};
use crate::kernels::{Function, Isa, Summary, Tile, View, rolling, sort};
use crate::types::{DType, TensorType};

#[derive(Clone)]
pub enum Series {
    Sort,
    ArgSort,
    /// The axis gets a position for each share. The elements are floats, and the results `float64`.
    Quantiles(Vec<f64>),
    /// Of each element and the one before it.
    Differences(Function),
    /// Moves the elements `by` positions on. Without a fill, those that leave come in at the other end.
    Shift {
        by: Box<Chain>,
        fill: Option<Box<Chain>>,
        tensor: TensorType,
    },
    /// Of floats, in windows of this length.
    Rolling(Summary, usize),
    /// Keeps the elements that have the same position on this other axis, and removes that.
    Diagonal(usize),
}

impl Series {
    /// Whether rows that are joined along another axis can stay so.
    pub(super) fn is_alike_for_all_rows(&self) -> bool {
        !matches!(self, Self::Shift { .. } | Self::Diagonal(_))
    }

    pub(super) fn run(&self, x: Lazy, axis: usize, inputs: &Inputs) -> Result<Lazy> {
        let dtype = x.dtype();
        match self {
            Self::Sort => {
                let wide = dtype.comparable();
                Ok(by_run(x.to(wide), axis, wide, None, |cells, size, out| sort::sort(wide, cells, size, out))?
                    .to(dtype))
            }
            Self::ArgSort => by_run(x.to(dtype.comparable()), axis, DType::Int64, None, |cells, size, out| {
                sort::argsort(dtype.comparable(), cells, size, cast_slice_mut(out))
            }),
            Self::Quantiles(shares) => {
                by_run(x, axis, DType::Float64, Some(shares.len()), |cells, size, out| match size {
                    0 => cast_slice_mut(out).fill(f64::NAN),
                    _ => sort::quantiles(dtype, cells, size, shares, cast_slice_mut(out)),
                })
            }
            Self::Differences(function) => {
                let x = x.kept()?;
                let part = |start, stop| sliced(x.clone(), axis, number(start), number(stop));
                Ok(Lazy::apply(*function, vec![part(1, OPEN_END), part(0, -1)]))
            }
            Self::Shift { by, fill, tensor } => {
                let fill = fill.as_ref().map(|fill| inputs.tensors(fill)).transpose()?;
                shifted(x, axis, inputs.tensors(by)?, fill, tensor)
            }
            &Self::Rolling(how, length) => {
                let x = x.computed()?.dense()?;
                let windows = |view: &View, out: &mut [u8]| {
                    let form = [view.shape()[axis + 1], view.shape()[axis + 2..].iter().product(), length];
                    rolling(Isa::best(), dtype, x.dense_bytes(view), form, how, out);
                    Ok(())
                };
                by_block(&x, x.rows(), dtype, |_| {}, |_, view, out| windows(view, out)).map(Lazy::from)
            }
            &Self::Diagonal(other) => {
                let x = sliced(x.clone(), axis, number(0), x.lead().sizes(&[other]));
                let rest = (0..x.rank() - 1).filter(|&at| at != axis - usize::from(other < axis));
                let positions = rest.fold(counted(x.lead().sizes(&[axis]))?, |list, at| list.moved(Move::Insert(at)));
                let picks = Picks { axis: other, added: 0, fit: Fit::default(), dim: String::new(), from_end: false };
                x.pick(&Arc::new(picks), positions)
            }
        }
    }
}

fn number(value: i64) -> Tensors {
    Tensors::constant(DType::Int64, value)
}

fn sliced(x: Lazy, axis: usize, start: Tensors, stop: Tensors) -> Lazy {
    x.moved(Move::Slice(axis, Arc::new([start, stop, number(1)])))
}

/// A result of `dtype` for `rows`, with the shapes of dense tensors after `reshape`. `write` gets each block that has
/// elements: its first row, its view of `x`, and its memory.
pub(super) fn by_block(
    x: &Tensors,
    rows: &Rows,
    dtype: DType,
    reshape: impl Fn(&mut [usize]),
    mut write: impl FnMut(usize, &View, &mut [u8]) -> Result<()>,
) -> Result<Tensors> {
    let shape = |row, shape: &mut [usize]| {
        x.with_shape(row, |sizes| shape.copy_from_slice(sizes));
        reshape(shape);
        Ok(())
    };
    let mut tile = Tile::default();
    // SAFETY: the target is filled from a tile of its own size.
    unsafe {
        produce(dtype, x.rank(), rows, shape, |block, target| {
            let out = tile.resized(target.bytes.len());
            if !out.is_empty() {
                write(block.start, &x.view(block), out)?;
            }
            target.bytes.write_copy_of_slice(out);
            Ok(())
        })
    }
}

/// Has `write` replace each run along an axis, whose size it is given, by as many results or by `count`.
fn by_run(
    x: Lazy,
    axis: usize,
    dtype: DType,
    count: Option<usize>,
    write: impl Fn(&[u8], usize, &mut [u8]),
) -> Result<Lazy> {
    let last = x.rank() - 1;
    let runs = x
        .moved(Move::Permute((0..=last).filter(|&other| other != axis).chain([axis]).collect()))
        .computed()?
        .dense()?;
    let resize = |shape: &mut [usize]| shape[last] = count.unwrap_or(shape[last]);
    let results = by_block(&runs, runs.rows(), dtype, resize, |_, view, out| {
        write(runs.dense_bytes(view), view.shape()[last + 1], out);
        Ok(())
    })?;
    Ok(Lazy::from(results).moved(Move::Permute((0..axis).chain([last]).chain(axis..last).collect())))
}

fn shifted(x: Lazy, axis: usize, by: Tensors, fill: Option<Tensors>, tensor: &TensorType) -> Result<Lazy> {
    let x = Lazy::from(x.computed()?).for_rows(by.rows())?;
    let (sizes, rows) = (x.lead().sizes(&[axis]), x.rows().and(&by.per_row()));
    // A bound for each row, from its size and its shift.
    let bound = |of: &dyn Fn(i64, i64) -> i64| {
        let at = |row| if rows.is_valid(row) { of(sizes.int(row), by.int(row)) } else { 0 };
        match rows.blocks().next() {
            Some(block) if rows.uniform => Ok(number(at(block.start))),
            _ => Tensors::list((0..rows.len).map(at).collect()).into_rows(Rows::plain(rows.len)),
        }
    };
    let concat = Concat { tensor: tensor.clone(), axis, rest: Vec::new() };
    let Some(fill) = fill else {
        let cut = bound(&|size, by| size - by.rem_euclid(size.max(1)))?;
        let parts = [sliced(x.clone(), axis, cut.clone(), number(OPEN_END)), sliced(x, axis, number(0), cut)];
        return concat.join(&parts.map(|part| part.lead().clone())).map(Lazy::from);
    };
    let filled = |count: Tensors| {
        let like = sliced(x.clone(), axis, number(0), count);
        Fit::default().stretch(vec![like, fill.clone().into()])?.remove(1).computed()
    };
    let (before, after) = (|size: i64, by: i64| by.clamp(0, size), |size: i64, by: i64| -by.clamp(-size, 0));
    let kept = sliced(x.clone(), axis, bound(&after)?, bound(&|size, by| size - before(size, by))?);
    concat.join(&[filled(bound(&before)?)?, kept.computed()?, filled(bound(&after)?)?]).map(Lazy::from)
}

/// For each row, the `int64` from 0 up to its size.
pub(super) fn counted(sizes: Tensors) -> Result<Tensors> {
    let shape = |row, shape: &mut [usize]| {
        let size = sizes.int(row);
        shape.fill(size.try_into().map_err(|_| crate::fault!("the size {size} is negative"))?);
        Ok(())
    };
    // SAFETY: every element of every row is written.
    unsafe {
        produce(DType::Int64, 1, &sizes.per_row(), shape, |_, target| {
            let size = target.view().shape()[1].max(1);
            for row in target.cells().chunks_mut(size) {
                row.iter_mut().zip(0i64..).for_each(|(cell, position)| _ = cell.write(position));
            }
            Ok(())
        })
    }
}

/// Whether each element is among those of the same row of `values`, which have its dtype.
pub(super) fn members(x: Lazy, values: Tensors) -> Result<Lazy> {
    let (x, values) = (x.computed()?.dense()?, values.dense()?);
    let test = |row, view: &View, out: &mut [u8]| {
        sort::members(x.dtype(), x.dense_bytes(view), values.dense_bytes(&values.row_view(row)), out);
        Ok(())
    };
    by_block(&x, &x.rows().and(&values.per_row()), DType::Bool, |_| {}, test).map(Lazy::from)
}
