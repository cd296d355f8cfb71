//! One batch of a table's changes, stored as a run or as more of the run before.

use std::time::{Duration, Instant};

use annals_core::change::journal::Journal;
use annals_core::error::Result;
use annals_core::input::Input;
use annals_core::time;
use annals_core::value::time::TICK;
use annals_history::catalog::columns::History;
use annals_history::compare::Observing;

use crate::run::ingest::{Ingest, Target};
use crate::run::session::{Attempt, Permits, Session};

/// With a run for each batch, following would add millions of rows a year to the ledger, and slow every later run.
const LONGEST_RUN: Duration = Duration::from_secs(3600);

/// A run that the next batch may join.
#[derive(Clone)]
pub(super) struct Series {
    run: i64,
    began: Instant,
    columns: Vec<String>,
}

/// The caller holds the transaction. `elsewhere` are the columns that the source is known to have.
pub(super) fn store(
    session: &Session,
    target: &mut Target,
    (journal, elsewhere): (&Journal, &[String]),
    series: Option<&Series>,
    attempt: &mut Attempt,
) -> Result<Option<Series>> {
    let (span, newest) = (journal.span(), target.stored.as_ref().and_then(|table| table.newest));
    let mut present = Vec::new();
    if let Some(table) = &target.stored {
        let history = History::read(session.warehouse, table, span.map(|(_, last)| last))?;
        present.extend(
            table.columns.iter().filter(|column| history.neighbour_had(column)).map(|column| column.name.clone()),
        );
        target.history = Some(history);
    }
    let mut reading = journal.read(&attempt.report.input, &target.plan, &present);
    let columns: Vec<_> = reading.description().columns.iter().map(|column| column.name.clone()).collect();
    let joined = series.filter(|series| {
        let is_last = target.stored.as_ref().is_some_and(|table| table.undoable_run == Some(series.run));
        is_last
            && series.began.elapsed() < LONGEST_RUN
            && series.columns == columns
            && span.is_none_or(|(first, _)| Some(first) > newest)
    });
    if let Some(series) = joined {
        (attempt.report.run, attempt.entry.continues) = (series.run, true);
    }
    // The rest of a transaction restates its instant.
    let session = &Session { permits: Permits { replace: true, ..session.permits }, ..*session };
    let observing = Observing::Delta(span.map(|(_, last)| last + TICK).or(newest).unwrap_or_else(time::now));
    session.warehouse.unordered(|| Ingest { session, target, observing, elsewhere }.run(&mut reading, attempt))?;
    let report = &mut attempt.report;
    // A run that changes the columns is dated by that change, so one that has warned takes no more.
    let began = joined.map_or_else(Instant::now, |series| series.began);
    let series = report.warnings.is_empty().then_some(Series { run: report.run, began, columns });
    report.warnings.extend(reading.remarks());
    Ok(series)
}
