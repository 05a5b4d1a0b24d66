//! Runs every operation's example again with its arguments in other forms. Declaring an operation is enough to be here.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{concat, concat_batches, take_record_batch};
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::prelude::{DataFrame, SessionContext, col, ident};
use tensql_core::column::{Lists, Rewrite};
use tensql_core::eval::{convert, export};
use tensql_core::ops::{Op, ParamKind};
use tensql_core::types::ColumnType;

use crate::support::{context, rows};

/// An example, with the arguments that may be columns turned into columns.
struct Case {
    op: &'static Op,
    context: SessionContext,
    /// Over `a0`, `a1` and so on, and the columns of the example's own table.
    expr: Expr,
    /// What the example makes of `result`, such as a field of an aggregate's.
    shown: Expr,
    table: RecordBatch,
}

fn arguments<'a>(expr: &'a mut Expr, op: &Op) -> Option<&'a mut Vec<Expr>> {
    match expr {
        Expr::ScalarFunction(call) if call.name() == op.name => Some(&mut call.args),
        Expr::AggregateFunction(call) if call.func.name() == op.name => Some(&mut call.params.args),
        _ => None,
    }
}

impl Case {
    async fn new(op: &'static Op) -> Self {
        let context = context();
        let mut plan = context.state().create_logical_plan(&format!("SELECT {}", op.example.0)).await.unwrap();
        let mut shown = col("result");
        if op.is_aggregate() {
            let of_result = |expr| Ok(Transformed::yes(if let Expr::Column(_) = expr { col("result") } else { expr }));
            shown = plan.expressions().remove(0).transform_up(of_result).unwrap().data;
            plan = plan.inputs()[0].clone();
        }
        let input: LogicalPlan = plan.inputs()[0].clone();
        let mut columns: Vec<_> = input.schema().columns().into_iter().map(Expr::Column).collect();
        let lifted = plan.expressions().remove(0).transform_down(|mut expr| {
            let Some(args) = arguments(&mut expr, op) else { return Ok(Transformed::no(expr)) };
            for (index, arg) in args.iter_mut().enumerate() {
                // Literal numbers and labels may decide the result's type, and so may a list that is not a tensor.
                let is_tensor = matches!(arg, Expr::ScalarFunction(call) if call.name().starts_with("tensor"));
                if index == 0 && op.params[0].name != "shape"
                    || is_tensor && op.params.get(index).is_none_or(|param| param.kind != ParamKind::Constant)
                {
                    columns.push(std::mem::replace(arg, ident(format!("a{index}"))).alias(format!("a{index}")));
                }
            }
            if columns.is_empty() {
                columns.push(std::mem::replace(&mut args[1], ident("a0")).alias("a0"));
            }
            Ok(Transformed::new(expr, true, TreeNodeRecursion::Stop))
        });
        let expr = lifted.unwrap().data;
        let batches = DataFrame::new(context.state(), input).select(columns).unwrap().collect().await.unwrap();
        Self { op, context, expr, shown, table: concat_batches(&batches[0].schema(), &batches).unwrap() }
    }

    async fn run(&self, table: RecordBatch) -> Result<Vec<String>, String> {
        let run = async {
            let frame = self.context.read_batch(table)?.alias("t")?;
            let result = self.expr.clone().alias("result");
            rows(
                if self.op.is_aggregate() { frame.aggregate(vec![], vec![result]) } else { frame.select([result]) }?
                    .select([self.shown.clone()])?,
            )
            .await
        };
        run.await.map(|rows| rows.concat()).map_err(|error| tensql::error_message(&error))
    }

    /// Such tensors cannot be converted to other forms.
    fn has_null_elements(&self) -> bool {
        let values = |column| {
            std::iter::successors(Some(ArrayRef::clone(column)), |array| Some(Lists::of(array)?.values)).last()
        };
        self.table.columns().iter().filter_map(values).any(|values| values.null_count() > 0)
    }

    async fn expect(&self, form: &str, table: RecordBatch, expected: &[&str]) {
        assert_eq!(
            self.run(table).await,
            Ok(expected.iter().map(|cell| cell.to_string()).collect()),
            "{} on {form}",
            self.op.name
        );
    }

