//! An export of `V$LOGMNR_CONTENTS`, as the change events of its committed transactions.
//!
//! It may be larger than memory, so it is sorted twice: by transaction, to find what each has left, and then by commit.

use std::collections::{HashMap, HashSet};

use annals_core::change::event::{Event, EventFile, Known, SourceOrder, text_digest};
use annals_core::error::{Error, Result, counted};
use annals_core::file::Plain;
use annals_core::input::log_position::LogPosition;
use annals_core::spool::{Sorter, Spool};
use annals_core::value::time::Time;
use indexmap::IndexSet;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::rows::{RedoDecoder, untyped};
use super::{COMMIT, DDL, MISSING_SCN, ROLLBACK, Record, START, Transaction, operation_code};
use crate::change_export::{ChangeExport, Line};

const EXPORT: &str = "export SCN, TIMESTAMP, START_SCN, COMMIT_SCN, COMMIT_TIMESTAMP, XID, OPERATION_CODE, SEG_OWNER, TABLE_NAME, ROW_ID, \
                      ROLLBACK, CSF, STATUS and SQL_REDO from V$LOGMNR_CONTENTS, with the START, COMMIT and ROLLBACK rows";

/// Where a line is in the redo log: SCN, RS_ID and SSN, and then where it is in the file.
type Place = (u64, String, Option<u64>, u64);

/// What a line, or all of a transaction's, tell of it. Transactions sort in the order of their commits.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Head {
    commit_scn: Option<u64>,
    last: Place,
    id: String,
    committed_at: Option<Time>,
    has_start: bool,
}

/// Each line's record, under its transaction's id, its place and its own head.
type Lines = Sorter<(String, Place, Head), Record>;
/// Each record that stands, under its transaction's head and its index there.
type Committed = Sorter<(Head, usize), Record>;

/// What the export as a whole shows.
#[derive(Default)]
struct Survey {
    /// It shows which transactions began in it.
    has_starts: bool,
    /// It shows some transaction begin or end.
    has_bounds: bool,
    /// Some committed transaction has changed rows, and shows no start.
    has_headless: bool,
    /// How many that have changed rows are still open, and the first SCN of those.
    open: u64,
    first_open: Option<u64>,
}

pub(crate) fn read(file: &Plain, known: &Known) -> Result<EventFile> {
    let mut export = ChangeExport::open(file, known.plan, "SQL_REDO", EXPORT)?;
    for names in [
        &["SCN"][..],
        &["OPERATION_CODE", "OPERATION"],
        &["TIMESTAMP", "COMMIT_TIMESTAMP"],
        &["XID", "XIDSQN", "COMMIT_SCN"],
    ] {
        export.require(names, EXPORT)?;
    }
    let mut survey = Survey::default();
    let (lines, mut events) = lines(&mut export, known, &mut survey)?;
    let committed = committed(lines, &mut survey)?;
    let (label, mut warnings) = (&file.label, Vec::new());
    if let Some(first) = survey.first_open {
        if !survey.has_bounds {
            return Err(Error::refused(format!("{label} does not show that any of its changes was committed"))
                .with_hint(EXPORT));
        }
        let count = counted(survey.open, "open transaction");
        warnings.push(format!(
            "{label}: left out {count}. Start the next export at SCN {first} or before; what it repeats is harmless"
        ));
    }
    if !survey.has_starts && survey.has_headless {
        warnings.push(format!(
            "{label} does not show where its transactions began, so one that began before it may lack changes. Export \
             START_SCN, or the START rows"
        ));
    }
    add_events(&mut events, committed, known, survey.has_starts)?;
    Ok(EventFile { events, warnings, decimal: None })
}

/// Also returns an event for each row that does not fit the columns.
fn lines(export: &mut ChangeExport, known: &Known, survey: &mut Survey) -> Result<(Lines, Spool<Event>)> {
    let (self_committing, has_start_scn) = (self_committing(export)?, export.position("START_SCN").is_some());
    let mut lines = Lines::default();
    let faults = export.each_line(|line| {
        let scn = line.number("SCN")?.ok_or_else(|| line.refusal("it has no SCN", EXPORT))?;
        let (record, id, committed) = (record(line), transaction_id(line), line.number("COMMIT_SCN")?);
        if record.operation == MISSING_SCN {
            return Err(line.refusal(
                "LogMiner lacked a part of the redo log (MISSING_SCN)",
                "add every archived log of that time, and export it again",
            ));
        }
        let commits_itself = record.operation == DDL && self_committing.contains(&id);
        let commit_scn = committed.or((record.operation == COMMIT || commits_itself).then_some(scn));
        // START_SCN comes with COMMIT_SCN, unless the start was not mined.
        survey.has_starts |= record.operation == START || (has_start_scn && committed.is_some());
        survey.has_bounds |= matches!(record.operation, START | ROLLBACK) || commit_scn.is_some();
        let head = Head {
            commit_scn,
            last: (scn, line.get(&["RS_ID"]).trim().into(), line.number("SSN").unwrap_or(None), line.line),
            id: if commits_itself { format!("{id} at {scn}") } else { id },
            committed_at: commit_scn.map_or(Ok(None), |_| line.time(&["COMMIT_TIMESTAMP", "TIMESTAMP"], known.plan))?,
            has_start: matches!(record.operation, START | DDL)
                || line.number("START_SCN")?.is_some_and(|start| start > 0),
        };
        lines.push((head.id.clone(), head.last.clone(), head), record);
        Ok(())
    })?;
    Ok((lines, faults))
}

