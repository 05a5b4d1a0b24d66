//! A plan whose columns may be numbers on shelves, and what the operators above it want of them.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::scalar::ScalarValue;

use super::is_large;
use crate::functions::packing::Packing;
use crate::functions::shelf::{Room, Shelf};
use crate::plan::logical::constants::registered_call;
use crate::repairs::{columns, named_as, project};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Use {
    None,
    Read,
    /// An operator drops some of its rows before they are read.
    Sifted,
    /// An operator keeps all its rows before they are read, so it is best stowed before any repeats them.
    Held,
}

/// The use of each column of a plan.
#[derive(Clone)]
pub(super) struct Uses {
    schema: DFSchemaRef,
    each: Vec<Use>,
}

impl Uses {
    pub fn all(plan: &LogicalPlan, how: Use) -> Self {
        Self { schema: plan.schema().clone(), each: vec![how; plan.schema().fields().len()] }
    }

    /// For an input whose columns stand here from `first` on. Any that it has more are unused.
    pub fn by_place(&self, input: &LogicalPlan, first: usize) -> Self {
        let mut uses = Self::all(input, Use::None);
        uses.each.iter_mut().zip(&self.each[first..]).for_each(|(below, &own)| *below = own);
        uses
    }

    fn places<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<usize> {
        let columns = exprs.into_iter().flat_map(Expr::column_refs);
        columns.filter_map(|column| self.schema.maybe_index_of_column(column)).collect()
    }

    /// Each column in `exprs` is used at least so.
    pub fn note<'a>(&mut self, exprs: impl IntoIterator<Item = &'a Expr>, how: Use) {
        self.places(exprs).into_iter().for_each(|place| self[place] = self[place].max(how));
    }

    /// An operator itself needs the columns in `exprs`, as they are. It gives, for each column, whether it is one.
    pub fn need_whole<'a>(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<bool> {
        let mut whole = vec![false; self.each.len()];
        self.places(exprs).into_iter().for_each(|place| (self[place], whole[place]) = (Use::Read, true));
        whole
    }

    /// The same columns, of which each with a use from `least` on is used at least `so`.
    pub fn raised(mut self, least: Use, so: Use) -> Self {
        self.each.iter_mut().filter(|each| **each >= least).for_each(|each| *each = so.max(*each));
        self
    }

    /// The same columns, below an operator that holds its rows.
    pub fn held(self) -> Self {
        self.raised(Use::Read, Use::Held)
    }
}

impl Index<usize> for Uses {
    type Output = Use;

    fn index(&self, place: usize) -> &Use {
        &self.each[place]
    }
}

impl IndexMut<usize> for Uses {
    fn index_mut(&mut self, place: usize) -> &mut Use {
        &mut self.each[place]
    }
}

/// What is to become of a large column.
pub(super) enum Form {
    Any,
    Whole,
    Stowed,
    Null,
}

type Fetch = fn(Arc<Shelf>) -> Packing;

pub(super) struct Carried {
    pub plan: LogicalPlan,
    /// For each column that is numbers, their shelf.
    pub shelves: Vec<Option<Arc<Shelf>>>,
}

/// The column that an expression hands on as it is.
pub(super) fn passed(expr: &Expr) -> Option<&datafusion::common::Column> {
    match expr {
        Expr::Column(column) => Some(column),
        Expr::Alias(alias) if alias.metadata.as_ref().is_none_or(|metadata| metadata.is_empty()) => passed(&alias.expr),
        _ => None,
    }
}

impl Carried {
    /// The columns after those that `shelves` tells of are whole.
    pub fn new(plan: LogicalPlan, shelves: impl IntoIterator<Item = Option<Arc<Shelf>>>) -> Self {
        let mut shelves: Vec<_> = shelves.into_iter().collect();
        shelves.resize(plan.schema().fields().len(), None);
        Self { plan, shelves }
    }

