//! A tensor expression: a source and the steps that follow it, with the type that they give.
//!
//! Views and element-wise steps only add to a [`Lazy`], so a chain writes memory where a step joins or reduces
//! elements, and once at its end.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, UInt64Array, new_null_array};
use arrow::datatypes::{DataType, Field};

use super::{Held, Inputs, Lazy, Map, Step, Take, Value};
use crate::column::{Extents, Move, Rewrite, Sparse, Stored, Tensors, joined_pieces, with_nulls};
use crate::kernels::Rounding;
use crate::types::{ColumnType, Constant, Cut, DType, Dim, TensorType, order_by_place};
use crate::{Result, bail, fault};

#[derive(Clone)]
enum Source {
    /// An argument, or one field of a struct argument.
    Input {
        index: usize,
        field: Option<usize>,
        column: ColumnType,
    },
    /// An argument that is no tensor, made into lists of numbers.
    Converted(usize, Rewrite, ColumnType),
    Value(Tensors),
}

#[derive(Clone)]
pub struct Chain {
    source: Source,
    /// Each with the function that added it, where that is not the outermost one. Every call of a nest copies the list.
    steps: Vec<(Arc<Step>, Option<&'static str>)>,
    pub tensor: TensorType,
    /// The column's fill, for as long as the steps leave its values as they are.
    pub fill: Option<Constant>,
    /// Whether the result is stored sparse. How a step holds it on the way is decided as it runs.
    pub is_sparse: bool,
}

impl Chain {
    pub fn input(index: usize, column: ColumnType) -> Self {
        Self::field_of_input(index, None, column)
    }

    pub fn field_of_input(index: usize, field: Option<usize>, column: ColumnType) -> Self {
        let ColumnType { tensor, fill, is_sparse, .. } = column.clone();
        Self { fill, is_sparse, ..Self::new(Source::Input { index, field, column }, tensor) }
    }

    fn new(source: Source, tensor: TensorType) -> Self {
        Self { source, steps: Vec::new(), tensor, fill: None, is_sparse: false }
    }

    /// A constant of rank 0, which `dtype` must hold.
    pub fn scalar(value: &Constant, dtype: DType) -> Result<Self> {
        let array: ArrayRef = match *value {
            Constant::Null => new_null_array(&dtype.plain().to_arrow(), 1),
            Constant::Bool(value) => Arc::new(BooleanArray::from(vec![value])),
            Constant::Float(value) => Arc::new(Float64Array::from(vec![value])),
            Constant::Int(value) if i64::try_from(value).is_ok() => Arc::new(Int64Array::from(vec![value as i64])),
            Constant::Int(value) if u64::try_from(value).is_ok() => Arc::new(UInt64Array::from(vec![value as u64])),
            _ => bail!("expected a number, got {value}"),
        };
        let value = Lazy::from(Tensors::load(crate::column::flatten(&array, &[])?)?)
            .cast(dtype, Rounding::Refused)
            .computed()?;
        Ok(Self::new(Source::Value(value), TensorType::scalar(dtype)))
    }

    /// A constant `int64`.
    pub fn int(value: impl Into<Constant>) -> Result<Self> {
        Self::scalar(&value.into(), DType::Int64)
    }

    /// An argument after a rewrite that gives numbers, or lists of them.
    pub fn converted(index: usize, numbers: Rewrite) -> Result<Self> {
        let column =
            ColumnType::inferred(&numbers.field)?.ok_or_else(|| fault!("expected a value or a list of them"))?;
        Ok(Self::new(Source::Converted(index, numbers, column.clone()), column.tensor))
    }

    /// A constant list of `int64`.
    pub fn indices(indices: impl Iterator<Item = i64>) -> Result<Self> {
        Self::vector(Arc::new(Int64Array::from_iter_values(indices)))
    }

    /// A constant list of numbers.
    pub fn vector(values: ArrayRef) -> Result<Self> {
        let size = values.len();
        let value = Tensors::load(Stored { extents: Extents::Uniform(vec![size]), values, len: 1, nulls: None })?;
        let tensor = TensorType::new(value.dtype(), vec![Dim::new(None, Some(size))])?;
        Ok(Self::new(Source::Value(value), tensor))
    }

