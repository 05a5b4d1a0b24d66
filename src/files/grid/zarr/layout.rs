//! How an array's chunks are named and encoded, from its document of either version.

use arrow::array::{ArrayRef, StringArray};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tensql_core::types::{DType, MAX_RANK, Point};
use tensql_core::{Error, Result, bail, fault};

use crate::files::grid::attributes::{cell, point};
use crate::files::grid::codecs::Codec;
use crate::files::grid::{NOT_A_TIME, held, numbers};
use crate::files::read::elements::{Element, Kind};
use crate::files::read::numpy_dtype;

/// Many chunks in one file, with an index of where each lies.
pub struct Shards {
    /// The chunks of a shard along each axis.
    pub counts: Vec<usize>,
    pub is_index_first: bool,
    pub has_checksum: bool,
}

pub struct Layout {
    pub shape: Vec<usize>,
    pub chunk: Vec<usize>,
    /// `None` for text of any length.
    pub element: Option<Element>,
    /// For NumPy's times: whether they are dates, and their unit.
    pub times: Option<(bool, String)>,
    /// The axes of a chunk as they are stored.
    pub order: Vec<usize>,
    /// Whether a chunk holds the differences between its integers.
    pub has_differences: bool,
    /// In the order in which they were applied.
    pub codecs: Vec<Codec>,
    /// Why no chunk can be decoded, which matters only to a query that needs one.
    pub unknown: Option<Error>,
    pub shards: Option<Shards>,
    /// What comes before a file's index, and between its numbers.
    key: (Option<&'static str>, String),
}

fn entry<T: DeserializeOwned>(object: &Value, key: &str) -> Result<T> {
    T::deserialize(&object[key]).map_err(|error| fault!("'{key}' in its metadata: {error}"))
}

/// The name and the settings of a codec or the like.
fn named(part: &Value) -> (&str, &Value) {
    match part["id"].as_str() {
        Some(id) => (id, part),
        None => (
            part.as_str().or(part["name"].as_str()).unwrap_or_default().trim_start_matches("numcodecs."),
            &part["configuration"],
        ),
    }
}

impl Layout {
    pub fn new(document: &Value) -> Result<Self> {
        let shape: Vec<usize> = entry(document, "shape")?;
        if shape.len() > MAX_RANK {
            bail!("{} dimensions pass the limit of {MAX_RANK}", shape.len());
        }
        let (chunk, element, times, codecs, unknown, shards) = Default::default();
        let (order, key) = ((0..shape.len()).collect(), (None, ".".to_owned()));
        let mut layout =
            Self { shape, chunk, element, times, order, has_differences: false, codecs, unknown, shards, key };
        match entry(document, "zarr_format")? {
            2 => layout.of_version_2(document),
            3 => layout.of_version_3(document),
            other => bail!("it has version {other} of Zarr, and 2 and 3 are read"),
        }?;
        Ok(layout)
    }

    fn set_numpy_dtype(&mut self, dtype: &str) -> Result<()> {
        let (code, unit) = dtype.trim_end_matches(']').split_once('[').unwrap_or((dtype, ""));
        let is_time = code.ends_with("M8") || code.ends_with("m8");
        self.times = is_time.then(|| (code.contains('M'), unit.to_owned()));
        self.element = Some(numpy_dtype(&if is_time { code.replace(['M', 'm'], "i") } else { dtype.to_owned() })?);
        Ok(())
    }

    fn of_version_2(&mut self, document: &Value) -> Result<()> {
        self.chunk = entry(document, "chunks")?;
        let filters = document["filters"].as_array().map_or(&[][..], Vec::as_slice);
        match document["dtype"].as_str() {
            Some("|O") if filters.first().is_some_and(|first| named(first).0 == "vlen-utf8") => {}
            Some(dtype) => self.set_numpy_dtype(dtype)?,
            None => bail!("it has a structured dtype; only booleans, integers, floats, times and text can be read"),
        }
        if document["order"] == "F" {
            self.order.reverse();
        }
        self.key.1 = document["dimension_separator"].as_str().unwrap_or(".").to_owned();
        filters
            .iter()
            .chain([&document["compressor"]])
            .filter(|codec| !codec.is_null())
            .try_for_each(|codec| self.add(codec))
    }

