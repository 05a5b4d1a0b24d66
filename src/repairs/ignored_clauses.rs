//! Clauses that are parsed and then ignored.
//!
//! - Shown by: `SELECT count(*) FROM t TABLESAMPLE (10 PERCENT)`, which counts every row.
//! - Upstream: <https://github.com/apache/datafusion/issues/13563>
//! - Each can go when DataFusion plans or refuses it. Version 56.1 ignores them all.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{GroupByExpr, Join, JoinConstraint, JoinOperator, Query, Select, TableFactor};

fn refuse_any<const N: usize>(clauses: [(bool, &str, &str); N]) -> Result<()> {
    match clauses.into_iter().find(|(is_there, ..)| *is_there) {
        Some((_, clause, instead)) => plan_err!("{clause} is not supported; {instead}"),
        None => Ok(()),
    }
}

pub(crate) fn check_table(table: &TableFactor) -> Result<()> {
    let sampling = |is_there| {
        (is_there, "TABLESAMPLE", "take a share with WHERE random() < 0.1, or n rows with ORDER BY random() LIMIT n")
    };
    let numbering = |is_there| (is_there, "WITH ORDINALITY", "number rows with row_number() OVER ()");
    match table {
        TableFactor::Table { sample, version, partitions, with_ordinality, json_path, .. } => refuse_any([
            sampling(sample.is_some()),
            numbering(*with_ordinality),
            (version.is_some(), "a table's version", "a table has only its present rows"),
            (!partitions.is_empty(), "PARTITION after a table", "choose rows with WHERE"),
            (json_path.is_some(), "a path after a table", "select the field"),
        ]),
        TableFactor::Derived { sample, .. } => refuse_any([sampling(sample.is_some())]),
        TableFactor::Function { with_ordinality, .. } => refuse_any([numbering(*with_ordinality)]),
        _ => Ok(()),
    }
}

pub(crate) fn check_select(select: &Select) -> Result<()> {
    let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
    // The word is taken for an alias, and the join then has no condition.
    let is_positional = |(table, join): (&TableFactor, &Join)| {
        let (TableFactor::Table { alias, .. } | TableFactor::Derived { alias, .. }) = table else { return false };
        join.join_operator == JoinOperator::Join(JoinConstraint::None)
            && alias.as_ref().is_some_and(|alias| alias.name.value.eq_ignore_ascii_case("positional"))
    };
    let has_positional = select.from.iter().any(|from| {
        let tables = std::iter::once(&from.relation).chain(from.joins.iter().map(|join| &join.relation));
        tables.zip(&from.joins).any(is_positional)
    });
    refuse_any([
        (has_positional, "POSITIONAL JOIN", "number each table's rows with the option row_index, and join on that"),
        (
            !modifiers.is_empty(),
            "a modifier after GROUP BY",
            "write GROUP BY ROLLUP (…), CUBE (…) or GROUPING SETS (…)",
        ),
        (select.prewhere.is_some(), "PREWHERE", "write WHERE"),
        (!select.connect_by.is_empty(), "CONNECT BY", "write WITH RECURSIVE"),
        (select.exclude.is_some(), "EXCLUDE after the select list", "write * EXCLUDE (…)"),
    ])
}

pub(crate) fn check_query(query: &Query) -> Result<()> {
    refuse_any([
        (query.for_clause.is_some(), "FOR JSON or FOR XML", "write a file with COPY"),
        (query.format_clause.is_some(), "FORMAT", "write a file with COPY"),
        (query.settings.is_some(), "SETTINGS", "run SET first"),
    ])
}
