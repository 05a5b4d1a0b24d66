//! Plans how a file's columns become the table's: which are tensors, and what `col_cfg` asks of them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use tensql_core::column::{Rewrite, cast_exactly, nested_type};
use tensql_core::eval::{Chain, LIST_DIMS_KEY, swap_list_axes};
use tensql_core::kernels::Rounding;
use tensql_core::ops::{LatentPair, dyn_dim_axis};
use tensql_core::types::{ColumnType, Constant, DType, Dim, SPARSE_PARTS, TensorType, children, describe, list_child};
use tensql_core::{Error, Result, bail, fault, suggestion};

use super::col_cfg::{ColCfg, GivenCoords, Settings};
use super::foreign::made_usual;

/// The settings for files of these schemas, which must have all that there are settings for.
pub(super) fn check_names(schemas: &[SchemaRef], cfg: &Arc<ColCfg>) -> Result<Arc<ColCfg>> {
    let columns: Vec<_> = schemas[0].fields().iter().map(|field| field.name().as_str()).collect();
    let cfg = cfg.for_columns(&columns)?.map_or_else(|| cfg.clone(), Arc::new);
    let mut missing: BTreeSet<_> = cfg
        .entries
        .iter()
        .filter(|(_, settings)| !settings.optional && !cfg.is_lenient)
        .map(|(name, _)| name)
        .collect();
    let mut known = Vec::new();
    for schema in schemas {
        if missing.is_empty() {
            break;
        }
        known.clear();
        schema.fields().iter().for_each(|field| field_names(field, field.name(), &mut known));
        known.iter().for_each(|name| _ = missing.remove(name));
    }
    if let Some(name) = missing.first() {
        bail!(
            "{} has settings for '{name}', but there is no such column or field{}",
            cfg.source,
            suggestion(name, known.iter().map(String::as_str))
        );
    }
    Ok(cfg.clone())
}

/// One rewrite for each column.
pub(super) fn plan(schema: &Schema, cfg: &ColCfg) -> Result<Vec<Rewrite>> {
    let column = |field: &FieldRef| {
        let usual = made_usual(field)?;
        let formatted = Planner { cfg, root: vec![field.name()] }.plan(&usual.field)?;
        let nulls = with_null_fields(&formatted.field)?;
        Ok(usual.then(formatted).then(nulls))
    };
    let in_column = |field: &FieldRef| {
        column(field).map_err(|error: Error| error.context(format_args!("column '{}'", field.name())))
    };
    schema.fields().iter().map(in_column).collect()
}

/// Makes the fields of a null struct null. A writer may leave anything there, and DataFusion's `s['a']` would give it.
fn with_null_fields(field: &FieldRef) -> Result<Rewrite> {
    Rewrite::plan(field, &mut |field, path| {
        let is_leaf = !field.data_type().is_nested() || ColumnType::is_tagged(field.data_type());
        // A struct passes its nulls to each field that is rewritten.
        Ok(match (is_leaf, path) {
            (true, [_, ..]) => Some(Rewrite::new(field.as_ref().clone(), |array| Ok(array.clone()))),
            (true, []) => Some(Rewrite::unchanged(field)),
            _ => None,
        })
    })
}

/// Every name under which settings may be given: a column's or struct field's own, and its dotted path.
fn field_names(field: &Field, path: &str, names: &mut Vec<String>) {
    let is_struct = matches!(field.data_type(), DataType::Struct(_));
    names.push(path.to_owned());
    for child in children(field.data_type()) {
        if is_struct {
            names.push(child.name().clone());
        }
        field_names(child, &if is_struct { format!("{path}.{}", child.name()) } else { path.to_owned() }, names);
    }
}

struct Planner<'a> {
    cfg: &'a ColCfg,
    /// The names that lead to the field being planned.
    root: Vec<&'a str>,
}

