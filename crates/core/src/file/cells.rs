//! Columns of the formats in which each cell has a type of its own: JSON and workbooks.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder, StringBuilder};

use crate::input::Batch;
use crate::value::{ColumnType, ValueFormat, is_canonical_number, is_usual_null, parse_datetime};

#[derive(Clone, PartialEq)]
pub(crate) struct Cell {
    pub(crate) text: String,
    /// It is a number, a boolean, a time or a nested value, and `text` is its canonical form.
    pub(crate) is_typed: bool,
}

/// What a column's cells have been.
#[derive(Clone, Copy, Default)]
pub(crate) struct Kinds {
    pub(crate) nested: bool,
    pub(crate) typed: bool,
    /// Any text.
    pub(crate) text: bool,
    /// Text that no other type would give back as it is, and text that a number would.
    prose: bool,
    numerals: bool,
}

impl Kinds {
    pub(crate) fn add_text(&mut self, text: &str) {
        self.text = true;
        if self.prose || is_usual_null(text) || parse_datetime(text, &ValueFormat::default()).is_some() {
            return;
        }
        if is_canonical_number(text) { self.numerals = true } else { self.prose = true }
    }

    /// The type of a new column, or `Unknown` if its values are to decide. Text stays text even if it writes numbers,
    /// unless it stands among numbers and is written just as they are. Dates are the exception, since JSON has none.
    pub(crate) fn suggested(self) -> ColumnType {
        match self {
            Self { nested: true, .. } => ColumnType::Json,
            Self { prose: true, .. } | Self { numerals: true, typed: false, .. } => ColumnType::Text,
            _ => ColumnType::Unknown,
        }
    }
}

/// Builds the wanted columns of a batch.
pub(crate) struct CellColumns<'a> {
    wanted: &'a [usize],
    columns: Vec<(StringBuilder, BooleanBufferBuilder)>,
}

impl<'a> CellColumns<'a> {
    pub(crate) fn new(wanted: &'a [usize]) -> Self {
        Self { wanted, columns: wanted.iter().map(|_| (StringBuilder::new(), BooleanBufferBuilder::new(0))).collect() }
    }

    /// `row` goes by the input's column positions, and may be short.
    pub(crate) fn push(&mut self, row: &[Option<Cell>]) {
        for ((texts, typed), position) in self.columns.iter_mut().zip(self.wanted) {
            let cell = row.get(*position).and_then(Option::as_ref);
            texts.append_option(cell.map(|cell| &cell.text));
            typed.append(cell.is_some_and(|cell| cell.is_typed));
        }
    }

    pub(crate) fn finish(mut self, batch: Batch) -> Batch {
        let columns =
            self.columns.iter_mut().map(|(texts, typed)| (Arc::new(texts.finish()) as ArrayRef, typed.finish()));
        let (columns, typed) = columns.unzip();
        Batch { columns, typed, ..batch }
    }
}
