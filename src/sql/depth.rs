//! Refuses statements that are too deep to plan.
//!
//! The parser bounds brackets, but reads `a + b + …` and `… UNION …` in a loop, into a tree of any depth. DataFusion
//! clones and drops such trees by recursion, and a stack that overflows ends the process.

use std::ops::ControlFlow;

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{Expr, Query, SetExpr, VisitorMut};

use crate::repairs::syntax::visit;

/// The levels of an expression. They take about half of a stack of 8 MiB.
const MOST_LEVELS: usize = 4000;

/// A set operation takes as much of the stack as this many levels.
const SET_OPERATION: usize = 4;

/// The stack that it may take to drop a tree, for each byte of its text, and the most that is set aside.
const STACK_FOR_BYTE: usize = 256;
const MOST_STACK: usize = 1 << 30;

/// The statements that `parse` makes of a text, unless one is too deep.
pub(super) fn within_limit(text: &str, parse: impl FnOnce() -> Result<Vec<Statement>>) -> Result<Vec<Statement>> {
    if text.len() <= MOST_LEVELS {
        return parse();
    }
    // A tree that is refused, here or by the parser, is still dropped.
    let stack = text.len().saturating_mul(STACK_FOR_BYTE).min(MOST_STACK);
    stacker::maybe_grow(stack, stack, || {
        let mut statements = parse()?;
        if statements.iter_mut().any(|statement| visit(statement, &mut Levels(0)).is_err()) {
            return plan_err!(
                "the statement is nested too deeply: it may chain about {MOST_LEVELS} operators, or {} set operations; \
                 write many ORs as IN (…), or put parts of the chain in brackets",
                MOST_LEVELS / SET_OPERATION
            );
        }
        Ok(statements)
    })
}

/// How many levels lie above what is being visited.
struct Levels(usize);

impl Levels {
    fn enter(&mut self, levels: usize) -> ControlFlow<()> {
        self.0 += levels;
        if self.0 > MOST_LEVELS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn leave(&mut self, levels: usize) -> ControlFlow<()> {
        self.0 -= levels;
        ControlFlow::Continue(())
    }
}

impl VisitorMut for Levels {
    type Break = ();

    fn pre_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<()> {
        self.enter(1)
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<()> {
        self.leave(1)
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.enter(levels_of(query))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.leave(levels_of(query))
    }
}

/// Those of a query's own set operations.
fn levels_of(query: &Query) -> usize {
    let (mut most, mut waiting) = (0, vec![(&*query.body, 0)]);
    while let Some((part, levels)) = waiting.pop() {
        most = most.max(levels);
        if let SetExpr::SetOperation { left, right, .. } = part {
            waiting.extend([left, right].map(|side| (&**side, levels + SET_OPERATION)));
        }
    }
    most
}
