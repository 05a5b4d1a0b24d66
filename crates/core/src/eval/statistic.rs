//! The reductions of each row, made from a few kinds of total.

use std::sync::Arc;

use super::lazy::Finish;
use super::{Chain, Fit, Inputs, Joint, Lazy, Value};
use crate::column::{Move, Tensors};
use crate::kernels::{Function, Total};
use crate::types::DType::{self, Bool, Float32, Float64, Int64};
use crate::{Result, bail};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Statistic {
    Sum,
    Mean,
    Min,
    Max,
    Std,
    Var,
    StdPop,
    VarPop,
    /// This and the next give `float64`, for another step to go on with.
    WideSum,
    WideMean,
    Norm,
    CountNonzero,
    LogSumExp,
    Any,
    All,
    ArgMin,
    ArgMax,
}

impl Statistic {
    pub fn dtype(self, elements: DType) -> DType {
        match self {
            Self::Sum => elements.of_sum(),
            Self::Min | Self::Max => elements,
            Self::Mean | Self::Std | Self::Var | Self::StdPop | Self::VarPop | Self::Norm | Self::LogSumExp => {
                elements.of_mean()
            }
            Self::WideSum | Self::WideMean => Float64,
            Self::CountNonzero | Self::ArgMin | Self::ArgMax => Int64,
            Self::Any | Self::All => Bool,
        }
    }

    /// `dims` describes the axes for messages.
    pub(super) fn of(self, x: Lazy, over: &Over, dims: &str) -> Result<Lazy> {
        let dtype = self.dtype(x.dtype());
        if matches!(self, Self::Min | Self::Max | Self::ArgMin | Self::ArgMax) {
            over.refuse_none(&x, dims)?;
        }
        let result = match self {
            Self::Sum | Self::WideSum => over.sum(x, dtype),
            Self::Mean | Self::WideMean => over.mean(x, dtype),
            Self::Min => over.extreme(x, Total::Min),
            Self::Max => over.extreme(x, Total::Max),
            Self::Std | Self::StdPop => Ok(over.variance(x.to(dtype), self == Self::StdPop)?.map(Function::Sqrt)),
            Self::Var | Self::VarPop => over.variance(x.to(dtype), self == Self::VarPop),
            Self::Norm => over.norm(x),
            Self::CountNonzero => over.sum(x.to(Bool), Int64),
            Self::LogSumExp => over.log_sum_exp(x.to(dtype)),
            Self::Any => over.total(over.masked(x.to(Bool), 0.0)?, Total::Max, Bool),
            Self::All => {
                let zeros = x.to(Bool).zip_number(Function::Eq, 0.0)?;
                over.total(over.masked(zeros, 0.0)?, Total::Max, Bool)?.zip_number(Function::Eq, 0.0)
            }
            Self::ArgMin => over.position(x, Total::ArgMin, Total::Min),
            Self::ArgMax => over.position(x, Total::ArgMax, Total::Max),
        };
        Ok(result?.to(dtype))
    }

    /// The same for the floats that are not NaN. Of none, a sum is 0 and the rest are NaN.
    fn of_present(self, x: Lazy, mut over: Over, dims: &str) -> Result<Lazy> {
        let dtype = self.dtype(x.dtype());
        let x = x.clone().to(x.dtype().of_mean());
        if self == Self::Sum {
            return self.of(x.zip_number(Function::FillNan, 0.0)?, &over, dims);
        }
        let x = x.kept()?;
        let present = x.clone().zip(Function::Eq, x.clone())?;
        over.mask = Some(Mask { values: present.clone(), repeats: Vec::new() });
        let extreme = match self {
            Self::Min => over.extreme(x, Total::Min)?,
            Self::Max => over.extreme(x, Total::Max)?,
            _ => return self.of(x, &over, dims),
        };
        Ok(over.total(present, Total::Max, Bool)?.choose(extreme.clone(), extreme.number(f64::NAN))?.to(dtype))
    }
}

