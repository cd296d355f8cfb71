//! `forget` and `prune`: the jobs that erase rows for good.

use std::path::Path;

use annals_connectors::published::known;

use annals_core::config::{EngineKind, Plan, Strategy, not_on_spark};
use annals_core::error::{Error, Result, counted};
use annals_core::fs::{atomic, scratch};
use annals_core::report::RunReport;
use annals_core::source::run::RunKind;
use annals_core::time;
use annals_core::value::time::Time;
use annals_history::catalog::checkpoints;
use annals_history::catalog::forgotten::Forgotten;
use annals_history::catalog::ledger::RunRecord;
use annals_history::compare::owner::Owners;
use annals_history::engine::Engine;
use annals_history::erased_keys::{self, Keys};
use annals_history::feed::outbox;
use annals_history::ingest::verify::forget_bound;
use annals_history::table::Table;
use annals_history::timeline::erase::{erase_keys, erase_past, erase_traces};
use annals_history::timeline::erase_rejects;
use annals_history::timeline::finish::{finish_amendment, start_amendment};
use annals_history::warehouse::Warehouse;

use crate::options::{EraseOptions, PruneOptions};
use crate::project::Annals;

impl Annals {
    /// Erases keys for good, and keeps them from being loaded again.
    /// The report counts the keys as `read`, their versions as `deleted`, and their bad rows as `rejected`.
    pub fn forget(&self, name: &str, keys: &Keys, options: &EraseOptions) -> Result<RunReport> {
        let EraseOptions { lift, dry_run } = *options;
        self.amend_table(name, "forget", dry_run, |warehouse, before, report| {
            let entry = RunRecord::new(RunKind::Forget);
            let table = &mut Table { forgets: true, ..before.clone() };
            let mut forgotten = Forgotten::of(warehouse, table)?;
            // Equal rows of a table without a key are forgotten together.
            let (key, typed) = (
                table.visible_key(),
                if let Keys::One(values) = keys { self.stored_key(table, values)? } else { vec![] },
            );
            let (keyed, keys) = (&table.keyed_by(&key), if typed.is_empty() { keys } else { &Keys::One(&typed) });
            if lift && forgotten.lift_under_other_columns(&typed) {
                (report.read, report.input) = (1, counted(1, "lifted key"));
                forgotten.save(warehouse, table)?;
                checkpoints::forget(warehouse, &table.name, None)?;
                return finish_amendment(warehouse, &entry, table, before, report);
            }
            report.warnings = erased_keys::select(warehouse, keyed, keys, |path| self.read_list(path, keyed))?;
            let digests = erased_keys::digests(warehouse, keyed, &forgotten)?;
            // The ledger must not name the keys, or the condition that they meet.
            report.read = digests.len() as u64;
            report.input = counted(report.read, if lift { "lifted key" } else { "key" });
            let known = forgotten.of_columns(table, &key);
            if lift {
                if digests.iter().filter(|(digest, _)| known.remove(digest)).count() == 0 {
                    return Err(Error::usage(format!("{}: {} is not forgotten", table.name, keys.in_words())));
                }
                forgotten.save(warehouse, table)?;
                checkpoints::forget(warehouse, &table.name, None)?;
            } else if !digests.is_empty() {
                let unknown =
                    digests.iter().filter(|(digest, is_stored)| !is_stored && !known.contains(digest)).count() as u64;
                known.extend(digests.into_iter().map(|(digest, _)| digest));
                report.deleted = erase_keys(warehouse, keyed)?;
                self.erase_forgotten(warehouse, table, &forgotten, report)?;
                report.warnings.extend(never_had(unknown, report));
            }
            finish_amendment(warehouse, &entry, table, before, report)
        })
    }

    /// Follows `erase_keys`: erases the bad rows of all `forgotten` keys, and saves those.
    pub(crate) fn erase_forgotten(
        &self,
        warehouse: &Warehouse,
        table: &Table,
        forgotten: &Forgotten,
        report: &mut RunReport,
    ) -> Result<()> {
        let plan = self.plan_of(table)?;
        let owners = Owners::new(table, forgotten, &plan)?;
        forgotten.save(warehouse, table)?;
        forget_bound(warehouse, &table.name, &owners)?;

        report.rejected = erase_rejects::of_keys(warehouse, table, &owners)?;
        self.erase_traces(warehouse, table, report)
    }

    /// Erases the texts that may quote any of the table's values, has the file purged, and warns of what is out of reach.
    pub(crate) fn erase_traces(&self, warehouse: &Warehouse, table: &Table, report: &mut RunReport) -> Result<()> {
        let section = self.config.table(&table.name)?.unwrap_or_default();
        report.warnings.extend(outbox::discard(warehouse, table)?);
        report.warnings.push(out_of_reach(&warehouse.path, table)?);
        erase_traces(warehouse, &table.name, section.name_in_source(&table.name), report.run)
    }

