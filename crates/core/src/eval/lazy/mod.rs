//! Tensors that are described but not yet computed.
//!
//! A [`Lazy`] is a graph of element-wise functions and reductions. Between two reductions it is a tree whose leaves are
//! views, all stretched to one shape, so a view of the tree is the same view of each leaf. Nothing runs until a result
//! is wanted, and then all of a tree runs on one cache-sized tile before the next.

mod accumulate;
mod by_group;
mod deferred;
mod direct;
mod fit;
mod folder;
mod in_order;
mod leaf;
mod load;
mod lower;
mod mapper;
mod pick;
mod program;
mod results;
mod short_rows;

use std::sync::Arc;

pub use accumulate::Totals;
pub use by_group::{SHARED_ROWS, SHARED_TOTALS};
use deferred::Deferred;
pub use direct::Dense;
pub use fit::Fit;
pub use folder::{Finish, sum_overflow};
use pick::Picked;
pub use pick::Picks;

use crate::column::{Move, Rows, Shapes, Tensors};
use crate::kernels::{Function, Rounding};
use crate::types::DType;
use crate::{Error, Result};

#[derive(Clone)]
enum Node {
    Stored(Tensors),
    /// Views of a result whose elements are not in the tensors' buffer yet.
    Deferred(Tensors, Arc<Deferred>),
    Picked(Box<Picked>),
    Map(Function, Vec<Lazy>),
    Cast(Rounding, Box<Lazy>),
}

#[derive(Clone)]
pub struct Lazy {
    dtype: DType,
    node: Node,
    /// The function that errors in this node name, where that is not the outermost one.
    maker: Option<&'static str>,
}

impl From<Tensors> for Lazy {
    fn from(tensors: Tensors) -> Self {
        Self::new(tensors.dtype(), Node::Stored(tensors))
    }
}

impl Lazy {
    fn new(dtype: DType, node: Node) -> Self {
        Self { dtype, node, maker: None }
    }

