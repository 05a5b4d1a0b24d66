//! What Tab offers in the shell.

use std::collections::BTreeSet;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::prelude::SessionContext;
use futures::FutureExt;
use rustyline::completion::{Completer, FilenameCompleter};
use rustyline::{Context, Helper, highlight::Highlighter, hint::Hinter, validate::Validator};
use tensql_core::types::{ColumnType, children};

use crate::{ReadOptions, TensorTable};

const KEYWORDS: &str = "ANALYZE AND BETWEEN CASE CAST COPY CREATE DESC DESCRIBE DISTINCT DROP ELSE END EXCEPT EXPLAIN \
    EXTERNAL FROM GROUP HAVING INNER INSERT INTO JOIN LEFT LIMIT LOCATION NOT NULL OFFSET OPTIONS ORDER OVER PARTITION \
    REPLACE SELECT SHOW STORED SUMMARIZE TABLE TABLES THEN UNION USING VALUES VIEW WHEN WHERE WITH";

/// What a table's name, or a path, comes after.
const BEFORE_TABLES: [&str; 9] =
    ["from", "join", "describe", "summarize", "into", "table", "unbatch", "read_tensors", "copy"];

pub(super) struct Completion {
    pub context: SessionContext,
    /// The earlier lines of the statement.
    pub before: String,
}

/// A word, a name in double quotes or a text in single ones, which the end of the input may leave open.
struct Piece<'a> {
    start: usize,
    text: &'a str,
    quote: Option<char>,
}

fn pieces(text: &str) -> Vec<Piece<'_>> {
    let (mut pieces, mut at) = (Vec::new(), 0);
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    while let Some(first) = text[at..].chars().next() {
        if let Some((_, end)) =
            [("--", "\n"), ("/*", "*/")].into_iter().find(|(start, _)| text[at..].starts_with(start))
        {
            at = text[at + 2..].find(end).map_or(text.len(), |length| at + 2 + length + end.len());
            continue;
        }
        let quote = Some(first).filter(|c| matches!(c, '\'' | '"'));
        if quote.is_none() && !is_word(first) {
            at += first.len_utf8();
            continue;
        }
        let start = at + usize::from(quote.is_some());
        let length =
            text[start..].find(|c| quote.map_or(!is_word(c), |quote| c == quote)).unwrap_or(text.len() - start);
        pieces.push(Piece { start, text: &text[start..start + length], quote });
        at = text.len().min(start + length + usize::from(quote.is_some()));
    }
    pieces
}

impl Piece<'_> {
    fn is_one_of(&self, words: &[&str]) -> bool {
        self.quote.is_none() && words.iter().any(|word| self.text.eq_ignore_ascii_case(word))
    }

    fn names(&self, name: &str) -> bool {
        self.text == name || self.quote.is_none() && self.text.to_lowercase() == name
    }
}

/// The names that go in single quotes after a column: of its dimensions and labels, or of its fields.
fn names_within(field: &FieldRef) -> Vec<String> {
    match (ColumnType::declared(field).ok().flatten(), field.data_type()) {
        (Some(column), _) => {
            let dims = column.tensor.dims().iter();
            dims.flat_map(|dim| dim.name.iter().chain(dim.labels.iter().flat_map(|labels| labels.iter())))
                .cloned()
                .collect()
        }
        (None, DataType::Struct(fields)) => fields.iter().map(|inner| inner.name().clone()).collect(),
        _ => Vec::new(),
    }
}

impl Completion {
    fn tables(&self) -> Vec<String> {
        let defaults = self.context.copied_config().options().catalog.clone();
        let catalog = self.context.catalog(&defaults.default_catalog);
        catalog
            .and_then(|catalog| catalog.schema(&defaults.default_schema))
            .map_or_else(Vec::new, |schema| schema.table_names())
    }

    /// Those of the tables and local paths that the statement names, or else of all tables.
    fn columns(&self, pieces: &[Piece]) -> Vec<FieldRef> {
        let of_table = |name: &String| {
            let name = datafusion::common::TableReference::bare(name.as_str());
            Some(self.context.table_provider(name).now_or_never()?.ok()?.schema())
        };
        let of_path = |pair: &[Piece]| {
            let is_path =
                pair[0].is_one_of(&BEFORE_TABLES) && pair[1].quote == Some('\'') && !pair[1].text.contains("://");
            let table = is_path.then(|| TensorTable::open(pair[1].text, &ReadOptions::default()))?.ok()?;
            Some(datafusion::catalog::TableProvider::schema(&table))
        };
        let tables = self.tables();
        let named = tables.iter().filter(|name| pieces.iter().any(|piece| piece.names(name)));
        let mut schemas: Vec<_> = named.filter_map(of_table).chain(pieces.windows(2).filter_map(of_path)).collect();
        if schemas.is_empty() {
            schemas.extend(tables.iter().filter_map(of_table));
        }
        schemas.iter().flat_map(|schema| schema.fields().iter().cloned()).collect()
    }

