//! Decides which of a query's rows make each batch. No element is touched here.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StructArray};
use tensql_core::Result;
use tensql_core::column::referenced_bytes;

use super::format::Format;
use super::parts::{Part, Parts};
use super::selection::Selection;
use super::window::Window;

pub struct Batcher {
    pub format: Arc<Format>,
    selection: Selection,
    /// Where rows wait, if they are shuffled or sorted.
    window: Option<Window>,
    drop_last: bool,
    /// The rows that the query has given.
    seen: usize,
    /// Without a window, the batch that is being filled and its number of rows.
    open: Parts,
    filled: usize,
}

impl Batcher {
    pub fn new(format: Arc<Format>, selection: Selection, window: Option<Window>, drop_last: bool) -> Self {
        Self { format, selection, window, drop_last, seen: 0, open: Parts::new(), filled: 0 }
    }

    pub fn has_window(&self) -> bool {
        self.window.is_some()
    }

    /// Takes the query's next rows, and gives the batches that they complete.
    pub fn push(&mut self, batch: RecordBatch) -> Result<Vec<Parts>> {
        let (first, len, size) = (self.seen, batch.num_rows(), self.selection.size);
        self.seen += len;
        let selection = self.selection;
        let kept = (0..len).filter(|row| selection.keeps(first + row));
        if len == 0 || !selection.keeps_all() && kept.clone().next().is_none() {
            return Ok(Vec::new());
        }
        let rows = Arc::new(StructArray::from(batch.clone())) as ArrayRef;
        let (loaded, bytes) = (Arc::new(self.format.load(&rows)?), referenced_bytes(&rows));
        let part = |rows: Range<usize>| Part { loaded: loaded.clone(), bytes: rows.len() * (bytes / len), rows };
        let mut complete = Vec::new();
        if let Some(window) = &mut self.window {
            window.add(&batch, bytes, kept.map(|row| part(row..row + 1)))?;
            return Ok(if window.is_full(size) { window.take(size, false) } else { complete });
        }
        let mut add = |mut rows: Range<usize>| {
            while !rows.is_empty() {
                let len = (size - self.filled).min(rows.len());
                self.open.push(part(rows.start..rows.start + len));
                (rows.start, self.filled) = (rows.start + len, (self.filled + len) % size);
                if self.filled == 0 {
                    complete.push(std::mem::take(&mut self.open));
                }
            }
        };
        if selection.keeps_all() {
            add(0..len);
        } else {
            kept.for_each(|row| add(row..row + 1));
        }
        Ok(complete)
    }

    /// The batches that are left when the query has ended.
    pub fn finish(&mut self) -> Vec<Parts> {
        match &mut self.window {
            Some(window) => window.take(self.selection.size, !self.drop_last),
            None if self.filled > 0 && !self.drop_last => vec![std::mem::take(&mut self.open)],
            None => Vec::new(),
        }
    }
}
