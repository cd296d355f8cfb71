//! Taking a column out of a table: hiding one that `ignore` has come to name, and erasing one for good.

use annals_core::config::{Settings, Strategy, same_name};
use annals_core::error::{Error, Result, nearest};
use annals_core::report::{RunReport, Status};
use annals_core::source::SourceTable;
use annals_core::source::run::RunKind;
use annals_history::catalog::ledger::{self, RunRecord};
use annals_history::ingest::target::Target;
use annals_history::store::Store;
use annals_history::table::{Role, Table};
use annals_history::timeline::erase::erase_column;
use annals_history::timeline::erase_rejects;
use annals_history::timeline::finish::{finish_amendment, start_amendment};
use annals_history::timeline::splice::{Edit, splice};
use annals_history::warehouse::Warehouse;
use itertools::Itertools;

use crate::options::EraseOptions;
use crate::pipeline::failure;
use crate::project::Annals;

impl Annals {
    /// Erases columns for good, and keeps them from being loaded again.
    /// The report counts the versions that only they made as `deleted`.
    pub fn drop_columns(&self, name: &str, columns: &[String], options: &EraseOptions) -> Result<RunReport> {
        let EraseOptions { lift, dry_run } = *options;
        self.erase_from(name, "alter --drop-column", dry_run, |warehouse, before, report| {
            let entry = RunRecord::new(RunKind::Alter);
            let (mut table, plan) = (before.clone(), self.plan_of(before)?);
            // A column has a name here, and may have others in the source.
            let mut names = Vec::new();
            for given in columns {
                let stored = table.column(given).map_or_else(|| plan.stored_name(given), |column| &column.name);
                let sources = table.source_columns.iter().filter(|source| same_name(plan.stored_name(source), stored));
                let known = table.column(stored).map(|column| &column.name).into_iter().chain(sources);
                let known =
                    known.chain(table.left_out.erased.iter().filter(|erased| same_name(erased, given))).collect_vec();
                if known.is_empty() {
                    let near =
                        nearest(given, table.columns.iter().map(|column| column.name.as_str())).unwrap_or_default();
                    return Err(Error::usage(format!("{} has no column {given:?}", table.name))
                        .with_hint(format!("did you mean {near:?}?")));
                }
                names.extend(known.into_iter().cloned());
            }
            report.input = format!("{} {}", if lift { "lift" } else { "drop" }, columns.join(", "));
            if !lift {
                self.erase_columns(warehouse, &mut table, &names, report)?;
            } else if table.left_out.erased.extract_if(.., |erased| names.contains(erased)).count() == 0 {
                return Err(Error::usage(format!("{}: {} is not dropped", table.name, columns.join(", "))));
            }
            finish_amendment(warehouse, &entry, &mut table, before, report)
        })
    }

    pub(crate) fn erase_columns(
        &self,
        warehouse: &Warehouse,
        table: &mut Table,
        names: &[String],
        report: &mut RunReport,
    ) -> Result<()> {
        let is_erased = |name: &String| names.iter().any(|erased| same_name(erased, name));
        let mut was_tracked = false;
        while let Some(index) = table.columns.iter().position(|column| is_erased(&column.name)) {
            let column = &table.columns[index];
            if column.role == Role::Key || (column.in_scope && ledger::last(warehouse, table, "scoped")?.is_some()) {
                let part = if column.role == Role::Key { "key" } else { "partial snapshots' scope" };
                return Err(Error::usage(format!(
                    "{}: {} is in its {part}, which history rests on",
                    table.name, column.name
                ))
                .with_hint("erase its rows with `annals forget --where`, or load into another table without it"));
            }
            was_tracked |= column.role == Role::Tracked;
            erase_column(warehouse, table, index)?;
        }
        table.left_out.erased = table.left_out.erased.iter().chain(names).unique().cloned().collect();
        let Settings { overwrite, punch_through, ignore, types, rename, latest_by, .. } = &mut table.settings;
        [overwrite, punch_through, ignore].into_iter().for_each(|names| names.retain(|name| !is_erased(name)));
        types.retain(|name, _| !is_erased(name));
        rename.retain(|_, name| !is_erased(name));
        latest_by.take_if(|name| is_erased(name));
        if was_tracked && table.strategy() != Strategy::Overwrite {
            report.deleted += splice(warehouse, table, report.run, Edit::Regroup { only_merges: true })?.removed;
        }
        erase_rejects::of_columns(warehouse, table, &self.plan_of(table)?)?;
        self.erase_traces(warehouse, table, report)
    }

    /// A load applies `ignore`. This does for a table that had nothing to load, which must not go on showing a column.
    pub(crate) fn apply_ignore(&self, store: &Store, given: &SourceTable, reports: &mut Vec<RunReport>) {
        let SourceTable { name, settings, .. } = given;
        let has_run = |report: &RunReport| report.status != Status::Skipped && same_name(&report.table, name);
        if settings.ignore.is_empty() || reports.iter().any(has_run) {
            return;
        }
        let hide = || {
            let Target { plan, stored: Some(before), .. } = Target::resolve(store, given)? else {
                return Ok(None);
            };
            let mut table = before.clone();
            let hidden =
                table.columns.iter_mut().filter(|column| column.role != Role::Key && plan.ignores_stored(&column.name));
            hidden.for_each(|column| column.role = Role::Ignored);
            if table == before {
                return Ok(None);
            }
            table.settings.ignore.clone_from(&settings.ignore);
            (table.settings.overwrite, table.settings.punch_through) =
                (plan.settings.overwrite, plan.settings.punch_through);
            let entry = RunRecord::new(RunKind::Alter);
            let mut report = start_amendment(store, &table, format!("ignore {}", settings.ignore.join(", ")))?;
            store.transaction(|| {
                store.on_engine_of(&before, |engine| finish_amendment(engine, &entry, &mut table, &before, &mut report))
            })?;
            store.tidy_spark_files(name).map(|()| Some(report))
        };
        let failed = |error| Some(failure(name.trim(), "ignore", error));
        reports.extend(hide().unwrap_or_else(failed).inspect(|report| self.progress.finished(report)));
    }
}
