//! An export of one of SQL Server's change tables, or of what its `fn_cdc_get_all_changes` functions give.

use std::sync::Arc;

use annals_core::change::event::{Event, EventFile, Known, SourceOrder, text_digest};
use annals_core::change::{Cell, Change, Row, Shape};
use annals_core::error::Result;
use annals_core::file::Plain;
use annals_core::input::SourceColumn;
use annals_core::input::log_position::{LogPosition, Lsn, binary};
use annals_core::value::{ColumnType, ValueFormat, parse_datetime};
use itertools::Itertools;

use super::change_table::Pairing;
use crate::change_export::{ChangeExport, Line, NULL_WORDS};

const EXPORT: &str =
    "export the change table with its header and its __$ columns, and tran_end_time from cdc.lsn_time_mapping";
const TIME: &str = "tran_end_time";
/// What a join with `cdc.lsn_time_mapping` adds.
const OF_THE_COMMIT: [&str; 5] = [TIME, "start_lsn", "tran_begin_time", "tran_begin_lsn", "tran_id"];

pub(crate) fn read(file: &Plain, known: &Known) -> Result<EventFile> {
    let mut export = ChangeExport::read(file, known.plan, "__$operation", EXPORT)?;
    export.require(&["__$start_lsn"], EXPORT)?;
    let (faults, is_dated) = (std::mem::take(&mut export.faults), export.position(TIME).is_some());
    let is_own = |name: &str| !(name.starts_with("__$") || is_dated && OF_THE_COMMIT.contains(&&*name.to_lowercase()));
    let column = |column: &SourceColumn| match known.type_of(&column.name) {
        ColumnType::Blob => SourceColumn { name: column.name.clone(), column_type: ColumnType::Blob, untyped: false },
        _ => SourceColumn { untyped: column.column_type != ColumnType::Blob, ..column.clone() },
    };
    let own = export.description.columns.iter().enumerate().filter(|(_, column)| is_own(&column.name));
    let (positions, columns): (Vec<_>, Vec<_>) = own.map(|(position, own)| (position, column(own))).unzip();
    let shape = Arc::new(Shape { columns, primary_key: vec![] });
    let (null, warnings) = null_word(&export, &positions, known);

    let mut lines: Vec<_> = export.lines().map(|line| Ok((order(&line)?, line))).collect::<Result<_>>()?;
    lines.sort_by_key(|(order, _)| *order);
    // An export that overlaps another may have been joined to it.
    lines.dedup_by(|(a, _), (b, _)| a == b && a.2.is_some());
    let (mut pairing, mut events) = (Pairing::new(shape.clone()), faults);
    for (order @ (lsn, ..), line) in &lines {
        let mut row = Some(Row::default());
        for (position, column) in positions.iter().zip(&shape.columns) {
            let text = line.at(*position).filter(|text| Some(*text) != null);
            match text.filter(|_| column.column_type == ColumnType::Blob).map(binary) {
                Some(Some(bytes)) => row.iter_mut().for_each(|row| row.push(Cell::Value(&bytes))),
                Some(None) => row = None,
                None => row
                    .iter_mut()
                    .for_each(|row| row.push(text.map_or(Cell::Null, |text| Cell::Value(text.as_bytes())))),
            }
        }
        let not_hex = || Some(Change::bad("a binary value is not in hex digits", EXPORT));
        let Some(change) = row.map_or_else(not_hex, |row| pairing.change(line.get(&["__$operation"]), row)) else {
            continue;
        };
        let at = line.time(&[TIME], known.plan)?;
        if is_dated && at.is_none() {
            return Err(line.refusal("it has no tran_end_time", EXPORT));
        }
        let values = positions.iter().map(|position| line.at(*position)).filter(|_| order.2.is_none()).collect_vec();
        events.push(Event {
            log_position: LogPosition::Line(line.line),
            at,
            transaction: Some(text_digest(&lsn.to_string())),
            source_order: Some(SourceOrder::of_commit((lsn.0, lsn.1.into()))),
            identity: Some(text_digest(&format!(
                "{lsn} {:?} {} {values:?}",
                order.2.map(|own| own.to_string()),
                order.3
            ))),
            position: order.2.map(|own| text_digest(&own.to_string())),
            ..Event::of(vec![change])
        });
    }
    let last = LogPosition::Line(lines.last().map_or(0, |(_, line)| line.line));
    events.extend(pairing.finish().map(|fault| Event { log_position: last, ..Event::of(vec![fault]) }));
    Ok(EventFile { events: events.into(), warnings, decimal: Some(export.description.decimal) })
}

/// The word that the client writes for NULL, if the file shows one, or else a warning if it may have one.
fn null_word<'a>(export: &'a ChangeExport, own: &[usize], known: &Known) -> (Option<&'a str>, Vec<String>) {
    // `__$end_lsn` is always NULL.
    if let Some(position) = export.position("__$end_lsn") {
        return (export.lines().next().and_then(|line| line.at(position)), vec![]);
    }
    let (columns, mut doubtful) = (&export.description.columns, Vec::new());
    for position in (0..columns.len()).filter(|_| known.plan.settings.null.is_none()) {
        let values = || export.lines().filter_map(move |line| line.at(position));
        let Some(word) = values().find(|value| NULL_WORDS.contains(value)) else { continue };
        let is_typed = |value: &str| {
            value.replace(',', ".").parse::<f64>().is_ok() || parse_datetime(value, &ValueFormat::default()).is_some()
        };
        let is_text = match known.type_of(&columns[position].name) {
            _ if !own.contains(&position) => false,
            ColumnType::Unknown => {
                values().all(|value| value == word) || !values().all(|value| value == word || is_typed(value))
            }
            stored => stored == ColumnType::Text,
        };
        if !is_text {
            return (Some(word), vec![]);
        }
        doubtful.push(&columns[position].name);
    }
    let warning = doubtful.first().map(|name| {
        let label = &export.description.label;
        format!("{label}: the word NULL in {name} was kept as text. If it stands for NULL, undo this run and set null = [\"NULL\"]")
    });
    (None, warning.into_iter().collect())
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