    /// The table with its lifted columns changed.
    fn changed(&self, change: impl Fn(&FieldRef, &ArrayRef) -> (FieldRef, ArrayRef)) -> RecordBatch {
        let columns = self.table.schema_ref().fields().iter().zip(self.table.columns());
        let (fields, columns): (Vec<_>, Vec<_>) =
            columns
                .map(|(field, column)| {
                    if field.name().starts_with('a') { change(field, column) } else { (field.clone(), column.clone()) }
                })
                .unzip();
        RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).unwrap()
    }

    /// The table with every tensor, at any depth, converted to a type that `retype` makes from its own.
    fn retyped(&self, retype: impl Fn(ColumnType) -> ColumnType, canonical: bool) -> RecordBatch {
        self.changed(|field, column| {
            let choose = &mut |field: &FieldRef, _: &[&str]| {
                ColumnType::inferred(field)?.map(|column| convert(field, &retype(column))).transpose()
            };
            let mut rewrite = Rewrite::plan(field, choose).unwrap();
            if canonical {
                rewrite = rewrite.clone().then(export(&rewrite.field, tensql_core::types::Compact::ALL).unwrap());
            }
            (rewrite.field.clone(), rewrite.apply(column).unwrap())
        })
    }
}

async fn cases() -> Vec<Case> {
    futures::future::join_all(tensql_core::ops::all().map(Case::new)).await
}

#[tokio::test]
async fn every_operation_on_columns_of_each_storage() {
    for case in cases().await {
        let gives = case.op.example.1;
        case.expect("a column", case.table.clone(), &[gives]).await;
        if case.has_null_elements() {
            continue;
        }
        let reversed = |column: ColumnType| ColumnType {
            order: column.order.iter().rev().copied().collect(),
            is_sparse: false,
            ..column
        };
        case.expect("a column stored in another order", case.retyped(reversed, false), &[gives]).await;
        let variable = |column: ColumnType| {
            column
                .tensor
                .edit(|dims| dims.iter_mut().for_each(|dim| dim.size = dim.size.filter(|_| dim.has_keys())))
                .unwrap()
                .into()
        };
        // The one function that shows whether a size is fixed.
        let gives = if case.op.name == "tensor_type" { "int64[y=?, x=?]" } else { gives };
        case.expect("variable shapes", case.retyped(variable, true), &[gives]).await;
    }
}

#[tokio::test]
async fn every_operation_on_no_rows() {
    for case in cases().await {
        case.expect("no rows", case.table.slice(0, 0), if case.op.is_aggregate() { &["NULL"] } else { &[] }).await;
    }
}

#[tokio::test]
async fn every_operation_on_null_rows_in_a_slice() {
    for case in cases().await {
        let (gives, count) = (case.op.example.1, case.table.num_rows());
        let nulls = case.changed(|field, _| {
            (Arc::new(field.as_ref().clone().with_nullable(true)), new_null_array(field.data_type(), count))
        });
        let columns =
            case.table.columns().iter().zip(nulls.columns()).map(|(values, nulls)| concat(&[values, nulls]).unwrap());
        let both = RecordBatch::try_new(nulls.schema(), columns.collect()).unwrap();
        if case.op.is_aggregate() {
            let outcome = case.run(both).await;
            let refused = outcome.as_ref().is_err_and(|message| message.contains("IS NOT NULL"))
                && case.op.doc.contains(" row is an error");
            assert!(
                if refused { outcome.is_err() } else { outcome == Ok(vec![gives.to_owned()]) },
                "{}: {outcome:?}",
                case.op.name
            );
            continue;
        }
        let mixed = take_record_batch(&both, &UInt32Array::from(vec![0, 1, 0, 0, 1, 0])).unwrap().slice(1, 4);
        case.expect("null rows", mixed, &["NULL", gives, gives, "NULL"]).await;
        case.expect("only null rows", nulls, &["NULL"]).await;
    }
}

/// The values are not known here. What is checked is that each gives a row or a message, and never panics.
#[tokio::test]
async fn every_operation_on_tensors_without_elements() {
    for case in cases().await.iter().filter(|case| !case.has_null_elements()) {
        let empty = case.changed(|field, column| {
            let choose = &mut |field: &FieldRef, _: &[&str]| {
                let Some(tensor) = ColumnType::inferred(field)?.filter(|column| column.tensor.rank() > 0) else {
                    return Ok(None);
                };
                let arg = tensql_core::ops::Arg {
                    field: Arc::new(
                        field.as_ref().clone().with_data_type(tensor.tagged()).with_metadata(Default::default()),
                    ),
                    constant: None,
                };
                let bound = tensql_core::ops::find("tensor_empty_like").unwrap().bind_scalar(&[arg])?;
                let emptied = Rewrite::new(bound.field.clone().with_name(field.name()), move |array| {
                    bound.run(std::slice::from_ref(array))
                });
                Ok(Some(convert(field, &tensor)?.then(emptied)))
            };
            let rewrite = Rewrite::plan(field, choose).unwrap();
            (rewrite.field.clone(), rewrite.apply(column).unwrap())
        });
        match case.run(empty).await {
            Ok(cells) => assert_eq!(cells.len(), 1, "{}", case.op.name),
            Err(message) => {
                assert!(message.starts_with("tensor") && message.contains('0'), "{}: {message}", case.op.name)
            }
        }
    }
}
