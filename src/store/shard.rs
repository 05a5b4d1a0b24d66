//! One file of a table.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use serde::{Deserialize, Serialize};
use tensql_core::column::Rewrite;
use tensql_core::ops::LatentPair;
use tensql_core::types::{ColumnType, Cut, Dim, Region};
use tensql_core::{Result, bail};

use super::col_cfg::ColCfg;
use super::{Need, columns};
use crate::files::grid::zarr;
use crate::files::read::{self, Added, Manner, Reader, Wanted, WithAdded};
use crate::files::{Address, File, Place};

/// A file, and how its columns become the table's.
#[derive(Clone)]
pub(super) struct Shard {
    /// What messages call it.
    pub name: String,
    pub reader: Arc<dyn Reader>,
    pub col_cfg: Arc<ColCfg>,
    /// What is read for each of the table's columns, and how it is formatted. Those with a region come last.
    pub wanted: Vec<Wanted>,
    pub columns: Vec<Rewrite>,
    /// Whether reading it waits for no server.
    pub is_near: bool,
    /// `None` for rows in memory.
    pub origin: Option<Origin>,
}

/// What another process needs to open a file in the same way.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Origin {
    pub address: Address,
    pub fingerprint: (usize, u32),
    /// For a Zarr store, whose first file tells little of it: a checksum of its rows' number and its columns' types.
    types: Option<u32>,
    pub manner: Manner,
    added: Vec<Added>,
    /// How it was [reordered](Shard::reorder), if it was.
    order: Option<Vec<usize>>,
    /// What it was [narrowed](Shard::narrowed) to, each time.
    needs: Vec<Vec<Need>>,
    /// The [regions](Shard::with_region) that it has as columns.
    regions: Vec<(usize, Region, String)>,
}

impl Origin {
    pub fn new(place: &Place, file: &File, manner: Manner, added: Vec<Added>) -> Result<Self> {
        Ok(Self {
            address: place.address()?,
            fingerprint: file.fingerprint()?,
            types: None,
            manner,
            added,
            order: None,
            needs: Vec::new(),
            regions: Vec::new(),
        })
    }

    pub fn reader(&mut self, place: &Place, file: File) -> Result<Arc<dyn Reader>> {
        let reader = read::open(place, file, &self.manner)?;
        if zarr::is_marker(&place.name()) {
            let types = Vec::from_iter(reader.schema().fields().iter().map(|field| field.data_type().to_string()));
            let sum = crc32fast::hash(format!("{} {types:?}", reader.units()[0].rows).as_bytes());
            if *self.types.get_or_insert(sum) != sum {
                bail!(
                    "an executor has another store there than the one that was opened here; if it has changed, open it again"
                );
            }
        }
        WithAdded::around(reader, &self.added)
    }
}

impl Shard {
    pub fn is_in_memory(&self) -> bool {
        self.origin.is_none() && self.reader.is_in_memory()
    }

    /// The shard that another process has.
    #[cfg(feature = "cluster")]
    pub fn open(name: String, place: &Place, file: File, mut origin: Origin, col_cfg: Arc<ColCfg>) -> Result<Self> {
        let is_near = read::is_near(place, &file);
        let reader = origin.reader(place, file).map_err(|error| error.context(&name))?;
        let (order, needs, regions) =
            (origin.order.take(), std::mem::take(&mut origin.needs), std::mem::take(&mut origin.regions));
        let mut shard = Self { origin: Some(origin), is_near, ..Self::new(name, reader, col_cfg)? };
        order.into_iter().for_each(|order| shard.reorder(order));
        shard = needs.iter().try_fold(shard, |shard, needs| shard.narrowed(needs))?;
        regions.iter().try_fold(shard, |shard, (column, region, name)| {
            shard
                .with_region(*column, region, name)?
                .ok_or_else(|| tensql_core::fault!("{}: {name} cannot be read alone", shard.name))
        })
    }

    pub fn new(name: String, reader: Arc<dyn Reader>, col_cfg: Arc<ColCfg>) -> Result<Self> {
        let columns = columns::plan(&reader.schema(), &col_cfg).map_err(|error| error.context(&name))?;
        Ok(Self::of_columns(name, reader, col_cfg, columns))
    }

    pub fn of_columns(name: String, reader: Arc<dyn Reader>, col_cfg: Arc<ColCfg>, columns: Vec<Rewrite>) -> Self {
        Self { name, wanted: Wanted::all(&reader.schema()), reader, col_cfg, columns, is_near: true, origin: None }
    }

    /// The value of a column that has one for the whole file, as one row.
    pub fn constant(&self, column: usize) -> Option<ArrayRef> {
        self.columns.get(column)?.apply(&self.reader.constant(self.wanted.get(column)?.column)?).ok()
    }

