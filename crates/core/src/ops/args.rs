//! The arguments of a call, as `bind` reads them.

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, FieldRef};

use super::{Op, ParamKind};
use crate::column::{Rewrite, Stored, plain_values};
use crate::eval::{Chain, Side, Step};
use crate::kernels::Rounding;
use crate::types::{ColumnType, Constant, DType, MAX_RANK};
use crate::{Result, bail, fault};

/// One argument: its type, and its value if that is known when the query is planned.
#[derive(Debug, Clone)]
pub struct Arg {
    pub field: FieldRef,
    pub constant: Option<Constant>,
}

/// Where an argument's values come from when the call runs.
pub(super) enum Source {
    Input(usize),
    /// A call that is fused into this one.
    Chain(Box<Chain>),
}

/// Arguments by position. An optional one that was left out reads as `NULL`.
pub struct Args<'a> {
    op: &'static Op,
    args: &'a [Arg],
    sources: &'a [Source],
}

impl<'a> Args<'a> {
    pub(super) fn new(op: &'static Op, args: &'a [Arg], sources: &'a [Source]) -> Self {
        Self { op, args, sources }
    }

    pub fn count(&self) -> usize {
        self.args.len()
    }

    fn name(&self, index: usize) -> &'static str {
        self.op.params.get(index).map_or("…", |param| param.name)
    }

    pub fn field(&self, index: usize) -> &'a FieldRef {
        &self.args[index].field
    }

    pub fn has(&self, index: usize) -> bool {
        index < self.args.len()
    }

    /// Whether an argument is there, and is no literal `NULL`.
    pub fn is_given(&self, index: usize) -> bool {
        self.has(index) && !self.field(index).data_type().is_null()
    }

    /// An argument that is no tensor, after a rewrite that makes it numbers or lists of them.
    pub fn converted(&self, index: usize, numbers: Rewrite) -> Result<Chain> {
        match self.sources[index] {
            Source::Input(input) => Chain::converted(input, numbers),
            Source::Chain(_) => bail!("the argument '{}' cannot be numbers here", self.name(index)),
        }
    }

    /// The value of an argument that may be a column, if it is not one.
    pub fn known(&self, index: usize) -> Option<&'a Constant> {
        self.args.get(index).map_or(Some(&Constant::Null), |arg| arg.constant.as_ref())
    }

    pub fn is_null(&self, index: usize) -> bool {
        self.known(index) == Some(&Constant::Null)
    }

    /// The value of a parameter that is declared constant.
    pub fn constant(&self, index: usize) -> &'a Constant {
        self.known(index).unwrap_or(&Constant::Null)
    }

    /// The type of an argument that stands for tensors. Constant lists have the fixed sizes that they are written in.
    pub fn column(&self, index: usize) -> Result<ColumnType> {
        let field = self.field(index);
        if let Some(declared) = ColumnType::declared(field)? {
            return Ok(declared);
        }
        let inferred = ColumnType::inferred(field)?.ok_or_else(|| {
            let (name, found) = (self.name(index), crate::types::describe(field));
            fault!("the argument '{name}' must be a tensor, lists of numbers or a number, not {found}")
        })?;
        let mut level = self.known(index);
        let sized = inferred.tensor.edit(|dims| {
            for dim in dims {
                let Some(Constant::List(items)) = level else { break };
                dim.size = Some(items.len());
                level = items.first();
            }
        })?;
        Ok(sized.into())
    }

    pub fn tensor(&self, index: usize) -> Result<Chain> {
        Ok(match &self.sources[index] {
            Source::Input(input) => Chain::input(*input, self.column(index)?),
            Source::Chain(chain) => chain.as_ref().clone(),
        })
    }

    /// Integers of this rank, as `int64`.
    pub fn integers(&self, index: usize, rank: usize) -> Result<Chain> {
        integers(self.tensor(index).ok(), rank, self.name(index), self.field(index))
    }

    /// One field of a struct of integers, as `int64`.
    pub fn integer_field(&self, index: usize, position: usize, field: &Field) -> Result<Chain> {
        let chain = match (&self.sources[index], ColumnType::inferred(field)?) {
            (Source::Input(input), Some(column)) => Some(Chain::field_of_input(*input, Some(position), column)),
            _ => None,
        };
        integers(chain, 0, field.name(), field)
    }

    /// Each item of a list of `count` integers that is a column, as `int64`.
    pub fn integer_items(&self, index: usize, count: usize) -> Result<Vec<Chain>> {
        if count > MAX_RANK {
            bail!("{count} dimensions pass the limit of {MAX_RANK}");
        }
        let list = self.integers(index, 1)?;
        let step = Step::Expect { axis: 0, size: count, dim: format!("the list '{}'", self.name(index)) };
        let list = list.clone().then(step, list.tensor);
        (0..count).map(|item| Ok(list.clone().select(0, Chain::int(item)?))).collect()
    }

    /// An integer for each row, as `int64`.
    pub fn integer(&self, index: usize) -> Result<Chain> {
        match self.known(index) {
            Some(Constant::Null) => Chain::scalar(&Constant::Null, DType::Int64),
            Some(constant) => {
                Chain::int(constant.as_int().map_err(|error| error.context(format_args!("'{}'", self.name(index))))?)
            }
            None => self.integers(index, 0),
        }
    }

    /// What pads `tensor`: this argument, else the column's own fill, else zero.
    pub fn fill(&self, index: usize, tensor: &Chain) -> Result<Chain> {
        let dtype = tensor.tensor.dtype();
        match self.known(index) {
            Some(Constant::Null) => Chain::scalar(tensor.fill.as_ref().unwrap_or(&Constant::Int(0)), dtype),
            Some(constant) => Chain::scalar(constant, dtype),
            None => match self.tensor(index)? {
                fill if fill.tensor.rank() == 0 => Ok(fill.cast(dtype, Rounding::Refused)),
                fill => bail!("the fill must be one number, not {}", fill.tensor),
            },
        }
    }

    pub fn side(&self, index: usize) -> Result<Side> {
        if self.is_null(index) { Ok(Side::default()) } else { self.constant(index).as_text()?.parse() }
    }
}

fn integers(chain: Option<Chain>, rank: usize, name: &str, field: &Field) -> Result<Chain> {
    match chain {
        Some(chain) if chain.tensor.rank() == rank && chain.tensor.dtype().is_integer() => {
            Ok(chain.cast(DType::Int64, Rounding::Refused))
        }
        _ => bail!(
            "'{name}' must be {}, not {}",
            if rank == 0 { "an integer" } else { "a list of integers" },
            crate::types::describe(field)
        ),
    }
}

/// The values of a constant, if it is a vector. For a parameter that takes data, a name or keys make it more than those.
pub fn vector_values(field: &Field, array: &ArrayRef, kind: ParamKind) -> Result<Option<Constant>> {
    let is_bare = |column: &ColumnType| matches!(column.tensor.dims(), [dim] if kind == ParamKind::Constant || dim.name.is_none() && !dim.has_keys());
    let Some(column) = ColumnType::declared(field)?.filter(|column| is_bare(column) && array.is_valid(0)) else {
        return Ok(None);
    };
    Ok(Some(Constant::List(Constant::from_array(&plain_values(&Stored::read(array, &column)?.values))?)))
}
