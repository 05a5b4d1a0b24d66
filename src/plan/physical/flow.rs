//! Which operators work row by row, and what they do with the rows of their first input.

use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::unnest::UnnestExec;

use super::batch_size::BatchSizeExec;
use super::compute::ComputeExec;
use super::ordered_merge::OrderedMergeExec;
use super::unnest::TensorUnnestExec;
use crate::Plan;
use crate::store::ScanExec;

/// How the results of an operator that works row by row follow from its input's. Each promises less than the last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Flow {
    /// One batch from each, with the same rows.
    Batches,
    /// One row from each.
    Rows,
    /// Any number of rows from each.
    Varying,
    /// The rows at some positions.
    Limited,
}

impl Flow {
    /// `None` if the operator looks at several rows together, or has no input.
    pub fn of(plan: &Plan) -> Option<Self> {
        macro_rules! is_any {
            ($($operator:ty),*) => { $(plan.is::<$operator>())||* };
        }
        match () {
            _ if is_any!(ProjectionExec, ComputeExec, CooperativeExec, OrderedMergeExec) => Some(Self::Batches),
            _ if is_any!(BatchSizeExec, ScalarSubqueryExec) => Some(Self::Rows),
            _ if is_any!(FilterExec, UnnestExec, TensorUnnestExec) => {
                Some(if plan.fetch().is_some() { Self::Limited } else { Self::Varying })
            }
            _ if is_any!(GlobalLimitExec, LocalLimitExec) => Some(Self::Limited),
            _ => None,
        }
    }

    /// The scan of a plan that works row by row on one of ours, and so may be given other rows or another order.
    pub fn from_scan(plan: &Plan) -> Option<(&ScanExec, Self)> {
        if let Some(scan) = plan.downcast_ref() {
            return Some((scan, Self::Batches));
        }
        let own = Self::of(plan).filter(|&own| own < Self::Limited)?;
        Self::from_scan(plan.children()[0]).map(|(scan, below)| (scan, own.max(below)))
    }

    /// Whether all of a plan works row by row, its subqueries too.
    pub fn is_throughout(plan: &Plan) -> bool {
        let inputs = plan.children();
        inputs.is_empty() || Self::of(plan).is_some() && inputs.into_iter().all(Self::is_throughout)
    }
}

pub(crate) fn passes_rows_on(plan: &Plan) -> bool {
    Flow::of(plan) == Some(Flow::Batches)
}
