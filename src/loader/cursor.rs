//! A query's rows as they come, for a pass that takes them nearly in that order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::replace_children_if_necessary;
use futures::TryStreamExt;

use super::format::Loaded;
use crate::Plan;
use crate::files::batches::batch_bytes;
use crate::store::ScanExec;

/// Some rows of one of the query's own batches.
pub struct Part {
    pub loaded: Arc<Loaded>,
    pub rows: Range<usize>,
    pub bytes: usize,
}

struct Held {
    rows: Range<usize>,
    batch: RecordBatch,
    /// Once a row of it is wanted, with the size of one.
    loaded: Option<(Arc<Loaded>, usize)>,
}

pub struct Cursor {
    stream: SendableRecordBatchStream,
    held: VecDeque<Held>,
    /// The number of the stream's next row.
    next: usize,
    has_ended: bool,
}

impl Cursor {
    /// The stream's first row has this number.
    pub fn new(stream: SendableRecordBatchStream, first: usize) -> Self {
        Self { stream, held: VecDeque::new(), next: first, has_ended: false }
    }

    /// Holds the rows of a range, and lets go of those before it. Gives where they end, which is earlier if the query does.
    pub async fn hold(&mut self, rows: Range<usize>) -> Result<usize> {
        loop {
            while self.held.pop_front_if(|held| held.rows.end <= rows.start).is_some() {}
            if self.next >= rows.end || self.has_ended {
                return Ok(self.next.min(rows.end));
            }
            match self.stream.try_next().await? {
                Some(batch) if batch.num_rows() > 0 => {
                    self.next += batch.num_rows();
                    self.held.push_back(Held { rows: self.next - batch.num_rows()..self.next, batch, loaded: None });
                }
                Some(_) => {}
                None => self.has_ended = true,
            }
        }
    }

    /// Whether the rows up to this one have come.
    pub fn has(&self, end: usize) -> bool {
        self.next >= end
    }

    /// Appends rows that are held.
    pub fn parts(
        &mut self,
        rows: Range<usize>,
        load: impl Fn(&RecordBatch) -> Result<Loaded>,
        parts: &mut Vec<Part>,
    ) -> Result<()> {
        let first = self.held.partition_point(|held| held.rows.end <= rows.start);
        for held in self.held.range_mut(first..).take_while(|held| held.rows.start < rows.end) {
            let (loaded, row_bytes) = match &mut held.loaded {
                Some(loaded) => loaded,
                empty => empty.insert((Arc::new(load(&held.batch)?), batch_bytes(&held.batch) / held.rows.len())),
            };
            let own = rows.start.max(held.rows.start) - held.rows.start..rows.end.min(held.rows.end) - held.rows.start;
            parts.push(Part { loaded: loaded.clone(), bytes: own.len() * *row_bytes, rows: own });
        }
        Ok(())
    }
}

/// A plan that works row by row, over another scan.
pub fn with_scan(plan: Plan, scan: ScanExec) -> Result<Plan> {
    let mut children: Vec<_> = plan.children().into_iter().cloned().collect();
    let Some(input) = children.first_mut() else { return Ok(Arc::new(scan)) };
    *input = with_scan(input.clone(), scan)?;
    replace_children_if_necessary(plan, children)
}
