//! Writes NetCDF's classic format with 64-bit data, CDF-5, in which the rows are the records.
//!
//! It is a header and then the elements, so it is written as a stream. `netcdf-writer` would hold the whole file in memory.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use arrow::array::AsArray;
use arrow::buffer::Buffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use serde_json::Value;
use tensql_core::kernels::packed::swap_bytes;
use tensql_core::threads::checkpoint;
use tensql_core::types::{DType, Point};
use tensql_core::{Result, bail};

use super::{Dataset, Written, check_name};
use crate::files::grid::attributes::{Attributes, cell, items, of_float, point};
use crate::files::grid::bytes_of;
use crate::files::write::staging::{buffered, flushed};

/// The attributes that have their variable's type.
const OF_ELEMENTS: [&str; 6] = ["_FillValue", "missing_value", "valid_min", "valid_max", "valid_range", "flag_values"];

const DIMENSIONS: u32 = 10;
const VARIABLES: u32 = 11;
const ATTRIBUTES: u32 = 12;

/// The elements that are turned round at a time.
const STEP_BYTES: usize = 1 << 20;

/// The format's number for a dtype, or for characters.
fn type_code(dtype: Option<DType>) -> u32 {
    use DType::*;
    let order = [Int8, Bool, Int16, Int32, Float32, Float64, UInt8, UInt16, UInt32, Int64, UInt64];
    order.iter().position(|&own| own == dtype.unwrap_or(Bool)).map_or(0, |at| at as u32 + 1)
}

/// A variable in the format's own types: text is characters, booleans are bytes, and `float16` is widened.
struct Variable {
    name: String,
    dims: Vec<(String, usize)>,
    dtype: Option<DType>,
    bytes: Buffer,
    attributes: Attributes,
    has_records: bool,
}

impl Variable {
    fn new(Written { name, dims, shape, mut dtype, values, mut attributes }: Written, along: &str) -> Result<Self> {
        let (has_records, is_coordinate) = (dims.first().is_some_and(|first| first == along), dims == [name.as_str()]);
        let mut dims: Vec<_> = dims.into_iter().zip(shape).collect();
        let bytes = match dtype {
            None => {
                let texts = || values.as_string::<i32>().iter().flatten();
                let (longest, mut bytes) = (texts().map(str::len).max().unwrap_or(0).max(1), Vec::new());
                texts().for_each(|text| bytes.extend(text.bytes().chain(std::iter::repeat(0)).take(longest)));
                dims.push((format!("string{longest}"), longest));
                attributes.insert("_Encoding".to_owned(), "utf-8".into());
                Buffer::from_vec(bytes)
            }
            Some(DType::Float16) => {
                dtype = Some(DType::Float32);
                bytes_of(&cast(&values, &DataType::Float32)?)
            }
            Some(DType::Bool) => {
                dtype = Some(DType::Int8);
                attributes.insert("dtype".to_owned(), "bool".into());
                bytes_of(&values)
            }
            _ => bytes_of(&values),
        };
        if dtype.is_some_and(DType::is_float) && !is_coordinate && !attributes.contains_key("missing_value") {
            attributes.entry("_FillValue").or_insert(of_float(f64::NAN));
        }
        if let Some((dim, _)) = dims.iter().find(|(dim, size)| *size == 0 && dim != along) {
            bail!("NetCDF cannot hold the dimension '{dim}' of size 0");
        }
        Ok(Self { name, dims, dtype, bytes, attributes, has_records })
    }

    fn width(&self) -> usize {
        self.dtype.map_or(1, DType::width)
    }

    /// The bytes of one record, or of all of it.
    fn size(&self) -> usize {
        self.dims.iter().skip(self.has_records.into()).map(|(_, size)| size).product::<usize>() * self.width()
    }
}

#[derive(Default)]
struct Header(Vec<u8>);

impl Header {
    fn code(&mut self, code: u32) {
        self.0.extend(code.to_be_bytes());
    }

    fn count(&mut self, count: usize) {
        self.0.extend((count as u64).to_be_bytes());
    }

    fn list(&mut self, code: u32, count: usize) {
        self.code(if count == 0 { 0 } else { code });
        self.count(count);
    }

    fn elements(&mut self, bytes: &[u8], width: usize) {
        self.count(bytes.len() / width);
        let start = self.0.len();
        self.0.extend(bytes);
        swap_bytes(width, &mut self.0[start..]);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
    }

