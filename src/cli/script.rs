//! Runs statements one after another, and stops at the first that fails.

use std::path::Path;

use datafusion::common::exec_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::{DFParser, Statement};

use super::output::{self, Format};
use crate::error_message;

pub(super) async fn run(context: &SessionContext, text: &str, file: Option<&Path>, format: Format) -> Result<()> {
    let located = |error: DataFusionError, place: String| match file {
        Some(file) if !matches!(error, DataFusionError::IoError(_)) => {
            exec_datafusion_err!("{}{place}: {}", file.display(), error_message(&error))
        }
        _ => error,
    };
    let statements =
        DFParser::parse_sql(text.trim_start_matches('\u{feff}')).map_err(|error| located(error, String::new()))?;
    for (number, statement) in (1..).zip(statements) {
        run_statement(context, statement, format)
            .await
            .map_err(|error| located(error, format!(", statement {number}")))?;
    }
    Ok(())
}

async fn run_statement(context: &SessionContext, statement: Statement, format: Format) -> Result<()> {
    let plan = context.state().statement_to_plan(statement).await?;
    output::print(&mut context.execute_logical_plan(plan).await?.execute_stream().await?, format).await
}
