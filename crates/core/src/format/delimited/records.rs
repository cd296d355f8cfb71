//! Reads delimited text record by record. A stray quote costs its own line and no other, and a cut file is noticed.

use std::io::Read;

use memchr::{memchr, memchr_iter};

use super::chunk::{Chunk, QuoteFault};
use super::splitter::{Split, Splitter};
use crate::config::Plan;
use crate::error::{Error, Result};
use crate::file::{BYTE_ORDER_MARK, LONGEST_ROW, Plain};
use crate::input::{Ending, MOST_COLUMNS, too_wide};

const MOST_FIELDS: usize = 4 * MOST_COLUMNS;
const READ_BYTES: usize = 256 << 10;

/// What the lines after the header look like, if they are rows.
#[derive(Clone, Copy)]
pub(super) struct RowShape {
    pub(super) width: usize,
    pub(super) key_position: usize,
}

pub(super) struct Records {
    file: Plain,
    input: Box<dyn Read + Send>,
    splitter: Splitter,
    /// The records that are still to be read start at `at`. What follows `limit` may be the footer.
    buffer: Vec<u8>,
    at: usize,
    limit: usize,
    is_at_end: bool,
    /// The file's last line break is not its own, but was added to the buffer.
    is_unterminated: bool,
    footer_lines: usize,
    /// `quote` is set, so quotes that are well placed are not doubted.
    trusts_quotes: bool,
    /// `None` up to the header.
    pub(super) shape: Option<RowShape>,
    line_breaks: i64,
    /// Of the last record.
    line: i64,
    /// The bytes that were read again after a stray quote. Their limit keeps the time linear.
    reread: usize,
}

impl Records {
    pub(super) fn open(file: &Plain, plan: &Plan, delimiter: u8, is_spaced: bool) -> Result<Self> {
        let mut records = Self {
            file: file.clone(),
            input: Box::new(file.text(plan.encoding)?),
            splitter: Splitter::new(&plan.dialect, delimiter, is_spaced),
            buffer: Vec::new(),
            at: 0,
            limit: 0,
            is_at_end: false,
            is_unterminated: false,
            footer_lines: plan.settings.skip_footer.unwrap_or(0).into(),
            trusts_quotes: plan.settings.quote.is_some(),
            shape: None,
            line_breaks: 0,
            line: 0,
            reread: 0,
        };
        records.refill()?;
        let first_line = records.buffer.split(|byte| *byte == b'\n').next().unwrap_or_default();
        records.splitter.return_ends_line |= first_line.ends_with(b"\r");
        Ok(records)
    }

    /// Adds the next record to `chunk`. Returns false at the end of the file.
    pub(super) fn read(&mut self, chunk: &mut Chunk) -> Result<bool> {
        loop {
            self.pass_line_breaks();
            let (rest, line) = (&self.buffer[self.at..self.limit], (self.line_breaks + 1).max(self.line + 1));
            let (record, length) = if let Some(length) = self.splitter.plain_line(rest) {
                (chunk.add_plain(&rest[..length], self.splitter.delimiter, line), length)
            } else {
                let split = self.splitter.split(rest, chunk);
                if chunk.open_width() > MOST_FIELDS {
                    return Err(too_wide(&self.file.label));
                }
                let (fault, length) = match split {
                    Split::Whole(length) if self.swallows_rows(&rest[..length]) => {
                        (Some(QuoteFault::SwallowsRows), length)
                    }
                    Split::Whole(length) => (None, length),
                    Split::BadlyQuoted(length) => (Some(QuoteFault::Stray), length),
                    Split::Incomplete if rest.len() > LONGEST_ROW => return Err(self.file.too_long(line)),
                    Split::Incomplete if !self.is_at_end => {
                        chunk.discard_open();
                        self.refill()?;
                        continue;
                    }
                    Split::Incomplete if rest.is_empty() => return Ok(false),
                    Split::Incomplete if self.first_line_alone(rest).is_some() => (Some(QuoteFault::Stray), rest.len()),
                    Split::Incomplete => return Err(self.unclosed_quote(line)),
                };
                let alone = fault.and_then(|_| self.first_line_alone(&rest[..length]));
                self.reread += alone.map_or(0, |alone| length - alone);
                if self.reread > LONGEST_ROW {
                    return Err(self.unclosed_quote(line));
                }
                let raw = &rest[..alone.unwrap_or(length)];
                let inner_breaks = memchr_iter(b'\n', raw).count();
                self.line_breaks += inner_breaks as i64;
                let record = if fault.is_some() {
                    chunk.discard_open();
                    chunk.add_plain(raw, self.splitter.delimiter, line)
                } else {
                    chunk.close(line)
                };
                record.fault = fault.map(|fault| if inner_breaks > 0 { QuoteFault::StrayOverLines } else { fault });
                (record, raw.len())
            };
            (self.at, self.line) = (self.at + length, line);
            record.unterminated = self.is_unterminated && self.at + 1 == self.buffer.len();
            return match record.width() {
                _ if length > LONGEST_ROW => Err(self.file.too_long(line)),
                width if width > MOST_FIELDS => Err(too_wide(&self.file.label)),
                _ => Ok(true),
            };
        }
    }