    /// What is neither text nor numbers is written as its JSON.
    fn attributes(&mut self, attributes: &Attributes, of_elements: Option<DType>) -> Result<()> {
        self.list(ATTRIBUTES, attributes.len());
        for (name, value) in attributes {
            check_name(name.trim_start_matches('_'), "NetCDF attribute", "the program that made it, or write Zarr")?;
            self.elements(name.as_bytes(), 1);
            let points: Option<Vec<_>> = items(value).iter().map(point).collect();
            let own = of_elements.filter(|_| OF_ELEMENTS.contains(&name.as_str()));
            let whole = points.iter().flatten().all(|point| matches!(point, Point::Int(_))).then_some([
                DType::Int32,
                DType::Int64,
                DType::UInt64,
            ]);
            let typed = |dtype: DType| {
                Some((
                    dtype,
                    points.as_ref()?.iter().map(|&point| cell(dtype, point)).collect::<Option<Vec<_>>>()?.concat(),
                ))
            };
            match own.into_iter().chain(whole.into_iter().flatten()).chain([DType::Float64]).find_map(typed) {
                Some((dtype, bytes)) => {
                    self.code(type_code(Some(dtype)));
                    self.elements(&bytes, dtype.width());
                }
                None => {
                    self.code(type_code(None));
                    self.elements(
                        if let Value::String(text) = value { text.clone() } else { value.to_string() }.as_bytes(),
                        1,
                    );
                }
            }
        }
        Ok(())
    }

    /// `variables` are in the order of their elements, of which the first lie at `start`.
    fn bytes(dataset: &Dataset, variables: &[Variable], mut start: usize) -> Result<Vec<u8>> {
        let (mut header, mut dims) = (Self(b"CDF\x05".to_vec()), vec![(&dataset.along, 0)]);
        for (name, size) in variables.iter().flat_map(|variable| &variable.dims[variable.has_records.into()..]) {
            match dims.iter().find(|(known, _)| *known == name) {
                Some((_, known)) if known != size => {
                    bail!("NetCDF needs the name '{name}' for the length of text; rename the dimension")
                }
                Some(_) => {}
                None => dims.push((name, *size)),
            }
        }
        header.count(dataset.rows);
        header.list(DIMENSIONS, dims.len());
        for (name, size) in &dims {
            header.elements(name.as_bytes(), 1);
            header.count(*size);
        }
        header.attributes(&dataset.attributes, None)?;
        header.list(VARIABLES, variables.len());
        for variable in variables {
            header.elements(variable.name.as_bytes(), 1);
            header.count(variable.dims.len());
            variable
                .dims
                .iter()
                .for_each(|(name, _)| header.count(dims.iter().take_while(|(known, _)| *known != name).count()));
            header.attributes(&variable.attributes, variable.dtype)?;
            header.code(type_code(variable.dtype));
            header.count(variable.size().next_multiple_of(4));
            header.count(start);
            start += variable.size().next_multiple_of(4);
        }
        Ok(header.0)
    }
}

pub(super) fn write(mut dataset: Dataset, path: &Path) -> Result<()> {
    let variables = std::mem::take(&mut dataset.variables).into_iter().map(|own| Variable::new(own, &dataset.along));
    let mut variables = variables.collect::<Result<Vec<_>>>()?;
    variables.sort_by_key(|variable| variable.has_records);
    let (mut out, mut turned) = (buffered(File::create_new(path)?), Vec::new());
    out.write_all(&Header::bytes(&dataset, &variables, Header::bytes(&dataset, &variables, 0)?.len())?)?;
    let (fixed, records) = variables.split_at(variables.partition_point(|variable| !variable.has_records));
    let mut put = |variable: &Variable, record: usize| {
        let size = variable.size();
        for part in variable.bytes[record * size..][..size].chunks(STEP_BYTES) {
            part.clone_into(&mut turned);
            swap_bytes(variable.width(), &mut turned);
            out.write_all(&turned)?;
        }
        // The records of a lone variable are not padded.
        let padding = if variable.has_records && records.len() == 1 { 0 } else { size.next_multiple_of(4) - size };
        Result::<_>::Ok(out.write_all(&[0; 3][..padding])?)
    };
    fixed.iter().try_for_each(|variable| put(variable, 0))?;
    for record in 0..dataset.rows {
        checkpoint()?;
        records.iter().try_for_each(|variable| put(variable, record))?;
    }
    flushed(out).map(drop)
}
