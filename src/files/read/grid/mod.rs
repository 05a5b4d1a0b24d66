//! A group of Zarr, NetCDF or HDF5 as a table, whose rows run along one dimension.

mod bands;
mod column;
mod table;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Schema, SchemaRef};
use tensql_core::column::{BATCH_BYTES, batch_of};
use tensql_core::types::{Cut, Region};
use tensql_core::{Result, bail};

use super::{Batches, Manner, Pace, Reader, Request, Unit, Wanted};
use crate::files::file::changed;
use crate::files::grid::attributes::Notes;
use crate::files::{File, Place, grid};
pub use bands::Bands;
pub use column::{Column, Readable};

/// Chunks that are missing take no room, so nothing else bounds what a header may claim. A scan lists its pieces.
const MOST_ROWS: usize = 1 << 32;
const MOST_PIECES: usize = 1 << 22;

/// In the metadata of lists of text or times, a checksum of the labels and coordinates that they lie along.
pub const LIST_KEYS_KEY: &str = "tensql:keys";

pub struct Grid {
    pub columns: Vec<Column>,
    schema: SchemaRef,
    unit: [Unit; 1],
    /// Those in the columns' types, with their stored values when the file was opened.
    coordinates: Vec<(Arc<Readable>, ArrayRef)>,
}

impl Grid {
    pub fn open(place: &Place, file: File, manner: &Manner) -> Result<Self> {
        let is_far = !super::is_near(place, &file);
        let mut table = table::lay_out(grid::open(place, file, manner.group.as_deref())?, manner, is_far)?;
        table.coordinates.retain(|_| grid::zarr::is_marker(&place.name()));
        Ok(table)
    }

    fn new(
        columns: Vec<Column>,
        rows: usize,
        coordinates: Vec<(Arc<Readable>, ArrayRef)>,
        notes: &Notes,
    ) -> Result<Self> {
        if let [Column { field, readable: Err(error) }, ..] = &columns[..]
            && columns.iter().all(|column| column.readable.is_err())
        {
            bail!("variable '{}': {error}", field.name());
        }
        let whole = |own: &Arc<Readable>| rows.saturating_mul(own.row_bytes(&Region::whole(own.row_shape().len())));
        let bytes: Vec<_> = columns.iter().map(|column| column.readable.as_ref().map_or(0, whole)).collect();
        let total = bytes.iter().copied().fold(0, usize::saturating_add);
        if rows > MOST_ROWS || rows.min(total / BATCH_BYTES) > MOST_PIECES {
            bail!(
                "it states {rows} rows of {total} bytes in all; the limit is {MOST_ROWS} rows, or {MOST_PIECES} past 16 TiB"
            );
        }
        let fields = Vec::from_iter(columns.iter().map(|column| column.field.clone()));
        let schema = Arc::new(Schema::new_with_metadata(fields, [(Notes::KEY.to_owned(), notes.text())].into()));
        Ok(Self { columns, schema, unit: [Unit { rows, bytes, by_rows: true }], coordinates })
    }

    fn readable(&self, wanted: &Wanted) -> Option<&Arc<Readable>> {
        self.columns[wanted.column].readable.as_ref().ok()
    }

    /// A store may be written anew with the same documents, and other coordinates.
    fn check_coordinates(&self) -> Result<()> {
        for (coordinate, before) in &self.coordinates {
            coordinate.cells.source.check(true)?;
            if coordinate.all_stored()?.to_data() != before.to_data() {
                return Err(changed());
            }
        }
        Ok(())
    }
}

impl Reader for Grid {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn units(&self) -> &[Unit] {
        &self.unit
    }

    fn decode(&self, request: &Request) -> Result<Batches> {
        let (start, mut arrays) = (request.rows.start, Vec::new());
        let rows = match &request.keep {
            Some(keep) => Cut::of(keep.values().set_indices().map(|row| start + row).collect()),
            None => Cut::Even { start, size: request.rows.len(), step: 1 },
        };
        request.bands.begin_request();
        let needs_chunks = request.columns.iter().any(|wanted| self.known(wanted.column).is_none());
        if needs_chunks && request.bands.is_new(std::ptr::from_ref(self).addr()) {
            self.check_coordinates()?;
        }
        for wanted in request.columns.chunk_by(|a, b| a.column == b.column) {
            let Column { field, readable } = &self.columns[wanted[0].column];
            arrays.extend(match readable {
                Ok(own) => own
                    .read(&Vec::from_iter(wanted), &rows, request)
                    .map_err(|error| error.context(format_args!("variable '{}'", field.name())))?,
                Err(error) => bail!("variable '{}': {error}; select the other columns", field.name()),
            });
        }
        Ok(Box::new(std::iter::once(Ok(batch_of(Wanted::schema(&request.columns), arrays, rows.count(0))?))))
    }

    fn bytes(&self, _: usize, wanted: &Wanted) -> usize {
        self.readable(wanted).map_or(0, |own| self.unit[0].rows.saturating_mul(own.row_bytes(&own.region(wanted))))
    }

    fn pace(&self, columns: &[&Wanted]) -> Pace {
        let each = || columns.iter().filter_map(|wanted| self.readable(wanted).map(|own| (own, own.region(wanted))));
        let row_bytes = each().map(|(own, region)| own.row_bytes(&region)).fold(0, usize::saturating_add);
        let works: Vec<_> = each().map(|(own, region)| (own.row_work(&region), own)).collect();
        // Pieces end where the chunks of the heaviest variable do, if one band of them is small enough.
        let heaviest = works.iter().max_by_key(|(work, _)| *work).map(|(_, own)| own);
        let grain = heaviest
            .and_then(|own| own.height().filter(|height| height.saturating_mul(row_bytes) <= own.most_band_bytes()));
        let row_work = works.iter().map(|(work, _)| *work).fold(0, usize::saturating_add);
        Pace {
            grain: grain.unwrap_or(1),
            row_work: row_work.min(BATCH_BYTES.saturating_mul(MOST_PIECES) / self.unit[0].rows.max(1)),
        }
    }

    fn takes_region(&self, column: usize, _: &Region) -> bool {
        self.columns[column].readable.is_ok()
    }

    fn picks_rows(&self) -> bool {
        true
    }

    fn known(&self, column: usize) -> Option<ArrayRef> {
        self.columns.get(column)?.readable.as_ref().ok()?.known.clone()
    }
}
