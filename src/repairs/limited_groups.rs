//! Groups that are dropped early for a sort with a limit.
//!
//! - Shown by: `SELECT -a AS a FROM t GROUP BY a ORDER BY a LIMIT 2`, which keeps the two least of the table's `a`. The
//!   rule follows the key down by its name, and through windows, which need every group.
//! - Upstream: none is known.
//! - It can go when the rule follows only columns that are passed on unchanged. Version 56 was not tried.

/// The rule that is left out.
pub(super) const RULE: &str = "LimitAggregation";