/// A statistic of each row.
#[derive(Clone)]
pub struct Reduce {
    pub statistic: Statistic,
    /// They ascend.
    pub axes: Vec<usize>,
    /// Booleans of the tensor's rank, and how they meet it.
    pub mask: Option<(Chain, Fit)>,
    /// Only for floats, and without a mask.
    pub skips_nan: bool,
    /// The axes, for messages.
    pub dims: String,
}

impl Reduce {
    /// Whether it is one pass over joined rows where they lie, so that it neither stores them nor needs them in cache.
    fn reads_in_place(&self, operands: &[Value]) -> bool {
        use Statistic::*;
        let kept = self.axes.len();
        let is_by_line = |mask: &Value| {
            mask.joint.is_some()
                && mask
                    .x
                    .stored()
                    .is_some_and(|own| own.with_shape(0, |shape| shape[kept..].iter().all(|&size| size == 1)))
        };
        matches!(self.statistic, Sum | Mean | WideSum | WideMean | Min | Max | Norm)
            && !self.skips_nan
            && self.axes.iter().all(|&axis| axis < kept)
            && operands[0].has_stored_lines(kept)
            && operands[1..].iter().all(is_by_line)
    }

    pub(super) fn run(&self, x: Value, inputs: &Inputs) -> Result<Value> {
        let (axes, operands) = (&self.axes[..], inputs.operands(x, self.mask.iter().map(|(mask, _)| mask))?);
        // A segmented fold numbers its terms along the joined axis first.
        let is_position = matches!(self.statistic, Statistic::ArgMin | Statistic::ArgMax);
        let may_stay = !operands[0].has_long_rows() || self.reads_in_place(&operands);
        let suits = |axis| !axes.contains(&axis) || may_stay && (!is_position || axes[0] == axis);
        let stretches = |operand, axis, _: &_| self.mask.as_ref().is_some_and(|(_, fit)| fit.stretches(operand, axis));
        let (mut operands, joint) = Value::together(operands, suits, stretches)?;
        let mut over = Over::new(axes, joint.as_ref().filter(|joint| axes.contains(&joint.axis)));
        if let Some((mask, fit)) = &self.mask {
            operands = fit.stretch(operands)?;
            // A mask that is the same all along each row still differs from one joined row to the next.
            let is_joined = |axis: usize| joint.as_ref().is_some_and(|joint| joint.axis == axis);
            let repeats =
                |&axis: &usize| !axes.contains(&axis) && !is_joined(axis) && mask.tensor.dims()[axis].size == Some(1);
            over.mask = operands
                .pop()
                .map(|values| Mask { values, repeats: (0..mask.tensor.rank()).filter(repeats).collect() });
        }
        let (x, kept) = (operands.remove(0), joint.as_ref().filter(|_| over.joint.is_none()));
        let x = if self.skips_nan {
            self.statistic.of_present(x, over, &self.dims)
        } else {
            self.statistic.of(x, &over, &self.dims)
        }?;
        Ok(Value { x, joint: kept.map(|joint| joint.at(joint.axis - axes.partition_point(|&axis| axis < joint.axis))) })
    }
}

/// The elements that go into each result.
pub(super) struct Over<'a> {
    axes: &'a [usize],
    mask: Option<Mask>,
    /// If rows are joined along one of the axes. The results are then apart.
    joint: Option<&'a Joint>,
}

/// Booleans with the shape of the elements.
struct Mask {
    values: Lazy,
    /// The axes that are kept, and along which the mask is known to repeat.
    repeats: Vec<usize>,
}

impl Mask {
    /// With those axes cut to one position, for counting.
    fn distinct(&self) -> Lazy {
        let first = Arc::new([0i64, 1, 1].map(|bound| Tensors::constant(Int64, bound)));
        self.repeats.iter().fold(self.values.clone(), |mask, &axis| mask.moved(Move::Slice(axis, first.clone())))
    }
}