    /// Marks the steps so far as those of one function, which their errors will name.
    pub fn made_by(mut self, function: &'static str) -> Self {
        self.steps.iter_mut().for_each(|(_, maker)| _ = maker.get_or_insert(function));
        self
    }

    /// Adds a step, whose result has the type `tensor`.
    pub fn then(mut self, step: Step, tensor: TensorType) -> Self {
        self.is_sparse &= step.keeps_zeros() && tensor.rank() > 0;
        self.steps.push((step.into(), None));
        self.typed(tensor)
    }

    /// As [`Self::then`], for a step that gives other values.
    pub fn compute(self, step: Step, tensor: TensorType) -> Self {
        Self { fill: None, ..self }.then(step, tensor)
    }

    /// The same values under other names or labels. Sizes that this fixes are checked when the result is stored.
    pub fn typed(self, tensor: TensorType) -> Self {
        Self { tensor, ..self }
    }

    pub fn permute(self, order: Vec<usize>) -> Self {
        let tensor = self.tensor.keeping(&order);
        self.then(Step::Move(Move::Permute(order)), tensor)
    }

    pub fn swap(self, first: usize, second: usize) -> Self {
        let mut order: Vec<_> = (0..self.tensor.rank()).collect();
        order.swap(first, second);
        self.permute(order)
    }

    /// Adds a dimension of size 1.
    pub fn insert(self, axis: usize, name: Option<&str>) -> Result<Self> {
        let tensor = self.tensor.edit(|dims| dims.insert(axis, Dim::new(name, Some(1))))?;
        Ok(self.then(Step::Move(Move::Insert(axis)), tensor))
    }

    pub fn select(self, axis: usize, index: Chain) -> Self {
        let dim = self.tensor.describe_in_full(axis);
        let tensor = self.tensor.without(&[axis]);
        self.then(Step::Select { axis, index: Box::new(index), dim }, tensor)
    }

    /// Fails for any row in which an axis has another size.
    pub fn expect(self, axis: usize, size: usize) -> Result<Self> {
        let dim = self.tensor.describe_in_full(axis);
        if let Some(found) = self.tensor.dims()[axis].size.filter(|&found| found != size) {
            bail!("{dim} has size {found}, not {size}");
        }
        let tensor = self.tensor.edit(|dims| dims[axis].size = Some(size))?;
        Ok(self.then(Step::Expect { axis, size, dim }, tensor))
    }

    /// Adds the dimension `dim`, along which the tensor repeats `size` times.
    pub fn repeat(self, axis: usize, dim: Dim, size: Chain) -> Result<Self> {
        let tensor = self.tensor.edit(|dims| dims.insert(axis, dim))?;
        Ok(self.then(Step::Repeat { axis, size: Box::new(size) }, tensor))
    }

    /// The size of an axis, as `int64`.
    pub fn size(self, axis: usize) -> Self {
        Self { fill: None, ..self }.then(Step::Size(axis), TensorType::scalar(DType::Int64))
    }

    pub fn cast(mut self, dtype: DType, rounding: Rounding) -> Self {
        if dtype == self.tensor.dtype() {
            return self;
        }
        self.fill = self.fill.filter(|fill| Self::scalar(fill, dtype).is_ok());
        let tensor = self.tensor.with_dtype(dtype);
        self.then(Step::Cast(dtype, rounding), tensor)
    }

    /// The same values, which are stored sparse or dense.
    pub fn encoded(self, is_sparse: bool) -> Self {
        Self { is_sparse: is_sparse && self.tensor.rank() > 0, ..self }
    }

    /// In the dtype that SQL and arithmetic read.
    pub fn plain(self) -> Self {
        let dtype = self.tensor.dtype().plain();
        self.cast(dtype, Rounding::Allowed)
    }

    fn steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().map(|(step, _)| &**step)
    }

    /// Its one value, if it reads no input.
    pub(super) fn literal(&self) -> Option<Tensors> {
        let is_view = |step: &Step| matches!(step, Step::Move(_) | Step::Cast(..));
        (matches!(self.source, Source::Value(_)) && self.steps().all(is_view)).then(|| self.run(&[]).ok())?
    }

