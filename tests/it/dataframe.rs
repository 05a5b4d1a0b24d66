//! The Rust surface: DataFrame expressions, and tables and functions that were made without tensql.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeListArray, Int32Array, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::{ColumnarValue, Signature, SimpleScalarUDF, Volatility};
use datafusion::prelude::*;
use datafusion::scalar::ScalarValue;
use tensql::{ReadOptions, TensorExt, TensorTable};

use crate::support::{context, failure, query, rows};

/// Two rows of `[[1, 2, 3], [4, 5, 6]]` and the next six numbers, under this extension metadata.
fn batch(metadata: &str) -> RecordBatch {
    let item = Arc::new(Field::new_list_field(DataType::Int32, true));
    let x = FixedSizeListArray::new(item.clone(), 6, Arc::new(Int32Array::from_iter_values(1..=12)), None);
    let metadata = HashMap::from([
        ("ARROW:extension:name".to_owned(), "arrow.fixed_shape_tensor".to_owned()),
        ("ARROW:extension:metadata".to_owned(), metadata.to_owned()),
    ]);
    let fields = vec![
        Field::new("id", DataType::Int64, false),
        Field::new("x", DataType::FixedSizeList(item, 6), true).with_metadata(metadata),
    ];
    RecordBatch::try_new(Arc::new(Schema::new(fields)), vec![Arc::new(Int64Array::from(vec![0, 1])), Arc::new(x)])
        .unwrap()
}

const NAMED: &str = r#"{"shape":[2,3],"dim_names":["lat","time"]}"#;

fn with_table() -> SessionContext {
    let context = context();
    context.register_batch("t", batch(NAMED)).unwrap();
    context
}

async fn cells(frame: DataFrame) -> Vec<String> {
    rows(frame).await.unwrap().concat()
}

#[tokio::test]
async fn methods_chain_over_a_table_registered_without_us() {
    let x = || col("x").tensor();
    let exprs = [
        x().mean("time"),
        x().swap("lat", "time").tensor().select("time", col("id")),
        x().permute(["time", "lat"]).tensor().pad_with([1, 3], -1, "left"),
        x().sum(()) + lit(1),
    ];
    let frame = with_table().table("t").await.unwrap().filter(col("id").eq(lit(1))).unwrap().select(exprs).unwrap();
    assert_eq!(
        cells(frame).await,
        ["float64[lat=2] [8.0, 11.0]", "int32[lat=2] [8, 11]", "int32[time=1, lat=3] [[-1, 9, 12]]", "58"]
    );
}

#[tokio::test]
async fn aggregate_methods_take_constants_and_an_order() {
    let collated = col("x")
        .tensor()
        .select("time", 0)
        .tensor()
        .collate()
        .order_by(vec![col("id").sort(false, false)])
        .build()
        .unwrap();
    let frame = with_table()
        .table("t")
        .await
        .unwrap()
        .aggregate(vec![], vec![col("x").tensor().sum_agg_over(["lat"]), collated])
        .unwrap();
    assert_eq!(cells(frame).await, ["int64[time=3] [22, 26, 30]", "int32[batch=2, lat=2] [[7, 10], [1, 4]]"]);
}

#[tokio::test]
async fn a_misspelt_name_fails_as_the_frame_is_built() {
    let error = with_table().table("t").await.unwrap().select([col("x").tensor().mean("tmie")]).unwrap_err();
    assert_eq!(
        tensql::error_message(&error),
        "tensor_mean: no dimension 'tmie' in int32[lat=2, time=3]; did you mean 'time'?"
    );
}

#[tokio::test]
async fn frames_cannot_use_list_operations_either() {
    let table = with_table().table("t").await.unwrap();
    let attempts = [
        table.clone().select([array_length(col("x"))]),
        table.clone().filter(col("x").between(col("x"), col("x"))),
        table.clone().sort_by(vec![col("x")]),
        table.clone().aggregate(vec![], vec![datafusion::functions_aggregate::expr_fn::max(col("x"))]),
        table.clone().unnest_columns(&["x"]),
    ];
    for attempt in attempts {
        let message = tensql::error_message(&attempt.unwrap().collect().await.unwrap_err());
        assert!(message.contains("does not apply to the tensor int32[lat=2, time=3]"), "{message}");
    }
}

#[tokio::test]
async fn operators_on_frames_mean_what_they_do_in_sql() {
    let first = with_table().table("t").await.unwrap().filter(col("id").eq(lit(0))).unwrap();
    let doubled = || col("x").tensor() * 2;
    for (expr, expected) in [
        (-(doubled().tensor() - 5), "int32[lat=2, time=3] [[3, 1, -1], [-3, -5, -7]]"),
        (
            !col("x").gt(col("x").tensor().minimum(2)),
            "bool[lat=2, time=3] [[true, true, false], [false, false, false]]",
        ),
    ] {
        assert_eq!(cells(first.clone().select([expr]).unwrap()).await, [expected]);
    }
}