    /// All the rows of a column that is in memory.
    pub fn known(&self, column: usize) -> Option<ArrayRef> {
        self.columns.get(column)?.apply(&self.reader.known(self.wanted.get(column)?.column)?).ok()
    }

    /// The decoded size of a column in one unit.
    pub fn bytes(&self, unit: usize, column: usize) -> usize {
        self.reader.bytes(unit, &self.wanted[column])
    }

    /// Makes the file's column `order[i]` its column `i`.
    pub fn reorder(&mut self, order: Vec<usize>) {
        (self.wanted, self.columns) =
            order.iter().map(|&at| (self.wanted[at].clone(), self.columns[at].clone())).unzip();
        if let Some(origin) = &mut self.origin {
            origin.order = Some(order);
        }
    }

    /// The same file, with only those fields of its structs that are needed.
    pub fn narrowed(&self, needs: &[Need]) -> Result<Self> {
        let (mut shard, own) = (self.clone(), self.wanted.partition_point(|wanted| wanted.region.is_none()));
        shard.wanted[..own].iter_mut().zip(needs).for_each(|(wanted, need)| wanted.field = narrow(&wanted.field, need));
        shard.columns.splice(..own, columns::plan(&Wanted::schema(&shard.wanted[..own]), &self.col_cfg)?);
        shard.origin.iter_mut().for_each(|origin| origin.needs.push(needs.to_vec()));
        Ok(shard)
    }

    /// The same file with one more column, which is a region of another. `None` unless it is read for less than that.
    pub fn with_region(&self, column: usize, region: &Region, name: &str) -> Result<Option<Self>> {
        let Some(whole) = self.wanted.get(column).filter(|wanted| wanted.region.is_none()) else { return Ok(None) };
        let formatted = columns::plan(&Wanted::schema(std::slice::from_ref(whole)), &self.col_cfg)?.remove(0);
        // Without a cast, formatting only names and reorders the axes, so the type tells where each is stored.
        let types = ColumnType::declared(&whole.field)?.zip(ColumnType::declared(&formatted.field)?);
        let Some((as_stored, formatted)) = types.filter(|(stored, formatted)| {
            stored.tensor.dtype() == formatted.tensor.dtype() && !stored.is_sparse && !formatted.is_sparse
        }) else {
            return Ok(None);
        };
        // col_cfg may have put labels or coordinates in another order.
        let is_reordered = |own: &Dim| {
            let mut dims = formatted.tensor.dims().iter();
            !dims.clone().any(|dim| (&dim.labels, &dim.coords) == (&own.labels, &own.coords))
                && dims.any(|dim| own.order_for(dim, 0, String::new).is_ok_and(|order| order.is_some()))
        };
        let Some(table) = ColumnType::declared(&self.columns[column].field)?
            .filter(|_| !as_stored.tensor.dims().iter().any(is_reordered))
        else {
            return Ok(None);
        };
        // The region counts positions in the table's order, which may not be the file's.
        let mut region = region.clone();
        for (axis, cut) in region.0.iter_mut().enumerate().filter(|(_, cut)| **cut != Cut::All) {
            if let Some(places) =
                formatted.tensor.dims()[axis].order_for(&table.tensor.dims()[axis], axis, String::new)?
            {
                *cut = Cut::of(places).then(cut);
            }
        }
        let (part, stored) = formatted.cut(&region)?;
        if !self.reader.takes_region(whole.column, &stored) {
            return Ok(None);
        }
        let (mut shard, field) = (self.clone(), Arc::new(Field::new(name, part.tagged(), true)));
        shard.columns.push(Rewrite::unchanged(&field));
        shard.wanted.push(Wanted { column: whole.column, field, region: Some(stored) });
        shard.origin.iter_mut().for_each(|origin| origin.regions.push((column, region.clone(), name.to_owned())));
        Ok(Some(shard))
    }
}

/// Tensors and pairs of latents are stored as structs too, and are never taken apart, nor made by leaving fields out.
fn narrow(field: &FieldRef, need: &Need) -> FieldRef {
    let is_plain =
        |field: &FieldRef| matches!((ColumnType::declared(field), LatentPair::of(field)), (Ok(None), Ok(None)));
    let (DataType::Struct(fields), Need::Fields(needed)) = (field.data_type(), need) else { return field.clone() };
    let kept: Vec<_> = fields.iter().filter_map(|child| Some(narrow(child, needed.get(child.name())?))).collect();
    let is_complete = !kept.is_empty() && kept.len() == needed.len();
    let narrower = Arc::new(field.as_ref().clone().with_data_type(DataType::Struct(kept.into())));
    if is_complete && is_plain(field) && is_plain(&narrower) { narrower } else { field.clone() }
}
