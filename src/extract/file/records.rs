//! Splits delimited text into records, and notices a file that was cut off.

use std::io::BufRead;
use std::ops::Range;

use csv_core::ReadRecordResult;
use encoding_rs::Encoding;
use memchr::{memchr_iter, memchr3};

use super::{LONGEST_ROW, Plain};
use crate::error::{Error, Result};
use crate::extract::{MOST_COLUMNS, too_wide};

/// The room that the parser is given at a time.
const STEP: usize = 512;
const MOST_FIELDS: usize = 4 * MOST_COLUMNS;

/// Many records' fields, unquoted.
#[derive(Default)]
pub(super) struct Chunk {
    bytes: Vec<u8>,
    used: usize,
    /// Where each field ends, counted from the start of its record.
    ends: Vec<usize>,
    ends_used: usize,
    /// How many of the bytes are delimiters.
    gaps: usize,
    pub(super) records: Vec<Record>,
}

pub(super) struct Record {
    pub(super) line: i64,
    start: usize,
    fields: Range<usize>,
    /// One if the delimiters still stand between its fields, and else zero.
    gap: usize,
    /// No line break follows it.
    pub(super) unterminated: bool,
}

impl Record {
    pub(super) fn width(&self) -> usize {
        self.fields.len()
    }
}

/// A chunk's bytes, fields and records.
#[derive(Clone, Copy, Default)]
pub(super) struct Room(usize, usize, usize);

impl Chunk {
    pub(super) fn with(Room(bytes, fields, records): Room) -> Self {
        let (bytes, ends, records) =
            (Vec::with_capacity(bytes), Vec::with_capacity(fields), Vec::with_capacity(records));
        Self { bytes, ends, records, ..Self::default() }
    }

    /// The next is much like this one, and growing a chunk copies it.
    pub(super) fn room_for_next(&self) -> Room {
        Room(self.used + self.used / 16 + STEP, self.ends_used + STEP, self.records.len())
    }

    pub(super) fn size(&self) -> usize {
        self.used + self.ends_used - self.gaps
    }

    pub(super) fn span(&self, record: &Record, field: usize) -> Range<usize> {
        let ends = &self.ends[record.fields.clone()];
        let start = if field == 0 { 0 } else { ends[field - 1] + record.gap };
        record.start + start..record.start + ends[field]
    }

    /// Adds a record that has no quote, and so needs no parser.
    fn add_unquoted(&mut self, text: &[u8], delimiter: u8, line: i64) {
        let (start, first_field) = (self.used, self.ends_used);
        self.bytes.truncate(start);
        self.bytes.extend_from_slice(text);
        self.ends.truncate(first_field);
        self.ends.extend(memchr_iter(delimiter, text));
        self.gaps += self.ends.len() - first_field;
        self.ends.push(text.len());
        (self.used, self.ends_used) = (self.bytes.len(), self.ends.len());
        self.records.push(Record { line, start, fields: first_field..self.ends_used, gap: 1, unterminated: false });
    }

    pub(super) fn lossy_fields(&self, record: &Record) -> Vec<String> {
        (0..record.width()).map(|field| String::from_utf8_lossy(&self.bytes[self.span(record, field)]).into()).collect()
    }

    /// The text that `span` indexes, or the line of the first bytes that are not UTF-8.
    pub(super) fn text(&self) -> Result<&str, i64> {
        let line_at =
            |at: usize| self.records.iter().take_while(|record| record.start <= at).last().map_or(1, |r| r.line);
        let text = str::from_utf8(&self.bytes[..self.used]).map_err(|error| line_at(error.valid_up_to()))?;
        if text.is_ascii() {
            return Ok(text);
        }
        // Two stray bytes on either side of a delimiter can look like one character once it is taken out.
        let split = |record: &&Record| (0..record.width()).any(|field| text.get(self.span(record, field)).is_none());
        self.records.iter().find(split).map_or(Ok(text), |record| Err(record.line))
    }
}

