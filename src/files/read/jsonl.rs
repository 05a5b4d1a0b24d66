//! One JSON object on each line. It is read twice: once when it is opened, for its types, and then for its values.

use std::borrow::Cow;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::json::ReaderBuilder;
use serde::de::DeserializeSeed;
use tensql_core::column::{BATCH_BYTES, batch_of};
use tensql_core::{Error, Result, bail, fault};

use super::json_types::{Tally, Type, Widen};
use super::text::{is_exact_float, utf8};
use super::{Batches, Reader, Request, Unit, check_room};
use crate::files::File;
use crate::files::file::damaged;

const MOST_LINE_BYTES: usize = 256 << 20;

/// The most rows in a unit, times the keys. A key takes room also in the rows that lack it.
const MOST_UNIT_CELLS: usize = 1 << 22;

/// What Python writes for the floats that JSON lacks, and the text that Arrow's decoder takes for each.
const NOT_FINITE: [(&[u8], &[u8]); 3] = [(b"NaN", b"\"NaN\""), (b"Infinity", b"\"inf\""), (b"-Infinity", b"\"-inf\"")];

pub(super) struct Jsonl {
    file: File,
    schema: SchemaRef,
    ranges: Vec<Range<usize>>,
    units: Vec<Unit>,
}

/// The length of a character that is escaped as two surrogates.
const PAIR_BYTES: usize = 12;

/// The character of the escaped surrogates that `json` starts with. Arrow's decoder gets half of such characters wrong.
fn surrogate_pair(json: &[u8]) -> Option<char> {
    let escapes = json.get(..PAIR_BYTES).filter(|escapes| escapes[..3].eq_ignore_ascii_case(br"\ud"))?;
    let text: String = serde_json::from_slice(&[b"\"", escapes, b"\""].concat()).ok()?;
    text.chars().next().filter(|character| character.len_utf16() == 2)
}

/// `json` with what `spell` makes of each entry of [`NOT_FINITE`] that stands outside a string, and without surrogates.
fn respelt(json: &[u8], spell: impl Fn(&'static [u8]) -> &'static [u8]) -> Cow<'_, [u8]> {
    let (mut result, mut copied, mut position, mut in_string) = (Vec::new(), 0, 0, false);
    if !br"NI\".iter().any(|byte| json.contains(byte)) {
        return json.into();
    }
    while let Some(&byte) = json.get(position) {
        in_string ^= byte == b'"';
        let word = || NOT_FINITE.into_iter().find(|(word, _)| json[position..].starts_with(word));
        position += match byte {
            b'\\' if let Some(character) = surrogate_pair(&json[position..]) => {
                result.extend(json[copied..position].iter().chain(character.encode_utf8(&mut [0; 4]).as_bytes()));
                copied = position + PAIR_BYTES;
                PAIR_BYTES
            }
            b'\\' => 2,
            b'N' | b'I' | b'-' if !in_string && let Some((word, text)) = word() => {
                result.extend([&json[copied..position], spell(text)].into_iter().flatten());
                copied = position + word.len();
                word.len()
            }
            _ => 1,
        };
    }
    result.extend(&json[copied..]);
    result.into()
}

fn widen(known: &mut Type, tally: &mut Tally, line: &[u8]) -> Result<()> {
    // Spaces keep the float from joining digits beside it into a number.
    let line = respelt(line, |_| b" 0.5 ");
    let mut parser = serde_json::Deserializer::from_slice(&line);
    let parsed = Widen::new(known, tally).deserialize(&mut parser).and_then(|()| parser.end());
    parsed.map_err(|error| explained(&error, &line))?;
    match std::mem::take(&mut tally.has_vast).then(|| rounded_integer(&line)).flatten() {
        Some(digits) => bail!("the integer {digits} has more than 64 bits, and would be rounded; put it in quotes"),
        None => Ok(()),
    }
}

