//! Adds rows to a Zarr store on disk, in the encoding that it has.
//!
//! The store is built again beside the old one, from hard links and the chunks that change, and the two are exchanged.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array as _, ArrayRef, RecordBatch};
use arrow::compute::concat;
use arrow::datatypes::Schema;
use serde_json::{Value, json};
use tensql_core::eval::Chain;
use tensql_core::types::{ColumnType, Cut};
use tensql_core::{Result, bail, fault};

use super::values::Flattener;
use super::zarr::{is_store, save};
use crate::files::Place;
use crate::files::grid::zarr::{ARRAY, Array, CONSOLIDATED, GROUP, NODE, parsed};
use crate::files::read::{Grid, GridColumn, Manner, Readable, Reader};
use crate::files::write::staging::{Stage, resolved, take_turn};

/// The most of a variable that is held before it is written, even if it does not fill its chunks.
const HELD_BYTES: usize = 64 << 20;

fn link(from: &Path, to: &Path) -> Result<()> {
    for entry in from.read_dir()? {
        let entry = entry?;
        let (old, new) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() {
            fs::create_dir(&new)?;
            link(&old, &new)?;
            fs::set_permissions(new, entry.metadata()?.permissions())?;
        } else if old.is_dir() {
            bail!("{} is a link to a folder, whose files cannot be changed in the same step", old.display());
        } else {
            fs::hard_link(old, new)?;
        }
    }
    Ok(())
}

fn document(path: &Path) -> Result<Option<Value>> {
    Place::Local(path.to_owned()).download()?.map(|bytes| parsed(&bytes)).transpose()
}

/// A variable's rows in each batch, as they are stored.
fn stored<'a>(
    own: &'a Readable,
    GridColumn { field, .. }: &GridColumn,
    batches: &'a [RecordBatch],
) -> Result<impl Iterator<Item = Result<(usize, ArrayRef)>> + use<'a>> {
    let chain = ColumnType::declared(field)?.map(|column| Chain::input(0, column));
    let (mut flattener, name) =
        (Flattener::new(chain, own.row_shape().into_iter().map(Some).collect()), field.name().clone());
    let arrays = batches.iter().filter_map(move |batch| batch.column_by_name(&name));
    // A variable that the rows do not change may be left out of the statement.
    let given = arrays.filter(|array| !array.is_empty() && (own.axis.is_some() || array.null_count() < array.len()));
    Ok(given.map(move |array| Ok((array.len(), own.decoding.encode(&flattener.values(array)?)?))))
}

fn check_repeats(own: &Readable, column: &GridColumn, batches: &[RecordBatch]) -> Result<()> {
    let old = own.decoding.encode(&own.decoding.decode(own.all_stored()?)?)?;
    for part in stored(own, column, batches)? {
        let (rows, values) = part?;
        if (0..rows).any(|row| values.slice(row * old.len(), old.len()).to_data() != old.to_data()) {
            bail!(
                "it is the same in all the store's rows, and a new one has other values; leave it out of the statement"
            );
        }
    }
    Ok(())
}

/// Gives the array's new shape.
fn extend(folder: &Path, own: &Readable, axis: usize, column: &GridColumn, batches: &[RecordBatch]) -> Result<Value> {
    let path = folder.join(if folder.join(NODE).is_file() { NODE } else { ARRAY });
    let (mut document, mut shape) = (document(&path)?.ok_or_else(|| fault!("it has no metadata"))?, own.shape.clone());
    let (mut start, end) = (shape[axis], shape[axis] + batches.iter().map(RecordBatch::num_rows).sum::<usize>());
    shape[axis] = end;
    document["shape"] = json!(shape);
    let (array, mut held, mut rows) = (Array::to_write(folder, &document)?, Vec::new(), 0);
    for part in stored(own, column, batches)? {
        let (more, values) = part?;
        let bytes = (rows + more) * (values.len() / more) * own.cells.width();
        rows += more;
        held.push(values);
        if start + rows == end || bytes > HELD_BYTES || rows >= 4 * array.height(axis) && bytes > HELD_BYTES / 4 {
            let values = concat(&Vec::from_iter(held.iter().map(Arc::as_ref)))?;
            array.write(&values, Some((axis, Cut::Even { start, size: rows, step: 1 })))?;
            (start, rows, held) = (start + rows, 0, Vec::new());
        }
    }
    save(&path, &document).map(|()| json!(shape))
}

/// `marker` stands for the store, which gave the columns `opened`. The batches have those.
pub fn append_to_zarr(marker: &Path, manner: &Manner, opened: &Schema, batches: &[RecordBatch]) -> Result<()> {
    let root = resolved(marker.parent().unwrap_or(marker))?;
    if manner.group.is_some() || root.parent().is_some_and(is_store) {
        bail!("rows can be added only at the top of a store, and this is a group inside one");
    }
    // Another writer may have added rows since the table was opened.
    let (_turn, place) = (take_turn(&root), Place::Local(marker.to_owned()));
    let grid = Grid::open(&place, place.existing_file()?, manner)?;
    if grid.schema().fields() != opened.fields() {
        bail!("the store has other columns than when it was opened; open it again");
    }
    for entry in root.read_dir()? {
        let (folder, name) = entry.map(|entry| (entry.path(), entry.file_name().display().to_string()))?;
        let is_read = |column: &GridColumn| column.field.name().starts_with(&format!("{name}/"));
        let is_group = folder.is_dir()
            && (folder.join(GROUP).is_file()
                || document(&folder.join(NODE))?.is_some_and(|own| own["node_type"] == "group"));
        if is_group && !grid.columns.iter().any(is_read) {
            bail!("the store has the group '{name}', which would be left with fewer rows");
        }
    }
    let (stage, mut shapes) = (Stage::for_folder(&root, None)?, Vec::new());
    link(&root, stage.path())?;
    let is_lone_array =
        root.join(ARRAY).is_file() || document(&root.join(NODE))?.is_some_and(|top| top["node_type"] == "array");
    for column in &grid.columns {
        let name = column.field.name();
        let folder = if is_lone_array { stage.path().to_owned() } else { stage.path().join(name) };
        let added = column.readable.clone().and_then(|own| match own.axis {
            _ if own.has_rows_twice => bail!("it has the rows' dimension twice"),
            Some(axis) => extend(&folder, &own, axis, column, batches).map(|shape| shapes.push((name, shape))),
            None => check_repeats(&own, column, batches),
        });
        added.map_err(|error| error.context(format_args!("column '{name}'")))?;
    }
    if shapes.is_empty() {
        bail!("the store is read as one row, so there is no dimension to add rows along");
    }
    for (file, listing, suffix) in
        [(NODE, "/consolidated_metadata/metadata", String::new()), (CONSOLIDATED, "/metadata", format!("/{ARRAY}"))]
    {
        let path = stage.path().join(file);
        let Some(mut top) = document(&path)? else { continue };
        for (name, shape) in &shapes {
            if let Some(own) =
                top.pointer_mut(listing).and_then(|all| all.get_mut(format!("{name}{suffix}"))?.get_mut("shape"))
            {
                *own = shape.clone();
            }
        }
        save(&path, &top)?;
    }
    stage.commit()
}
