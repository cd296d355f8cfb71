//! Changing a stored table's shape, and carrying its history over. Each step runs in the caller's transaction.
//!
//! The history that a step leaves is the one that the same inputs would have made in the new shape, as far as the old
//! shape has kept what they said.

pub mod columns;
mod copies;
pub mod drop;
pub mod key;
pub mod names;
pub mod policies;
pub mod strategy;
mod transforms;

use annals_core::config::Strategy;
use annals_core::error::Result;
use annals_core::report::RunReport;
use annals_core::sql::Literal;

use crate::catalog::columns::History;
use crate::catalog::ledger::RunRecord;
use crate::engine::Engine;
use crate::feed::change_table::{self, Effect};
use crate::table::Table;
use crate::timeline::finish::finish_amendment;
use crate::timeline::splice::{Edit, Rewritten, splice};
use crate::views;
use crate::warehouse::Warehouse;

/// Ends a run that has made `table` of `before`.
pub fn finish(
    engine: &dyn Engine,
    entry: &RunRecord,
    table: &mut Table,
    before: &Table,
    report: &mut RunReport,
) -> Result<()> {
    let warehouse = engine.warehouse();
    change_table::record(warehouse, table, Some(before), report.run, Effect::None)?;
    let staying: Vec<_> = views::names(table).collect();
    note_dropped(warehouse, before, views::names(before).filter(|name| !staying.contains(name)))?;
    finish_amendment(engine, entry, table, before, report)
}

/// Has every sink erase its copy of these views.
fn note_dropped(warehouse: &Warehouse, table: &Table, mut views: impl Iterator<Item = String>) -> Result<()> {
    views.try_for_each(|view| {
        warehouse.execute(&format!(
            "INSERT INTO _annals.dropped VALUES ({}, {}, {})",
            table.id,
            table.name.sql(),
            view.sql()
        ))
    })
}

/// Draws the versions anew after stored values or the key have changed.
fn redraw(engine: &dyn Engine, table: &mut Table, run: i64) -> Result<Rewritten> {
    History::read(engine.warehouse(), table, None)?.arrange(table);
    table.restatements += 1;
    match table.strategy() {
        _ if table.settings.is_keyless() => copies::renumber(engine.warehouse(), table, run),
        Strategy::Overwrite => Ok(Rewritten::default()),
        _ => splice(engine, table, run, Edit::Regroup { only_merges: false }),
    }
}

/// Counts versions in the report of an `alter`.
fn count(report: &mut RunReport, Rewritten { added, altered, removed }: Rewritten) {
    report.inserted += added;
    report.updated += altered;
    report.deleted += removed;
}
