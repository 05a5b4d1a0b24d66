//! `INSERT INTO` a Zarr store.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::datasource::sink::DataSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use futures::TryStreamExt;
use tensql_core::{Result, fault};

use crate::error::running;
use crate::files::grid::zarr::is_marker;
use crate::files::read::Manner;
use crate::files::write::append_to_zarr;
use crate::files::{Address, Place, Spool};
use crate::store::locate::Found;
use crate::store::table::Shards;
use crate::store::{opening, unify};

pub(in crate::store) struct ZarrInsert {
    name: String,
    schema: SchemaRef,
    marker: PathBuf,
    manner: Manner,
    /// The table's, whose one is opened again.
    shards: Shards,
}

impl ZarrInsert {
    /// `None` unless the table is one Zarr store on disk.
    pub fn new(name: &str, schema: SchemaRef, shards: &Shards) -> Option<Result<Self>> {
        let [only] = &shards.now()[..] else { return None };
        let origin = only.origin.as_ref()?;
        let Address::Path(marker) = origin.address.clone() else { return None };
        marker.file_name()?.to_str().filter(|name| is_marker(name))?;
        let stored = only.reader.schema();
        let is_as_stored = |(own, field): (usize, &arrow::datatypes::FieldRef)| {
            own < stored.fields().len()
                && stored.field(own).data_type() == field.data_type()
                && only.reader.constant(own).is_none()
        };
        Some(match schema.fields().iter().enumerate().find(|column| !is_as_stored(*column)) {
            Some((_, field)) => Err(fault!(
                "the store does not hold column '{}' as it is here; open it without col_cfg, row_index and file_name",
                field.name()
            )),
            None => Ok(Self {
                name: name.to_owned(),
                schema,
                marker,
                manner: origin.manner.clone(),
                shards: shards.clone(),
            }),
        })
    }

    fn add(&self, batches: &[RecordBatch]) -> Result<()> {
        let old = self.shards.now()[0].clone();
        append_to_zarr(&self.marker, &self.manner, &old.reader.schema(), batches)?;
        let found = Found {
            place: Place::Local(self.marker.clone()),
            file: None,
            col_cfg: old.col_cfg.clone(),
            keys: Vec::new(),
        };
        let again = opening::open(vec![found], &self.manner, &[], None).and_then(|mut shards| {
            shards
                .iter_mut()
                .try_for_each(|shard| unify::fit(shard, &self.schema))
                .map(|()| self.shards.replace(shards))
        });
        again.map_err(|error| error.context("the rows were added, but the store must be opened again"))
    }
}

impl fmt::Debug for ZarrInsert {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} (Zarr)", self.name)
    }
}

impl DisplayAs for ZarrInsert {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[async_trait]
impl DataSink for ZarrInsert {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    // The rows are kept aside first, because other writers wait while the store is changed.
    async fn write_all(
        &self,
        mut batches: SendableRecordBatchStream,
        _: &Arc<TaskContext>,
    ) -> datafusion::error::Result<u64> {
        let failed = |error: tensql_core::Error| running(error.context(&self.name));
        let (mut spool, mut rows) = (Spool::new(&self.schema).map_err(failed)?, 0);
        while let Some(batch) = batches.try_next().await? {
            spool.write(&RecordBatch::try_new(self.schema.clone(), batch.columns().to_vec())?).map_err(failed)?;
            rows += batch.num_rows() as u64;
        }
        if rows > 0 {
            spool.finish().and_then(|batches| self.add(&batches)).map_err(failed)?;
        }
        Ok(rows)
    }
}
