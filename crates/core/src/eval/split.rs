//! Splits a column along a dimension, through any structs, lists and maps around its tensors.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef};

use crate::column::{Lists, Rows, Sparse, Stored, Tensors, list_of, produce, with_nulls};
use crate::types::{ColumnType, Dim, children};
use crate::{Result, bail};

/// The field metadata under which a plain list has the names of its levels, as a JSON list.
pub const LIST_DIMS_KEY: &str = "tensql:dims";

/// One row of a split: which row of the column, and which position of the dimension.
type Pick = (usize, usize);

#[derive(Clone)]
enum Kind {
    Tensor {
        column: ColumnType,
        axis: usize,
        part: ColumnType,
        /// Where each of the split's labels or coordinates stands.
        positions: Option<Vec<usize>>,
    },
    /// A plain list whose own items are the dimension.
    Items,
    /// A list or map whose items have the dimension.
    Inside(Box<Split>),
    /// A struct, whose fields without the dimension repeat.
    Fields(Vec<Option<Split>>),
}

#[derive(Clone)]
pub struct Split {
    /// The field of one part.
    pub field: FieldRef,
    kind: Kind,
}

impl Split {
    /// The split of tensors along an axis.
    pub fn of_tensor(name: &str, column: ColumnType, axis: usize) -> Self {
        let is_sparse = column.is_sparse && column.tensor.rank() > 1;
        let part = ColumnType { fill: column.fill.clone(), is_sparse, ..column.tensor.without(&[axis]).into() };
        Self {
            field: Arc::new(Field::new(name, part.tagged(), true)),
            kind: Kind::Tensor { column, axis, part, positions: None },
        }
    }

    /// The split of everything in `field` that has the dimension `dim`, if anything does.
    ///
    /// Tensors with labels or coordinates there are split in the order of `keys`, which the first of them sets if it has none.
    pub fn plan(field: &Field, dim: &str, keys: &mut Dim) -> Result<Option<Self>> {
        if let Some(column) = ColumnType::declared(field)? {
            let Some(axis) = column.tensor.position(dim) else { return Ok(None) };
            let (mut split, own) = (Self::of_tensor(field.name(), column.clone(), axis), &column.tensor.dims()[axis]);
            if own.has_keys() && !keys.has_keys() {
                *keys = own.clone();
            }
            if let Kind::Tensor { positions, .. } = &mut split.kind {
                let sides = || format!("a column before it and '{}', of {}", field.name(), column.tensor);
                *positions = own.order_for(keys, axis, sides)?;
            }
            return Ok(Some(split));
        }
        let mut names: Vec<Option<String>> =
            field.metadata().get(LIST_DIMS_KEY).and_then(|names| serde_json::from_str(names).ok()).unwrap_or_default();
        if let Some(level) = names.iter().position(|name| name.as_deref() == Some(dim)) {
            names.remove(level);
            let metadata =
                (!names.is_empty()).then(|| (LIST_DIMS_KEY.to_owned(), serde_json::json!(names).to_string()));
            let with_names = |split: Self| Self {
                field: Arc::new(split.field.as_ref().clone().with_metadata(metadata.into_iter().collect())),
                ..split
            };
            return Ok(Self::of_level(field, level).map(with_names));
        }
        Ok(match (field.data_type(), children(field.data_type())) {
            (DataType::Struct(fields), _) => {
                let splits = fields.iter().map(|field| Self::plan(field, dim, keys)).collect::<Result<Vec<_>>>()?;
                let parts = fields
                    .iter()
                    .zip(&splits)
                    .map(|(field, split)| split.as_ref().map_or(field, |split| &split.field).clone());
                let field = Arc::new(field.clone().with_data_type(DataType::Struct(parts.collect())));
                splits.iter().any(Option::is_some).then_some(Self { field, kind: Kind::Fields(splits) })
            }
            (_, [item]) => Self::plan(item, dim, keys)?.map(|items| Self::around(field, items)),
            _ => None,
        })
    }

    fn of_level(field: &Field, level: usize) -> Option<Self> {
        let item = crate::types::list_child(field.data_type())?;
        Some(match level.checked_sub(1) {
            None => {
                Self { field: Arc::new(Field::new(field.name(), item.data_type().clone(), true)), kind: Kind::Items }
            }
            Some(deeper) => Self::around(field, Self::of_level(item, deeper)?),
        })
    }

    fn around(field: &Field, items: Self) -> Self {
        let kind = match field.data_type() {
            DataType::Map(_, sorted) => DataType::Map(items.field.clone(), *sorted),
            _ => DataType::List(items.field.clone()),
        };
        Self { field: Arc::new(Field::new(field.name(), kind, true)), kind: Kind::Inside(Box::new(items)) }
    }

