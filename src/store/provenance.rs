//! What `datasets` is told of a result: the features of the columns that pass through unchanged, and where they are from.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, TableScan};
use serde_json::{Map, Value};

use super::TensorTable;
use super::shard::Shard;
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

fn of_table(scan: &TableScan) -> Option<Description> {
    Some(source_as_provider(&scan.source).ok()?.downcast_ref::<TensorTable>()?.description().clone())
}

pub(super) fn of_result(plan: &LogicalPlan, recoded: Recoded) -> Description {
    let mut tables = Vec::new();
    _ = plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            tables.extend(of_table(scan));
        }
        Ok(TreeNodeRecursion::Continue)
    });
    let columns = plan.schema().fields().iter().enumerate();
    let features = columns.filter_map(|(index, field)| Some((field.name().clone(), feature(plan, index, recoded)?)));
    Description { features: features.collect(), ..in_common(tables.iter()) }
}

#[recursive::recursive]
fn feature(plan: &LogicalPlan, index: usize, recoded: Recoded) -> Option<Value> {
    let through = |expr: &Expr, input: &LogicalPlan| {
        let inner = |expr: &&'_ Expr| matches!(expr, Expr::Alias(_)) || recoded(expr).is_some();
        let mut expr = expr;
        while inner(&expr) {
            expr = if let Expr::Alias(alias) = expr { &alias.expr } else { recoded(expr)? };
        }
        feature(input, input.schema().maybe_index_of_column(expr.try_as_col()?)?, recoded)
    };
    match plan {
        LogicalPlan::TableScan(scan) => of_table(scan)?.features.remove(scan.projected_schema.field(index).name()),
        LogicalPlan::Projection(projection) => through(&projection.expr[index], &projection.input),
        LogicalPlan::Aggregate(aggregate) => through(aggregate.group_expr.get(index)?, &aggregate.input),
        LogicalPlan::SubqueryAlias(alias) => feature(&alias.input, index, recoded),
        LogicalPlan::Union(union) => {
            let mut features = union.inputs.iter().map(|input| feature(input, index, recoded));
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
