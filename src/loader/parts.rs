//! The rows that make one batch, before any element is copied.

use std::ops::Range;
use std::sync::Arc;

use super::format::Loaded;

/// Some rows of one of the query's own batches.
pub struct Part {
    pub loaded: Arc<Loaded>,
    pub rows: Range<usize>,
    pub bytes: usize,
}

/// The rows of one batch.
pub type Parts = Vec<Part>;
