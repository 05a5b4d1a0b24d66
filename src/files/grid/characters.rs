//! Arrays of characters, which NetCDF has in place of text.

use std::collections::HashSet;

use tensql_core::Result;
use tensql_core::types::{Cut, Region};

use super::{Cells, Chunk, Chunks, Selection, Variable, bytes_of, extent, gather};
use crate::files::read::elements::{Element, Kind};

struct Characters {
    bytes: Cells,
    shape: Vec<usize>,
    /// Of the texts, which lacks the last axis if their characters lie along it.
    chunk: Vec<usize>,
}

impl Chunks for Characters {
    fn read(&self, index: &[usize]) -> Result<Chunk> {
        let (first, sizes) = extent(&self.shape[..index.len()], &self.chunk, index);
        let mut region = Region::whole(self.shape.len());
        (0..index.len()).for_each(|axis| region.0[axis] = Cut::Even { start: first[axis], size: sizes[axis], step: 1 });
        let selection = Selection::new(&self.shape, &self.bytes.chunk, &region, None)?;
        let bytes = bytes_of(&gather(&self.bytes, &[selection], false, false)?[0]).to_vec();
        let element =
            Element { kind: Kind::Ascii(self.shape.get(index.len()).copied().unwrap_or(1)), is_big_endian: false };
        Ok(Chunk::dense(element.decode(bytes.into(), sizes.iter().product())?, &sizes))
    }
}

/// Makes text of the variables that are marked as characters. As in xarray, those along a last dimension that nothing
/// else uses are one text.
pub(super) fn join_characters(variables: Vec<(Variable, bool)>) -> Vec<Variable> {
    let other_uses = |(variable, is_characters): &(Variable, bool)| {
        variable.dims[..variable.dims.len().saturating_sub((*is_characters).into())].to_vec()
    };
    let used: HashSet<_> = variables.iter().flat_map(other_uses).collect();
    let join = |(mut variable, is_characters): (Variable, bool)| {
        if is_characters {
            let shape = variable.shape.clone();
            if variable.dims.pop_if(|last| last.is_some() && !used.contains(last)).is_some() {
                variable.shape.pop();
            }
            variable.attributes.shift_remove("_Encoding");
            variable.cells = variable.cells.and_then(|bytes| {
                let chunk = bytes.chunk[..variable.shape.len()].to_vec();
                Cells::new(None, &variable.shape, chunk.clone(), Characters { bytes, shape, chunk })
            });
        }
        variable
    };
    variables.into_iter().map(join).collect()
}
