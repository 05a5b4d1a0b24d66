//! Nested calls that run as one chain, so that the views among them copy nothing.

use std::fmt;
use std::sync::Arc;

use super::args::Source;
use super::{Arg, Bound, Op};
use crate::eval::Step;
use crate::{Result, fault};

/// A call, some of whose arguments are calls. Each is of an operation that [`Bound::is_chain`].
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Fused {
    pub op: &'static Op,
    /// `None` is the next of the inputs, which count from the left through all the calls.
    pub args: Vec<Option<Fused>>,
}

impl Fused {
    pub fn bind(&self, inputs: &[Arg]) -> Result<Bound> {
        self.bind_next(&mut inputs.iter().enumerate())
    }

    fn bind_next<'a>(&self, inputs: &mut impl Iterator<Item = (usize, &'a Arg)>) -> Result<Bound> {
        let (mut args, mut sources) = (Vec::new(), Vec::new());
        for inner in &self.args {
            let (arg, source) = match inner {
                None => inputs
                    .next()
                    .map(|(index, arg)| (arg.clone(), Source::Input(index)))
                    .ok_or_else(|| fault!("{self} lacks an input"))?,
                Some(inner) => {
                    let Bound { field, chain, .. } = inner.bind_next(inputs)?;
                    let chain = chain.ok_or_else(|| fault!("{inner} cannot be fused"))?;
                    // Storing the inner result would have checked its sizes.
                    let checked =
                        chain.as_ref().clone().then(Step::Conform(chain.tensor.clone()), chain.tensor.clone());
                    (
                        Arg { field: Arc::new(field), constant: None },
                        Source::Chain(Box::new(checked.made_by(inner.op.name))),
                    )
                }
            };
            args.push(arg);
            sources.push(source);
        }
        Some(self.op.bind_from(&args, &sources)?)
            .filter(Bound::is_chain)
            .ok_or_else(|| fault!("{self} cannot be fused"))
    }
}

/// The calls in the order in which they run.
impl fmt::Display for Fused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.args.iter().flatten().try_for_each(|inner| write!(f, "{inner}+"))?;
        f.write_str(self.op.name)
    }
}
