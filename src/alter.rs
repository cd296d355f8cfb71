//! `alter` and `drop`: changing a table's shape, and erasing it.

use annals_core::config::{Capture, Plan, Settings, same_name};
use annals_core::error::{Error, Result, did_you_mean};
use annals_core::report::RunReport;
use annals_core::source::run::RunKind;
use annals_history::alter::key::NewKey;
use annals_history::alter::{self, columns, key, names, strategy};
use annals_history::catalog::ledger::RunRecord;
use annals_history::table::Table;
use annals_history::timeline::erase_rejects;
use annals_history::warehouse::Warehouse;
use itertools::Itertools;

use crate::options::{AlterOptions, DropOptions};
use crate::project::Annals;

impl Annals {
    /// Changes a table's name, key, strategy or columns in one transaction, and keeps all the history that the new shape
    /// can hold. The report counts the versions that are added, altered and removed, and warns of what is lost.
    pub fn alter(&self, name: &str, options: &AlterOptions) -> Result<RunReport> {
        options.check()?;
        self.amend_table(name, "alter", options.dry_run, |warehouse, before, report| {
            let (entry, mut table) = (RunRecord::new(RunKind::Alter), before.clone());
            report.input = options.in_words(&before.name);
            self.reshape(warehouse, &mut table, options, report).map_err(|error| error.about(&before.name))?;
            report.table.clone_from(&table.name);
            report.warnings.extend(self.config_changes(before, &table)?);
            alter::finish(warehouse, &entry, &mut table, before, report).map_err(|error| error.about(&before.name))
        })
    }

    fn reshape(
        &self,
        warehouse: &Warehouse,
        table: &mut Table,
        options: &AlterOptions,
        report: &mut RunReport,
    ) -> Result<()> {
        for (from, to) in &options.rename_columns {
            names::rename_column(warehouse, table, from, to, report)?;
        }
        // It comes before the key, so that a past which is dropped cannot collide.
        if let Some(to) = options.strategy {
            strategy::change(warehouse, table, to, report)?;
        }
        let plan = self.plan_of(table)?;
        if options.keyless || !options.key.is_empty() {
            key::change(warehouse, table, &plan, &NewKey { columns: &options.key, fill: &options.fill }, report)?;
        }
        if !options.drop_columns.is_empty() {
            let names: Vec<_> =
                options.drop_columns.iter().map(|given| names_of(table, &plan, given)).flatten_ok().try_collect()?;
            if !options.lift {
                self.erase_columns(warehouse, table, &names, report)?;
            } else if table.left_out.erased.extract_if(.., |erased| names.contains(erased)).count() == 0 {
                return Err(Error::usage(format!("{} is not dropped", options.drop_columns.join(", "))));
            }
        }
        options.rename_to.as_ref().map_or(Ok(()), |to| names::rename_table(warehouse, table, to))
    }

    pub(crate) fn erase_columns(
        &self,
        warehouse: &Warehouse,
        table: &mut Table,
        names: &[String],
        report: &mut RunReport,
    ) -> Result<()> {
        self.erase_traces(warehouse, table, report)?;
        columns::erase(warehouse, table, names, report)?;
        erase_rejects::of_columns(warehouse, table, &self.plan_of(table)?)
    }

