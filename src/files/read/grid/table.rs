//! Lays a group's variables out as a table: which dimension the rows run along, and each column's type.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field};
use tensql_core::column::nested_type;
use tensql_core::eval::LIST_DIMS_KEY;
use tensql_core::types::{ColumnType, Coords, DType, Dim, Labels, MAX_LABELS, TensorType, UNREADABLE_KEY};
use tensql_core::{Result, bail, fault, first_repeated, suggestion};

use super::column::{Column, Readable};
use super::{Grid, LIST_KEYS_KEY};
use crate::files::grid::attributes::{About, Notes};
use crate::files::grid::{Decoding, Group, Variable};
use crate::files::read::{Manner, Rows};

/// The most rows whose coordinate is read when the file is opened, so that a filter on it can skip them unread.
const MOST_KNOWN_ROWS: usize = 1 << 24;

fn count(variable: &Variable) -> usize {
    variable.shape.iter().fold(1, |count, &size| count.saturating_mul(size))
}

/// Cell bounds are in the units of their coordinate, and need not say so.
fn share_time_units(variables: &mut [Variable]) {
    let lent = |variable: &Variable| {
        let (bounds, own) = (variable.attributes.get("bounds")?.as_str()?, &variable.attributes);
        own.get("units")?.as_str().filter(|units| units.contains(" since "))?;
        Some((
            bounds.to_owned(),
            Vec::from_iter(["units", "calendar"].into_iter().filter_map(|key| Some((key, own.get(key)?.clone())))),
        ))
    };
    let lent: HashMap<_, _> = variables.iter().filter_map(lent).collect();
    for variable in variables {
        for (key, value) in lent.get(&variable.name).into_iter().flatten() {
            variable.attributes.entry(*key).or_insert_with(|| value.clone());
        }
    }
}

/// The unlimited dimension, else one of dates, else the first of the largest variable.
fn along(group: &Group, manner: &Manner) -> Result<Option<String>> {
    let mut by_size: Vec<_> = group.variables.iter().collect();
    by_size.sort_by_key(|variable| (variable.is_coordinate(), Reverse(count(variable))));
    let mut seen = HashSet::new();
    let dims: Vec<_> =
        by_size.iter().flat_map(|own| own.dims.iter().flatten()).filter(|dim| seen.insert(*dim)).collect();
    let has_dates = |dim: &&&String| {
        let coordinate =
            group.variables.iter().chain(&group.inherited).find(|own| own.name == ***dim && own.is_coordinate());
        coordinate.is_some_and(|own| Decoding::new(own, Some(DType::Int64), true).is_ok_and(|own| own.has_dates()))
    };
    Ok(match &manner.along {
        Some(_) if manner.rows == Rows::Whole => bail!("the option 'along' does not go with rows: 'whole'"),
        Some(dim) if dims.contains(&dim) => Some(dim.clone()),
        Some(dim) if dims.is_empty() => bail!("no dimension '{dim}' for the rows to run along: the arrays name none"),
        Some(dim) => {
            let names = Vec::from_iter(dims.iter().map(|dim| dim.as_str()));
            bail!(
                "no dimension '{dim}' for the rows to run along; there are {}{}",
                names.join(", "),
                suggestion(dim, names.clone())
            )
        }
        None if manner.rows == Rows::Whole => None,
        None => dims
            .iter()
            .find(|dim| group.unlimited.contains(dim))
            .or(dims.iter().find(has_dates))
            .or(dims.first())
            .map(|&dim| dim.clone()),
    })
}

/// A variable's name, dimensions and values.
struct Entry {
    name: String,
    dims: Vec<Option<String>>,
    is_coordinate: bool,
    readable: Result<Readable>,
}

impl Entry {
    fn new(variable: Variable, axis: Option<usize>, manner: &Manner, is_far: bool) -> Self {
        let decoding = variable
            .cells
            .as_ref()
            .map_err(Clone::clone)
            .and_then(|cells| Decoding::new(&variable, cells.dtype, !manner.is_undecoded));
        let (is_coordinate, Variable { name, dims, shape, cells, .. }) = (variable.is_coordinate(), variable);
        let has_rows_twice = axis.is_some_and(|at| dims[at].is_some() && dims[at + 1..].contains(&dims[at]));
        let readable = cells.and_then(|cells| {
            Ok(Readable { cells, shape, axis, has_rows_twice, decoding: decoding?, is_far, known: None })
        });
        Self { name, dims, is_coordinate, readable }
    }

