//! A frame with options that suit it, from which passes start.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::prelude::DataFrame;
use fastrand::Rng;

use super::batcher::Batcher;
use super::format::Format;
use super::options::BatchOptions;
use super::pass::Pass;
use super::selection::{Seed, Selection, Share};
use super::window::{Lengths, Window};
use crate::error::planning;
use crate::files::Loans;
use crate::session::with_tagged_results;

/// The rows among which a shuffle picks. Two or three such windows are in memory at once.
const WINDOW_BYTES: usize = 128 << 20;

/// Starts passes over a frame.
pub struct Loader {
    frame: DataFrame,
    options: BatchOptions,
}

fn layout(schema: &Schema, options: &BatchOptions) -> Result<(Format, Option<Lengths>)> {
    let format = Format::of_batch(schema, options).map_err(planning)?;
    let lengths = options.bucket_by.as_deref().map(|name| Lengths::new(schema, name));
    Ok((format, lengths.transpose().map_err(planning)?))
}

impl Loader {
    /// The frame has been [resolved](crate::resolve).
    pub fn new(frame: DataFrame, options: BatchOptions) -> Result<Self> {
        if options.size == 0 {
            return plan_err!("a batch needs a size of at least 1");
        }
        if options.shard.0 >= options.shard.1 {
            return plan_err!("the shard {:?} needs a number below the count of shards", options.shard);
        }
        layout(frame.schema().as_arrow(), &options)?;
        Ok(Self { frame: with_tagged_results(frame)?, options })
    }

    /// One worker's batches of the shard. A seed shuffles them.
    pub async fn start(&self, seed: Option<Seed>, worker: Share) -> Result<Pass> {
        let BatchOptions { size, drop_last, shard: (index, count), .. } = self.options;
        let selection = Selection { rank: Share { index, count }, worker, size, is_even: drop_last, seed };
        let loans = Arc::new(Loans::default());
        let (rows, left) = selection.start(self.frame.clone(), loans.clone()).await?;
        // Only the running query's schema tells the order in which each tensor's axes are stored.
        let (format, lengths) = layout(&rows.schema(), &self.options)?;
        // Each reader shuffles its own rows in its own way, and not as the blocks were.
        let reader = 1 + (index as u64).wrapping_mul(worker.count as u64).wrapping_add(worker.index as u64);
        let random = seed.map(|seed| Rng::with_seed(seed.value ^ Rng::with_seed(reader).u64(..)));
        let window = (random.is_some() || lengths.is_some()).then(|| Window::new(self.window_bytes(), random, lengths));
        Ok(Pass::start(rows, Batcher::new(Arc::new(format), left, window, drop_last), loans))
    }

    fn window_bytes(&self) -> usize {
        match self.frame.task_ctx().memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) => WINDOW_BYTES.min(bytes / 4),
            _ => WINDOW_BYTES,
        }
    }
}
