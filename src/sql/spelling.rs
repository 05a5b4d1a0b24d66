//! Spells statements that the parser lacks as ones that it has.

use std::borrow::Cow;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

pub(crate) fn parse(state: &SessionState, text: &str) -> Result<Statement> {
    state.sql_to_statement(&respelt(text), &state.config_options().sql_parser.dialect)
}

fn is(token: &TokenWithSpan, words: &[&str]) -> bool {
    matches!(&token.token, Token::Word(word)
        if word.quote_style.is_none() && words.iter().any(|own| word.value.eq_ignore_ascii_case(own)))
}

/// What takes the place of a statement's first word.
fn beginning(statement: &[TokenWithSpan]) -> Option<&'static str> {
    let [first, next, rest @ ..] = statement else { return None };
    let is_query = next.token == Token::LParen || is(next, &["select", "with", "from", "values"]);
    // The parser has a `DESCRIBE ANALYZE` that means nothing else.
    if is(first, &["summarize"]) {
        return Some(if is_query { "DESCRIBE ANALYZE " } else { "DESCRIBE ANALYZE SELECT * FROM " });
    }
    if is(first, &["describe", "desc"]) {
        return (!is_query && rest.first()?.token == Token::LParen && !is(next, &["analyze"]))
            .then_some("DESCRIBE SELECT * FROM ");
    }
    let mut depth = 0;
    let mut outside = rest.iter().filter(|token| {
        depth += i64::from(token.token == Token::LParen) - i64::from(token.token == Token::RParen);
        depth == 0 && is(token, &["select", "where"])
    });
    (is(first, &["from"]) && is(outside.next()?, &["where"])).then_some("SELECT * FROM")
}

/// The same statements, where they start as `SUMMARIZE`, `DESCRIBE f(…)` or `FROM … WHERE` do.
pub(crate) fn respelt(text: &str) -> Cow<'_, str> {
    let start = text.trim_start().as_bytes();
    if start.get(..6).is_some_and(|word| word.eq_ignore_ascii_case(b"select")) && !text.contains(';') {
        return text.into();
    }
    let mut tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location().unwrap_or_default();
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let mut lines: Vec<_> = text.split_inclusive('\n').map(str::to_owned).collect();
    for statement in tokens.rsplit(|token| token.token == Token::SemiColon) {
        let Some(beginning) = beginning(statement) else { continue };
        let (first, line) = (&statement[0], &mut lines[statement[0].span.start.line as usize - 1]);
        if let Some((at, _)) = line.char_indices().nth(first.span.start.column as usize - 1) {
            line.replace_range(at..at + first.token.to_string().len(), beginning);
        }
    }
    lines.concat().into()
}
