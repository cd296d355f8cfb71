//! An export of one of SQL Server's change tables, or of what its `fn_cdc_get_all_changes` functions give.

use std::sync::Arc;

use annals_core::change::event::{Event, EventFile, Known, SourceOrder, text_digest};
use annals_core::change::{Cell, Change, Row, Shape};
use annals_core::error::Result;
use annals_core::file::Plain;
use annals_core::input::SourceColumn;
use annals_core::input::log_position::{LogPosition, Lsn, binary};
use annals_core::spool::{Sorter, Spooled};
use annals_core::value::time::Time;
use annals_core::value::{ColumnType, ValueFormat, parse_datetime};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::change_table::Pairing;
use crate::change_export::{ChangeExport, Line, NULL_WORDS};

const EXPORT: &str =
    "export the change table with its header and its __$ columns, and tran_end_time from cdc.lsn_time_mapping";
const TIME: &str = "tran_end_time";
/// What a join with `cdc.lsn_time_mapping` adds.
const OF_THE_COMMIT: [&str; 5] = [TIME, "start_lsn", "tran_begin_time", "tran_begin_lsn", "tran_id"];

/// A line of the file, while the lines are sorted.
#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    operation: String,
    /// `None` if a binary value is not in hex digits.
    row: Option<Row>,
    at: Option<Time>,
    identity: u64,
}

impl Spooled for Entry {
    type Shared = ();

    fn heap_bytes(&self) -> usize {
        self.row.as_ref().map_or(0, Row::size)
    }
}

pub(crate) fn read(file: &Plain, known: &Known) -> Result<EventFile> {
    let mut export = ChangeExport::open(file, known.plan, "__$operation", EXPORT)?;
    export.require(&["__$start_lsn"], EXPORT)?;
    let is_dated = export.position(TIME).is_some();
    let is_own = |name: &str| !(name.starts_with("__$") || is_dated && OF_THE_COMMIT.contains(&&*name.to_lowercase()));
    let column = |column: &SourceColumn| match known.type_of(&column.name) {
        ColumnType::Blob => SourceColumn { name: column.name.clone(), column_type: ColumnType::Blob, untyped: false },
        _ => SourceColumn { untyped: column.column_type != ColumnType::Blob, ..column.clone() },
    };
    let own = export.description.columns.iter().enumerate().filter(|(_, column)| is_own(&column.name));
    let (positions, columns): (Vec<_>, Vec<_>) = own.map(|(position, own)| (position, column(own))).unzip();
    let shape = Arc::new(Shape { columns, primary_key: vec![] });
    // `__$end_lsn` is always NULL, so its first value is the word for that.
    let end_lsn = export.position("__$end_lsn");
    let (word, warnings) = if end_lsn.is_some() { (None, vec![]) } else { null_word(&mut export, &positions, known)? };

    let (mut entries, mut null) = (Sorter::default(), None);
    let mut events = export.each_line(|line| {
        let (order @ (lsn, _, change, operation), at) = (order(line)?, line.time(&[TIME], known.plan)?);
        if is_dated && at.is_none() {
            return Err(line.refusal("it has no tran_end_time", EXPORT));
        }
        let texts = positions.iter().map(|position| line.at(*position));
        let values = texts.clone().filter(|_| change.is_none()).collect_vec();
        let identity = text_digest(&format!("{lsn} {:?} {operation} {values:?}", change.map(|own| own.to_string())));
        let null = null.get_or_insert_with(|| end_lsn.and_then(|at| line.at(at)).or(word).map(String::from));
        let row = row(texts.map(|text| text.filter(|text| Some(*text) != null.as_deref())), &shape);
        entries.push((order, line.line), Entry { operation: line.get(&["__$operation"]).into(), row, at, identity });
        Ok(())
    })?;
    let (mut pairing, mut last_order, mut last_line) = (Pairing::new(shape), None, 0);
    for sorted in entries.sorted() {
        let ((order @ (lsn, _, position, _), line), Entry { operation, row, at, identity }) = sorted?;
        // An export that overlaps another may have been joined to it.
        if last_order.replace(order) == Some(order) && position.is_some() {
            continue;
        }
        last_line = line;
        let not_hex = || Some(Change::bad("a binary value is not in hex digits", EXPORT));
        events.extend(row.map_or_else(not_hex, |row| pairing.change(&operation, row)).map(|change| Event {
            log_position: LogPosition::Line(line),
            at,
            transaction: Some(text_digest(&lsn.to_string())),
            source_order: Some(SourceOrder::of_commit((lsn.0, lsn.1.into()))),
            identity: Some(identity),
            position: position.map(|own| text_digest(&own.to_string())),
            ..Event::of(vec![change])
        }));
    }
    let last = LogPosition::Line(last_line);
    events.extend(pairing.finish().map(|fault| Event { log_position: last, ..Event::of(vec![fault]) }));
    Ok(EventFile { events, warnings, decimal: Some(export.description.decimal) })
}

