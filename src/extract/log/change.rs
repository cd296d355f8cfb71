//! One change to one table, whichever log told of it.

use std::fmt;
use std::io::Write;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::change_table::Lsn;
use crate::extract::SourceColumn;

/// Where in its log a change is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Place {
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

impl Place {
    /// Anything but a topic is one partition.
    pub(crate) fn partition(self) -> i32 {
        if let Self::Offset(partition, _) = self { partition } else { 0 }
    }

    /// The line or the offset.
    pub(crate) fn number(self) -> u64 {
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

impl fmt::Display for Place {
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

/// The columns that a row has.
#[derive(Clone, Default)]
pub(crate) struct Shape {
    pub(crate) columns: Vec<SourceColumn>,
    pub(crate) primary_key: Vec<String>,
}

#[derive(Clone)]
pub(crate) enum Change {
    Insert(Arc<Shape>, Row),
    /// The row before, as far as the log has it, and the row after.
    Update(Arc<Shape>, Option<Row>, Row),
    Delete(Arc<Shape>, Row),
    Truncate,
    /// Something happened that may have changed rows, or surely did, and the log does not show them.
    Doubt {
        why: String,
        wrote_rows: bool,
    },
    /// The statement that made the changes after it, for the audit trail. Its text may have to be asked for.
    Statement(Place, Option<Box<str>>),
    /// An event that cannot be decoded.
    Bad {
        reason: String,
        hint: &'static str,
        text: Option<String>,
    },
}

impl Change {
    pub(crate) fn bad(reason: impl Into<String>, hint: &'static str) -> Self {
        Self::Bad { reason: reason.into(), hint, text: None }
    }

    pub(crate) fn is_bad(&self) -> bool {
        matches!(self, Self::Bad { .. })
    }

    pub(crate) fn shape(&self) -> Option<&Arc<Shape>> {
        match self {
            Self::Insert(shape, _) | Self::Update(shape, ..) | Self::Delete(shape, _) => Some(shape),
            _ => None,
        }
    }

    pub(crate) fn rows_mut(&mut self) -> impl Iterator<Item = &mut Row> {
        let rows = match self {
            Self::Insert(_, row) | Self::Delete(_, row) => [Some(row), None],
            Self::Update(_, before, after) => [before.as_mut(), Some(after)],
            _ => [None, None],
        };
        rows.into_iter().flatten()
    }

    /// Whether its effect depends on the rows before it.
    pub(crate) fn relies_on_the_past(&self) -> bool {
        match self {
            Self::Insert(_, row) | Self::Update(_, _, row) => row.cells().any(|cell| cell == Cell::Absent),
            other => matches!(other, Self::Truncate),
        }
    }

    /// The row that it leaves, or that it deletes.
    pub(crate) fn row(&self) -> Option<&Row> {
        match self {
            Self::Insert(_, row) | Self::Update(_, _, row) | Self::Delete(_, row) => Some(row),
            _ => None,
        }
    }

    /// Roughly the memory that it takes.
    pub(crate) fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Insert(_, row) | Self::Delete(_, row) => row.0.len(),
                Self::Update(_, before, after) => before.as_ref().map_or(0, |row| row.0.len()) + after.0.len(),
                Self::Statement(_, Some(text)) => text.len(),
                _ => 0,
            }
    }
}

/// A value is its bytes in a binary column, and its text in any other: `cells` lists the spellings.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Cell<'a> {
    Null,
    /// The log leaves it out. In a row after an update, that means unchanged.
    Absent,
    Value(&'a [u8]),
}

const NULL: u32 = u32::MAX;
const ABSENT: u32 = u32::MAX - 1;

/// Cells end to end, each after its length.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Row(Vec<u8>);

impl Row {
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    pub(crate) fn push(&mut self, cell: Cell) {
        let (length, bytes): (_, &[u8]) = match cell {
            Cell::Null => (NULL, &[]),
            Cell::Absent => (ABSENT, &[]),
            Cell::Value(bytes) => (bytes.len() as u32, bytes),
        };
        self.0.extend(length.to_ne_bytes());
        self.0.extend_from_slice(bytes);
    }

    pub(crate) fn push_text(&mut self, text: impl fmt::Display) {
        let start = self.0.len();
        self.0.extend([0; 4]);
        // Writing to a vector cannot fail.
        let _ = write!(self.0, "{text}");
        let length = (self.0.len() - start - 4) as u32;
        self.0[start..start + 4].copy_from_slice(&length.to_ne_bytes());
    }

    pub(crate) fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || match u32::from_ne_bytes(rest.split_off(..4)?.try_into().ok()?) {
            NULL => Some(Cell::Null),
            ABSENT => Some(Cell::Absent),
            length => rest.split_off(..length as usize).map(Cell::Value),
        })
    }
}

impl<'a> FromIterator<Cell<'a>> for Row {
    fn from_iter<T: IntoIterator<Item = Cell<'a>>>(cells: T) -> Self {
        let mut row = Self::default();
        cells.into_iter().for_each(|cell| row.push(cell));
        row
    }
}
