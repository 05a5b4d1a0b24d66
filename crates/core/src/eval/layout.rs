//! Compares the shapes in a row with a spec.
//!
//! A field's shape is a batch shape followed by its intrinsic shape. A struct is structured if all its fields have
//! the same batch shape. The reasons are worded as xtructure words them.

use std::collections::HashMap;
use std::fmt::Display;

use crate::types::{ColumnType, Content, DType, DimSpec, Spec};

/// What a spec's field was found to be.
#[derive(Clone)]
pub enum Found {
    /// One of the tensors whose shapes each row supplies.
    Tensor(usize, ColumnType),
    Fields(Vec<Node>),
    /// Neither; the text says what is wrong, after the field's name.
    Unusable(String),
}

/// A spec, joined to the column that it is checked against.
#[derive(Clone)]
pub struct Node {
    pub name: String,
    pub path: String,
    pub spec: Spec,
    pub found: Found,
}

#[derive(Debug, Clone, Default)]
pub struct FieldLayout {
    pub name: String,
    pub path: String,
    pub dtype: Option<DType>,
    /// The intrinsic part of its shape or, if that does not match, all of it.
    pub shape: Option<Vec<usize>>,
    pub batch_shape: Option<Vec<usize>>,
    pub reason: Option<String>,
}

/// A tensor's shape in one row, or what keeps it from having one.
pub type Shape = Result<Vec<usize>, &'static str>;

/// The check of one row or, without shapes, of what the types tell.
pub struct Check<'a> {
    shapes: &'a [Shape],
    variables: HashMap<&'a str, usize>,
}

/// As Python prints a tuple.
fn tuple<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    format!("({}{})", items.join(", "), if items.len() == 1 { "," } else { "" })
}

impl<'a> Check<'a> {
    pub fn new(shapes: &'a [Shape]) -> Self {
        Self { shapes, variables: HashMap::new() }
    }

