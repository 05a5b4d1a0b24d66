//! The weighted mean of each row.

use super::statistic::Over;
use super::{Chain, Fit, Inputs, Lazy};
use crate::Result;
use crate::kernels::Function;
use crate::types::DType;

/// Its operands have the tensor's rank, and the result is `float64`.
#[derive(Clone)]
pub struct Weighted {
    /// They ascend.
    pub axes: Vec<usize>,
    /// Those of them along which nothing but the elements differs, so that their plain mean can come first.
    pub even: Vec<usize>,
    /// In the dtype of the products.
    pub weights: (Chain, Fit),
    pub mask: Option<(Chain, Fit)>,
    pub skips_nan: bool,
}

impl Weighted {
    pub(super) fn run(&self, mut x: Lazy, inputs: &Inputs) -> Result<Lazy> {
        let stretched = |x: &Lazy, (operand, fit): &(Chain, Fit)| {
            Result::<_>::Ok(fit.stretch(vec![x.clone(), inputs.tensors(operand)?.into()])?.remove(1))
        };
        if !self.even.is_empty() {
            x = Over::new(&self.even, None).mean(x, DType::Float64)?.inserted(self.even.iter().copied());
        }
        let mut weights = stretched(&x, &self.weights)?;
        let mut keep = self.mask.as_ref().map(|mask| stretched(&x, mask)).transpose()?;
        if self.skips_nan {
            x = x.kept()?;
            keep = Some(x.clone().zip(Function::Eq, x.clone())?);
        }
        let mut terms = x.to(weights.dtype()).zip(Function::Mul, weights.clone())?;
        if let Some(keep) = keep {
            let zero = terms.number(0.0);
            (terms, weights) = (keep.clone().choose(terms, zero.clone())?, keep.choose(weights, zero)?);
        }
        let over = Over::new(&self.axes, None);
        ratio(over.sum(terms, DType::Float64)?, over.sum(weights, DType::Float64)?)
    }
}

/// A mean, which is NaN where its weights add up to 0.
pub(super) fn ratio(terms: Lazy, weights: Lazy) -> Result<Lazy> {
    let weights = weights.kept()?;
    let are_none = weights.clone().zip(Function::Eq, weights.number(0.0))?;
    terms.zip(Function::Div, are_none.choose(weights.number(f64::NAN), weights)?)
}
