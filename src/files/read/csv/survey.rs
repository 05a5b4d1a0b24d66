//! The pass over a file's rows that finds their types, and the lines at either end that are no rows.

use std::ops::Range;

use csv::StringRecord;
use tensql_core::column::BATCH_BYTES;

use super::kinds::Guess;
use super::numbers::Number;
use super::{Dialect, Fault};

const TOTALS: [&str; 6] = ["total", "totals", "grand total", "sum", "gesamt", "summe"];

/// A record, and its bytes.
type Row = (StringRecord, Range<usize>);

pub(super) struct Survey {
    guesses: Vec<Guess>,
    /// Runs of rows, each with its bytes and their number.
    parts: Vec<(Range<usize>, usize)>,
    rows: usize,
    /// It may hold units, and so is admitted last.
    first: Option<Row>,
    /// One that is called a total, which waits to see if it is the last.
    total: Option<Row>,
    /// Whether every line after the header is said to be a row.
    takes_all: bool,
}

fn is_called_total(record: &StringRecord) -> bool {
    let label = record.iter().map(str::trim).find(|cell| !cell.is_empty()).unwrap_or_default();
    TOTALS.iter().any(|word| label.trim_end_matches(':').eq_ignore_ascii_case(word))
}

impl Survey {
    pub fn new(columns: usize, dialect: &Dialect) -> Self {
        let (guesses, takes_all) = (vec![Guess::new(dialect); columns], dialect.header.is_some());
        Self { guesses, parts: Vec::new(), rows: 0, first: None, total: None, takes_all }
    }

    pub fn add(&mut self, record: &StringRecord, bytes: Range<usize>) {
        if let Some((earlier, bytes)) = self.total.take() {
            self.count(&earlier, bytes);
        }
        if self.rows >= 2 && !self.takes_all && is_called_total(record) {
            self.total = Some((record.clone(), bytes));
        } else {
            self.count(record, bytes);
        }
    }

    fn count(&mut self, record: &StringRecord, bytes: Range<usize>) {
        if self.rows == 0 {
            self.first = Some((record.clone(), bytes.clone()));
        } else {
            self.admit(record, bytes.start);
        }
        self.rows += 1;
        match self.parts.last_mut() {
            Some((range, rows)) if bytes.end - range.start <= BATCH_BYTES => {
                (range.end, *rows) = (bytes.end, *rows + 1)
            }
            _ => self.parts.push((bytes, 1)),
        }
    }

    fn admit(&mut self, record: &StringRecord, start: usize) {
        self.guesses.iter_mut().zip(record).for_each(|(guess, cell)| guess.admit(cell, start));
    }

    /// For each column that is not text so far, and in which the record has something: whether that fits.
    fn fits(&self, record: &StringRecord) -> Vec<bool> {
        let fits = |(guess, cell): (&Guess, &str)| {
            let mut with_it = guess.clone();
            with_it.admit(cell, 0);
            (guess.is_typed() && !cell.trim().is_empty()).then(|| with_it.is_typed())
        };
        self.guesses.iter().zip(record).filter_map(fits).collect()
    }

    /// The guesses, and the runs of rows.
    #[expect(clippy::type_complexity)]
    pub fn finish(mut self) -> Result<(Vec<Guess>, Vec<(Range<usize>, usize)>), Fault> {
        const HOW: &str = "as in read_tensors(path, NULL, {header: true})";
        let unclear = |start, what| {
            Fault(
                start,
                format!("this may be {what}; remove it or, if it is a row, give the option header 'true', {HOW}"),
            )
        };
        if let Some((first, bytes)) = self.first.take() {
            // A code such as 007 is no number, but no unit either.
            let is_number = |cell: &str| Number::parse(cell, '.').is_some() || cell.parse::<u128>().is_ok();
            let (fits, has_numbers) = (self.fits(&first), first.iter().map(str::trim).any(is_number));
            if !self.takes_all && self.rows > 2 && !has_numbers && !fits.is_empty() && !fits.contains(&true) {
                return Err(unclear(bytes.start, "a line of units, or more of the header"));
            }
            self.admit(&first, bytes.start);
        }
        if let Some((last, bytes)) = self.total.take() {
            if self.guesses.iter().zip(&last).any(|(guess, cell)| guess.adds_up_to(cell))
                || self.fits(&last).contains(&false)
            {
                return Err(unclear(bytes.start, "a line of totals"));
            }
            self.count(&last, bytes);
        }
        Ok((self.guesses, self.parts))
    }
}
