//! Lets joins, windows and what follows them move a row's number in place of its large tensors.
//!
//! DataFusion copies a row wherever it repeats, and holds whole rows where it needs only their keys. Here a tensor is
//! put on a [`Shelf`](crate::functions::shelf::Shelf) before such an operator, and fetched by the expression that reads
//! it. That happens after the optimizer, once for each run, because the shelves belong to the run.

mod carried;
mod estimates;
mod groups;
mod joins;
mod pairs;
mod rounding;
mod windows;
mod zips;

use std::borrow::Cow;
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection, Sort, Unnest};

use crate::Plan;
use crate::functions::packing::Packing;
use crate::functions::shelf::{Room, is_large};
use crate::repairs::{named_as, project};
use carried::{Carried, Form, Use, Uses};

/// An unnest shares the tensors that it repeats if it is given less than this. Otherwise it streams if it can.
const FEW_BYTES: f64 = (64 << 20) as f64;

/// Another planner, whose plans share their tensors.
#[derive(Debug)]
pub(crate) struct SharingPlanner(pub Arc<dyn QueryPlanner + Send + Sync>);

#[async_trait]
impl QueryPlanner for SharingPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        self.0.create_physical_plan(&*with_shared_tensors(plan, session, false)?, session).await
    }
}

/// An optimized plan with the same results, for one run.
///
/// Shelves stay in this process. So a plan `for_cluster` has them only from the windows on that cannot travel anyway.
pub(crate) fn with_shared_tensors<'a>(
    plan: &'a LogicalPlan,
    session: &dyn Session,
    for_cluster: bool,
) -> Result<Cow<'a, LogicalPlan>> {
    if !has_node(plan, |node| is_concerned(node, for_cluster))? {
        return Ok(Cow::Borrowed(plan));
    }
    let zip = |node| match &node {
        LogicalPlan::Join(join) if !for_cluster && is_concerned(&node, false)? => {
            Ok(zips::zipped(join, session)?.map_or(Transformed::no(node), Transformed::yes))
        }
        _ => Ok(Transformed::no(node)),
    };
    let plan = plan.clone().transform_up_with_subqueries(zip)?.data;
    let room = Room::new(&session.runtime_env().memory_pool);
    let sharing = Sharing { room, for_cluster, rounds_alike: rounding::must_be_alike(&plan)? };
    let in_subquery = |node| match node {
        LogicalPlan::Subquery(_) => sharing.whole(node).map(Transformed::yes),
        other => Ok(Transformed::no(other)),
    };
    sharing.whole(plan.transform_up_with_subqueries(in_subquery)?.data).map(Cow::Owned)
}

