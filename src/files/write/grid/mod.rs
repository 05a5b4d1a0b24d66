//! Zarr and NetCDF, in which each column is a variable with the rows along its first dimension.
//!
//! Both state their sizes first, so the rows are kept aside until they are all there.

mod append;
mod columns;
mod netcdf;
mod values;
mod zarr;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use tensql_core::types::{DType, Dim, Scale};
use tensql_core::{Result, bail, suggestion};

use super::staging::Stage;
use super::{Target, Writer};
use crate::files::Format;
use crate::files::grid::attributes::{About, Attributes, Notes};
pub use append::append_to_zarr;
use columns::Column;

/// The rows' dimension, if no column is its coordinate.
const ROW: &str = "row";

/// A variable, with all its elements as they are to be stored.
struct Written {
    name: String,
    dims: Vec<String>,
    shape: Vec<usize>,
    /// `None` for text. Booleans are bytes.
    dtype: Option<DType>,
    values: ArrayRef,
    attributes: Attributes,
}

struct Dataset {
    variables: Vec<Written>,
    along: String,
    rows: usize,
    /// Whether a reader would take another dimension for the rows' if it were not told.
    must_name_along: bool,
    attributes: Attributes,
}

pub(super) struct Grids {
    columns: Vec<Column>,
    /// The others than the rows', by name.
    dims: Vec<Dim>,
    along: String,
    rows: usize,
    notes: Arc<Notes>,
}

/// Both formats have rules for names, and in Zarr each is that of a folder.
fn check_name(name: &str, kind: &str, cure: &str) -> Result<()> {
    let starts_well =
        name.starts_with(|first: char| first.is_alphanumeric() || first == '_') && !name.starts_with("__");
    let is_odd = |c: char| c.is_control() || matches!(c, '/' | '\\');
    if !starts_well || name.contains(is_odd) || name.ends_with(' ') || name.len() > 255 || name == "zarr.json" {
        bail!("a {kind} cannot be called '{name}' there; give it a plain name with {cure}");
    }
    Ok(())
}

impl Grids {
    /// Fails if the format cannot hold the columns.
    pub fn plan(target: &Target) -> Result<Self> {
        let (fields, notes) = (target.schema.fields(), target.options.notes.clone());
        let names = || fields.iter().map(|field| field.name().as_str());
        let about = |name: &str| notes.columns.get(name).cloned().unwrap_or_default();
        let along = match target.options.along.as_deref() {
            Some(along) if !names().any(|name| name == along) => {
                bail!("option 'along': no column '{along}'{}", suggestion(along, names()))
            }
            Some(along) => along,
            None => names().find(|name| about(name).is_along).unwrap_or(ROW),
        };
        let (mut columns, mut dims) = (Vec::new(), Vec::new());
        for field in fields {
            check_name(field.name(), "variable", "AS")?;
            let in_column = |error: tensql_core::Error| {
                error.context(format_args!("{} cannot hold column '{}'", target.format.title(), field.name()))
            };
            columns.push(Column::new(field, about(field.name()), field.name() == along, &mut dims).map_err(in_column)?);
        }
        for name in dims.iter().filter_map(|dim| dim.name.as_deref()) {
            check_name(name, "dimension", "tensor_rename")?;
            if name == along {
                bail!(
                    "'{name}' is the rows' dimension and one of the tensors'; rename one, or give the option 'along'"
                );
            }
            if names().any(|column| column == name) && !columns.iter().any(|column| column.is_coordinate_of(name)) {
                bail!("'{name}' is a column and a dimension of the tensors; rename one");
            }
        }
        Ok(Self { columns, dims, along: along.to_owned(), rows: 0, notes })
    }

