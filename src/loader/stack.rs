//! Rows of tensors or numbers as one padded array. Each element is copied once, here.

use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::Buffer;
use arrow::datatypes::Field;
use tensql_core::column::{Extents, Stored, Tensors};
use tensql_core::eval::{Chain, Collate, Piece, Side};
use tensql_core::types::{ColumnType, Constant, DType};
use tensql_core::{Result, bail};

/// A row-major array, in memory that nothing else refers to.
#[derive(Debug)]
pub struct Dense {
    /// A column of one tensor, which has the elements.
    pub tensors: Tensors,
    /// The array's sizes.
    pub shape: Vec<usize>,
}

impl Dense {
    /// With `float32` for `bfloat16`.
    pub fn plain(self) -> Self {
        if self.tensors.dtype() != DType::BFloat16 {
            return self;
        }
        let floats = self.tensors.cells::<u16>().iter().map(|&bits| u32::from(bits) << 16).collect();
        Self { tensors: Tensors::vector(DType::Float32, Buffer::from_vec::<u32>(floats)), ..self }
    }
}

/// Stacks tensors or numbers.
pub struct Stack {
    pub column: ColumnType,
    collate: Collate,
    fill: Tensors,
}

impl Stack {
    pub fn new(column: ColumnType, fill: Option<&Constant>, side: Side) -> Result<Self> {
        // One value for all columns need not suit those that are never padded.
        let fill = fill
            .or(column.fill.as_ref())
            .cloned()
            .filter(|_| column.tensor.fixed_shape().is_none())
            .unwrap_or(Constant::Int(0));
        let fill = Chain::scalar(&fill, column.tensor.dtype()).map_err(|error| error.context("pad_value"))?.run(&[])?;
        let collate = Collate { tensor: column.tensor.clone(), padded: (0..column.tensor.rank()).collect(), side };
        Ok(Self { column, collate, fill })
    }

    pub fn batch<'a>(&self, parts: impl Iterator<Item = (&'a Tensors, Range<usize>)>) -> Result<Dense> {
        let pieces: Vec<_> = parts.map(|(tensors, rows)| Piece { tensors, fill: &self.fill, rows }).collect();
        if pieces.iter().any(|piece| {
            piece.tensors.rows().has_nulls() && !piece.rows.clone().all(|row| piece.tensors.rows().is_valid(row))
        }) {
            bail!(
                "a row is null, and an array has no place for that; filter with WHERE … IS NOT NULL, or use coalesce"
            );
        }
        let tensors = self.collate.run(&[pieces])?;
        Ok(Dense { shape: tensors.row_view(0).shape().to_vec(), tensors })
    }

    pub fn each_row(&self, array: &ArrayRef) -> Result<Vec<Option<Dense>>> {
        let tensors = Tensors::read(array, &self.column)?;
        let one = |row| {
            let mut dense = self.batch(std::iter::once((&tensors, row..row + 1)))?;
            dense.shape.remove(0);
            Ok(dense)
        };
        (0..array.len()).map(|row| array.is_valid(row).then(|| one(row)).transpose()).collect()
    }
}

/// The rows of `parts` as one array, if they are tensors or numbers of one shape and none is null.
pub fn unpadded(field: &Field, parts: &[ArrayRef]) -> Result<Option<Dense>> {
    let alike = parts.iter().all(|part| part.null_count() == 0 && part.data_type() == field.data_type());
    let Some(column) = ColumnType::stacked(field)?.filter(|_| alike) else { return Ok(None) };
    let mut shapes = Vec::new();
    for part in parts {
        match Stored::outline(part, &column)?.extents {
            Extents::Uniform(shape) => shapes.push(shape),
            Extents::Ragged { .. } => return Ok(None),
        }
    }
    shapes.dedup();
    if shapes.len() > 1 {
        return Ok(None);
    }
    let parts = parts.iter().map(|part| Tensors::read(part, &column)).collect::<Result<Vec<_>>>()?;
    Stack::new(column, None, Side::Right)?.batch(parts.iter().map(|tensors| (tensors, 0..tensors.rows().len))).map(Some)
}