    /// Its last element-wise step and what comes before that, if nothing follows but the check of a fused call.
    pub(super) fn last_map(&self) -> Option<(Self, &Map)> {
        let count = self.steps.len() - usize::from(matches!(*self.steps.last()?.0, Step::Conform(_)));
        let ((last, _), before) = self.steps[..count].split_last()?;
        let Step::Map(map) = &**last else { return None };
        Some((Self { steps: before.to_vec(), ..self.clone() }, map))
    }

    /// What a cut leaves of an axis whose size is fixed.
    pub fn cut(self, axis: usize, cut: &Cut) -> Result<Self> {
        let dim =
            self.tensor.dims()[axis].cut(cut).map_err(|error| error.context(self.tensor.describe_in_full(axis)))?;
        let tensor = self.tensor.edit(|dims| dims[axis] = dim)?;
        let step = match *cut {
            Cut::All => return Ok(self),
            Cut::One(position) => return Ok(self.select(axis, Self::int(position)?)),
            Cut::Even { start, size, step } => {
                let stop = start.checked_add_signed(size as isize * step).map_or(Constant::Null, Constant::from);
                Step::Slice { axis, bounds: Box::new([Self::int(start)?, Self::int(stop)?, Self::int(step as i64)?]) }
            }
            Cut::Listed(ref positions) => {
                let indices = Self::indices(positions.iter().map(|&position| position as i64))?;
                Step::Take(Box::new(Take::new(&self.tensor, axis, indices)))
            }
        };
        Ok(self.then(step, tensor))
    }

    /// Puts the positions of an axis in the order of `like`, if both have labels or coordinates. `sides` tells, for
    /// messages, where `like` and these come from.
    pub fn align_keys(self, axis: usize, like: &Dim, sides: impl Fn() -> String) -> Result<Self> {
        match self.tensor.dims()[axis].order_for(like, axis, sides)? {
            Some(positions) => self.cut(axis, &Cut::of(positions)),
            None => Ok(self),
        }
    }

    /// The same values as `target`: its order of dimensions and positions, and its sizes, to be checked by row.
    pub fn convert(self, target: &TensorType) -> Result<Self> {
        if target.common(&self.tensor)?.dtype() != target.dtype() {
            bail!("{target} cannot hold {}; round it with tensor_cast", self.tensor);
        }
        let order = self.tensor.matching_axes(target).unwrap_or_default();
        let mut chain = if self.tensor.dtype() == target.dtype() { self } else { self.plain() }.permute(order);
        for (axis, wanted) in target.dims().iter().enumerate() {
            if chain.tensor.dims()[axis].size.zip(wanted.size).is_some_and(|(size, wanted)| size != wanted) {
                bail!(
                    "cannot mix {target} with {}: the sizes of dimension {} differ",
                    chain.tensor,
                    target.describe(axis)
                );
            }
            let given = chain.tensor.clone();
            chain = chain.align_keys(axis, wanted, || format!("{target} and {given}"))?;
        }
        Ok(chain.typed(target.clone()))
    }

    /// The tensors, with all that can wait not yet computed. An input of one row is a constant.
    pub(crate) fn value(&self, inputs: &Inputs) -> Result<Value> {
        self.held(inputs)?.dense()
    }

    /// The same, but sparse where the steps have left them so.
    pub(crate) fn held(&self, inputs: &Inputs) -> Result<Held> {
        let mut held = match &self.source {
            Source::Input { index, field, column } => inputs.read(input(inputs.arrays, *index, *field)?, column)?,
            Source::Converted(index, numbers, column) => inputs.read(numbers.apply(&inputs.arrays[*index])?, column)?,
            Source::Value(value) => Lazy::from(value.clone()).into(),
        };
        for (step, function) in &self.steps {
            let named = |error: crate::Error| function.iter().fold(error, |error, name| error.in_call(name));
            held = held.after(step, inputs).map_err(named)?;
            if let Held::Dense(value) = held {
                let mut value = value.settled(inputs.most_joined()).map_err(named)?;
                function.iter().for_each(|function| value.x.mark(function));
                held = Held::Dense(value);
            }
        }
        Ok(held)
    }

    /// The elements that are not 0.
    pub(crate) fn nonzero(&self, inputs: &[ArrayRef]) -> Result<Sparse> {
        Inputs::with(inputs, |inputs| self.held(inputs)?.sparse())?.without_zeros()
    }

