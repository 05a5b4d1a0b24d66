//! One file of a table.

use std::mem::take;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use serde::{Deserialize, Serialize};
use tensql_core::column::Rewrite;
use tensql_core::ops::LatentPair;
use tensql_core::types::{ColumnType, Region};
use tensql_core::{Result, fault};

use super::col_cfg::ColCfg;
use super::{Need, columns};
use crate::files::read::{self, Reader, Rows, Wanted};
use crate::files::{Address, File, Format, Place};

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
    format: Option<Format>,
    rows: Rows,
    /// How it was [reordered](Shard::reorder), if it was.
    order: Option<Vec<usize>>,
    /// What it was [narrowed](Shard::narrowed) to, each time.
    needs: Vec<Vec<Need>>,
    /// The [regions](Shard::with_region) that it has as columns.
    regions: Vec<(usize, Region, String)>,
}

impl Origin {
    pub fn new(place: &Place, file: &File, format: Option<Format>, rows: Rows) -> Result<Self> {
        Ok(Self {
            address: place.address()?,
            fingerprint: file.fingerprint()?,
            format,
            rows,
            order: None,
            needs: Vec::new(),
            regions: Vec::new(),
        })
    }
}

impl Shard {
    pub fn open(name: String, file: File, mut origin: Origin, col_cfg: Arc<ColCfg>) -> Result<Self> {
        let is_near = file.is_near();
        let reader = read::open(&name, file, origin.format, origin.rows).map_err(|error| error.context(&name))?;
        let (order, needs, regions) = (origin.order.take(), take(&mut origin.needs), take(&mut origin.regions));
        let mut shard = Self { origin: Some(origin), is_near, ..Self::new(name, reader, col_cfg)? };
        order.into_iter().for_each(|order| shard.reorder(order));
        shard = needs.iter().try_fold(shard, |shard, needs| shard.narrowed(needs))?;
        regions.iter().try_fold(shard, |shard, (column, region, name)| {
            shard
                .with_region(*column, region, name)?
                .ok_or_else(|| fault!("{}: {name} cannot be read alone", shard.name))
        })
    }

    pub fn new(name: String, reader: Arc<dyn Reader>, col_cfg: Arc<ColCfg>) -> Result<Self> {
        let schema = reader.schema();
        let columns = columns::check_names(&schema, &col_cfg).and_then(|()| columns::plan(&schema, &col_cfg));
        let columns = columns.map_err(|error| error.context(&name))?;
        Ok(Self::of_columns(name, reader, col_cfg, columns))
    }

    pub fn of_columns(name: String, reader: Arc<dyn Reader>, col_cfg: Arc<ColCfg>, columns: Vec<Rewrite>) -> Self {
        Self { name, wanted: Wanted::all(&reader.schema()), reader, col_cfg, columns, is_near: true, origin: None }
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
        let Some((_, formatted)) =
            types.filter(|(stored, formatted)| stored.tensor.dtype() == formatted.tensor.dtype())
        else {
            return Ok(None);
        };
        let (part, stored) = formatted.cut(region)?;
        if part.tensor.rank() == 0 || !self.reader.takes_region(whole.column, &stored) {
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
