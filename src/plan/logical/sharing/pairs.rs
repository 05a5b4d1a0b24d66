//! Puts the products of a cross join's vectors right above it, where [`MultiplyPairs`] finds them.
//!
//! [`MultiplyPairs`]: crate::plan::physical::MultiplyPairs

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection};

use super::Sharing;
use super::carried::{Carried, Extras, Use, Uses, passed};
use super::joins::{is_cross, rejoined};
use crate::functions::pairs::pairwise;
use crate::plan::logical::unaliased;
use crate::repairs::{change_exprs, columns, named_as, project};

/// The cross join that a plan is, perhaps with fewer columns.
fn cross_join(plan: &LogicalPlan) -> Option<&Join> {
    match plan {
        LogicalPlan::Join(join) => Some(join).filter(|join| is_cross(join)),
        LogicalPlan::Projection(fewer) if fewer.expr.iter().all(|expr| matches!(expr, Expr::Column(_))) => {
            cross_join(&fewer.input)
        }
        _ => None,
    }
}

/// If `expr` is a product of a column of each side, the side of its first argument.
fn first_side(expr: &Expr, join: &Join) -> Option<usize> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let [Expr::Column(a), Expr::Column(b)] = &call.args[..] else { return None };
    let places = [join.schema.maybe_index_of_column(a)?, join.schema.maybe_index_of_column(b)?];
    let sides = places.map(|place| usize::from(place >= join.left.schema().fields().len()));
    pairwise(&call.func, &places.map(|place| join.schema.field(place).clone()))?;
    (sides[0] != sides[1]).then_some(sides[0])
}

/// Whether a projection only multiplies the vectors of a cross join, and hands on its columns.
pub(super) fn are_computed_by(projection: &Projection) -> bool {
    let Some(join) = cross_join(&projection.input) else { return false };
    let mut computed = projection.expr.iter().filter(|expr| passed(expr).is_none()).peekable();
    computed.peek().is_some() && computed.all(|expr| first_side(&expr.clone().unalias(), join).is_some())
}

/// The same node, which takes any such products from a projection that computes them.
pub(super) fn computed_first(node: LogicalPlan) -> Result<LogicalPlan> {
    let input = match &node {
        LogicalPlan::Projection(projection) if !are_computed_by(projection) => projection.input.clone(),
        LogicalPlan::Filter(filter) => filter.input.clone(),
        LogicalPlan::Aggregate(aggregate) => aggregate.input.clone(),
        _ => return Ok(node),
    };
    let Some(join) = cross_join(&input) else { return Ok(node) };
    let (schema, mut products) = (node.schema().clone(), Extras::new("product"));
    let is_product = |expr: &Expr| first_side(expr, join).is_some();
    let take = |expr, _: &_| {
        Ok(if is_product(&expr) { Transformed::yes(products.column(expr)) } else { Transformed::no(expr) })
    };
    let node = change_exprs(node, is_product, take)?.data;
    if products.is_empty() {
        return Ok(node);
    }
    let node = node.map_children(|input| products.after(input).map(Transformed::yes))?.data;
    if matches!(node, LogicalPlan::Filter(_)) { project(node, columns(&schema)) } else { Ok(node) }
}

impl Sharing {
    /// The vectors get columns of their own, so that any other use of them can be stowed.
    pub(super) fn pairs(&self, mut projection: Projection, uses: Uses) -> Result<Carried> {
        let join = cross_join(&projection.input).expect("the products are of a cross join").clone();
        let mut vectors = [Extras::new("left vector"), Extras::new("right vector")];
        for expr in projection.expr.iter_mut().map(unaliased) {
            if let (Some(first), Expr::ScalarFunction(call)) = (first_side(expr, &join), expr) {
                for (arg, side) in call.args.iter_mut().zip([first, 1 - first]) {
                    *arg = vectors[side].column(arg.clone());
                }
            }
        }
        let side = |input: &Arc<LogicalPlan>, vectors: &Extras| {
            let widened = vectors.after(input.as_ref().clone())?;
            let mut own = Uses::all(&widened, Use::None);
            let used = projection.expr.iter().enumerate().filter(|&(place, _)| uses[place] != Use::None);
            own.note(used.map(|(_, expr)| expr), Use::Held);
            let whole = own.need_whole(&columns(widened.schema())[input.schema().fields().len()..]);
            self.carry(widened, own.clone())?.for_uses(&self.room, &own, &whole)
        };
        let sides = [side(&join.left, &vectors[0])?, side(&join.right, &vectors[1])?];
        let input = rejoined(join, sides)?;
        let shelves: Vec<_> = projection.expr.iter().map(|expr| input.shelf(expr).cloned()).collect();
        Ok(Carried::new(project(input.plan, named_as(projection.expr, &projection.schema))?, shelves))
    }
}
