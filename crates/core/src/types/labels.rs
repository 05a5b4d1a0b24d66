//! The labels of a dimension.

use std::ops::Deref;
use std::sync::Arc;

use super::MAX_LABELS;
use crate::{Result, bail, first_repeated};

/// Distinct names for the positions of a dimension. It dereferences to `[String]`, and cloning shares them.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Labels(Arc<Vec<String>>);

#[doc(hidden)]
impl Labels {
    pub fn new(labels: Vec<String>) -> Result<Self> {
        if labels.len() > MAX_LABELS {
            bail!("{} labels pass the limit of {MAX_LABELS}", labels.len());
        }
        if let Some(repeated) = first_repeated(&labels) {
            bail!("the label '{repeated}' is repeated");
        }
        Ok(Self(Arc::new(labels)))
    }

    /// Where each of `wanted` stands among these labels, if the two are the same but for their order.
    pub fn positions_of(&self, wanted: &Labels) -> Option<Vec<usize>> {
        if self.len() != wanted.len() {
            return None;
        }
        let positions: std::collections::HashMap<_, _> = self.iter().zip(0..).collect();
        wanted.iter().map(|label| positions.get(label).copied()).collect()
    }
}

impl Deref for Labels {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}
