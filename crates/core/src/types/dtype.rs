//! Element types.

use std::fmt;
use std::str::FromStr;

use arrow::datatypes::DataType;

use crate::{Error, Result, fault};

macro_rules! dtypes {
    ($($variant:ident $name:literal $arrow:ident $(($size:literal))? $width:literal,)*) => {
        /// The type of a tensor's elements.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl DType {
            /// Every dtype.
            pub const ALL: &[DType] = &[$(Self::$variant),*];

            /// NumPy's name for this dtype.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Bytes in an element. Kernels give a boolean a whole byte.
            pub fn width(self) -> usize {
                match self { $(Self::$variant => $width,)* }
            }

            /// The Arrow type of an element.
            pub fn to_arrow(self) -> DataType {
                match self { $(Self::$variant => DataType::$arrow$(($size))?,)* }
            }

            /// The dtype of the elements of what is known to be a tensor.
            #[doc(hidden)]
            pub fn of_elements(data_type: &DataType) -> Option<Self> {
                match data_type {
                    $(DataType::$arrow$(($size))? => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

dtypes! {
    Bool "bool" Boolean 1,
    Int8 "int8" Int8 1,
    Int16 "int16" Int16 2,
    Int32 "int32" Int32 4,
    Int64 "int64" Int64 8,
    UInt8 "uint8" UInt8 1,
    UInt16 "uint16" UInt16 2,
    UInt32 "uint32" UInt32 4,
    UInt64 "uint64" UInt64 8,
    Float16 "float16" Float16 2,
    Float32 "float32" Float32 4,
    Float64 "float64" Float64 8,
    BFloat16 "bfloat16" FixedSizeBinary(2) 2,
}

impl DType {
    /// The dtype of an Arrow number or boolean.
    pub fn from_arrow(data_type: &DataType) -> Option<Self> {
        Self::of_elements(data_type).filter(|&dtype| dtype != Self::BFloat16)
    }

    /// The dtype in which SQL and arithmetic read an element. Only `bfloat16` has another than its own.
    pub fn plain(self) -> Self {
        if self == Self::BFloat16 { Self::Float32 } else { self }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::BFloat16 | Self::Float16 | Self::Float32 | Self::Float64)
    }

    pub(crate) fn is_integer(self) -> bool {
        self != Self::Bool && !self.is_float()
    }

    /// The values of a dtype of integers.
    pub fn range(self) -> std::ops::Range<i128> {
        let count = 1 << (8 * self.width());
        if self.to_arrow().is_signed_integer() { -count / 2..count / 2 } else { 0..count }
    }

    /// The dtype in which two tensors meet: as in NumPy, but an integer with a float gives that float.
    pub(crate) fn promote(self, other: Self) -> Result<Self> {
        if self != other && [self, other].contains(&Self::BFloat16) {
            return self.plain().promote(other.plain());
        }
        let kind = |dtype: Self| (dtype != Self::Bool, dtype.is_float());
        let (low, high) =
            if (kind(self), self.width()) <= (kind(other), other.width()) { (self, other) } else { (other, self) };
        let is_signed = |dtype: Self| dtype.to_arrow().is_signed_integer();
        if !low.is_integer() || high.is_float() || is_signed(low) == is_signed(high) {
            return Ok(high);
        }
        let width = if is_signed(high) && low.width() < high.width() { high.width() } else { 2 * high.width() };
        let wider = Self::ALL.iter().copied().find(|&dtype| is_signed(dtype) && dtype.width() == width);
        wider.ok_or_else(|| fault!("no dtype holds both {self} and {other}; convert one with tensor_cast"))
    }

    pub(crate) fn of_sum(self) -> Self {
        match self {
            Self::BFloat16 | Self::Float16 | Self::Float32 => Self::Float32,
            Self::Float64 => Self::Float64,
            Self::UInt8 | Self::UInt16 | Self::UInt32 | Self::UInt64 => Self::UInt64,
            _ => Self::Int64,
        }
    }

    /// The narrowest of `float32`, `float64`, `int64` and `uint64` that holds every value exactly.
    pub(crate) fn comparable(self) -> Self {
        if self.width() == 8 { self } else { self.of_mean() }
    }

    /// What a function of fractions gives.
    pub(crate) fn as_float(self) -> Self {
        if self.is_float() { self.plain() } else { self.of_mean() }
    }

    pub(crate) fn of_mean(self) -> Self {
        if self.width() <= 2 || self == Self::Float32 { Self::Float32 } else { Self::Float64 }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name().eq_ignore_ascii_case(text)).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|dtype| dtype.name()).collect();
            fault!("no dtype '{text}'; the dtypes are {}", names.join(", "))
        })
    }
}
