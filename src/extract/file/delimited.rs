//! CSV and its relatives: finds the delimiter and the header, and turns records into columns of text.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringBuilder};
use encoding_rs::Encoding;

use super::Plain;
use super::records::{Chunk, Record, Records, Room};
use crate::config::Plan;
use crate::error::{Error, Result};
use crate::extract::{BATCH_BYTES, BATCH_ROWS, Batch, Description, Input, Malformed, Parts, SourceColumn, deferred};
use crate::value::{ColumnType, DecimalMark};

/// How far down a header is looked for.
const TITLE_ROWS: usize = 50;
/// The rows of a batch by which the size of its columns is guessed.
const SAMPLE: usize = 16;
pub(crate) const TOTALS: [&str; 9] =
    ["total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "合计", "总计"];

pub(crate) struct Delimited {
    file: Plain,
    /// It was written from a sheet, whose rows are short where their last cells are empty.
    is_sheet: bool,
    encoding: Option<&'static Encoding>,
    header: Header,
    description: Description,
}

#[derive(PartialEq)]
pub(crate) struct Header {
    pub(crate) delimiter: u8,
    rows_before: usize,
    pub(crate) line: i64,
    pub(crate) fields: Vec<String>,
    names_the_key: bool,
}

impl Header {
    /// The first row that names the key. Failing that, the widest, so that the error can list the columns.
    fn find(file: &Plain, (plan, encoding): (&Plan, Option<&'static Encoding>), delimiter: u8) -> Result<Option<Self>> {
        let mut records = Records::open(file, encoding, delimiter)?;
        let mut widest: Option<Self> = None;
        for rows_before in 0..TITLE_ROWS {
            let mut chunk = Chunk::default();
            match records.read(&mut chunk) {
                Ok(true) => {}
                // Under the wrong delimiter a quote can seem to be left open.
                Err(error) if widest.is_none() => return Err(error),
                _ => break,
            }
            let fields = chunk.lossy_fields(&chunk.records[0]);
            let has = |key: &String| fields.iter().any(|field| plan.means(key, plan.stored_name(unpadded(field))));
            let key = &plan.settings.key;
            let names_the_key = !key.is_empty() && key.iter().all(has);
            let header = Self { delimiter, rows_before, line: chunk.records[0].line, names_the_key, fields };
            if header.names_the_key {
                return Ok(Some(header));
            }
            if header.width() > widest.as_ref().map_or(0, Self::width) {
                widest = Some(header);
            }
        }
        Ok(widest)
    }

    /// Typed by hand as `a, b, c`. The space after each delimiter is then no part of a value.
    pub(crate) fn is_spaced(&self) -> bool {
        self.width() > 1
            && self.fields[1..self.width()].iter().all(|name| name.starts_with(' '))
            && !self.fields[0].starts_with(' ')
    }

    /// Without the empty columns that spreadsheets leave at the right.
    fn width(&self) -> usize {
        self.fields.iter().rposition(|field| !field.trim().is_empty()).map_or(0, |last| last + 1)
    }
}

/// A sum's label, below a number in the first column.
fn is_total(first: &str, above: &str) -> bool {
    let is_label = |label: &&str| first.trim().trim_end_matches(':').eq_ignore_ascii_case(label);
    first.len() < 16
        && !first.starts_with(|c: char| c.is_ascii_digit())
        && TOTALS.iter().any(is_label)
        && above.trim().parse::<f64>().is_ok()
}

/// Why a row is bad, and the way out.
pub(crate) fn total(label: &str) -> (String, &'static str) {
    (format!("{label:?} looks like a total, and not a row"), "take it out of the export")
}

pub(crate) fn misshapen(found: usize, width: usize) -> (String, &'static str) {
    let hint = if found < width {
        "look for a stray quote in that row"
    } else {
        "put quotes around a value that holds the delimiter"
    };
    (format!("the row has {found} fields and the header has {width}"), hint)
}

pub(crate) fn cut_off(file: &Plain, line: i64, (found, width): (usize, usize)) -> Error {
    Error::refused(format!(
        "{} stops in mid-row: line {line} has {found} of {width} fields and no line break",
        file.label
    ))
    .with_hint("the file was cut off; export it again, or end the line if the row is whole")
}

fn unpadded(name: &str) -> &str {
    if name.starts_with(' ') { unquoted(name.trim()) } else { name }.trim()
}

/// After `, ` a quote is part of the field as far as the parser knows.
fn unquoted(field: &str) -> &str {
    field
        .strip_prefix('"')
        .and_then(|field| field.strip_suffix('"'))
        .filter(|inner| !inner.contains('"'))
        .unwrap_or(field)
}

impl Delimited {
    pub(super) fn of_sheet(file: Plain, plan: &Plan) -> Result<Self> {
        let mut sheet = Self::read_header(file, (plan, None), b",")?;
        (sheet.is_sheet, sheet.description.has_lines) = (true, false);
        Ok(sheet)
    }

    pub(super) fn names_the_key(&self) -> bool {
        self.header.names_the_key
    }

    pub(crate) fn into_header(self) -> (Description, Header) {
        (self.description, self.header)
    }

    pub(crate) fn open(file: Plain, plan: &Plan, delimiters: &[u8]) -> Result<Self> {
        Self::read_header(file, (plan, plan.encoding), delimiters)
    }

    fn read_header(
        file: Plain,
        (plan, encoding): (&Plan, Option<&'static Encoding>),
        delimiters: &[u8],
    ) -> Result<Self> {
        let (found, errors): (Vec<_>, Vec<_>) = itertools::Itertools::partition_result(
            delimiters.iter().map(|delimiter| Header::find(&file, (plan, encoding), *delimiter)),
        );
        let best = found.into_iter().flatten().min_by_key(|header| Reverse((header.names_the_key, header.width())));
        let header = best.ok_or_else(|| {
            errors.into_iter().next().unwrap_or_else(|| {
                Error::refused(format!("{} is empty: it has no header", file.label)).with_hint("export it again")
            })
        })?;
        if header.fields.iter().any(|name| name.contains(['\u{fffd}', '\0'])) {
            return Err(file.not_utf8(header.rows_before as i64 + 1));
        }
        let columns = header.fields[..header.width()].iter().enumerate().map(|(position, name)| {
            let name = Some(unpadded(name)).filter(|name| !name.is_empty());
            let name = name.map_or_else(|| format!("column{}", position + 1), str::to_owned);
            SourceColumn { name, column_type: ColumnType::Unknown, loose: true }
        });
        let description = Description {
            label: file.label.clone(),
            columns: columns.collect(),
            has_lines: true,
            decimal: if header.delimiter == b';' { DecimalMark::Unknown } else { DecimalMark::LikelyPoint },
            weight: file.size(),
            ..Description::default()
        };
        Ok(Self { file, is_sheet: false, encoding, header, description })
    }

    /// `above` is the first field of the row before the chunk.
    fn batch<'a>(&self, chunk: &'a Chunk, mut above: &'a str, wanted: &[usize]) -> Result<Batch> {
        let text = chunk.text().map_err(|line| self.file.not_utf8(line))?;
        let width = self.description.columns.len();
        let mut batch = Batch { weight: chunk.size() as u64, ..Batch::default() };
        let (rows, is_spaced) = (chunk.records.len(), self.header.is_spaced());
        let builder = |&position: &usize| {
            let sampled = chunk.records.iter().take(SAMPLE).filter(|record| position < record.width());
            let sampled: usize = sampled.map(|record| chunk.span(record, position).len() + 2).sum();
            StringBuilder::with_capacity(rows, text.len().min(sampled * rows / SAMPLE))
        };
        let mut columns: Vec<_> = wanted.iter().map(builder).collect();
        for record in &chunk.records {
            let fields = (0..record.width()).map(|field| &text[chunk.span(record, field)]);
            // A second header is what joining files with `cat` leaves, and a fence what copying from Markdown does.
            let is_fence = record.width() == 1 && width > 1 && fields.clone().all(|field| field.trim() == "```");
            if is_fence || fields.clone().all(|field| field.trim().is_empty()) || fields.clone().eq(&self.header.fields)
            {
                continue;
            }
            let first = &text[chunk.span(record, 0)];
            let total = is_total(first, above).then(|| total(first));
            if let Some((reason, hint)) = self.fault(record, fields.clone())?.or(total) {
                let fields = fields.map(|field| Some(field.to_owned()).filter(|field| !field.is_empty())).collect();
                batch.malformed.push(Malformed { line: record.line, reason, hint, fields });
                continue;
            }
            if record.width() < width && !self.is_sheet {
                batch.padded.push(record.line);
            }
            batch.lines.push(record.line);
            above = first;
            for (values, &position) in columns.iter_mut().zip(wanted) {
                let mut field = if position < record.width() { &text[chunk.span(record, position)] } else { "" };
                if is_spaced && position > 0 {
                    field = unquoted(field.strip_prefix(' ').unwrap_or(field));
                }
                values.append_option(Some(field).filter(|field| !field.is_empty()));
            }
        }
        batch.columns = columns.iter_mut().map(|values| Arc::new(values.finish()) as ArrayRef).collect();
        Ok(batch)
    }

    /// Why a record is a bad row, and the way out.
    fn fault<'a>(
        &self,
        record: &Record,
        mut fields: impl Iterator<Item = &'a str>,
    ) -> Result<Option<(String, &'static str)>> {
        let (found, width) = (record.width(), self.description.columns.len());
        if found < width && record.unterminated {
            return Err(cut_off(&self.file, record.line, (found, width)));
        }
        let is_bad = if found < width {
            fields.any(|field| field.contains('\n') && !self.is_sheet)
        } else {
            found > self.header.fields.len()
                || (found > width && fields.skip(width).any(|field| !field.trim().is_empty()))
        };
        Ok(is_bad.then(|| misshapen(found, width)))
    }
}

impl Input for Delimited {
    fn description(&self) -> &Description {
        &self.description
    }

    fn read(&mut self, wanted: &[usize]) -> Result<Parts<'_>> {
        let mut records = Records::open(&self.file, self.encoding, self.header.delimiter)?;
        records.by_number = self.is_sheet;
        for _ in 0..=self.header.rows_before {
            records.read(&mut Chunk::default())?;
        }
        let (file, wanted, mut last) = (&*self, wanted.to_vec(), String::new());
        let mut room = Room::default();
        let mut next_part = move || {
            let mut chunk = Chunk::with(room);
            while chunk.records.len() < BATCH_ROWS && chunk.size() < BATCH_BYTES && records.read(&mut chunk)? {}
            room = chunk.room_for_next();
            let (wanted, above) = (wanted.clone(), last.clone());
            let mut firsts = chunk.records.iter().rev().map(|record| chunk.lossy_fields(record).swap_remove(0));
            last = firsts.find(|first| !first.trim().is_empty()).unwrap_or_default();
            Ok((!chunk.records.is_empty()).then(|| deferred(move || file.batch(&chunk, &above, &wanted))))
        };
        Ok(Box::new(std::iter::from_fn(move || next_part().transpose())))
    }
}
