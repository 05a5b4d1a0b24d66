//! What a result keeps of its tables: the features and attributes of the columns that pass through unchanged, and where
//! they are from.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, TableScan};
use serde_json::{Map, Value};

use super::TensorTable;
use super::shard::Shard;
use crate::files::grid::attributes::{About, Notes};
use crate::files::write::{Description, FEATURES_KEY};

/// The operand of a call that changes only the form in which tensors are held.
pub(crate) type Recoded = fn(&Expr) -> Option<&Expr>;

/// What holds for rows from all of these: the features and the split on which they agree, and every credit.
pub(super) fn in_common<'a>(all: impl Iterator<Item = &'a Description> + Clone) -> Description {
    let mut common = all.clone().next().cloned().unwrap_or_default();
    common.features.retain(|column, feature| all.clone().all(|other| other.features.get(column) == Some(feature)));
    common.split.take_if(|split| all.clone().any(|other| other.split.as_ref() != Some(split)));
    for (index, credit) in common.credits.iter_mut().enumerate() {
        let mut texts: Vec<_> =
            all.clone().map(|other| other.credits[index].as_str()).filter(|text| !text.is_empty()).collect();
        texts.sort_unstable();
        texts.dedup();
        *credit = texts.join("\n");
    }
    common
}

/// The features that the schemas of all the files state alike.
pub(super) fn stated_features(shards: &[Shard]) -> Map<String, Value> {
    let mut texts: Vec<_> =
        shards.iter().map(|shard| shard.reader.schema().metadata().get(FEATURES_KEY).cloned()).collect();
    texts.dedup();
    let stated = |text: &Option<String>| {
        let stated: Value = text.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        Description {
            features: stated["info"]["features"].as_object().cloned().unwrap_or_default(),
            ..Description::default()
        }
    };
    in_common(Vec::from_iter(texts.iter().map(stated)).iter()).features
}

fn with_table<T>(scan: &TableScan, read: impl FnOnce(&TensorTable) -> Option<T>) -> Option<T> {
    read(source_as_provider(&scan.source).ok()?.downcast_ref::<TensorTable>()?)
}

/// What `read` gives for each of our tables in a plan.
fn of_tables<T>(plan: &LogicalPlan, read: impl Fn(&TensorTable) -> T) -> Vec<T> {
    let mut found = Vec::new();
    _ = plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            found.extend(with_table(scan, |table| Some(read(table))));
        }
        Ok(TreeNodeRecursion::Continue)
    });
    found
}

/// What a table knows of a column.
type Read<'a, T> = &'a dyn Fn(&TensorTable, &str) -> Option<T>;

fn of_columns<T: PartialEq>(plan: &LogicalPlan, recoded: Recoded, read: Read<T>) -> impl Iterator<Item = (String, T)> {
    let columns = plan.schema().fields().iter().enumerate();
    columns.filter_map(move |(index, field)| Some((field.name().clone(), feature(plan, index, recoded, read)?)))
}

pub(super) fn of_result(plan: &LogicalPlan, recoded: Recoded) -> Description {
    let features =
        of_columns(plan, recoded, &|table, column| table.description().features.get(column).cloned()).collect();
    Description { features, ..in_common(of_tables(plan, |table| table.description().clone()).iter()) }
}

/// The attributes of a result. Those of dimensions and of the whole are kept where all tables that have some agree.
pub(crate) fn notes_of(plan: &LogicalPlan, recoded: Recoded) -> Notes {
    let tables: Vec<_> =
        of_tables(plan, TensorTable::notes).into_iter().filter(|notes| !notes.columns.is_empty()).collect();
    let mut global = tables.first().map(|first| first.global.clone()).unwrap_or_default();
    global.retain(|key, value| tables.iter().all(|other| other.global.get(key) == Some(value)));
    let is_agreed = |(dim, about): &(&String, &About)| {
        tables.iter().filter_map(|other| other.dims.get(*dim)).all(|other| other.attributes == about.attributes)
    };
    let dims = tables
        .iter()
        .rev()
        .flat_map(|notes| &notes.dims)
        .filter(is_agreed)
        .map(|(dim, about)| (dim.clone(), about.clone()));
    Notes { columns: of_columns(plan, recoded, &TensorTable::about_column).collect(), dims: dims.collect(), global }
}

#[recursive::recursive]
fn feature<T: PartialEq>(plan: &LogicalPlan, index: usize, recoded: Recoded, read: Read<T>) -> Option<T> {
    let through = |expr: &Expr, input: &LogicalPlan| {
        let inner = |expr: &&'_ Expr| matches!(expr, Expr::Alias(_)) || recoded(expr).is_some();
        let mut expr = expr;
        while inner(&expr) {
            expr = if let Expr::Alias(alias) = expr { &alias.expr } else { recoded(expr)? };
        }
        feature(input, input.schema().maybe_index_of_column(expr.try_as_col()?)?, recoded, read)
    };
    match plan {
        LogicalPlan::TableScan(scan) => {
            with_table(scan, |table| read(table, scan.projected_schema.field(index).name()))
        }
        LogicalPlan::Projection(projection) => through(&projection.expr[index], &projection.input),
        LogicalPlan::Aggregate(aggregate) => through(aggregate.group_expr.get(index)?, &aggregate.input),
        LogicalPlan::SubqueryAlias(alias) => feature(&alias.input, index, recoded, read),
        LogicalPlan::Union(union) => {
            let mut features = union.inputs.iter().map(|input| feature(input, index, recoded, read));
            features.next()?.filter(|first| features.all(|other| other.as_ref() == Some(first)))
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Repartition(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => {
            let column = Expr::from(plan.schema().qualified_field(index));
            plan.inputs().into_iter().find_map(|input| through(&column, input))
        }
        _ => None,
    }
}
