//! Element-wise functions of up to three operands.

use super::{Chain, Fit, Lazy, Value};
use crate::Result;
use crate::kernels::Function;
use crate::types::DType;

/// What is computed from operands of one shape.
#[derive(Clone)]
pub enum Formula {
    Apply(Function),
    /// Each function in turn, of the result so far and the next operand.
    Fold(Vec<Function>),
    /// A comparison, whose sides may be `int64` and `uint64`.
    Compare {
        function: Function,
        swapped: bool,
    },
    Not,
    /// Whether a float is not NaN.
    Present,
    /// This number in place of NaN.
    Filled(f64),
    /// The first operand where the second is true, and else this number.
    Masked(f64),
    /// The second operand, with the rows and shapes of both.
    Second,
}

#[derive(Clone)]
pub struct Map {
    pub formula: Formula,
    /// The operands after the first, with its rank.
    pub others: Vec<Chain>,
    pub fit: Fit,
    pub dtype: DType,
}

impl Map {
    pub(super) fn run(&self, operands: Vec<Value>) -> Result<Value> {
        let stretches = |operand, axis, _: &_| self.fit.stretches(operand, axis);
        let (operands, joint) = Value::together(operands, |_| true, stretches)?;
        let operands = if self.others.is_empty() { operands } else { self.fit.stretch(operands)? };
        Ok(Value { x: self.formula.of(operands)?.to(self.dtype), joint })
    }
}

impl Formula {
    pub(super) fn of(&self, mut operands: Vec<Lazy>) -> Result<Lazy> {
        match self {
            Self::Apply(function) => Ok(Lazy::apply(*function, operands)),
            Self::Fold(functions) => {
                let first = operands.remove(0);
                Ok(functions
                    .iter()
                    .zip(operands)
                    .fold(first, |x, (&function, next)| Lazy::apply(function, vec![x, next])))
            }
            Self::Compare { function, swapped } => {
                operands.rotate_left((*swapped).into());
                compare(*function, operands)
            }
            Self::Present => Ok(Lazy::apply(Function::Eq, vec![operands[0].clone(), operands.remove(0)])),
            Self::Filled(fill) => operands.remove(0).zip_number(Function::FillNan, *fill),
            Self::Masked(fill) => operands.remove(1).choose(operands[0].clone(), operands[0].number(*fill)),
            Self::Second => Ok(operands.remove(1)),
            Self::Not => operands.remove(0).zip_number(Function::Eq, 0.0),
        }
    }
}

fn compare(function: Function, mut operands: Vec<Lazy>) -> Result<Lazy> {
    if operands[0].dtype() == operands[1].dtype() {
        return Ok(Lazy::apply(function, operands));
    }
    // One side is `uint64`. Where the other is negative, its sign decides.
    let side = usize::from(operands[1].dtype() == DType::Int64);
    let is_negative = operands[side].clone().zip_number(Function::Lt, 0.0)?;
    let holds = function == Function::Ne || function != Function::Eq && side == 0;
    operands[side] = operands[side].clone().zip_number(Function::Max, 0.0)?.to(DType::UInt64);
    let answer = is_negative.number(u8::from(holds).into());
    is_negative.choose(answer, Lazy::apply(function, operands))
}
