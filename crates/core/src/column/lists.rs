//! One face for Arrow's kinds of list.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, FixedSizeListArray, LargeListArray, ListArray, MapArray, OffsetSizeTrait,
};
use arrow::buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::compute::nullif;
use arrow::datatypes::{DataType, FieldRef};

use crate::kernels::Isa;
use crate::{Result, bail, fault};

#[derive(Clone)]
enum Offsets {
    Fixed(usize),
    Small(OffsetBuffer<i32>),
    Large(OffsetBuffer<i64>),
}

/// A list, large list, fixed-size list or map array.
#[derive(Clone)]
pub struct Lists {
    offsets: Offsets,
    pub len: usize,
    pub nulls: Option<NullBuffer>,
    /// The items of all the lists, and perhaps more on either side.
    pub values: ArrayRef,
}

impl Lists {
    pub fn of(array: &dyn Array) -> Option<Self> {
        let (offsets, values) = match array.data_type() {
            DataType::List(_) => {
                (Offsets::Small(array.as_list().offsets().clone()), array.as_list::<i32>().values().clone())
            }
            DataType::LargeList(_) => {
                (Offsets::Large(array.as_list().offsets().clone()), array.as_list::<i64>().values().clone())
            }
            DataType::FixedSizeList(_, size) => {
                (Offsets::Fixed(*size as usize), array.as_fixed_size_list().values().clone())
            }
            DataType::Map(..) => {
                (Offsets::Small(array.as_map().offsets().clone()), Arc::new(array.as_map().entries().clone()) as _)
            }
            _ => return None,
        };
        Some(Self {
            offsets,
            len: array.len(),
            nulls: array.nulls().filter(|nulls| nulls.null_count() > 0).cloned(),
            values,
        })
    }

    /// As [`Self::of`], for an array whose type says that it is a list.
    pub fn expect(array: &dyn Array) -> Result<Self> {
        Self::of(array).ok_or_else(|| fault!("expected a list, got {}", array.data_type()))
    }

    pub fn fixed_size(&self) -> Option<usize> {
        if let Offsets::Fixed(size) = self.offsets { Some(size) } else { None }
    }

    /// Where list `index` starts in `values`; `index` may be one past the last list.
    #[inline]
    pub fn start(&self, index: usize) -> usize {
        match &self.offsets {
            Offsets::Fixed(size) => index * size,
            Offsets::Small(offsets) => offsets[index] as usize,
            Offsets::Large(offsets) => offsets[index] as usize,
        }
    }

    #[inline]
    pub fn range(&self, index: usize) -> Range<usize> {
        self.start(index)..self.start(index + 1)
    }

    pub fn is_valid(&self, index: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(index))
    }

    /// Whether each of these lists has `size` items.
    #[inline]
    pub fn all_have(&self, lists: Range<usize>, size: usize) -> bool {
        // A fold with no early exit vectorises.
        fn steps<T: Copy + Into<i64>>(offsets: &[T], size: usize) -> bool {
            offsets.iter().zip(&offsets[1..]).fold(true, |same, (&a, &b)| same & (b.into() - a.into() == size as i64))
        }
        match &self.offsets {
            Offsets::Fixed(fixed) => *fixed == size || lists.is_empty(),
            Offsets::Small(offsets) => steps(&offsets[lists.start..=lists.end], size),
            Offsets::Large(offsets) => steps(&offsets[lists.start..=lists.end], size),
        }
    }

    /// The items from the first list's to the last's.
    pub fn used_values(&self) -> ArrayRef {
        self.values.slice(self.start(0), self.start(self.len) - self.start(0))
    }

    /// The start of each list and the end of the last, in [`Self::used_values`].
    pub fn used_offsets(&self) -> impl Iterator<Item = usize> {
        (0..=self.len).map(|index| self.start(index) - self.start(0))
    }

    /// [`Self::used_offsets`], all at once.
    pub(super) fn wide_offsets(&self) -> ScalarBuffer<i64> {
        let first = self.start(0) as i64;
        match &self.offsets {
            Offsets::Fixed(_) => self.used_offsets().map(|offset| offset as i64).collect(),
            Offsets::Small(offsets) => offsets.iter().map(|&offset| i64::from(offset) - first).collect(),
            Offsets::Large(offsets) if first == 0 => offsets.inner().clone(),
            Offsets::Large(offsets) => offsets.iter().map(|&offset| offset - first).collect(),
        }
    }

    /// The list that holds item `position` of [`Self::used_values`].
    pub fn owner(&self, position: usize) -> usize {
        self.used_offsets().skip(1).take_while(|&end| end <= position).count()
    }
}

/// An array of the list or map type `kind`, whose lists start at `offsets` in `values`.
pub fn list_of(
    kind: &DataType,
    offsets: impl Iterator<Item = usize>,
    values: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    if values.len() > i32::MAX as usize && matches!(kind, DataType::List(_) | DataType::Map(..)) {
        bail!(
            "one batch holds {} elements, more than an Arrow list can; lower datafusion.execution.batch_size",
            values.len()
        );
    }
    fn small(offsets: impl Iterator<Item = usize>) -> OffsetBuffer<i32> {
        offset_buffer(Vec::from_iter(offsets.map(|offset| offset as i32)).into())
    }
    Ok(match kind {
        DataType::List(item) => Arc::new(ListArray::try_new(item.clone(), small(offsets), values, nulls)?),
        DataType::LargeList(item) => {
            let offsets = offset_buffer(offsets.map(|offset| offset as i64).collect());
            Arc::new(LargeListArray::try_new(item.clone(), offsets, values, nulls)?)
        }
        DataType::FixedSizeList(item, size) => fixed_list(item, *size, values, nulls, offsets.count() - 1)?,
        DataType::Map(entries, sorted) => {
            Arc::new(MapArray::try_new(entries.clone(), small(offsets), values.as_struct().clone(), nulls, *sorted)?)
        }
        other => bail!("expected a list, got {other}"),
    })
}

/// As [`OffsetBuffer::new`], with a check that vectorises.
pub(super) fn offset_buffer<T: OffsetSizeTrait>(offsets: ScalarBuffer<T>) -> OffsetBuffer<T> {
    let ascend = Isa::best().run(
        #[inline(always)]
        || offsets.iter().zip(&offsets[1..]).fold(true, |all, (start, end)| all & (start <= end)),
    );
    assert!(ascend && offsets[0] >= T::zero(), "offsets ascend from 0 or more");
    // SAFETY: that is all that it asks for.
    unsafe { OffsetBuffer::new_unchecked(offsets) }
}

pub(super) fn fixed_list(
    item: &FieldRef,
    size: i32,
    values: ArrayRef,
    nulls: Option<NullBuffer>,
    len: usize,
) -> Result<ArrayRef> {
    Ok(Arc::new(FixedSizeListArray::try_new_with_length(item.clone(), size, values, nulls, len)?))
}

/// `array`, also null wherever `nulls` is. A struct's fields may hold anything under its own nulls.
pub fn with_nulls(array: &ArrayRef, nulls: Option<&NullBuffer>) -> Result<ArrayRef> {
    match nulls {
        Some(nulls) if nulls.null_count() > 0 => Ok(nullif(array, &BooleanArray::new(!nulls.inner(), None))?),
        _ => Ok(array.clone()),
    }
}
