//! Runs statements one after another, and stops at the first that fails.

use std::path::Path;

use datafusion::common::exec_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;

use super::output::{self, Format};
use crate::error_message;
use crate::render::progress::with_progress;
use crate::session::{execute_resolved, plan_statement, start_plan};
use crate::sql::parse_script;

pub(super) async fn run(context: &SessionContext, text: &str, file: Option<&Path>, format: Format) -> Result<()> {
    let located = |error: DataFusionError, place: String| match file {
        Some(file) if !matches!(error, DataFusionError::IoError(_)) => {
            exec_datafusion_err!("{}{place}: {}", file.display(), error_message(&error))
        }
        _ => error,
    };
    let statements =
        parse_script(text.trim_start_matches('\u{feff}')).map_err(|error| located(error, String::new()))?;
    for (number, statement) in (1..).zip(statements) {
        run_statement(context, statement, format)
            .await
            .map_err(|error| located(error, format!(", statement {number}")))?;
    }
    Ok(())
}

async fn run_statement(context: &SessionContext, statement: Statement, format: Format) -> Result<()> {
    with_progress(async {
        let state = context.state();
        let plan = plan_statement(&state, || Ok(statement.clone())).await?;
        let (state, plan) = start_plan(context, state, plan).await?.into_parts();
        output::print(&mut execute_resolved(&state, &plan).await?, format).await
    })
    .await
}
