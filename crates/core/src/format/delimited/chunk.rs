//! Many records' fields in one buffer, which one thread fills and another turns into columns.

use std::ops::Range;

/// The room that the parser is given at a time.
const STEP: usize = 512;

#[derive(Default)]
pub(super) struct Chunk {
    bytes: Vec<u8>,
    used: usize,
    /// Where each field ends, counted from the start of its record.
    ends: Vec<usize>,
    ends_used: usize,
    /// Where the open record, which is still being split, starts in `bytes` and in `ends`.
    open: (usize, usize),
    /// How many of the bytes are delimiters.
    gaps: usize,
    /// The indexes, rising, of the fields that look like NULL and are text, since they were quoted or escaped.
    pub(super) literals: Vec<usize>,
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
    /// If it has one, its fields are cut at each delimiter, and keep their quotes.
    pub(super) fault: Option<QuoteFault>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum QuoteFault {
    /// A quote is out of place in this line.
    Stray,
    /// The same in a record of several lines, which may be several rows.
    StrayOverLines,
    /// Its quote closes on a later line, and the lines up to there look like rows.
    SwallowsRows,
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

    /// Where a parser may write the open record's next bytes, and the ends of its next fields. Neither is empty.
    pub(super) fn spare_room(&mut self) -> (&mut [u8], &mut [usize]) {
        if self.bytes.len() == self.used {
            self.bytes.resize(self.used + STEP, 0);
        }
        if self.ends.len() == self.ends_used {
            self.ends.resize(self.ends_used + STEP / 8, 0);
        }
        (&mut self.bytes[self.used..], &mut self.ends[self.ends_used..])
    }

    /// After a parser has written so much into the spare room.
    pub(super) fn fill(&mut self, bytes: usize, ends: usize) {
        self.used += bytes;
        self.ends_used += ends;
    }

    /// Adds a field to the open record, and returns its index.
    pub(super) fn add_field(&mut self, field: &[u8]) -> usize {
        self.bytes.truncate(self.used);
        self.bytes.extend_from_slice(field);
        self.ends.truncate(self.ends_used);
        self.ends.push(self.bytes.len() - self.open.0);
        self.fill(field.len(), 1);
        self.ends_used - 1
    }

    pub(super) fn open_bytes(&self) -> &[u8] {
        &self.bytes[self.open.0..self.used]
    }

    pub(super) fn open_width(&self) -> usize {
        self.ends_used - self.open.1
    }

    /// Each with its index.
    pub(super) fn open_fields(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let (bytes, mut start) = (self.open_bytes(), 0);
        (self.open.1..self.ends_used).map(move |at| (at, &bytes[std::mem::replace(&mut start, self.ends[at])..start]))
    }

    pub(super) fn discard_open(&mut self) {
        (self.used, self.ends_used) = self.open;
        self.literals.truncate(self.literals.partition_point(|index| *index < self.open.1));
    }

    /// Makes a record of the fields that have been added.
    pub(super) fn close(&mut self, line: i64) -> &mut Record {
        let (start, first_field) = std::mem::replace(&mut self.open, (self.used, self.ends_used));
        let fields = first_field..self.ends_used;
        self.records.push(Record { line, start, fields, gap: 0, unterminated: false, fault: None });
        let last = self.records.len() - 1;
        &mut self.records[last]
    }

    /// Adds a record that is cut at each delimiter.
    #[inline]
    pub(super) fn add_plain(&mut self, text: &[u8], delimiter: u8, line: i64) -> &mut Record {
        self.bytes.truncate(self.used);
        self.bytes.extend_from_slice(text);
        self.ends.truncate(self.ends_used);
        push_positions(delimiter, text, &mut self.ends);
        self.gaps += self.ends.len() - self.ends_used;
        self.ends.push(text.len());
        (self.used, self.ends_used) = (self.bytes.len(), self.ends.len());
        let record = self.close(line);
        record.gap = 1;
        record
    }

    pub(super) fn span(&self, record: &Record, field: usize) -> Range<usize> {
        let ends = &self.ends[record.fields.clone()];
        let start = if field == 0 { 0 } else { ends[field - 1] + record.gap };
        record.start + start..record.start + ends[field]
    }

    pub(super) fn is_literal(&self, record: &Record, field: usize) -> bool {
        self.literals.binary_search(&(record.fields.start + field)).is_ok()
    }

    pub(super) fn lossy_fields(&self, record: &Record) -> Vec<String> {
        (0..record.width()).map(|field| String::from_utf8_lossy(&self.bytes[self.span(record, field)]).into()).collect()
    }

    /// The text that `span` indexes, or the line of the first bytes that are not UTF-8.
    pub(super) fn text(&self) -> Result<&str, i64> {
        let line_at =
            |at: usize| self.records.iter().take_while(|record| record.start <= at).last().map_or(1, |r| r.line);
        let text =
            simdutf8::compat::from_utf8(&self.bytes[..self.used]).map_err(|error| line_at(error.valid_up_to()))?;
        if text.is_ascii() {
            return Ok(text);
        }
        // Two stray bytes on either side of a delimiter can look like one character once it is taken out.
        let split = |record: &&Record| (0..record.width()).any(|field| text.get(self.span(record, field)).is_none());
        self.records.iter().find(split).map_or(Ok(text), |record| Err(record.line))
    }
}

/// Adds each position of a byte in a line. It compares eight bytes at a time, since fields are too short to repay the
/// start of a `memchr` search for each.
#[inline]
fn push_positions(byte: u8, line: &[u8], positions: &mut Vec<usize>) {
    const LOW_BITS: u64 = u64::from_ne_bytes([0x7f; 8]);
    let (words, rest) = line.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let differences = u64::from_le_bytes(*word) ^ u64::from_ne_bytes([byte; 8]);
        // The high bit of each byte that has no difference.
        let mut matches = !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS);
        while matches != 0 {
            positions.push(8 * index + matches.trailing_zeros() as usize / 8);
            matches &= matches - 1;
        }
    }
    positions.extend((line.len() - rest.len()..line.len()).filter(|at| line[*at] == byte));
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    #[test]
    fn a_delimiter_is_found_beside_every_byte_at_every_offset() {
        for (other, offset) in (0..=u8::MAX).cartesian_product(0..17) {
            let (line, mut found) = ([&vec![other; offset][..], b",", &[other], b",,"].concat(), Vec::new());
            super::push_positions(b',', &line, &mut found);
            assert_eq!(found, line.iter().positions(|byte| *byte == b',').collect_vec());
        }
    }
}
