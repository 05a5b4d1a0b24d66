//! Gives tensors that meet in one column or comparison one type, or refuses them.
//!
//! Left alone, DataFusion would put one side's tag on the other side's elements.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::DFSchema;

use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, Union, Values};
use tensql_core::fault;
use tensql_core::types::{ColumnType, Dim, children, describe};

use super::map_columns;
use crate::error::planning;
use crate::functions::internal::{Internal, convert_all};

/// Functions whose arguments, from the first position given, may each become the result or one of its items.
const CHOOSERS: [(&str, usize); 4] = [("coalesce", 0), ("nullif", 0), ("make_array", 0), ("nvl2", 1)];

pub(super) fn is_chooser(function: &str) -> bool {
    CHOOSERS.iter().any(|(name, _)| *name == function)
}

/// `ours`, whose tensors also get the coordinates that only those of `theirs` have.
fn with_coords(ours: &DataType, theirs: &DataType) -> DataType {
    let inner = |own: &FieldRef, other: &FieldRef| {
        Arc::new(own.as_ref().clone().with_data_type(with_coords(own.data_type(), other.data_type())))
    };
    let adopted = || {
        let [mut own, other] = [ColumnType::from_tag(ours).ok()??, ColumnType::from_tag(theirs).ok()??];
        let both = own.tensor.common(&other.tensor).ok()?;
        let adopt = |dims: &mut Vec<Dim>| dims.iter_mut().zip(both.dims()).for_each(|(dim, its)| dim.adopt_coords(its));
        own.tensor = own.tensor.edit(adopt).ok()?;
        Some(own.tagged())
    };
    match (ours, children(theirs)) {
        _ if ColumnType::is_tagged(ours) => adopted().unwrap_or_else(|| ours.clone()),
        (DataType::Struct(own), others) => {
            let like = |own: &FieldRef| others.iter().find(|other| other.name() == own.name());
            DataType::Struct(own.iter().map(|own| like(own).map_or(own.clone(), |other| inner(own, other))).collect())
        }
        (DataType::List(own), [other]) => DataType::List(inner(own, other)),
        (DataType::LargeList(own), [other]) => DataType::LargeList(inner(own, other)),
        (DataType::Map(own, is_sorted), [other]) => DataType::Map(inner(own, other), *is_sorted),
        _ => ours.clone(),
    }
}

/// The type that all of these convert to, if any of them holds tensors.
fn common_type(fields: &[FieldRef]) -> Result<Option<DataType>> {
    let Some(first) = fields.iter().find(|field| ColumnType::occurs_in(field)) else { return Ok(None) };
    let Some(mut common) = ColumnType::declared(first).map_err(planning)? else {
        return Ok(Some(
            fields.iter().fold(first.data_type().clone(), |all, field| with_coords(&all, field.data_type())),
        ));
    };
    for field in fields.iter().filter(|field| !field.data_type().is_null()) {
        let unlike = || fault!("cannot mix {} with {}", common.tensor, describe(field));
        common = ColumnType::inferred(field)
            .and_then(|column| common.common(&column.ok_or_else(unlike)?))
            .map_err(planning)?;
    }
    Ok(Some(common.tagged()))
}

/// `expr` with its tensors converted to those of `target`, if that changes any.
pub(super) fn converted(expr: &Expr, field: &FieldRef, target: &DataType) -> Result<Option<Expr>> {
    let changes = convert_all(field, target).map_err(planning)?.changes();
    Ok(changes.then(|| Internal::Convert(target.clone()).call(vec![expr.clone()])))
}

pub(crate) fn unify<'a>(exprs: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> Result<()> {
    let exprs: Vec<_> = exprs.into_iter().collect();
    let fields = exprs.iter().map(|expr| Ok(expr.to_field(schema)?.1)).collect::<Result<Vec<_>>>()?;
    let Some(common) = common_type(&fields)? else { return Ok(()) };
    for (expr, field) in exprs.into_iter().zip(&fields) {
        if let Some(converted) = converted(expr, field, &common)? {
            *expr = converted;
        }
    }
    Ok(())
}