    /// After the last record.
    pub(super) fn ending(&self) -> Ending {
        let is_row = |line: &[u8]| self.shape.is_some_and(|shape| self.width_of(line) == shape.width);
        let mut footer = lines(&self.buffer[self.limit..]).filter(|line| !self.is_blank(line));
        Ending {
            unterminated: (self.is_unterminated && self.footer_lines == 0).then_some(self.line).into_iter().collect(),
            footer_is_row: footer.any(is_row),
        }
    }

    /// Also passes over the byte-order mark that joining files leaves at the start of a line.
    #[inline]
    fn pass_line_breaks(&mut self) {
        loop {
            self.at += match &self.buffer[self.at..self.limit] {
                [byte, ..] if self.splitter.ends_line(*byte) => {
                    self.line_breaks += i64::from(*byte == b'\n');
                    1
                }
                rest if rest.starts_with(BYTE_ORDER_MARK) => BYTE_ORDER_MARK.len(),
                _ => return,
            };
        }
    }

    /// Reads at least as much again as is left, so that a long record is split only a few times.
    fn refill(&mut self) -> Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.at));
        let wanted = READ_BYTES.max(self.buffer.len()).min(LONGEST_ROW / 4);
        self.buffer.reserve(wanted + 1);
        let read = self.input.by_ref().take(wanted as u64).read_to_end(&mut self.buffer);
        self.is_at_end = read.map_err(|error| self.file.unreadable(&error))? < wanted;
        if self.is_at_end && self.buffer.last().is_some_and(|last| !self.splitter.ends_line(*last)) {
            self.buffer.push(b'\n');
            self.is_unterminated = true;
        }
        let (mut footer_lines, mut footer_bytes) = (0, 0);
        for line in self.buffer.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')).rev() {
            if footer_lines == self.footer_lines {
                break;
            }
            footer_lines += usize::from(!self.is_blank(line));
            footer_bytes += line.len();
        }
        self.limit = self.buffer.len() - footer_bytes;
        if footer_bytes > LONGEST_ROW { Err(self.file.too_long(self.line + 1)) } else { Ok(()) }
    }

    fn is_blank(&self, line: &[u8]) -> bool {
        line.iter().all(|byte| byte.is_ascii_whitespace() || *byte == self.splitter.delimiter)
    }

    fn width_of(&self, line: &[u8]) -> usize {
        memchr_iter(self.splitter.delimiter, line).count() + 1
    }

    /// The length of a faulty record's first line, if its second could start a row of its own.
    fn first_line_alone(&self, raw: &[u8]) -> Option<usize> {
        let second = lines(raw).nth(1)?;
        let is_row = self.shape.is_none_or(|shape| self.width_of(second) >= shape.width);
        lines(raw).next().map(<[u8]>::len).filter(|_| is_row)
    }

    /// Whether a well-quoted record is more likely several rows, of which the first and the last have a lone quote:
    /// each of its lines has a row's width and a key like the first's, and none has a comma as prose does.
    fn swallows_rows(&self, raw: &[u8]) -> bool {
        let Some(shape) = self.shape.filter(|_| !self.trusts_quotes && memchr(b'\n', raw).is_some()) else {
            return false;
        };
        let delimiter = self.splitter.delimiter;
        let has_numeric_key = |line: &[u8]| {
            let key = line.split(|byte| *byte == delimiter).nth(shape.key_position).unwrap_or_default().trim_ascii();
            !key.is_empty() && key.iter().all(u8::is_ascii_digit)
        };
        let is_prose = |line: &[u8]| {
            delimiter != b'\t' && !self.splitter.is_spaced && line.windows(2).any(|pair| pair == [delimiter, b' '])
        };
        let first_is_numeric = lines(raw).next().is_some_and(has_numeric_key);
        let is_row = |line| {
            self.width_of(line) == shape.width && !is_prose(line) && (has_numeric_key(line) || !first_is_numeric)
        };
        lines(raw).nth(1).is_some() && lines(raw).all(is_row)
    }

    fn unclosed_quote(&self, line: i64) -> Error {
        Error::refused(format!("{} ends inside a quoted field of the row on line {line}", self.file.label))
            .with_hint("the file was cut off, so export it again. If its quotes are plain text, use --quote ''")
    }
}

/// Those that are not empty.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| matches!(byte, b'\n' | b'\r')).filter(|line| !line.is_empty())
}
