//! What keeps the warehouse and the config in step where no rows are read.

use annals_core::config::same_name;
use annals_core::error::{Error, Result};
use annals_core::report::{RunReport, Status};
use annals_core::source::run::RunKind;
use annals_core::source::{Source, SourceTable};
use annals_history::alter::{self, policies};
use annals_history::catalog::ledger::RunRecord;
use annals_history::ingest::target::Target;
use annals_history::store::Store;
use annals_history::table::Table;
use annals_history::timeline::finish::start_amendment;
use itertools::Itertools;

use crate::options::RunOptions;
use crate::pipeline::failure;
use crate::project::Annals;

impl Annals {
    /// A load applies `ignore`, `hash`, `normalize` and `rename` to the past, and brings the views up to the settings. This
    /// does so for the tables that had nothing to load.
    pub(crate) fn apply_policies(&self, store: &Store, tables: &[SourceTable], reports: &mut Vec<RunReport>) {
        for given in tables.iter().unique_by(|table| &table.name) {
            let has_run =
                |report: &RunReport| report.status != Status::Skipped && same_name(&report.table, &given.name);
            if !reports.iter().any(has_run) {
                let failed = |error| Some(failure(given.name.trim(), "its settings", error));
                let report = apply(store, given).unwrap_or_else(failed);
                reports.extend(report.inspect(|report| self.progress.finished(report)));
            }
        }
        // A column that `[defaults]` names may be missing from any table, so this is all that shows a misspelling.
        let is_whole_config = tables.iter().unique_by(|table| &table.name).count() == self.config.tables.len();
        let are_loaded = reports.iter().all(|report| report.error.is_none());
        if is_whole_config && are_loaded && tables.iter().all(|table| table.is_configured) {
            let warnings = self.unknown_default_columns(store).unwrap_or_default();
            if let Some(last) = reports.last_mut().filter(|_| !warnings.is_empty()) {
                self.progress.finished(&RunReport { warnings: warnings.clone(), ..last.clone() });
                last.warnings.extend(warnings);
            }
        }
    }

    fn unknown_default_columns(&self, store: &Store) -> Result<Vec<String>> {
        let defaults = &self.config.defaults;
        let named =
            defaults.policy_columns().chain(defaults.deleted.iter().map(|name| ("deleted", name))).collect_vec();
        let tables = if named.is_empty() { vec![] } else { Table::every(store)? };
        let is_known = |name: &str| {
            tables.iter().any(|table| {
                table.column(name).is_some() || table.source_columns.iter().any(|own| same_name(own, name))
            })
        };
        let unknown = named.into_iter().filter(|(_, name)| !is_known(name));
        Ok(unknown
            .map(|(setting, name)| {
                format!("{setting} under [defaults] names the column {name:?}, and no table has one")
            })
            .collect())
    }

    /// Takes out of `sources` each table whose section has the name that `alter --rename-to` has taken from it, since it
    /// would start a second history while the first stood still. Returns their refusals.
    pub(crate) fn refuse_former_names(
        &self,
        store: &Store,
        options: &RunOptions,
        sources: &mut Vec<Box<dyn Source>>,
    ) -> Result<Vec<RunReport>> {
        let (mut names, mut refusals) = (self.chosen(&options.tables)?, Vec::new());
        for table in if options.full { vec![] } else { Table::renamed(store)? } {
            for former in names.iter().filter(|name| table.had_name(name)) {
                if self.config.table(&table.name)?.is_none() && Table::find(store, former)?.is_none() {
                    let error = Error::usage(format!("it is now called {}, and its section is not", table.name))
                        .with_hint(format!(
                            "{}. To start a new table under the old name, use `annals run --full` once",
                            crate::alter::how_to_follow_rename(
                                former,
                                &table.name,
                                &self.config.table(former)?.unwrap_or_default()
                            )
                        ));
                    refusals.push(failure(former, former, error));
                }
            }
        }
        if !refusals.is_empty() {
            names.retain(|name| refusals.iter().all(|refusal| refusal.table != *name));
            let names = names.into_iter().map(String::from).collect_vec();
            *sources = if names.is_empty() { vec![] } else { self.sources(&names, options.reading())? };
        }
        Ok(refusals)
    }
}

/// `None` if the table is as its settings say.
fn apply(store: &Store, given: &SourceTable) -> Result<Option<RunReport>> {
    let Target { plan, stored: Some(before), .. } = Target::resolve(store, given)? else { return Ok(None) };
    if !policies::are_pending(&before, &plan) {
        return Ok(None);
    }
    let (mut table, mut report) = (before.clone(), start_amendment(store, &before, "its settings".into())?);
    let transaction = store.begin()?;
    let has_changed = store.on_engine_of(&before, |engine| {
        policies::apply(engine, &mut table, &plan, &mut report)?;
        policies::remember(&mut table, &plan);
        policies::refuse_unknown(&table)?;
        let has_changed = table != before;
        if has_changed {
            alter::finish(engine, &RunRecord::new(RunKind::Alter), &mut table, &before, &mut report)?;
        }
        Ok(has_changed)
    })?;
    if !has_changed {
        return Ok(None);
    }
    transaction.commit()?;
    store.tidy_spark_files(&given.name).map(|()| Some(report))
}
