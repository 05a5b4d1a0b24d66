//! An aggregate fetches its arguments, and groups by the bytes of a tensor.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::functions_aggregate::first_last::{FirstValue, LastValue};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};
use tensql_core::types::ColumnType;

use super::carried::{Carried, Form, Use, Uses, passed, with_columns};
use super::{Sharing, is_large};
use crate::functions::packing::Packing;

/// The column of which an aggregate gives one row's value.
fn picked(expr: &mut Expr) -> Option<&mut Expr> {
    let Expr::AggregateFunction(call) = expr else { return None };
    let picks = call.func.inner().is::<FirstValue>() || call.func.inner().is::<LastValue>();
    call.params.args.first_mut().filter(|arg| picks && !call.params.distinct && passed(arg).is_some())
}

impl Sharing {
    pub(super) fn aggregate(&self, aggregate: Aggregate) -> Result<Carried> {
        let (keys, schema) = (aggregate.group_expr_len()?, aggregate.schema);
        let mut calls: Vec<_> = aggregate.aggr_expr.into_iter().map(Expr::unalias).collect();
        let mut below = Uses::all(&aggregate.input, Use::None);
        below.note(&calls, Use::Read);
        below.note(calls.iter_mut().filter_map(picked).map(|column| &*column), Use::Held);
        let whole = below.need_whole(&aggregate.group_expr);
        let input = self.input(aggregate.input, below)?;
        let input = input.with(&self.room, |place| if whole[place] { Form::Whole } else { Form::Any })?;

        let (mut exprs, mut shelves) = (Vec::new(), vec![None; keys]);
        for (mut call, result) in calls.into_iter().zip(&schema.fields()[keys..]) {
            let column = picked(&mut call).map(|column| column.clone());
            let mut call = self.fetching(&input, call)?;
            if let (Some(column), Expr::AggregateFunction(call)) = (&column, &mut call) {
                call.params.args[0] = column.clone();
            }
            shelves.push(column.and_then(|column| input.shelf(&column).cloned()));
            exprs.push(call.alias(result.name()));
        }

        let has_sets = matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]);
        let as_bytes = |place: usize| {
            let field = schema.fields()[..keys].get(place).filter(|field| !has_sets && is_large(field))?;
            ColumnType::from_tag(field.data_type())
                .ok()?
                .filter(|column| !column.is_sparse)
                .map(|_| field.data_type().clone())
        };
        let key = |(place, key): (usize, Expr)| match (as_bytes(place), schema.qualified_field(place)) {
            (Some(kind), (relation, field)) => {
                Packing::ToKeys(kind).call(key.unalias()).alias_qualified(relation.cloned(), field.name())
            }
            _ => key,
        };
        let groups = aggregate.group_expr.into_iter().enumerate().map(key).collect();
        let plan = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input.plan), groups, exprs)?);
        let plan = with_columns(&plan, |place, column| Some(Packing::FromKeys(as_bytes(place)?).call(column)))?;
        Ok(Carried::new(plan, shelves))
    }
}