    /// The stored and the decoded values of a coordinate. Dates become text if timestamps cannot hold them all.
    fn load(&mut self, most: usize) -> Result<[ArrayRef; 2]> {
        let own = self.readable.as_mut().map_err(|error| error.clone())?;
        if own.shape[0] > most {
            bail!("{} coordinates pass the limit of {most}", own.shape[0]);
        }
        let stored = own.all_stored()?;
        let values = own.decoding.decode(stored.clone()).or_else(|_| {
            own.decoding = own.decoding.with_text_dates();
            own.decoding.decode(stored.clone())
        })?;
        Ok([stored, values])
    }
}

/// Cell bounds are text where their coordinate is.
fn share_text_dates(entries: &mut [Entry]) {
    let decodings = entries.iter().filter_map(|entry| Some(&entry.readable.as_ref().ok()?.decoding));
    let bounds: HashSet<_> = decodings
        .filter(|own| own.has_dates() && own.data_type() == DataType::Utf8)
        .filter_map(|own| Some(own.about.attributes.get("bounds")?.as_str()?.to_owned()))
        .collect();
    for own in entries.iter_mut().filter(|entry| bounds.contains(&entry.name)).flat_map(|entry| &mut entry.readable) {
        own.decoding = own.decoding.with_text_dates();
    }
}

/// A dimension with the labels or coordinates that a variable holds. Labels that repeat or have gaps name no position.
fn keyed(name: &str, values: &ArrayRef) -> Result<Dim> {
    let mut dim = Dim::new(Some(name), Some(values.len()));
    match values.as_string_opt::<i32>() {
        Some(texts) => {
            dim.labels = texts
                .iter()
                .map(|text| text.map(str::to_owned))
                .collect::<Option<_>>()
                .and_then(|all| Labels::new(all).ok())
        }
        None if values.null_count() > 0 || *values.data_type() == DataType::Boolean => {}
        None => dim.coords = Some(Coords::of_array(values)?),
    }
    Ok(dim)
}

fn field(entry: &Entry, readable: &Readable, keys: &HashMap<String, Result<Dim>>) -> Result<Field> {
    let names =
        entry.dims.iter().enumerate().filter(|(axis, _)| Some(*axis) != readable.axis).map(|(_, name)| name.as_deref());
    let mut dims: Vec<Dim> = Vec::new();
    for (name, size) in names.zip(readable.row_shape()) {
        let mut dim = match name.and_then(|name| keys.get(name)) {
            Some(Ok(dim)) if dim.size != Some(size) => {
                bail!("its dimension '{}' has size {size}, and another number of coordinates", name.unwrap_or_default())
            }
            Some(known) => known.clone()?,
            None => Dim::new(name, Some(size)),
        };
        dim.name.take_if(|name| dims.iter().any(|earlier| earlier.name.as_ref() == Some(name)));
        dims.push(dim);
    }
    let leaf = readable.decoding.data_type();
    let tensor = TensorType::new(DType::from_arrow(&leaf).unwrap_or(DType::Int64), dims)?;
    if DType::from_arrow(&leaf).is_some() {
        return Ok(Field::new(&entry.name, ColumnType::from(tensor).tagged(), true));
    }
    let names = tensor
        .has_names()
        .then(|| serde_json::json!(Vec::from_iter(tensor.dims().iter().map(|dim| &dim.name))).to_string());
    let keys = Some(tensor.clone()).filter(|own| own.dims().iter().any(Dim::has_keys));
    let keys = keys.map(|own| crc32fast::hash(ColumnType::from(own).tagged().to_string().as_bytes()).to_string());
    let metadata = [(LIST_DIMS_KEY, names), (LIST_KEYS_KEY, keys)].into_iter();
    let metadata = metadata.filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
    Ok(Field::new(&entry.name, nested_type(&leaf, tensor.rank()), true).with_metadata(metadata))
}

