//! A part of each tensor of a column, which a file may be able to give without the rest.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{ColumnType, Dim, TensorType};
use crate::Result;

/// What is kept of one axis.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Cut {
    All,
    /// The axis is removed.
    One(usize),
    /// `size` positions, each `step` after the one before.
    Even {
        start: usize,
        size: usize,
        step: isize,
    },
    /// In any order, and perhaps with repeats.
    Listed(Vec<usize>),
}

impl Cut {
    pub const NONE: Self = Self::Even { start: 0, size: 0, step: 1 };

    /// The shortest way to say these positions.
    pub fn of(positions: Vec<usize>) -> Self {
        let step = |pair: &[usize]| pair[1].wrapping_sub(pair[0]) as isize;
        match positions.windows(2).next().map_or(1, step) {
            first if first != 0 && positions.windows(2).all(|pair| step(pair) == first) => {
                Self::Even { start: positions.first().copied().unwrap_or(0), size: positions.len(), step: first }
            }
            _ => Self::Listed(positions),
        }
    }

    /// How many positions it keeps of an axis of this size.
    pub fn count(&self, whole: usize) -> usize {
        match self {
            Self::All => whole,
            Self::One(_) => 1,
            Self::Even { size, .. } => *size,
            Self::Listed(positions) => positions.len(),
        }
    }

    /// Where the position that it keeps as number `at` lies.
    pub fn position(&self, at: usize) -> usize {
        match self {
            Self::All => at,
            Self::One(position) => *position,
            Self::Even { start, step, .. } => start.wrapping_add_signed(at as isize * step),
            Self::Listed(positions) => positions[at],
        }
    }

    /// Its positions, if it has some and they follow one another.
    pub fn run(&self) -> Option<Range<usize>> {
        match *self {
            Self::One(start) | Self::Even { start, size: 1, .. } => Some(start..start + 1),
            Self::Even { start, size: size @ 1.., step: 1 } => Some(start..start + size),
            _ => None,
        }
    }

    /// A cut of what this one leaves, as one of the whole axis.
    pub fn then(&self, inner: &Self) -> Self {
        match (self, inner) {
            (Self::All, cut) | (cut, Self::All) => cut.clone(),
            (_, Self::One(at)) => Self::One(self.position(*at)),
            (_, Self::Even { size: 0, .. }) => Self::NONE,
            (&Self::Even { step: outer, .. }, &Self::Even { start, size, step }) => {
                Self::Even { start: self.position(start), size, step: outer * step }
            }
            _ => Self::of((0..inner.count(0)).map(|at| self.position(inner.position(at))).collect()),
        }
    }
}

impl Dim {
    /// What a cut leaves of a dimension of fixed size. Labels cannot repeat, and coordinates that would are dropped.
    #[doc(hidden)]
    pub fn cut(&self, cut: &Cut) -> Result<Self> {
        match cut {
            Cut::All => Ok(self.clone()),
            _ if !self.has_keys() => Ok(Self::new(self.name.as_deref(), Some(cut.count(0)))),
            _ => self.at(&Vec::from_iter((0..cut.count(0)).map(|at| cut.position(at)))),
        }
    }
}

/// A cut for each axis.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Region(pub Vec<Cut>);

impl Region {
    pub fn whole(rank: usize) -> Self {
        Self(vec![Cut::All; rank])
    }

    /// All of every other axis.
    pub fn along(rank: usize, axis: usize, cut: Cut) -> Self {
        let mut region = Self::whole(rank);
        region.0[axis] = cut;
        region
    }

    pub fn is_whole(&self) -> bool {
        self.0.iter().all(|cut| *cut == Cut::All)
    }

    /// The axes that are not removed.
    pub fn kept(&self) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(|&axis| !matches!(self.0[axis], Cut::One(_)))
    }

    /// What it leaves of a shape.
    pub fn shape(&self, whole: &[usize]) -> Vec<usize> {
        self.kept().map(|axis| self.0[axis].count(whole[axis])).collect()
    }

    /// A region of what this one leaves, as one of the whole.
    pub fn then(&self, inner: &Self) -> Self {
        let mut both = self.clone();
        for (axis, cut) in self.kept().zip(&inner.0) {
            both.0[axis] = self.0[axis].then(cut);
        }
        both
    }

    /// As in `'level': 2, 'lat': 20..41`. Other regions of these tensors have other texts.
    pub fn describe(&self, tensor: &TensorType) -> String {
        const SHOWN: usize = 12;
        let cut = |(axis, cut): (usize, &Cut)| {
            let text = match (cut, cut.run()) {
                (Cut::All, _) => return None,
                (Cut::One(position), _) => position.to_string(),
                (_, Some(run)) => format!("{run:?}"),
                (Cut::Even { size: 0, .. }, _) => "none".to_owned(),
                (Cut::Even { start, size, step }, _) => format!("{size} from {start} by {step}"),
                (Cut::Listed(positions), _) if positions.len() <= SHOWN => format!("{positions:?}"),
                (Cut::Listed(positions), _) => {
                    let hasher = std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new();
                    let sum = std::hash::BuildHasher::hash_one(&hasher, positions);
                    format!("{} from {} to {} #{sum:x}", positions.len(), positions[0], positions[positions.len() - 1])
                }
            };
            Some(format!("{}: {text}", tensor.describe(axis)))
        };
        Vec::from_iter(self.0.iter().enumerate().filter_map(cut)).join(", ")
    }
}

impl ColumnType {
    /// The type of a region whose elements stay in their stored order, and the same region of the stored axes.
    pub fn cut(&self, region: &Region) -> Result<(Self, Region)> {
        let dim = |axis: usize| self.tensor.dims()[axis].cut(&region.0[axis]);
        let tensor = TensorType::new(self.tensor.dtype(), region.kept().map(dim).collect::<Result<_>>()?)?;
        let place = |axis: usize| region.kept().filter(|&other| self.order[other] < self.order[axis]).count();
        let stored = super::order_by_place(&self.order).into_iter().map(|axis| region.0[axis].clone()).collect();
        Ok((
            Self { tensor, order: region.kept().map(place).collect(), fill: self.fill.clone(), is_sparse: false },
            Region(stored),
        ))
    }
}