    fn of_version_3(&mut self, document: &Value) -> Result<()> {
        let (kind, settings) = named(&document["data_type"]);
        let length = || entry::<usize>(settings, "length_bytes");
        let plain = |kind| Some(Element { kind, is_big_endian: false });
        match kind {
            "string" | "variable_length_utf8" => {}
            "fixed_length_utf32" => self.element = plain(Kind::Unicode(length()? / 4)),
            "null_terminated_bytes" => self.element = plain(Kind::Ascii(length()?)),
            "numpy.datetime64" | "numpy.timedelta64" => {
                let times = Some(entry::<u64>(settings, "scale_factor")?).filter(|&times| times != 1);
                let unit =
                    times.map_or_else(String::new, |times| times.to_string()) + &entry::<String>(settings, "unit")?;
                self.set_numpy_dtype(&format!("<{}8[{unit}]", if kind == "numpy.datetime64" { 'M' } else { 'm' }))?;
            }
            other => {
                let unknown = |_| {
                    fault!("its data type is '{other}'; only booleans, integers, floats, times and text can be read")
                };
                self.element = plain(Kind::in_grid(other.parse().map_err(unknown)?));
            }
        }
        self.chunk = match named(&document["chunk_grid"]) {
            ("regular", grid) => entry(grid, "chunk_shape")?,
            (other, _) => bail!("its chunk grid is '{other}', and only a regular one is read"),
        };
        self.key = match named(&document["chunk_key_encoding"]) {
            ("default", keys) => (Some("c"), keys["separator"].as_str().unwrap_or("/").to_owned()),
            ("v2", keys) => (None, keys["separator"].as_str().unwrap_or(".").to_owned()),
            (other, _) => bail!("its chunks are named by '{other}', which is not read"),
        };
        if let Some(first) = document["storage_transformers"].get(0) {
            bail!("its storage transformer '{}' is not read", named(first).0);
        }
        let mut codecs: Vec<Value> = entry(document, "codecs")?;
        if let [only] = &codecs[..]
            && let ("sharding_indexed", settings) = named(only)
        {
            codecs = self.shard(settings)?;
        }
        codecs.iter().try_for_each(|codec| self.add(codec))
    }

    /// Gives the codecs inside the shards.
    fn shard(&mut self, settings: &Value) -> Result<Vec<Value>> {
        let (inner, index): (Vec<usize>, Vec<Value>) =
            (entry(settings, "chunk_shape")?, entry(settings, "index_codecs")?);
        let count = |(outer, inner): (&usize, &usize)| {
            outer.checked_div(*inner).filter(|count| *count > 0 && count * inner == *outer)
        };
        let counts: Option<Vec<_>> = self.chunk.iter().zip(&inner).map(count).collect();
        let is_small =
            |counts: &Vec<usize>| counts.iter().fold(1, |all: usize, count| all.saturating_mul(*count)) <= 1 << 24;
        let Some(counts) = counts.filter(|counts| counts.len() == self.shape.len() && is_small(counts)) else {
            bail!("shards of {:?} cannot hold chunks of {inner:?}", self.chunk);
        };
        let has_checksum = match &index.iter().map(named).collect::<Vec<_>>()[..] {
            [("bytes", bytes)] if bytes["endian"] != "big" => false,
            [("bytes", bytes), ("crc32c", _)] if bytes["endian"] != "big" => true,
            _ => bail!("the index of its shards has the codecs {}, which are not read", json!(index)),
        };
        (self.chunk, self.shards) =
            (inner, Some(Shards { counts, is_index_first: settings["index_location"] == "start", has_checksum }));
        entry(settings, "codecs")
    }