/// Whether any node of a plan or of its subqueries passes a test.
fn has_node(plan: &LogicalPlan, mut test: impl FnMut(&LogicalPlan) -> Result<bool>) -> Result<bool> {
    let stop_at = |node: &_| Ok(if test(node)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    Ok(plan.apply_with_subqueries(stop_at)? == TreeNodeRecursion::Stop)
}

fn is_concerned(node: &LogicalPlan, for_cluster: bool) -> Result<bool> {
    let any_large = |fields: &[FieldRef]| fields.iter().any(|field| is_large(field));
    Ok(match node {
        _ if for_cluster => windows::has_ours(node),
        LogicalPlan::Join(_) | LogicalPlan::Window(_) | LogicalPlan::Unnest(_) => {
            node.inputs().into_iter().chain([node]).any(|plan| any_large(plan.schema().fields()))
        }
        LogicalPlan::Aggregate(aggregate) => any_large(&node.schema().fields()[..aggregate.group_expr_len()?]),
        _ => false,
    })
}

struct Sharing {
    room: Arc<Room>,
    for_cluster: bool,
    /// Whether each product must take two columns, so that it rounds as all the others do.
    rounds_alike: bool,
}

impl Sharing {
    /// A plan with the same schema.
    fn whole(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let uses = Uses::all(&plan, Use::Read);
        Ok(self.carry(plan, uses)?.with(&self.room, |_| Form::Whole)?.plan)
    }

    /// A plan with the same columns, of which some may be numbers on a shelf, and unused ones null.
    #[recursive::recursive]
    fn carry(&self, plan: LogicalPlan, uses: Uses) -> Result<Carried> {
        // Each round of a recursion would add to the same shelves.
        if matches!(plan, LogicalPlan::RecursiveQuery(_))
            || !plan.exists(|node| is_concerned(node, self.for_cluster))?
        {
            return Ok(Carried::new(plan, []));
        }
        match if self.rounds_alike { plan } else { pairs::computed_first(plan)? } {
            LogicalPlan::Projection(products) if !self.rounds_alike && pairs::are_computed_by(&products) => {
                self.pairs(products, uses)
            }
            LogicalPlan::Projection(projection) => self.projection(projection, uses),
            LogicalPlan::Filter(filter) => self.filter(filter, uses),
            LogicalPlan::Sort(sort) => self.sort(sort, uses),
            LogicalPlan::Unnest(unnest) => self.unnest(unnest, uses),
            LogicalPlan::Join(join) => self.join(join, uses),
            LogicalPlan::Window(window) => self.window(window, uses),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            plan @ (LogicalPlan::Limit(_) | LogicalPlan::SubqueryAlias(_)) => {
                let input = plan.inputs()[0].clone();
                let uses = uses.by_place(&input, 0);
                self.carry(input, uses)?.under(plan)
            }
            other => {
                let plan = other.map_children(|input| self.whole(input).map(Transformed::yes))?.data;
                Ok(Carried::new(plan, []))
            }
        }
    }

    fn input(&self, input: Arc<LogicalPlan>, uses: Uses) -> Result<Carried> {
        self.carry(Arc::unwrap_or_clone(input), uses)
    }

    fn fetching(&self, input: &Carried, expr: Expr) -> Result<Expr> {
        input.fetching(expr, Packing::Fetch, if self.rounds_alike { Packing::Fetch } else { Packing::Share })
    }

    fn projection(&self, projection: Projection, uses: Uses) -> Result<Carried> {
        let mut below = Uses::all(&projection.input, Use::None);
        for (place, expr) in projection.expr.iter().enumerate() {
            below.note([expr], if carried::passed(expr).is_some() { uses[place] } else { Use::Read });
        }
        let input = self.input(projection.input, below)?;
        let shelves: Vec<_> = projection.expr.iter().map(|expr| input.shelf(expr).cloned()).collect();
        let own = |expr| if carried::passed(&expr).is_some() { Ok(expr) } else { self.fetching(&input, expr) };
        let exprs = projection.expr.into_iter().map(own).collect::<Result<_>>()?;
        Ok(Carried::new(project(input.plan, named_as(exprs, &projection.schema))?, shelves))
    }

    fn filter(&self, filter: Filter, uses: Uses) -> Result<Carried> {
        let mut uses = uses.raised(Use::Read, Use::Sifted);
        uses.note([&filter.predicate], Use::Read);
        let input = self.input(filter.input, uses)?;
        let filter = Filter::try_new(self.fetching(&input, filter.predicate)?, Arc::new(input.plan))?;
        Ok(Carried::new(LogicalPlan::Filter(filter), input.shelves))
    }

    /// A sort stows nothing itself: it has [its own way](crate::plan::physical::SortLargeRows) with large rows.
    fn sort(&self, sort: Sort, uses: Uses) -> Result<Carried> {
        let mut uses = if sort.fetch.is_none() { uses.held() } else { uses.raised(Use::Read, Use::Sifted) };
        let keys = uses.need_whole(sort.expr.iter().map(|key| &key.expr));
        let input = self.input(sort.input.clone(), uses)?;
        input
            .with(&self.room, |place| if keys[place] { Form::Whole } else { Form::Any })?
            .under(LogicalPlan::Sort(sort))
    }

    fn unnest(&self, unnest: Unnest, uses: Uses) -> Result<Carried> {
        let mut below = Uses::all(&unnest.input, Use::None);
        unnest.dependency_indices.iter().enumerate().for_each(|(place, &source)| below[source] = uses[place]);
        if !unnest.list_type_columns.is_empty() && estimates::bytes(&unnest.input) < FEW_BYTES {
            below = below.held();
        } else if unnest.list_type_columns.iter().any(|&(list, _)| !is_large(unnest.input.schema().field(list))) {
            // A list of plain values may have one for each element.
            below = below.raised(Use::Sifted, Use::Held);
        }
        let lists: Vec<_> = unnest.exec_columns.iter().cloned().map(Into::into).collect();
        let whole = below.need_whole(&lists);
        let input = self.input(unnest.input.clone(), below.clone())?.for_uses(&self.room, &below, &whole)?;
        let shelves: Vec<_> = unnest.dependency_indices.iter().map(|&source| input.shelves[source].clone()).collect();
        let plan = LogicalPlan::Unnest(Unnest { input: Arc::new(input.plan), ..unnest }).recompute_schema()?;
        Ok(Carried::new(plan, shelves))
    }
}
