//! What a session's pool grants once it is full.

use datafusion::execution::memory_pool::MemoryConsumer;
use tensql::internal::new_context;

#[test]
fn a_full_pool_gives_only_a_merge_half_of_its_threads_share() {
    let pool = new_context(Some(2), Some(1000)).unwrap().runtime_env().memory_pool.clone();
    let sort = MemoryConsumer::new("ExternalSorter[0]").with_can_spill(true).register(&pool);
    let merge = MemoryConsumer::new("ExternalSorterMerge[1]").register(&pool);
    let join = MemoryConsumer::new("HashJoinInput").register(&pool);
    sort.try_grow(1000).unwrap();
    assert!(join.try_grow(1).is_err());
    merge.try_grow(250).unwrap();
    assert!(merge.try_grow(1).is_err());
    assert_eq!(pool.reserved(), 1250);
    drop((sort, merge));
    assert_eq!(pool.reserved(), 0);
}
