//! Rows as Arrow batches, whichever file, table or log they are from.

pub mod links;
pub mod log_position;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use itertools::Itertools;

use self::links::Links;
use self::log_position::LogPosition;
use crate::error::{Error, Result};
use crate::spool::Spool;
use crate::value::{ColumnType, DecimalMark};

pub const BATCH_ROWS: usize = 8192;
pub const BATCH_BYTES: usize = 8 << 20;
/// MySQL's limit, and above Postgres's.
pub const MOST_COLUMNS: usize = 4096;

/// How deep a JSON value may be nested.
pub const DEEPEST_JSON: usize = 100;

pub fn too_wide(label: &str) -> Error {
    Error::refused(format!("{label} has more than the limit of {MOST_COLUMNS} columns"))
        .with_hint("export fewer, or check that it has one row a line and a column for each name")
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceColumn {
    pub name: String,
    /// The values' type or, in a untyped column, the type that the source suggests.
    pub column_type: ColumnType,
    /// The values arrive as text that may stand for anything, as in a CSV file or most SQLite columns.
    pub untyped: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Description {
    /// The file or source table, for messages and the ledger.
    pub label: String,
    pub columns: Vec<SourceColumn>,
    pub primary_key: Vec<String>,
    /// Rows are known by their line in a text file, and elsewhere by their number.
    pub has_lines: bool,
    /// For a log, where each entry is in it. A line is then an index here.
    pub places: Arc<Spool<LogPosition>>,
    /// For a log, the positions of the columns of each shape that its rows have.
    pub layouts: Arc<[Vec<usize>]>,
    pub decimal: DecimalMark,
    /// The sum of all batches' `weight`, where it is known beforehand.
    pub weight: Option<u64>,
    /// `None` unless the input is a file of rows.
    pub file: Option<FileDescription>,
}

/// What is particular to a file of rows, or to the parts of one export.
#[derive(Clone, Debug, Default)]
pub struct FileDescription {
    /// `None` unless it is delimited text.
    pub delimiter: Option<char>,
    /// The columns without a name that only number the rows, as pandas and R write them.
    pub row_numbers: Vec<String>,
    /// The label of each part, if there are several. A line then has its part's index above `PART_SHIFT`.
    pub parts: Vec<String>,
}

pub const PART_SHIFT: u32 = 40;

/// How a text file ends. It is known once the file has been read.
#[derive(Clone, Default)]
pub struct Ending {
    /// The last line of each part, unless a line break follows it.
    pub unterminated: Vec<i64>,
    /// A line that `skip_footer` has left out has the shape of a row.
    pub footer_is_row: bool,
}

impl Description {
    pub fn unit(&self) -> &'static str {
        if self.has_lines { "line" } else { "row" }
    }

    pub fn delimiter(&self) -> Option<char> {
        self.file.as_ref()?.delimiter
    }

    /// Empty unless it has several.
    pub fn parts(&self) -> &[String] {
        self.file.as_ref().map_or(&[], |file| &file.parts)
    }

    /// `None` unless the input is a log.
    pub fn log_position(&self, line: i64) -> Option<LogPosition> {
        self.places.get(line as usize).ok().flatten()
    }

    /// `line 3`, for a message.
    pub fn place(&self, line: i64) -> String {
        match (self.log_position(line), self.parts().get((line >> PART_SHIFT) as usize)) {
            (Some(place), _) => place.to_string(),
            (_, Some(part)) => format!("{} {} of {part}", self.unit(), line % (1 << PART_SHIFT)),
            _ => format!("{} {line}", self.unit()),
        }
    }
}

#[derive(Default)]
pub struct Batch {
    /// The columns that were asked for, in that order.
    pub columns: Vec<ArrayRef>,
    /// Empty unless each cell has a type of its own, as in JSON or a workbook. Then it tells of each column which cells
    /// are no text. Those are written in canonical form, so no decimal mark or date order applies to them.
    pub typed: Vec<BooleanBuffer>,
    pub lines: Vec<i64>,
    /// Rows that could not be put in the columns.
    pub malformed: Vec<Malformed>,
    /// The lines of rows that were padded with NULLs.
    pub padded: Vec<i64>,
    /// This batch's share of the input, for the progress bar.
    pub weight: u64,
    /// What a change log says of each row. An entry's line is then its place in the log.
    pub events: Option<Events>,
}

pub struct Events {
    /// In microseconds. `None` for a row that is not from the log.
    pub at: Vec<Option<i64>>,
    pub gone: Vec<bool>,
}

pub struct Malformed {
    pub line: i64,
    pub reason: String,
    pub hint: &'static str,
    /// By the input's column positions, with any surplus fields wherever they stood.
    pub fields: Vec<Option<String>>,
    pub key: KeyOfRow,
}

/// What can be told of a malformed row's key.
#[derive(Clone, Copy, PartialEq)]
pub enum KeyOfRow {
    InFields,
    Unreadable,
    /// It is no row at all, but such as a total.
    Absent,
}

/// A stretch of the input that one thread decodes.
pub type Part<'a> = Box<dyn Iterator<Item = Result<Batch>> + Send + 'a>;
/// Threads take turns at this, so whatever can be done in parallel is left to each `Part`.
pub type Parts<'a> = Box<dyn Iterator<Item = Result<Part<'a>>> + Send + 'a>;

/// Keys that a poll's window does not reach, and the warehouse does not have.
pub enum Missed {
    Keys {
        columns: Vec<usize>,
        keys: Vec<Vec<String>>,
    },
    /// Too many or too odd to ask for one by one.
    Everything,
}

/// Rows to compare. They can be read more than once, because a late value can change a column's type.
pub trait Input {
    fn description(&self) -> &Description;

    /// `wanted` holds positions in the description's columns, in rising order.
    fn read(&mut self, wanted: &[usize]) -> Result<Parts<'_>>;

    /// As `read`, for when few of the rows will be kept. Text may then be [packed](crate::value::is_packed).
    fn skim(&mut self, wanted: &[usize]) -> Result<Parts<'_>> {
        self.read(wanted)
    }

    /// Every row's `wanted` columns, and then a boolean: whether `read` gives that row.
    /// `None` where `read` gives every row.
    fn scan_keys(&mut self, _wanted: &[usize]) -> Result<Option<Parts<'_>>> {
        Ok(None)
    }

    /// Makes `read` give these rows as well.
    fn also_read(&mut self, _missed: Missed) {}

    /// The primary key that its source declares now, even where the description has left that out.
    fn declared_key(&mut self) -> Result<Vec<String>> {
        Ok(self.description().primary_key.clone())
    }

    /// `None` unless it is delimited text.
    fn ending(&self) -> Option<Ending> {
        None
    }

    /// `None` unless it is an engine that reads the rows, which knows the input by its type.
    fn for_engine(&self) -> Option<&dyn std::any::Any> {
        None
    }

    /// `None` unless the rows are a log's entries.
    fn links(&self) -> Option<&Links> {
        None
    }
}

pub fn zero_dates(column: &str) -> String {
    format!("zero dates in {column} were read as NULL; types = {{ {column:?} = \"text\" }} keeps them")
}

/// A part of one batch, made when a thread gets to it.
pub fn deferred<'a>(make: impl FnOnce() -> Result<Batch> + Send + 'a) -> Part<'a> {
    Box::new(std::iter::once_with(make))
}

pub fn adjusted(parts: Parts<'_>, adjust: fn(&mut Batch) -> Result<()>) -> Parts<'_> {
    let adjusted = move |batch: Result<Batch>| batch.and_then(|mut batch| adjust(&mut batch).map(|()| batch));
    Box::new(parts.map_ok(move |part| Box::new(part.map(adjusted)) as Part))
}
