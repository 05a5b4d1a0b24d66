//! What an engine needs of an aggregate.

use std::ops::Range;

use arrow::array::ArrayRef;

use crate::Result;

/// The group of each row of a batch.
#[derive(Debug, Clone, Copy)]
pub struct Grouping<'a> {
    /// `None` puts every row in group 0.
    pub groups: Option<&'a [usize]>,
    /// The number of groups so far.
    pub total: usize,
}

impl Grouping<'_> {
    pub const SINGLE: Self = Self { groups: None, total: 1 };

    #[inline]
    pub(super) fn group(&self, row: usize) -> usize {
        self.groups.map_or(0, |groups| groups[row])
    }

    /// That of some of the rows.
    pub fn of_rows(self, rows: Range<usize>) -> Self {
        Self { groups: self.groups.map(|groups| &groups[rows]), ..self }
    }

    /// Splits rows into runs of one group.
    pub(super) fn runs(&self, mut rows: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        std::iter::from_fn(move || {
            let start = rows.next()?;
            let same = self.groups.map_or(rows.len(), |groups| {
                groups[rows.clone()].iter().take_while(|&&group| group == groups[start]).count()
            });
            rows.start += same;
            Some((self.group(start), start..rows.start))
        })
    }
}

/// The running state of an aggregate, for any number of groups.
pub trait Aggregate: Send + Sync {
    /// Adds rows. `keys` is binary, and sorts as the call's `ORDER BY` does.
    fn update(&mut self, inputs: &[ArrayRef], keys: Option<&ArrayRef>, grouping: Grouping) -> Result<()>;

    /// Adds what [`Self::state`] gave elsewhere.
    fn merge(&mut self, states: &ArrayRef, grouping: Grouping) -> Result<()>;

    /// The partial results of the first `count` groups.
    fn state(&mut self, count: usize) -> Result<ArrayRef>;

    /// The results of the first `count` groups. More rows may be added afterwards.
    fn finish(&mut self, count: usize) -> Result<ArrayRef>;

    /// Drops the first `count` groups; the rest move down.
    fn forget(&mut self, count: usize);

    /// The bytes that are held.
    fn size(&self) -> usize;
}
