//! npy, npz and safetensors, in which each column is one array whose first axis is the rows.

use std::io::{self, Seek, Write};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::Field;
use serde_json::{Map, Value, json};
use tensql_core::column::Stored;
use tensql_core::types::{ColumnType, DType, describe};
use tensql_core::{Result, bail, fault};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::staging::{Out, StagedFile, flushed};
use super::{Target, Writer};
use crate::files::Format;
use crate::files::read::{METADATA_VERSION, NPY_MAGIC};

/// Elements start at a multiple of this, so that they can be read in place.
const ALIGNMENT: usize = 64;

pub(super) struct Column {
    name: String,
    tensors: ColumnType,
    shape: Vec<usize>,
}

impl Column {
    fn new(field: &Field, format: Format) -> Result<Self> {
        let (name, kind, format) = (field.name().clone(), describe(field), format.title());
        let Some(tensors) = ColumnType::stacked(field)? else {
            bail!("{format} cannot hold column '{name}', which is {kind}: it holds only numbers and tensors");
        };
        let Some(shape) = tensors.tensor.fixed_shape() else {
            bail!("{format} cannot hold column '{name}', which is {kind}: give its rows one shape with tensor_pad");
        };
        Ok(Self { name, tensors, shape })
    }

    fn dtype(&self) -> DType {
        self.tensors.tensor.dtype()
    }

    fn append(&self, array: &ArrayRef, out: &mut Out, first_row: usize) -> Result<()> {
        if let Some(row) = (0..array.len()).find(|&row| array.is_null(row)) {
            bail!(
                "column '{}', row {}: an array has no place for a null; filter with WHERE … IS NOT NULL, or use coalesce",
                self.name,
                first_row + row
            );
        }
        let values = Stored::read(array, &self.tensors)?.values;
        if let Some(flags) = values.as_boolean_opt() {
            return Ok(out.write_all(&Vec::from_iter(flags.values().iter().map(u8::from)))?);
        }
        let (values, width) = (values.to_data(), self.dtype().width());
        Ok(out.write_all(&values.buffers()[0][values.offset() * width..][..values.len() * width])?)
    }

    /// Its length does not depend on `rows`.
    fn npy_header(&self, rows: usize) -> Vec<u8> {
        let letter = &self.dtype().name()[..1];
        let order = if self.dtype().width() == 1 { '|' } else { '<' };
        let sizes: String = self.shape.iter().map(|size| format!(" {size},")).collect();
        let dict = |rows| {
            format!(
                "{{'descr': '{order}{letter}{}', 'fortran_order': False, 'shape': ({rows},{sizes}), }}",
                self.dtype().width()
            )
        };
        let start = NPY_MAGIC.len() + 4;
        let length = (start + dict(usize::MAX).len() + 1).next_multiple_of(ALIGNMENT) - start;
        [NPY_MAGIC, &[1, 0], &(length as u16).to_le_bytes(), format!("{:1$}\n", dict(rows), length - 1).as_bytes()]
            .concat()
    }
}

/// The columns in their order, each with its names, labels and fill as Arrow's extension type has them.
fn metadata(columns: &[Column]) -> String {
    let declared = |column: &Column| {
        let field = column.tensors.canonical_field("");
        (
            column.name.clone(),
            field.extension_type_metadata().and_then(|json| serde_json::from_str(json).ok()).unwrap_or(json!({})),
        )
    };
    json!({ "version": METADATA_VERSION, "columns": columns.iter().map(declared).collect::<Map<_, _>>() }).to_string()
}

pub(super) fn check(target: &Target) -> Result<Vec<Column>> {
    let columns =
        target.schema.fields().iter().map(|field| Column::new(field, target.format)).collect::<Result<Vec<_>>>()?;
    let is_hidden = |name: &&str| name.strip_suffix(".npy").is_some_and(|stem| target.schema.index_of(stem).is_ok());
    match target.format {
        // NumPy takes `a.npy` for the file of the array `a`.
        Format::Npz if let Some(name) = columns.iter().map(|column| column.name.as_str()).find(is_hidden) => {
            bail!("npz cannot hold column '{name}' beside one of that name without .npy; rename it with AS")
        }
        Format::Npy if columns.len() > 1 => {
            bail!("npy holds one column, and so cannot hold column '{}' too; write npz or safetensors", columns[1].name)
        }
        Format::Npz if metadata(&columns).len() > usize::from(u16::MAX) => {
            let largest = columns.iter().max_by_key(|column| metadata(std::slice::from_ref(column)).len());
            let name = largest.map_or("", |column| &column.name);
            bail!("npz holds 64 kB of names and labels, and so cannot hold column '{name}'; write safetensors")
        }
        Format::Safetensors if columns.iter().any(|column| column.name == "__metadata__") => {
            bail!("safetensors cannot hold column '__metadata__' under that name; rename it with AS")
        }
        _ => Ok(columns),
    }
}

