//! Copies a query's rows to the temporary folder, once for all the processes that are forked from this one.

use std::fs::File;
use std::io::Seek;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::buffer::{Buffer, ScalarBuffer};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use tensql_core::fault;

use super::fingerprints::fingerprints;
use crate::error::running;
use crate::files::Spool;

/// How long a process waits before it looks again whether another has finished.
const PAUSE: Duration = Duration::from_millis(20);

/// Two files without names, so that nothing is left behind.
pub struct Room {
    rows: File,
    /// Its writer holds a lock on it. It has 1 once the rows are whole, and then their order, if that is another.
    index: File,
}

fn no_room(cause: impl std::fmt::Display) -> datafusion::error::DataFusionError {
    running(fault!(
        "these rows cannot be read at random, and their copy cannot be written to {}: {cause}; set TMPDIR to another folder, or use \
         shuffle=\"blocks\"",
        std::env::temp_dir().display()
    ))
}

struct Locked<'a>(&'a File);

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        _ = fcntl_lock(self.0, FlockOperation::Unlock);
    }
}

impl Room {
    pub fn new() -> Result<Self> {
        Ok(Self { rows: tempfile::tempfile().map_err(no_room)?, index: tempfile::tempfile().map_err(no_room)? })
    }

    /// The batches, and with `sorts` the rows' numbers by their fingerprints. `rows` is started unless another process has
    /// stored them. They will take at least `bytes`.
    pub async fn fill(
        &self,
        rows: impl FnOnce() -> Result<SendableRecordBatchStream>,
        bytes: usize,
        sorts: bool,
    ) -> Result<(Vec<RecordBatch>, Option<ScalarBuffer<u64>>)> {
        while let Err(error) = fcntl_lock(&self.index, FlockOperation::NonBlockingLockExclusive) {
            if !matches!(error, Errno::AGAIN | Errno::ACCESS) {
                return Err(no_room(error));
            }
            tokio::time::sleep(PAUSE).await;
        }
        let (_locked, mut state) = (Locked(&self.index), [0; 8]);
        if self.index.read_at(&mut state, 0).map_err(no_room)? < state.len() || state == [0; 8] {
            self.write(rows, bytes, sorts).await.inspect_err(|_| _ = self.rows.set_len(0))?;
        }
        // SAFETY: the file is whole and is never written again, and no other program can open it.
        let index = Buffer::from(bytes::Bytes::from_owner(unsafe { memmap2::Mmap::map(&self.index) }?));
        let order = sorts.then(|| ScalarBuffer::from(index.slice(state.len())));
        Ok((Spool::read(self.rows.try_clone()?).map_err(running)?, order))
    }

    async fn write(
        &self,
        rows: impl FnOnce() -> Result<SendableRecordBatchStream>,
        bytes: usize,
        sorts: bool,
    ) -> Result<()> {
        // A process may have been killed while it wrote.
        self.rows.set_len(0).and_then(|()| (&self.rows).rewind()).map_err(no_room)?;
        let free =
            rustix::fs::fstatvfs(&self.rows).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        if bytes as u64 > free {
            return Err(no_room(format_args!("it takes {} MB, and {} MB are free", bytes >> 20, free >> 20)));
        }
        let (mut rows, mut keys) = (rows()?, Vec::new());
        let mut spool = Spool::in_file(self.rows.try_clone()?, &rows.schema()).map_err(no_room)?;
        while let Some(batch) = rows.try_next().await? {
            spool.write(&batch).map_err(no_room)?;
            if sorts {
                keys.extend(fingerprints(&batch).map_err(running)?.into_iter().zip(keys.len() as u64..));
            }
        }
        spool.close().map_err(no_room)?;
        keys.sort_unstable();
        let order = Vec::from_iter(keys.into_iter().map(|(_, row)| row));
        self.index
            .write_all_at(bytemuck::cast_slice(&order), 8)
            .and_then(|()| self.index.write_all_at(&[1; 8], 0))
            .map_err(no_room)
    }
}