    fn into_dataset(self) -> Result<Dataset> {
        let Self { columns, dims, along, rows, notes } = self;
        let mut variables = Vec::new();
        for column in columns {
            let name = column.name.clone();
            variables
                .push(column.finish(&along, rows).map_err(|error| error.context(format_args!("column '{name}'")))?);
        }
        let is_dated = |own: &Written| {
            own.attributes.get("units").and_then(|units| units.as_str()).is_some_and(|units| units.contains(" since "))
        };
        let has_other_dates =
            dims.iter().any(|dim| dim.coords.as_ref().is_some_and(|coords| coords.scale() == Scale::Time));
        let has_dates = variables.iter().any(|own| own.name == along && is_dated(own));
        let must_name_along =
            has_other_dates || !has_dates && variables.iter().any(|own| own.dims.first() != Some(&along));
        for Dim { name, labels, coords, .. } in dims {
            let name = name.unwrap_or_default();
            let texts = labels.map(|labels| Arc::new(StringArray::from_iter_values(labels.iter())) as ArrayRef);
            let Some(keys) = texts.or(coords.as_ref().map(|coords| coords.to_array())) else { continue };
            // A column that is just its own dimension's coordinates is written as them.
            if let Some(own) = variables.iter().find(|own| own.name == name) {
                if own.dims != [name.clone()] || own.values.to_data() != keys.to_data() {
                    bail!("'{name}' is a column and a dimension of the tensors; rename one");
                }
                continue;
            }
            let about =
                notes.dims.get(&name).filter(|about| about.holds_for(coords.as_ref())).cloned().unwrap_or_default();
            variables.push(Written::new(name.clone(), vec![name], vec![keys.len()], keys, about)?);
        }
        let mut sizes = HashMap::new();
        for (dim, size) in variables.iter().flat_map(|own| own.dims.iter().zip(&own.shape)) {
            if let Some(other) = sizes.insert(dim, size).filter(|other| *other != size) {
                bail!("dimension '{dim}' has the sizes {other} and {size}; rename it in one column with tensor_rename");
            }
        }
        keep_true_references(&mut variables);
        Ok(Dataset { variables, along, rows, must_name_along, attributes: notes.global.clone() })
    }
}

/// Takes the variables that were left out from the attribute that names coordinates.
fn keep_true_references(variables: &mut [Written]) {
    let names: Vec<_> = variables.iter().map(|own| own.name.clone()).collect();
    let key = "coordinates";
    for own in variables.iter_mut().map(|own| &mut own.attributes) {
        let Some(listed) = own.get(key).and_then(|listed| listed.as_str()) else { continue };
        match Vec::from_iter(listed.split_whitespace().filter(|name| names.iter().any(|own| own == name))).join(" ") {
            none if none.is_empty() => _ = own.shift_remove(key),
            kept => _ = own.insert(key.to_owned(), kept.into()),
        }
    }
}

impl Written {
    /// From values of any type that a column's elements may have.
    fn new(name: String, dims: Vec<String>, shape: Vec<usize>, values: ArrayRef, about: About) -> Result<Self> {
        let mut attributes = about.attributes;
        let (dtype, values) = values::stored(values, about.calendar.as_deref(), &mut attributes)?;
        Ok(Self { name, dims, shape, dtype, values, attributes })
    }
}

pub(super) struct GridWriter {
    grids: Grids,
    stage: Stage,
    /// `None` for NetCDF.
    zarr_format: Option<u8>,
}

impl GridWriter {
    pub fn new(target: &Target) -> Result<Self> {
        let zarr_format = (target.format == Format::Zarr).then_some(target.options.zarr_format);
        let stage = if zarr_format.is_some() { zarr::stage(&target.path) } else { Stage::for_file(&target.path) }?;
        Ok(Self { grids: Grids::plan(target)?, stage, zarr_format })
    }
}

impl Writer for GridWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        for (column, array) in self.grids.columns.iter_mut().zip(batch.columns()) {
            column.add(array, self.grids.rows, self.stage.hidden.path()).map_err(|error| {
                let row = error.row().map_or_else(String::new, |row| format!(", row {}", self.grids.rows + row));
                error.context(format_args!("column '{}'{row}", column.name))
            })?;
        }
        self.grids.rows += batch.num_rows();
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let dataset = self.grids.into_dataset()?;
        match self.zarr_format {
            Some(version) => zarr::write(dataset, version, self.stage.path()),
            None => netcdf::write(dataset, self.stage.path()),
        }?;
        let _turn = self.zarr_format.and_then(|_| super::staging::take_turn(&self.stage.target));
        self.stage.commit()
    }
}
