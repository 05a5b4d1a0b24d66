//! Binds an expression's calls: folds those of constants, fuses chains, and runs what is left in order.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{and_kleene, or_kleene};
use arrow::datatypes::{DataType, Field, FieldRef};
use tensql_core::column::{MOST_SMALL_ROWS, Rewrite, referenced_bytes, row_count, rows_in_batch};
use tensql_core::eval::import;
use tensql_core::ops::{Arg, Bound, BoundAggregate, Fused, Op, ParamKind, vector_values};
use tensql_core::types::{ColumnType, Constant};
use tensql_core::{Result, fault};

use crate::Node;
use crate::constants::{repeated, to_array};
use crate::references::{refer, resolve};

/// The longest vector that is read as a list of indices, so that labels follow it.
const MOST_INDICES: usize = 1 << 18;

enum Source {
    Input(usize, Rewrite),
    Constant(ArrayRef),
    Call(Fused, Vec<usize>, Box<Bound>),
    /// A call that runs inside a later one.
    Absorbed,
}

/// One for each node.
struct Stage {
    arg: Arg,
    source: Source,
    /// How often it is an argument. One that is needed twice is computed once, and so is not fused.
    uses: usize,
}

impl Stage {
    fn read_vector(&mut self, kind: ParamKind) -> Result<()> {
        if let (Source::Constant(array), None) = (&self.source, &self.arg.constant) {
            self.arg.constant = vector_values(&self.arg.field, array, kind)?;
        }
        Ok(())
    }
}

pub struct Stages(Vec<Stage>);

impl Stages {
    /// Binds every node but a last one that is an aggregate.
    pub fn bind(nodes: &[Node], inputs: &[FieldRef]) -> Result<Self> {
        let mut uses = vec![0; nodes.len()];
        for (position, node) in nodes.iter().enumerate() {
            for &argument in node.arguments() {
                *uses[..position].get_mut(argument).ok_or_else(malformed)? += 1;
            }
        }
        let mut stages = Self(Vec::new());
        for (node, uses) in nodes.iter().zip(uses) {
            let (arg, source) = match node {
                Node::Input(index) => {
                    let field = inputs.get(*index).ok_or_else(malformed)?;
                    let tagged = resolve(field).map_or_else(|| import(field), Ok);
                    let tagged = tagged.map_err(|error| error.context(format_args!("column '{}'", field.name())))?;
                    (Arg { field: tagged.field.clone(), constant: None }, Source::Input(*index, tagged))
                }
                Node::References => {
                    let references = refer(inputs.first().ok_or_else(malformed)?)?;
                    (Arg { field: references.field.clone(), constant: None }, Source::Input(0, references))
                }
                Node::Constant(value) => {
                    let array = to_array(&[value])?;
                    let field = Arc::new(Field::new("", array.data_type().clone(), true));
                    (Arg { field, constant: Some(value.clone()) }, Source::Constant(array))
                }
                Node::Tensor(field, array) => {
                    let tagged = import(field)?;
                    constant(tagged.field.clone(), tagged.apply(array)?)?
                }
                Node::Call(op, arguments) => {
                    for (position, &argument) in arguments.iter().enumerate() {
                        op.reads_vector(position).map_or(Ok(()), |kind| stages.0[argument].read_vector(kind))?;
                    }
                    if op.is_aggregate() && stages.0.len() + 1 == nodes.len() {
                        break;
                    }
                    stages.call(op, arguments, op.bind_scalar(&stages.args(arguments))?)?
                }
                Node::Operator(op, arguments) => stages.call(op, arguments, operator(op, &stages.args(arguments))?)?,
            };
            stages.0.push(Stage { arg, source, uses });
        }
        stages.bind_fused()?;
        Ok(stages)
    }

    /// Until now each call was bound alone, so that a nest is bound once and not at each of its levels. Fusing may
    /// change the order in which a result is stored, and so the type of what reads it.
    fn bind_fused(&mut self) -> Result<()> {
        let mut changed = vec![false; self.0.len()];
        for stage in 0..self.0.len() {
            let Source::Call(fused, inputs, _) = &self.0[stage].source else { continue };
            let bound = match fused.count() {
                2.. => fused.bind(&self.args(inputs))?,
                _ if inputs.iter().any(|&input| changed[input]) => fused.op.bind_scalar(&self.args(inputs))?,
                _ => continue,
            };
            let Stage { arg, source: Source::Call(.., own), .. } = &mut self.0[stage] else { continue };
            changed[stage] = *arg.field != bound.field;
            (arg.field, **own) = (bound.field.clone().into(), bound);
        }
        Ok(())
    }

    pub fn args(&self, stages: &[usize]) -> Vec<Arg> {
        stages.iter().map(|&stage| self.0[stage].arg.clone()).collect()
    }

