//! The rows of a computation, in blocks that one kernel call can take.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;

/// How many rows there are, which are null, and whether one view can span several of them.
#[derive(Debug, Clone)]
pub struct Rows {
    pub len: usize,
    pub nulls: Option<NullBuffer>,
    pub uniform: bool,
}

/// The rows of a call's inputs, of which one of a single row is a constant.
pub fn row_count(inputs: &[ArrayRef]) -> usize {
    inputs.iter().map(|input| input.len()).find(|&len| len != 1).unwrap_or(1)
}

impl Rows {
    /// Rows of one shape, none of them null.
    pub fn plain(len: usize) -> Self {
        Self { len, nulls: None, uniform: true }
    }

    /// Rows that are each written on their own, from whether each is valid.
    pub fn one_by_one(valid: impl Iterator<Item = bool>) -> Self {
        let nulls: NullBuffer = valid.collect();
        Self { len: nulls.len(), nulls: Some(nulls).filter(|nulls| nulls.null_count() > 0), uniform: false }
    }

    /// The rows of a result of two operands. An operand of one row is a constant, and stands for every row.
    pub fn and(&self, other: &Self) -> Self {
        let len = if self.len == 1 { other.len } else { self.len };
        let nulls = |rows: &Self| match &rows.nulls {
            Some(nulls) if rows.len != len => nulls.is_null(0).then(|| NullBuffer::new_null(len)),
            nulls => nulls.clone(),
        };
        Self {
            len,
            nulls: NullBuffer::union(nulls(self).as_ref(), nulls(other).as_ref()),
            uniform: self.uniform && other.uniform,
        }
    }

    pub fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    pub fn has_nulls(&self) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.null_count() > 0)
    }

    /// The rows that are not null: in runs if they are uniform, else one at a time.
    pub fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        self.blocks_in(0..self.len)
    }

    /// As [`Self::blocks`], among some of the rows.
    pub fn blocks_in(&self, mut rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let start = rows.find(|&row| self.is_valid(row))?;
            if self.uniform {
                let null = self.nulls.as_ref().and_then(|nulls| rows.clone().find(|&row| nulls.is_null(row)));
                rows.start = null.unwrap_or(rows.end);
            }
            Some(start..rows.start)
        })
    }
}