/// The ids of the DDL that no commit is shown for. It commits itself, and has no COMMIT_SCN.
fn self_committing(export: &mut ChangeExport) -> Result<HashSet<String>> {
    let mut ids = HashSet::new();
    export.each_line(|line| {
        ids.extend((operation_of(line) == DDL).then(|| transaction_id(line)));
        Ok(())
    })?;
    if !ids.is_empty() {
        export.each_line(|line| {
            if !line.get(&["COMMIT_SCN"]).trim().is_empty() || operation_of(line) == COMMIT {
                ids.remove(&transaction_id(line));
            }
            Ok(())
        })?;
    }
    Ok(ids)
}

fn committed(lines: Lines, survey: &mut Survey) -> Result<Committed> {
    let (mut committed, mut lines) = (Committed::default(), lines.sorted().peekable());
    while let Some(first) = lines.next() {
        let ((_, (first_scn, ..), mut head), mut record) = first?;
        let mut transaction = Transaction::default();
        let is_rolled_back = loop {
            match record.operation {
                COMMIT | ROLLBACK => break record.operation == ROLLBACK,
                START => {}
                _ => transaction.add(record)?,
            }
            let is_own =
                |line: &Result<((String, _, _), _)>| line.as_ref().map_or(true, |((id, ..), _)| *id == head.id);
            let Some(((_, _, own), next)) = lines.next_if(is_own).transpose()? else { break false };
            let commit = if own.commit_scn.is_some() { &own } else { &head };
            let (commit_scn, committed_at) = (commit.commit_scn, commit.committed_at);
            (head, record) =
                (Head { commit_scn, committed_at, has_start: head.has_start || own.has_start, ..own }, next);
        };
        if is_rolled_back {
            continue;
        }
        let (mut has_rows, mut index) = (false, 0);
        transaction.each_record(|record| {
            has_rows |= !record.table.is_empty();
            if head.commit_scn.is_some() {
                committed.push((head.clone(), index), record.clone());
                index += 1;
            }
        })?;
        if has_rows && head.commit_scn.is_none() {
            survey.open += 1;
            survey.first_open = survey.first_open.into_iter().chain([first_scn]).min();
        }
        survey.has_headless |= has_rows && head.commit_scn.is_some() && !head.has_start;
    }
    Ok(committed)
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
fn add_events(events: &mut Spool<Event>, committed: Committed, known: &Known, has_starts: bool) -> Result<()> {
    let stored = |(name, _): &(String, _)| untyped(name);
    let (mut decoders, mut records) = (HashMap::new(), committed.sorted().peekable());
    while let Some(first) = records.next() {
        let ((head, _), first) = first?;
        let (mut transaction, mut tables, mut next) = (Transaction::default(), IndexSet::new(), Some(first));
        while let Some(record) = next {
            tables.insert((record.schema.clone(), record.table.clone()));
            transaction.add(record)?;
            let is_own = |record: &Result<((Head, _), _)>| record.as_ref().map_or(true, |((own, _), _)| *own == head);
            next = records.next_if(is_own).transpose()?.map(|(_, record)| record);
        }
        let (Head { id, committed_at, has_start, .. }, scn) = (&head, head.commit_scn.unwrap_or_default());
        for table @ (schema, name) in &tables {
            let rows = decoders
                .entry(table.clone())
                .or_insert_with(|| RedoDecoder::new(known.plan, known.stored.iter().map(stored).collect()));
            // Only records at one address can be alike.
            let (mut address, mut repeats) = (String::new(), HashMap::new());
            transaction.each_change((schema, name), rows, |record, change| {
                if address != record.address {
                    (address, repeats) = (record.address.clone(), HashMap::new());
                }
                let same = text_digest(&format!("{id} {address} {}", record.text));
                let repeat = repeats.entry(same).and_modify(|count| *count += 1).or_insert(0);
                events.push(Event {
                    log_position: LogPosition::Line(record.line),
                    table: Some(format!("{schema}.{name}")).filter(|_| !name.is_empty()),
                    at: *committed_at,
                    transaction: Some(text_digest(&format!("{id} {scn}"))),
                    source_order: Some(SourceOrder::of_commit((scn, 0))),
                    identity: Some(same.wrapping_add(*repeat)),
                    position: Some(same.wrapping_add(*repeat)),
                    is_headless: has_starts && !has_start,
                    ..Event::of(vec![change])
                });
            })?;
        }
    }
    Ok(())
}
