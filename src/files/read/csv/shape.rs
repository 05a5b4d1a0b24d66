//! Finds a table's delimiter and its header, from the start of its file.

use std::collections::HashMap;

use csv::StringRecord;
use tensql_core::{Result, bail, first_repeated};

use super::numbers::Number;
use super::{Dialect, Fault, records};
use crate::files::File;

pub(super) const NOT_UTF8: &str = "the text is not UTF-8; save the file as CSV UTF-8";

const SAMPLE_BYTES: usize = 1 << 20;
const SAMPLE_RECORDS: usize = 200;

/// The most lines of a title, and the most columns.
const MOST_TITLES: usize = 20;
const MOST_COLUMNS: usize = 100_000;

pub(super) struct Shape {
    pub delimiter: u8,
    pub has_quoting: bool,
    pub names: Vec<String>,
    /// The byte at which the rows start.
    pub start: usize,
    header: Option<StringRecord>,
    /// Whether the header has spaces around its names, which then belong to no cell.
    is_padded: bool,
}

/// A record that is not empty.
struct Line {
    cells: StringRecord,
    start: usize,
    end: usize,
}

fn is_blank(cell: &str) -> bool {
    cell.trim().is_empty()
}

fn is_number(cell: &str) -> bool {
    cell.contains(|letter: char| letter.is_ascii_digit())
        && ['.', ','].into_iter().any(|mark| Number::parse(cell.trim(), mark).is_some())
}

impl Line {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !is_blank(cell)).count()
    }

    /// Without the empty cells at its end.
    fn reach(&self) -> usize {
        self.cells.len() - self.cells.iter().rev().take_while(|cell| is_blank(cell)).count()
    }

    fn has_numbers(&self) -> bool {
        self.cells.iter().any(is_number)
    }

    /// One cell of text at the left, or a comment.
    fn is_plainly_title(&self, cells: usize) -> bool {
        self.reach() == 1 || self.cells[0].starts_with('#') && self.cells.len() != cells
    }
}

fn lines(file: &File, from: usize, delimiter: u8) -> Result<Result<Vec<Line>, Fault>> {
    let source = file.part(from, file.len() - from)?.buffered(SAMPLE_BYTES).cursor();
    let (mut reader, mut lines, mut start) =
        (records(source, delimiter, has_quoting(file, delimiter)?), Vec::new(), from);
    while lines.len() < SAMPLE_RECORDS && (start < SAMPLE_BYTES || lines.len() < 2) {
        let mut cells = StringRecord::new();
        match reader.read_record(&mut cells) {
            Ok(true) => {}
            Ok(false) => break,
            Err(error) if error.is_io_error() => bail!("{error}"),
            Err(_) => return Ok(Err(Fault(start, NOT_UTF8.to_owned()))),
        }
        let end = from + reader.position().byte() as usize;
        if !cells.iter().all(is_blank) {
            lines.push(Line { cells, start, end });
        }
        start = end;
    }
    Ok(Ok(lines))
}

/// The commonest number of cells, with how many lines have it. Where some lines are split, the others may be a title.
fn usual_cells(lines: &[Line]) -> (usize, usize) {
    let is_title = |line: &&Line| line.cells.len() == 1;
    let titles = lines.iter().take(MOST_TITLES).take_while(is_title).count();
    let has_table = lines.len() >= titles + 2 && lines[titles..].iter().all(|line| !is_title(&line));
    let mut counts = HashMap::<usize, usize>::new();
    lines[if has_table { titles } else { 0 }..]
        .iter()
        .for_each(|line| *counts.entry(line.cells.len()).or_default() += 1);
    counts.into_iter().max_by_key(|&(cells, count)| (count, cells)).unwrap_or((1, 0))
}

/// One word above lines of text alone.
fn may_be_one_column(lines: &[Line]) -> bool {
    lines[0].cells.len() == 1 && !lines[0].cells[0].contains(' ') && !lines.iter().any(Line::has_numbers)
}

