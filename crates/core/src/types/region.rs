//! A part of each tensor of a column, which a file may be able to give without the rest.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{ColumnType, Dim};
use crate::Result;

/// A run of positions on one axis, with all of the others.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub axis: usize,
    pub positions: Range<usize>,
    /// Otherwise it has one position, and the axis is removed.
    pub keeps_axis: bool,
}

impl Region {
    /// What is left of a list with an entry for each axis. `cut` stands for ours, if that is kept.
    pub fn apply<T>(&self, entries: &mut Vec<T>, cut: T) {
        entries.splice(self.axis..=self.axis, self.keeps_axis.then_some(cut));
    }
}

impl ColumnType {
    /// The type of a region whose elements stay in their stored order, but without labels on its axis. With it comes the
    /// same region of the stored axes.
    pub fn cut(&self, region: &Region) -> Result<(Self, Region)> {
        let (stored, mut order) = (self.order[region.axis], self.order.clone());
        let dim = Dim::new(self.tensor.dims()[region.axis].name.as_deref(), Some(region.positions.len()));
        region.apply(&mut order, stored);
        order.iter_mut().filter(|axis| !region.keeps_axis && **axis > stored).for_each(|axis| *axis -= 1);
        let tensor = self.tensor.edit(|dims| region.apply(dims, dim))?;
        Ok((Self { tensor, order, fill: self.fill.clone() }, Region { axis: stored, ..region.clone() }))
    }
}