    /// Tells `found` each size that the dimension has in a row, as (row, size).
    pub fn sizes(&self, array: &ArrayRef, found: &mut dyn FnMut(usize, usize) -> Result<()>) -> Result<()> {
        let mut valid = (0..array.len()).filter(|&row| array.is_valid(row));
        match &self.kind {
            Kind::Tensor { column, axis, .. } => {
                let stored = Stored::outline(array, column)?;
                valid.try_for_each(|row| found(row, stored.extents.size(row, column.order[*axis])))
            }
            Kind::Items => {
                let lists = Lists::expect(array)?;
                valid.try_for_each(|row| found(row, lists.range(row).len()))
            }
            Kind::Inside(items) => {
                let lists = Lists::expect(array)?;
                let owners: Vec<_> = (0..lists.len).flat_map(|row| lists.range(row).map(move |_| row)).collect();
                items.sizes(&lists.used_values(), &mut |item, size| {
                    if lists.is_valid(owners[item]) { found(owners[item], size) } else { Ok(()) }
                })
            }
            Kind::Fields(splits) => {
                splits.iter().zip(array.as_struct().columns()).try_for_each(|(split, column)| match split {
                    Some(split) => split
                        .sizes(&with_nulls(column, array.nulls())?, found)
                        .map_err(|error| error.in_field(split.field.name())),
                    None => Ok(()),
                })
            }
        }
    }

    /// Each row's parts, as a list of the type `kind`.
    pub fn to_lists(&self, array: &ArrayRef, kind: &DataType) -> Result<ArrayRef> {
        let (mut picks, mut offsets) = (Vec::new(), vec![0; array.len() + 1]);
        self.sizes(array, &mut |row, size| {
            picks.extend((0..size).map(|position| (row, position)));
            offsets[row + 1] = size;
            Ok(())
        })?;
        (0..array.len()).for_each(|row| offsets[row + 1] += offsets[row]);
        list_of(kind, offsets.into_iter(), self.pick(array, &picks)?, array.nulls().cloned())
    }

    /// One part for each pick. A null row gives null parts.
    pub fn pick(&self, array: &ArrayRef, picks: &[Pick]) -> Result<ArrayRef> {
        let nulls =
            array.nulls().map(|nulls| picks.iter().map(|&(row, _)| nulls.is_valid(row)).collect::<NullBuffer>());
        match &self.kind {
            Kind::Tensor { column, axis, part, positions } => {
                let stored = |&(row, position): &Pick| {
                    (row, positions.as_ref().and_then(|positions| positions.get(position).copied()).unwrap_or(position))
                };
                let picks = &picks.iter().map(stored).collect::<Vec<_>>();
                let rows = Rows { len: picks.len(), nulls, uniform: false };
                if column.is_sparse {
                    return Sparse::read(array, column)?
                        .parts(*axis, picks, rows)?
                        .to_array(part, self.field.data_type());
                }
                pick_tensors(&Tensors::read(array, column)?, *axis, picks, &rows)?
                    .into_stored()?
                    .to_array(part, self.field.data_type())
            }
            Kind::Items => {
                let lists = Lists::expect(array)?;
                let item = |&(row, position): &Pick| {
                    lists.is_valid(row).then(|| lists.range(row).nth(position)).flatten().map(|item| item as u64)
                };
                Ok(take(&lists.values, &picks.iter().map(item).collect::<UInt64Array>(), None)?)
            }
            Kind::Inside(items) => {
                let lists = Lists::expect(array)?;
                let (mut inner, mut offsets) = (Vec::new(), vec![0]);
                for &(row, position) in picks {
                    inner.extend(
                        lists.range(row).filter(|_| lists.is_valid(row)).map(|item| (item - lists.start(0), position)),
                    );
                    offsets.push(inner.len());
                }
                list_of(self.field.data_type(), offsets.into_iter(), items.pick(&lists.used_values(), &inner)?, nulls)
            }
            Kind::Fields(splits) => {
                let rows = UInt64Array::from_iter_values(picks.iter().map(|&(row, _)| row as u64));
                let columns = splits.iter().zip(array.as_struct().columns()).map(|(split, column)| match split {
                    Some(split) => split.pick(&with_nulls(column, array.nulls())?, picks),
                    None => Ok(take(column, &rows, None)?),
                });
                Ok(Arc::new(StructArray::try_new(
                    children(self.field.data_type()).into(),
                    columns.collect::<Result<_>>()?,
                    nulls,
                )?))
            }
        }
    }
}

fn pick_tensors(source: &Tensors, axis: usize, picks: &[Pick], rows: &Rows) -> Result<Tensors> {
    let view = |pick: usize| {
        let (row, position) = picks[pick];
        let mut view = source.view(row..row + 1);
        if position >= view.shape()[axis + 1] {
            bail!("index {position} is out of range for a dimension of size {}", view.shape()[axis + 1]);
        }
        view.select(axis + 1, position);
        Ok(view)
    };
    let shape = |pick, shape: &mut [usize]| view(pick).map(|view| shape.copy_from_slice(&view.shape()[1..]));
    // SAFETY: the copy writes the whole target.
    unsafe {
        produce(source.dtype(), source.rank() - 1, rows, shape, |pick, target| {
            view(pick.start).map(|from| target.copy(source, &from, &target.view()))
        })
    }
}
