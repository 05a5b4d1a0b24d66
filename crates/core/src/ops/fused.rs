//! Nested calls that run as one chain, so that nothing between them is written to memory.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::args::Source;
use super::{Arg, Bound, BoundAggregate, Op, Property};
use crate::eval::Step;
use crate::{Result, fault};

/// A call that [takes calls](Bound::takes_calls), with those of its arguments that are [chains](Bound::is_chain).
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fused {
    pub op: &'static Op,
    /// `None` is the next of the inputs, which count from the left through all the calls.
    pub args: Vec<Option<Fused>>,
}

type Inputs<'a> = std::iter::Enumerate<std::slice::Iter<'a, Arg>>;

impl Fused {
    /// The most calls in one pass. Binding and running one recurse through them all.
    pub const MOST_CALLS: usize = 64;

    /// The number of calls.
    pub fn count(&self) -> usize {
        1 + self.args.iter().flatten().map(Self::count).sum::<usize>()
    }

    /// Whether any of the calls has a property.
    pub fn has(&self, property: Property) -> bool {
        self.op.is(property) || self.args.iter().flatten().any(|inner| inner.has(property))
    }

    /// A call with as many of its arguments inside it as fit, from the left. Each that is a [chain](Bound::is_chain)
    /// is given as its calls; those that stay outside are `None` in the result's arguments.
    pub fn absorbing(op: &'static Op, args: impl IntoIterator<Item = Option<Self>>) -> Self {
        let mut count = 1;
        let fits = |inner: Option<Self>| {
            let inner = inner.filter(|inner| count + inner.count() <= Self::MOST_CALLS)?;
            count += inner.count();
            Some(inner)
        };
        Self { op, args: args.into_iter().map(fits).collect() }
    }

    pub fn bind(&self, inputs: &[Arg]) -> Result<Bound> {
        self.bind_next(&mut inputs.iter().enumerate())
    }

    pub fn bind_aggregate(&self, inputs: &[Arg]) -> Result<BoundAggregate> {
        let (args, sources) = self.arguments(&mut inputs.iter().enumerate())?;
        Some(self.op.bind_aggregate_from(&args, &sources)?)
            .filter(|bound| bound.takes_calls)
            .ok_or_else(|| self.unfit())
    }

    fn unfit(&self) -> crate::Error {
        fault!("{self} cannot be fused")
    }

    fn bind_next(&self, inputs: &mut Inputs) -> Result<Bound> {
        let (args, sources) = self.arguments(inputs)?;
        Some(self.op.bind_from(&args, &sources)?).filter(|bound| bound.takes_calls).ok_or_else(|| self.unfit())
    }

    fn arguments(&self, inputs: &mut Inputs) -> Result<(Vec<Arg>, Vec<Source>)> {
        let argument = |inner: &Option<Self>| {
            let Some(inner) = inner else {
                let (index, arg) = inputs.next().ok_or_else(|| fault!("{self} lacks an input"))?;
                return Ok((arg.clone(), Source::Input(index)));
            };
            let Bound { field, chain, .. } = inner.bind_next(inputs)?;
            let chain = chain.ok_or_else(|| inner.unfit())?;
            // Storing the inner result would have checked its sizes.
            let checked = chain.as_ref().clone().then(Step::Conform(chain.tensor.clone()), chain.tensor.clone());
            Ok((
                Arg { field: Arc::new(field), constant: None },
                Source::Chain(Box::new(checked.made_by(inner.op.name))),
            ))
        };
        self.args.iter().map(argument).collect()
    }
}

/// The calls in the order in which they run.
impl fmt::Display for Fused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.args.iter().flatten().try_for_each(|inner| write!(f, "{inner}+"))?;
        f.write_str(self.op.name)
    }
}