    fn add(&mut self, codec: &Value) -> Result<()> {
        let (name, settings) = named(codec);
        let keeps_dtype = settings["astype"].is_null() || settings["astype"] == settings["dtype"];
        let are_plain_integers =
            self.dtype().is_some_and(|dtype| !dtype.is_float()) && self.codecs.is_empty() && !self.has_differences;
        match name {
            "bytes" | "endian" => {
                self.element.iter_mut().for_each(|element| element.is_big_endian = settings["endian"] == "big")
            }
            "vlen-utf8" if self.element.is_none() => {}
            // These lose digits as they encode, and leave nothing to undo.
            "bitround" | "quantize" if keeps_dtype => {}
            "delta" if keeps_dtype && are_plain_integers && self.is_stored_as(&settings["dtype"]) => {
                self.has_differences = true
            }
            "transpose" if !self.has_differences => {
                let order: Vec<usize> = entry(settings, "order")?;
                if order.len() != self.order.len() || !self.order.iter().all(|axis| order.contains(axis)) {
                    bail!("{order:?} is no order of its {} dimensions", self.order.len());
                }
                self.order = order.iter().map(|&axis| self.order[axis]).collect();
            }
            _ => match Codec::named(name, settings, self.element.map_or(1, Element::width)) {
                Some(codec) => self.codecs.push(codec),
                None => _ = self.unknown.get_or_insert_with(|| fault!("its codec '{name}' is not read")),
            },
        }
        Ok(())
    }

    /// Whether a filter's dtype is that of the elements, in little-endian order.
    fn is_stored_as(&self, dtype: &Value) -> bool {
        let named =
            dtype.as_str().and_then(|dtype| numpy_dtype(dtype).ok().and_then(Element::dtype).or(dtype.parse().ok()));
        named == self.dtype() && self.element.is_some_and(|element| !element.is_big_endian)
    }

    /// `None` for text.
    pub fn dtype(&self) -> Option<DType> {
        self.element?.dtype()
    }

    /// The file of a chunk, or of a shard.
    pub fn key(&self, index: &[usize]) -> String {
        let parts: Vec<_> =
            self.key.0.map(str::to_owned).into_iter().chain(index.iter().map(usize::to_string)).collect();
        if parts.is_empty() { "0".to_owned() } else { parts.join(&self.key.1) }
    }

    /// A document's `fill_value` as a number. Version 2 may have none.
    pub fn fill_number(&self, fill: &Value) -> Option<Point> {
        let Some(text) = fill.as_str().filter(|text| !text.starts_with('\0')) else { return point(fill) };
        let Some(bits) = text.strip_prefix("0x").and_then(|bits| u64::from_str_radix(bits, 16).ok()) else {
            return if text == "NaT" {
                Some(Point::Int(NOT_A_TIME.into()))
            } else {
                text.parse().ok().map(Point::Float)
            };
        };
        Some(Point::Float(match self.element?.kind {
            Kind::Number(DType::Float16) => half::f16::from_bits(bits as u16).into(),
            Kind::BFloat16 => half::bf16::from_bits(bits as u16).into(),
            Kind::Number(DType::Float32) => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        }))
    }

    /// The one element of which a chunk that has no file is made.
    pub fn fill(&self, fill: &Value) -> Result<ArrayRef> {
        let Some(dtype) = self.dtype() else {
            let text = match self.element.map(|element| element.kind) {
                Some(Kind::Ascii(_)) => {
                    fill.as_str().and_then(|text| String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok())
                }
                _ => fill.as_str().map(str::to_owned),
            };
            return Ok(std::sync::Arc::new(StringArray::from(vec![text.unwrap_or_default().trim_end_matches('\0')])));
        };
        let none = Point::Int(if self.times.is_some() { NOT_A_TIME.into() } else { 0 });
        let bytes =
            if fill.is_null() { Some(none) } else { self.fill_number(fill) }.and_then(|fill| cell(held(dtype), fill));
        numbers(dtype, bytes.ok_or_else(|| fault!("its fill_value {fill} is no {dtype}"))?.into())
    }
}
