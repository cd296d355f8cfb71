//! Withdrawing a run: the same fold, with its observations left out.

use std::fs;
use std::path::{Path, PathBuf};

use annals_core::config::{Plan, Strategy};
use annals_core::error::{Error, OrFail, Result};
use annals_core::report::RunReport;
use annals_history::catalog::columns::History;
use annals_history::catalog::ledger::{self, Recorded, RunKind, RunRecord};
use annals_history::catalog::{checkpoints, delivered, sources};
use annals_history::table::Table;
use annals_history::timeline::splice::{Edit, splice};
use annals_history::warehouse::Warehouse;

use super::ingest::finish;
use super::options::UndoOptions;
use super::outbox::{self, Effect, QUEUED};
use super::{Annals, engine};

impl Annals {
    /// Withdraws one run: history becomes what the other runs alone would have made it.
    pub fn undo(&self, run: i64, options: &UndoOptions) -> Result<RunReport> {
        let (warehouse, dry_run) = (self.existing(options.dry_run)?, options.dry_run);
        let marker = unfinished_undo(&warehouse.path);
        let was_begun = fs::read_to_string(&marker).is_ok_and(|begun| begun == run.to_string());
        let report = match ledger::undo_of(&warehouse, run)? {
            Some(report) if was_begun => report,
            _ => warehouse.amend(dry_run, || {
                let report = withdraw(&warehouse, run)?;
                if !dry_run {
                    fs::write(&marker, run.to_string()).or_fail(format_args!("cannot write {}", marker.display()))?;
                }
                Ok(report)
            })?,
        };
        engine::tidy(&warehouse, &report.table)?;
        self.conclude_amendment(warehouse, dry_run)?;
        if !dry_run {
            // If it stays, a repeat of this undo only passes for the rest of it.
            let _ = fs::remove_file(marker);
        }
        Ok(report.as_dry_run_if(dry_run))
    }
}

/// A file that names the run being undone, from before the commit until all is published and sent. It tells the rest of
/// a killed undo from a second one, which is a mistake. In the warehouse it could not outlast the file's closing.
pub(super) fn unfinished_undo(warehouse: &Path) -> PathBuf {
    warehouse.with_added_extension("undoing")
}

fn withdraw(warehouse: &Warehouse, run: i64) -> Result<RunReport> {
    let entry = RunRecord::new(RunKind::Undo);
    let (recorded, before) = undoable(warehouse, run)?;
    let mut table = before.clone();
    let mut report = RunReport {
        run: ledger::next_run(warehouse)?,
        table: table.name.clone(),
        input: format!("run {run} ({})", recorded.input),
        as_of: recorded.as_of,
        ..RunReport::default()
    };
    engine::enter(warehouse, &table)?;
    ledger::mark_undone(warehouse, run, report.run)?;
    annals_core::failpoint::at("marked-undone");
    let snapshot = recorded.as_of.filter(|_| recorded.kind == RunKind::Snapshot);
    let versions = splice(warehouse, &mut table, report.run, Edit::Withdraw { run, snapshot })?;
    (report.inserted, report.updated, report.deleted) = (versions.added, versions.altered, versions.removed);
    warehouse.execute(&format!("DELETE FROM {} WHERE run = {run} AND NOT {QUEUED}", table.notes()))?;
    delivered::withdraw(warehouse, run)?;
    if versions.has_changes() {
        outbox::queue(warehouse, &table, Some(&before), report.run, Effect::Spliced)?;
    }

    annals_core::failpoint::at("withdrawn");
    let history = History::read(warehouse, &table, None)?;
    let zone = Plan::new(&table.name, table.settings.clone())?.zone;
    annals_history::storage::retype::shrink(&history, warehouse, &mut table, zone)?;
    history.arrange(&mut table);
    table.newest = ledger::newest(warehouse, &table)?;
    table.undoable_run = None;
    checkpoints::forget(warehouse, &table.name)?;
    sources::withdraw(warehouse, &table.name)?;
    finish(warehouse, &mut table, Some(&before), &mut report)?;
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
    if matches!(recorded.kind, RunKind::Forget | RunKind::Prune | RunKind::Alter) {
        return Err(Error::usage(format!("run {run} loaded nothing, and what it erased is gone for good"))
            .with_hint("only a backup has that. `--lift` lets a key or a column be loaded or restored again"));
    }
    if recorded.pruned {
        return Err(Error::refused(format!("{}: run {run} reaches into history that is pruned", recorded.table))
            .with_hint("to correct later values, load them again with --replace"));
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
