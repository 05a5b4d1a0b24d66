//! DataFusion's errors as messages for people, which say what to do with a tensor.

use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use tensql_core::types::{ColumnType, TAG_PREFIX};

use crate::render::secrets::without_secrets;

/// What to use in place of one of SQL's own functions or operators.
pub(crate) fn alternative(operation: &str) -> &'static str {
    match operation {
        "array_element" => "take an index with tensor_select(x, dim, index)",
        "array_slice" | "array_reverse" | "array_pop_front" | "array_pop_back" => {
            "use tensor_slice(x, dim, start, stop, step)"
        }
        "array_concat" | "array_append" | "array_prepend" => "join tensors with tensor_concat(a, b, dim)",
        "flatten" => "merge dimensions with tensor_flatten(x, dims, name), or get a plain list with tensor_values(x)",
        "array_length" | "cardinality" | "array_dims" | "array_ndims" | "empty" => {
            "read its sizes with tensor_shape(x) or tensor_size(x, dim)"
        }
        "sum" | "array_sum" => "add elements with tensor_sum(x), or rows with tensor_sum_agg(x)",
        "avg" | "array_avg" => "average elements with tensor_mean(x), or rows with tensor_mean_agg(x)",
        "min" | "array_min" => "take the least element with tensor_min(x), or over rows with tensor_min_agg(x)",
        "max" | "array_max" => "take the greatest element with tensor_max(x), or over rows with tensor_max_agg(x)",
        "least" => "compare element by element with tensor_minimum(a, b)",
        "greatest" => "compare element by element with tensor_maximum(a, b)",
        "BETWEEN" => "write x >= low AND x <= high, or tensor_clip(x, low, high)",
        "stddev" | "stddev_pop" => "use tensor_std(x), or over rows tensor_std_agg(x)",
        "var" | "var_pop" => "use tensor_var(x), or over rows tensor_var_agg(x)",
        "abs" => "use tensor_abs(x)",
        "exp" => "use tensor_exp(x)",
        "ln" | "log" => "use tensor_log(x), which is the natural logarithm",
        "sqrt" => "use tensor_sqrt(x)",
        "tanh" => "use tensor_tanh(x)",
        "power" | "^" => "use tensor_pow(x, exponent)",
        "%" => "use tensor_mod(a, b)",
        "round" => "use tensor_round(x)",
        "floor" => "use tensor_floor(x)",
        "ceil" => "use tensor_ceil(x)",
        "sin" => "use tensor_sin(x)",
        "cos" => "use tensor_cos(x)",
        "median" => "use tensor_median(x)",
        "isnan" => "use tensor_isnan(x)",
        "array_sort" => "get the largest elements in order with tensor_top_k(x, dim, k)",
        "array_distance" => "use tensor_norm(a - b)",
        "cosine_distance" => "use 1 - tensor_cosine(a, b)",
        "inner_product" => "use tensor_dot(a, b)",
        "array_normalize" => "use tensor_normalize(x, dim)",
        "array_resize" => "change its sizes with tensor_pad(x, lengths)",
        "CAST" | "arrow_cast" => {
            "change its dtype with tensor_cast(x, dtype), or get a plain list with tensor_to_list(x)"
        }
        _ => "reduce it to a number, as with tensor_sum(x), or get its elements as a plain list with tensor_values(x)",
    }
}

/// The cause of an error in one message, without the layers of DataFusion that it passed through.
///
/// Where DataFusion itself refused a tensor, its storage type is replaced by the tensor's notation.
pub fn error_message(error: &DataFusionError) -> String {
    let message = match error.find_root() {
        DataFusionError::ResourcesExhausted(cause) => {
            format!("the query needs more than the memory limit allows: {cause}")
        }
        DataFusionError::Internal(message) if message.starts_with("No suitable object store") => {
            "DataFusion's own tables and writers take only local paths; read a URL with read_tensors or STORED AS TENSORS".to_owned()
        }
        DataFusionError::SQL(mistake, _) => match &**mistake {
            ParserError::ParserError(why) | ParserError::TokenizerError(why) => format!("syntax error: {why}"),
            ParserError::RecursionLimitExceeded => "the statement is nested too deeply".to_owned(),
        },
        DataFusionError::NotImplemented(what) if !what.to_lowercase().contains("support") => format!("not supported: {what}"),
        // Any other is a fault of ours, and says so.
        bug @ DataFusionError::Internal(message) if !message.contains("failed to match any signature") => bug.to_string(),
        other => other.message().into_owned(),
    };
    explain_tags(without_secrets(&with_close_suggestion(without_signatures(with_path_advice(without_layers(message))))))
}