pub(super) fn lay_out(mut group: Group, manner: &Manner, is_far: bool) -> Result<Grid> {
    if let Some(name) = first_repeated(group.variables.iter().map(|variable| &variable.name)) {
        bail!("two variables are called '{name}'");
    }
    let names = group.variables.iter().flat_map(|own| own.dims.iter().flatten().chain([&own.name]));
    if let Some(name) = { names }.find(|name| name.contains('\0')) {
        bail!("the file is damaged: the name {name:?} holds a NUL");
    }
    share_time_units(&mut group.variables);
    let along = along(&group, manner)?;
    // Arrays without names follow the rule of npz.
    let firsts: HashSet<_> =
        group.variables.iter().filter(|own| own.cells.is_ok()).filter_map(|own| own.shape.first()).collect();
    let are_split = manner.rows == Rows::First && along.is_none() && firsts.len() == 1;
    let axis = |variable: &Variable| match &along {
        Some(dim) => variable.axis(dim),
        None => (are_split && !variable.shape.is_empty()).then_some(0),
    };
    let mut sizes: Vec<_> = group
        .variables
        .iter()
        .filter(|own| own.cells.is_ok())
        .filter_map(|own| Some((own, own.shape[axis(own)?])))
        .collect();
    sizes.sort_by_key(|(variable, _)| !variable.is_coordinate());
    let rows = sizes.first().map_or(1, |(_, size)| *size);

    let is_along = |name: &str| along.as_deref() == Some(name);
    // The dimensions that some column's rows have.
    let in_rows = |own: &Variable| {
        let inner = own.dims.iter().enumerate().filter(|(at, _)| Some(*at) != axis(own) && !own.is_coordinate());
        Vec::from_iter(inner.filter_map(|(_, dim)| dim.clone()))
    };
    let used: HashSet<_> = group.variables.iter().flat_map(in_rows).collect();
    let own_names: HashSet<_> = group.variables.iter().map(|variable| variable.name.clone()).collect();
    let inherited = group.inherited.into_iter().filter(|own| own.is_coordinate() && !own_names.contains(&own.name));
    let entry = |variable: Variable| {
        let axis = axis(&variable);
        Entry::new(variable, axis, manner, is_far)
    };
    let mut entries: Vec<_> = group.variables.into_iter().chain(inherited).map(entry).collect();
    entries.sort_by_key(|entry| !(entry.is_coordinate && is_along(&entry.name)));

    let (mut keys, mut notes, mut stored_keys) =
        (HashMap::new(), Notes { global: group.attributes, ..Notes::default() }, HashMap::new());
    // One whose document cannot be read may be a coordinate all the same.
    for entry in
        entries.iter_mut().filter(|entry| entry.is_coordinate || entry.readable.is_err() && entry.dims.is_empty())
    {
        let loaded = entry.load(if is_along(&entry.name) { MOST_KNOWN_ROWS } else { MAX_LABELS });
        if let (Ok(own), Ok([_, values]), true) = (&mut entry.readable, &loaded, is_along(&entry.name)) {
            own.known = Some(values.clone());
        }
        let dim = loaded.and_then(|[stored, values]| {
            stored_keys.insert(entry.name.clone(), stored);
            if used.contains(&entry.name) || !is_along(&entry.name) {
                keyed(&entry.name, &values)
            } else {
                Ok(Dim::default())
            }
        });
        if let (Ok(own), Ok(dim)) = (&entry.readable, &dim) {
            notes.dims.insert(
                entry.name.clone(),
                About { span: dim.coords.as_ref().and_then(About::span_of), ..own.decoding.about.clone() },
            );
        }
        keys.insert(
            entry.name.clone(),
            dim.map_err(|error| error.context(format_args!("its coordinate '{}'", entry.name))),
        );
    }

    share_text_dates(&mut entries);

    let (mut columns, mut coordinates) = (Vec::new(), Vec::new());
    for entry in entries {
        // A coordinate is in the types of those that use it.
        let is_in_types =
            entry.is_coordinate && used.contains(&entry.name) && keys[&entry.name].as_ref().is_ok_and(Dim::has_keys);
        let typed =
            entry.readable.as_ref().map_err(Clone::clone).and_then(|own| match own.axis.map(|axis| own.shape[axis]) {
                Some(size) if size != rows => {
                    Err(fault!("it has {size} positions along the rows, and the others have {rows}"))
                }
                _ => field(&entry, own, &keys),
            });
        let field = typed.clone().unwrap_or_else(|error| {
            let why = [(UNREADABLE_KEY.to_owned(), format!("variable '{}': {error}", entry.name))];
            Field::new(&entry.name, DataType::Binary, true).with_metadata(why.into())
        });
        let readable = typed.and(entry.readable).map(Arc::new);
        // On a disk, the documents' stamps tell that the rows' coordinate was written anew.
        if let (Ok(own), true) = (&readable, is_in_types || is_far && entry.is_coordinate && is_along(&entry.name)) {
            coordinates.extend(stored_keys.remove(&entry.name).map(|stored| (own.clone(), stored)));
        }
        if is_in_types && !is_along(&entry.name) {
            continue;
        }
        if let Ok(own) = &readable {
            let (repeats, is_along) =
                (own.axis.is_none() && along.is_some(), entry.is_coordinate && is_along(&entry.name));
            notes.columns.insert(entry.name, About { repeats, is_along, ..own.decoding.about.clone() });
        }
        columns.push(Column { field: Arc::new(field), readable });
    }
    Grid::new(columns, rows, coordinates, &notes)
}
