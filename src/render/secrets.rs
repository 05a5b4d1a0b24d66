//! URLs as messages and plans may show them: without a user, a password or a query, which may hold a signature.

use std::borrow::Cow;

/// A path as it is, or a URL without its secrets.
pub(crate) fn shown(location: &str) -> Cow<'_, str> {
    let Some((scheme, rest)) = location.split_once("://") else { return location.into() };
    let authority = &rest[..rest.find(['/', '?', '#']).unwrap_or(rest.len())];
    let is_port = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let user_end = match authority.rsplit_once(':') {
        _ if authority.contains('@') => authority.rfind('@'),
        // What follows the colon is then a password, with a character that should have been escaped.
        Some((_, after)) if !is_port(after) && !authority.ends_with(']') => rest.rfind('@'),
        _ => None,
    };
    let rest = user_end.map_or(rest, |at| &rest[at + 1..]);
    // Elsewhere than on the web, a question mark alone is part of a glob.
    let is_web = scheme.to_ascii_lowercase().ends_with("http") || scheme.to_ascii_lowercase().ends_with("https");
    let end = rest.find(['?', '#']).filter(|&start| is_web || rest[start..].contains('='));
    format!("{scheme}://{}", &rest[..end.unwrap_or(rest.len())]).into()
}

/// Text from elsewhere, with each URL in it as it may be [`shown`].
pub(crate) fn without_secrets(text: &str) -> String {
    let (mut clean, mut rest) = (String::new(), text);
    while let Some(colon) = rest.find("://") {
        let start = rest[..colon].trim_end_matches(|letter: char| letter.is_ascii_alphanumeric()).len();
        let quote = rest[..start].chars().next_back().filter(|letter| "\"'`".contains(*letter));
        let len =
            quote.and_then(|quote| closing(&rest[start..], quote)).or_else(|| rest[start..].find(char::is_whitespace));
        let url = rest[start..start + len.unwrap_or(rest.len() - start)].trim_end_matches([':', ',', ';', ')']);
        let url = &rest[start..start + url.len().max(colon + "://".len() - start)];
        clean.extend([&rest[..start], &shown(url)]);
        rest = &rest[start + url.len()..];
    }
    clean + rest
}

/// The first `quote` that is not doubled, as SQL escapes it.
fn closing(text: &str, quote: char) -> Option<usize> {
    let mut quotes = text.match_indices(quote).map(|(at, _)| at).peekable();
    loop {
        let at = quotes.next()?;
        if quotes.next_if_eq(&(at + 1)).is_none() {
            return Some(at);
        }
    }
}