/// Most TSV has no quoting, and a cell may then start with a quote that ends before the cell does.
fn has_quoting(file: &File, delimiter: u8) -> Result<bool> {
    let is_bare = |cell: &[u8]| {
        let quotes = cell.iter().filter(|&&byte| byte == b'"').count();
        cell.starts_with(b"\"") && !cell.trim_ascii_end().ends_with(b"\"") && quotes % 2 == 0
    };
    Ok(delimiter != b'\t'
        || !file.read(0, file.len().min(SAMPLE_BYTES))?.split(|byte| b"\t\r\n".contains(byte)).any(is_bare))
}

impl Shape {
    pub fn of(file: &File, is_tsv: bool, dialect: &Dialect) -> Result<Result<Self, Fault>> {
        // Excel's first line.
        let (stated, from) = match file.read(0, file.len().min(6))?[..] {
            [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, b'\r' | b'\n'] => (Some(delimiter), 6),
            _ => (None, 0),
        };
        // Of those that split as many lines alike, the one that gives more cells is taken, and then the later one.
        let usual = if is_tsv { *b"|,;\t" } else { *b"|\t;," };
        let mut unclear = None;
        let mut best: Option<((bool, usize, bool, usize), _, _)> = None;
        for delimiter in dialect.delimiter.or(stated).map_or(usual.to_vec(), |delimiter| vec![delimiter]) {
            let lines = match lines(file, from, delimiter)? {
                Ok(lines) => lines,
                Err(fault) => return Ok(Err(fault)),
            };
            let (cells, count) = usual_cells(&lines);
            if cells > 1 && dialect.delimiter.or(stated).is_none() && may_be_one_column(&lines) {
                unclear = (delimiter == usual[usual.len() - 1]).then(|| lines[0].start);
                continue;
            }
            // A comma may be a decimal mark, and then leaves the true delimiter inside a cell of each line.
            let leaves =
                |other: char| lines.iter().filter(|line| line.cells.iter().any(|cell| cell.contains(other))).count();
            let is_mark = delimiter == b',' && [';', '\t'].into_iter().any(|other| leaves(other) == lines.len());
            let score = (cells > 1, count, !is_mark, cells);
            if best.as_ref().is_none_or(|(known, ..)| score >= *known) {
                best = Some((score, delimiter, lines));
            }
        }
        match best {
            Some(((false, ..), ..)) | None if let Some(start) = unclear => {
                let cause = "this may be a title, or the name of the only column; give the option delimiter, as one that the file has or has not";
                Ok(Err(Fault(start, cause.to_owned())))
            }
            Some(((.., cells), ..)) if cells > MOST_COLUMNS => {
                bail!("it has {cells} columns, and the limit is {MOST_COLUMNS}")
            }
            Some(((.., cells), delimiter, lines)) if !lines.is_empty() => {
                Ok(Self::of_lines(&lines, cells, delimiter, has_quoting(file, delimiter)?, dialect))
            }
            _ => bail!("the file has no rows, and so no columns"),
        }
    }

    fn of_lines(
        lines: &[Line],
        cells: usize,
        delimiter: u8,
        has_quoting: bool,
        dialect: &Dialect,
    ) -> Result<Self, Fault> {
        let width = lines.iter().filter(|line| line.cells.len() == cells).map(Line::reach).max().unwrap_or(cells);
        let titles = if width > 1 { titles(lines, cells, width, dialect) } else { 0 };
        let first = &lines[titles];
        if !dialect.header.map_or_else(|| is_header(first, lines.get(titles + 1), width), Ok)? {
            let names = (1..=width).map(|number| format!("column_{number}")).collect();
            return Ok(Self { delimiter, has_quoting, names, start: first.start, header: None, is_padded: false });
        }
        let name = |(cell, number): (&str, usize)| match cell.trim() {
            "" => format!("column_{number}"),
            name => name.to_owned(),
        };
        let names: Vec<_> = first.cells.iter().take(width.max(first.reach())).zip(1..).map(name).collect();
        if let Some(name) = first_repeated(names.iter()) {
            return Err(Fault(first.start, format!("two columns are called '{name}'")));
        }
        let is_padded = names.len() > 1 && first.cells.iter().take(names.len()).skip(1).all(|cell| cell != cell.trim());
        Ok(Self { delimiter, has_quoting, names, start: first.end, header: Some(first.cells.clone()), is_padded })
    }