impl<'a> Over<'a> {
    pub fn new(axes: &'a [usize], joint: Option<&'a Joint>) -> Self {
        Self { axes, mask: None, joint }
    }

    fn masked(&self, x: Lazy, fill: f64) -> Result<Lazy> {
        let Some(mask) = &self.mask else { return Ok(x) };
        let fill = x.number(fill);
        mask.values.clone().choose(x, fill)
    }

    fn total(&self, x: Lazy, total: Total, dtype: DType) -> Result<Lazy> {
        match self.joint {
            Some(joint) => joint.terms(x, self.axes, total)?.finished(dtype),
            None => x.reduce(self.axes, total, Finish { dtype, mean: false }),
        }
    }

    /// A result with the reduced axes back, so that it can meet the elements.
    pub fn spread(&self, result: Lazy) -> Result<Lazy> {
        let result = result.inserted(self.axes.iter().copied());
        if let Some(joint) = self.joint { joint.spread(result) } else { Ok(result) }
    }

    /// As `float64`, perhaps of rank 0 or with sizes of 1.
    fn count(&self, x: &Lazy) -> Result<Lazy> {
        match (&self.mask, self.joint) {
            (Some(mask), _) => self.total(mask.distinct(), Total::Sum, Float64),
            (None, Some(joint)) => Ok(joint.sizes(x, self.axes)?.to(Float64)),
            (None, None) => Ok(Lazy::from(x.lead().sizes(self.axes)).to(Float64)),
        }
    }

    fn refuse_none(&self, x: &Lazy, dims: &str) -> Result<()> {
        x.lead().check_shapes(|shape| {
            if self.axes.iter().any(|&axis| shape[axis] == 0)
                || self.joint.is_some_and(|joint| !joint.segments.all_reach(1))
            {
                bail!("there are no elements along {dims}");
            }
            Ok(())
        })?;
        if let Some(mask) = &self.mask {
            let any = self.total(mask.distinct(), Total::Max, Bool)?.computed()?;
            if any.rows().blocks().any(|block| any.dense_bytes(&any.view(block)).contains(&0)) {
                bail!("the mask leaves no elements along {dims}");
            }
        }
        Ok(())
    }

    pub fn sum(&self, x: Lazy, dtype: DType) -> Result<Lazy> {
        self.total(self.masked(x, 0.0)?, Total::Sum, dtype)
    }

    pub fn mean(&self, x: Lazy, dtype: DType) -> Result<Lazy> {
        if self.mask.is_none() && self.joint.is_none() {
            return x.reduce(self.axes, Total::Sum, Finish { dtype, mean: true });
        }
        let count = self.count(&x)?;
        self.sum(x, Float64)?.zip(Function::Div, count)
    }

    /// In a dtype that holds every value of `x`'s.
    pub fn extreme(&self, x: Lazy, total: Total) -> Result<Lazy> {
        let dtype = if self.mask.is_some() { x.dtype().comparable() } else { total.reducer(x.dtype()).1 };
        self.total(self.masked(x.to(dtype), total.neutral())?, total, dtype)
    }

