//! Lines up columns whose chunks end at different rows.

use std::ops::Range;

use arrow::array::ArrayRef;
use tensql_core::{Result, bail};

/// The rows of several operands, of which one of a single row stands for every row.
pub fn common_length(lengths: impl Iterator<Item = usize>) -> Result<usize> {
    let mut lengths = lengths.filter(|&length| length != 1);
    let first = lengths.next().unwrap_or(1);
    match lengths.find(|&length| length != first) {
        Some(other) => bail!("the arguments have {first} and {other} rows"),
        None => Ok(first),
    }
}

/// Some rows of each array, or all of one that is a constant.
pub fn sliced(arrays: &[ArrayRef], rows: Range<usize>) -> Vec<ArrayRef> {
    let slice = |array: &ArrayRef| if array.len() == 1 { array.clone() } else { array.slice(rows.start, rows.len()) };
    arrays.iter().map(slice).collect()
}

/// Runs of rows in which every column is one array, with their lengths. There are none if there are no rows.
pub fn aligned(columns: &[Vec<ArrayRef>]) -> Result<Vec<(usize, Vec<ArrayRef>)>> {
    let lengths: Vec<usize> = columns.iter().map(|chunks| chunks.iter().map(|chunk| chunk.len()).sum()).collect();
    let mut left = common_length(lengths.iter().copied())?;
    let mut chunks: Vec<_> = columns.iter().map(|chunks| chunks.iter().filter(|chunk| !chunk.is_empty())).collect();
    let mut heads: Vec<_> = chunks.iter_mut().filter_map(|chunks| chunks.next().cloned()).collect();
    let varying: Vec<_> = (0..columns.len()).filter(|&column| lengths[column] != 1).collect();
    let mut runs = Vec::new();
    while left > 0 {
        let rows = varying.iter().map(|&column| heads[column].len()).min().unwrap_or(1);
        runs.push((rows, sliced(&heads, 0..rows)));
        left -= rows;
        for &column in &varying {
            let rest = heads[column].slice(rows, heads[column].len() - rows);
            heads[column] = if rest.is_empty() { chunks[column].next().cloned().unwrap_or(rest) } else { rest };
        }
    }
    Ok(runs)
}
