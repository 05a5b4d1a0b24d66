//! CSV and TSV. A file is read twice: once when it is opened, for its types, and then for its values.

mod dates;
mod kinds;
mod numbers;
mod shape;
mod survey;

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use csv::{ReaderBuilder, StringRecord};
use serde::{Deserialize, Serialize};
use tensql_core::column::{BATCH_BYTES, batch_of};
use tensql_core::{Error, Result, fault};

use super::{Batches, Reader, Request, Unit, text};
use crate::files::File;
use crate::files::file::changed;
use kinds::Kind;
use shape::Shape;
use survey::Survey;

/// What a user says of a file, in place of what it would be taken for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Dialect {
    pub delimiter: Option<u8>,
    pub header: Option<bool>,
    pub decimal: Option<char>,
    pub date_format: Option<String>,
}

/// A fault, at the record that starts at a byte.
struct Fault(usize, String);

pub(super) struct Csv {
    file: File,
    shape: Shape,
    kinds: Vec<Kind>,
    schema: SchemaRef,
    ranges: Vec<Range<usize>>,
    units: Vec<Unit>,
}

fn records<R: std::io::Read>(source: R, delimiter: u8, has_quoting: bool) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(delimiter).quoting(has_quoting).has_headers(false).flexible(true).from_reader(source)
}

/// The parser counts no bare CR, and has a record start before the empty lines above it.
fn at_line(file: &File, Fault(start, cause): Fault) -> Error {
    let bytes =
        std::io::Read::bytes(std::io::BufReader::new(file.buffered(BATCH_BYTES).cursor())).map_while(|byte| byte.ok());
    let before = bytes.enumerate().take_while(|&(at, byte)| at < start || matches!(byte, b'\r' | b'\n'));
    let (ends, _) = before.fold((0, 0), |(ends, last), (_, byte)| {
        (ends + usize::from(byte == b'\r' || byte == b'\n' && last != b'\r'), byte)
    });
    fault!("line {}: {cause}", ends + 1)
}

impl Csv {
    pub fn open(file: File, is_tsv: bool, dialect: &Dialect) -> Result<Self> {
        let file = text::utf8(file)?;
        let located = |fault| at_line(&file, fault);
        let shape = Shape::of(&file, is_tsv, dialect)?.map_err(located)?;
        let body = file.part(shape.start, file.len() - shape.start)?;
        let (mut reader, mut record) =
            (records(body.buffered(BATCH_BYTES).cursor(), shape.delimiter, shape.has_quoting), StringRecord::new());
        let mut survey = Survey::new(shape.names.len(), dialect);
        loop {
            let start = shape.start + reader.position().byte() as usize;
            match reader.read_record(&mut record) {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) if error.is_io_error() => return Err(fault!("{error}")),
                Err(_) => return Err(located(Fault(start, shape::NOT_UTF8.to_owned()))),
            }
            let end = shape.start + reader.position().byte() as usize;
            if end == file.len() && has_open_quote(&record, &file.read(start, end - start)?) {
                return Err(located(Fault(start, "a quote is opened and never closed".to_owned())));
            }
            if !shape.is_row(&record, || file.read(start, end - start))? {
                continue;
            }
            shape.check(&record).map_err(|cause| located(Fault(start, cause)))?;
            survey.add(&record, start..end);
        }
        let (guesses, parts) = survey.finish().map_err(located)?;
        let kinds = kinds::decide(&guesses, &shape, dialect).map_err(located)?;
        let field = |(name, kind): (&String, &Kind)| Field::new(name, kind.to_arrow(), true);
        let schema = Arc::new(Schema::new(shape.names.iter().zip(&kinds).map(field).collect::<Vec<_>>()));
        let texts = kinds.iter().filter(|kind| matches!(kind, Kind::Text)).count();
        let unit = |(range, rows): &(Range<usize>, usize)| {
            let bytes =
                kinds.iter().map(|kind| if matches!(kind, Kind::Text) { range.len() / texts } else { 8 * rows });
            Unit { rows: *rows, bytes: bytes.collect(), by_rows: false }
        };
        let (units, ranges) = (parts.iter().map(unit).collect(), parts.into_iter().map(|(range, _)| range).collect());
        Ok(Self { file, shape, kinds, schema, ranges, units })
    }
}

/// The parser takes all that follows such a quote for one cell.
fn has_open_quote(last: &StringRecord, text: &[u8]) -> bool {
    last.iter().next_back().is_some_and(|cell| cell.contains(['\r', '\n']))
        && text.iter().rev().skip_while(|byte| byte.is_ascii_whitespace()).take_while(|&&byte| byte == b'"').count() % 2
            == 0
}

impl Reader for Csv {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn units(&self) -> &[Unit] {
        &self.units
    }

    fn decode(&self, request: &Request) -> Result<Batches> {
        let (range, columns) = (&self.ranges[request.unit], request.numbers());
        // The text of each wanted column's cells, and where each ends.
        let mut cells = vec![(String::new(), vec![0]); columns.len()];
        if !columns.is_empty() {
            let text = self.file.read(range.start, range.len())?;
            let (mut reader, mut record) =
                (records(&text[..], self.shape.delimiter, self.shape.has_quoting), StringRecord::new());
            let mut end = 0;
            while reader.read_record(&mut record).map_err(|_| changed())? {
                let start = std::mem::replace(&mut end, reader.position().byte() as usize);
                if self.shape.is_row(&record, || Ok(&text[start..end]))? {
                    for ((text, ends), &column) in cells.iter_mut().zip(&columns) {
                        text.push_str(self.shape.cell(&record, column));
                        ends.push(text.len());
                    }
                }
            }
        }
        let array = |((text, ends), &column): (&(String, Vec<usize>), &usize)| {
            self.kinds[column].array(ends.windows(2).map(|ends| &text[ends[0]..ends[1]]))
        };
        let arrays = cells.iter().zip(&columns).map(array).collect::<Result<_>>()?;
        request.answer(batch_of(Arc::new(self.schema.project(&columns)?), arrays, self.units[request.unit].rows)?)
    }

    fn guesses_types(&self) -> bool {
        true
    }
}
