//! A struct's field that is read above a subquery which gives a column's name to another value.
//!
//! - Shown by: `SELECT a, s['b'] FROM (SELECT -a AS a, s FROM t WHERE a > 0)`. Two rules move the field's access down
//!   through the subquery, and take its `a` for the table's. Tagging a column keeps its name, so tensors always meet it.
//! - Upstream: apache/datafusion#25414 and #25446, among the reports of #25459.
//! - It can go when those rules no longer find columns by name. Version 56 was not tried.

/// The rules that are left out. Our own tables still read only the fields that a query of tensors uses.
pub(super) const RULES: [&str; 2] = ["extract_leaf_expressions", "push_down_leaf_projections"];