fn row<'a>(texts: impl Iterator<Item = Option<&'a str>>, shape: &Shape) -> Option<Row> {
    let mut row = Row::default();
    for (text, column) in texts.zip(&shape.columns) {
        match text {
            Some(text) if column.column_type == ColumnType::Blob => row.push(Cell::Value(&binary(text)?)),
            _ => row.push(text.map_or(Cell::Null, |text| Cell::Value(text.as_bytes()))),
        }
    }
    Some(row)
}

/// What a column's values tell of the word for NULL.
#[derive(Clone, Default)]
struct Seen {
    /// The first of the words that it has.
    word: Option<&'static str>,
    /// Some other value is a number or a time.
    has_typed: bool,
    /// Some other value is neither.
    has_text: bool,
}

impl Seen {
    fn note(&mut self, value: &str) {
        self.word = self.word.or_else(|| NULL_WORDS.into_iter().find(|word| *word == value));
        if self.word != Some(value) && !self.has_text {
            let is_typed = value.replace(',', ".").parse::<f64>().is_ok()
                || parse_datetime(value, &ValueFormat::default()).is_some();
            *if is_typed { &mut self.has_typed } else { &mut self.has_text } = true;
        }
    }
}

/// The word that the client writes for NULL, if the file shows one, or else a warning if it may have one.
fn null_word(export: &mut ChangeExport, own: &[usize], known: &Known) -> Result<(Option<&'static str>, Vec<String>)> {
    let mut seen = vec![Seen::default(); export.description.columns.len()];
    if known.plan.settings.null.is_none() {
        export.each_line(|line| {
            seen.iter_mut().enumerate().for_each(|(at, seen)| line.at(at).into_iter().for_each(|text| seen.note(text)));
            Ok(())
        })?;
    }
    let mut doubtful = Vec::new();
    for (position, (column, seen)) in export.description.columns.iter().zip(seen).enumerate() {
        let Some(word) = seen.word else { continue };
        let is_text = match known.type_of(&column.name) {
            _ if !own.contains(&position) => false,
            ColumnType::Unknown => seen.has_text || !seen.has_typed,
            stored => stored == ColumnType::Text,
        };
        if !is_text {
            return Ok((Some(word), vec![]));
        }
        doubtful.push(&column.name);
    }
    let warning = doubtful.first().map(|name| {
        let label = &export.description.label;
        format!("{label}: the word NULL in {name} was kept as text. If it stands for NULL, undo this run and set null = [\"NULL\"]")
    });
    Ok((None, warning.into_iter().collect()))
}

/// The commit, the command, the change, and last the operation, since an update's rows share the rest.
fn order(line: &Line) -> Result<(Lsn, Option<u64>, Option<Lsn>, u64)> {
    let not_lsn =
        |name| line.refusal(&format!("its {name} is not 20 hex digits"), "export it as 0x0000002A000001F00003");
    let commit = Lsn::parse(line.get(&["__$start_lsn"])).ok_or_else(|| not_lsn("__$start_lsn"))?;
    let change = Some(line.get(&["__$seqval"])).filter(|text| !text.is_empty());
    let change = change.map(|text| Lsn::parse(text).ok_or_else(|| not_lsn("__$seqval"))).transpose()?;
    let (command, operation) = (line.number("__$command_id")?, line.number("__$operation")?);
    // With nothing to tell one change from the next, the file's order stands.
    Ok((commit, command, change, operation.filter(|_| change.is_some()).unwrap_or_default()))
}
