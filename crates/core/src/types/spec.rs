//! Parses the specs of layout checks: `{cost: float32[], board: [n, n], moves: {to: int32[2]}[3]}`.
//!
//! A spec is the notation of types, nested with braces. The dtype may be left out, and a bare name is a size that
//! must be the same wherever that name appears. After the shape, `finite` and `in 0..10` speak of the values.

use std::fmt;
use std::str::FromStr;

use super::notation::Parser;
use super::{Coords, DType, Labels, MAX_NESTING, MAX_RANK};
use crate::{Error, Result, bail};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct DimSpec {
    /// What the dimension must be called, if it has a name.
    pub name: Option<String>,
    pub size: Option<usize>,
    /// The name under which its size is compared with others.
    pub variable: Option<String>,
    pub labels: Option<Labels>,
    pub coords: Option<Coords>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Content {
    Elements(Option<DType>),
    Text,
    Timestamp,
    Fields(Vec<(String, Spec)>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Spec {
    pub content: Content,
    /// The intrinsic shape: the last sizes of a tensor, or of the batch shape that a struct's fields share.
    pub dims: Vec<DimSpec>,
    pub is_finite: bool,
    /// The upper end is left out.
    pub range: Option<[End; 2]>,
}

/// One end of a range, for floats and for integers, which a float may not hold.
#[derive(Debug, Clone, PartialEq)]
pub struct End {
    pub text: String,
    pub float: f64,
    /// The least integer that is not below it.
    pub integer: i128,
}

impl FromStr for Spec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parser = Parser { rest: text.trim_start_matches('\u{feff}') };
        let spec = spec(&mut parser, 0)?;
        if !parser.rest.trim().is_empty() {
            return Err(parser.expected("the end"));
        }
        Ok(spec)
    }
}

fn spec(parser: &mut Parser, depth: usize) -> Result<Spec> {
    if depth > MAX_NESTING {
        bail!("it is nested more than {MAX_NESTING} deep");
    }
    let content = if parser.eat('{') {
        let (mut fields, mut seen) = (Vec::new(), std::collections::HashSet::new());
        parser.separated('}', |parser| {
            let name = parser.word("a field's name")?;
            if !seen.insert(name.clone()) {
                bail!("the field '{name}' is repeated");
            }
            parser.expect(':')?;
            spec(parser, depth + 1).map(|spec| fields.push((name, spec)))
        })?;
        Content::Fields(fields)
    } else if parser.rest.trim_start().starts_with('[') {
        Content::Elements(None)
    } else {
        // A spec is of values, which are the same in either encoding.
        parser.rest = parser.rest.trim_start().strip_prefix("sparse ").unwrap_or(parser.rest);
        match parser.word("a dtype, '[' or '{'")? {
            word if word.eq_ignore_ascii_case("text") => Content::Text,
            word if word.eq_ignore_ascii_case("timestamp") => Content::Timestamp,
            word if let Some(near) = crate::nearest(&word, ["text", "timestamp"]) => {
                bail!("no dtype '{word}'; did you mean '{near}'?")
            }
            word => Content::Elements(Some(word.parse()?)),
        }
    };
    let mut dims = Vec::new();
    if parser.eat('[') {
        parser.separated(']', |parser| {
            if dims.len() == MAX_RANK {
                bail!("it passes the limit of {MAX_RANK} dimensions");
            }
            dim(parser).map(|dim| dims.push(dim))
        })?;
    }
    let (mut is_finite, mut range) = (false, None);
    let has_values = matches!(content, Content::Elements(_));
    loop {
        let before = parser.rest;
        match parser.word("").map(|word| word.to_ascii_lowercase()).as_deref() {
            Ok("finite") if has_values && !is_finite => is_finite = true,
            Ok("in") if has_values && range.is_none() => range = Some(ends(parser)?),
            _ => {
                parser.rest = before;
                break;
            }
        }
    }
    Ok(Spec { content, dims, is_finite, range })
}

/// `low..high`, where either may be missing.
fn ends(parser: &mut Parser) -> Result<[End; 2]> {
    let end = |text: &str, missing: f64| {
        let digits = text.replace('_', "");
        let float = if text.is_empty() { missing } else { digits.parse().ok().filter(|end: &f64| !end.is_nan())? };
        Some(End { text: text.to_owned(), float, integer: digits.parse().unwrap_or(float.ceil() as i128) })
    };
    let number = |text: &str| {
        let length = text.find(|c: char| !c.is_alphanumeric() && !"+-._".contains(c)).unwrap_or(text.len());
        text[..length].find("..").unwrap_or(length)
    };
    let (low, rest) = parser.rest.trim_start().split_at(number(parser.rest.trim_start()));
    let parsed = rest.trim_start().strip_prefix("..").map(str::trim_start).and_then(|rest| {
        let is_open = rest.get(..6).is_some_and(|word| word.eq_ignore_ascii_case("finite"));
        let (high, rest) = rest.split_at(if is_open { 0 } else { number(rest) });
        let ends = [end(low, f64::NEG_INFINITY)?, end(high, f64::INFINITY)?];
        Some((ends, rest)).filter(|_| !rest.starts_with('=') && !high.starts_with('.'))
    });
    let Some(([low, high], rest)) = parsed else {
        return Err(parser.expected("a range such as 0..10, without its upper end"));
    };
    if low.float >= high.float && low.integer >= high.integer {
        bail!("the range {}..{} is empty, since its upper end is left out", low.text, high.text);
    }
    parser.rest = rest;
    Ok([low, high])
}

fn dim(parser: &mut Parser) -> Result<DimSpec> {
    let start = parser.rest;
    let name = parser.word("a name").ok().filter(|_| parser.eat('='));
    let before_size = if name.is_some() { parser.rest } else { start };
    parser.rest = before_size;
    if before_size.trim_start().starts_with(|c: char| c.is_alphabetic() || matches!(c, '_' | '"')) {
        // These are how other tools write "any size"; as variables they would make every such size equal.
        let variable = Some(parser.word("a name")?).filter(|word| !matches!(word.as_str(), "_" | "None" | "null"));
        return Ok(DimSpec { name, variable, ..DimSpec::default() });
    }
    parser.rest = start;
    let dim = parser.dim()?;
    Ok(DimSpec {
        variable: dim.name.clone().filter(|_| dim.size.is_none()),
        name: dim.name,
        size: dim.size,
        labels: dim.labels,
        coords: dim.coords,
    })
}

impl fmt::Display for DimSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.size, &self.variable) {
            (Some(size), _) => write!(f, "{size}"),
            (None, variable) => f.write_str(variable.as_deref().unwrap_or("?")),
        }
    }
}
