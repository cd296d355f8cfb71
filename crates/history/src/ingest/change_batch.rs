//! One batch of a table's changes, stored as a run or as more of the run before.

use std::time::{Duration, Instant};

use annals_core::error::Result;
use annals_core::input::Input;
use annals_core::source::run::{ChangeBatch, Observing, OpenRun};
use annals_core::time;
use annals_core::value::time::TICK;

use super::Ingest;
use super::attempt::{Attempt, Permits, RunContext};
use super::target::Target;
use crate::catalog::columns::History;

/// With a run for each batch, following would add millions of rows a year to the ledger, and slow every later run.
const LONGEST_RUN: Duration = Duration::from_secs(3600);

pub(crate) fn store(
    context: RunContext,
    target: &mut Target,
    batch: &ChangeBatch,
    attempt: &mut Attempt,
) -> Result<Option<OpenRun>> {
    let ChangeBatch { journal, source_columns: elsewhere, open_run, repeats } = *batch;
    attempt.passed_over = repeats;
    let (span, newest) = (journal.span(), target.newest);
    let mut present = Vec::new();
    if let Some(table) = &target.stored {
        let history =
            History::for_shard(context.store, table, span.map(|(_, last)| last), target.plan.settings.shard())?;
        present.extend(
            table.columns.iter().filter(|column| history.neighbour_had(column)).map(|column| column.name.clone()),
        );
        target.history = Some(history);
    }
    let mut reading = journal.read(&attempt.report.input, &target.plan, &present)?;
    let columns: Vec<_> = reading.description().columns.iter().map(|column| column.name.clone()).collect();
    let joined = open_run.filter(|open_run| {
        // A sink finds the rest of a run by the table's time, which another shard may have moved on.
        let is_last = target.stored.as_ref().is_some_and(|table| {
            table.undoable_run == Some(open_run.run) && span.is_none_or(|(first, _)| Some(first) > table.newest)
        });
        is_last && open_run.began.elapsed() < LONGEST_RUN && open_run.columns == columns
    });
    if let Some(open_run) = joined {
        (attempt.report.run, attempt.entry.continues) = (open_run.run, true);
    }
    // The rest of a transaction restates its instant.
    let context = RunContext { permits: Permits { replace: true, ..context.permits }, ..context };
    let observing = Observing::Delta(span.map(|(_, last)| last + TICK).or(newest).unwrap_or_else(time::now));
    context.store.unordered(|| Ingest { context, target, observing, elsewhere }.run(&mut reading, attempt))?;
    let report = &mut attempt.report;
    // A run that changes the columns is dated by that change, so one that has warned takes no more.
    let began = joined.map_or_else(Instant::now, |open_run| open_run.began);
    let open_run = report.warnings.is_empty().then_some(OpenRun { run: report.run, began, columns });
    report.warnings.extend(reading.remarks());
    Ok(open_run)
}
