//! One file of a table.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema};
use serde::{Deserialize, Serialize};
use tensql_core::Result;
use tensql_core::column::Rewrite;
use tensql_core::ops::LatentPair;
use tensql_core::types::ColumnType;

use super::col_cfg::ColCfg;
use super::{Need, columns};
use crate::files::read::{self, Reader, Rows, narrowed, reordered};
use crate::files::{Address, File, Format, Place};

/// A file, and how its columns become the table's.
pub(super) struct Shard {
    /// What messages call it.
    pub name: String,
    pub reader: Arc<dyn Reader>,
    pub col_cfg: Arc<ColCfg>,
    pub columns: Vec<Rewrite>,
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
        })
    }
}

impl Shard {
    pub fn open(name: String, file: File, mut origin: Origin, col_cfg: Arc<ColCfg>) -> Result<Self> {
        let reader = read::open(&name, file, origin.format, origin.rows).map_err(|error| error.context(&name))?;
        let (order, needs) = (origin.order.take(), std::mem::take(&mut origin.needs));
        let mut whole = Self { origin: Some(origin), ..Self::new(name, reader, col_cfg)? };
        order.into_iter().try_for_each(|order| whole.reorder(order))?;
        needs.iter().try_fold(whole, |shard, needs| shard.narrowed(needs))
    }

    pub fn new(name: String, reader: Arc<dyn Reader>, col_cfg: Arc<ColCfg>) -> Result<Self> {
        let plan = || {
            columns::check_names(&reader.schema(), &col_cfg).and_then(|()| columns::plan(&reader.schema(), &col_cfg))
        };
        Ok(Self { columns: plan().map_err(|error| error.context(&name))?, name, reader, col_cfg, origin: None })
    }

    /// Makes the file's column `order[i]` its column `i`.
    pub fn reorder(&mut self, order: Vec<usize>) -> Result<()> {
        self.reader = reordered(self.reader.clone(), &order)?;
        self.columns = order.iter().map(|&column| self.columns[column].clone()).collect();
        if let Some(origin) = &mut self.origin {
            origin.order = Some(order);
        }
        Ok(())
    }

    /// The same file, with only those fields of its structs that are needed.
    pub fn narrowed(&self, needs: &[Need]) -> Result<Self> {
        let fields: Vec<_> =
            self.reader.schema().fields().iter().zip(needs).map(|(field, need)| narrow(field, need)).collect();
        let reader = narrowed(&self.reader, Arc::new(Schema::new(fields)));
        let columns = columns::plan(&reader.schema(), &self.col_cfg)?;
        let mut origin = self.origin.clone();
        origin.iter_mut().for_each(|origin| origin.needs.push(needs.to_vec()));
        Ok(Self { name: self.name.clone(), reader, col_cfg: self.col_cfg.clone(), columns, origin })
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
