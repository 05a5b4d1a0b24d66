//! The type of a column of tensors, and which Arrow fields hold one.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};

use super::{Constant, DType, Dim, MAX_RANK, TensorType, canonical};
use crate::Result;

/// A [`TensorType`], and what belongs to the column and not to its values.
#[derive(Debug, Clone, PartialEq)]
pub struct ColumnType {
    pub tensor: TensorType,
    /// Dimension `i` is stored as axis `order[i]`. Reordering dimensions changes this and moves no element.
    pub order: Vec<usize>,
    /// What padding uses when it is given no value.
    pub fill: Option<Constant>,
    /// Whether only the elements that are not 0 are stored. Such a column is row-major, and not of rank 0.
    pub is_sparse: bool,
}

/// The fields of a sparse tensor's struct.
pub const SPARSE_PARTS: [&str; 3] = ["shape", "indices", "values"];

/// The forms that Arrow has no type for, and which of them a reader or a format takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Compact {
    pub bfloat16: bool,
    pub sparse: bool,
}

impl Compact {
    pub const ALL: Self = Self { bfloat16: true, sparse: true };
    pub const NONE: Self = Self { bfloat16: false, sparse: false };
    /// What a query's results have.
    pub const RESULTS: Self = Self { bfloat16: false, sparse: true };
}

impl std::fmt::Display for ColumnType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.is_sparse { "sparse " } else { "" })?;
        self.tensor.fmt(f)
    }
}

impl From<TensorType> for ColumnType {
    fn from(tensor: TensorType) -> Self {
        Self { order: (0..tensor.rank()).collect(), tensor, fill: None, is_sparse: false }
    }
}

impl ColumnType {
    /// The type of a field that says it holds tensors: by a tag, or as one of Arrow's canonical types.
    pub fn declared(field: &Field) -> Result<Option<Self>> {
        match Self::from_tag(field.data_type())? {
            Some(tagged) => Ok(Some(tagged)),
            None => canonical::read(field),
        }
    }

    /// The type of any field that may stand for tensors: a declared one, nested lists of numbers, or a number.
    pub fn inferred(field: &Field) -> Result<Option<Self>> {
        if let Some(declared) = Self::declared(field)? {
            return Ok(Some(declared));
        }
        let (mut leaf, mut dims) = (field, Vec::new());
        while let Some(child) = list_child(leaf.data_type()) {
            let size = match leaf.data_type() {
                DataType::FixedSizeList(_, size) => usize::try_from(*size).ok(),
                _ => None,
            };
            dims.push(Dim::new(None, size));
            leaf = child;
            if dims.len() > MAX_RANK + 1 {
                return Ok(None);
            }
            if Self::declared(leaf)?.is_some() || canonical::hugging_face_shape(leaf).is_some() {
                return Ok(None);
            }
        }
        let Some(dtype) = DType::from_arrow(leaf.data_type()) else { return Ok(None) };
        if let Some(shape) = canonical::hugging_face_shape(field) {
            canonical::apply_declared_shape(&mut dims, &shape)?;
        }
        Ok(Some(TensorType::new(dtype, dims)?.into()))
    }

    /// The type of a column whose rows stack into one array: declared tensors or numbers, but not plain lists.
    pub fn stacked(field: &Field) -> Result<Option<Self>> {
        if field.data_type().is_nested() { Self::declared(field) } else { Self::inferred(field) }
    }

    /// Whether a field holds declared tensors, at any depth. A malformed declaration counts.
    pub fn occurs_in(field: &Field) -> bool {
        canonical::is_tensor(field)
            || Self::is_tagged(field.data_type())
            || Self::occurs_among(children(field.data_type()))
    }

    /// Whether any of a schema's fields holds declared tensors.
    pub fn occurs_among(fields: &[FieldRef]) -> bool {
        fields.iter().any(|field| Self::occurs_in(field))
    }

    pub fn is_row_major(&self) -> bool {
        self.order.is_sorted()
    }

    pub fn row_major(&self) -> Self {
        Self { order: (0..self.tensor.rank()).collect(), ..self.clone() }
    }

    /// Row-major, and in only the forms that are taken.
    pub fn within(&self, taken: Compact) -> Self {
        let dtype = if taken.bfloat16 { self.tensor.dtype() } else { self.tensor.dtype().plain() };
        Self { tensor: self.tensor.with_dtype(dtype), is_sparse: self.is_sparse && taken.sparse, ..self.row_major() }
    }

    /// The bytes of one row, if its type tells them when each size that varies is 1.
    pub fn known_bytes(&self) -> Option<usize> {
        (!self.is_sparse).then(|| self.tensor.known_bytes())
    }

    /// The dimensions in the order in which they are stored.
    pub fn stored_dims(&self) -> Vec<&Dim> {
        let mut dims: Vec<_> = self.order.iter().zip(self.tensor.dims()).collect();
        dims.sort_by_key(|(stored, _)| **stored);
        dims.into_iter().map(|(_, dim)| dim).collect()
    }

    /// The elements in each row, if the column is stored as a fixed-size list.
    ///
    /// A fixed shape with no elements is stored like a variable one: a fixed-size list of size 0 loses its
    /// length in Parquet and in several of Arrow's kernels.
    pub fn fixed_size(&self) -> Option<usize> {
        Some(self.tensor.fixed_shape()?.iter().product()).filter(|&count| count > 0 && !self.is_sparse)
    }

    /// The type that holds the values of both columns.
    pub fn common(&self, other: &Self) -> Result<Self> {
        let tensor = self.tensor.common(&other.tensor)?;
        let (fill, is_sparse) = (self.fill.clone().or_else(|| other.fill.clone()), self.is_sparse && other.is_sparse);
        Ok(Self { tensor, order: self.order.clone(), fill, is_sparse })
    }

    /// The storage around an `item` field, with `list` for the lists whose length varies.
    pub(super) fn storage(&self, item: Field, list: fn(FieldRef) -> DataType) -> DataType {
        let rank = self.tensor.rank();
        let shape = || DataType::new_fixed_size_list(DataType::Int32, rank as i32, true);
        let part = |(name, kind)| Field::new(name, kind, true);
        match self.fixed_size() {
            _ if rank == 0 => self.tensor.dtype().plain().to_arrow(),
            Some(size) => DataType::FixedSizeList(Arc::new(item), size as i32),
            None if self.is_sparse => {
                let indices = list(Arc::new(Field::new_list_field(DataType::Int64, true)));
                DataType::Struct(
                    SPARSE_PARTS.into_iter().zip([shape(), indices, list(item.into())]).map(part).collect(),
                )
            }
            None => DataType::Struct([("data", list(item.into())), ("shape", shape())].into_iter().map(part).collect()),
        }
    }
}

/// The item field of a list of any kind.
pub fn list_child(data_type: &DataType) -> Option<&FieldRef> {
    match data_type {
        DataType::List(child) | DataType::LargeList(child) | DataType::FixedSizeList(child, _) => Some(child),
        _ => None,
    }
}

/// The fields directly inside a struct, list or map.
pub fn children(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(fields) => fields,
        DataType::Map(entries, _) => std::slice::from_ref(entries),
        other => list_child(other).map_or(&[], std::slice::from_ref),
    }
}
