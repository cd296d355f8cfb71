//! The binlog's ways of writing numbers and names. Each gives `None` where the bytes run out.

use std::io::Read;

pub(crate) struct Bytes<'a>(pub(crate) &'a [u8]);

impl<'a> Bytes<'a> {
    pub(crate) fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub(crate) fn little(&mut self, width: usize) -> Option<u64> {
        Some(self.take(width)?.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte)))
    }

    pub(crate) fn big(&mut self, width: usize) -> Option<u64> {
        Some(self.take(width)?.iter().fold(0, |value, byte| value << 8 | u64::from(*byte)))
    }

    /// A number of one, three, four or nine bytes.
    pub(crate) fn packed(&mut self) -> Option<usize> {
        let number = match self.little(1)? {
            252 => self.little(2)?,
            253 => self.little(3)?,
            254 => self.little(8)?,
            small => small,
        };
        number.try_into().ok()
    }

    /// Bytes after their packed length.
    pub(crate) fn counted(&mut self) -> Option<&'a [u8]> {
        self.packed().and_then(|length| self.take(length))
    }

    /// Bytes after a length of `width` bytes.
    pub(crate) fn prefixed(&mut self, width: usize) -> Option<&'a [u8]> {
        self.little(width).and_then(|length| self.take(length as usize))
    }

    pub(crate) fn name(&mut self) -> Option<&'a str> {
        let name = self.prefixed(1)?;
        self.take(1).and(str::from_utf8(name).ok())
    }

    /// Reads items until no byte is left.
    pub(crate) fn all<T>(mut self, read: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        std::iter::from_fn(|| (!self.0.is_empty()).then(|| read(&mut self))).collect()
    }
}

/// MariaDB's compression: a byte whose low bits give the width of a length, that length, then zlib.
pub(crate) fn inflate(compressed: &[u8]) -> Option<Vec<u8>> {
    let (mut input, mut plain) = (Bytes(compressed), Vec::new());
    let length = input.little(1).and_then(|header| input.big(header as usize & 7))?;
    flate2::read::ZlibDecoder::new(input.0).take(length).read_to_end(&mut plain).ok()?;
    (plain.len() as u64 == length).then_some(plain)
}
