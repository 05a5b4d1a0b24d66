//! How rows become batches.

use std::collections::HashMap;
use std::str::FromStr;

use tensql_core::eval::Side;
use tensql_core::types::Constant;
use tensql_core::{bail, fault};

use super::Position;

/// The settings of [`batches`](crate::batches).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct BatchOptions {
    /// The rows in a batch.
    pub size: usize,
    /// What pads every column. By default that is the column's own `pad_value`, or 0.
    pub pad_value: Option<PadValue>,
    /// What pads some columns, by their names.
    pub pad_values: HashMap<String, PadValue>,
    /// Whether padding comes before a row's elements.
    pub pad_left: bool,
    /// Adds `<name>_mask` for each column whose shape varies. It is true where the column has data.
    pub masks: bool,
    /// A column of tensors or numbers. Rows of like length or value then share a batch.
    pub bucket_by: Option<String>,
    /// With `bucket_by`, the most that a batch's rows times its longest one may be.
    pub max_tokens: Option<usize>,
    /// A sample is this many neighbouring rows, stacked after the batch axis. One starts at every row.
    pub sequence: Option<usize>,
    /// A column whose steps within a sequence must all be its smallest step.
    pub sequence_by: Option<String>,
    /// A dimension along which rows are joined, and the length of the samples that they are then cut into.
    pub pack: Option<(String, usize)>,
    /// Leaves out what would make a short batch, or give the shards unequal numbers of batches.
    pub drop_last: bool,
    /// This reader's number, and how many there are.
    pub shard: (usize, usize),
    /// Whether all shards get the same number of batches. It is on by default.
    pub even: bool,
    /// Shuffles with this seed.
    pub seed: Option<u64>,
    /// Makes the shuffle one of blocks, which are mixed in a window of this many bytes.
    pub window: Option<usize>,
    /// What `epoch()` gives. Each epoch has an order of its own.
    pub epoch: u64,
    /// Goes on after the [position](crate::Batch::position) of a batch, in its epoch.
    pub resume: Option<Position>,
}

impl BatchOptions {
    /// Batches of this many rows, in the frame's order.
    pub fn new(size: usize) -> Self {
        Self {
            size,
            pad_value: None,
            pad_values: HashMap::new(),
            pad_left: false,
            masks: false,
            bucket_by: None,
            max_tokens: None,
            sequence: None,
            sequence_by: None,
            pack: None,
            drop_last: false,
            shard: (0, 1),
            even: true,
            seed: None,
            window: None,
            epoch: 0,
            resume: None,
        }
    }

    pub(super) fn check(&self) -> tensql_core::Result<()> {
        let pack_length = self.pack.as_ref().map(|pack| pack.1);
        let counts = [
            ("a batch needs a size", Some(self.size)),
            ("a sequence needs a length", self.sequence),
            ("pack needs a length", pack_length),
            ("max_tokens needs a number", self.max_tokens),
        ];
        if let Some((needs, _)) = counts.iter().find(|(_, count)| *count == Some(0)) {
            bail!("{needs} of at least 1");
        }
        match self {
            Self { shard: (index, count), .. } if index >= count => {
                bail!("the shard {:?} needs a number below the count of shards", self.shard)
            }
            Self { max_tokens: Some(_), bucket_by: None, .. } => {
                bail!("max_tokens needs bucket_by, the column whose sizes count")
            }
            Self { sequence_by: Some(_), sequence: None, .. } => {
                bail!("sequence_by needs sequence, the number of rows")
            }
            Self { pack: Some(_), .. } if self.sequence.is_some() || self.bucket_by.is_some() => {
                bail!("pack goes with neither sequence nor bucket_by, as its samples all have one length")
            }
            Self { sequence: Some(_), window: Some(_), .. } => {
                bail!("a shuffle of blocks would part a sequence's rows; use shuffle=True")
            }
            _ => Ok(()),
        }
    }

    /// Whether the order or the samples depend on the values of a column.
    pub(super) fn looks_at_rows(&self) -> bool {
        self.bucket_by.is_some() || self.sequence_by.is_some() || self.pack.is_some()
    }

    pub(super) fn side(&self) -> Side {
        if self.pad_left { Side::Left } else { Side::Right }
    }
}

/// A number or a boolean that pads, from `into` or `parse`. A column's dtype must hold it.
#[derive(Debug, Clone)]
pub struct PadValue(pub(super) Constant);

macro_rules! pad_values {
    ($($kind:ty => $constant:ident),*) => {$(
        impl From<$kind> for PadValue {
            fn from(value: $kind) -> Self {
                Self(Constant::$constant(value.into()))
            }
        }
    )*};
}

pad_values!(bool => Bool, i32 => Int, i64 => Int, u64 => Int, f32 => Float, f64 => Float);

impl FromStr for PadValue {
    type Err = tensql_core::Error;

    fn from_str(text: &str) -> tensql_core::Result<Self> {
        Constant::parse_number(text).map(Self).ok_or_else(|| fault!("pad_value: expected a number, got {text}"))
    }
}