    /// Whether it plainly gives the same for every row.
    pub(super) fn is_constant(&self, inputs: &Inputs) -> bool {
        !matches!(self.source, Source::Input { index, .. } | Source::Converted(index, ..) if inputs.arrays[index].len() != 1)
            && self.steps().all(|step| matches!(step, Step::Move(_) | Step::Cast(..) | Step::Conform(_)))
    }

    /// Computes the tensors.
    pub fn run(&self, inputs: &[ArrayRef]) -> Result<Tensors> {
        Inputs::with(inputs, |inputs| inputs.tensors(self))
    }

    /// The result of a chain of rank 0, as plain values.
    pub fn scalars(&self, inputs: &[ArrayRef]) -> Result<ArrayRef> {
        self.to_array(inputs, &self.column(), &self.tensor.dtype().to_arrow())
    }

    /// How the input's stored axes are ordered at the end of the chain, if no step does more than reorder them.
    fn untouched_order(&self) -> Option<Vec<usize>> {
        let Source::Input { column, .. } = &self.source else { return None };
        let order = (!column.is_sparse && !self.is_sparse).then(|| column.order.clone())?;
        self.steps().try_fold(order, |order, step| match step {
            Step::Conform(_) => Some(order),
            Step::Move(Move::Permute(axes)) => Some(axes.iter().map(|&axis| order[axis]).collect()),
            _ => None,
        })
    }

    /// Whether the result is an input's own elements.
    pub(super) fn is_as_stored(&self) -> bool {
        self.untouched_order().is_some()
    }

    /// The type under which the result is cheapest to store.
    pub fn column(&self) -> ColumnType {
        let row_major = ColumnType { fill: self.fill.clone(), is_sparse: self.is_sparse, ..self.tensor.clone().into() };
        match self.untouched_order() {
            Some(order) => ColumnType { order, ..row_major },
            None => row_major,
        }
    }

    /// The result with dimension `i` stored as axis `order[i]`.
    pub fn store(&self, inputs: &[ArrayRef], order: &[usize]) -> Result<Stored> {
        if let Source::Input { index, field, column } = &self.source
            && self.untouched_order().is_some_and(|untouched| untouched == order)
        {
            let stored = Stored::read(&input(inputs, *index, *field)?, column)?;
            let mut now = ColumnType { fill: None, ..column.clone() };
            for step in self.steps() {
                match step {
                    Step::Move(Move::Permute(axes)) => now.order = axes.iter().map(|&axis| now.order[axis]).collect(),
                    Step::Conform(tensor) => stored.check(&ColumnType { tensor: tensor.clone(), ..now.clone() })?,
                    _ => {}
                }
            }
            return Ok(stored);
        }
        Inputs::with(inputs, |inputs| {
            let value = self.value(inputs)?;
            let is_in_order = value.joint.as_ref().is_none_or(|joint| order[joint.axis] == 0);
            let x = if is_in_order { value.apart_by(Lazy::finished) } else { value.apart() }?;
            x.with_plain_nan()?.moved(Move::Permute(order_by_place(order))).finished()?.into_stored()
        })
    }

    /// The result as an array of `storage`, which is the tagged or the canonical form of `column`.
    pub fn to_array(&self, inputs: &[ArrayRef], column: &ColumnType, storage: &DataType) -> Result<ArrayRef> {
        if column.is_sparse {
            return self.nonzero(inputs)?.to_array(column, storage);
        }
        self.store(inputs, &column.order)?.to_array(column, storage)
    }

    /// A chain over input 0 as a rewrite that gives the tagged `column`.
    pub fn into_rewrite(self, name: &str, column: ColumnType) -> Rewrite {
        let storage = column.tagged();
        Rewrite::new(Field::new(name, storage.clone(), true), move |array| {
            joined_pieces(std::slice::from_ref(array), |inputs| self.to_array(inputs, &column, &storage))
        })
    }
}

fn input(inputs: &[ArrayRef], index: usize, field: Option<usize>) -> Result<ArrayRef> {
    let array = &inputs[index];
    field.map_or_else(|| Ok(array.clone()), |field| with_nulls(array.as_struct().column(field), array.nulls()))
}
