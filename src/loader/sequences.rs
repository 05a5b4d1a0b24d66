//! Finds the runs of rows that have no gap in a column of numbers or times.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{DatePart, cast, date_part};
use arrow::datatypes::{DataType, Float64Type, Int32Type, Int64Type};
use arrow::util::display::array_value_to_string;
use tensql_core::{Result, bail};

/// The share by which steps of floats may differ, and still be the same.
const TOLERANCE: f64 = 0.01;

pub fn has_steps(kind: &DataType) -> bool {
    kind.is_numeric() || is_date(kind) || matches!(kind, DataType::Duration(_))
}

fn is_date(kind: &DataType) -> bool {
    matches!(kind, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
}

/// The rows at which `rows` of them start whose steps are all the column's smallest.
pub fn starts(column: &ArrayRef, rows: usize) -> Result<Vec<usize>> {
    if let Some(row) = (0..column.len()).find(|&row| column.is_null(row)) {
        bail!("row {row} is null");
    }
    let is_exact = column.data_type().is_integer() || !column.data_type().is_numeric();
    let (steps, repeated) = if is_exact {
        let values = match column.as_primitive_opt::<arrow::datatypes::UInt64Type>() {
            // Only their differences count.
            Some(large) => std::sync::Arc::new(large.unary::<_, Int64Type>(|value| (value ^ 1 << 63) as i64)),
            None => tensql_core::column::cast_exactly(column, &DataType::Int64)?,
        };
        let values = months(column)?.unwrap_or_else(|| values.as_primitive::<Int64Type>().values().to_vec());
        (
            Vec::from_iter(values.windows(2).map(|pair| (i128::from(pair[1]) - i128::from(pair[0])) as f64)),
            repeated(&values),
        )
    } else {
        let values = cast(column, &DataType::Float64)?;
        let values = values.as_primitive::<Float64Type>().values();
        if let Some(row) = values.iter().position(|value| !value.is_finite()) {
            bail!("row {row} is {}", values[row]);
        }
        let bits = Vec::from_iter(values.iter().map(|value| (value + 0.0).to_bits() as i64));
        (Vec::from_iter(values.windows(2).map(|pair| pair[1] - pair[0])), repeated(&bits))
    };
    if let Some([first, second]) = repeated {
        bail!("rows {first} and {second} both have the value {}", array_value_to_string(column, first)?);
    }
    // A column that mostly descends has negative steps.
    let sign = if 2 * steps.iter().filter(|&&step| step < 0.0).count() > steps.len() { -1.0 } else { 1.0 };
    let smallest = steps.iter().map(|step| sign * step).filter(|&step| step > 0.0).fold(f64::INFINITY, f64::min);
    let usual = smallest..=smallest * if is_exact { 1.0 } else { 1.0 + TOLERANCE };
    check_regular(column, &Vec::from_iter(steps.iter().map(|step| sign * step)), &usual)?;
    let (mut starts, mut run) = (Vec::new(), 0);
    for row in 0..column.len() {
        run = if row > 0 && usual.contains(&(sign * steps[row - 1])) { run + 1 } else { 1 };
        starts.extend((run >= rows).then(|| row + 1 - rows));
    }
    Ok(starts)
}

/// Refuses a column in which most sequences would be lost to disorder, or to a few steps that are too short.
fn check_regular(column: &ArrayRef, steps: &[f64], usual: &std::ops::RangeInclusive<f64>) -> Result<()> {
    let step_at = |is_it: &dyn Fn(f64) -> bool| {
        let row = steps.iter().position(|&step| is_it(step)).unwrap_or_default();
        let [from, to] = [row, row + 1].map(|row| array_value_to_string(column, row));
        Result::<_>::Ok(format!("from {} to {} at row {}", from?, to?, row + 1))
    };
    let mut forward = Vec::from_iter(steps.iter().copied().filter(|&step| step > 0.0));
    if steps.len() - forward.len() > 1.max(steps.len() / 4) {
        bail!("the rows are out of order, as {}; add ORDER BY", step_at(&|step| step < 0.0)?);
    }
    forward.sort_unstable_by(f64::total_cmp);
    let Some(&median) = forward.get(forward.len() / 2) else { return Ok(()) };
    let (shortest, commonest) = (
        forward.partition_point(|step| usual.contains(step)),
        forward.iter().filter(|&&step| (step - median).abs() <= TOLERANCE * median).count(),
    );
    let times = median / usual.start();
    let is_multiple =
        (times - times.round()).abs() <= if usual.start() == usual.end() { 0.0 } else { TOLERANCE * times };
    if !usual.contains(&median) && commonest > shortest * if is_multiple { 10 } else { 1 } {
        bail!(
            "the step {} is shorter than most, which would all count as gaps; round the values, as with date_trunc or \
             a cast to DATE, or number the steps yourself",
            step_at(&|step| usual.contains(&step))?
        );
    }
    Ok(())
}

/// Two rows that have one value.
fn repeated(values: &[i64]) -> Option<[usize; 2]> {
    let mut rows = Vec::from_iter(0..values.len());
    rows.sort_by_key(|&row| values[row]);
    rows.windows(2).find(|pair| values[pair[0]] == values[pair[1]]).map(|pair| [pair[0], pair[1]])
}

/// The number of each date's month, if each has its own, and all are on one day of it, in its middle or at its end.
fn months(column: &ArrayRef) -> Result<Option<Vec<i64>>> {
    if !is_date(column.data_type()) {
        return Ok(None);
    }
    let part = |part| date_part(column, part).map(|values| values.as_primitive::<Int32Type>().values().clone());
    let (years, months, days) = (part(DatePart::Year)?, part(DatePart::Month)?, part(DatePart::Day)?);
    let numbers: Vec<_> =
        years.iter().zip(&months).map(|(&year, &month)| 12 * i64::from(year) + i64::from(month)).collect();
    let first = days.first().copied().unwrap_or(1);
    let are_alike = [first..=first, 14..=17, 28..=31].iter().any(|usual| days.iter().all(|day| usual.contains(day)));
    Ok((are_alike && repeated(&numbers).is_none()).then_some(numbers))
}
