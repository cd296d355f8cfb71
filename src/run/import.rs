//! `annals import`: another tool's history as one dated delta, which can be undone like any other run.

use annals_core::config::{Plan, Settings, same_name};
use annals_core::error::Result;
use annals_core::input::{Description, Input};
use annals_core::report::{RunReport, Status};
use annals_core::sql::Literal;
use annals_core::value::time::TICK;
use annals_history::catalog::ledger::{Digest, FileMark, RunKind};
use annals_history::compare::Observing;
use annals_history::compare::owner::{Owner, Owners};
use annals_history::import::{Dropped, ImportedHistory, Origin, matching_name};
use annals_history::table::Table;
use annals_history::warehouse::Warehouse;
use itertools::Itertools;

use super::Annals;
use super::ingest::{Ingest, Target};
use super::inputs::ledger_name;
use super::session::{Attempt, Permits, Session};

impl Annals {
    pub(crate) fn import(
        &self,
        table: &str,
        origin: &Origin,
        flags: &Settings,
        dry_run: bool,
    ) -> Result<Vec<RunReport>> {
        let configured = self.config.table(table)?;
        let mut plan = Plan::new(table, configured.as_ref().map_or_else(|| flags.clone(), |config| flags.or(config)))?;
        let (stored, forgotten) = self.erased_from(table)?;
        plan.leave_out(&stored.left_out.erased);
        let owners = Owners::new(&stored, &forgotten, &plan)?;
        // The other tool's faults are told by their keys, so the forgotten ones must be gone before that.
        let is_forgotten = |key: &[String]| owners.of_key(key) == Owner::Forgotten;
        let is_forgotten = (!forgotten.is_empty()).then_some(&is_forgotten as _);
        let mut imported =
            ImportedHistory::read(origin, &plan, is_forgotten, self.limits).map_err(|error| error.about(table))?;
        let (label, settings) = (imported.description().label.clone(), as_delta(&plan, imported.description()));
        let Settings { ignore, overwrite, punch_through, types, rename, latest_by, .. } = &settings;
        // A setting may name a column that the other tool never had.
        let named = [ignore, overwrite, punch_through]
            .into_iter()
            .flatten()
            .chain(types.keys())
            .chain(rename.keys())
            .chain(latest_by);
        let elsewhere = &named.cloned().collect_vec();

        let warehouse = self.writable(dry_run)?;
        let session = Session {
            warehouse: &warehouse,
            progress: &*self.progress,
            permits: Permits::default(),
            dry_run,
            source: None,
        };
        let reports = session.each(
            &[()],
            |()| Attempt::new(table, &label, RunKind::Delta),
            |(), attempt| {
                let target = Target::resolve(&warehouse, table, &settings, configured.is_some())?;
                let digest = imported.digest.clone();
                attempt.entry.file = Some(FileMark {
                    name: ledger_name(origin.file),
                    stat: String::new(),
                    digest: Digest::new(Box::new(|| digest)),
                });
                let observing = Observing::Delta(imported.newest + TICK);
                Ingest { session: &session, target: &target, observing, elsewhere }.run(&mut imported, attempt)?;
                if attempt.report.status == Status::Skipped {
                    Ok(())
                } else {
                    record(&warehouse, &imported, &mut attempt.report)
                }
            },
        );
        Ok(self.conclude(warehouse, dry_run, reports))
    }
}

/// The table's lasting settings, in the names that the imported columns have.
fn as_delta(plan: &Plan, input: &Description) -> Settings {
    let columns = input.columns.iter().map(|column| column.name.clone()).collect_vec();
    let mut settings = Settings { strategy: plan.settings.strategy, delta: Some(true), ..plan.settings.remembered() };
    let restyle = |name: &String| matching_name(name, &columns).unwrap_or(name).clone();
    for names in [&mut settings.key, &mut settings.overwrite, &mut settings.punch_through] {
        *names = names.iter().map(restyle).collect();
    }
    for entries in [&mut settings.types, &mut settings.rename] {
        *entries = entries.iter().map(|(name, value)| (restyle(name), value.clone())).collect();
    }
    settings.deleted = plan.settings.deleted.as_ref().and_then(|name| matching_name(name, &columns)).cloned();
    settings
}

/// Counts the run in the other tool's rows, and keeps those that were left out.
fn record(warehouse: &Warehouse, imported: &ImportedHistory, report: &mut RunReport) -> Result<()> {
    (report.read, report.rejected) = (imported.rows, imported.dropped.len() as u64);
    report.warnings.extend(imported.warnings.iter().cloned());
    let RunReport { run, read, rejected, .. } = *report;
    let (name, input) = (report.table.sql(), report.input.sql());
    for rows in imported.dropped.chunks(1000) {
        let row = |Dropped { row, reason, record }: &Dropped| {
            format!("({run}, {name}, {input}, {row}, {}, {})", reason.sql(), record.sql())
        };
        warehouse.execute(&format!("INSERT INTO _annals.rejects VALUES {}", rows.iter().map(row).join(", ")))?;
    }
    warehouse.execute(&format!(
        "UPDATE _annals.runs SET read = {read}, rejected = {rejected} WHERE run = {run};
         UPDATE _annals.tables SET imported = true WHERE table_name = {name}"
    ))
}

/// The plan with a rename for each of the input's columns that an imported table has in another style.
pub(super) fn with_imported_names(plan: &Plan, table: &Table, input: &Description) -> Plan {
    let arriving = input.columns.iter().map(|column| plan.stored_name(&column.name)).collect_vec();
    let unclaimed = table
        .columns
        .iter()
        .map(|column| &column.name)
        .filter(|stored| !arriving.iter().any(|name| same_name(name, stored)));
    let mut plan = plan.clone();
    for (column, name) in input.columns.iter().zip(&arriving).filter(|(_, name)| table.column(name).is_none()) {
        if let Some(stored) = matching_name(name, unclaimed.clone()) {
            plan.settings.rename.insert(column.name.clone(), stored.clone());
        }
    }
    plan
}