    /// A constant of rank 0 in our dtype. An infinity stands for the last integer on its side.
    pub fn number(&self, value: f64) -> Self {
        macro_rules! constant {
            ($($dtype:pat => $cell:ty),*) => {
                match self.dtype {
                    DType::Float16 => Tensors::constant(self.dtype, half::f16::from_f64(value)),
                    DType::BFloat16 => Tensors::constant(self.dtype, half::bf16::from_f64(value)),
                    $($dtype => Tensors::constant(self.dtype, value as $cell),)*
                }
            };
        }
        use DType::*;
        let constant = constant!(
            Bool | UInt8 => u8, UInt16 => u16, UInt32 => u32, UInt64 => u64,
            Int8 => i8, Int16 => i16, Int32 => i32, Int64 => i64, Float32 => f32, Float64 => f64
        );
        constant.into()
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Tensors with our rows and shapes.
    pub fn lead(&self) -> &Tensors {
        match &self.node {
            Node::Stored(tensors) | Node::Deferred(tensors, _) => tensors,
            Node::Picked(picked) => &picked.base,
            Node::Map(_, operands) => operands[0].lead(),
            Node::Cast(_, operand) => operand.lead(),
        }
    }

    /// The elements in its buffer, if it is a view of one.
    pub fn stored_count(&self) -> usize {
        match &self.node {
            Node::Stored(tensors) => tensors.bytes().len() / self.dtype.width(),
            Node::Deferred(_, deferred) => deferred.count(),
            _ => 0,
        }
    }

    /// The tensors, if nothing is left to compute.
    pub fn stored(&self) -> Option<&Tensors> {
        if let Node::Stored(tensors) = &self.node { Some(tensors) } else { None }
    }

    /// Whether it is a leaf that is only a view.
    pub fn is_plain_leaf(&self) -> bool {
        matches!(self.node, Node::Stored(_) | Node::Deferred(..))
    }

    fn named(&self, error: Error) -> Error {
        self.maker.into_iter().fold(error, Error::in_call)
    }

    pub fn rank(&self) -> usize {
        self.lead().rank()
    }

    pub fn rows(&self) -> &Rows {
        self.lead().rows()
    }

    fn operands(&self) -> &[Self] {
        match &self.node {
            Node::Map(_, operands) => operands,
            Node::Cast(_, operand) => std::slice::from_ref(operand),
            _ => &[],
        }
    }

    fn any_leaf(&self, test: &impl Fn(&Node) -> bool) -> bool {
        if self.operands().is_empty() {
            test(&self.node)
        } else {
            self.operands().iter().any(|each| each.any_leaf(test))
        }
    }

    /// Replaces each leaf.
    fn with_leaves(self, change: &impl Fn(Self) -> Self) -> Self {
        let node = match self.node {
            Node::Map(function, operands) => {
                Node::Map(function, operands.into_iter().map(|each| each.with_leaves(change)).collect())
            }
            Node::Cast(rounding, operand) => Node::Cast(rounding, Box::new(operand.with_leaves(change))),
            _ => return change(self),
        };
        Self { node, ..self }
    }

    /// Marks the nodes so far as those of one function.
    pub fn mark(&mut self, function: &'static str) {
        if self.maker.is_none() {
            self.maker = Some(function);
            match &mut self.node {
                Node::Map(_, operands) => operands.iter_mut().for_each(|operand| operand.mark(function)),
                Node::Cast(_, operand) => operand.mark(function),
                _ => {}
            }
        }
    }

    pub fn moved(self, change: Move) -> Self {
        self.with_leaves(&|leaf| {
            let node = match leaf.node {
                Node::Stored(tensors) => Node::Stored(tensors.moved(change.clone())),
                Node::Deferred(tensors, deferred) => Node::Deferred(tensors.moved(change.clone()), deferred),
                Node::Picked(picked) => Node::Picked(Box::new(picked.moved(&change))),
                other => other,
            };
            Self { node, ..leaf }
        })
    }

    /// Adds axes of size 1, in ascending order.
    pub fn inserted(self, axes: impl IntoIterator<Item = usize>) -> Self {
        axes.into_iter().fold(self, |lazy, axis| lazy.moved(Move::Insert(axis)))
    }

    /// Merges neighbouring axes, after a copy if the strides do not allow it.
    pub fn merged(self, axis: usize, count: usize) -> Result<Self> {
        let jumps =
            |leaf: &Tensors| leaf.rows().blocks().any(|block| !leaf.row_view(block.start).can_merge(axis, count));
        let must_copy = count > 1
            && self.any_leaf(&|leaf| match leaf {
                Node::Picked(picked) => jumps(&picked.base) || jumps(&picked.indices),
                Node::Stored(tensors) | Node::Deferred(tensors, _) => jumps(tensors),
                _ => false,
            });
        let in_order = if must_copy { self.computed()?.dense()?.into() } else { self };
        Ok(in_order.moved(Move::Merge(axis, count)))
    }

    /// The same tensors for `rows`: a constant for each of them, and null wherever they are.
    pub fn for_rows(self, rows: &Rows) -> Result<Self> {
        if self.rows().len == rows.len && !rows.has_nulls() {
            return Ok(self);
        }
        let rows = Rows { uniform: self.rows().uniform, ..self.rows().and(rows) };
        let shapes = Shapes::new(self.rank(), rows, |row, shape| {
            self.lead().with_shape(row, |own| shape.copy_from_slice(own));
            Ok(())
        })?;
        Ok(self.moved(Move::Stretch(Arc::new(shapes))))
    }

    pub fn cast(self, dtype: DType, rounding: Rounding) -> Self {
        if dtype == self.dtype { self } else { Self::new(dtype, Node::Cast(rounding, Box::new(self))) }
    }

    /// A cast as arithmetic makes it, in which a float may become infinite.
    pub fn to(self, dtype: DType) -> Self {
        self.cast(dtype, Rounding::Overflowing)
    }

    /// `function` of operands that have one shape.
    pub fn apply(function: Function, operands: Vec<Self>) -> Self {
        let dtype = operands.last().expect("a function has an operand").dtype;
        Self::new(function.result(dtype), Node::Map(function, operands))
    }

    pub fn map(self, function: Function) -> Self {
        Self::apply(function, vec![self])
    }

    /// `function` of these tensors and others, of our rank or of rank 0. Any size of 1 stretches.
    pub fn zip(self, function: Function, other: Self) -> Result<Self> {
        Ok(Self::apply(function, Fit::default().stretch(vec![self, other])?))
    }

    /// As [`Self::zip`], with a number.
    pub fn zip_number(self, function: Function, number: f64) -> Result<Self> {
        let number = self.number(number);
        self.zip(function, number)
    }

    /// `then` where these booleans are true, and else `otherwise`.
    pub fn choose(self, then: Self, otherwise: Self) -> Result<Self> {
        Ok(Self::apply(Function::Where, Fit::default().stretch(vec![self, then, otherwise])?))
    }

    /// With one NaN in place of every other, if the tensors are plain SQL values. SQL orders NaN by its sign.
    pub fn with_plain_nan(self) -> Result<Self> {
        let dtype = self.dtype;
        if self.rank() > 0 || !dtype.is_float() {
            return Ok(self);
        }
        Ok(self.to(dtype.of_mean()).zip_number(Function::FillNan, f64::NAN)?.to(dtype))
    }
}
