//! Parses the specs of layout checks: `{cost: float32[], board: [n, n], moves: {to: int32[2]}[3]}`.
//!
//! A spec is the notation of types, nested with braces. The dtype may be left out, and a bare name is a size that
//! must be the same wherever that name appears.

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
    Fields(Vec<(String, Spec)>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Spec {
    pub content: Content,
    /// The intrinsic shape: the last sizes of a tensor, or of the batch shape that a struct's fields share.
    pub dims: Vec<DimSpec>,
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
        Content::Elements(Some(parser.word("a dtype, '[' or '{'")?.parse()?))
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
    Ok(Spec { content, dims })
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
