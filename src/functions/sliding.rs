//! Windows whose start moves. No row is ever subtracted: with floats, that would leave its error behind.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::Field;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::Accumulator;
use datafusion::scalar::ScalarValue;
use tensql_core::eval::{Aggregate, Grouping};

use super::accumulators::Feeder;
use super::packing::stow;
use super::shelf::Shelf;

/// The frame is its older rows and then its newer ones. Each row is aggregated twice, however wide the frame is.
///
/// An aggregate whose order matters has a result as large as its frame, so it has no older rows and starts afresh.
pub(super) struct Sliding {
    feeder: Feeder,
    /// For each older row, the state of it and those after it. The oldest comes last.
    older: Vec<ArrayRef>,
    /// Where those states are, if the window has shelves. `older` then has their numbers.
    shelf: Option<Arc<Shelf>>,
    /// In pieces.
    newer: VecDeque<Vec<ArrayRef>>,
    /// The aggregate of this many of those pieces.
    running: (Box<dyn Aggregate>, usize),
}

impl Sliding {
    pub fn new(feeder: Feeder) -> Self {
        Self { running: ((feeder.bound.start)(), 0), feeder, older: Vec::new(), shelf: None, newer: VecDeque::new() }
    }

    fn drop_newer(&mut self, mut leaving: usize) {
        self.running = ((self.feeder.bound.start)(), 0);
        while let Some(piece) = self.newer.pop_front() {
            let len = piece[0].len();
            if len > leaving {
                self.newer.push_front(piece.iter().map(|column| column.slice(leaving, len - leaving)).collect());
                break;
            }
            leaving -= len;
        }
    }

    /// Makes the newer rows the older ones. False if they cannot be aggregated, which `evaluate` then reports.
    fn age(&mut self) -> bool {
        let (mut suffix, state) = ((self.feeder.bound.start)(), Field::new("", self.feeder.bound.state.clone(), true));
        self.shelf = self.feeder.all_shelves().next().map(|shelf| shelf.beside(&state));
        let rows = self.newer.iter().flat_map(|piece| (0..piece[0].len()).map(move |row| (piece, row)));
        let states = rows.rev().map(|(piece, row)| {
            let row: Vec<_> = piece.iter().map(|column| column.slice(row, 1)).collect();
            self.feeder.feed(suffix.as_mut(), &row, Grouping::SINGLE, None).ok()?;
            let state = suffix.state(1).ok()?;
            self.shelf.as_ref().map_or(Some(state.clone()), |shelf| stow(shelf, &state).ok())
        });
        states.collect::<Option<_>>().map(|states| self.older = states).is_some()
    }
}

impl fmt::Debug for Sliding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.feeder.name)
    }
}

impl Accumulator for Sliding {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.newer.push_back(columns.to_vec());
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let from_older = columns[0].len().min(self.older.len());
        self.older.truncate(self.older.len() - from_older);
        if from_older < columns[0].len() {
            self.drop_newer(columns[0].len() - from_older);
            if !self.feeder.bound.ordered && self.age() {
                self.newer.clear();
            }
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let (running, fed) = &mut self.running;
        for piece in self.newer.range(*fed..) {
            self.feeder.feed(running.as_mut(), piece, Grouping::SINGLE, None)?;
        }
        *fed = self.newer.len();
        let Some(older) = self.older.last() else { return self.feeder.scalar(running.finish(1)) };
        let mut frame = (self.feeder.bound.start)();
        let older = self.shelf.as_ref().map_or_else(|| Ok(older.clone()), |shelf| shelf.fetch(older));
        let merged = older
            .and_then(|older| frame.merge(&older, Grouping::SINGLE))
            .and_then(|()| frame.merge(&running.state(1)?, Grouping::SINGLE));
        self.feeder.scalar(merged.and_then(|()| frame.finish(1)))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window has no partial state")
    }

    fn size(&self) -> usize {
        let older: usize = self.older.iter().map(|state| state.get_array_memory_size()).sum();
        size_of::<Self>() + older + self.running.0.size() + self.newer.capacity() * size_of::<Vec<ArrayRef>>()
    }
}
