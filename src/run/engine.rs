//! Which engine a table is on: moving it to the one that its settings name, and tidying Spark's storage.

use annals_core::config::{Engine, Settings};
use annals_core::error::Result;
use annals_core::report::RunReport;
use annals_history::catalog::ledger::RunKind;
use annals_history::engine::spark::storage::{self, Home};
use annals_history::table::Table;
use annals_history::warehouse::Warehouse;

use super::ingest::Target;
use super::session::{Attempt, Session};

/// Within the run's transaction, so that a run that fails moves nothing.
pub(super) fn switch(warehouse: &Warehouse, target: &mut Target) -> Result<()> {
    let Some(table) = &mut target.stored else { return Ok(()) };
    let before = table.clone();
    match (table.engine(), target.plan.engine()) {
        (Engine::Duckdb, Engine::Spark) => storage::move_to_spark(warehouse, table)?,
        (Engine::Spark, Engine::Duckdb) => storage::move_to_duckdb(warehouse, table)?,
        (Engine::Spark, _) => storage::follow(warehouse, table)?,
        _ => {}
    }
    if *table == before { Ok(()) } else { table.save(warehouse, Some(&before)) }
}

/// Makes a table's `runs`. If none of them is stored, the table moves all the same. A failure adds a report.
pub(super) fn around(
    session: &Session,
    (name, settings, configured): (&str, &Settings, bool),
    runs: impl FnOnce() -> Vec<RunReport>,
) -> Vec<RunReport> {
    let warehouse = session.warehouse;
    // A run meets the same error, and reports it.
    let before = Table::find_on_spark(warehouse, name).ok().flatten();
    let mut reports = runs();
    if session.dry_run || (before.is_none() && settings.engine != Some(Engine::Spark)) {
        return reports;
    }
    let settle = || {
        if reports.iter().all(|report| report.error.is_none()) {
            warehouse
                .transaction(|| switch(warehouse, &mut Target::resolve(warehouse, name, settings, configured)?))?;
        }
        match (Table::find(warehouse, name)?, &before) {
            (Some(table), Some(before)) if table.engine() == Engine::Duckdb => Home::of(warehouse, before)?.remove(),
            _ => tidy(warehouse, name),
        }
    };
    if let Some(error) = settle().err().filter(|_| reports.iter().all(|report| report.error.is_none())) {
        let failure = Attempt::new(name, "its storage", RunKind::Snapshot).report.stopped(error);
        session.progress.finished(&failure);
        reports.push(failure);
    }
    reports
}

/// For a job that changes the table and reads no input.
pub(super) fn enter(warehouse: &Warehouse, table: &Table) -> Result<()> {
    if table.engine() == Engine::Spark { storage::open(warehouse, table).map(drop) } else { Ok(()) }
}

/// Only while the transaction, if there is one, has not changed the table.
pub(super) fn tidy(warehouse: &Warehouse, name: &str) -> Result<()> {
    Table::find_on_spark(warehouse, name)?.map_or(Ok(()), |table| Home::of(warehouse, &table)?.tidy())
}
