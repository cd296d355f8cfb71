//! Takes a JSON file's rows one at a time: the items of its array, or the values that follow one another.

use std::fmt;
use std::io::{self, BufRead, Read};

use encoding_rs::Encoding;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::error::{Error, Result};
use crate::file::{BYTE_ORDER_MARK, LONGEST_ROW, Plain};

/// An object's members in order, those that repeat a name too. The error says why it is no object.
pub(super) fn members(text: &str) -> Result<Vec<(String, &RawValue)>, String> {
    struct Members;
    impl<'de> Visitor<'de> for Members {
        type Value = Vec<(String, &'de RawValue)>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    let mut parser = serde_json::Deserializer::from_str(text);
    parser.deserialize_map(Members).and_then(|members| parser.end().map(|()| members)).map_err(|error| why(&error))
}

/// serde's own words for a wrong type would quote the value.
pub(super) fn why(error: &serde_json::Error) -> String {
    match error.to_string().split(" at line").next().filter(|_| !error.is_data()) {
        Some("expected value") => "expected a value, which NaN, Infinity and comments are not".into(),
        words => words.unwrap_or("expected an object").into(),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Lines,
    Start,
    Values,
    FirstItem,
    LaterItem,
    /// Outside the arrays of rows, in a file that wraps them.
    Envelope,
}

pub(super) struct Objects<'a> {
    file: &'a Plain,
    input: Box<dyn BufRead + Send>,
    stage: Stage,
    line: i64,
    has_rows: bool,
    /// How much of the text has been read.
    offset: u64,
    /// Where the arrays of rows start that are still to come, if the file wraps them.
    arrays: Option<std::slice::Iter<'a, u64>>,
}

/// How a file holds its rows.
pub(super) enum Arrangement {
    /// One on each line.
    Lines,
    /// In the outermost array, or one after another.
    Outermost,
    /// In the arrays that start at these offsets.
    Wrapped(Vec<u64>),
}

impl<'a> Objects<'a> {
    pub(super) fn open(file: &'a Plain, encoding: Option<&'static Encoding>, rows: &'a Arrangement) -> Result<Self> {
        let (stage, arrays) = match rows {
            Arrangement::Lines => (Stage::Lines, None),
            Arrangement::Outermost => (Stage::Start, None),
            Arrangement::Wrapped(starts) => (Stage::Envelope, Some(starts.iter())),
        };
        Ok(Self { file, input: Box::new(file.text(encoding)?), stage, line: 1, has_rows: false, offset: 0, arrays })
    }

    /// The next row's line and text.
    pub(super) fn next_object(&mut self) -> Result<Option<(i64, String)>> {
        loop {
            if self.stage == Stage::Envelope {
                let Some(start) = self.arrays.as_mut().and_then(Iterator::next) else { return Ok(None) };
                self.pass_to(*start)?;
                self.stage = Stage::FirstItem;
            }
            self.stage = match (self.stage, self.peek()?) {
                (Stage::FirstItem | Stage::LaterItem, None) => return Err(self.cut_off()),
                (Stage::Start | Stage::Lines, None) if !self.has_rows => {
                    return Err(Error::refused(format!("{} is empty", self.file.label)).with_hint("export it again"));
                }
                (_, None) => return Ok(None),
                (Stage::Lines, _) => return self.rest_of_line().map(Some),
                (Stage::Start | Stage::Values, Some(b'[')) | (Stage::LaterItem, Some(b',')) => Stage::FirstItem,
                (Stage::FirstItem | Stage::LaterItem, Some(b']')) if self.arrays.is_some() => Stage::Envelope,
                (Stage::FirstItem | Stage::LaterItem, Some(b']')) => Stage::Values,
                (Stage::Start | Stage::Values, Some(b'{')) => return self.object(Stage::Values).map(Some),
                (Stage::FirstItem, Some(b'{')) => return self.object(Stage::LaterItem).map(Some),
                _ => {
                    return Err(self.malformed(
                        self.line,
                        "expected an object for each row, with commas between them in an array",
                    ));
                }
            };
            self.pass_to(self.offset + 1)?;
        }
    }

    fn pass_to(&mut self, offset: u64) -> Result<()> {
        while self.offset < offset {
            let text = self.input.fill_buf().map_err(|error| self.file.unreadable(&error))?;
            let passed = text.len().min((offset - self.offset) as usize);
            if passed == 0 {
                return Err(self.cut_off());
            }
            self.line += memchr::memchr_iter(b'\n', &text[..passed]).count() as i64;
            self.offset += passed as u64;
            self.input.consume(passed);
        }
        Ok(())
    }

    /// Passes over white space, and the byte-order marks that joining files leaves.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            let passed = match self.input.fill_buf().map_err(|error| self.file.unreadable(&error))? {
                [space, ..] if space.is_ascii_whitespace() => 1,
                text if text.starts_with(BYTE_ORDER_MARK) => BYTE_ORDER_MARK.len(),
                text => return Ok(text.first().copied()),
            };
            self.pass_to(self.offset + passed as u64)?;
        }
    }

    fn rest_of_line(&mut self) -> Result<(i64, String)> {
        let mut bytes = Vec::new();
        self.input
            .by_ref()
            .take(LONGEST_ROW as u64 + 1)
            .read_until(b'\n', &mut bytes)
            .map_err(|error| self.file.unreadable(&error))?;
        let is_whole =
            bytes.ends_with(b"\n") || !serde_json::from_slice::<IgnoredAny>(&bytes).is_err_and(|error| error.is_eof());
        if is_whole || bytes.len() > LONGEST_ROW { self.taken(bytes) } else { Err(self.cut_off()) }
    }

    fn object(&mut self, then: Stage) -> Result<(i64, String)> {
        let mut copied = Copied(self.input.by_ref().take(LONGEST_ROW as u64 + 1), Vec::new());
        // An object ends at its brace, so the parser reads no further.
        let parsed = IgnoredAny::deserialize(&mut serde_json::Deserializer::from_reader(&mut copied));
        let bytes = copied.1;
        self.stage = then;
        match parsed {
            Err(error) if error.is_io() => Err(self.file.unreadable(&error.into())),
            Err(error) if error.is_eof() && bytes.len() <= LONGEST_ROW => Err(self.cut_off()),
            Err(error) if !error.is_eof() => Err(self.malformed(self.line + error.line() as i64 - 1, &why(&error))),
            _ => self.taken(bytes),
        }
    }

    fn taken(&mut self, bytes: Vec<u8>) -> Result<(i64, String)> {
        let line = self.line;
        self.has_rows = true;
        self.offset += bytes.len() as u64;
        if bytes.len() > LONGEST_ROW {
            return Err(self.file.too_long(line));
        }
        self.line += bytes.iter().filter(|byte| **byte == b'\n').count() as i64;
        String::from_utf8(bytes).map(|text| (line, text)).map_err(|_| self.file.not_utf8(line))
    }

    fn cut_off(&self) -> Error {
        Error::refused(format!(
            "{} stops in mid-row, or before its closing bracket, on line {}",
            self.file.label, self.line
        ))
        .with_hint("the file was cut off; export it again")
    }

    fn malformed(&self, line: i64, why: &str) -> Error {
        Error::refused(format!("{}, line {line}: this is not JSON that annals reads: {why}", self.file.label))
            .with_hint(
                "give an array of objects, or one object a line. With --format jsonl, a damaged line is just a bad row",
            )
    }
}

/// Keeps what is read through it.
struct Copied<R>(R, Vec<u8>);

impl<R: Read> Read for Copied<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|filled| self.1.extend_from_slice(&buffer[..*filled]))
    }
}
