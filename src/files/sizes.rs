//! Sizes in bytes, as users write them.

/// A size such as `512MB`, `1.5G` or `2GiB`. Every unit is a power of 1,024.
pub fn parse_bytes(text: &str) -> Result<usize, String> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|prefix| unit.strip_prefix(prefix).is_some_and(|rest| matches!(rest, "" | "b" | "ib")));
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number > 0.0 => Ok((number * 1024f64.powi(power as i32)) as usize),
        _ => Err(format!("'{text}' is not a size; write it as 512MB or 2GB")),
    }
}