#[tokio::test]
async fn a_union_of_frames_matches_dimensions_by_name() {
    let context = with_table();
    context.register_batch("u", batch(r#"{"shape":[3,2],"dim_names":["time","lat"]}"#)).unwrap();
    let both = context.table("t").await.unwrap().union(context.table("u").await.unwrap()).unwrap();
    let mut found = cells(both.filter(col("id").eq(lit(0))).unwrap().select([col("x")]).unwrap()).await;
    found.sort();
    assert_eq!(found, ["int32[lat=2, time=3] [[1, 2, 3], [4, 5, 6]]", "int32[lat=2, time=3] [[1, 3, 5], [2, 4, 6]]"]);
}

#[tokio::test]
async fn plain_results_are_canonical_and_share_the_input() {
    let (context, input) = (context(), batch(NAMED));
    context.register_batch("t", input.clone()).unwrap();
    let output = context.sql("SELECT x, x IS NULL AS gone FROM t").await.unwrap().collect().await.unwrap().remove(0);
    assert_eq!(output.schema().field(0), input.schema().field(1));
    assert!(output.schema().field(1).metadata().is_empty());
    let address = |column: &ArrayRef| column.as_fixed_size_list().values().to_data().buffers()[0].as_ptr();
    assert_eq!(address(output.column(0)), address(input.column(1)));
}

#[tokio::test]
async fn the_spelling_of_permutation_that_arrow_rs_writes_is_read() {
    let context = context();
    context.register_batch("t", batch(r#"{"shape":[2,3],"dim_names":["a","b"],"permutations":[1,0]}"#)).unwrap();
    assert_eq!(query(&context, "SELECT x FROM t LIMIT 1").await, ["int32[b=3, a=2] [[1, 4], [2, 5], [3, 6]]"]);
}

#[tokio::test]
async fn malformed_metadata_names_the_column() {
    for (metadata, cause) in [
        (r#"{"shape":[2,2]}"#, "the shape [2, 2] disagrees with the 6 values"),
        (r#"{"shape":[2,3],"dim_names":["a"]}"#, "'dim_names'"),
        (r#"{"shape":[2,3],"permutation":[0,0]}"#, "is not an order"),
        (r#"{"shape":[2,3],"tensql":{"version":4}}"#, "format version 4"),
        ("{", "not JSON"),
    ] {
        let context = context();
        context.register_batch("t", batch(metadata)).unwrap();
        let message = failure(&context, "SELECT x FROM t").await;
        assert!(message.starts_with("column 'x': ") && message.contains(cause), "{message}");
    }
}

#[tokio::test]
async fn a_users_function_gets_row_major_elements() {
    let context = with_table();
    let second = |args: &[ColumnarValue]| {
        let lists = args[0].to_array(1)?;
        let second =
            |list: Option<ArrayRef>| list.map(|list| list.as_primitive::<arrow::datatypes::Int32Type>().value(1));
        Ok(ColumnarValue::Array(Arc::new(lists.as_fixed_size_list().iter().map(second).collect::<Int32Array>())))
    };
    let signature = Signature::any(1, Volatility::Immutable);
    context.register_udf(
        SimpleScalarUDF::new_with_signature("second", signature, DataType::Int32, Arc::new(second)).into(),
    );
    assert_eq!(query(&context, "SELECT second(x), second(tensor_swap(x, 0, 1)) FROM t").await, ["2 | 4", "8 | 10"]);
}

#[tokio::test]
async fn names_and_labels_survive_datafusions_own_parquet() {
    let (context, folder) = (with_table(), tempfile::tempdir().unwrap());
    let path = folder.path().join("t.parquet").display().to_string();
    query(
        &context,
        &format!("COPY (SELECT tensor_label(tensor_swap(x, 0, 1), 'lat', ['n', 's']) AS x FROM t LIMIT 1) TO '{path}'"),
    )
    .await;
    query(&context, &format!("CREATE EXTERNAL TABLE by_sql STORED AS PARQUET LOCATION '{path}'")).await;
    context.register_parquet("by_call", &path, Default::default()).await.unwrap();
    for table in ["by_sql", "by_call", &format!("read_tensors('{path}')")] {
        assert_eq!(
            query(&context, &format!("SELECT x FROM {table}")).await,
            ["int32[time=3, lat={n, s}] [[1, 4], [2, 5], [3, 6]]"]
        );
    }
}

#[tokio::test]
async fn parameters_can_be_constants() {
    let frame = with_table().sql("SELECT tensor_sum(x, $1) FROM t WHERE id = 0").await.unwrap();
    assert_eq!(
        cells(frame.with_param_values(vec![ScalarValue::from("lat")]).unwrap()).await,
        ["int64[time=3] [5, 7, 9]"]
    );
}

#[tokio::test]
async fn registering_leaves_the_rest_of_a_context_alone() {
    let context = SessionContext::new();
    context.register_batch("t", batch(NAMED)).unwrap();
    let plain = "SELECT [1, 2], array_length(['a']), {a: 1}";
    let before = context.sql(plain).await.unwrap().collect().await.unwrap();
    tensql::register(&context).unwrap();
    tensql::register(&context).unwrap();
    assert_eq!(context.sql(plain).await.unwrap().collect().await.unwrap(), before);
    assert_eq!(query(&context, "SELECT tensor_sum(x) FROM t").await, ["21", "57"]);
}

#[tokio::test]
async fn batches_in_memory_take_a_col_cfg() {
    let (context, batch, mut options) = (context(), batch(NAMED), ReadOptions::default());
    options.col_cfg = Some("x: {dyn_dim: 1, labels: {lat: [north, south]}}".to_owned());
    options.row_index = Some("n".to_owned());
    context
        .register_table(
            "t",
            Arc::new(TensorTable::from_batches("t", batch.schema(), vec![batch.clone(), batch], &options).unwrap()),
        )
        .unwrap();
    assert_eq!(
        query(&context, "SELECT n, tensor_select(x, 'lat', 'south') FROM t WHERE n > 2").await,
        ["3 | int32[time=3] [10, 11, 12]"]
    );
}
