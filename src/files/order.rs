//! The order of a store's files.

/// Sorts as the name does, but runs of digits by their value: `2.npy` comes before `10.npy`.
pub fn name_order(name: &str) -> (Vec<u8>, String) {
    let mut key = Vec::with_capacity(name.len());
    for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()) {
        match run {
            [b'0'..=b'9', ..] => {
                let digits = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
                key.push(b'0');
                key.extend((digits.len() as u32).to_be_bytes());
                key.extend(digits);
            }
            // All that is in a folder comes before a longer name that starts as the folder's does.
            [b'/'] => key.push(0),
            other => key.extend(other),
        }
    }
    (key, name.to_owned())
}
