//! Prints and parses `float32[time=6, pos=?, level=(500, 850), features={u, v, t2m}]`.
//!
//! A name or label that is not a plain word stands in double quotes, in which a quote is doubled.

use std::fmt::{self, Write};
use std::str::FromStr;

use super::{Dim, Labels, MAX_RANK, TensorType};
use crate::{Error, Result, bail, fault};

/// Lists of labels longer than this are shortened in messages.
const SHOWN_LABELS: usize = 8;

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '.' | '-')
}

fn write_word(f: &mut fmt::Formatter<'_>, word: &str) -> fmt::Result {
    if !word.is_empty() && word.chars().all(is_word_char) {
        f.write_str(word)
    } else {
        write!(f, "\"{}\"", word.replace('"', "\"\""))
    }
}

fn write_labels(f: &mut fmt::Formatter<'_>, labels: &[String]) -> fmt::Result {
    let shown = if f.alternate() || labels.len() <= SHOWN_LABELS { labels.len() } else { 3 };
    f.write_char('{')?;
    for (position, label) in labels[..shown].iter().enumerate() {
        if position > 0 {
            f.write_str(", ")?;
        }
        write_word(f, label)?;
    }
    if shown < labels.len() {
        write!(f, ", … {} more", labels.len() - shown)?;
    }
    f.write_char('}')
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[", self.dtype())?;
        for (axis, dim) in self.dims().iter().enumerate() {
            if axis > 0 {
                f.write_str(", ")?;
            }
            if let Some(name) = &dim.name {
                write_word(f, name)?;
                f.write_char('=')?;
            }
            match (&dim.labels, dim.size) {
                _ if let Some(coords) = &dim.coords => fmt::Display::fmt(coords, f)?,
                (Some(labels), _) => write_labels(f, labels)?,
                (None, Some(size)) => write!(f, "{size}")?,
                (None, None) => f.write_char('?')?,
            }
        }
        f.write_char(']')
    }
}

impl FromStr for TensorType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (tensor, rest) = parse_prefix(text, false)?;
        if !rest.trim().is_empty() {
            return Err(Parser { rest }.expected("the end of the type"));
        }
        Ok(tensor)
    }
}

/// The type at the start of `text`, and what follows it.
pub(super) fn parse_prefix(text: &str, is_sparse: bool) -> Result<(TensorType, &str)> {
    let mut parser = Parser { rest: text };
    let dtype = parser.word("a dtype")?.parse()?;
    parser.expect('[')?;
    let mut dims = Vec::new();
    parser.separated(']', |parser| {
        if dims.len() == MAX_RANK {
            bail!("the type passes the limit of {MAX_RANK} dimensions");
        }
        dims.push(parser.dim()?);
        Ok(())
    })?;
    Ok((TensorType::held(dtype, dims, is_sparse)?, parser.rest))
}

pub(super) struct Parser<'a> {
    pub rest: &'a str,
}

impl Parser<'_> {
    pub fn expected(&self, what: &str) -> Error {
        match self.rest.trim_start().chars().take(20).collect::<String>() {
            found if found.is_empty() => fault!("expected {what}, but the text ends"),
            found => fault!("expected {what} at '{found}'"),
        }
    }

    pub fn eat(&mut self, symbol: char) -> bool {
        self.rest.trim_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, symbol: char) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("'{symbol}'"))) }
    }

    pub fn separated(&mut self, close: char, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        if self.eat(close) {
            return Ok(());
        }
        loop {
            item(self)?;
            if !self.eat(',') {
                return self.expect(close);
            }
            if self.eat(close) {
                return Ok(());
            }
        }
    }

    pub fn word(&mut self, what: &str) -> Result<String> {
        if self.eat('"') {
            return self.quoted();
        }
        let text = self.rest.trim_start();
        let (word, rest) = text.split_at(text.find(|c| !is_word_char(c)).unwrap_or(text.len()));
        if word.is_empty() {
            return Err(self.expected(what));
        }
        self.rest = rest;
        Ok(word.to_owned())
    }

    fn quoted(&mut self) -> Result<String> {
        let mut word = String::new();
        loop {
            let (part, rest) = self.rest.split_once('"').ok_or_else(|| fault!("a quote is not closed"))?;
            word.push_str(part);
            self.rest = rest.strip_prefix('"').unwrap_or(rest);
            if self.rest.len() == rest.len() {
                return Ok(word);
            }
            word.push('"');
        }
    }

    pub fn dim(&mut self) -> Result<Dim> {
        let start = self.rest;
        let name = self.word("a name").ok().filter(|_| self.eat('='));
        if name.is_none() {
            self.rest = start;
        }
        if self.eat('?') {
            return Ok(Dim { name, ..Dim::default() });
        }
        if self.eat('{') {
            let mut labels = Vec::new();
            self.separated('}', |parser| parser.word("a label").map(|label| labels.push(label)))?;
            return Ok(Dim { name, size: Some(labels.len()), labels: Some(Labels::new(labels)?), coords: None });
        }
        if self.eat('(') {
            let coords = self.coords()?;
            return Ok(Dim { name, size: Some(coords.len()), labels: None, coords: Some(coords) });
        }
        const SIZE: &str = "a size, '?' or labels in braces";
        let before = Parser { rest: self.rest };
        let size = self.word(SIZE)?.parse().map_err(|_| before.expected(SIZE))?;
        Ok(Dim { name, size: Some(size), ..Dim::default() })
    }
}
