//! What several tests need.

use datafusion::error::Result;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use tensql::internal::{Detail, render_column};

pub fn context_with(config: SessionConfig) -> SessionContext {
    let context = SessionContext::new_with_config(config);
    tensql::register(&context).unwrap();
    context
}

pub fn context() -> SessionContext {
    context_with(SessionConfig::new().with_target_partitions(4))
}

/// A frame's rows as the shell prints them. Every batch must have the schema that the frame promised.
pub async fn rows(frame: DataFrame) -> Result<Vec<Vec<String>>> {
    let frame = tensql::resolve(frame)?;
    let promised = frame.schema().fields().clone();
    let mut rows = Vec::new();
    for batch in frame.collect().await? {
        let mut columns = Vec::new();
        for ((field, promised), column) in batch.schema().fields().iter().zip(&promised).zip(batch.columns()) {
            assert_eq!(field.data_type(), promised.data_type());
            assert_eq!(tensql::tensor_type(field)?, tensql::tensor_type(promised)?);
            assert!(!format!("{field:?}").contains("\"tensor:"), "a tag left the query in {field:?}");
            columns.push(render_column(field, column, Detail::Preview)?);
        }
        rows.extend((0..batch.num_rows()).map(|row| columns.iter().map(|column| column[row].clone()).collect()));
    }
    Ok(rows)
}

/// The rows of a query, with the cells of each joined by " | ".
pub async fn query(context: &SessionContext, sql: &str) -> Vec<String> {
    let outcome = async { rows(context.sql(sql).await?).await }.await;
    outcome.unwrap_or_else(|error| panic!("{sql}: {error}")).iter().map(|row| row.join(" | ")).collect()
}

/// The message with which a query fails.
pub async fn failure(context: &SessionContext, sql: &str) -> String {
    let outcome = async { rows(context.sql(sql).await?).await }.await;
    tensql::error_message(&outcome.expect_err(sql))
}
