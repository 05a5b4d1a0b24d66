//! The operands of arithmetic, and the dtype in which they meet.

use super::Args;
use crate::eval::Chain;
use crate::kernels::Rounding;
use crate::types::{Constant, DType};
use crate::{Result, bail};

pub(super) struct Operand {
    pub chain: Chain,
    /// The value of a number that is a constant.
    pub known: Option<Constant>,
}

/// Booleans, then integers, then floats.
fn kind(dtype: DType) -> u8 {
    u8::from(dtype != DType::Bool) + u8::from(dtype.is_float())
}

/// The dtype that kernels use for results of `dtype`.
pub(super) fn working(dtype: DType) -> DType {
    if dtype == DType::Float16 { DType::Float32 } else { dtype.plain() }
}

impl Operand {
    pub fn new(args: &Args, index: usize) -> Result<Self> {
        // `NULL` has no dtype, and a boolean widens none.
        let is_untyped = args.field(index).data_type().is_null();
        let chain = if is_untyped { Chain::scalar(&Constant::Null, DType::Bool)? } else { args.tensor(index)?.plain() };
        Ok(Self { known: args.known(index).filter(|_| chain.tensor.rank() == 0).cloned(), chain })
    }

    pub fn dtype(&self) -> DType {
        self.chain.tensor.dtype()
    }

    pub fn is_number(&self) -> bool {
        self.chain.tensor.rank() == 0
    }

    /// In `dtype`, which must hold a constant.
    pub fn to(self, dtype: DType) -> Result<Chain> {
        self.known.map_or_else(|| Ok(self.chain.cast(dtype, Rounding::Allowed)), |known| Chain::scalar(&known, dtype))
    }

    /// As a condition.
    pub fn booleans(self) -> Result<Chain> {
        if self.dtype() != DType::Bool {
            bail!("expected bool, not {}; compare it, as in x > 0, or convert it with tensor_cast", self.chain.tensor);
        }
        Ok(self.chain)
    }
}

/// The dtype of a result. A number decides it only where it is of a higher kind than the tensors.
pub(super) fn meet(operands: &[Operand]) -> Result<DType> {
    let promoted = |numbers: bool| {
        let mut dtypes = operands.iter().filter(|operand| operand.is_number() == numbers).map(Operand::dtype);
        dtypes.next().map(|first| dtypes.try_fold(first, DType::promote))
    };
    let Some(tensors) = promoted(false).transpose()? else { return promoted(true).expect("there is an operand") };
    Ok(match operands.iter().map(Operand::dtype).max_by_key(|&dtype| kind(dtype)) {
        Some(number) if kind(number) > kind(tensors) && number.is_float() => tensors.as_float(),
        Some(number) if kind(number) > kind(tensors) => DType::Int64,
        _ => tensors,
    })
}

/// Both sides in a dtype in which they compare as their values do. Only a number beside floats is rounded, to their
/// dtype, so that `x >= 0.1` holds where `x` was stored as 0.1.
pub(super) fn comparable(operands: [Operand; 2]) -> Result<Vec<Chain>> {
    let met = meet(&operands)?;
    let is_exact_in = |operand: &Operand, dtype: DType| match &operand.known {
        Some(Constant::Float(value)) if dtype == DType::Float32 => f64::from(*value as f32) == *value,
        Some(known) if !dtype.is_float() => Chain::scalar(known, dtype).is_ok(),
        _ if dtype.is_float() => operand.dtype().comparable() == DType::Float32,
        _ => dtype.promote(operand.dtype()) == Ok(dtype),
    };
    let both_exact_in = |dtype| operands.iter().all(|operand| is_exact_in(operand, dtype));
    let beside_floats = operands.iter().any(|operand| !operand.is_number() && operand.dtype().is_float());
    if beside_floats && operands.iter().any(Operand::is_number) {
        let rounded = |operand: Operand| {
            let own = operand.dtype();
            Ok(operand.to(own)?.cast(met, Rounding::Overflowing).cast(working(met), Rounding::Allowed))
        };
        return operands.into_iter().map(rounded).collect();
    }
    let dtype = match met {
        _ if met.is_float() && both_exact_in(DType::Float32) => DType::Float32,
        _ if met.is_float() => DType::Float64,
        _ if both_exact_in(met) => met,
        // A number and a tensor that no dtype holds stay `int64` and `uint64`.
        _ => match operands[0].dtype().promote(operands[1].dtype()) {
            Ok(dtype) => dtype,
            Err(_) => {
                return operands
                    .into_iter()
                    .map(|operand| (operand.dtype().of_sum(), operand))
                    .map(|(wide, operand)| operand.to(wide))
                    .collect();
            }
        },
    };
    operands.into_iter().map(|operand| operand.to(dtype)).collect()
}
