//! Moves columns between the canonical form, in which they enter and leave a query, and the tagged one.

use std::collections::HashMap;

use arrow::datatypes::{Field, FieldRef};

use super::Chain;
use crate::Result;
use crate::column::Rewrite;
use crate::kernels::Rounding;
use crate::types::{ColumnType, Compact, TensorType};

/// A field's metadata without what declares a type.
fn other_metadata(field: &Field) -> HashMap<String, String> {
    let others = field.metadata().iter().filter(|(key, _)| !key.starts_with("ARROW:extension:") && *key != "tensql");
    others.map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// Tags every canonical tensor in a column, without copying.
pub fn import(field: &FieldRef) -> Result<Rewrite> {
    Rewrite::plan(field, &mut |field, _| {
        if ColumnType::is_tagged(field.data_type()) {
            return Ok(Some(Rewrite::unchanged(field)));
        }
        Ok(ColumnType::declared(field)?
            .map(|column| Chain::input(0, column.clone()).into_rewrite(field.name(), column)))
    })
}

/// Gives every tensor in a column its canonical, row-major form, as dense `float32` where it has one that is not `taken`.
pub fn export(field: &FieldRef, taken: Compact) -> Result<Rewrite> {
    Rewrite::plan(field, &mut |field, _| {
        let Some(column) = ColumnType::from_tag(field.data_type())? else { return Ok(None) };
        let result = column.within(taken);
        TensorType::held(result.tensor.dtype(), result.tensor.dims().to_vec(), result.is_sparse)?;
        let mut canonical = result.canonical_field(field.name());
        canonical.metadata_mut().extend(other_metadata(field));
        let storage = canonical.data_type().clone();
        let chain = Chain::input(0, column).cast(result.tensor.dtype(), Rounding::Allowed);
        Ok(Some(Rewrite::new(canonical, move |array| {
            if result.is_sparse {
                return chain.to_array(std::slice::from_ref(array), &result, &storage);
            }
            let stored = chain.store(std::slice::from_ref(array), &result.order)?;
            stored.check_elements()?;
            stored.to_array(&result, &storage)
        })))
    })
}

/// Converts a field that is a tensor, or lists that stand for one, to the tagged `target`, or says why it cannot.
pub fn convert(field: &FieldRef, target: &ColumnType) -> Result<Rewrite> {
    if *field.data_type() == target.tagged() {
        return Ok(Rewrite::unchanged(field));
    }
    let source = ColumnType::inferred(field)?
        .ok_or_else(|| crate::fault!("cannot mix {} with {}", target.tensor, field.data_type()))?;
    Ok(Chain::input(0, source).convert(&target.tensor)?.into_rewrite(field.name(), target.clone()))
}
