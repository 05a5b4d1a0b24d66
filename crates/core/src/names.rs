//! Finds what is wrong among names.

use std::collections::HashSet;
use std::hash::Hash;

/// The first name that comes a second time.
pub fn first_repeated<T: Copy + Eq + Hash>(names: impl IntoIterator<Item = T>) -> Option<T> {
    let mut seen = HashSet::new();
    names.into_iter().find(|&name| !seen.insert(name))
}

/// The known name nearest to `wanted`, if it could be a slip of it: a third of the letters differ, or it goes on.
pub fn nearest<'a>(wanted: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Edit distance is quadratic, and nobody misspells a name of this length by hand.
    const LONGEST: usize = 128;
    let distance = |name: &str| {
        let (wanted, name) = (wanted.to_lowercase(), name.to_lowercase());
        let distance = strsim::osa_distance(&wanted, &name);
        // What all tensor functions share makes no two of them alike.
        let [wanted, name] = [&wanted, &name].map(|name| name.strip_prefix("tensor_").unwrap_or(name));
        let (short, long) = if wanted.len() <= name.len() { (wanted, name) } else { (name, wanted) };
        let is_near = strsim::osa_distance(short, long) <= long.chars().count() / 3;
        (is_near || long.starts_with(short) && (short.len() >= 3 || long == short.repeat(2))).then_some(distance)
    };
    let known = known.into_iter().filter(|name| name.len().max(wanted.len()) <= LONGEST);
    known.filter_map(|name| Some((distance(name)?, name))).min_by_key(|&(distance, _)| distance).map(|(_, name)| name)
}

/// The text "; did you mean 'x'?" for the [`nearest`] name, or nothing.
pub fn suggestion<'a>(wanted: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(wanted, known).map_or_else(String::new, |name| format!("; did you mean '{name}'?"))
}