pub(super) struct Arrays {
    format: Format,
    columns: Vec<Column>,
    /// Each column's elements, until the rows are all there. An npy file needs none.
    spools: Vec<Out>,
    out: Out,
    staged: StagedFile,
    rows: usize,
}

impl Arrays {
    pub fn new(target: &Target) -> Result<Self> {
        let (columns, (staged, mut out)) = (check(target)?, StagedFile::new(&target.path)?);
        let mut spools = Vec::new();
        match target.format {
            Format::Npy => out.write_all(&columns[0].npy_header(0))?,
            _ => spools = columns.iter().map(|_| staged.scratch()).collect::<Result<_>>()?,
        }
        Ok(Self { format: target.format, columns, spools, out, staged, rows: 0 })
    }
}

fn copy(spool: Out, to: &mut impl Write) -> Result<()> {
    let mut file = flushed(spool)?;
    file.rewind()?;
    Ok(io::copy(&mut io::BufReader::with_capacity(1 << 20, file), to).map(drop)?)
}

fn write_npz(columns: &[Column], spools: Vec<Out>, rows: usize, out: Out) -> Result<Out> {
    let failed = |error: zip::result::ZipError| fault!("{error}");
    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Stored)
        .large_file(true)
        .with_alignment(ALIGNMENT as u16);
    let mut archive = ZipWriter::new(out);
    archive.set_comment(metadata(columns)).map_err(failed)?;
    for (column, spool) in columns.iter().zip(spools) {
        archive.start_file(format!("{}.npy", column.name), options).map_err(failed)?;
        archive.write_all(&column.npy_header(rows))?;
        copy(spool, &mut archive)?;
    }
    archive.finish().map_err(failed)
}

fn write_safetensors(columns: &[Column], spools: Vec<Out>, rows: usize, mut out: Out) -> Result<Out> {
    let mut header = Map::from_iter([("__metadata__".to_owned(), json!({ "tensql": metadata(columns) }))]);
    // The format allows no gaps, so only this order keeps every array aligned.
    let mut by_width: Vec<_> = columns.iter().zip(spools).collect();
    by_width.sort_by_key(|(column, _)| std::cmp::Reverse(column.dtype().width()));
    let mut end = 0;
    for (column, _) in &by_width {
        let (shape, dtype, start) = ([&[rows], &column.shape[..]].concat(), column.dtype(), end);
        end += shape.iter().product::<usize>() * dtype.width();
        let name = if dtype == DType::Bool {
            "bool".to_owned()
        } else if dtype == DType::BFloat16 {
            "bf16".to_owned()
        } else {
            format!("{}{}", &dtype.name()[..1], 8 * dtype.width())
        };
        header.insert(
            column.name.clone(),
            json!({ "dtype": name.to_uppercase(), "shape": shape, "data_offsets": [start, end] }),
        );
    }
    let mut header = Value::Object(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    out.write_all(&[&(header.len() as u64).to_le_bytes(), &header[..]].concat())?;
    by_width.into_iter().try_for_each(|(_, spool)| copy(spool, &mut out))?;
    Ok(out)
}

impl Writer for Arrays {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        for (index, (column, array)) in self.columns.iter().zip(batch.columns()).enumerate() {
            column.append(array, self.spools.get_mut(index).unwrap_or(&mut self.out), self.rows)?;
        }
        self.rows += batch.num_rows();
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let Self { format, columns, spools, mut out, staged, rows } = *self;
        staged.commit(match format {
            Format::Npz => write_npz(&columns, spools, rows, out)?,
            Format::Safetensors => write_safetensors(&columns, spools, rows, out)?,
            _ => {
                out.rewind()?;
                out.write_all(&columns[0].npy_header(rows))?;
                out
            }
        })
    }
}
