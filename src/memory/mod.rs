//! The memory that the machine has, that queries may take, and that the process keeps.

mod allocator;
mod machine;

use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool};

pub use allocator::Allocator;
pub(crate) use allocator::give_back_freed_memory;
pub(crate) use machine::Memory;

/// The bytes that a pool allows, if it has a limit.
pub(crate) fn limit_of(pool: &dyn MemoryPool) -> Option<usize> {
    if let MemoryLimit::Finite(bytes) = pool.memory_limit() { Some(bytes) } else { None }
}
