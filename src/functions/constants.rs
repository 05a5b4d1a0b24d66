//! Finds the values of constant arguments.
//!
//! DataFusion types a call as soon as it is parsed. It then shows a scalar function only bare literals, not lists or
//! structs of them, and shows an aggregate none at all. It does show each argument's field, which it names after the
//! expression: `make_array(Utf8("a"),Utf8("b"))`. [`guess_constant`] reads that name, so that the rest of the query
//! can be planned without rewriting the user's own lists. The guess decides no result: the analyzer evaluates the
//! arguments and types the call again.

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::scalar::ScalarValue;
use tensql_core::types::{ColumnType, Constant, MAX_RANK, Point, Scale, list_child};

/// The value of a literal, unless it holds tensors or has no use as a constant.
pub(crate) fn constant_of(value: &ScalarValue) -> Option<Constant> {
    if ColumnType::occurs_in(&Field::new("", value.data_type(), true)) {
        return None;
    }
    Constant::from_array(&value.to_array().ok()?).ok()?.pop()
}

pub(super) fn guess_constant(field: &Field) -> Option<Constant> {
    let mut rest = field.name().as_str();
    let guess = parse(&mut rest, 0).filter(|_| rest.is_empty())?;
    // A cast leaves the name of its operand.
    let data_type = field.data_type();
    let leaf = list_child(data_type).map_or(data_type, |item| item.data_type());
    if let Some(scale @ (Scale::Time | Scale::Duration)) = Scale::of(leaf) {
        // A cast to a date, a zone or a coarse unit may change what its text says.
        let is_exact = matches!(leaf, DataType::Timestamp(TimeUnit::Nanosecond, None)) || scale == Scale::Duration;
        let is_date = |text: &Constant| text.as_text().is_ok_and(|text| text.len() == "2020-01-01".len());
        let are_dates = matches!(leaf, DataType::Date32) && guess.items().iter().all(is_date);
        return as_times(scale, guess).filter(|_| is_exact || are_dates);
    }
    let uncast = match guess {
        Constant::Bool(_) => *data_type == DataType::Boolean,
        Constant::Int(_) => data_type.is_numeric(),
        Constant::Float(_) => data_type.is_floating(),
        Constant::Text(_) => data_type.is_string(),
        _ => true,
    };
    uncast.then_some(guess)
}

/// Text that is cast to times or durations.
fn as_times(scale: Scale, guess: Constant) -> Option<Constant> {
    match (&guess, scale.span(&guess)) {
        (Constant::List(items), _) => {
            items.iter().map(|item| as_times(scale, item.clone())).collect::<Option<_>>().map(Constant::List)
        }
        (_, Ok([Point::Int(count), _])) => {
            Some(if scale == Scale::Time { Constant::Time(count) } else { Constant::Duration(count) })
        }
        _ => None,
    }
}

fn parse(rest: &mut &str, depth: usize) -> Option<Constant> {
    if let Some(after) = rest.strip_prefix("NULL") {
        *rest = after;
        return Some(Constant::Null);
    }
    let (function, arguments) = rest.split_once('(').filter(|_| depth <= MAX_RANK)?;
    *rest = arguments;
    let mut up_to = |end: &str| {
        let (inside, after) = rest.split_once(end)?;
        *rest = after;
        Some(inside)
    };
    match function {
        "Utf8" | "Utf8View" | "LargeUtf8" => Some(up_to("\")")?.strip_prefix('"')?.into()),
        "Float32" | "Float64" => up_to(")")?.parse().ok().map(Constant::Float),
        "Boolean" | "Int32" | "Int64" | "UInt32" | "UInt64" => Constant::parse_number(up_to(")")?),
        "make_array" => items(rest, depth).map(Constant::List),
        "named_struct" => {
            let entry = |pair: &[Constant]| Some((pair[0].as_text().ok()?.to_owned(), pair.get(1)?.clone()));
            items(rest, depth)?.chunks(2).map(entry).collect::<Option<_>>().map(Constant::Struct)
        }
        _ => None,
    }
}

fn items(rest: &mut &str, depth: usize) -> Option<Vec<Constant>> {
    let mut items = Vec::new();
    while !rest.starts_with(')') {
        items.push(parse(rest, depth + 1)?);
        *rest = rest.strip_prefix(',').unwrap_or(rest);
    }
    *rest = &rest[1..];
    Some(items)
}