    fn call(&mut self, op: &'static Op, arguments: &[usize], bound: Bound) -> Result<(Arg, Source)> {
        let value = |&stage: &usize| match &self.0[stage].source {
            Source::Constant(array) => Some(array.clone()),
            _ => None,
        };
        if let Some(values) = arguments.iter().map(value).collect::<Option<Vec<_>>>() {
            return constant(bound.field.clone().into(), bound.run(&values).map_err(|error| error.in_call(op.name))?);
        }
        let (fused, inputs) = self.absorb(op, arguments, bound.takes_calls);
        Ok((Arg { field: bound.field.clone().into(), constant: None }, Source::Call(fused, inputs, Box::new(bound))))
    }

    /// An aggregate of some stages, and the stages that it reads once those that can run inside it do.
    pub fn aggregate(&mut self, op: &'static Op, arguments: &[usize]) -> Result<(BoundAggregate, Vec<usize>)> {
        let bound = op.bind_aggregate(&self.args(arguments))?;
        let (fused, inputs) = self.absorb(op, arguments, bound.takes_calls);
        Ok((if fused.count() > 1 { fused.bind_aggregate(&self.args(&inputs))? } else { bound }, inputs))
    }

    fn absorb(&mut self, op: &'static Op, arguments: &[usize], takes_calls: bool) -> (Fused, Vec<usize>) {
        let calls = |&argument: &usize| match &self.0[argument] {
            Stage { source: Source::Call(calls, _, bound), uses: 1, .. } if takes_calls && bound.is_chain() => {
                Some(calls.clone())
            }
            _ => None,
        };
        let (fused, mut inputs) = (Fused::absorbing(op, arguments.iter().map(calls)), Vec::new());
        for (&argument, inner) in arguments.iter().zip(&fused.args) {
            match inner.as_ref().map(|_| std::mem::replace(&mut self.0[argument].source, Source::Absorbed)) {
                Some(Source::Call(_, its_inputs, _)) => inputs.extend(its_inputs),
                _ => inputs.push(argument),
            }
        }
        (fused, inputs)
    }

    /// How many rows like those of `inputs` to compute at once.
    pub fn piece_rows(&self, inputs: &[ArrayRef]) -> usize {
        let read = inputs.iter().filter(|input| input.len() > 1).map(|input| referenced_bytes(input) / input.len());
        let stages = self.0.iter().filter(|stage| matches!(stage.source, Source::Input(..) | Source::Call(..)));
        let each = stages.filter_map(|stage| ColumnType::declared(&stage.arg.field).ok()??.known_bytes());
        rows_in_batch(each.fold(read.sum(), usize::max), MOST_SMALL_ROWS)
    }

    /// The values of the `wanted` stages. One that reads only constants has one row.
    pub fn run(&self, inputs: &[ArrayRef], wanted: &[usize]) -> Result<Vec<ArrayRef>> {
        let mut values: Vec<(Option<ArrayRef>, usize)> = Vec::with_capacity(self.0.len());
        for stage in &self.0 {
            let value = match &stage.source {
                Source::Input(index, tagged) => Some(tagged.apply(&inputs[*index])?),
                Source::Constant(array) => Some(array.clone()),
                Source::Call(fused, inputs, bound) => {
                    Some(bound.run(&used(&mut values, inputs)).map_err(|error| error.in_call(fused.op.name))?)
                }
                Source::Absorbed => None,
            };
            values.push((value, stage.uses));
        }
        Ok(used(&mut values, wanted))
    }
}

/// Some values, each of which is let go at its last use.
fn used(values: &mut [(Option<ArrayRef>, usize)], stages: &[usize]) -> Vec<ArrayRef> {
    let value = |&stage: &usize| {
        let (value, uses) = &mut values[stage];
        *uses = uses.saturating_sub(1);
        if *uses == 0 { value.take() } else { value.clone() }
    };
    stages.iter().filter_map(value).collect()
}

pub fn malformed() -> tensql_core::Error {
    fault!("the expression is malformed")
}

/// A value that is known before any row is. Plain values and short vectors of indices can be read by `bind`.
fn constant(field: FieldRef, array: ArrayRef) -> Result<(Arg, Source)> {
    let value = match ColumnType::declared(&field)? {
        Some(column) if may_be_indices(&column) => vector_values(&field, &array, ParamKind::Data)?,
        _ if ColumnType::occurs_in(&field) => None,
        _ => Constant::from_array(&array).ok().and_then(|mut rows| rows.pop()),
    };
    Ok((Arg { field, constant: value }, Source::Constant(array)))
}

fn may_be_indices(column: &ColumnType) -> bool {
    !column.tensor.dtype().is_float()
        && column.fixed_size().unwrap_or(0) <= MOST_INDICES
        && column.tensor.fixed_shape().is_some()
}

fn operator(op: &'static Op, args: &[Arg]) -> Result<Bound> {
    let is_plain = args.len() == 2 && args.iter().all(|arg| *arg.field.data_type() == DataType::Boolean);
    let connect = match op.name {
        "tensor_and" if is_plain => and_kleene,
        "tensor_or" if is_plain => or_kleene,
        _ => return op.bind_scalar(args),
    };
    Ok(Bound::new(DataType::Boolean, move |inputs| {
        let side = |index: usize| repeated(inputs[index].clone(), row_count(inputs));
        Ok(Arc::new(connect(side(0)?.as_boolean(), side(1)?.as_boolean())?))
    }))
}