    /// The transaction around a job that alters one table or erases from it, and all that must follow it.
    pub(crate) fn amend_table(
        &self,
        name: &str,
        job: &str,
        dry_run: bool,
        work: impl FnOnce(&Warehouse, &Table, &mut RunReport) -> Result<()>,
    ) -> Result<RunReport> {
        let warehouse = self.existing(dry_run)?;
        let erased = warehouse.amend(dry_run, || {
            let table = Table::named(&warehouse, name)?;
            if table.engine() == EngineKind::Spark {
                return Err(not_on_spark(job).about(&table.name));
            }
            let mut report = start_amendment(&warehouse, &table, String::new())?;
            work(&warehouse, &table, &mut report)?;
            if !dry_run {
                // A move from Spark that was killed has left its files.
                warehouse.remove_spark_files(&table)?;
                let resisting = scratch::sweep(atomic::folder_of(&warehouse.path)).into_iter();
                report.warnings.extend(resisting.map(|folder| {
                    format!(
                        "a killed command may have left a copy in {}, which this user cannot delete",
                        folder.display()
                    )
                }));
            }
            Ok(report.as_dry_run_if(dry_run))
        });
        // Even after a failure, since the same command may have been killed before.
        let concluded = self.deliver_amendment(warehouse, dry_run);
        erased.and_then(|report| concluded.map(|()| report))
    }

    /// How the table's inputs are read, as far as that is known without one.
    pub(crate) fn plan_of(&self, table: &Table) -> Result<Plan> {
        table.plan(self.config.table(&table.name)?)
    }

    /// Drops the versions that had ended by `before`, for good.
    pub fn prune(&self, before: Time, options: &PruneOptions) -> Result<Vec<RunReport>> {
        let (names, dry_run) = (&options.tables, options.dry_run);
        let warehouse = self.existing(dry_run)?;
        let (tables, others): (Vec<_>, Vec<_>) = Table::chosen(&warehouse, names)?
            .into_iter()
            .partition(|table| matches!(table.strategy(), Strategy::NewRow | Strategy::HistoryTable));
        if let Some(other) = others.first()
            && (!names.is_empty() || tables.is_empty())
        {
            return Err(Error::usage(format!(
                "{}: the {} strategy has no old versions to drop",
                other.name,
                other.strategy()
            ))
            .with_hint("prune is for new-row and history-table"));
        }
        let each = |table| {
            warehouse
                .on_engine_of(table, |engine| prune(engine, table, before))
                .map(|report| report.as_dry_run_if(dry_run))
        };
        let reports = warehouse.amend(dry_run, || tables.iter().map(each).collect())?;
        tables.iter().try_for_each(|table| warehouse.tidy_spark_files(&table.name))?;
        self.deliver_amendment(warehouse, dry_run).map(|()| reports)
    }
}

fn never_had(unknown: u64, report: &RunReport) -> Option<String> {
    match report.read {
        1 if unknown > report.rejected => Some("it has never had that key, and will not load it".into()),
        2.. if unknown > 0 => Some(format!("it has no version of {unknown} of those keys, and will not load them")),
        _ => None,
    }
}

fn out_of_reach(warehouse: &Path, table: &Table) -> Result<String> {
    let mut places = vec!["the source and its exports".into(), "earlier backups, reports and saved results".into()];
    let topic = table.settings.sinks().first().map(|_| table.topic());
    places.extend(topic.map(|topic| format!("what was sent to the topic {topic}")));
    places.extend(
        known::missing(warehouse)?.iter().map(|root| format!("the copy that was published to {}", root.display())),
    );
    Ok(format!("annals cannot erase from {}; other tables; or the disk's free blocks", places.join("; ")))
}

fn prune(engine: &dyn Engine, before: &Table, time: Time) -> Result<RunReport> {
    let warehouse = engine.warehouse();
    let (entry, mut table) = (RunRecord::new(RunKind::Prune), before.clone());
    let mut report = start_amendment(warehouse, before, format!("before {}", time::display(time)))?;
    // Nothing ends after the newest observation, and a later horizon would turn away the next load.
    table.pruned_to = table.pruned_to.max(table.newest.min(Some(time)));
    report.as_of = table.pruned_to;
    report.deleted = table.pruned_to.map_or(Ok(0), |horizon| erase_past(engine, before, horizon))?;

    finish_amendment(engine, &entry, &mut table, before, &mut report).map(|()| report)
}
