//! An operation once its argument types are known.

use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::{DataType, Field};

use crate::Result;
use crate::column::{Rewrite, joined_pieces};
use crate::eval::{Aggregate, Chain, Join, Joining};
use crate::types::{Cut, Region, TensorType};

type Run = dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync;

/// A function of columns.
#[derive(Clone)]
pub struct Bound {
    /// The result's type and metadata. The name means nothing.
    pub field: Field,
    run: Arc<Run>,
    pub(super) chain: Option<Arc<Chain>>,
    /// Whether calls among the arguments can be fused into this one, which reads them all as chains.
    pub takes_calls: bool,
    /// Set if the result is just that part of the first argument.
    pub region: Option<Region>,
    /// Set if that part of the first argument would give the same result as all of it.
    pub needed: Option<Region>,
}

impl Bound {
    pub fn new(output: DataType, run: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static) -> Self {
        Self {
            field: Field::new("", output, true),
            run: Arc::new(run),
            chain: None,
            takes_calls: false,
            region: None,
            needed: None,
        }
    }

    /// `NULL`, of no type.
    pub(super) fn null() -> Self {
        Self::new(DataType::Null, |inputs| Ok(new_null_array(&DataType::Null, inputs[0].len())))
    }

    pub(super) fn taking_calls(self) -> Self {
        Self { takes_calls: true, ..self }
    }

    /// For a result that tells of one axis of `x`, and of no element.
    pub(super) fn needing_only(self, x: &TensorType, axis: usize) -> Self {
        let cut = |other| if other == axis { Cut::All } else { Cut::NONE };
        Self { needed: Some(Region((0..x.rank()).map(cut).collect())), ..self }
    }

    /// Whether this call can be fused into another.
    pub fn is_chain(&self) -> bool {
        self.chain.is_some()
    }

    /// Computes a batch. An input of one row is a constant, and the result has one row if all that it reads do.
    pub fn run(&self, inputs: &[ArrayRef]) -> Result<ArrayRef> {
        joined_pieces(inputs, &*self.run)
    }
}

impl From<Chain> for Bound {
    fn from(chain: Chain) -> Self {
        let chain = if chain.tensor.rank() == 0 { chain.plain() } else { chain };
        let column = chain.column();
        let storage = column.tagged();
        let chain = Arc::new(chain);
        Self {
            chain: Some(chain.clone()),
            takes_calls: true,
            ..Self::new(storage.clone(), move |inputs| chain.to_array(inputs, &column, &storage))
        }
    }
}

/// A rewrite of the first argument.
impl From<Rewrite> for Bound {
    fn from(rewrite: Rewrite) -> Self {
        Self {
            field: rewrite.field.as_ref().clone().with_nullable(true),
            run: Arc::new(move |inputs| rewrite.apply(&inputs[0])),
            chain: None,
            takes_calls: false,
            region: None,
            needed: None,
        }
    }
}

/// An aggregate of columns.
#[derive(Clone)]
pub struct BoundAggregate {
    pub output: DataType,
    /// The type of partial results.
    pub state: DataType,
    /// Whether the order of the rows matters.
    pub ordered: bool,
    /// As [`Bound::takes_calls`].
    pub takes_calls: bool,
    /// As [`Folding::shares_groups`](crate::eval::Folding::shares_groups). Such a batch may have any size.
    pub shares_groups: bool,
    pub start: Arc<dyn Fn() -> Box<dyn Aggregate> + Send + Sync>,
}

impl From<Join> for BoundAggregate {
    fn from(join: Join) -> Self {
        Self {
            output: join.output.tagged(),
            state: join.state_type(),
            ordered: true,
            takes_calls: false,
            shares_groups: false,
            start: Arc::new(move || Box::new(Joining::new(join.clone()))),
        }
    }
}
