//! Reads a file from memory, without a query, for the fuzzer.

use std::sync::Arc;

use tensql_core::Result;

use super::col_cfg::ColCfg;
use super::columns::check_names;
use super::shard::Shard;
use crate::files::Place;
use crate::files::read::{self, Manner, Request};

/// Opens `bytes` as a file called `name`, and formats the first rows of each column.
pub fn read_bytes(name: &str, bytes: &[u8], col_cfg: &str) -> Result<()> {
    let col_cfg = Arc::new(ColCfg::parse("col_cfg", col_cfg)?);
    let reader =
        read::open(&Place::Local(name.into()), bytes::Bytes::copy_from_slice(bytes).into(), &Manner::default())?;
    let col_cfg = check_names(&[reader.schema()], &col_cfg)?;
    let shard = Shard::new(name.to_owned(), reader, col_cfg)?;
    for (unit, about) in shard.reader.units().iter().enumerate().take(2) {
        let request = Request {
            unit,
            rows: 0..about.rows,
            keep: None,
            columns: shard.wanted.clone(),
            batch_rows: 16,
            grain: 1,
            bands: Arc::default(),
        };
        if let Some(batch) = request.read(&shard.reader)?.next().transpose()? {
            let first = batch.slice(0, batch.num_rows().min(16));
            shard
                .columns
                .iter()
                .zip(first.columns())
                .try_for_each(|(rewrite, column)| rewrite.apply(column).map(drop))?;
        }
    }
    Ok(())
}