    /// What the config must come to say of a table that has been altered. It is the user's file, so it is left to them.
    fn config_changes(&self, before: &Table, table: &Table) -> Result<Vec<String>> {
        let (renamed, old) = (self.config.table(&table.name)?, self.config.table(&before.name)?);
        let Some(section) = renamed.clone().or(old) else { return Ok(vec![]) };
        let plan = Plan::new(&table.name, Settings { rename: table.settings.rename.clone(), ..section.clone() })?;
        let key = table
            .visible_key()
            .into_iter()
            .filter(|name| section.source_column.as_ref().is_none_or(|own| !same_name(own, name)));
        let (key, has_new_key) =
            (key.collect_vec(), table.key().iter().map(|it| it.id).ne(before.key().iter().map(|it| it.id)));
        let has_key = section.key.is_empty()
            || (section.key.len() == key.len() && key.iter().all(|name| plan.lists(&section.key, name)));
        let changes = [
            (renamed.is_none(), how_to_follow_rename(&before.name, &table.name, &section)),
            (table.settings.is_keyless() && !section.key.is_empty(), "put keyless = true in the place of key".into()),
            (
                !table.settings.is_keyless() && has_new_key && (section.is_keyless() || !has_key),
                format!("set key = {key:?}{}", if section.is_keyless() { " in the place of keyless" } else { "" }),
            ),
            (
                section.strategy.unwrap_or_default() != table.strategy(),
                format!("set strategy = \"{}\"", table.strategy()),
            ),
        ];
        let changes = changes.into_iter().filter(|(is_due, _)| *is_due).map(|(_, change)| change).join(", and ");
        let config = (!changes.is_empty()).then(|| format!("its runs are refused until the config follows: {changes}"));
        let triggers = (has_new_key && section.capture == Some(Capture::Trigger)).then(|| {
            "its triggers go by the old key until `annals capture uninstall` and `install`, right after a run".into()
        });
        Ok(config.into_iter().chain(triggers).collect())
    }

    /// Erases a table, from the sinks too. The report counts its live rows as `read`, its versions as `deleted`, and its
    /// bad rows as `rejected`.
    pub fn drop_table(&self, name: &str, options: &DropOptions) -> Result<RunReport> {
        let (store, dry_run, section) = (self.existing(options.dry_run)?, options.dry_run, self.config.table(name)?);
        let dropped = store.amend(dry_run, || {
            let (stored, from) =
                (Table::find(&store, name)?, section.as_ref().map_or(name, |it| it.name_in_source(name)));
            let mut report = alter::drop::drop_table(&store, name, from)?;
            report.warnings.extend(section.iter().map(|section| {
                let leftovers = match section.capture {
                    Some(Capture::Trigger | Capture::Flag | Capture::Log) => {
                        ", after `annals capture uninstall` for it"
                    }
                    _ => "",
                };
                format!("the next run loads it afresh, unless its section is taken out of the config{leftovers}")
            }));
            if let (Some(table), false) = (stored, dry_run) {
                store.remove_spark_files(&table)?;
            }
            Ok(report.as_dry_run_if(dry_run))
        });
        // Even after a failure, since the same command may have been killed before.
        let concluded = self.deliver_amendment(store, dry_run);
        dropped.and_then(|report| concluded.map(|()| report))
    }
}

pub(crate) fn how_to_follow_rename(old: &str, new: &str, section: &Settings) -> String {
    let is_named_by_section = section.from.is_none() && section.query.is_none();
    let from = if is_named_by_section {
        format!(", with from = {old:?} if the source keeps the old name")
    } else {
        String::new()
    };
    format!("rename the section [tables.{old}] to [tables.{new}]{from}")
}

/// A column has a name here, and may have others in the source.
fn names_of(table: &Table, plan: &Plan, given: &str) -> Result<Vec<String>> {
    let own = |name: &str| table.column(name).filter(|column| !column.is_private()).map(|column| &column.name);
    let stored = own(given).map_or_else(|| plan.stored_name(given), String::as_str);
    let sources = table.source_columns.iter().filter(|source| same_name(plan.stored_name(source), stored));
    let erased = table.left_out.erased.iter().filter(|erased| same_name(erased, given));
    let names = own(stored).into_iter().chain(sources).chain(erased).cloned().collect_vec();
    if names.is_empty() {
        let shown = || table.shown().map(|column| column.name.as_str());
        return Err(Error::usage(format!("it has no column {given:?}")).with_hint(format!(
            "{}Its columns are: {}",
            did_you_mean(given, shown()),
            shown().join(", ")
        )));
    }
    Ok(names)
}
