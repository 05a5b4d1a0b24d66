//! A join stows the side with fewer bytes, which it holds, and streams the other.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, JoinType};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan};
use tensql_core::types::ColumnType;

use super::carried::{Carried, Use, Uses, with_columns};
use super::{Sharing, estimates, is_large};
use crate::functions::packing::Packing;

pub(super) fn is_cross(join: &Join) -> bool {
    join.join_type == JoinType::Inner && join.on.is_empty() && join.filter.is_none()
}

pub(super) fn reads_large(expr: &Expr, schema: &DFSchema) -> bool {
    expr.column_refs()
        .into_iter()
        .any(|column| schema.qualified_field_from_column(column).is_ok_and(|(_, field)| is_large(field)))
}

/// Where the columns of each side start among the join's, if it hands them on.
pub(super) fn starts(join: &Join) -> [Option<usize>; 2] {
    match join.join_type {
        JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => [Some(0), None],
        JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => [None, Some(0)],
        _ => [Some(0), Some(join.left.schema().fields().len())],
    }
}

/// The same join of other inputs.
pub(super) fn rejoined(join: Join, sides: [Carried; 2]) -> Result<Carried> {
    let handed_on = starts(&join).into_iter().zip(&sides).filter(|(start, _)| start.is_some());
    let shelves: Vec<_> = handed_on.flat_map(|(_, side)| side.shelves.clone()).collect();
    let [left, right] = sides.map(|side| Arc::new(side.plan));
    Ok(Carried::new(LogicalPlan::Join(Join { left, right, ..join }).recompute_schema()?, shelves))
}

impl Sharing {
    pub(super) fn join(&self, mut join: Join, uses: Uses) -> Result<Carried> {
        // Above the join, a condition on tensors can fetch them.
        if join.join_type == JoinType::Inner {
            let conditions = join.filter.take().into_iter().flat_map(split_conjunction_owned);
            let (above, inside): (Vec<_>, Vec<_>) = conditions.partition(|each| reads_large(each, &join.schema));
            join.filter = conjunction(inside);
            if let Some(condition) = conjunction(above) {
                let filter = Filter::try_new(condition, Arc::new(LogicalPlan::Join(join)))?;
                return self.carry(LogicalPlan::Filter(filter), uses);
            }
        }
        let (starts, lighter) =
            (starts(&join), usize::from(estimates::bytes(&join.right) < estimates::bytes(&join.left)));
        // For each of the join's columns that passes through it as a list of any length, its own type.
        let mut relisted = vec![None; join.schema.fields().len()];
        let mut side = |side: usize| {
            let input = [&join.left, &join.right][side];
            let own = starts[side].map_or_else(|| Uses::all(input, Use::None), |start| uses.by_place(input, start));
            let mut own = if side == lighter { own.held() } else { own };
            let whole = own.need_whole(join.on.iter().map(|(left, right)| [left, right][side]).chain(&join.filter));
            let Carried { plan, shelves } =
                self.input(input.clone(), own.clone())?.for_uses(&self.room, &own, &whole)?;
            // Arrow takes the rows of fixed-size lists element by element. A cross join takes none.
            let plan = with_columns(&plan, |place, column| {
                let (field, start) = (plan.schema().field(place), starts[side].filter(|_| !is_cross(&join))?);
                let DataType::FixedSizeList(item, _) = field.data_type() else { return None };
                (!whole[place] && ColumnType::is_tagged(field.data_type()) && is_large(field)).then(|| {
                    relisted[start + place] = Some(field.data_type().clone());
                    Packing::Relist(DataType::LargeList(item.clone())).call(column)
                })
            })?;
            Result::<_>::Ok(Carried { plan, shelves })
        };
        let sides = [side(0)?, side(1)?];
        let Carried { plan, shelves } = rejoined(join, sides)?;
        let plan = with_columns(&plan, |place, column| Some(Packing::Relist(relisted[place].take()?).call(column)))?;
        Ok(Carried { plan, shelves })
    }
}
