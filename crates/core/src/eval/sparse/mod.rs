//! Steps that cost by the elements that a sparse tensor keeps. Any other step is given the dense tensor.

mod folds;
mod maps;
mod moves;
mod products;
mod scatter;
mod top;

pub(super) use folds::Terms;
pub use products::Finite;
pub use scatter::Scatter;
pub(super) use top::top_k;

use super::{Chain, Inputs, Lazy, Step, Value};
use crate::Result;
use crate::column::{Sparse, Tensors};

/// The tensors of a batch between two steps, in either encoding.
#[derive(Clone)]
pub enum Held {
    Dense(Value),
    Sparse(Sparse),
}

impl From<Lazy> for Held {
    fn from(x: Lazy) -> Self {
        Self::Dense(x.into())
    }
}

impl Held {
    pub(super) fn dense(self) -> Result<Value> {
        match self {
            Self::Dense(value) => Ok(value),
            Self::Sparse(x) => Ok(Lazy::from(x.dense()?).into()),
        }
    }

    pub(super) fn sparse(self) -> Result<Sparse> {
        match self {
            Self::Dense(value) => Sparse::of(computed(value)?),
            Self::Sparse(x) => Ok(x),
        }
    }

    /// Its one row, if it has rows that are joined.
    pub(super) fn joined(&self) -> Option<&Lazy> {
        if let Self::Dense(Value { x, joint: Some(_) }) = self { Some(x) } else { None }
    }

    /// Tensors with its shapes.
    pub(super) fn lead(&self) -> Tensors {
        match self {
            Self::Dense(value) => value.x.lead().clone(),
            Self::Sparse(x) => x.zeros(),
        }
    }

    pub(super) fn after(self, step: &Step, inputs: &Inputs) -> Result<Self> {
        match (step, self) {
            (Step::Map(map), first) => first.meet(&map.others, inputs, |all| maps::run(map, all), |all| map.run(all)),
            (Step::Contract(contract), first) => {
                let others = std::slice::from_ref(&contract.other);
                first.meet(others, inputs, |both| products::run(contract, both), |both| contract.run(both))
            }
            (Step::Scatter(scatter), values) => scatter.run(values.dense()?.apart()?, inputs).map(Self::Sparse),
            (_, Self::Dense(value)) => step.run(value, inputs).map(Self::Dense),
            (_, Self::Sparse(x)) => {
                let result = match step {
                    Step::Reduce(reduce) => folds::run(reduce, &x)?.map(Self::from),
                    Step::Size(_) | Step::Replace(_) => {
                        Some(Self::Dense(step.run(Lazy::from(x.zeros()).into(), inputs)?))
                    }
                    _ => moves::run(step, &x, inputs)?.map(Self::Sparse),
                };
                result.map_or_else(|| step.run(Self::Sparse(x).dense()?, inputs).map(Self::Dense), Ok)
            }
        }
    }

    /// Runs a step of several operands. If any is sparse, `sparse` has the first try, with the others computed.
    fn meet(
        self,
        others: &[Chain],
        inputs: &Inputs,
        sparse: impl FnOnce(&[Self]) -> Result<Option<Self>>,
        dense: impl FnOnce(Vec<Value>) -> Result<Value>,
    ) -> Result<Self> {
        let mut operands = vec![self];
        others.iter().try_for_each(|other| other.held(inputs).map(|other| operands.push(other)))?;
        if operands.iter().any(|operand| matches!(operand, Self::Sparse(_))) {
            let ready = |operand| match operand {
                Self::Dense(value) => Ok(Lazy::from(computed(value)?).into()),
                sparse => Ok(sparse),
            };
            operands = operands.into_iter().map(ready).collect::<Result<_>>()?;
            if let Some(result) = sparse(&operands)? {
                return Ok(result);
            }
        }
        dense(operands.into_iter().map(Self::dense).collect::<Result<_>>()?).map(Self::Dense)
    }
}

pub(super) fn computed(value: Value) -> Result<Tensors> {
    value.apart_by(Lazy::computed)?.computed()
}
