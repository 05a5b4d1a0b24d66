//! A sort gives its memory back to the pool as it merges, and asks for it again, when another thread may have taken it.
//!
//! - Shown by: an `ORDER BY` that spills on several threads, which now and then fails for a few kilobytes.
//! - Upstream: apache/datafusion#24739.
//! - It can go with a version whose sort hands its reservation to its merge.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};

use crate::memory::limit_of;

/// How the name of a sort's merge starts.
const MERGE: &str = "ExternalSorterMerge";

/// A pool that never refuses a merge half of its thread's share. The sort counted those rows twice, so they fit.
#[derive(Debug)]
struct RoomForMerges<P> {
    pool: P,
    assured: usize,
}

pub(crate) fn with_room_for_merges(pool: impl MemoryPool, threads: usize) -> Arc<dyn MemoryPool> {
    let assured = limit_of(&pool).map_or(0, |bytes| bytes / 2 / threads.max(1));
    Arc::new(RoomForMerges { pool, assured })
}

impl<P: MemoryPool> fmt::Display for RoomForMerges<P> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.pool, f)
    }
}

impl<P: MemoryPool> MemoryPool for RoomForMerges<P> {
    fn name(&self) -> &str {
        self.pool.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pool.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pool.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.pool.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        self.pool.try_grow(reservation, additional).or_else(|refusal| {
            let is_assured = reservation.consumer().name().starts_with(MERGE)
                && reservation.size().saturating_add(additional) <= self.assured;
            is_assured.then(|| self.pool.grow(reservation, additional)).ok_or(refusal)
        })
    }

    fn reserved(&self) -> usize {
        self.pool.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.pool.memory_limit()
    }
}