    /// Two passes. The deviations are from the mean as `x`'s dtype rounds it, and what that adds is taken off again.
    fn variance(&self, x: Lazy, is_population: bool) -> Result<Lazy> {
        // There the passes are over each run while it is in the nearest cache, in a dtype with digits to spare.
        if x.dtype() == Float32 && self.mask.is_none() && self.joint.is_none() && x.has_long_runs(self.axes) {
            if !is_population {
                return self.total(x, Total::Variance, Float64);
            }
            // Only the first row's runs are known to have more than one term.
            if x.rows().uniform {
                let count = self.count(&x)?;
                let share = count.clone().zip_number(Function::Sub, 1.0)?.zip(Function::Div, count)?;
                return self.total(x, Total::Variance, Float64)?.zip(Function::Mul, share);
            }
        }
        let count = self.count(&x)?;
        let mean = match self.mask {
            Some(_) => self.sum(x.clone(), Float64)?.zip(Function::Div, count.clone())?.kept()?,
            None => self.mean(x.clone(), Float64)?.kept()?,
        };
        let centre = mean.clone().to(x.dtype());
        let deviations = self.masked(x.zip(Function::Sub, self.spread(centre.clone())?)?, 0.0)?;
        let added =
            mean.zip(Function::Sub, centre.to(Float64))?.map(Function::Square).zip(Function::Mul, count.clone())?;
        let squares = self.total(deviations, Total::Squares, Float64)?.zip(Function::Sub, added)?;
        squares
            .zip_number(Function::Max, 0.0)?
            .zip(Function::Div, count.zip_number(Function::Sub, f64::from(!is_population))?)
    }

    /// As `float64`.
    pub fn norm(&self, x: Lazy) -> Result<Lazy> {
        let x = self.masked(x, 0.0)?;
        let squares = self.total(x.clone(), Total::Squares, Float64)?;
        if x.dtype() != Float64 {
            return Ok(squares.map(Function::Sqrt));
        }
        let squares = squares.computed()?.dense()?;
        let is_safe = |block| {
            let view = squares.view(block);
            let sums = &squares.cells::<f64>()[view.offset as usize..][..view.count()];
            sums.iter().fold(true, |all, sum| all & (1e-280..1e280).contains(sum))
        };
        if squares.rows().blocks().all(is_safe) {
            return Ok(Lazy::from(squares).map(Function::Sqrt));
        }
        // No wider float holds these squares, so a power of two brings the elements near 1 where they need it.
        let largest = self.total(x.clone().map(Function::Abs), Total::Max, Float64)?;
        let below = |bound| largest.clone().zip_number(Function::Lt, bound);
        let scale = below(1e140)?.choose(x.number(1.0), x.number(2f64.powi(-600)))?;
        let scale = below(1e-140)?.choose(x.number(2f64.powi(600)), scale)?;
        let squares = self.total(x.zip(Function::Mul, self.spread(scale.clone())?)?, Total::Squares, Float64)?;
        squares.map(Function::Sqrt).zip(Function::Div, scale)
    }

    fn log_sum_exp(&self, x: Lazy) -> Result<Lazy> {
        let (most, dtype) = (self.extreme(x.clone(), Total::Max)?, x.dtype());
        let is_finite = most.clone().map(Function::Abs).zip_number(Function::Lt, f64::INFINITY)?;
        let shift = is_finite.choose(most, x.number(0.0))?;
        let terms = x.zip(Function::Sub, self.spread(shift.clone())?)?.map(Function::Exp);
        self.sum(terms, dtype)?.map(Function::Log).zip(Function::Add, shift)
    }

    fn position(&self, x: Lazy, total: Total, extreme: Total) -> Result<Lazy> {
        let first = |x: Lazy, total| {
            if self.joint.is_some() {
                return self.total(x, total, Int64);
            }
            let kept = x.rank() - self.axes.len();
            let order = (0..x.rank()).filter(|axis| !self.axes.contains(axis)).chain(self.axes.iter().copied());
            let flat = x.moved(Move::Permute(order.collect())).merged(kept, self.axes.len())?;
            flat.reduce(&[kept], total, Finish { dtype: Int64, mean: false })
        };
        let Some(mask) = &self.mask else { return first(x, total) };
        // If all that count equal the fill, the first of them wins, and not a fill before it.
        let x = x.clone().to(x.dtype().comparable());
        let all_fill = self.extreme(x.clone(), extreme)?.zip_number(Function::Eq, extreme.neutral())?;
        all_fill.choose(first(mask.distinct(), Total::ArgMax)?, first(self.masked(x, extreme.neutral())?, total)?)
    }
}
