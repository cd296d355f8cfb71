//! An export of `V$LOGMNR_CONTENTS`, as the change events of its committed transactions.

use std::collections::{HashMap, HashSet};

use annals_core::change::event::{Event, EventFile, Known, SourceOrder, text_digest};
use annals_core::error::{Error, Result, counted};
use annals_core::file::Plain;
use annals_core::input::log_position::LogPosition;
use annals_core::value::time::Time;
use indexmap::IndexMap;
use itertools::Itertools;

use super::rows::{RedoDecoder, untyped};
use super::{COMMIT, DDL, MISSING_SCN, ROLLBACK, Record, START, Transaction, operation_code};
use crate::change_export::{ChangeExport, Line};

const EXPORT: &str = "export SCN, TIMESTAMP, START_SCN, COMMIT_SCN, COMMIT_TIMESTAMP, XID, OPERATION_CODE, SEG_OWNER, TABLE_NAME, ROW_ID, \
                      ROLLBACK, CSF, STATUS and SQL_REDO from V$LOGMNR_CONTENTS, with the START, COMMIT and ROLLBACK rows";

#[derive(Default)]
struct Open {
    transaction: Transaction,
    first_scn: u64,
    has_start: bool,
    /// The commit's SCN and time.
    commit: Option<(u64, Option<Time>)>,
}

pub(crate) fn read(file: &Plain, known: &Known) -> Result<EventFile> {
    let mut export = ChangeExport::read(file, known.plan, "SQL_REDO", EXPORT)?;
    for names in [
        &["SCN"][..],
        &["OPERATION_CODE", "OPERATION"],
        &["TIMESTAMP", "COMMIT_TIMESTAMP"],
        &["XID", "XIDSQN", "COMMIT_SCN"],
    ] {
        export.require(names, EXPORT)?;
    }
    let (mut ended, mut open, mut has_starts) = (Vec::new(), IndexMap::<String, Open>::new(), false);
    let mut lines: Vec<_> = export
        .lines()
        .map(|line| Ok((line.number("SCN")?.ok_or_else(|| line.refusal("it has no SCN", EXPORT))?, line)))
        .collect::<Result<_>>()?;
    lines.sort_by_cached_key(|(scn, line)| (*scn, line.get(&["RS_ID"]).trim().to_owned(), line.number("SSN").ok()));
    let is_commit = |line: &&Line| !line.get(&["COMMIT_SCN"]).trim().is_empty() || operation_of(line) == COMMIT;
    let with_commit: HashSet<_> = lines.iter().map(|(_, line)| line).filter(is_commit).map(transaction_id).collect();
    let has_start_scn = export.position("START_SCN").is_some();
    for (scn, line) in &lines {
        let (record, id) = (record(line), transaction_id(line));
        // DDL commits itself, and has no COMMIT_SCN.
        let commits_itself = record.operation == DDL && !with_commit.contains(&id);
        let id = if commits_itself { format!("{id} at {scn}") } else { id };
        let own = open.entry(id.clone()).or_insert_with(|| Open { first_scn: *scn, ..Open::default() });
        let committed = line.number("COMMIT_SCN")?;
        // START_SCN comes with COMMIT_SCN, unless the start was not mined.
        has_starts |= has_start_scn && committed.is_some();
        own.has_start |= record.operation == DDL || line.number("START_SCN")?.is_some_and(|start| start > 0);
        let committed = committed.or((record.operation == COMMIT || commits_itself).then_some(*scn));
        if let Some(scn) = committed {
            own.commit = Some((scn, line.time(&["COMMIT_TIMESTAMP", "TIMESTAMP"], known.plan)?));
        }
        match record.operation {
            MISSING_SCN => {
                return Err(line.refusal(
                    "LogMiner lacked a part of the redo log (MISSING_SCN)",
                    "add every archived log of that time, and export it again",
                ));
            }
            START => (own.has_start, has_starts) = (true, true),
            COMMIT => ended.extend(open.swap_remove_entry(&id)),
            ROLLBACK => _ = open.swap_remove(&id),
            _ => own.transaction.add(record),
        }
    }
    let (committed, undecided): (Vec<_>, Vec<_>) = open.into_iter().partition(|(_, own)| own.commit.is_some());
    ended.extend(committed);
    ended.sort_by_key(|(_, own)| own.commit.map(|(scn, _)| scn));

    let has_rows = |own: &&Open| own.transaction.all().any(|record| !record.table.is_empty());
    let undecided = undecided.iter().map(|(_, own)| own).filter(has_rows).map(|own| own.first_scn).collect_vec();
    let (label, mut warnings) = (&file.label, Vec::new());
    if let Some(first) = undecided.iter().min() {
        if lines.iter().all(|(_, line)| !matches!(operation_of(line), START | COMMIT | ROLLBACK)) && ended.is_empty() {
            return Err(Error::refused(format!("{label} does not show that any of its changes was committed"))
                .with_hint(EXPORT));
        }
        let count = counted(undecided.len() as u64, "open transaction");
        warnings.push(format!(
            "{label}: left out {count}. Start the next export at SCN {first} or before; what it repeats is harmless"
        ));
    }
    if !has_starts && ended.iter().any(|(_, own)| has_rows(&own) && !own.has_start) {
        warnings.push(format!(
            "{label} does not show where its transactions began, so one that began before it may lack changes. Export \
             START_SCN, or the START rows"
        ));
    }
    let events = events(&ended, known, has_starts);
    drop(lines);
    Ok(EventFile {
        events: std::mem::take(&mut export.faults).into_iter().chain(events).collect_vec().into(),
        warnings,
        decimal: None,
    })
}

