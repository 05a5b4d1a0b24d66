//! Prints and parses coordinates: `(500, 850)`, `(0h, 6h)`, `(float32: 721 from 90.0 to -90.0)`.
//!
//! The last form is an even run, so the exact form of a regular grid is short and needs no table beside it. Files hold
//! this text, so how a run is filled in can never change.

use std::fmt;
use std::str::FromStr;

use super::notation::Parser;
use super::{Constant, Coords, DType, MAX_LABELS, Point, Scale};
use crate::{Error, Result, bail, fault};

/// More than these are shown by their number, first and last.
const SHOWN: usize = 4;

fn constant(text: &str) -> Constant {
    Constant::parse_number(text).unwrap_or_else(|| text.into())
}

/// `count` values from the first to the last, as NumPy's `linspace` gives them from the two as they are written.
fn even_run(scale: Option<Scale>, count: usize, ends: [&str; 2]) -> Result<Coords> {
    let ends = ends.map(constant);
    let scale = Coords::of_constants(scale, &ends)?.scale();
    let ([first, _], [last, _]) = (scale.span(&ends[0])?, scale.span(&ends[1])?);
    if !(2..=MAX_LABELS).contains(&count) {
        bail!("a run has from 2 to {MAX_LABELS} coordinates, not {count}");
    }
    let steps = count - 1;
    match (first, last) {
        (Point::Int(first), Point::Int(last)) if !scale.is_float() => {
            if (last - first) % steps as i128 != 0 {
                bail!("{count} whole values are not evenly spaced from {} to {}", ends[0], ends[1]);
            }
            Coords::new(scale, (0..count).map(|at| Point::Int(first + (last - first) / steps as i128 * at as i128)))
        }
        _ => {
            let step = (last.float() - first.float()) / steps as f64;
            let point = |at| if at == steps { last } else { Point::Float(at as f64 * step + first.float()) };
            Coords::new(scale, (0..count).map(point))
        }
    }
}

impl Coords {
    fn listed(&self) -> String {
        Vec::from_iter((0..self.len()).map(|position| self.text(position))).join(", ")
    }

    fn exact(&self) -> String {
        let kind = match self.scale() {
            Scale::Number(DType::Int64 | DType::Float64) | Scale::Time | Scale::Duration if !self.is_empty() => "",
            Scale::Number(dtype) => dtype.name(),
            Scale::Time => "timestamp",
            Scale::Duration => "duration",
        };
        let colon = if kind.is_empty() { "" } else { ": " };
        if self.len() > SHOWN {
            let (first, last) = (self.text(0), self.text(self.len() - 1));
            if even_run(Some(self.scale()), self.len(), [&first, &last]).is_ok_and(|run| run == *self) {
                return format!("({kind}{colon}{} from {first} to {last})", self.len());
            }
        }
        format!("({kind}{colon}{})", self.listed())
    }
}

/// The plain form is for messages. The alternate form, `{:#}`, is exact.
impl fmt::Display for Coords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.len() {
            _ if f.alternate() => f.write_str(self.notation(|| self.exact())),
            ..=SHOWN => write!(f, "({})", self.listed()),
            count => write!(f, "({count}: {} … {})", self.text(0), self.text(count - 1)),
        }
    }
}

impl FromStr for Coords {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parser = Parser { rest: text };
        parser.expect('(')?;
        let coords = parser.coords()?;
        if parser.rest.trim().is_empty() { Ok(coords) } else { Err(parser.expected("the end of the coordinates")) }
    }
}

impl Parser<'_> {
    /// What follows the opening parenthesis.
    pub fn coords(&mut self) -> Result<Coords> {
        let (inside, rest) = self.rest.split_once(')').ok_or_else(|| fault!("a '(' is not closed"))?;
        self.rest = rest;
        let (scale, values) = match inside.trim().split_once(':') {
            Some(("timestamp", values)) => (Some(Scale::Time), values),
            Some(("duration", values)) => (Some(Scale::Duration), values),
            Some((kind, values)) if kind.starts_with(char::is_alphabetic) => {
                let scale = Scale::of(&kind.parse::<DType>()?.to_arrow());
                (Some(scale.ok_or_else(|| fault!("coordinates cannot be {kind}"))?), values)
            }
            _ => (None, inside),
        };
        if values.contains('…') {
            bail!("the coordinates ({inside}) are shortened; write an even run as (121 from 90.0 to -90.0)");
        }
        if let Some((count, (first, last))) =
            values.split_once(" from ").and_then(|(count, ends)| Some((count, ends.split_once(" to ")?)))
        {
            let count = count.trim().parse().map_err(|_| fault!("expected a number of coordinates at '{count}'"))?;
            return even_run(scale, count, [first.trim(), last.trim()]);
        }
        Coords::of_constants(scale, &Vec::from_iter(values.trim().split_terminator(',').map(str::trim).map(constant)))
    }
}
