//! Sources: each turns a file or a database table into Arrow batches, and knows nothing of history.

pub(crate) mod adopted;
pub(crate) mod binlog;
pub(crate) mod database;
pub(crate) mod events;
pub(crate) mod file;
pub(crate) mod log;
pub(crate) mod redo;
pub(crate) mod statements;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use itertools::Itertools;

use self::log::{Links, Place};
use crate::error::{Error, Result};
use crate::value::{ColumnType, DecimalMark};

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 8 << 20;
/// MySQL's limit, and above Postgres's.
pub(crate) const MOST_COLUMNS: usize = 4096;

/// How deep a JSON value may be nested.
const DEEPEST_JSON: usize = 100;

pub(crate) fn too_wide(label: &str) -> Error {
    Error::refused(format!("{label} has more than the limit of {MOST_COLUMNS} columns"))
        .with_hint("export fewer, or check that it has one row a line and a column for each name")
}

#[derive(Clone, Debug)]
pub(crate) struct SourceColumn {
    pub(crate) name: String,
    /// The values' type or, in a loose column, the type that the source suggests.
    pub(crate) column_type: ColumnType,
    /// The values arrive as text that may stand for anything, as in a CSV file or most SQLite columns.
    pub(crate) loose: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Description {
    /// The file or source table, for messages and the ledger.
    pub(crate) label: String,
    pub(crate) columns: Vec<SourceColumn>,
    pub(crate) primary_key: Vec<String>,
    /// Rows are known by their line in a text file, and elsewhere by their number.
    pub(crate) has_lines: bool,
    /// For a log, where each entry is in it. A line is then an index here.
    pub(crate) places: Arc<[Place]>,
    /// For a log, the positions of the columns of each shape that its rows have.
    pub(crate) layouts: Arc<[Vec<usize>]>,
    pub(crate) decimal: DecimalMark,
    /// The sum of all batches' `weight`, where it is known beforehand.
    pub(crate) weight: Option<u64>,
    /// `None` unless the input is a file of rows.
    pub(crate) file: Option<FileDescription>,
}

/// What is particular to a file of rows, or to the parts of one export.
#[derive(Clone, Debug, Default)]
pub(crate) struct FileDescription {
    /// `None` unless it is delimited text.
    pub(crate) delimiter: Option<char>,
    /// The columns without a name that only number the rows, as pandas and R write them.
    pub(crate) row_numbers: Vec<String>,
    /// The label of each part, if there are several. A line then has its part's index above `PART_SHIFT`.
    pub(crate) parts: Vec<String>,
}

pub(crate) const PART_SHIFT: u32 = 40;

/// How a text file ends. It is known once the file has been read.
#[derive(Clone, Default)]
pub(crate) struct Ending {
    /// The last line of each part, unless a line break follows it.
    pub(crate) unterminated: Vec<i64>,
    /// A line that `skip_footer` has left out has the shape of a row.
    pub(crate) footer_is_row: bool,
}

impl Description {
    pub(crate) fn unit(&self) -> &'static str {
        if self.has_lines { "line" } else { "row" }
    }

    pub(crate) fn delimiter(&self) -> Option<char> {
        self.file.as_ref()?.delimiter
    }

    /// Empty unless it has several.
    pub(crate) fn parts(&self) -> &[String] {
        self.file.as_ref().map_or(&[], |file| &file.parts)
    }

    /// `line 3`, for a message.
    pub(crate) fn place(&self, line: i64) -> String {
        match (self.places.get(line as usize), self.parts().get((line >> PART_SHIFT) as usize)) {
            (Some(place), _) => place.to_string(),
            (_, Some(part)) => format!("{} {} of {part}", self.unit(), line % (1 << PART_SHIFT)),
            _ => format!("{} {line}", self.unit()),
        }
    }
}

#[derive(Default)]
pub(crate) struct Batch {
    /// The columns that were asked for, in that order.
    pub(crate) columns: Vec<ArrayRef>,
    /// Empty unless each cell has a type of its own, as in JSON or a workbook. Then it tells of each column which cells
    /// are no text. Those are written in canonical form, so no decimal mark or date order applies to them.
    pub(crate) typed: Vec<BooleanBuffer>,
    pub(crate) lines: Vec<i64>,
    /// Rows that could not be put in the columns.
    pub(crate) malformed: Vec<Malformed>,
    /// The lines of rows that were padded with NULLs.
    pub(crate) padded: Vec<i64>,
    /// This batch's share of the input, for the progress bar.
    pub(crate) weight: u64,
    /// What a change log says of each row. An entry's line is then its place in the log.
    pub(crate) events: Option<Events>,
}

pub(crate) struct Events {
    /// In microseconds. `None` for a row that is not from the log.
    pub(crate) at: Vec<Option<i64>>,
    pub(crate) gone: Vec<bool>,
}

pub(crate) struct Malformed {
    pub(crate) line: i64,
    pub(crate) reason: String,
    pub(crate) hint: &'static str,
    /// By the input's column positions, with any surplus fields wherever they stood.
    pub(crate) fields: Vec<Option<String>>,
    pub(crate) key: KeyOfRow,
}

/// What can be told of a malformed row's key.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum KeyOfRow {
    InFields,
    Unreadable,
    /// It is no row at all, but such as a total.
    Absent,
}

/// A stretch of the input that one thread decodes.
pub(crate) type Part<'a> = Box<dyn Iterator<Item = Result<Batch>> + Send + 'a>;
/// Threads take turns at this, so whatever can be done in parallel is left to each `Part`.
pub(crate) type Parts<'a> = Box<dyn Iterator<Item = Result<Part<'a>>> + Send + 'a>;

/// Keys that a poll's window does not reach, and the warehouse does not have.
pub(crate) enum Missed {
    Keys {
        columns: Vec<usize>,
        keys: Vec<Vec<String>>,
    },
    /// Too many or too odd to ask for one by one.
    Everything,
}

/// Rows to compare. They can be read more than once, because a late value can change a column's type.
pub(crate) trait Input {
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

    /// `None` unless it is delimited text.
    fn ending(&self) -> Option<Ending> {
        None
    }

    /// `None` unless it is Spark that reads the rows.
    fn for_spark(&self) -> Option<&crate::spark::export::Export> {
        None
    }

    /// `None` unless the rows are a log's entries.
    fn links(&self) -> Option<&Links> {
        None
    }
}

fn zero_dates(column: &str) -> String {
    format!("zero dates in {column} were read as NULL; types = {{ {column:?} = \"text\" }} keeps them")
}

/// A part of one batch, made when a thread gets to it.
fn deferred<'a>(make: impl FnOnce() -> Result<Batch> + Send + 'a) -> Part<'a> {
    Box::new(std::iter::once_with(make))
}

fn adjusted(parts: Parts<'_>, adjust: fn(&mut Batch) -> Result<()>) -> Parts<'_> {
    let adjusted = move |batch: Result<Batch>| batch.and_then(|mut batch| adjust(&mut batch).map(|()| batch));
    Box::new(parts.map_ok(move |part| Box::new(part.map(adjusted)) as Part))
}
