//! Faults of DataFusion that only a Rust program meets. Those that SQL shows are in `sql/repairs`.

use datafusion::functions_aggregate::count::count_all;
use datafusion::prelude::*;

use crate::support::{context, failure, query, rows};

async fn with_tables() -> SessionContext {
    let context = context();
    for table in ["a(k INT) AS VALUES (1), (1), (2)", "b(k INT) AS VALUES (1), (3)"] {
        context.sql(&format!("CREATE TABLE {table}")).await.unwrap();
    }
    context
}

#[tokio::test]
async fn a_doubtful_key_of_using_is_refused_or_right() {
    let (context, sql) = (with_tables().await, "SELECT k FROM a RIGHT JOIN b USING (k) ORDER BY k");
    assert!(failure(&context, sql).await.contains("tensql::sql"));
    assert_eq!(rows(tensql::sql(&context, sql).await.unwrap()).await.unwrap().concat(), ["1", "1", "3"]);
    assert_eq!(query(&context, "SELECT k FROM a LEFT JOIN b USING (k) ORDER BY k").await, ["1", "1", "2"]);
}

#[tokio::test]
async fn a_key_that_the_outer_query_has_too_is_refused_or_right() {
    let (context, sql) = (with_tables().await, "SELECT k FROM b c WHERE k IN (SELECT k FROM a JOIN b USING (k))");
    assert!(failure(&context, sql).await.contains("tensql::sql"));
    assert_eq!(rows(tensql::sql(&context, sql).await.unwrap()).await.unwrap().concat(), ["1"]);
}

#[tokio::test]
async fn groups_of_an_unnested_frame_are_refused_or_right() {
    let lists = "SELECT k, [1, 2, 3] AS l FROM a GROUP BY k";
    let unnested = with_tables().await.sql(lists).await.unwrap().unnest_columns(&["l"]).unwrap();
    let count = |frame: DataFrame| frame.aggregate(vec![col("k")], vec![count_all()])?.sort_by(vec![col("k")]);
    let refusal = count(unnested.clone()).unwrap().collect().await.unwrap_err();
    assert!(refusal.to_string().contains("tensql::resolve"), "{refusal}");
    let resolved = tensql::resolve(unnested.clone()).unwrap();
    assert_eq!(rows(count(resolved).unwrap()).await.unwrap(), [["1", "3"], ["2", "3"]]);
    assert_eq!(unnested.select_columns(&["k"]).unwrap().distinct().unwrap().count().await.unwrap(), 2);
}

#[tokio::test]
async fn integers_do_not_wrap_in_a_context_that_the_program_made() {
    for sql in ["SELECT {} + 1", "SELECT sum(n) FROM (VALUES ({}), (1)) t(n)"] {
        assert!(failure(&context(), &sql.replace("{}", &i64::MAX.to_string())).await.contains("overflows"));
    }
}

#[tokio::test]
async fn a_file_table_sees_the_files_that_were_added() {
    let (context, folder) = (context(), tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("a.csv"), "n\n1\n").unwrap();
    context.register_csv("t", format!("{}/", folder.path().display()), CsvReadOptions::new()).await.unwrap();
    assert_eq!(query(&context, "SELECT sum(n) FROM t").await, ["1"]);
    std::fs::write(folder.path().join("b.csv"), "n\n2\n").unwrap();
    assert_eq!(query(&context, "SELECT sum(n) FROM t").await, ["3"]);
}

#[tokio::test]
async fn a_union_keeps_the_names_of_an_empty_first_input() {
    let frame = context().sql("SELECT 1 AS n WHERE false UNION ALL (SELECT 2 AS m UNION ALL SELECT 3 AS k)").await;
    let batches = frame.unwrap().collect().await.unwrap();
    assert_eq!(batches.iter().map(|batch| batch.schema_ref().field(0).name()).collect::<Vec<_>>(), ["n", "n"]);
}
