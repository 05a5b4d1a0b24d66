//! Parses einops' patterns, such as `b (h w) ... -> h w b ...`.

use super::MAX_RANK;
use crate::{Result, bail, fault};

/// How `...` appears among the names.
pub const ELLIPSIS: &str = "...";

/// What stands for one dimension, or for several if it is a bare `...`. No names at all is a dimension of size 1.
#[derive(Debug, Clone, PartialEq)]
pub struct Group {
    pub names: Vec<String>,
    pub in_parentheses: bool,
}

impl Group {
    pub fn is_ellipsis(&self) -> bool {
        !self.in_parentheses && self.names == [ELLIPSIS]
    }
}

/// Two sides that have the same names, each once.
#[derive(Debug, Clone, PartialEq)]
pub struct Pattern {
    pub left: Vec<Group>,
    pub right: Vec<Group>,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self> {
        let (left, right) = text.split_once("->").ok_or_else(|| fault!("it needs '->' between its two sides"))?;
        let (left, right) = (side(left)?, side(right)?);
        if left.iter().any(|group| group.in_parentheses && group.names.iter().any(|name| name == ELLIPSIS)) {
            bail!("'...' cannot stand in parentheses on the left");
        }
        for (side, other, place) in [(&left, &right, "left"), (&right, &left, "right")] {
            let count = |side: &[Group], name| {
                side.iter().flat_map(|group| &group.names).filter(|other| *other == name).count()
            };
            for name in side.iter().flat_map(|group| &group.names) {
                match (count(side, name), count(other, name)) {
                    (2.., _) => bail!("'{name}' is repeated on the {place}"),
                    (_, 0) => bail!("'{name}' is only on the {place}"),
                    _ => {}
                }
            }
        }
        Ok(Self { left, right })
    }
}

fn side(text: &str) -> Result<Vec<Group>> {
    let spaced = text.replace('(', " ( ").replace(')', " ) ").replace('…', ELLIPSIS).replace(ELLIPSIS, " ... ");
    let (mut groups, mut open) = (Vec::new(), None::<Vec<String>>);
    for (count, token) in spaced.split_whitespace().enumerate() {
        if count > 4 * MAX_RANK {
            bail!("it passes the limit of {MAX_RANK} dimensions");
        }
        let is_name =
            !token.starts_with(|c: char| c.is_numeric()) && token.chars().all(|c| c.is_alphanumeric() || c == '_');
        match (token, &mut open) {
            ("(", Some(_)) => bail!("parentheses cannot be nested"),
            ("(", None) => open = Some(Vec::new()),
            (")", None) => bail!("a ')' has no '('"),
            (")", Some(_)) => groups.extend(open.take().map(|names| Group { names, in_parentheses: true })),
            ("1", Some(_)) => {}
            ("1", None) => groups.push(Group { names: Vec::new(), in_parentheses: false }),
            _ if !is_name && token != ELLIPSIS => {
                bail!("'{token}' is not a name; a size other than 1 needs a name, and goes in the sizes")
            }
            (_, Some(names)) => names.push(token.to_owned()),
            (_, None) => groups.push(Group { names: vec![token.to_owned()], in_parentheses: false }),
        }
    }
    if open.is_some() {
        bail!("a '(' is not closed");
    }
    Ok(groups)
}
