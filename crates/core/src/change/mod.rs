//! One change to one table, whichever log told of it.

pub mod caution;
pub mod cells;
pub mod event;
pub mod journal;
mod journal_input;
pub mod overlaps;
mod shapes;
mod spooling;
mod unchanged_values;

use std::fmt;
use std::io::Write;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::input::SourceColumn;
use crate::input::log_position::LogPosition;

/// The columns that a row has.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub columns: Vec<SourceColumn>,
    pub primary_key: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Change {
    Insert(#[serde(skip, default = "spooling::no_shape")] Arc<Shape>, Row),
    /// The row before, as far as the log has it, and the row after.
    Update(#[serde(skip, default = "spooling::no_shape")] Arc<Shape>, Option<Row>, Row),
    Delete(#[serde(skip, default = "spooling::no_shape")] Arc<Shape>, Row),
    Truncate,
    /// Something happened that may have changed rows, or surely did, and the log does not show them.
    NeedsSnapshot {
        why: String,
        wrote_rows: bool,
    },
    /// The statement that made the changes after it, for the audit trail. Its text may have to be asked for.
    Statement(LogPosition, Option<Box<str>>),
    /// An event that cannot be decoded.
    Bad {
        reason: String,
        #[serde(skip)]
        hint: &'static str,
        text: Option<String>,
    },
}

impl Change {
    pub fn bad(reason: impl Into<String>, hint: &'static str) -> Self {
        Self::Bad { reason: reason.into(), hint, text: None }
    }

    pub fn is_bad(&self) -> bool {
        matches!(self, Self::Bad { .. })
    }

    pub fn shape(&self) -> Option<&Arc<Shape>> {
        match self {
            Self::Insert(shape, _) | Self::Update(shape, ..) | Self::Delete(shape, _) => Some(shape),
            _ => None,
        }
    }

    pub fn rows_mut(&mut self) -> impl Iterator<Item = &mut Row> {
        let rows = match self {
            Self::Insert(_, row) | Self::Delete(_, row) => [Some(row), None],
            Self::Update(_, before, after) => [before.as_mut(), Some(after)],
            _ => [None, None],
        };
        rows.into_iter().flatten()
    }

    /// Whether its effect depends on the rows before it.
    pub fn relies_on_the_past(&self) -> bool {
        match self {
            Self::Insert(_, row) | Self::Update(_, _, row) => row.cells().any(|cell| cell == Cell::Absent),
            other => matches!(other, Self::Truncate),
        }
    }

    /// The row that it leaves, or that it deletes.
    pub fn row(&self) -> Option<&Row> {
        match self {
            Self::Insert(_, row) | Self::Update(_, _, row) | Self::Delete(_, row) => Some(row),
            _ => None,
        }
    }

    /// Roughly the memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Insert(_, row) | Self::Delete(_, row) => row.0.len(),
                Self::Update(_, before, after) => before.as_ref().map_or(0, |row| row.0.len()) + after.0.len(),
                Self::Statement(_, Some(text)) => text.len(),
                Self::Bad { reason, text, .. } => reason.len() + text.as_ref().map_or(0, String::len),
                _ => 0,
            }
    }
}

/// A value is its bytes in a binary column, and its text in any other: `cells` lists the formats.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cell<'a> {
    Null,
    /// The log leaves it out. In a row after an update, that means unchanged.
    Absent,
    Value(&'a [u8]),
}

const NULL: u32 = u32::MAX;
const ABSENT: u32 = u32::MAX - 1;

/// Cells end to end, each after its length.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Row(#[serde(with = "serde_bytes")] Vec<u8>);

impl Row {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    pub fn push(&mut self, cell: Cell) {
        let (length, bytes): (_, &[u8]) = match cell {
            Cell::Null => (NULL, &[]),
            Cell::Absent => (ABSENT, &[]),
            Cell::Value(bytes) => (bytes.len() as u32, bytes),
        };
        self.0.extend(length.to_ne_bytes());
        self.0.extend_from_slice(bytes);
    }

    pub fn push_text(&mut self, text: impl fmt::Display) {
        let start = self.0.len();
        self.0.extend([0; 4]);
        // Writing to a vector cannot fail.
        let _ = write!(self.0, "{text}");
        let length = (self.0.len() - start - 4) as u32;
        self.0[start..start + 4].copy_from_slice(&length.to_ne_bytes());
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn digest(&self) -> u128 {
        xxh3_128(&self.0)
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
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