fn operation_of(line: &Line) -> u8 {
    operation_code(line.get(&["OPERATION_CODE", "OPERATION"]))
}

fn record(line: &Line) -> Record {
    let columns: [&[&str]; 8] = [
        &["SEG_OWNER"],
        &["TABLE_NAME", "SEG_NAME"],
        &["OPERATION_CODE", "OPERATION"],
        &["ROW_ID"],
        &["ROLLBACK"],
        &["CSF"],
        &["STATUS"],
        &["SQL_REDO"],
    ];
    let mut record = Record::new(columns.map(|names| line.get(names)));
    // The statement names its table first, as `"SHOP"."ORDERS"`.
    if let (true, Some((schema, ".", table))) = (record.table.is_empty(), record.text.split('"').skip(1).next_tuple()) {
        (record.schema, record.table) = (schema.into(), table.into());
    }
    Record {
        line: line.line,
        address: ["SCN", "RS_ID", "SSN"].map(|name| line.get(&[name]).trim()).join(" "),
        ..record
    }
}

fn transaction_id(line: &Line) -> String {
    let parts = ["XIDUSN", "XIDSLT", "XIDSQN"].map(|name| line.get(&[name]).trim());
    if parts[2].is_empty() { line.get(&["XID", "COMMIT_SCN"]).trim().into() } else { parts.join(".") }
}

/// `has_starts` says that the export shows which transactions began in it.
fn events(ended: &[(String, Open)], known: &Known, has_starts: bool) -> Vec<Event> {
    let stored = |(name, _): &(String, _)| untyped(name);
    let (mut tables, mut events) = (HashMap::new(), Vec::new());
    for (id, Open { transaction, commit, has_start, .. }) in ended {
        let ((scn, at), mut repeats) = (commit.unwrap_or_default(), HashMap::new());
        for table @ (schema, name) in transaction.all().map(|record| (&*record.schema, &*record.table)).unique() {
            let rows = tables
                .entry(table)
                .or_insert_with(|| RedoDecoder::new(known.plan, known.stored.iter().map(stored).collect()));
            for (record, change) in transaction.changes(table, rows) {
                let same = text_digest(&format!("{id} {} {}", record.address, record.text));
                let repeat = repeats.entry(same).and_modify(|count| *count += 1).or_insert(0);
                events.push(Event {
                    log_position: LogPosition::Line(record.line),
                    table: Some(format!("{schema}.{name}")).filter(|_| !name.is_empty()),
                    at,
                    transaction: Some(text_digest(&format!("{id} {scn}"))),
                    source_order: Some(SourceOrder::of_commit((scn, 0))),
                    identity: Some(same.wrapping_add(*repeat)),
                    position: Some(same.wrapping_add(*repeat)),
                    is_headless: has_starts && !has_start,
                    ..Event::of(vec![change])
                });
            }
        }
    }
    events
}
