//! Runs every sqllogictest file under sql/. `SQL_FILES=pad` runs only those whose path holds that text.

use std::fmt;

use async_trait::async_trait;
use datafusion::prelude::{SessionConfig, SessionContext};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::support;

struct Database(SessionContext);

#[derive(Debug)]
struct Message(String);

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Message {}

#[async_trait]
impl AsyncDB for Database {
    type Error = Message;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Message> {
        let outcome = async {
            let frame = tensql::sql(&self.0, sql).await?;
            let types = vec![DefaultColumnType::Any; frame.schema().fields().len()];
            let rows = support::rows(frame).await?;
            Ok(if types.is_empty() { DBOutput::StatementComplete(0) } else { DBOutput::Rows { types, rows } })
        };
        outcome.await.map_err(|error| Message(tensql::error_message(&error)))
    }

    async fn shutdown(&mut self) {}
}

/// Each file gets a context of its own.
pub async fn run_files(new_context: impl AsyncFn() -> SessionContext) {
    let wanted = std::env::var("SQL_FILES").unwrap_or_default();
    let files: Vec<_> =
        glob::glob("sql/**/*.slt").unwrap().flatten().filter(|file| file.to_string_lossy().contains(&wanted)).collect();
    assert!(!files.is_empty(), "no file under sql/ matches '{wanted}'");
    let mut failures = Vec::new();
    for file in files {
        let mut runner = Runner::new(|| async { Ok(Database(new_context().await)) });
        for record in sqllogictest::parse_file(&file).unwrap() {
            failures.extend(runner.run_async(record).await.err().map(|error| error.to_string()));
        }
    }
    assert!(failures.is_empty(), "{} failed:\n\n{}", failures.len(), failures.join("\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn on_one_partition() {
    run_files(async || support::context_with(SessionConfig::new().with_target_partitions(1))).await;
}

/// Tiny batches on several partitions bring in sliced arrays, repartitioning and partial aggregates.
#[tokio::test(flavor = "multi_thread")]
async fn on_four_partitions_with_tiny_batches() {
    run_files(async || support::context_with(SessionConfig::new().with_target_partitions(4).with_batch_size(2))).await;
}
