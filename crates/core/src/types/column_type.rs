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
}

impl From<TensorType> for ColumnType {
    fn from(tensor: TensorType) -> Self {
        Self { order: (0..tensor.rank()).collect(), tensor, fill: None }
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
        Self { fill: self.fill.clone(), ..self.tensor.clone().into() }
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
        Some(self.tensor.fixed_shape()?.iter().product()).filter(|&count| count > 0)
    }

    /// The type that holds the values of both columns.
    pub fn common(&self, other: &Self) -> Result<Self> {
        let tensor = self.tensor.common(&other.tensor)?;
        Ok(Self { tensor, order: self.order.clone(), fill: self.fill.clone().or_else(|| other.fill.clone()) })
    }

    /// The storage of both canonical types, around an `item` field and with `list` for the variable one's data.
    pub(super) fn storage(&self, item: Field, list: fn(FieldRef) -> DataType) -> DataType {
        let rank = self.tensor.rank();
        match self.fixed_size() {
            _ if rank == 0 => item.data_type().clone(),
            Some(size) => DataType::FixedSizeList(Arc::new(item), size as i32),
            None => {
                let shape = DataType::new_fixed_size_list(DataType::Int32, rank as i32, true);
                DataType::Struct(
                    vec![Field::new("data", list(Arc::new(item)), true), Field::new("shape", shape, true)].into(),
                )
            }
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
