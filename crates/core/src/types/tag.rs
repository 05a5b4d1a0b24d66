//! How a column's type travels inside a query plan: as the name of its list's item field.
//!
//! DataFusion 55 drops a field's metadata in `CASE`, `coalesce`, `array_agg` and more, and fails on metadata of a
//! list's item, but it keeps the item's name everywhere. Once it keeps the item's metadata, the tag can move there.
//! Tags are never stored: results leave a plan in the canonical form.

use std::fmt::Write;
use std::sync::{Mutex, PoisonError};

use arrow::datatypes::{DataType, Field, FieldRef};

use super::{ColumnType, Constant, SPARSE_PARTS, list_child, notation};
use crate::{Result, fault};

/// How every tag starts.
pub const TAG_PREFIX: &str = "tensor:";

/// Tags longer than this, which only labels and uneven coordinates make, are parsed once and remembered.
/// So are those with a run of coordinates.
const LONG_TAG: usize = 512;
const REMEMBERED_TAGS: usize = 32;

/// Larger rows of fixed shape are lists of any length, of which a null one has no elements. DataFusion builds dozens of
/// null rows while it plans.
const LARGEST_FIXED: usize = 1 << 16;

/// How the tag of such rows ends.
const LISTED: &str = " listed";

/// How that of a sparse tensor starts.
const SPARSE: &str = "tensor:sparse ";

static PARSED: Mutex<Vec<(FieldRef, ColumnType)>> = Mutex::new(Vec::new());

fn tag_field(data_type: &DataType) -> Option<&FieldRef> {
    let list = match data_type {
        DataType::Struct(fields) if fields.len() == 2 && fields[0].name() == "data" && fields[1].name() == "shape" => {
            // A user's own struct may have a fixed-shape tensor under this name.
            let is_listed = |data| list_child(data).is_some_and(|item| item.name().ends_with(LISTED));
            Some(fields[0].data_type())
                .filter(|&data| !matches!(data, DataType::FixedSizeList(..)) && !is_listed(data))?
        }
        DataType::Struct(fields) if fields.iter().map(|field| field.name()).eq(SPARSE_PARTS) => {
            return list_child(fields[2].data_type()).filter(|item| item.name().starts_with(SPARSE));
        }
        other => other,
    };
    list_child(list).filter(|item| item.name().starts_with(TAG_PREFIX) && !item.name().starts_with(SPARSE))
}

impl ColumnType {
    /// The Arrow type of this column inside a plan. Rank 0 is a plain value.
    ///
    /// Variable shapes have 64-bit offsets here, so that an operator that merges batches cannot overflow them.
    pub fn tagged(&self) -> DataType {
        let item = Field::new(self.tag(), self.tensor.dtype().to_arrow(), true);
        if self.is_listed() { DataType::LargeList(item.into()) } else { self.storage(item, DataType::LargeList) }
    }

    fn is_listed(&self) -> bool {
        self.fixed_size().is_some_and(|size| size > LARGEST_FIXED)
    }

    pub fn tag(&self) -> String {
        let mut tag = format!("{TAG_PREFIX}{self:#}");
        if !self.is_row_major() {
            let order: Vec<_> = self.order.iter().map(usize::to_string).collect();
            _ = write!(tag, " order({})", order.join(","));
        }
        if let Some(fill) = &self.fill {
            _ = write!(tag, " fill({fill})");
        }
        if self.is_listed() { tag + LISTED } else { tag }
    }

    pub fn is_tagged(data_type: &DataType) -> bool {
        tag_field(data_type).is_some()
    }

    /// The type that a tag states. An engine's coercion may have changed the storage around it; compare
    /// [`Self::tagged`] to find out.
    pub fn from_tag(data_type: &DataType) -> Result<Option<Self>> {
        let Some(item) = tag_field(data_type) else { return Ok(None) };
        if item.name().len() < LONG_TAG && !item.name().contains(" from ") {
            return Ok(Some(Self::parse_tag(item.name())?.0));
        }
        let mut parsed = PARSED.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = match parsed.iter().position(|(known, _)| known == item) {
            Some(position) => parsed.remove(position).1,
            None => Self::parse_tag(item.name())?.0,
        };
        parsed.truncate(REMEMBERED_TAGS - 1);
        parsed.insert(0, (item.clone(), entry.clone()));
        Ok(Some(entry))
    }

    /// The tag at the start of `text`, and what follows it.
    pub fn parse_tag(text: &str) -> Result<(Self, &str)> {
        let malformed = || fault!("a list's item is named like a tensor type, but is not one");
        let (is_sparse, notation) =
            (text.starts_with(SPARSE), text.strip_prefix(SPARSE).or(text.strip_prefix(TAG_PREFIX)));
        let (tensor, mut rest) = notation::parse_prefix(notation.ok_or_else(malformed)?, is_sparse)?;
        let mut clause = |opening: &str| {
            let (inside, after) = rest.strip_prefix(opening)?.split_once(')')?;
            rest = after;
            Some(inside)
        };
        let mut column = Self { is_sparse, ..tensor.into() };
        if let Some(order) = clause(" order(") {
            let order: Vec<usize> = order.split(',').filter_map(|axis| axis.parse().ok()).collect();
            if is_sparse || order.len() != column.order.len() || !column.order.iter().all(|axis| order.contains(axis)) {
                return Err(malformed());
            }
            column.order = order;
        }
        column.fill = clause(" fill(").and_then(Constant::parse_number);
        Ok((column, rest.strip_prefix(LISTED).unwrap_or(rest)))
    }
}
