//! Numbers that look random, and depend on their keys alone.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, UInt64Type};

use super::{Args, Bound};
use crate::column::{Rows, row_count};
use crate::types::describe;
use crate::{Result, bail};

ops! {
    /// A `float64` from 0 up to 1, without it, that depends on its keys alone, and is the same in every run. They are numbers,
    /// text, bytes, times or booleans. It is NULL if one is.
    random_from(key: Data; rest: Rest) = Scalar(random_from),
    form "key, …",
    methods [random_from(), random_from_with(other)],
    example "random_from(x, 'top') FROM (VALUES (7)) t(x)" => "0.8328603181525127";
}

/// SplitMix64's output function, in which each bit changes half of the others.
pub fn mixed(state: u64, word: u64) -> u64 {
    let word = (state ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

pub fn mixed_bytes(state: u64, bytes: &[u8]) -> u64 {
    let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let (whole, rest) = bytes.as_chunks();
    let state =
        whole.iter().fold(mixed(state, bytes.len() as u64), |state, &word| mixed(state, u64::from_le_bytes(word)));
    mixed(state, word(rest))
}

/// The type in which a key is read, so that its value counts and not its width.
fn read_as(kind: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match kind {
        Dictionary(_, values) => return read_as(values),
        UInt64 => UInt64,
        Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => LargeBinary,
        Timestamp(_, zone) => Timestamp(arrow::datatypes::TimeUnit::Microsecond, zone.clone()),
        Null | Boolean | Date32 | Date64 | Duration(_) => Int64,
        _ if kind.is_integer() => Int64,
        _ if kind.is_numeric() => Float64,
        _ => return None,
    })
}

fn words(keys: &ArrayRef, kind: &DataType) -> Result<Vec<u64>> {
    let keys = cast(keys, kind)?;
    let of_float = |&value: &f64| match value as i64 {
        whole if whole as f64 == value => whole as u64,
        _ => if value.is_nan() { f64::NAN } else { value }.to_bits(),
    };
    Ok(match kind {
        DataType::UInt64 => keys.as_primitive::<UInt64Type>().values().to_vec(),
        DataType::Float64 => keys.as_primitive::<Float64Type>().values().iter().map(of_float).collect(),
        DataType::LargeBinary => {
            keys.as_binary::<i64>().iter().map(|key| mixed_bytes(0, key.unwrap_or_default())).collect()
        }
        _ => {
            cast(&keys, &DataType::Int64)?.as_primitive::<Int64Type>().values().iter().map(|&key| key as u64).collect()
        }
    })
}

fn random_from(args: &Args) -> Result<Bound> {
    let kind = |index| match read_as(args.field(index).data_type()) {
        Some(kind) => Ok(kind),
        None => bail!("a key is a number, text, bytes, a time or a boolean, not {}", describe(args.field(index))),
    };
    let kinds = (0..args.count()).map(kind).collect::<Result<Vec<_>>>()?;
    Ok(Bound::new(DataType::Float64, move |inputs| {
        let (mut rows, mut states) = (Rows::plain(row_count(inputs)), vec![0; row_count(inputs)]);
        for (keys, kind) in inputs.iter().zip(&kinds) {
            rows = rows.and(&Rows { nulls: keys.logical_nulls(), ..Rows::plain(keys.len()) });
            states
                .iter_mut()
                .zip(words(keys, kind)?.iter().cycle())
                .for_each(|(state, &word)| *state = mixed(*state, word));
        }
        let shares = states.into_iter().map(|state| (state >> 11) as f64 / (1u64 << 53) as f64);
        Ok(Arc::new(Float64Array::new(shares.collect(), rows.nulls)))
    }))
}
