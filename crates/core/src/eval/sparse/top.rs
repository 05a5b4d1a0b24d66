//! The largest elements of each run of a sparse tensor.
//!
//! A run is cut down to the elements that it keeps and its first few zeros. No other zero can be among the largest.

use super::super::Lazy;
use super::super::along::largest;
use crate::column::{Extents, Move, Sparse, Stored, Tensors, checked_count, gathered, may_expand};
use crate::{Result, bail};

/// As for dense tensors.
pub fn top_k(x: Sparse, axis: usize, k: usize, dim: &str) -> Result<[Lazy; 2]> {
    x.zeros().check_shapes(|shape| match shape[axis] {
        size if size < k => bail!("k is {k}, but {dim} has size {size}"),
        _ => Ok(()),
    })?;
    let last = x.shapes.rank() - 1;
    let x = x.permuted(&Vec::from_iter((0..=last).filter(|&other| other != axis).chain([axis])))?;
    let (values, positions) = shortened(&x, k)?;
    let [largest, places] = largest(values.clone().into(), last, k, dim)?;
    let places = places.computed()?.dense()?;
    let of_row = |row: usize| {
        let (first, width) = (
            values.dense_span(row).start,
            if values.rows().is_valid(row) { values.row_view(row).shape()[last] } else { 0 },
        );
        let places = places.cells::<i64>()[places.dense_span(row)].iter().enumerate();
        places.map(move |(at, &place)| first + at / k * width + place as usize)
    };
    let found = gathered(&positions, (0..x.rows().len).flat_map(of_row)).elements();
    let back = Move::Permute((0..axis).chain([last]).chain(axis..last).collect());
    Ok([largest.moved(back.clone()), Lazy::from(places.clone().with_elements(found)).moved(back)])
}

/// Dense tensors whose runs along the last axis have at least `zeros` of their zeros, where there are so many, and a list
/// of each element's old position.
fn shortened(x: &Sparse, zeros: usize) -> Result<(Tensors, Tensors)> {
    let (rank, mut offsets, mut shapes) = (x.shapes.rank(), vec![0], Vec::new());
    let (mut places, mut positions) = (Vec::new(), Vec::<i64>::new());
    for row in 0..x.rows().len {
        let mut shape = x.shape(row).to_vec();
        if x.rows().is_valid(row) {
            let size = shape[rank - 1] as i64;
            let longest = x.indices_of(row).chunk_by(|a, b| a / size == b / size).map(<[_]>::len).max().unwrap_or(0);
            shape[rank - 1] = shape[rank - 1].min(longest + zeros);
            let (width, count, mut kept) = (shape[rank - 1], checked_count(&shape)?, x.span(row));
            may_expand(x.rows().len, 16 * (places.len() + count) * x.rows().len / (row + 1))?;
            for first in (0..count.checked_div(width).unwrap_or(0) as i64).map(|run| run * size) {
                let own = x.indices[kept.clone()].iter().take_while(|&&index| index < first + size).count();
                let (mut room, mut next) = (width - own, 0);
                for (place, position) in
                    kept.by_ref().take(own).map(|at| (at, x.indices[at] - first)).chain([(usize::MAX, size)])
                {
                    let gap = room.min((position - next) as usize);
                    positions.extend((next..).take(gap).chain((position < size).then_some(position)));
                    places.extend(std::iter::repeat_n(usize::MAX, gap).chain((position < size).then_some(place)));
                    (room, next) = (room - gap, position + 1);
                }
            }
        }
        offsets.push(places.len() as i64);
        shapes.extend(shape.iter().map(|&size| size as i32));
    }
    let values = gathered(&x.values, places.into_iter()).into_stored()?.values;
    let (extents, nulls) = (Extents::new(rank, offsets, shapes), x.rows().nulls.clone());
    Ok((Tensors::load(Stored { values, len: x.rows().len, nulls, extents })?, Tensors::list(positions)))
}
