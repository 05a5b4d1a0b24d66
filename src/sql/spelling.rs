//! Spells statements that the parser lacks as ones that it has.

use std::borrow::Cow;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::sql::parser::{DFParser, Statement};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Word};

use super::depth::within_limit;

pub(crate) fn parse(state: &SessionState, text: &str) -> Result<Statement> {
    let dialect = &state.config_options().sql_parser.dialect;
    Ok(within_limit(text, || Ok(vec![state.sql_to_statement(&respelt(text), dialect)?]))?.remove(0))
}

pub(crate) fn parse_script(text: &str) -> Result<Vec<Statement>> {
    within_limit(text, || Ok(DFParser::parse_sql(&respelt(text))?.into()))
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
    let is_call = !is_query && rest.first()?.token == Token::LParen && !is(next, &["analyze"]);
    (is(first, &["describe", "desc"]) && is_call).then_some("DESCRIBE SELECT * FROM ")
}

/// Each `FROM` that opens a query and is followed by its `WHERE`.
fn opening_froms(statement: &[TokenWithSpan]) -> Vec<&TokenWithSpan> {
    // For the statement and each open bracket, the words so far that tell.
    let (mut found, mut own, mut outer) = (Vec::new(), Vec::<&TokenWithSpan>::new(), Vec::new());
    for token in statement {
        match token.token {
            Token::LParen => outer.push(std::mem::take(&mut own)),
            Token::RParen => own = outer.pop().unwrap_or_default(),
            _ if is(token, &["select", "from", "where", "delete", "update", "show"]) => {
                if is(token, &["where"]) && own.iter().rev().all(|word| is(word, &["from"])) {
                    found.extend(own.first().copied());
                }
                own.push(token);
            }
            _ => {}
        }
    }
    found
}

/// The first key of a struct in quotes, where the parser would take `{d:3}` for the start of ODBC's `{d '2024-01-31'}`.
fn quoted_key(tokens: &[TokenWithSpan]) -> Option<(&TokenWithSpan, &'static str)> {
    let [open, key, colon] = tokens else { return None };
    if open.token != Token::LBrace || colon.token != Token::Colon {
        return None;
    }
    let Token::Word(Word { value, quote_style: None, .. }) = &key.token else { return None };
    ["'d'", "'t'", "'ts'"].into_iter().find(|quoted| quoted.trim_matches('\'') == value).map(|quoted| (key, quoted))
}

/// The same statements, where they start as `SUMMARIZE` or `DESCRIBE f(…)` do, a query as `FROM … WHERE`, or a struct
/// as `{d:3}`.
fn respelt(text: &str) -> Cow<'_, str> {
    let starts = |text: &str, word: &str| {
        text.trim_start().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
    };
    if starts(text, "select") && !text.contains([';', '{']) && !text.split('(').any(|inner| starts(inner, "from")) {
        return text.into();
    }
    let mut tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location().unwrap_or_default();
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let mut changes = Vec::from_iter(tokens.windows(3).filter_map(quoted_key));
    for statement in tokens.split(|token| token.token == Token::SemiColon) {
        changes.extend(beginning(statement).map(|words| (&statement[0], words)));
        changes.extend(opening_froms(statement).into_iter().map(|from| (from, "SELECT * FROM")));
    }
    changes.sort_by_key(|(word, _)| word.span.start);
    let mut lines: Vec<_> = text.split_inclusive('\n').map(str::to_owned).collect();
    for (word, words) in changes.into_iter().rev() {
        let line = &mut lines[word.span.start.line as usize - 1];
        if let Some((at, _)) = line.char_indices().nth(word.span.start.column as usize - 1) {
            line.replace_range(at..at + word.token.to_string().len(), words);
        }
    }
    lines.concat().into()
}