impl Planner<'_> {
    fn plan(&self, field: &FieldRef) -> Result<Rewrite> {
        Rewrite::plan(field, &mut |field, below| {
            let path = [&self.root, below].concat();
            self.choose(field, &path, &self.cfg.settings_at(&path))
        })
    }

    fn choose(&self, field: &FieldRef, path: &[&str], settings: &Settings) -> Result<Option<Rewrite>> {
        let plain = settings.non_tensor == Some(true);
        if let Some(pair) = LatentPair::of(field)? {
            if settings.per_latent == Some(true) {
                let values =
                    Planner { cfg: self.cfg, root: [path, &["per_latent"]].concat() }.plan(&pair.value_field())?;
                return Ok(Some(pair.into_map(values)));
            }
            if !plain {
                return self.checked_pair(field, path, pair).map(Some);
            }
        }
        if let Some(column) = undeclared_sparse(field, settings)? {
            return tensor(field, column, settings).map(Some);
        }
        let (levels, leaf) = list_levels(field);
        let fits = plain && levels > 0 && settings.dims.as_ref().is_none_or(|dims| dims.len() == levels);
        match ColumnType::inferred(field)? {
            // Another file may tell its type.
            _ if leaf.data_type().is_null() && !fits => Ok(Some(Rewrite::unchanged(field))),
            Some(_) if plain && ColumnType::declared(field)?.is_some() => declared_as_lists(field, settings).map(Some),
            Some(column) if !plain && (levels > 0 || column.tensor.rank() > 0) => {
                let tensors = tensor(field, column.clone(), settings)?;
                Ok(Some(if ColumnType::declared(field)?.is_some() {
                    tensors
                } else {
                    with_advice(tensors, column, path)
                }))
            }
            Some(column) if levels == 0 && (settings.dtype.is_some() || ColumnType::occurs_in(field)) => {
                tensor(field, column, &Settings { dtype: settings.dtype, ..Settings::default() }).map(Some)
            }
            _ if levels > 0
                && !leaf.data_type().is_nested()
                && (plain || DType::from_arrow(leaf.data_type()).is_none()) =>
            {
                plain_lists(field, levels, settings).map(Some)
            }
            _ if !field.data_type().is_nested()
                && self.cfg.own_settings(path).dims.is_some_and(|dims| !dims.is_empty())
                && settings.per_latent != Some(true) =>
            {
                bail!("col_cfg names its dimensions, but it is {}, which has none", describe(field))
            }
            _ => Ok(None),
        }
    }

    /// A pair that stays a struct. Its lengths are checked here, where a fault can be traced to a file and a row.
    fn checked_pair(&self, field: &FieldRef, path: &[&str], pair: LatentPair) -> Result<Rewrite> {
        let part = |child: &FieldRef| {
            let planner = Planner { cfg: self.cfg, root: [path, &[child.name()]].concat() };
            planner.plan(child).map_err(|error| error.in_field(child.name()))
        };
        let parts = Rewrite::of_struct(field, children(field.data_type()).iter().map(part).collect::<Result<_>>()?);
        Ok(Rewrite::new(field.as_ref().clone(), move |array| pair.check(array).map(|_| array.clone())).then(parts))
    }
}

/// How deep a field's lists are nested, and what they hold.
pub(super) fn list_levels(field: &Field) -> (usize, &Field) {
    let levels = std::iter::successors(Some(field), |field| list_child(field.data_type()).map(AsRef::as_ref));
    levels.enumerate().last().unwrap_or((0, field))
}

fn formatted(column: ColumnType, settings: &Settings) -> Result<Chain> {
    let mut chain = Chain::input(0, column);
    if let Some(axis) = settings.dyn_dim.and_then(|k| dyn_dim_axis(chain.tensor.rank(), k)) {
        chain = chain.swap(0, axis);
    }
    let mut tensor =
        settings.dims.as_ref().map_or_else(|| Ok(chain.tensor.clone()), |dims| chain.tensor.named(dims))?;
    if chain.tensor.axis_moved_in(&tensor).is_some() {
        bail!(
            "col_cfg would call the dimensions of {} {tensor}; was the column formatted before it was stored?",
            chain.tensor
        );
    }
    let axis_of = |tensor: &TensorType, dim: &str| {
        let position = dim.parse().ok().filter(|_| tensor.position(dim).is_none()).map(Constant::Int);
        tensor.axis(&position.unwrap_or_else(|| dim.into()))
    };
    match &settings.coords {
        Some(GivenCoords::Dropped) => tensor = tensor.edit(|dims| dims.iter_mut().for_each(|dim| dim.coords = None))?,
        Some(GivenCoords::Set(dims)) => {
            for (dim, coords) in dims {
                let axis = axis_of(&tensor, dim)?;
                tensor = match coords {
                    Some(coords) => tensor.located(axis, coords.clone())?,
                    None => tensor.edit(|dims| dims[axis].coords = None)?,
                };
                // Each value keeps a coordinate that it has, if the same ones are given in another order.
                chain = chain.clone().align_keys(axis, &tensor.dims()[axis], String::new).unwrap_or(chain);
            }
        }
        None => {}
    }
    for (dim, labels) in settings.labels.iter().flatten() {
        let axis = axis_of(&tensor, dim)?;
        tensor = tensor.labelled(axis, labels.clone())?;
        // Each value keeps a label that it has, wherever that is to stand.
        match chain.tensor.dims()[axis].labels.clone() {
            Some(own) if own.positions_of(labels).is_some() => {
                chain = chain.align_keys(axis, &tensor.dims()[axis], String::new)?
            }
            Some(own)
                if let Some((_, moved)) =
                    own.iter().zip(labels.iter()).find(|(old, new)| old != new && own.contains(new)) =>
            {
                bail!("col_cfg would move the label '{moved}' of {} to other values", chain.tensor)
            }
            _ => {}
        }
    }
    let dtype = settings.dtype.unwrap_or(tensor.dtype());
    chain = chain.typed(tensor).cast(dtype, Rounding::Allowed);
    if let Some(fill) = &settings.pad_value {
        Chain::scalar(fill, dtype).map_err(|error| error.context("pad_value"))?;
        chain.fill = Some(fill.clone());
    }
    let is_sparse = settings.sparse.unwrap_or(chain.is_sparse);
    TensorType::held(dtype, chain.tensor.dims().to_vec(), is_sparse)?;
    Ok(chain.encoded(is_sparse))
}

