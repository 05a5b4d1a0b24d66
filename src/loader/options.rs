//! How rows become batches.

use std::collections::HashMap;
use std::str::FromStr;

use tensql_core::eval::Side;
use tensql_core::fault;
use tensql_core::types::Constant;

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
    /// Leaves out a short last batch, and gives all shards the same number of rows.
    pub drop_last: bool,
    /// This reader's number, and how many there are.
    pub shard: (usize, usize),
    /// Shuffles with this seed.
    pub seed: Option<u64>,
}

impl BatchOptions {
    /// Batches of this many rows, in the frame's order.
    pub fn new(size: usize) -> Self {
        let (pad_value, pad_values, pad_left, masks, bucket_by, drop_last, seed) = Default::default();
        Self { size, pad_value, pad_values, pad_left, masks, bucket_by, drop_last, shard: (0, 1), seed }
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