    /// As the input of a node that hands on its columns.
    pub fn under(self, node: LogicalPlan) -> Result<Self> {
        let node = node.map_children(|_| Ok(Transformed::yes(self.plan.clone())))?.data;
        Ok(Self::new(node.recompute_schema()?, self.shelves))
    }

    /// The shelf of an expression that hands on a column of numbers.
    pub fn shelf(&self, expr: &Expr) -> Option<&Arc<Shelf>> {
        self.shelves[self.plan.schema().maybe_index_of_column(passed(expr)?)?].as_ref()
    }

    /// The expression, with tensors in place of their numbers. Its name may change.
    #[recursive::recursive]
    pub fn fetching(&self, expr: Expr, fetch: Fetch, as_argument: Fetch) -> Result<Expr> {
        if let Expr::Column(_) = expr
            && let Some(shelf) = self.shelf(&expr)
        {
            return Ok(fetch(shelf.clone()).call(expr));
        }
        let fetch = if registered_call(&expr).is_some() { as_argument } else { Packing::Fetch };
        Ok(expr.map_children(|part| self.fetching(part, fetch, as_argument).map(Transformed::yes))?.data)
    }

    /// Gives the large column at each place its form.
    pub fn with(mut self, room: &Arc<Room>, form: impl Fn(usize) -> Form) -> Result<Self> {
        let fields = self.plan.schema().fields();
        let change = |place: usize, column| {
            let (field, shelf) = (&fields[place], &mut self.shelves[place]);
            match form(place) {
                Form::Whole => Some(Packing::Fetch(shelf.take()?).call(column)),
                Form::Stowed if is_large(field) => {
                    Some(Packing::Stow(shelf.insert(Shelf::new(field, room)).clone()).call(column))
                }
                Form::Null if is_large(field) => Some(lit(ScalarValue::Null)),
                _ => None,
            }
        };
        Ok(Self { plan: with_columns(&self.plan, change)?, shelves: self.shelves })
    }

    /// Stows what is held, and drops what is unused, but for the columns that must be `whole`.
    pub fn for_uses(self, room: &Arc<Room>, uses: &Uses, whole: &[bool]) -> Result<Self> {
        self.with(room, |place| match uses[place] {
            _ if whole[place] => Form::Whole,
            Use::None => Form::Null,
            Use::Read | Use::Sifted => Form::Any,
            Use::Held => Form::Stowed,
        })
    }
}

/// The plan, in which the columns that `change` gives an expression for are that.
pub(super) fn with_columns(
    plan: &LogicalPlan,
    mut change: impl FnMut(usize, Expr) -> Option<Expr>,
) -> Result<LogicalPlan> {
    let same = columns(plan.schema());
    let own = |(place, column): (usize, &Expr)| change(place, column.clone()).unwrap_or_else(|| column.clone());
    let exprs: Vec<_> = same.iter().enumerate().map(own).collect();
    if exprs == same { Ok(plan.clone()) } else { project(plan.clone(), named_as(exprs, plan.schema())) }
}

/// Expressions that become further columns of a plan, before an operator that uses them.
pub(super) struct Extras {
    purpose: &'static str,
    exprs: Vec<Expr>,
}

impl Extras {
    pub fn new(purpose: &'static str) -> Self {
        Self { purpose, exprs: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.exprs.is_empty()
    }

    fn name(&self, place: usize) -> String {
        format!("tensql {} {place}", self.purpose)
    }

    /// The column that `expr` will be.
    pub fn column(&mut self, expr: Expr) -> Expr {
        let place = self.exprs.iter().position(|known| *known == expr).unwrap_or_else(|| {
            self.exprs.push(expr);
            self.exprs.len() - 1
        });
        datafusion::prelude::ident(self.name(place))
    }

    /// The plan's columns, and then these.
    pub fn after(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let extras = self.exprs.iter().enumerate().map(|(place, expr)| expr.clone().alias(self.name(place)));
        let exprs = columns(plan.schema()).into_iter().chain(extras);
        if self.is_empty() { Ok(plan) } else { project(plan, exprs) }
    }
}