/// The type of a sparse tensor's struct that another writer has made, without our metadata.
fn undeclared_sparse(field: &Field, settings: &Settings) -> Result<Option<ColumnType>> {
    let parts = SPARSE_PARTS.map(|name| children(field.data_type()).iter().find(|part| part.name() == name));
    let (Some(true), [Some(shape), Some(_), Some(values)], None) =
        (settings.sparse, parts, ColumnType::declared(field)?)
    else {
        return Ok(None);
    };
    let rank = match (shape.data_type(), &settings.dims) {
        (&DataType::FixedSizeList(_, rank @ 1..=1024), _) => rank as usize,
        (_, Some(dims)) if !dims.is_empty() => dims.len(),
        _ => bail!("col_cfg must give its dims, to tell how many dimensions the sparse tensor has"),
    };
    let dtype = list_child(values.data_type()).and_then(|item| DType::from_arrow(item.data_type()));
    let dtype = dtype.ok_or_else(|| fault!("a sparse tensor has numbers as its 'values', not {}", describe(values)))?;
    Ok(Some(ColumnType { is_sparse: true, ..TensorType::new(dtype, vec![Dim::default(); rank])?.into() }))
}

fn tensor(field: &Field, column: ColumnType, settings: &Settings) -> Result<Rewrite> {
    let chain = formatted(column, settings)?;
    let column = chain.column();
    Ok(chain.into_rewrite(field.name(), column))
}

/// Where lists are no tensors at all, the error tells how to read them.
fn with_advice(tensors: Rewrite, column: ColumnType, path: &[&str]) -> Rewrite {
    let (name, unformatted) = (path.join("."), Chain::input(0, column.clone()).into_rewrite("", column));
    Rewrite::new(tensors.field.as_ref().clone(), move |array| {
        tensors.apply(array).map_err(|error| match error.row() {
            Some(row) if unformatted.apply(array).is_err() => {
                fault!("{error}; to read it as lists, give the col_cfg {name}: {{non_tensor: true}}").at_row(row)
            }
            _ => error,
        })
    })
}

/// A canonical tensor that is wanted as nested lists.
fn declared_as_lists(field: &FieldRef, settings: &Settings) -> Result<Rewrite> {
    let arg = tensql_core::ops::Arg { field: field.clone(), constant: None };
    let to_list = tensql_core::ops::find("tensor_to_list")
        .ok_or_else(|| fault!("tensor_to_list is missing"))?
        .bind_scalar(&[arg])?;
    let lists = Arc::new(to_list.field.clone().with_name(field.name()));
    let rest = plain_lists(&lists, list_levels(&lists).0, settings)?;
    Ok(Rewrite::new(lists.as_ref().clone(), move |array| to_list.run(std::slice::from_ref(array))).then(rest))
}

/// Lists that stay lists. They may still have their axes restored, their dtype set and their levels named.
fn plain_lists(field: &FieldRef, levels: usize, settings: &Settings) -> Result<Rewrite> {
    let swap = settings.dyn_dim.and_then(|k| dyn_dim_axis(levels, k));
    let stored = list_levels(field).1.data_type();
    let dtype = settings.dtype.filter(|_| DType::from_arrow(stored).is_some()).map(DType::plain);
    let retyped = (swap.is_some() || dtype.is_some())
        .then(|| nested_type(&dtype.map_or_else(|| stored.clone(), DType::to_arrow), levels));
    let mut metadata = HashMap::new();
    if let Some(dims) = &settings.dims {
        if dims.len() != levels {
            bail!("{} names for the {levels} dimensions of {}", dims.len(), describe(field));
        }
        let named = TensorType::new(DType::Bool, vec![Dim::default(); levels])?.named(dims)?;
        metadata.insert(
            LIST_DIMS_KEY.to_owned(),
            serde_json::json!(named.dims().iter().map(|dim| &dim.name).collect::<Vec<_>>()).to_string(),
        );
    } else if let Some(dims) = field.metadata().get(LIST_DIMS_KEY).filter(|_| swap.is_none()) {
        metadata.insert(LIST_DIMS_KEY.to_owned(), dims.clone());
    }
    let output = Field::new(field.name(), retyped.clone().unwrap_or_else(|| field.data_type().clone()), true)
        .with_metadata(metadata);
    Ok(Rewrite::new(output, move |array| {
        let array = swap.map_or_else(|| Ok(array.clone()), |axis| swap_list_axes(array, levels, axis))?;
        retyped.as_ref().map_or_else(|| Ok(array.clone()), |retyped| cast_exactly(&array, retyped))
    }))
}