    /// Whether sizes are those that `dims` asks for. If so, the variables among `dims` keep their values.
    fn accept<S: Copy + Into<Option<usize>>>(&mut self, sizes: &[S], dims: &[&'a DimSpec]) -> bool {
        let mut variables = self.variables.clone();
        let mut fits = |(&size, dim): (&S, &&'a DimSpec)| {
            let Some(size) = size.into() else { return true };
            dim.size.is_none_or(|wanted| wanted == size)
                && dim.variable.as_deref().is_none_or(|name| *variables.entry(name).or_insert(size) == size)
        };
        let accepted = sizes.len() == dims.len() && sizes.iter().zip(dims).all(&mut fits);
        if accepted {
            self.variables = variables;
        }
        accepted
    }

    /// `dims` as a tuple, with the values that its variables already have.
    fn wanted(&self, dims: &[&DimSpec]) -> String {
        let shown = |dim: &&DimSpec| match dim.variable.as_deref().and_then(|name| self.variables.get(name)) {
            Some(size) => format!("{dim}={size}"),
            None => dim.to_string(),
        };
        tuple(dims.iter().map(shown))
    }

    /// The batch shape that fields share, and why there is none. Every field, at any depth, is added to `report`.
    pub fn layout(&mut self, nodes: &'a [Node], report: &mut Vec<FieldLayout>) -> Result<Vec<usize>, String> {
        let (mut batch_shapes, mut reasons) = (Vec::new(), Vec::new());
        for node in nodes {
            let position = report.len();
            report.push(FieldLayout::default());
            let field = self.field_layout(node, report);
            batch_shapes.push(field.batch_shape.clone());
            reasons.extend(field.reason.clone());
            report[position] = field;
        }
        if batch_shapes.len() > 1 && batch_shapes.iter().any(|shape| shape.is_none() || *shape != batch_shapes[0]) {
            let shown = batch_shapes.iter().map(|shape| shape.as_ref().map_or("-1".to_owned(), tuple));
            reasons.push(format!("field batch shapes disagree: {}.", tuple(shown)));
        }
        if reasons.is_empty() {
            Ok(batch_shapes.into_iter().next().flatten().unwrap_or_default())
        } else {
            Err(reasons.join("; "))
        }
    }

    fn field_layout(&mut self, node: &'a Node, report: &mut Vec<FieldLayout>) -> FieldLayout {
        let mut field = FieldLayout { name: node.name.clone(), path: node.path.clone(), ..FieldLayout::default() };
        let found = match &node.found {
            Found::Unusable(why) => Err(why.clone()),
            Found::Fields(nodes) => self
                .layout(nodes, report)
                .map(|shape| (shape, "nested batch"))
                .map_err(|_| "nested value is UNSTRUCTURED".to_owned()),
            Found::Tensor(index, column) => {
                field.dtype = matches!(node.spec.content, Content::Elements(_)).then(|| column.tensor.dtype());
                self.shapes[*index].clone().map(|shape| (shape, "shape")).map_err(str::to_owned)
            }
        };
        let dims: Vec<_> = node.spec.dims.iter().collect();
        match found {
            Err(why) => field.reason = Some(format!("{} {why}.", node.name)),
            Ok((shape, kind)) => {
                let (batch, intrinsic) = shape.split_at(shape.len().saturating_sub(dims.len()));
                if self.accept(intrinsic, &dims) {
                    (field.batch_shape, field.shape) = (Some(batch.to_vec()), Some(intrinsic.to_vec()));
                } else {
                    field.reason = Some(format!(
                        "{} {kind} {} does not end with intrinsic shape {}.",
                        node.name,
                        tuple(&shape),
                        self.wanted(&dims)
                    ));
                    field.shape = Some(shape);
                }
            }
        }
        field
    }

    /// Adds each way in which a value is not exactly what its spec says. `outer` is the shape of the structs above.
    pub fn differences(&mut self, node: &'a Node, outer: &[&'a DimSpec], reasons: &mut Vec<String>) {
        let dims: Vec<_> = outer.iter().copied().chain(&node.spec.dims).collect();
        let (index, tensor) = match &node.found {
            Found::Unusable(why) => return reasons.push(format!("{} {why}", node.path)),
            Found::Fields(nodes) => return nodes.iter().for_each(|node| self.differences(node, &dims, reasons)),
            Found::Tensor(index, column) => (*index, &column.tensor),
        };
        let mut differs = |why: String| reasons.push(format!("{} {why}", node.path));
        let shape: Vec<_> = match self.shapes.get(index) {
            None => tensor.dims().iter().map(|dim| dim.size).collect(),
            Some(Ok(shape)) => shape.iter().copied().map(Some).collect(),
            Some(Err(why)) => return differs((*why).to_owned()),
        };
        if let Content::Elements(Some(dtype)) = node.spec.content
            && dtype != tensor.dtype()
        {
            differs(format!("has dtype {}, not {dtype}", tensor.dtype()));
        }
        if !self.accept(&shape, &dims) {
            let sizes = shape.iter().map(|size| size.map_or("?".to_owned(), |size| size.to_string()));
            differs(format!("has shape {}, not {}", tuple(sizes), self.wanted(&dims)));
        }
        for (axis, (dim, wanted)) in tensor.dims().iter().zip(&dims).enumerate().filter(|_| shape.len() == dims.len()) {
            if let Some((name, wanted)) =
                dim.name.as_ref().zip(wanted.name.as_ref()).filter(|(name, wanted)| name != wanted)
            {
                differs(format!("has '{name}' at position {axis}, not '{wanted}'"));
            } else if wanted.labels.is_some() && dim.labels != wanted.labels {
                differs(format!("does not have the spec's labels on {}", tensor.describe_in_full(axis)));
            } else if let Some(wanted) = &wanted.coords
                && dim.coords.as_ref().is_none_or(|own| own.order_for(wanted) != Ok(None))
            {
                differs(format!("does not have the spec's coordinates on {}", tensor.describe_in_full(axis)));
            }
        }
    }
}
