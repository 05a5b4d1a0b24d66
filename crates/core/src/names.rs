//! Finds what is wrong among names.

use std::collections::HashSet;
use std::hash::Hash;

/// The first name that comes a second time.
pub fn first_repeated<T: Copy + Eq + Hash>(names: impl IntoIterator<Item = T>) -> Option<T> {
    let mut seen = HashSet::new();
    names.into_iter().find(|&name| !seen.insert(name))
}

/// The text "; did you mean 'x'?" for the known name nearest to `wanted`, or nothing if none is near.
pub fn suggestion<'a>(wanted: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    // Edit distance is quadratic, and nobody misspells a name of this length by hand.
    const LONGEST: usize = 128;
    if wanted.len() > LONGEST {
        return String::new();
    }
    let wanted = wanted.to_lowercase();
    known
        .into_iter()
        .filter(|name| name.len() <= LONGEST)
        .map(|name| (strsim::osa_distance(&wanted, &name.to_lowercase()), name))
        .filter(|(distance, name)| *distance <= name.len().max(wanted.len()) / 2)
        .min_by_key(|(distance, _)| *distance)
        .map_or_else(String::new, |(_, name)| format!("; did you mean '{name}'?"))
}
