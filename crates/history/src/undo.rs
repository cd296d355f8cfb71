//! Withdrawing a run: the same fold, with its observations left out.

use annals_core::config::Strategy;
use annals_core::error::{Error, Result};
use annals_core::report::RunReport;
use annals_core::source::run::RunKind;

use crate::catalog::columns::History;
use crate::catalog::ledger::{self, Recorded, RunRecord};
use crate::catalog::{checkpoints, delivered, sources};
use crate::engine::Engine;
use crate::feed::change_table::{self, Effect};
use crate::storage::retype::shrink;
use crate::store::Store;
use crate::table::Table;
use crate::timeline::finish::finish;
use crate::timeline::splice::{Edit, splice};
use crate::warehouse::Warehouse;

/// Within the caller's transaction.
pub fn withdraw(store: &Store, run: i64) -> Result<RunReport> {
    let (recorded, table) = undoable(store, run)?;
    store.on_engine_of(&table, |engine| withdraw_on(engine, &recorded, &table))
}

fn withdraw_on(engine: &dyn Engine, recorded: &Recorded, before: &Table) -> Result<RunReport> {
    let (warehouse, run) = (engine.warehouse(), recorded.run);
    let entry = RunRecord::new(RunKind::Undo);
    let mut table = before.clone();
    let mut report = RunReport {
        run: ledger::next_run(warehouse)?,
        table: table.name.clone(),
        input: format!("run {run} ({})", recorded.input),
        as_of: recorded.as_of,
        ..RunReport::default()
    };
    ledger::mark_undone(warehouse, run, report.run)?;
    annals_core::failpoint::at("marked-undone");
    let snapshot = if recorded.kind == RunKind::Snapshot { recorded.as_of } else { None };
    let versions = splice(engine, &mut table, report.run, Edit::Withdraw { run, snapshot })?;
    (report.inserted, report.updated, report.deleted) = (versions.added, versions.altered, versions.removed);
    engine.delete(table.notes(), &|_| format!("run = {run}"))?;
    delivered::withdraw(warehouse, run)?;
    if versions.has_changes() {
        change_table::record(warehouse, &mut table, Some(before), report.run, Effect::Spliced)?;
    }

    annals_core::failpoint::at("withdrawn");
    let (history, shard) = (History::read(warehouse, &table, None)?, ledger::shard_of(warehouse, run)?);
    let zone = table.plan(None)?.zone;
    shrink(&history, engine, &mut table, zone)?;
    history.arrange(&mut table);
    table.newest = ledger::newest(warehouse, &table, None)?;
    (table.undoable_run, table.first_load) = (None, None);
    table.restatements += 1;
    checkpoints::forget(warehouse, &table.name, shard.as_deref())?;
    sources::withdraw(warehouse, &table.name)?;
    finish(engine, &mut table, Some(before), &mut report)?;
    ledger::record(warehouse, &entry, &report)?;
    Ok(report)
}

fn undoable(warehouse: &Warehouse, run: i64) -> Result<(Recorded, Table)> {
    let listed = "`annals runs` lists the runs";
    let recorded = ledger::find(warehouse, run)?
        .ok_or_else(|| Error::usage(format!("there is no run {run}")).with_hint(listed))?;
    if recorded.kind == RunKind::Undo {
        return Err(
            Error::usage(format!("run {run} is itself an undo")).with_hint("to bring a file back, load it again")
        );
    }
    if matches!(recorded.kind, RunKind::Forget | RunKind::Prune | RunKind::Alter | RunKind::Drop) {
        return Err(Error::usage(format!("run {run} loaded nothing, and what it erased is gone for good")).with_hint(
            "only a backup has that. Another `annals alter` takes a name, a key or a strategy back, and \
             `annals forget --lift` or `annals alter --lift` lets a key or a column be loaded again",
        ));
    }
    if recorded.pruned {
        return Err(Error::refused(format!("{}: run {run} reaches into history that is pruned", recorded.table))
            .with_hint("to correct later values, load them again with `annals load --replace`"));
    }
    if recorded.status != "loaded" {
        return Err(Error::usage(format!("run {run} has no part in history: its status is {}", recorded.status))
            .with_hint(listed));
    }
    let table = Table::named(warehouse, &recorded.table)?;
    if table.strategy() == Strategy::Overwrite && table.undoable_run != Some(run) {
        let hint = match table.undoable_run {
            Some(last) => format!("only its last run, {last}, can be undone. To correct older values, load them again"),
            None => "its last run is undone already. To correct older values, load them again".into(),
        };
        return Err(Error::refused(format!(
            "{}: the overwrite strategy no longer has what run {run} replaced",
            table.name
        ))
        .with_hint(hint));
    }
    Ok((recorded, table))
}
