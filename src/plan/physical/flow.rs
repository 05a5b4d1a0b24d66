//! What operators do with the rows of their first input.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::unnest::UnnestExec;

use super::batch_size::{BatchSizeExec, passes_rows_on};
use crate::store::ScanExec;

/// How the results of operators that work row by row follow from their input's rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Flow {
    /// One from each.
    Same,
    /// Any number from each.
    Varying,
}

impl Flow {
    /// The scan of a plan that works row by row on one of ours, and so may be given other rows or another order.
    pub fn from_scan(plan: &Arc<dyn ExecutionPlan>) -> Option<(&ScanExec, Self)> {
        if let Some(scan) = plan.downcast_ref() {
            return Some((scan, Self::Same));
        }
        let own = match plan.fetch() {
            None if passes_rows_on(plan) || plan.is::<BatchSizeExec>() || plan.is::<ScalarSubqueryExec>() => Self::Same,
            None if plan.is::<FilterExec>() || plan.is::<UnnestExec>() => Self::Varying,
            _ => return None,
        };
        Self::from_scan(plan.children()[0]).map(|(scan, below)| (scan, own.max(below)))
    }
}