pub(super) struct Records {
    file: Plain,
    input: Box<dyn BufRead + Send>,
    parser: csv_core::Reader,
    delimiter: u8,
    line: i64,
    /// A record is known by its number, whatever line breaks it holds.
    pub(super) by_number: bool,
}

impl Records {
    pub(super) fn open(file: &Plain, encoding: Option<&'static Encoding>, delimiter: u8) -> Result<Self> {
        Ok(Self {
            file: file.clone(),
            input: Box::new(file.text(encoding)?),
            by_number: false,
            parser: csv_core::ReaderBuilder::new().delimiter(delimiter).build(),
            delimiter,
            line: 0,
        })
    }

    /// Adds the next record to `chunk`. Returns false at the end of the file.
    pub(super) fn read(&mut self, chunk: &mut Chunk) -> Result<bool> {
        let (start, first_field) = (chunk.used, chunk.ends_used);
        let mut line = None;
        loop {
            let input = self.input.fill_buf().map_err(|error| self.file.unreadable(&error))?;
            let at_end = input.is_empty();
            if line.is_none() {
                let breaks = input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n'));
                let counted = self.parser.line() + breaks.clone().filter(|byte| **byte == b'\n').count() as u64;
                let rest = &input[breaks.count()..];
                // Where lines end in a bare carriage return, the parser counts none.
                line = (!rest.is_empty()).then(|| (counted as i64).max(self.line + 1));
                // The parser reads the first record, since it looks for a byte-order mark in the first that it is given.
                if let Some(text) = unquoted_line(rest).filter(|_| self.line > 0) {
                    self.line = line.filter(|_| !self.by_number).unwrap_or(self.line + 1);
                    chunk.add_unquoted(text, self.delimiter, self.line);
                    let read = input.len() - rest.len() + text.len();
                    self.input.consume(read);
                    self.parser.set_line(counted);
                    return if chunk.ends_used - first_field > MOST_FIELDS {
                        Err(too_wide(&self.file.label))
                    } else {
                        Ok(true)
                    };
                }
            }
            if at_end && line.is_none() {
                return Ok(false);
            }
            // A line break ends the last record, unless it falls inside an open quote.
            let input = if at_end { b"\n" } else { input };
            let (result, read, written, ended) =
                self.parser.read_record(input, &mut chunk.bytes[chunk.used..], &mut chunk.ends[chunk.ends_used..]);
            self.input.consume(if at_end { 0 } else { read });
            chunk.used += written;
            chunk.ends_used += ended;
            match result {
                _ if chunk.used - start + chunk.ends_used - first_field > LONGEST_ROW => {
                    return Err(self.file.too_long(line.unwrap_or(self.line)));
                }
                _ if chunk.ends_used - first_field > MOST_FIELDS => return Err(too_wide(&self.file.label)),
                ReadRecordResult::Record => {
                    self.line = line.filter(|_| !self.by_number).unwrap_or(self.line + 1);
                    let fields = first_field..chunk.ends_used;
                    chunk.records.push(Record { line: self.line, start, fields, gap: 0, unterminated: at_end });
                    return Ok(true);
                }
                _ if at_end && read > 0 => return Err(self.unclosed_quote(line.unwrap_or(self.line))),
                ReadRecordResult::OutputFull => chunk.bytes.resize(chunk.used + STEP, 0),
                ReadRecordResult::OutputEndsFull => chunk.ends.resize(chunk.ends_used + STEP / 8, 0),
                ReadRecordResult::InputEmpty | ReadRecordResult::End => {}
            }
        }
    }

    fn unclosed_quote(&self, line: i64) -> Error {
        Error::refused(format!("{} ends inside a quoted field of the row on line {line}", self.file.label))
            .with_hint("the file was cut off, or that row has a stray quote; export it again")
    }
}

/// The first line, if it ends within `input` and holds no quote.
fn unquoted_line(input: &[u8]) -> Option<&[u8]> {
    memchr3(b'\n', b'\r', b'"', input).filter(|end| input[*end] != b'"').map(|end| &input[..end])
}