    /// An empty row is none, and neither is the header again, as where files were joined. `text` gives the record as it
    /// is written: quotes around its first cell alone, where none are needed, make it a row all the same.
    pub fn is_row<T: AsRef<[u8]>>(&self, record: &StringRecord, text: impl FnOnce() -> Result<T>) -> Result<bool> {
        let (is_alone, is_empty) = (self.names.len() == 1, record.iter().all(is_blank));
        // The second is how a lone null is written.
        if !is_empty && (is_alone || self.header.as_ref() != Some(record)) || is_alone && record[0].is_empty() {
            return Ok(true);
        }
        let text = text()?;
        let text = text.as_ref().trim_ascii();
        let needs_quotes = !is_empty && record[0].contains([char::from(self.delimiter), '"', '\n', '\r']);
        let are_all_quoted = text.iter().filter(|&&byte| byte == b'"').count() >= 2 * record.len();
        Ok(record.len() == self.names.len()
            && text.starts_with(b"\"")
            && !needs_quotes
            && (is_alone || !are_all_quoted))
    }

    pub fn check(&self, record: &StringRecord) -> Result<(), String> {
        let (cells, columns) = (record.len(), self.names.len());
        if cells >= columns && record.iter().skip(columns).all(is_blank) {
            return Ok(());
        }
        let delimiter = char::from(self.delimiter).escape_default();
        let hint = if record[0].starts_with('#') { "; comments are not read" } else { "" };
        let start: String = record[0].chars().take(20).collect();
        Err(format!(
            "the row that starts with {start:?} has {cells} cells between '{delimiter}', but the table has {columns} columns{hint}"
        ))
    }

    pub fn cell<'a>(&self, record: &'a StringRecord, column: usize) -> &'a str {
        let cell = record.get(column).unwrap_or_default();
        if self.is_padded { cell.trim() } else { cell }
    }
}

/// The lines above the table. One with several cells is passed over only on the way to a line that must be the header.
fn titles(lines: &[Line], cells: usize, width: usize, dialect: &Dialect) -> usize {
    let start = &lines[..lines.len().min(MOST_TITLES + 1)];
    if dialect.header == Some(false) {
        return start.iter().position(|line| line.cells.len() == cells).unwrap_or(0);
    }
    let plain = start.iter().position(|line| !line.is_plainly_title(cells)).unwrap_or(0);
    // pandas leaves the name of its index empty.
    let names_all =
        |line: &Line| line.reach() == width && line.filled() + usize::from(is_blank(&line.cells[0])) == width;
    match start.iter().position(names_all) {
        Some(at) if !lines[at].has_numbers() && lines[at + 1..].iter().any(Line::has_numbers) => at,
        _ => plain,
    }
}

fn is_header(line: &Line, next: Option<&Line>, width: usize) -> Result<bool, Fault> {
    let cells = || line.cells.iter().take(width).map(str::trim);
    let Some(number) = cells().find(|cell| is_number(cell)) else { return Ok(true) };
    // These are the names that pandas gives to an array's columns, but above integers they may as well be a row.
    let has_integers = |line: &Line| line.cells.iter().take(width).all(|cell| cell.trim().parse::<i64>().is_ok());
    if !(has_integers(line) && next.is_none_or(has_integers))
        && cells().filter(|cell| is_number(cell)).zip(0usize..).all(|(cell, place)| cell == place.to_string())
        && cells().filter(|cell| is_number(cell)).count() > 1
    {
        return Ok(true);
    }
    if cells().all(is_number) && cells().any(|cell| cell.parse::<i64>().is_err()) {
        return Ok(false);
    }
    Err(Fault(line.start, format!("{number} may be a name or a value; give the option header 'true' or 'false'")))
}