fn explained(error: &serde_json::Error, line: &[u8]) -> Error {
    let (before, rest) = line.split_at(error.column().saturating_sub(1).min(line.len()));
    let text = error.to_string();
    match rest {
        [b'#', ..] | [b'/', b'/' | b'*', ..] => fault!("this is a comment, and JSONL has none"),
        [b'`', ..] => fault!("this is Markdown's fence, and not JSON"),
        [b'{', ..] if before.trim_ascii_start().contains(&b'\r') => {
            fault!("the lines end in a bare CR; save the file with LF or CRLF")
        }
        _ if str::from_utf8(line).is_err() => fault!("the text is not UTF-8"),
        _ if error.is_eof() => {
            fault!("the value does not end on its line: the file is cut short, or is JSON and not JSONL")
        }
        _ => fault!("{}", text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause)),
    }
}

/// The first integer in valid JSON that neither 64 bits nor a float hold.
fn rounded_integer(json: &[u8]) -> Option<&str> {
    let (mut in_string, mut is_escaped) = (false, false);
    let words = json.split(|&byte| {
        let was_escaped = std::mem::replace(&mut is_escaped, byte == b'\\');
        is_escaped &= !was_escaped;
        in_string ^= byte == b'"' && !was_escaped;
        in_string || !(byte.is_ascii_digit() || b"+-.eE".contains(&byte))
    });
    let is_rounded = |word: &&str| {
        !word.contains(['.', 'e', 'E'])
            && !is_exact_float(word)
            && word.parse::<i64>().is_err()
            && word.parse::<u64>().is_err()
    };
    words.filter_map(|word| str::from_utf8(word).ok()).find(is_rounded)
}

impl Jsonl {
    pub fn open(file: File) -> Result<Self> {
        let file = utf8(file)?;
        let (mut lines, mut line) = (BufReader::with_capacity(BATCH_BYTES.min(file.len()), file.cursor()), Vec::new());
        let (mut known, mut tally, mut parts, mut end) =
            (Type::default(), Tally::default(), Vec::<(Range<usize>, usize)>::new(), 0);
        for number in 1usize.. {
            line.clear();
            match lines.by_ref().take(MOST_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line)? {
                0 => break,
                1..=MOST_LINE_BYTES => end += line.len(),
                _ => bail!("line {number} has more than {MOST_LINE_BYTES} bytes"),
            }
            if line.iter().all(|byte| b" \t\r\n".contains(byte)) {
                continue;
            }
            tally.line = number;
            widen(&mut known, &mut tally, &line).map_err(|error| error.context(format_args!("line {number}")))?;
            match parts.last_mut() {
                Some((range, rows)) if end - range.start <= BATCH_BYTES && *rows * tally.keys < MOST_UNIT_CELLS => {
                    (range.end, *rows) = (end, *rows + 1)
                }
                _ => parts.push((end - line.len()..end, 1)),
            }
        }
        let DataType::Struct(fields) = known.to_arrow()? else { bail!("the file has no rows, and so no columns") };
        let unit = |(range, rows): &(Range<usize>, usize)| {
            let bytes = fields.iter().map(|field| if field.data_type().is_nested() { range.len() } else { 8 * rows });
            Unit { rows: *rows, bytes: bytes.collect(), by_rows: false }
        };
        let (units, ranges) = (parts.iter().map(unit).collect(), parts.into_iter().map(|(range, _)| range).collect());
        Ok(Self { file, schema: Arc::new(Schema::new(fields)), ranges, units })
    }
}

impl Reader for Jsonl {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn units(&self) -> &[Unit] {
        &self.units
    }

    fn decode(&self, request: &Request) -> Result<Batches> {
        let (unit, columns) = (request.unit, &request.numbers());
        let (schema, rows, range) =
            (Arc::new(self.schema.project(columns)?), self.units[unit].rows, &self.ranges[unit]);
        if columns.is_empty() {
            return request.answer(batch_of(schema, Vec::new(), rows)?);
        }
        // A number of one digit takes two bytes here, and some forty while it is decoded.
        check_room(20 * range.len())?;
        let mut decoder = ReaderBuilder::new(schema).with_batch_size(rows).build_decoder()?;
        decoder.decode(&respelt(&self.file.read(range.start, range.len())?, |text| text))?;
        request.answer(decoder.flush()?.ok_or_else(damaged)?)
    }

    fn guesses_types(&self) -> bool {
        true
    }
}
