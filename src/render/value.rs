//! One value as text: a preview for people, or JSON in full.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;
use tensql_core::column::{Lists, Sparse, Stored, plain_values};
use tensql_core::kernels::View;
use tensql_core::types::{ColumnType, TensorType, children};

use crate::error::running;

/// The elements of a tensor, and the items of a plain list or map, that a preview shows.
const TENSOR_PREVIEW: usize = 8;
const LIST_PREVIEW: usize = 200;

/// The bytes of a binary value that it shows.
const BINARY_PREVIEW: usize = 16;

/// How a value is written.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Detail {
    /// A tensor's type and first elements; the start of a long list.
    Preview,
    /// A value that is not nested, whole and without quotes.
    Cell,
    /// Everything, as JSON. A tensor is nested arrays. NaN and the infinities are strings.
    Json,
    /// The same as Python writes it: floats exactly, and NaN and the infinities as bare words.
    Python,
}

/// Writes a row of a column. The last argument is how many more items of lists may be written.
type Writer = Box<dyn Fn(&mut String, usize, &mut usize)>;

/// The text of each row of a column.
pub fn render_column(field: &Field, array: &ArrayRef, detail: Detail) -> Result<Vec<String>> {
    render_values(field, array, detail).map_err(running)
}

pub(crate) fn render_values(field: &Field, array: &ArrayRef, detail: Detail) -> tensql_core::Result<Vec<String>> {
    let write = writer(field, array, detail)?;
    let row = |row| {
        let mut text = String::new();
        write(&mut text, row, &mut if detail != Detail::Preview { usize::MAX } else { LIST_PREVIEW });
        text
    };
    Ok((0..array.len()).map(row).collect())
}

fn writer(field: &Field, array: &ArrayRef, detail: Detail) -> tensql_core::Result<Writer> {
    let valid = match (ColumnType::declared(field)?, field.data_type()) {
        (Some(column), _) => tensor(column, array, detail)?,
        (_, DataType::Struct(fields)) => {
            let entry = |(field, column): (&arrow::datatypes::FieldRef, &ArrayRef)| {
                Ok((key(field.name(), detail), writer(field, column, detail)?))
            };
            let entries =
                fields.iter().zip(array.as_struct().columns()).map(entry).collect::<tensql_core::Result<Vec<_>>>()?;
            Box::new(move |text: &mut String, row, budget: &mut usize| {
                text.push('{');
                for (position, (name, value)) in entries.iter().enumerate() {
                    _ = write!(text, "{}{name}: ", if position > 0 { ", " } else { "" });
                    value(text, row, budget);
                }
                text.push('}');
            })
        }
        (_, other) => match (Lists::of(array), children(other)) {
            (Some(lists), [entries]) if matches!(other, DataType::Map(..)) => {
                items(lists.clone(), ['{', '}'], map_entry(entries, &lists.values, detail)?)
            }
            (Some(lists), [item]) => items(lists.clone(), ['[', ']'], writer(item, &lists.values, detail)?),
            _ => scalar(array, detail)?,
        },
    };
    let (nulls, null) = (array.logical_nulls(), if detail != Detail::Preview { "null" } else { "NULL" });
    Ok(Box::new(move |text, row, budget| {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            text.push_str(null)
        } else {
            valid(text, row, budget)
        }
    }))
}

fn key(name: &str, detail: Detail) -> String {
    if detail != Detail::Preview { serde_json::Value::from(name).to_string() } else { name.to_owned() }
}

fn scalar(array: &ArrayRef, detail: Detail) -> tensql_core::Result<Writer> {
    ArrayFormatter::try_new(array, &FormatOptions::default())?;
    let kind = if let DataType::Dictionary(_, values) = array.data_type() { values } else { array.data_type() };
    if kind.is_binary() && detail == Detail::Preview {
        let values = arrow::compute::cast(array, &DataType::LargeBinary)?;
        return Ok(Box::new(move |text, row, _| text.push_str(&binary_preview(values.as_binary::<i64>().value(row)))));
    }
    let is_widened = detail == Detail::Python && array.data_type().is_floating();
    let array = &if is_widened { arrow::compute::cast(array, &DataType::Float64)? } else { array.clone() };
    let quote = if detail == Detail::Python { "" } else { "\"" };
    let (array, bare) = (array.clone(), array.data_type().is_numeric() || *array.data_type() == DataType::Boolean);
    Ok(Box::new(move |text, row, _| {
        let value = arrow::util::display::array_value_to_string(&array, row).unwrap_or_else(|error| error.to_string());
        match value.as_str() {
            _ if matches!(detail, Detail::Preview | Detail::Cell) => text.push_str(&value),
            "NaN" if bare => text.extend([quote, "NaN", quote]),
            "inf" if bare => text.extend([quote, "Infinity", quote]),
            "-inf" if bare => text.extend([quote, "-Infinity", quote]),
            _ if bare => text.push_str(&value),
            _ => text.push_str(&key(&value, detail)),
        }
    }))
}

