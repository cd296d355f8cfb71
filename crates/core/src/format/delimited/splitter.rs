//! Splits one record into its fields. The CSV parser takes any quoting, so what it makes of a record is checked here.

use csv_core::ReadRecordResult;
use memchr::{memchr, memchr2, memchr3};

use super::chunk::Chunk;
use crate::config::TextDialect;

pub(super) struct Splitter {
    parser: csv_core::Reader,
    pub(super) delimiter: u8,
    dialect: TextDialect,
    /// A space follows each delimiter, and is no part of the value.
    pub(super) is_spaced: bool,
    /// In the text format a carriage return can be data, since MySQL does not escape it.
    pub(super) return_ends_line: bool,
}

pub(super) enum Split {
    /// The fields are in the chunk. The record has so many bytes before its line break.
    Whole(usize),
    /// The same, but a quote is out of place, so the fields are not to be trusted.
    BadlyQuoted(usize),
    /// The input ends within the record.
    Incomplete,
}

impl Splitter {
    pub(super) fn new(dialect: &TextDialect, delimiter: u8, is_spaced: bool) -> Self {
        let mut parser = csv_core::ReaderBuilder::new();
        parser.delimiter(delimiter).quoting(dialect.quote.is_some()).escape(dialect.escape);
        let parser = parser.quote(dialect.quote.unwrap_or(b'"')).build();
        Self { parser, delimiter, dialect: dialect.clone(), is_spaced, return_ends_line: !dialect.is_text_format }
    }

    pub(super) fn ends_line(&self, byte: u8) -> bool {
        byte == b'\n' || (byte == b'\r' && self.return_ends_line)
    }

    /// The length of the first line, if it ends within `input` and needs no more than cutting at each delimiter.
    #[inline]
    pub(super) fn plain_line(&self, input: &[u8]) -> Option<usize> {
        let special = self.dialect.quote.or(self.dialect.escape).unwrap_or(b'\n');
        let end = match self.return_ends_line {
            true => memchr3(b'\n', b'\r', special, input),
            false => memchr2(b'\n', special, input),
        };
        end.filter(|end| self.ends_line(input[*end]) && !self.is_spaced)
    }

    /// Adds the fields of the record at the start of `input` to the chunk's open record.
    pub(super) fn split(&mut self, input: &[u8], chunk: &mut Chunk) -> Split {
        let Some(quote) = self.dialect.quote else {
            return self.unescape(input, chunk).map_or(Split::Incomplete, Split::Whole);
        };
        match self.parse(input, chunk) {
            Some(length) if self.check_quotes(&input[..length], quote, chunk).is_some() => Split::Whole(length),
            Some(length) => Split::BadlyQuoted(length),
            None => Split::Incomplete,
        }
    }

    fn parse(&mut self, input: &[u8], chunk: &mut Chunk) -> Option<usize> {
        self.parser.reset();
        let mut at = 0;
        while at < input.len() {
            // The parser has no option to pass over a space, so it is stopped after each delimiter.
            let stop = if self.is_spaced { memchr(self.delimiter, &input[at..]) } else { None };
            let piece = &input[at..stop.map_or(input.len(), |stop| at + stop + 1)];
            let (bytes, ends) = chunk.spare_room();
            let (result, read, written, ended) = self.parser.read_record(piece, bytes, ends);
            chunk.fill(written, ended);
            at += read;
            match result {
                ReadRecordResult::Record => return Some(at - 1),
                _ if self.is_spaced && ended > 0 && input.get(at) == Some(&b' ') => at += 1,
                _ => {}
            }
        }
        None
    }

    /// `None` unless `raw` is just what writing the parsed fields gives: each either bare, or in quotes from end to end.
    fn check_quotes(&self, raw: &[u8], quote: u8, chunk: &mut Chunk) -> Option<()> {
        let escape = self.dialect.escape;
        let is_simple = escape.is_none() && memchr(quote, chunk.open_bytes()).is_none();
        let (mut at, mut quotes_all, mut quoted_nulls) = (0, true, Vec::new());
        for (index, field) in chunk.open_fields() {
            at += usize::from(self.is_spaced && at > 0 && raw.get(at) == Some(&b' '));
            if raw.get(at) != Some(&quote) {
                (at, quotes_all) = (at + field.len() + 1, false);
                continue;
            }
            at += 1;
            if is_simple {
                at += field.len();
            }
            for byte in field.iter().filter(|_| !is_simple) {
                let written = *raw.get(at)?;
                let needs_escape = [quote, written, self.delimiter, b'\n', b'\r'].contains(byte);
                at += match written {
                    _ if written == quote => (raw.get(at + 1) == Some(&quote)).then_some(2)?,
                    _ if Some(written) == escape => needs_escape.then_some(2)?,
                    _ => 1,
                };
            }
            at += (raw.get(at) == Some(&quote)).then_some(2)?;
            if self.is_null(field) {
                quoted_nulls.push(index);
            }
        }
        // Quotes set text apart from NULL, unless the writer puts them around everything.
        if !quotes_all {
            chunk.literals.extend(quoted_nulls);
        }
        (at == raw.len() + 1).then_some(())
    }

    /// For a dialect without quotes, in which the CSV parser knows no escape.
    fn unescape(&self, input: &[u8], chunk: &mut Chunk) -> Option<usize> {
        let (mut field, mut is_escaped, mut bytes) = (Vec::new(), false, input.iter().copied().enumerate().peekable());
        loop {
            let (at, byte) = bytes.next()?;
            if byte == self.delimiter || self.ends_line(byte) {
                let index = chunk.add_field(&field);
                if is_escaped && self.is_null(&field) {
                    chunk.literals.push(index);
                }
                if byte != self.delimiter {
                    return Some(at);
                }
                bytes.next_if(|(_, next)| self.is_spaced && *next == b' ');
                field.clear();
                is_escaped = false;
            } else if Some(byte) != self.dialect.escape {
                field.push(byte);
            } else {
                match bytes.next()?.1 {
                    b'N' if field.is_empty() => field.extend([byte, b'N']),
                    escaped => {
                        field.push(if self.dialect.is_text_format { control_code(escaped) } else { escaped });
                        is_escaped = true;
                    }
                }
            }
        }
    }

    fn is_null(&self, field: &[u8]) -> bool {
        self.dialect.nulls.iter().any(|null| null.as_bytes() == field)
    }
}

/// What a byte after a backslash stands for in the text format.
fn control_code(escaped: u8) -> u8 {
    match escaped {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'0' => 0,
        b'b' => 0x08,
        b'v' => 0x0b,
        b'f' => 0x0c,
        b'Z' => 0x1a,
        other => other,
    }
}
