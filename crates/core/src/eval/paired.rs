//! An aggregate whose elements do not all count, or not alike, as two that run side by side: of the terms, and of what
//! counts.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray};

use super::weighted::ratio;
use super::{Aggregate, Folding, Grouping, Lazy};
use crate::column::Tensors;
use crate::types::ColumnType;
use crate::{Result, bail};

/// How the two results become one.
pub enum Pairing {
    /// A sum over a sum.
    Ratio,
    /// An extreme, and whether any element counted. Where none did it is NaN.
    OrNan,
    /// The same, but that is an error with this message.
    OrError(String),
}

/// It has no rows yet. Its state is large binary.
pub struct Paired {
    pub parts: [Arc<Folding>; 2],
    pub pairing: Pairing,
    pub output: ColumnType,
}

impl Paired {
    pub fn start(self: &Arc<Self>) -> Box<dyn Aggregate> {
        Box::new(Both { paired: self.clone(), parts: self.parts.each_ref().map(Folding::start) })
    }
}

struct Both {
    paired: Arc<Paired>,
    parts: [Box<dyn Aggregate>; 2],
}

impl Aggregate for Both {
    fn update(&mut self, inputs: &[ArrayRef], keys: Option<&ArrayRef>, grouping: Grouping) -> Result<()> {
        self.parts.iter_mut().try_for_each(|part| part.update(inputs, keys, grouping))
    }

    // A state is the length of the first part's, as `u64`, and then both. The two have the same null rows.
    fn state(&mut self, count: usize) -> Result<ArrayRef> {
        let (first, second) = (self.parts[0].state(count)?, self.parts[1].state(count)?);
        let both = first.as_binary::<i64>().iter().zip(second.as_binary::<i64>());
        let join = |(first, second): (&[u8], &[u8])| [&(first.len() as u64).to_le_bytes(), first, second].concat();
        Ok(Arc::new(both.map(|(first, second)| first.zip(second).map(join)).collect::<LargeBinaryArray>()))
    }

    fn merge(&mut self, states: &ArrayRef, grouping: Grouping) -> Result<()> {
        for (number, part) in self.parts.iter_mut().enumerate() {
            let own = states.as_binary::<i64>().iter().map(|state| {
                let (length, both) = state?.split_first_chunk()?;
                Some(<[_; 2]>::from(both.split_at(u64::from_le_bytes(*length) as usize))[number])
            });
            part.merge(&(Arc::new(own.collect::<LargeBinaryArray>()) as ArrayRef), grouping)?;
        }
        Ok(())
    }

    fn finish(&mut self, count: usize) -> Result<ArrayRef> {
        let Paired { parts, pairing, output } = &*self.paired;
        let mut result =
            |number: usize| Tensors::read(&self.parts[number].finish(count)?, &parts[number].output.clone().into());
        let (terms, counts) = (Lazy::from(result(0)?), result(1)?.dense()?);
        let joined = match pairing {
            Pairing::Ratio => ratio(terms, counts.into())?,
            Pairing::OrNan => Lazy::from(counts).choose(terms.clone(), terms.number(f64::NAN))?,
            Pairing::OrError(message) => {
                if counts.rows().blocks().any(|block| counts.dense_bytes(&counts.view(block)).contains(&0)) {
                    bail!("{message}");
                }
                terms
            }
        };
        joined.to(output.tensor.dtype()).with_plain_nan()?.finished()?.into_stored()?.to_array(output, &output.tagged())
    }

    fn forget(&mut self, count: usize) {
        self.parts.iter_mut().for_each(|part| part.forget(count));
    }

    fn size(&self) -> usize {
        self.parts.iter().map(|part| part.size()).sum()
    }
}
