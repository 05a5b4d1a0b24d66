//! Computes a batch a few rows at a time, once its rows turn out to grow: sparse ones made dense, or images decoded.
//!
//! A batch is sized by what is stored, and only the step that expands it knows by how much.

use std::cell::Cell;
use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::compute::concat;

use super::{referenced_bytes, row_count};
use crate::threads::check_room;
use crate::{Result, bail};

/// The most that several rows expand to at once.
const PIECE_BYTES: usize = 32 << 20;

thread_local! {
    /// The pieces that the current attempt has asked for, if it can be cut.
    static WANTED: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Takes the inputs of some rows, and their numbers.
type Piecework<'a> = dyn FnMut(&[ArrayRef], Range<usize>) -> Result<()> + 'a;

/// Fails if these rows should be expanded in pieces, and [`in_pieces`] will do that.
pub fn may_expand(rows: usize, bytes: usize) -> Result<()> {
    if rows > 1 && bytes > PIECE_BYTES && WANTED.get().is_some() {
        WANTED.set(Some(bytes.div_ceil(PIECE_BYTES)));
        bail!("the rows are too large to expand at once");
    }
    Ok(())
}

/// Calls `run` with all the rows or, if it asks for that before it has changed anything, with each piece of them.
pub fn in_pieces(inputs: &[ArrayRef], run: &mut Piecework) -> Result<()> {
    attempt(inputs, 0, run)
}

/// The result of `run` for all the rows, from [`in_pieces`].
pub fn joined_pieces(inputs: &[ArrayRef], run: impl Fn(&[ArrayRef]) -> Result<ArrayRef>) -> Result<ArrayRef> {
    let (mut parts, mut bytes) = (Vec::<ArrayRef>::new(), 0);
    in_pieces(inputs, &mut |inputs, _| {
        run(inputs).and_then(|part| {
            if let Some(before) = parts.last() {
                bytes += referenced_bytes(before);
                check_room(bytes)?;
            }
            parts.push(part);
            Ok(())
        })
    })?;
    if let [_] = parts[..] {
        Ok(parts.remove(0))
    } else {
        Ok(concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?)
    }
}

fn attempt(inputs: &[ArrayRef], first: usize, run: &mut Piecework) -> Result<()> {
    let rows = row_count(inputs);
    let outside = WANTED.replace((rows > 1).then_some(1));
    let outcome = run(inputs, first..first + rows);
    let (Some(pieces @ 2..), Err(_)) = (WANTED.replace(outside), &outcome) else {
        return outcome.map_err(|error| error.map_row(|row| first + row));
    };
    let step = (rows / pieces).max(1);
    (0..rows).step_by(step).try_for_each(|start| {
        let part = |input: &ArrayRef| {
            if input.len() == 1 { input.clone() } else { input.slice(start, step.min(rows - start)) }
        };
        attempt(&Vec::from_iter(inputs.iter().map(part)), first + start, run)
    })
}
