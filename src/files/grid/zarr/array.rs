//! A Zarr array as a variable, with xarray's conventions for its dimensions and missing values.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tensql_core::types::Point;
use tensql_core::types::times::{TIME_UNITS, time_unit};
use tensql_core::{Result, bail, fault};

use super::DIMENSIONS;
use super::chunks::{Array, Witness};
use super::layout::Layout;
use crate::files::Place;
use crate::files::grid::attributes::{Attributes, of_float};
use crate::files::grid::{Cells, Variable};

const FILL: &str = "_FillValue";

pub(super) fn variable(
    name: &str,
    folder: Place,
    document: &Value,
    mut attributes: Attributes,
    witness: Arc<Witness>,
) -> Result<Variable> {
    let shape: Vec<usize> =
        serde_json::from_value(document["shape"].clone()).map_err(|error| fault!("its shape: {error}"))?;
    let names = attributes
        .shift_remove(DIMENSIONS)
        .or_else(|| document.get("dimension_names").filter(|names| !names.is_null()).cloned());
    let dims: Vec<Option<String>> = match &names {
        Some(names) => serde_json::from_value(names.clone()).map_err(|error| fault!("its dimensions: {error}"))?,
        None => vec![None; shape.len()],
    };
    if dims.len() != shape.len() {
        bail!("it has {} names for its {} dimensions", dims.len(), shape.len());
    }
    let cells = Layout::new(document).and_then(|layout| {
        let fill = &document["fill_value"];
        if document["zarr_format"] == 2 && names.is_some() && layout.dtype().is_some_and(|dtype| dtype.name() != "bool")
        {
            // There xarray keeps the value that means missing as the array's fill.
            attributes.extend(layout.fill_number(fill).map(|number| {
                (FILL.to_owned(), if let Point::Float(float) = number { of_float(float) } else { fill.clone() })
            }));
        } else if let Some(own) = attributes.get_mut(FILL)
            && let Some(bytes) = own.as_str().and_then(|text| BASE64_STANDARD.decode(text).ok()?.try_into().ok())
        {
            *own = of_float(f64::from_le_bytes(bytes));
        }
        if let Some((are_dates, unit)) = &layout.times {
            let known = TIME_UNITS.iter().find(|(length, ..)| unit != "M" && time_unit(unit) == Some(*length));
            let word = known.ok_or_else(|| fault!("its times count in the unit '{unit}', which is not read"))?.1;
            let (since, key, value) = if *are_dates {
                (" since 1970-01-01", "calendar", "proleptic_gregorian")
            } else {
                ("", "dtype", "timedelta64[ns]")
            };
            attributes.extend([("units".to_owned(), format!("{word}s{since}").into()), (key.to_owned(), value.into())]);
        }
        Cells::new(layout.dtype(), &shape, layout.chunk.clone(), Array::new(folder, layout, fill, Some(witness))?)
    });
    let dims = dims.into_iter().map(|dim| dim.filter(|name| !name.is_empty())).collect();
    Ok(Variable { name: name.to_owned(), dims, shape, attributes, singles: Vec::new(), cells })
}