pub(super) fn is_equality(op: Operator) -> bool {
    matches!(op, Operator::Eq | Operator::NotEq | Operator::IsDistinctFrom | Operator::IsNotDistinctFrom)
}

pub(super) fn unify_expr(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    match expr {
        Expr::BinaryExpr(binary) if is_equality(binary.op) => unify([&mut *binary.left, &mut *binary.right], schema),
        Expr::InList(test) => unify([&mut *test.expr].into_iter().chain(&mut test.list), schema),
        Expr::Case(case) => {
            if let Some(subject) = &mut case.expr {
                unify(
                    [&mut **subject].into_iter().chain(case.when_then_expr.iter_mut().map(|(when, _)| &mut **when)),
                    schema,
                )?;
            }
            unify(
                case.when_then_expr.iter_mut().map(|(_, then)| &mut **then).chain(case.else_expr.as_deref_mut()),
                schema,
            )
        }
        Expr::ScalarFunction(call) => match CHOOSERS.iter().find(|(name, _)| *name == call.func.name()) {
            Some(&(_, first)) => unify(call.args.iter_mut().skip(first), schema),
            None => Ok(()),
        },
        Expr::WindowFunction(call) if matches!(call.fun.name(), "lag" | "lead") => {
            // The default takes the value's type when the window runs, where no cast would show it.
            if let [value, _, default] = &mut call.params.args[..]
                && let Some(converted) = converted(default, &default.to_field(schema)?.1, &value.get_type(schema)?)?
            {
                *default = converted;
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

pub(super) fn unify_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Union(union) => unify_union(union),
        LogicalPlan::Values(values) => unify_values(values),
        LogicalPlan::Join(mut join) => {
            let mut schema = join.left.schema().as_ref().clone();
            schema.merge(join.right.schema());
            for (left, right) in &mut join.on {
                unify([left, right], &schema)?;
            }
            Ok(LogicalPlan::Join(join))
        }
        other => Ok(other),
    }
}

fn unify_union(union: Union) -> Result<LogicalPlan> {
    let column =
        |index: usize| union.inputs.iter().map(|input| input.schema().fields()[index].clone()).collect::<Vec<_>>();
    let common =
        (0..union.schema.fields().len()).map(|index| common_type(&column(index))).collect::<Result<Vec<_>>>()?;
    let convert = |input| {
        let change = |index: usize, field: &FieldRef, column: Expr| {
            common[index].as_ref().map_or(Ok(None), |common| converted(&column, field, common))
        };
        map_columns(Arc::unwrap_or_clone(input), change).map(Arc::new)
    };
    let inputs = union.inputs.into_iter().map(convert).collect::<Result<_>>()?;
    Ok(LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?))
}

pub(super) fn uncast(expr: &Expr) -> &Expr {
    if let Expr::Cast(cast) = expr { uncast(&cast.expr) } else { expr }
}

/// SQL has already cast each row to what it took for the column's type, or to that of an `INSERT`'s table.
fn unify_values(Values { schema, mut values }: Values) -> Result<LogicalPlan> {
    let empty = DFSchema::empty();
    let mut fields = Vec::new();
    for (index, (relation, field)) in schema.iter().enumerate() {
        for row in &mut values {
            row[index] = std::mem::take(&mut row[index]).unalias();
            while let Expr::Cast(cast) = &row[index]
                && cast.field.data_type().is_nested()
                && (ColumnType::occurs_in(&cast.field)
                    || ColumnType::occurs_in(&uncast(&row[index]).to_field(&empty)?.1))
            {
                row[index] = cast.expr.as_ref().clone();
            }
        }
        unify(values.iter_mut().map(|row| &mut row[index]), &empty)?;
        let first = values[0][index].to_field(&empty)?.1;
        let field = if ColumnType::occurs_in(&first) || field.data_type().is_null() {
            for row in &mut values {
                row[index] = row[index].clone().cast_to(first.data_type(), &empty)?;
            }
            Arc::new(Field::new(field.name(), first.data_type().clone(), true))
        } else {
            field.clone()
        };
        fields.push((relation.cloned(), field));
    }
    Ok(LogicalPlan::Values(Values {
        schema: Arc::new(DFSchema::new_with_metadata(fields, schema.metadata().clone())?),
        values,
    }))
}
