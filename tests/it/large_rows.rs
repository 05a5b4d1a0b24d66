//! Batches are sized by bytes, and large rows keep their order on many threads.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, ListArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::prelude::SessionContext;
use tensql::{ReadOptions, TensorTable};
use tensql_core::column::referenced_bytes;
use tokio::runtime::Builder;

use crate::support::{context, query};

const ROWS: usize = 96;
const ELEMENTS: usize = 1 << 17;

/// `t` has 96 rows of 1 MiB in one batch. Each element of `x` is its row's `id`.
fn with_large_rows() -> SessionContext {
    let values = Int64Array::from_iter_values((0..ROWS as i64).flat_map(|row| std::iter::repeat_n(row, ELEMENTS)));
    let x = ListArray::new(
        Arc::new(Field::new_list_field(DataType::Int64, true)),
        OffsetBuffer::from_lengths([ELEMENTS; ROWS]),
        Arc::new(values),
        None,
    );
    let batch = RecordBatch::try_from_iter([
        ("id", Arc::new(Int64Array::from_iter_values(0..ROWS as i64)) as _),
        ("x", Arc::new(x) as _),
    ])
    .unwrap();
    let context = context();
    context
        .register_table(
            "t",
            Arc::new(TensorTable::from_batches("t", batch.schema(), vec![batch], &ReadOptions::default()).unwrap()),
        )
        .unwrap();
    context
}

#[tokio::test(flavor = "multi_thread")]
async fn no_operator_gathers_large_rows_into_a_huge_batch() {
    let context = with_large_rows();
    for sql in [
        "SELECT x FROM t",
        "SELECT x FROM t WHERE tensor_select(x, 0, 0) % 3 > 0",
        "SELECT x FROM t ORDER BY id DESC",
        "SELECT a.x FROM t a JOIN t b ON a.id = b.id",
        "SELECT tensor_sum_agg(x) FROM t GROUP BY id",
        "SELECT tensor_pad(id, [131072]) FROM t",
    ] {
        let batches = context.sql(sql).await.unwrap().collect().await.unwrap();
        assert!(batches.iter().map(RecordBatch::num_rows).sum::<usize>() >= ROWS * 2 / 3, "{sql}");
        let largest = batches.iter().map(|batch| referenced_bytes(batch.column(0))).max().unwrap();
        assert!(largest <= 9 << 20, "{sql} made a batch of {largest} bytes");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn filters_and_limits_keep_the_stored_order() {
    let context = with_large_rows();
    context.sql("CREATE TABLE copy AS SELECT * FROM t").await.unwrap();
    let kept: Vec<_> = (0..ROWS as i64).filter(|id| id % 5 != 2).collect();
    for table in ["t", "copy"] {
        let filtered = format!("SELECT id FROM {table} WHERE tensor_mean(x) % 5 <> 2");
        for (sql, expected) in [
            (filtered.clone(), kept.clone()),
            (format!("{filtered} LIMIT 30"), kept[..30].to_vec()),
            (format!("{filtered} LIMIT 20 OFFSET 41"), kept[41..61].to_vec()),
            (format!("SELECT id + 0 FROM ({filtered} LIMIT 50) WHERE id > 9"), kept[8..50].to_vec()),
            (format!("{filtered} AND id > (SELECT min(id) FROM t)"), kept[1..].to_vec()),
        ] {
            let batches = context.sql(&sql).await.unwrap().collect().await.unwrap();
            let ids: Vec<_> = batches
                .iter()
                .flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec())
                .collect();
            assert_eq!(ids, expected, "{sql}");
        }
    }
}

#[tokio::test]
async fn projection_and_limit_reach_the_scan() {
    let plan = query(&with_large_rows(), "EXPLAIN SELECT tensor_sum(x) FROM t LIMIT 5").await.concat();
    assert!(plan.contains("TensorScanExec: t, columns=[x], rows=5, morsels=2"), "{plan}");
}

#[tokio::test]
async fn unbatch_splits_only_the_columns_in_use() {
    let sql = "EXPLAIN SELECT labels FROM unbatch(read_tensors('tests/data/gpt2'), 'prompt') WHERE correct";
    let plan = query(&context(), sql).await.concat();
    assert!(plan.contains("unbatch_parts(labels") && !plan.contains("unbatch_parts(logits"), "{plan}");
}

#[tokio::test]
async fn a_chain_of_shape_functions_is_one_call() {
    let chain = "tensor_swap(tensor_slice(tensor_unflatten(x, 0, [4, -1], ['a', 'b']), 'b', 0, 2), 0, 1)";
    let plan = query(&with_large_rows(), &format!("EXPLAIN SELECT {chain} AS y FROM t")).await.concat();
    assert!(plan.contains("tensor_unflatten+tensor_slice+tensor_swap(x@0"), "{plan}");
}

/// The reader computes batches itself, and may be one of the runtime's threads, or its only one.
#[test]
fn a_table_in_memory_is_read_from_any_runtime() {
    for threads in [0, 1, 3] {
        let runtime = match threads {
            0 => Builder::new_current_thread().build(),
            _ => Builder::new_multi_thread().worker_threads(threads).build(),
        };
        let runtime = runtime.unwrap();
        let read = runtime.spawn(async {
            let context = with_large_rows();
            let each = query(&context, "SELECT tensor_max(x) FROM t").await;
            (each, query(&context, "SELECT tensor_sum_agg(tensor_max(x)) FROM t").await)
        });
        let (each, total) = runtime.block_on(read).unwrap();
        assert_eq!(each, Vec::from_iter((0..ROWS).map(|row| row.to_string())));
        assert_eq!(total, [(0..ROWS).sum::<usize>().to_string()]);
    }
}