fn binary_preview(bytes: &[u8]) -> String {
    let start: String = bytes.iter().take(BINARY_PREVIEW).map(|byte| format!("{byte:02x}")).collect();
    if bytes.len() > BINARY_PREVIEW { format!("{start}… ({} bytes)", bytes.len()) } else { start }
}

fn map_entry(entries: &Field, array: &ArrayRef, detail: Detail) -> tensql_core::Result<Writer> {
    let (fields, columns) = (children(entries.data_type()), array.as_struct().columns());
    let of_keys =
        if detail == Detail::Preview || columns[0].data_type().is_nested() { Detail::Preview } else { Detail::Cell };
    let (name, value) = (writer(&fields[0], &columns[0], of_keys)?, writer(&fields[1], &columns[1], detail)?);
    Ok(Box::new(move |text, row, budget| {
        let mut plain = String::new();
        name(&mut plain, row, budget);
        _ = write!(text, "{}: ", key(&plain, detail));
        value(text, row, budget);
    }))
}

fn items(lists: Lists, [open, close]: [char; 2], item: Writer) -> Writer {
    Box::new(move |text, row, budget| {
        text.push(open);
        let range = lists.range(row);
        for position in range.clone() {
            text.push_str(if position > range.start { ", " } else { "" });
            if *budget == 0 {
                _ = write!(text, "… {} more", range.end - position);
                break;
            }
            *budget -= 1;
            item(text, position, budget);
        }
        text.push(close);
    })
}

fn tensor(column: ColumnType, array: &ArrayRef, detail: Detail) -> tensql_core::Result<Writer> {
    if column.is_sparse && detail == Detail::Preview {
        return sparse(column, array);
    }
    let stored = Stored::read(array, &column)?;
    let element = scalars(&stored.values, detail)?;
    Ok(Box::new(move |text, row, budget| {
        let mut view = View::dense(stored.extents.start(row), stored.extents.shape(row));
        view.permute(0, &column.order);
        let mut left = usize::MAX;
        if detail == Detail::Preview {
            _ = write!(text, "{} ", with_sizes(&column, view.shape()));
            left = TENSOR_PREVIEW;
            // A tensor in a list counts for as much as its preview shows.
            *budget = budget.saturating_sub(LIST_PREVIEW / 4);
        }
        elements(text, &view, &element, &mut left);
    }))
}

fn scalars(elements: &ArrayRef, detail: Detail) -> tensql_core::Result<Writer> {
    let values = plain_values(elements);
    writer(&Field::new("", values.data_type().clone(), true), &values, detail)
}

fn with_sizes(column: &ColumnType, shape: &[usize]) -> ColumnType {
    let mut dims = column.tensor.dims().to_vec();
    dims.iter_mut().zip(shape).for_each(|(dim, &size)| dim.size = Some(size));
    let tensor = TensorType::held(column.tensor.dtype(), dims, true);
    tensor.map_or_else(|_| column.clone(), |tensor| ColumnType { tensor, ..column.clone() })
}

/// The first elements that each row keeps, after their positions.
fn sparse(column: ColumnType, array: &ArrayRef) -> tensql_core::Result<Writer> {
    let x = Sparse::read(array, &column)?;
    let element = scalars(&x.kept_values()?, Detail::Preview)?;
    Ok(Box::new(move |text, row, budget| {
        let (view, span) = (View::dense(0, x.shape(row).iter().copied()), x.span(row));
        _ = write!(text, "{} {{", with_sizes(&column, view.shape()));
        for (place, &index) in span.clone().zip(x.indices_of(row)).take(TENSOR_PREVIEW) {
            let along =
                view.strides().iter().zip(view.shape()).map(|(&stride, size)| index as usize / stride as usize % size);
            let at = Vec::from_iter(along.map(|position| position.to_string())).join(", ");
            text.push_str(if place > span.start { ", " } else { "" });
            _ = if view.shape().len() == 1 { write!(text, "{at}: ") } else { write!(text, "({at}): ") };
            element(text, place, budget);
        }
        if span.len() > TENSOR_PREVIEW {
            _ = write!(text, ", … {} more", span.len() - TENSOR_PREVIEW);
        }
        text.push('}');
        *budget = budget.saturating_sub(LIST_PREVIEW / 4);
    }))
}

fn elements(text: &mut String, view: &View, element: &Writer, left: &mut usize) {
    let Some(&size) = view.shape().first() else {
        *left -= 1;
        return element(text, view.offset as usize, &mut 0);
    };
    text.push('[');
    *left -= usize::from(size == 0);
    for index in 0..size {
        text.push_str(if index > 0 { ", " } else { "" });
        if *left == 0 {
            text.push('…');
            break;
        }
        let mut inner = *view;
        inner.select(0, index);
        elements(text, &inner, element, left);
    }
    text.push(']');
}
