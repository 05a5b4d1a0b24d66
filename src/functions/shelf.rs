//! Keeps a column's rows for the length of a query, so that operators can move their numbers in their place.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::concat;
use arrow::datatypes::{Field, FieldRef, Schema, UInt64Type};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use tensql_core::Result;
use tensql_core::column::{pick_rows, referenced_bytes, rows_in_batch};
use tensql_core::types::ColumnType;

use crate::files::Spool;
use crate::memory::limit_of;

/// So many arrays in a row are joined if they are smaller than this in all. A window's results come one by one.
const LOOSE_PIECES: usize = 64;
const LOOSE_BYTES: usize = 1 << 20;

/// What a shelf may always keep in memory, so that a tiny limit makes no file for each row.
const LEAST_BYTES: usize = 1 << 20;

/// A smaller tensor is as cheap to move as to fetch.
const LARGE_BYTES: usize = 128;

/// Whether a field holds tensors that are, or may be, worth sharing.
pub(crate) fn is_large(field: &Field) -> bool {
    match ColumnType::declared(field) {
        Ok(Some(ColumnType { tensor, .. })) => tensor.fixed_shape().is_none() || tensor.known_bytes() >= LARGE_BYTES,
        _ => ColumnType::occurs_in(field),
    }
}

/// The memory that all of a query's shelves share: a quarter of its limit.
#[derive(Debug)]
pub(crate) struct Room {
    memory: MemoryReservation,
    bytes: usize,
}

impl Room {
    pub fn new(pool: &Arc<dyn MemoryPool>) -> Arc<Self> {
        let bytes = limit_of(&**pool).map_or(usize::MAX, |limit| limit / 4);
        Arc::new(Self { memory: MemoryConsumer::new("shared tensors").register(pool), bytes })
    }
}

pub(crate) struct Shelf {
    pub field: FieldRef,
    room: Arc<Room>,
    pieces: Mutex<Pieces>,
}

struct Pieces {
    /// Each with the number of its first row. The first `on_disk` are mapped from files.
    all: Vec<(u64, ArrayRef)>,
    on_disk: usize,
    rows: u64,
    /// The size of the rest, and how much of that the pool has granted.
    bytes: usize,
    memory: MemoryReservation,
    /// The number and size of the last pieces, which have not been joined.
    loose: (usize, usize),
    largest_row: usize,
}

impl Shelf {
    pub fn new(field: &Field, room: &Arc<Room>) -> Arc<Self> {
        let memory = room.memory.new_empty();
        let pieces = Pieces { all: Vec::new(), on_disk: 0, rows: 0, bytes: 0, memory, loose: (0, 0), largest_row: 0 };
        let field = Arc::new(field.clone().with_nullable(true));
        Arc::new(Self { field, room: room.clone(), pieces: Mutex::new(pieces) })
    }

    /// An empty one in the same room.
    pub fn beside(&self, field: &Field) -> Arc<Self> {
        Self::new(field, &self.room)
    }

    fn pieces(&self) -> MutexGuard<'_, Pieces> {
        self.pieces.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps some rows, and gives their numbers.
    pub fn stow(&self, array: &ArrayRef) -> Result<Range<u64>> {
        let (mut pieces, bytes) = (self.pieces(), referenced_bytes(array));
        let numbers = pieces.rows..pieces.rows + array.len() as u64;
        if array.is_empty() {
            return Ok(numbers);
        }
        pieces.all.push((numbers.start, array.clone()));
        (pieces.rows, pieces.bytes) = (numbers.end, pieces.bytes + bytes);
        pieces.largest_row = pieces.largest_row.max(bytes / array.len());
        pieces.join_loose(bytes)?;
        let share = self.room.bytes / Arc::strong_count(&self.room);
        if pieces.bytes > LEAST_BYTES && (pieces.bytes > share || pieces.memory.try_resize(pieces.bytes).is_err()) {
            let spilled = pieces.spill(&self.field);
            spilled.map_err(|error| error.context("tensors past the memory limit cannot use the temporary folder"))?;
        }
        Ok(numbers)
    }

    /// The rows with these numbers. A null gives a null.
    pub fn fetch(&self, numbers: &dyn Array) -> Result<ArrayRef> {
        let (mut arrays, mut places) = (Vec::new(), HashMap::new());
        let (pieces, mut last) = (self.pieces(), (0..0, 0));
        let mut locate = |number: u64| {
            if !last.0.contains(&number) {
                let (first, array) = &pieces.all[pieces.all.partition_point(|(first, _)| *first <= number) - 1];
                let place = *places.entry(*first).or_insert_with(|| {
                    arrays.push(array.clone());
                    arrays.len() - 1
                });
                last = (*first..first + array.len() as u64, place);
            }
            (last.1, (number - last.0.start) as usize)
        };
        let picks: Vec<_> = numbers.as_primitive::<UInt64Type>().iter().map(|number| number.map(&mut locate)).collect();
        drop(pieces);
        pick_rows(self.field.data_type(), &arrays, picks.into_iter())
    }

    /// How many of its rows make a batch.
    pub fn batch_rows(&self) -> usize {
        rows_in_batch(self.pieces().largest_row, usize::MAX)
    }
}

impl Pieces {
    /// The last piece is new, and has this size.
    fn join_loose(&mut self, bytes: usize) -> Result<()> {
        self.loose = (self.loose.0 + 1, self.loose.1 + bytes);
        if self.loose.1 >= LOOSE_BYTES {
            self.loose = (0, 0);
        } else if self.loose.0 == LOOSE_PIECES {
            let kept = self.all.len() - LOOSE_PIECES;
            self.all[kept].1 = concat(&Vec::from_iter(self.all[kept..].iter().map(|(_, array)| array.as_ref())))?;
            self.all.truncate(kept + 1);
            self.loose = (0, 0);
        }
        Ok(())
    }

    fn spill(&mut self, field: &FieldRef) -> Result<()> {
        let (schema, held) = (Arc::new(Schema::new([field.clone()])), &mut self.all[self.on_disk..]);
        let mut spool = Spool::new(&schema)?;
        for (_, array) in held.iter() {
            spool.write(&RecordBatch::try_new(schema.clone(), vec![array.clone()])?)?;
        }
        held.iter_mut().zip(spool.finish()?).for_each(|((_, array), mapped)| *array = mapped.column(0).clone());
        (self.on_disk, self.bytes, self.loose) = (self.all.len(), 0, (0, 0));
        self.memory.free();
        Ok(())
    }
}

impl fmt::Debug for Shelf {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Shelf").field(self.field.name()).finish()
    }
}

/// A number means something on one shelf only.
impl PartialEq for Shelf {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Shelf {}

impl Hash for Shelf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}
