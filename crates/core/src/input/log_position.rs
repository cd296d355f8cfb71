//! Where in its log a change is.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::spool::Spooled;

/// Where in its log a change is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogPosition {
    Line(u64),
    Lsn(u64),
    /// A file's number, and an offset in it.
    Binlog(u32, u64),
    /// A partition, and an offset in it.
    Offset(i32, i64),
    /// In SQL Server's log.
    Change(Lsn),
    /// In Oracle's: the next commit's SCN, and the SCN from which its transaction must be mined.
    Scn(u64, u64),
}

impl Spooled for LogPosition {
    type Shared = ();
}

impl LogPosition {
    /// Anything but a topic is one partition.
    pub fn partition(self) -> i32 {
        if let Self::Offset(partition, _) = self { partition } else { 0 }
    }

    /// The line or the offset.
    pub fn number(self) -> u64 {
        match self {
            Self::Line(number)
            | Self::Lsn(number)
            | Self::Binlog(_, number)
            | Self::Scn(number, _)
            | Self::Change(Lsn(number, _)) => number,
            Self::Offset(_, offset) => offset.cast_unsigned(),
        }
    }
}

impl fmt::Display for LogPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::Lsn(lsn) => write!(f, "LSN {:X}/{:X}", lsn >> 32, lsn as u32),
            Self::Binlog(file, offset) => write!(f, "binlog {file:06} at {offset}"),
            Self::Offset(partition, offset) => write!(f, "partition {partition} at offset {offset}"),
            Self::Change(lsn) => write!(f, "LSN {lsn}"),
            Self::Scn(scn, _) => write!(f, "SCN {scn}"),
        }
    }
}

/// A log sequence number: ten bytes, of which the last two are a record's slot in its block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lsn(pub u64, pub u16);

impl Lsn {
    /// From `0x0000002A000001F00003` or `0000002a:000001f0:0003`.
    pub fn parse(text: &str) -> Option<Self> {
        let [block @ .., high, low] = <[u8; 10]>::try_from(binary(&text.replace(':', ""))?).ok()?;
        Some(Self(u64::from_be_bytes(block), u16::from_be_bytes([high, low])))
    }

    pub fn next(self) -> Self {
        self.1.checked_add(1).map_or(Self(self.0.saturating_add(1), 0), |slot| Self(self.0, slot))
    }
}

/// As a literal.
impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0x{:016X}{:04X}", self.0, self.1)
    }
}

/// The bytes that hex digits stand for, with or without a mark before them.
pub fn binary(text: &str) -> Option<Vec<u8>> {
    let text = text.trim();
    hex::decode(["0x", "0X", "\\x"].iter().find_map(|mark| text.strip_prefix(mark)).unwrap_or(text)).ok()
}
