//! One column on its way to being a variable.

use std::io::Write;
use std::path::Path;

use arrow::array::{Array, ArrayRef, new_empty_array};
use arrow::buffer::Buffer;
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Field};
use tensql_core::eval::{Chain, LIST_DIMS_KEY};
use tensql_core::types::{ColumnType, DType, Dim, Scale, describe, list_child};
use tensql_core::{Result, bail, fault};

use super::Written;
use super::values::{Flattener, as_bytes};
use crate::files::File;
use crate::files::grid::attributes::About;
use crate::files::grid::numbers;
use crate::files::write::staging::{Out, buffered, flushed};

/// The elements of the rows so far.
enum Kept {
    /// Numbers, of which every row so far has had these.
    Same(Option<Buffer>),
    Spooled(Out),
    /// Text and times.
    Arrays(Vec<ArrayRef>),
}

pub(super) struct Column {
    pub name: String,
    dims: Vec<String>,
    flattener: Flattener,
    leaf: DataType,
    about: About,
    kept: Kept,
}

/// Gives a dimension the place that its name has among all, and says how those have it.
fn shared<'a>(dim: &Dim, all: &'a mut Vec<Dim>) -> Result<&'a Dim> {
    let Some(at) = all.iter().position(|known| known.name == dim.name) else {
        all.push(dim.clone());
        return Ok(&all[all.len() - 1]);
    };
    if let (true, Some(size), Some(other)) = (dim.differs_in_size(&all[at]), dim.size, all[at].size) {
        bail!(
            "its dimension '{}' has size {size}, and {other} in a column before it",
            dim.name.as_deref().unwrap_or_default()
        );
    }
    all[at].adopt_keys(dim);
    all[at].size = all[at].size.or(dim.size);
    Ok(&all[at])
}

impl Column {
    /// Its dimensions join `all`, in whose order of labels or coordinates it is written.
    pub fn new(field: &Field, mut about: About, is_along: bool, all: &mut Vec<Dim>) -> Result<Self> {
        let levels = Vec::from_iter(std::iter::successors(Some(field.data_type()), |list| {
            list_child(list).map(|item| item.data_type())
        }));
        let declared = ColumnType::declared(field)?;
        let (mut dims, leaf) = match &declared {
            Some(column) => (column.tensor.dims().to_vec(), column.tensor.dtype().to_arrow()),
            None => {
                let names: Vec<Option<String>> = field
                    .metadata()
                    .get(LIST_DIMS_KEY)
                    .and_then(|names| serde_json::from_str(names).ok())
                    .unwrap_or_default();
                let dim = |axis: usize| Dim::new(names.get(axis).and_then(Option::as_deref), None);
                ((0..levels.len() - 1).map(dim).collect(), levels[levels.len() - 1].clone())
            }
        };
        let leaf = if let DataType::Dictionary(_, values) = leaf { *values } else { leaf };
        if DType::from_arrow(&leaf).is_none()
            && !leaf.is_string()
            && !matches!(Scale::of(&leaf), Some(Scale::Time | Scale::Duration))
        {
            bail!("it is {}, and not tensors, numbers, text or times", describe(field));
        }
        if is_along && !dims.is_empty() {
            bail!("it is {}, and the rows' coordinate is one value for each row", describe(field));
        }
        let mut chain = declared.map(|column| Chain::input(0, column));
        for (axis, dim) in dims.iter_mut().enumerate() {
            dim.name.get_or_insert_with(|| format!("{}_dim_{axis}", field.name()));
            let like = shared(dim, all)?;
            chain = chain
                .map(|chain| chain.align_keys(axis, like, || "a column before it and this one".to_owned()))
                .transpose()?;
        }
        about.repeats &= !is_along;
        Ok(Self {
            name: field.name().clone(),
            flattener: Flattener::new(chain, dims.iter().map(|dim| dim.size).collect()),
            dims: dims.into_iter().filter_map(|dim| dim.name).collect(),
            kept: if DType::from_arrow(&leaf).is_some() { Kept::Same(None) } else { Kept::Arrays(Vec::new()) },
            leaf,
            about,
        })
    }

    pub fn is_coordinate_of(&self, dim: &str) -> bool {
        self.name == dim && self.dims == [dim] && self.about.repeats
    }

    /// Adds rows after the first `done`. A temporary file may be made in `scratch`.
    pub fn add(&mut self, array: &ArrayRef, done: usize, scratch: &Path) -> Result<()> {
        if array.is_empty() {
            return Ok(());
        }
        let values = self.flattener.values(array)?;
        if let Kept::Arrays(arrays) = &mut self.kept {
            // A copy, so that the batch's other buffers can go.
            let own = cast(&values, &self.leaf)?;
            arrays.push(arrow::compute::take(
                &own,
                &arrow::array::UInt64Array::from_iter_values(0..own.len() as u64),
                None,
            )?);
            return Ok(());
        }
        let bytes = as_bytes(&values).map_err(|error| error.map_row(|cell| cell / (values.len() / array.len())))?;
        if let Kept::Same(first) = &mut self.kept {
            let first = first.get_or_insert_with(|| bytes[..bytes.len() / array.len()].into());
            if self.about.repeats && bytes.chunks(first.len().max(1)).all(|row| *row == **first) {
                return Ok(());
            }
            let mut spool = buffered(tempfile::tempfile_in(scratch)?);
            (0..done).try_for_each(|_| spool.write_all(first))?;
            self.kept = Kept::Spooled(spool);
        }
        if let Kept::Spooled(spool) = &mut self.kept {
            spool.write_all(&bytes)?;
        }
        Ok(())
    }

    /// A variable that lacked the rows' dimension when it was read, and still repeats, lacks it again.
    pub fn finish(self, along: &str, rows: usize) -> Result<Written> {
        let (dtype, shape) = (DType::from_arrow(&self.leaf), self.flattener.shape());
        let of_bytes = |bytes: Buffer| numbers(dtype.ok_or_else(|| fault!("{} has no dtype", self.leaf))?, bytes);
        let (values, repeats) = match self.kept {
            Kept::Same(first) => (of_bytes(first.clone().unwrap_or_default())?, first.is_some()),
            Kept::Spooled(spool) => (of_bytes(File::map_temporary(flushed(spool)?)?.bytes()?.into())?, false),
            Kept::Arrays(arrays) if arrays.is_empty() => (new_empty_array(&self.leaf), false),
            Kept::Arrays(arrays) => {
                let (all, count) = (concat(&Vec::from_iter(arrays.iter().map(AsRef::as_ref)))?, shape.iter().product());
                let repeats = self.about.repeats
                    && (1..rows).all(|row| all.slice(row * count, count).to_data() == all.slice(0, count).to_data());
                (if repeats { all.slice(0, count) } else { all }, repeats)
            }
        };
        let first = (!repeats).then(|| (along.to_owned(), rows));
        let (dims, shape) = first.into_iter().chain(self.dims.into_iter().zip(shape)).unzip();
        let written = Written::new(self.name, dims, shape, values, self.about)?;
        Ok(Written { dtype: dtype.or(written.dtype), ..written })
    }
}
