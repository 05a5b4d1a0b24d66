//! One dimension, and how its labels or coordinates meet those of another.

use super::{Coords, Labels};
use crate::{Result, bail, fault};

/// One dimension of a tensor.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Dim {
    /// Its name, if it has one.
    pub name: Option<String>,
    /// Its size, or `None` where that differs from row to row.
    pub size: Option<usize>,
    /// A name for each of its positions.
    pub labels: Option<Labels>,
    /// A number, time or duration for each of its positions. It never has both these and labels.
    pub coords: Option<Coords>,
}

#[doc(hidden)]
impl Dim {
    pub fn new(name: Option<&str>, size: Option<usize>) -> Self {
        Self { name: name.map(str::to_owned), size, labels: None, coords: None }
    }

    /// As messages refer to it: `'pos'`, or its position `axis` if it has no name.
    pub(crate) fn describe(&self, axis: usize) -> String {
        self.name.as_ref().map_or_else(|| axis.to_string(), |name| format!("'{name}'"))
    }

    /// Whether it has labels or coordinates, by which its positions pair with another's.
    pub fn has_keys(&self) -> bool {
        self.labels.is_some() || self.coords.is_some()
    }

    pub fn without_keys(&self) -> Self {
        Self::new(self.name.as_deref(), self.size)
    }

    /// The label or coordinate of a position.
    pub fn key(&self, position: usize) -> Option<String> {
        let label = self.labels.as_ref().map(|labels| labels[position].clone());
        label.or_else(|| self.coords.as_ref().map(|coords| coords.text(position)))
    }

    /// Takes the other's labels or coordinates, unless it has its own.
    pub fn adopt_keys(&mut self, other: &Self) {
        if !self.has_keys() {
            (self.labels, self.coords) = (other.labels.clone(), other.coords.clone());
        }
    }

    /// The same for coordinates alone, and with their size.
    pub fn adopt_coords(&mut self, other: &Self) {
        if !self.has_keys() && other.coords.is_some() && self.size.is_none_or(|size| Some(size) == other.size) {
            (self.size, self.coords) = (other.size, other.coords.clone());
        }
    }

    /// Whether the two have other fixed sizes, and [`Self::order_for`] would not tell more of that.
    pub fn differs_in_size(&self, other: &Self) -> bool {
        let both_have_coords = self.coords.is_some() && other.coords.is_some();
        !both_have_coords && self.size.zip(other.size).is_some_and(|(ours, theirs)| ours != theirs)
    }

    pub(super) fn at(&self, positions: &[usize]) -> Result<Self> {
        let picked =
            |labels: &Labels| Labels::new(positions.iter().map(|&position| labels[position].clone()).collect());
        Ok(Self {
            labels: self.labels.as_ref().map(picked).transpose()?,
            coords: self.coords.as_ref().and_then(|coords| coords.at(positions)),
            ..Self::new(self.name.as_deref(), Some(positions.len()))
        })
    }

    /// Where each of `wanted`'s positions stands among ours, or `None` if they pair as they are.
    ///
    /// For messages, the dimension is `axis`, and `sides` tells where the two come from, `wanted` first.
    pub fn order_for(&self, wanted: &Self, axis: usize, sides: impl Fn() -> String) -> Result<Option<Vec<usize>>> {
        let dim = || format!("dimension {}", if wanted.name.is_some() { wanted } else { self }.describe(axis));
        match (&self.labels, &self.coords, &wanted.labels, &wanted.coords) {
            (Some(ours), _, Some(theirs), _) if ours == theirs => Ok(None),
            (Some(ours), _, Some(theirs), _) => ours
                .positions_of(theirs)
                .map(Some)
                .ok_or_else(|| fault!("{} has different labels in {}", dim(), sides())),
            (_, Some(ours), _, Some(theirs)) => ours.order_for(theirs).map_err(|why| {
                fault!("{} has different coordinates in {}: {why}; pick the same ones with tensor_sel", dim(), sides())
            }),
            _ if self.has_keys() && wanted.has_keys() => bail!(
                "{} has text labels in one and coordinates in the other of {}; set or remove them with tensor_label",
                dim(),
                sides()
            ),
            _ => Ok(None),
        }
    }
}
