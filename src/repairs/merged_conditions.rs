//! The further condition of a join that sorts and merges.
//!
//! - Shown by: `SELECT a.n, b.k FROM a JOIN b ON b.k = a.n AND b.k > a.id`, where both sides pass the memory limit or
//!   `prefer_hash_join` is off. DataFusion moves the projection below the join, whose condition reads other columns.
//! - Upstream: none is known.
//! - It can go when `SortMergeJoinExec::try_swapping_with_projection` renumbers its filter. Version 56 was not tried.

use datafusion::physical_plan::joins::SortMergeJoinExec;

use crate::Plan;

pub(super) fn needs_fence(plan: &Plan) -> bool {
    plan.downcast_ref::<SortMergeJoinExec>().is_some_and(|join| join.filter().is_some())
}
