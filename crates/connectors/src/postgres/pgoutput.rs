//! The messages of the pgoutput plugin, protocol 1, with values as text.

use annals_core::change::{Cell, Row};
use annals_core::time;
use annals_core::value::time::Time;

/// Postgres counts from 2000.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

pub(super) enum Message<'a> {
    /// `lsn` is where the commit's record starts.
    Begin {
        lsn: u64,
        at: Time,
        id: u32,
    },
    Commit {
        end: u64,
    },
    Relation(u32, Vec<Attribute>),
    Insert(u32, Tuple<'a>),
    Update(u32, Option<Tuple<'a>>, Tuple<'a>),
    Delete(u32, Tuple<'a>),
    Truncate(Vec<u32>),
    /// An origin or a type's name.
    Ignored,
}

#[derive(Clone, PartialEq)]
pub(super) struct Attribute {
    pub(super) name: String,
    pub(super) in_identity: bool,
    pub(super) type_id: u32,
    pub(super) modifier: i32,
}

pub(super) struct Tuple<'a> {
    /// It has only the columns of the replica identity, and NULL for the others.
    identity_only: bool,
    cells: Vec<Cell<'a>>,
    size: usize,
}

impl Tuple<'_> {
    /// `binary` says of each column whether its hex digits stand for bytes.
    pub(super) fn row(&self, attributes: &[Attribute], binary: &[bool]) -> Option<Row> {
        let mut row = Row::with_capacity(self.size);
        for ((cell, attribute), binary) in self.cells.iter().zip(attributes).zip(binary) {
            match cell {
                _ if self.identity_only && !attribute.in_identity => row.push(Cell::Absent),
                Cell::Value(text) if *binary => row.push(Cell::Value(&hex::decode(text.strip_prefix(b"\\x")?).ok()?)),
                other => row.push(*other),
            }
        }
        (self.cells.len() == attributes.len()).then_some(row)
    }
}

/// `None` if it is damaged, or of an unknown kind.
pub(super) fn parse(bytes: &[u8]) -> Option<Message<'_>> {
    let mut input = Bytes(bytes);
    Some(match input.byte()? {
        b'B' => {
            let (lsn, micros, id) = (input.long()?, input.long()?.cast_signed(), input.int()?);
            Message::Begin { lsn, at: time::from_micros(micros.checked_add(EPOCH_MICROS)?), id }
        }
        b'C' => Message::Commit { end: input.take::<9>().and(input.long())? },
        b'R' => {
            let (id, _schema, _name, _identity) = (input.int()?, input.text()?, input.text()?, input.byte()?);
            let count = u16::from_be_bytes(input.take()?);
            Message::Relation(id, (0..count).map(|_| input.attribute()).collect::<Option<_>>()?)
        }
        b'I' => Message::Insert(input.int()?, input.tuple()?),
        b'U' => match (input.int()?, input.tuple()?, input.0.is_empty()) {
            (id, after, true) => Message::Update(id, None, after),
            (id, before, false) => Message::Update(id, Some(before), input.tuple()?),
        },
        b'D' => Message::Delete(input.int()?, input.tuple()?),
        b'T' => {
            let (count, _options) = (input.int()?, input.byte()?);
            Message::Truncate((0..count).map(|_| input.int()).collect::<Option<_>>()?)
        }
        b'O' | b'Y' => Message::Ignored,
        _ => return None,
    })
}

struct Bytes<'a>(&'a [u8]);

impl<'a> Bytes<'a> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn int(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    fn long(&mut self) -> Option<u64> {
        self.take().map(u64::from_be_bytes)
    }

    fn text(&mut self) -> Option<&'a str> {
        let text = self.0.split_off(..self.0.iter().position(|byte| *byte == 0)?)?;
        self.byte().and(str::from_utf8(text).ok())
    }

    fn attribute(&mut self) -> Option<Attribute> {
        let (flags, name, type_id, modifier) = (self.byte()?, self.text()?, self.int()?, self.int()?);
        Some(Attribute { name: name.into(), in_identity: flags & 1 != 0, type_id, modifier: modifier.cast_signed() })
    }

    fn tuple(&mut self) -> Option<Tuple<'a>> {
        let (identity_only, count, before) = (self.byte()? == b'K', u16::from_be_bytes(self.take()?), self.0.len());
        let mut cells = Vec::with_capacity(count.into());
        for _ in 0..count {
            cells.push(match self.byte()? {
                b'n' => Cell::Null,
                b'u' => Cell::Absent,
                b't' => Cell::Value(self.int().and_then(|length| self.0.split_off(..length as usize))?),
                _ => return None,
            });
        }
        Some(Tuple { identity_only, cells, size: before - self.0.len() })
    }
}
