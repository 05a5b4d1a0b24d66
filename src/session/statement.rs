//! Plans and starts SQL statements.

use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use super::tables::define;
use crate::Plan;
use crate::plan::direct_plan;
use crate::plan::logical::{keep_tagged, optimized};
use crate::plan::physical::Flow;
use crate::repairs::captured_names::{self, Survey};
use crate::repairs::syntax::visit;
use crate::repairs::{after_planning, refused_negations, using_joins};
use crate::sql::{Parameters, Report, check_unlisted_columns, parse, plan_insert, prepare_syntax};

/// Checks a frame now, and gives it the schema that its results will have.
///
/// The batches of any frame hold canonical tensors. Its [`schema`](DataFrame::schema), until it has passed through
/// here, shows the form that they have inside the query.
pub fn resolve(frame: DataFrame) -> Result<DataFrame> {
    let (state, mut plan) = frame.into_parts();
    if !matches!(plan, LogicalPlan::Explain(_)) {
        plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
    }
    Ok(DataFrame::new(state, plan))
}

/// Runs a statement as [`SessionContext::sql`] does, and [`resolve`]s the frame. Unlike that, it takes `-x` and `NOT x`
/// of a tensor, `FROM t` for `SELECT * FROM t`, `FROM 'path'` for `FROM read_tensors('path')`, and `SUMMARIZE`.
pub async fn sql(context: &SessionContext, statement: &str) -> Result<DataFrame> {
    let (state, plan) = plan_text(context.state(), statement, None).await?;
    start_plan(context, state, plan).await
}

/// Plans a statement, with these values for its placeholders. The state comes back as it was, to run it in.
pub async fn plan_text(
    mut state: SessionState,
    text: &str,
    parameters: Option<&Parameters>,
) -> Result<(SessionState, LogicalPlan)> {
    parameters.iter().try_for_each(|parameters| parameters.register(&mut state))?;
    let statement = || {
        let mut statement = parse(&state, text)?;
        parameters.iter().try_for_each(|parameters| parameters.substitute(&mut statement))?;
        Ok(statement)
    };
    let plan = plan_statement(&state, statement).await?;
    parameters.iter().try_for_each(|parameters| parameters.deregister(&mut state))?;
    Ok((state, plan))
}

/// `statement` is called again if DataFusion refuses or misreads something that has another spelling.
pub(crate) async fn plan_statement(
    state: &SessionState,
    statement: impl Fn() -> Result<Statement> + Sync,
) -> Result<LogicalPlan> {
    let report = std::sync::OnceLock::new();
    let query = || {
        let mut statement = statement()?;
        _ = report.set(Report::take(&mut statement)?);
        Ok(statement)
    };
    let mut plan = plan_with_repairs(state, query).await?;
    // The syntax that was planned may have operators that only our planner knows.
    if let LogicalPlan::Ddl(DdlStatement::CreateView(view)) = &mut plan {
        view.definition = Some(statement()?.to_string());
    }
    match report.get().copied().flatten() {
        Some(report) => report.plan(state, plan),
        None => Ok(plan),
    }
}

async fn plan_with_repairs(state: &SessionState, statement: impl Fn() -> Result<Statement>) -> Result<LogicalPlan> {
    let (mut negations, mut keys_in_where) = (false, false);
    let mut doubts = Vec::new();
    loop {
        let mut syntax = statement()?;
        for doubt in &doubts {
            let mut speller = surveyed(doubt, &mut syntax)?.speller();
            visit(&mut syntax, &mut speller)?;
        }
        let mut syntax = prepare_syntax(state, syntax, keys_in_where)?;
        if negations {
            refused_negations::rewrite(&mut syntax);
        }
        let lists_columns = match &syntax {
            Statement::Statement(inner) if let ast::Statement::Insert(insert) = &**inner => {
                Some(!insert.columns.is_empty())
            }
            _ => None,
        };
        let insert = lists_columns.map(|_| syntax.clone());
        let planned = match (state.statement_to_plan(syntax).await, insert) {
            (Err(error), Some(insert)) => plan_insert(state, insert).await.ok_or(error),
            (planned, _) => planned,
        };
        match planned {
            Err(error) if !keys_in_where && using_joins::is_ambiguity(&error) => keys_in_where = true,
            Err(_) if !negations && refused_negations::rewrite(&mut statement()?) => negations = true,
            Err(error) => return Err(error),
            Ok(plan) => match captured_names::doubts(&plan)? {
                first if doubts.is_empty() && !first.is_empty() => doubts = first,
                left => {
                    left.iter().try_for_each(|doubt| surveyed(doubt, &mut statement()?)?.verdict())?;
                    if lists_columns == Some(false) {
                        check_unlisted_columns(&plan)?;
                    }
                    return after_planning(plan);
                }
            },
        }
    }
}

fn surveyed<'a>(doubt: &'a captured_names::Doubt, statement: &mut Statement) -> Result<Survey<'a>> {
    let mut survey = Survey::new(doubt);
    visit(statement, &mut survey).map(|()| survey)
}

/// The resolved frame of a plan. One that changes the context, as `CREATE` and `SET` do, runs now.
pub async fn start_plan(context: &SessionContext, state: SessionState, plan: LogicalPlan) -> Result<DataFrame> {
    resolve(match plan {
        LogicalPlan::Ddl(statement) => define(context, state, statement).await?,
        LogicalPlan::Statement(_) => context.execute_logical_plan(plan).await?,
        // The context would do the same, with another copy of its state.
        query => DataFrame::new(state, query),
    })
}

/// Starts a plan that has been [`resolve`]d, without the cost of analyzing it again.
pub async fn execute_resolved(state: &SessionState, plan: &LogicalPlan) -> Result<SendableRecordBatchStream> {
    let physical = match plan {
        LogicalPlan::Explain(_) => state.create_physical_plan(plan).await?,
        _ => match direct_plan(plan, state)? {
            Some(physical) => return execute_without_functions(physical, state),
            None => state.query_planner().create_physical_plan(&optimized(plan, state)?, state).await?,
        },
    };
    if Flow::from_scan(&physical).is_some() && Flow::is_throughout(&physical) {
        return execute_without_functions(physical, state);
    }
    execute_stream(physical, state.task_ctx())
}

/// For operators that look up no function, so that the hundreds that there are need not be copied.
fn execute_without_functions(physical: Plan, state: &SessionState) -> Result<SendableRecordBatchStream> {
    let (id, config, runtime) = (state.session_id().to_owned(), state.config().clone(), state.runtime_env().clone());
    let (scalars, lambdas, aggregates, windows) = Default::default();
    execute_stream(physical, TaskContext::new(None, id, config, scalars, lambdas, aggregates, windows, runtime).into())
}

/// A frame whose canonical tensors keep `bfloat16`, for a reader that makes a table of them.
pub fn with_compact_results(frame: DataFrame) -> DataFrame {
    let (mut state, plan) = frame.into_parts();
    state.config_mut().options_mut().extensions.insert(crate::plan::MakesTable::default());
    DataFrame::new(state, plan)
}

/// A frame whose batches hold tagged tensors, for a reader that copies them itself.
pub fn with_tagged_results(frame: DataFrame) -> Result<DataFrame> {
    let (state, plan) = frame.into_parts();
    Ok(DataFrame::new(state, keep_tagged(plan)?))
}
