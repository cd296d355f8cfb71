//! What follows every change to a table's storage.

use annals_core::error::{Result, counted};
use annals_core::report::RunReport;

use super::splice::{Edit, splice};
use crate::catalog::ledger::{self, RunRecord};
use crate::engine::Engine;
use crate::table::{Role, Table};
use crate::views;
use crate::warehouse::Warehouse;

/// What follows every change to storage: versions redrawn if a column's role has changed, Spark's generation, the
/// views, the catalog.
pub fn finish(engine: &dyn Engine, table: &mut Table, before: Option<&Table>, report: &mut RunReport) -> Result<()> {
    let was_shown = |id| before.is_some_and(|before| before.shown().any(|was| was.id == id));
    for column in table.columns.iter().filter(|column| column.role == Role::Ignored && was_shown(column.id)) {
        let [table, name] = [&table.name, &column.name].map(|name| shlex::try_quote(name).unwrap_or_default());
        report.warnings.push(format!(
            "the column {name} is ignored, so no view or published file has it. Its earlier values are still stored: \
             `annals alter {table} --drop-column {name}` erases them"
        ));
    }
    if let Some(before) = before.filter(|before| before.newest.is_some() && table.versions_differently_from(before)) {
        let edit = Edit::Regroup { only_merges: table.only_tracks_less_than(before) };
        let redrawn = splice(engine, table, report.run, edit)?;
        if redrawn.added + redrawn.removed > 0 {
            report.warnings.push(format!(
                "which columns are tracked, or how they are compared, has changed, so the past gained {} and lost {}",
                counted(redrawn.added, "version"),
                redrawn.removed
            ));
        }
    }
    if before.is_some_and(|before| table.shows_differently_from(before)) {
        table.restatements += 1;
    }
    engine.seal(table)?;
    let warehouse = engine.warehouse();
    if table.first_load.is_none() {
        table.first_load = Some(ledger::first_load(warehouse, table)?);
    }
    report.warnings.extend(views::refresh(warehouse, table, before)?);
    table.save(warehouse, before)
}

/// Gives each table the views of this release, after a migration. One on Spark, whose files may be out of reach, gets them
/// with its next run.
pub fn renew_views(warehouse: &Warehouse) -> Result<()> {
    let mut tables = Table::every(warehouse)?.into_iter().filter(|table| table.generation.is_none());
    tables.try_for_each(|before| finish(warehouse, &mut before.clone(), Some(&before), &mut RunReport::default()))
}

/// The report of a run that reads no input.
pub fn start_amendment(warehouse: &Warehouse, table: &Table, input: String) -> Result<RunReport> {
    Ok(RunReport { run: ledger::next_run(warehouse)?, table: table.name.clone(), input, ..RunReport::default() })
}

/// Ends such a run, which has made `table` of `before`.
pub fn finish_amendment(
    engine: &dyn Engine,
    entry: &RunRecord,
    table: &mut Table,
    before: &Table,
    report: &mut RunReport,
) -> Result<()> {
    table.restatements += 1;
    table.first_load = None;
    finish(engine, table, Some(before), report)?;
    ledger::record(engine.warehouse(), entry, report)
}