    /// Within single quotes, after the pieces `earlier`.
    fn names_in_quotes(&self, all: &[Piece], earlier: &[Piece]) -> Vec<String> {
        let (columns, mut at_hand) = (self.columns(all), None::<FieldRef>);
        for piece in earlier {
            let inner =
                at_hand.iter().flat_map(|field| children(field.data_type())).find(|inner| inner.name() == piece.text);
            let is_tensor = at_hand.as_deref().is_some_and(|field| matches!(ColumnType::declared(field), Ok(Some(_))));
            let column = columns
                .iter()
                .find(|field| piece.quote != Some('\'') && piece.names(field.name()) && field.data_type().is_nested());
            at_hand = inner.filter(|_| !is_tensor).or(column).cloned().or(at_hand);
        }
        at_hand.map_or_else(|| columns.iter().flat_map(names_within).collect(), |field| names_within(&field))
    }
}

impl Completer for Completion {
    type Candidate = String;

    fn complete(&self, line: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<String>)> {
        let (text, offset) = (format!("{}{line}", self.before), self.before.len());
        let (all, mut earlier) = (pieces(&text), pieces(&text[..offset + cursor]));
        let typed = earlier.pop_if(|piece| piece.start >= offset && piece.start + piece.text.len() == offset + cursor);
        let typed = typed.unwrap_or(Piece { start: offset + cursor, text: "", quote: None });
        let after = |words: &[&str]| earlier.last().is_some_and(|piece| piece.is_one_of(words));
        let mut names = Vec::new();
        match typed.quote {
            Some('\'') if after(&BEFORE_TABLES) && !after(&["unbatch"]) || after(&["to", "location"]) => {
                let (start, paths) = FilenameCompleter::new().complete_path(line, cursor)?;
                return Ok((start, paths.into_iter().map(|path| path.replacement.replace('\'', "''")).collect()));
            }
            Some('\'') => names = self.names_in_quotes(&all, &earlier),
            _ => {
                names.extend(self.tables());
                if !after(&BEFORE_TABLES) {
                    names.extend(self.columns(&all).iter().map(|field| field.name().clone()));
                }
            }
        }
        let start = typed.text.to_lowercase();
        let fits = |name: &String| name.to_lowercase().starts_with(&start) && !name.contains(char::is_control);
        let spelt = |name: String| match typed.quote {
            Some(quote) => format!(
                "{}{}",
                name.replace(quote, &format!("{quote}{quote}")),
                if line[cursor..].starts_with(quote) { String::new() } else { quote.into() }
            ),
            None => datafusion::common::utils::quote_identifier(&name).into_owned(),
        };
        let mut offers: BTreeSet<_> = names.into_iter().filter(fits).map(spelt).collect();
        // The user's own names come first: hundreds of others would keep them from being filled in.
        if typed.quote.is_none() && !start.is_empty() && offers.is_empty() {
            let state = self.context.state();
            let mut functions = Vec::from_iter(state.table_functions().keys().cloned().chain(["unbatch".to_owned()]));
            if !after(&BEFORE_TABLES) {
                functions = state
                    .scalar_functions()
                    .keys()
                    .chain(state.aggregate_functions().keys())
                    .chain(state.window_functions().keys())
                    .cloned()
                    .collect();
            }
            let calls = functions.into_iter().filter(|name| !name.contains(' ')).map(|name| name + "(");
            let is_upper = typed.text.ends_with(char::is_uppercase);
            let in_case = |word: String| if is_upper { word.to_uppercase() } else { word.to_lowercase() };
            offers.extend(calls.chain(KEYWORDS.split(' ').map(str::to_owned)).filter(fits).map(in_case));
        }
        Ok((typed.start - offset, offers.into_iter().collect()))
    }
}

impl Hinter for Completion {
    type Hint = String;
}

impl Highlighter for Completion {}
impl Validator for Completion {}
impl Helper for Completion {}