/// What errors gain when they are wrapped as text.
fn without_layers(message: String) -> String {
    const LAYERS: [&str; 7] = [
        "Error during planning: ",
        "Execution error: ",
        "External error: ",
        "Arrow error: ",
        "Cast error: ",
        "Schema error: ",
        "Invalid argument error: ",
    ];
    LAYERS
        .iter()
        .fold(message, |message, layer| message.replace(layer, ""))
        .replace("table 'datafusion.public.", "table '")
}

/// A file's name without quotes is taken for a table in a schema, and DuckDB has a function for each format.
fn with_path_advice(message: String) -> String {
    if message.starts_with("table function 'read_") && message.ends_with("' not found") {
        return format!("{message}; read any format with FROM 'path' or read_tensors('path')");
    }
    match message.strip_prefix("table '").and_then(|rest| rest.strip_suffix("' not found")) {
        Some(name) if name.contains(['.', '/']) => format!("{message}; a path goes in single quotes"),
        _ => message,
    }
}

/// DataFusion lists why each of a function's signatures does not fit.
fn without_signatures(message: String) -> String {
    let call = message.split_once("No function matches the given name and argument types '").map(|(_, rest)| rest);
    let Some((call, _)) = call.and_then(|call| call.rsplit_once("'. You might need")) else { return message };
    let Some((function, types)) = call.strip_suffix(')').and_then(|call| call.split_once('(')) else { return message };
    let is_coerced = types.contains(TAG_PREFIX) && message.contains("user-defined coercion failed");
    if !is_coerced && !message.contains(" but received ") && !message.contains("failed to match any signature") {
        return message;
    }
    let refusal = format!("the function '{function}' does not take ({types})");
    match message.split_once("\n\tCandidate functions:").filter(|_| !types.contains(TAG_PREFIX)) {
        Some((_, candidates)) => format!("{refusal}; it takes:{candidates}"),
        None => refusal,
    }
}

/// DataFusion suggests its nearest name, however far that is.
fn with_close_suggestion(message: String) -> String {
    let Some((before, (suggested, after))) =
        message.split_once("Did you mean '").and_then(|(before, rest)| Some((before, rest.split_once("'?")?)))
    else {
        return message;
    };
    let before = before.trim_end().trim_end_matches('.');
    let own = |name: &str| name.rsplit(['.', ' ']).next().unwrap_or(name).trim_matches(['\'', '"']).to_owned();
    // Among names that are equally near, its pick changes from run to run.
    let functions = tensql_core::ops::all().map(|op| op.name).filter(|_| before.contains("Invalid function"));
    let theirs = own(suggested);
    match tensql_core::nearest(&own(before), functions.map(|name| -> &str { name }).chain([theirs.as_str()])) {
        Some(name) => format!("{before}; did you mean '{}'?{after}", if name == theirs { suggested } else { name }),
        None => format!("{before}.{after}"),
    }
}

fn explain_tags(mut message: String) -> String {
    if !message.contains(TAG_PREFIX) {
        return message;
    }
    let mut tensors = Vec::new();
    while let Some(start) = message.find(TAG_PREFIX) {
        let Ok((column, rest)) = ColumnType::parse_tag(&message[start..]) else { break };
        let (tag, notation) = (message[start..message.len() - rest.len()].to_owned(), column.to_string());
        message = message.replace(&column.tagged().to_string(), &notation).replace(&tag, &notation);
        tensors.push(notation);
    }
    if tensors.is_empty() {
        return message;
    }
    // What follows is a list of signatures that take no tensor, or a plea to report a bug that is none.
    let end = [" No function matches", "\nThis issue was likely"].iter().filter_map(|rest| message.find(rest)).min();
    let cause = message[..end.unwrap_or(message.len())].trim_end_matches('.');
    let named = |before, after| Some(message.split_once(before)?.1.split_once(after)?.0);
    let function = named("argument types '", "(").or_else(|| named("the function '", "'")).unwrap_or_default();
    let hint = match &tensors[..] {
        [one] if cause.contains("non-boolean predicate") || cause.ends_with("to Boolean") => format!(
            "{one} is a tensor: make it one condition with tensor_any(x) or tensor_all(x), or choose elements with tensor_where(mask, a, b)"
        ),
        [one] if cause.contains("comparison operation") => {
            format!("{one} is a tensor, which = and <> compare whole: compare elements with tensor_eq or tensor_ne")
        }
        [one] if function.is_empty() && (cause.contains("convert") || cause.contains("cast")) => {
            format!("{one} is a tensor, and here it needs the other side's kind of shape, fixed or variable")
        }
        [one] => format!("{one} is a tensor: {}", alternative(function)),
        several => format!(
            "cannot mix {} here; give them one type first, or use CASE or UNION, which convert",
            several.join(" with ")
        ),
    };
    format!("{}; {hint}", cause.replace("Internal error: ", ""))
}
