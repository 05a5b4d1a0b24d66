//! The arguments of a call, as `bind` reads them.

use arrow::datatypes::{Field, FieldRef};

use super::Op;
use crate::eval::{Chain, Side};
use crate::kernels::Rounding;
use crate::types::{ColumnType, Constant, DType};
use crate::{Result, bail, fault};

/// One argument: its type, and its value if that is known when the query is planned.
#[derive(Debug, Clone)]
pub struct Arg {
    pub field: FieldRef,
    pub constant: Option<Constant>,
}

/// Arguments by position. An optional one that was left out reads as `NULL`.
pub struct Args<'a> {
    op: &'static Op,
    args: &'a [Arg],
}

impl<'a> Args<'a> {
    pub(super) fn new(op: &'static Op, args: &'a [Arg]) -> Self {
        Self { op, args }
    }

    pub fn field(&self, index: usize) -> &'a FieldRef {
        &self.args[index].field
    }

    pub fn has(&self, index: usize) -> bool {
        index < self.args.len()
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
            let (name, found) = (self.op.params[index].name, crate::types::describe(field));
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
        Ok(Chain::input(index, self.column(index)?))
    }

    /// An integer for each row, as `int64`.
    pub fn integer(&self, index: usize) -> Result<Chain> {
        match self.known(index) {
            Some(Constant::Null) => Chain::scalar(&Constant::Null, DType::Int64),
            Some(constant) => Chain::scalar(&constant.as_int()?.into(), DType::Int64),
            None => integers(self.field(index), 0, self.op.params[index].name, |column| Chain::input(index, column)),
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

/// The chain that `source` makes of a field of integers of this rank, as `int64`.
pub(super) fn integers(
    field: &Field,
    rank: usize,
    name: &str,
    source: impl FnOnce(ColumnType) -> Chain,
) -> Result<Chain> {
    match ColumnType::inferred(field)? {
        Some(column) if column.tensor.rank() == rank && column.tensor.dtype().is_integer() => {
            Ok(source(column).cast(DType::Int64, Rounding::Refused))
        }
        _ => bail!(
            "'{name}' must be {}, not {}",
            if rank == 0 { "an integer" } else { "a list of integers" },
            crate::types::describe(field)
        ),
    }
}
